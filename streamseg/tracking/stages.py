"""The stages of `track` as tasks on volumes: detect, link, and write.

Each task's output depends only on key frames and on fixed grids of frames, so the objects do not depend on the
volumes. Tasks get a `Result` without its video, which would otherwise be pickled with each task.

When appending, frame 0 is the base's last. The linker continues from its saved state, and the propagator takes that
frame's objects as a key frame.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby, pairwise
from typing import Any

import cv2
import numpy as np

from streamseg.chunking import Volume
from streamseg.errors import InputError
from streamseg.pipeline.appending import save_stage_state
from streamseg.pipeline.journal import ObsoleteKeys
from streamseg.pipeline.tasks import Job, Run, Step
from streamseg.postprocessing.run_lengths import RunLengths
from streamseg.store import Store
from streamseg.store.frame_records import Record, get_records, put_records
from streamseg.store.schema import NO_NAME, TRACK_FIELDS
from streamseg.tracking.annotation import Annotation, Compositor
from streamseg.tracking.blob_linking import BlobLinker, BlobLinks, link_blobs, relabel_blobs
from streamseg.tracking.foreground.background import (
    Background,
    downsample_frame,
    estimate_background,
    list_sample_indices,
    plan_backgrounds,
)
from streamseg.tracking.foreground.blobs import detect_foreground
from streamseg.tracking.linking import Tracker, link_masks
from streamseg.tracking.mask_features import KeyFrameFeatures, compute_key_frame_features
from streamseg.tracking.prompts import MAX_OBJECT_ID
from streamseg.tracking.propagation.propagator import PIXEL_HORIZON, KeyFrame, Propagator
from streamseg.tracking.shots import find_shot_cuts
from streamseg.tracking.sources import MaskSource
from streamseg.video import Video
lazy from streamseg import Result

# Scratch keys, by frame index or by volume name.
_SAMPLE_KEY = "samples/{}"
_BACKGROUND_KEY = "backgrounds/{}"
_MASKS_KEY = "masks/{}"
_FEATURES_KEY = "features/{}"
_LINKS_KEY = "links/{}"
_TRACKS_KEY = "tracks/{}"


def track_motion(run: Run, result: Result) -> int:
    """Track the foreground of a fixed camera, with every frame as a key frame. Return the highest id."""
    run.process_volumes("Sampling", partial(_sample_frames, result))
    run.process_volumes("Backgrounds", partial(_estimate_backgrounds, result))
    run = _skip_base_frame(run)
    run.process_volumes("Detecting", partial(_detect_blobs, result))
    _link_volumes(run, _link_blobs, BlobLinker(result.shape[1:]))
    return _run_writing_stage(run, _write_blobs)


def track_masks(run: Run, result: Result, source: MaskSource, keep_ids: bool) -> int:
    """Link the masks of `source` unless their ids are kept, and propagate them. Return the highest id."""
    run = _skip_base_frame(run)
    indices = source.key_indices
    volume_starts = [volume.start for volume in run.volumes]

    def get_detection_payload(volume: Volume) -> tuple[MaskSource, int]:
        start, stop = (bisect_left(indices, frame) for frame in (volume.start, volume.stop))
        return source.restrict(indices[start:stop]), indices[start - 1] if start else 0

    def get_writing_payload(volume: Volume) -> tuple[list[_KeyAddress], _SparseVideo]:
        start, stop = (bisect_left(indices, frame) for frame in (volume.start, volume.stop))
        addresses = [_KeyAddress(0, None, 0)] if run.store.base and start == 0 else []
        for position in range(max(start - 1, 0), min(stop + 1, len(indices))):
            key_volume = run.volumes[bisect_left(volume_starts, indices[position] + 1) - 1]
            addresses.append(
                _KeyAddress(indices[position], key_volume, position - bisect_left(indices, key_volume.start))
            )
        return addresses, _SparseVideo.from_key_frames(run.video, [address.index for address in addresses])

    step = Step("Detecting", partial(_detect_masks, result, keep_ids), get_payload=get_detection_payload)
    run.process_in_steps(step.name, [step])
    if not keep_ids:
        _link_volumes(run, _link_masks, Tracker(result.shape[1:]))
    return _run_writing_stage(run, partial(_write_masks, result, keep_ids), get_writing_payload)


def track_prompts(run: Run, result: Result | None, annotation: Annotation, name_indices: dict[int, int]) -> int:
    """Write the objects of `annotation`, with the `name_indices` of their ids. Return the highest id."""
    video = _SparseVideo.from_key_frames(run.video, annotation.list_key_indices())
    return _run_writing_stage(_skip_base_frame(run), partial(_write_prompts, result, annotation, name_indices, video))


def _skip_base_frame(run: Run) -> Run:
    return replace(run, volumes=run.volumes[1:]) if run.store.base else run


@dataclass(frozen=True)
class _KeyAddress:
    index: int
    volume: Volume | None  # the volume that contains the key frame; None for the base's last frame
    position: int  # among that volume's key frames


@dataclass(frozen=True)
class _SparseVideo:
    """The subclips that the propagator may read, indexed like the whole video. It is cheap to pickle."""

    starts: list[int]
    subclips: list[Video]

    @classmethod
    def from_key_frames(cls, video: Video, key_indices: Sequence[int]) -> _SparseVideo:
        spans: list[list[int]] = []
        for index in key_indices:
            if not spans or index - PIXEL_HORIZON > spans[-1][1]:
                spans.append([max(0, index - PIXEL_HORIZON), 0])
            spans[-1][1] = index + PIXEL_HORIZON + 1
        return cls([start for start, _ in spans], [video.subclip(start, stop) for start, stop in spans])

    def read(self, start: int, stop: int) -> Iterator[np.ndarray]:
        position = bisect_left(self.starts, start + 1) - 1
        return self.subclips[position].read(start - self.starts[position], stop - self.starts[position])


def _read_frame(job: Job, index: int) -> np.ndarray:
    return job.subclip.frame(index - job.padded.start)


def _sample_frames(result: Result, job: Job) -> None:
    for index in job.report_progress(list_sample_indices(result, job.volume.start, job.volume.stop)):
        job.store.scratch.put(_SAMPLE_KEY.format(index), image=downsample_frame(result, _read_frame(job, index)))


def _estimate_backgrounds(result: Result, job: Job) -> None:
    scratch = job.store.scratch
    for plan in job.report_progress(plan_backgrounds(result, job.volume.start, job.volume.stop)):
        if plan.frames.start < job.volume.start:
            continue
        state = job.store.base.read_append_state() if job.store.base and plan.frames.start == 0 else {}
        # A few appended frames give a poor median, so the base's background serves for as long as its samples spanned.
        lifetime = plan.sample_indices.stop - plan.sample_indices.start
        if state and state["background.lifetime"] > lifetime:
            background = Background(*(state[f"background.{name}"] for name in Background._fields))
            lifetime = int(state["background.lifetime"]) - lifetime
        else:
            samples = [scratch.get(_SAMPLE_KEY.format(index))["image"] for index in plan.sample_indices]
            background = estimate_background(result, plan, samples)
        scratch.put(_BACKGROUND_KEY.format(plan.frames.start), **background._asdict())
        if plan.frames.stop == result.shape[0]:
            arrays = {**background._asdict(), "lifetime": np.array(lifetime)}
            save_stage_state(job.store, "background", **{f"background.{name}": each for name, each in arrays.items()})


def _detect_blobs(result: Result, job: Job) -> None:
    scratch = job.store.scratch
    volume = job.volume
    cuts = set(find_shot_cuts(result, volume.start - 1, volume.stop))
    frames = job.read_frames()
    features = []
    for plan in plan_backgrounds(result, volume.start, volume.stop):
        background = Background(**scratch.get(_BACKGROUND_KEY.format(plan.frames.start)))
        indices = range(max(plan.frames.start, volume.start), min(plan.frames.stop, volume.stop))
        for index, frame in zip(indices, frames, strict=False):
            labels = detect_foreground(background, frame)
            features.append(compute_key_frame_features(None, index, frame, labels, index in cuts))
            scratch.put(_MASKS_KEY.format(index), labels=labels.astype(np.min_scalar_type(len(features[-1].masks))))
    put_records(scratch, _FEATURES_KEY.format(volume.name), (each._asdict() for each in features))


def _detect_masks(result: Result, keep_ids: bool, job: Job) -> None:
    source, previous_index = job.payload
    needs_frames = not keep_ids or source.needs_frames
    cuts = [] if keep_ids else find_shot_cuts(result, previous_index, job.volume.stop)
    features = []
    for index in job.report_progress(source.key_indices):
        frame = _read_frame(job, index) if needs_frames else None
        labels, class_indices, is_binary = source.detect(result, index, frame)
        if is_binary and not keep_ids:
            labels = cv2.connectedComponents(labels.astype(np.uint8))[1].astype(np.uint32)
        ids = np.concatenate([[0], RunLengths.from_labels(labels).ids])
        if keep_ids and ids[-1] > MAX_OBJECT_ID:
            raise InputError(f"`keep_ids` requires ids up to {MAX_OBJECT_ID}, but a mask has the id {ids[-1]}")
        if ids[-1] >= len(ids):
            labels = np.searchsorted(ids, labels).astype(np.uint32)
        if not keep_ids:
            assert frame is not None
            follows_cut = any(previous_index < cut <= index for cut in cuts)
            features.append(compute_key_frame_features(result, index, frame, labels, follows_cut, class_indices))
        job.store.scratch.put(
            _MASKS_KEY.format(index),
            labels=labels.astype(np.min_scalar_type(len(ids))),
            ids=ids.astype(np.uint32),
            name_indices=np.full(len(ids) - 1, NO_NAME) if class_indices is None else class_indices,
        )
        previous_index = index
    put_records(job.store.scratch, _FEATURES_KEY.format(job.volume.name), (each._asdict() for each in features))


type _LinkFunction = Callable[[Iterable[KeyFrameFeatures], Any], Iterable[Record]]


def _link_masks(features: Iterable[KeyFrameFeatures], tracker: Tracker) -> Iterator[Record]:
    return ({"lookup": lookup} for lookup in link_masks(features, tracker))


def _link_blobs(features: Iterable[KeyFrameFeatures], linker: BlobLinker) -> Iterator[Record]:
    return (links._asdict() for links in link_blobs(features, linker))


def _link_volumes(run: Run, link: _LinkFunction, linker: Tracker | BlobLinker) -> None:
    list(run.map_jobs("Linking", partial(_run_linker, link, linker, run.store), {"all": lambda: run.volumes}))


def _run_linker(link: _LinkFunction, linker: Tracker | BlobLinker, store: Store, volumes: list[Volume]) -> ObsoleteKeys:
    """Link all key frames in one pass, and store the links of each volume that has any."""
    pending_volumes: deque[Volume] = deque()  # of each key frame that `link` has read ahead of what it yields

    def iter_features() -> Iterator[KeyFrameFeatures]:
        for volume in volumes:
            for record in get_records(store.scratch, _FEATURES_KEY.format(volume.name)):
                pending_volumes.append(volume)
                yield KeyFrameFeatures(**record)

    if store.base:
        linker.import_state(store.base.read_append_state())
    for volume, links in groupby(link(iter_features(), linker), lambda _: pending_volumes.popleft()):
        put_records(store.scratch, _LINKS_KEY.format(volume.name), links)
    save_stage_state(store, "linker", **linker.export_state(origin=volumes[-1].stop - 1))
    return ObsoleteKeys(_FEATURES_KEY.format(volume.name) for volume in volumes)


# A frame's object ids, uint32 (y, x), and the name index of those ids for which the frame gives one.
type _LabeledFrame = tuple[np.ndarray, dict[int, int]]


def _run_writing_stage(run: Run, task: Callable[[Job], Any], get_payload: Callable[[Volume], Any] | None = None) -> int:
    run.store.create_labels(run.video.shape)
    run.process_in_steps("Writing", [Step("Writing", task, get_payload=get_payload)])
    return run.workers.call(partial(_write_track_table, run.store), run.volumes)


def _write_blobs(job: Job) -> ObsoleteKeys:
    scratch = job.store.scratch
    keys = ObsoleteKeys(_MASKS_KEY.format(index) for index in range(job.volume.start, job.volume.stop))
    links = get_records(scratch, _LINKS_KEY.format(job.volume.name))
    pairs = zip(keys, links, strict=True)
    _write_frames(job, ((relabel_blobs(scratch.get(key)["labels"], BlobLinks(**record)), {}) for key, record in pairs))
    return keys


def _write_masks(result: Result, keep_ids: bool, job: Job) -> None:
    addresses, video = job.payload
    scratch = job.store.scratch
    key_volumes = () if keep_ids else {address.volume for address in addresses if address.volume}
    links = {volume: get_records(scratch, _LINKS_KEY.format(volume.name)) for volume in key_volumes}

    def load_key_frame(address: _KeyAddress) -> tuple[KeyFrame, dict[int, int]]:
        if address.volume is None:
            assert job.store.base
            return KeyFrame(0, job.store.base.open_labels()[-1]), {}
        masks = scratch.get(_MASKS_KEY.format(address.index))
        lookup = masks["ids"] if keep_ids else links[address.volume][address.position]["lookup"]
        names = dict(zip(lookup[1:].tolist(), masks["name_indices"].tolist(), strict=True))
        return KeyFrame(address.index, lookup.take(masks["labels"])), names

    def iter_frames() -> Iterator[_LabeledFrame]:
        # One interval between key frames at a time, so that memory does not grow with their number.
        for before, after in pairwise(chain([None], map(load_key_frame, addresses), [None])):
            start = job.volume.start if before is None else max(before[0].frame, job.volume.start)
            stop = job.volume.stop if after is None else min(after[0].frame, job.volume.stop)
            if before is not None and before[0].frame == start < stop:
                yield before[0].labels, before[1]
                start += 1
            if start < stop:
                propagator = Propagator(result, [key[0] for key in (before, after) if key], video)
                yield from ((labels, {}) for labels in propagator.iter_labels(start, stop))

    _write_frames(job, iter_frames())


def _write_prompts(
    result: Result | None, annotation: Annotation, name_indices: dict[int, int], video: Any, job: Job
) -> None:
    compositor = Compositor(Propagator(result, [], video) if result else None, annotation)
    frames = compositor.iter_labels(job.volume.start, job.volume.stop)
    _write_frames(job, ((labels, name_indices) for labels in frames))


def _write_frames(job: Job, frames: Iterable[_LabeledFrame]) -> None:
    """Write a volume's labels, and store its rows of the track table in scratch storage."""
    rows = []

    def iter_measured_labels() -> Iterator[np.ndarray]:
        for index, (labels, names) in enumerate(job.report_progress(frames), job.volume.start):
            columns = RunLengths.from_labels(labels).measure_regions()
            columns["frame"] = np.full(len(columns["id"]), index)
            columns["name_index"] = np.array([names.get(object_id, NO_NAME) for object_id in columns["id"].tolist()])
            for axis in "xy":
                columns[f"sum_{axis}"] = np.rint(columns[f"centroid_{axis}"] * columns["area"])
            rows.append(np.column_stack([columns[name] for name in TRACK_FIELDS]).astype(np.int64))
            yield labels

    job.store.write_labels(job.volume.start, iter_measured_labels())
    job.store.scratch.put(_TRACKS_KEY.format(job.volume.name), rows=np.concatenate(rows))


def _write_track_table(store: Store, volumes: list[Volume]) -> int:
    max_id = store.base.read_manifest().outline.region_counts[0] if store.base else 0

    def iter_batches() -> Iterator[np.ndarray]:
        nonlocal max_id
        for volume in volumes:
            rows = store.scratch.get(_TRACKS_KEY.format(volume.name))["rows"]
            max_id = int(rows[:, TRACK_FIELDS.index("id")].max(initial=max_id))
            yield rows

    store.write_table("tracks", TRACK_FIELDS, iter_batches())
    return max_id
