"""The configuration of the tracking stages for each source of objects: prompts, masks or a detector.

When appending, `base` holds the objects so far, and the stages' frame 0 is its last frame.
"""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import xxhash

from streamseg.chunking import Volume
from streamseg.compute.executors import Workers
from streamseg.locations import normalize_location
from streamseg.pipeline.method import TaskSpec
from streamseg.pipeline.resource_estimates import MB, ResourceEstimate
from streamseg.pipeline.tasks import Run
from streamseg.result.objects import Objects
from streamseg.result.result import Result
from streamseg.result.segmentation import open_segmentation
from streamseg.store import Store
from streamseg.tracking import stages
from streamseg.tracking.annotation_builder import AnnotationBuilder
from streamseg.tracking.label_images import match_mask_names, open_mask_location
from streamseg.tracking.prompt_file import Entry, assign_ids, translate_prompt_errors
from streamseg.tracking.prompt_parsing import parse_mask
from streamseg.tracking.sources import DetectorMasks, FunctionMasks, MaskSource, StoredMasks, choose_key_indices
from streamseg.video import Video
from streamseg.video.frame_names import list_frame_files
from streamseg.video.opening import open_video_lazily

log = logging.getLogger(__name__)

_MASKS_PER_TASK = 256
_PROPAGATION_BYTES = 330  # for each pixel: the propagator's cache of frames
_MOTION_BYTES = 40
_DETECTOR_MEMORY = 1200 * MB  # torch, the models and one frame's activations


class TrackerConfig(NamedTuple):
    """The configuration of the tracking stages for one source of objects."""

    run_stages: Callable[[Run], int]  # returns the highest id
    description: dict[str, Any]  # for the recipe
    names: Sequence[str] = ()
    memory_per_pixel: int = _PROPAGATION_BYTES
    model_memory: int = 0

    @property
    def spec(self) -> TaskSpec:
        resources = ResourceEstimate(
            memory_per_pixel=self.memory_per_pixel,
            model_memory=self.model_memory,
            graph_memory=0,
            memory_per_volume_frame=0,
            root_memory_per_frame=0,
            scratch_per_frame=10_000,
            residual_per_frame=0,
            min_disk_scale=8,
        )
        return TaskSpec(halo=(0, 0), resources=resources)


type TrackerFactory = Callable[[Any, Video], TrackerConfig]  # takes the segmentation and its frames


def identify_detector(detector: Any) -> Any:
    """Return the recipe's value for None, "motion", `DetectorMasks` or a function."""
    if detector is None or isinstance(detector, str):
        return detector
    if isinstance(detector, DetectorMasks):
        return detector.detector.fingerprint
    return FunctionMasks(detector, []).compute_digest()


def make_detector_tracker(
    detector: Any, every: int | None, keep_ids: bool, base: Store | None, result: Result, _video: Video
) -> TrackerConfig:
    """Configure the stages for "motion", `DetectorMasks` without key frames, or a function."""
    description = {"detector": identify_detector(detector)}
    if isinstance(detector, str):
        run_stages = partial(stages.track_motion, result=result)
        return TrackerConfig(run_stages, description, memory_per_pixel=_MOTION_BYTES)
    indices = choose_key_indices(result, every, 1 if base else 0)
    if isinstance(detector, DetectorMasks):
        tracker = _make_mask_tracker(result, detector.restrict(indices), keep_ids, description)
        return tracker._replace(model_memory=_DETECTOR_MEMORY)
    return _make_mask_tracker(result, FunctionMasks(detector, indices), keep_ids, description)


def prepare_masks(
    masks: Any, every: int | None, keep_ids: bool, video: Video, base: Store | None, workers: Workers
) -> TrackerFactory:
    """Index, validate and hash the `masks` of the frames of `video`."""
    start = 1 if base else 0
    if isinstance(masks, str | os.PathLike):
        masks = match_mask_names(masks, _open_whole_sequence(video))
    if isinstance(masks, str | os.PathLike):
        masks = open_mask_location(normalize_location(masks))
    stored = StoredMasks.from_argument(video, masks, every, start)
    indices = stored.key_indices
    parts = (
        stored.restrict(indices[span.start : span.stop]) for span in Volume(0, len(indices)).split(_MASKS_PER_TASK)
    )
    geometry = replace(video.subclip(0, 1), first_frame=video.first_frame - start)  # cheap to pickle
    hashes = list(workers.map(partial(StoredMasks.hash_masks, video=geometry), parts))
    digest = xxhash.xxh3_128_hexdigest(repr((indices, hashes)).encode())
    return lambda result, _: _make_mask_tracker(result, stored, keep_ids, {"masks": digest})


def prepare_prompts(entries: list[Entry], video: Video, base: Store | None) -> TrackerFactory:
    """Check the masks of `entries` against the frame size of `video`. With a `base`, add its objects to them."""
    if base:
        entries = _continue_entries(entries, Objects(base), video.first_frame)
    for number, entry in enumerate(entries, 1):
        if entry.get("mask") is not None:
            with translate_prompt_errors(number):
                parse_mask(video, entry["mask"])
    return partial(_make_prompt_tracker, entries, base.read_state()["names"] if base else [])


def _open_whole_sequence(video: Video) -> Video:
    """Return the image sequence that `video` is a part of, whose other files may have masks too, or else `video`."""
    if video.n_frames < video.input_frame_count and list_frame_files(video):
        return open_video_lazily(video.location, **video.axis_options.to_json())
    return video


def _make_mask_tracker(result: Result, source: MaskSource, keep_ids: bool, digests: dict[str, Any]) -> TrackerConfig:
    run_stages = partial(stages.track_masks, result=result, source=source, keep_ids=keep_ids)
    return TrackerConfig(run_stages, {**digests, "keep_ids": keep_ids}, source.class_names)


def _make_prompt_tracker(
    entries: list[Entry], earlier_names: list[str], source: Result | Objects, video: Video
) -> TrackerConfig:
    result = open_segmentation(source)
    stored = source if isinstance(source, Objects) else None
    annotation = AnnotationBuilder(source, stored, result, video).build_annotation(entries)
    names = annotation.resolve_names({} if stored is None else _read_names(stored))
    indices = {name: index for index, name in enumerate(dict.fromkeys([*earlier_names, *names.values()]))}
    name_indices = {object_id: indices[name] for object_id, name in names.items()}
    run_stages = partial(stages.track_prompts, result=result, annotation=annotation, name_indices=name_indices)
    return TrackerConfig(run_stages, {"prompts": annotation.compute_digest()}, list(indices))


def _continue_entries(entries: list[Entry], objects: Objects, first_frame: int) -> list[Entry]:
    """Return the `entries` from `first_frame` on, with the ids of `objects`, and then the objects' last masks."""
    # A frame that is not an integer is reported when the entries are parsed.
    is_earlier = [isinstance(frame := each.get("frame", -1), Integral) and int(frame) < first_frame for each in entries]
    new_entries = [entry for entry, is_skipped in zip(entries, is_earlier, strict=True) if not is_skipped]
    if len(new_entries) < len(entries):
        log.info("Skipping %d prompts, which are not for the new frames.", len(entries) - len(new_entries))
    names = _read_names(objects)
    named_ids = [{"id": object_id, "name": name} for object_id, name in names.items()]
    new_entries = assign_ids([*new_entries, *named_ids], objects.max_id)[: len(new_entries)]
    labels = objects.cut()[-1]
    visible_ids = np.unique(labels[labels > 0]).tolist()
    masks = [
        {"id": each, "name": names[each], "frame": first_frame - 1, "mask": labels == each} for each in visible_ids
    ]
    return [*new_entries, *masks]


def _read_names(objects: Objects) -> dict[int, str]:
    return dict(objects.table()[["id", "name"]].to_numpy())
