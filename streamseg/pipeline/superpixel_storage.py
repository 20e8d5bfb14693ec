"""Storage of each frame's superpixels in scratch, from the analysis until the labels are written."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from streamseg.chunking import Volume, Window
from streamseg.pipeline.journal import ObsoleteKeys
from streamseg.pipeline.tasks import Job, get_label_range
from streamseg.postprocessing.labels import Superpixels
from streamseg.postprocessing.region_properties import sum_flow

_MIN_BATCH_PIXELS = 1 << 21


class SuperpixelWriter:
    """A writer of the superpixels of a volume's frames, or of one tile of each, in ordered batches.

    The frames in the `label_range` of another volume are also stored singly, since that volume may be written after
    this one's batches are deleted.
    """

    def __init__(self, job: Job, tile: Window | None = None) -> None:
        self._job = job
        self._tile = tile or job.tile
        self._frame_index = job.volume.start
        self._batch: list[Superpixels] = []

    def add(self, labels: np.ndarray, velocity: np.ndarray, colors: np.ndarray | None = None) -> None:
        """Add the next frame.

        Parameters
        ----------
        labels : integer (height, width)
            Consecutive from 0.
        velocity : float32 (height, width, 2)
            In pixels per frame.
        colors : (n_superpixels, 3), optional
            The mean RGB, for a method whose labels are smoothed. Halo frames are stored only if it is given.
        """
        self.add_with_flow_sums(labels, sum_flow(labels, velocity), colors)

    def add_with_flow_sums(self, labels: np.ndarray, flows: np.ndarray, colors: np.ndarray | None = None) -> None:
        """Add the next frame, given the result of `sum_flow` with rows for the labels of all tiles."""
        scratch = self._job.store.scratch
        labels = labels.astype(np.min_scalar_type(len(flows)), copy=False)
        self._batch.append(Superpixels(labels, flows, flows[:, :0] if colors is None else colors))
        if colors is not None and self._is_halo_frame():
            scratch.put(_get_halo_key(self._frame_index), **self._batch[-1]._asdict())
        self._frame_index += 1
        if len(self._batch) * labels.size >= _MIN_BATCH_PIXELS or self._frame_index == self._job.volume.stop:
            label_images, *tables = zip(*self._batch, strict=True)
            arrays = Superpixels(np.stack(label_images), *map(np.concatenate, tables))._asdict()
            key = _get_batch_key(self._frame_index - len(self._batch), self._tile)
            scratch.put(key, counts=np.array([len(rows) for rows in tables[0]]), **arrays)
            self._batch = []

    def _is_halo_frame(self) -> bool:
        frame_count = self._job.root.stop
        other_ranges = (Volume(0, self._job.volume.start), Volume(self._job.volume.stop, frame_count))
        label_ranges = (get_label_range(frames, frame_count) for frames in other_ranges if frames)
        return any(frames.start <= self._frame_index < frames.stop for frames in label_ranges)


def read_superpixels(
    job: Job, get_finest_ids: Callable[[Job], np.ndarray], obsolete_keys: ObsoleteKeys, include_halo: bool
) -> tuple[np.ndarray, Iterator[Superpixels]]:
    """Return the finest id of every superpixel in the job's volume, and an iterator over each frame's superpixels.

    With `include_halo`, both also cover the halo frames. The iterator appends to `obsolete_keys` the scratch keys that
    no other task reads.
    """
    frames = _read_batches(job, obsolete_keys)
    if not include_halo:
        return get_finest_ids(job), frames
    before, after = (
        [Superpixels(**job.store.scratch.get(_get_halo_key(index))) for index in range(*bounds)]
        for bounds in ((job.label_range.start, job.volume.start), (job.volume.stop, job.label_range.stop))
    )
    ids = [
        get_finest_ids(replace(job, ancestor_path=ancestor_path))
        for ancestor_path in (*job.previous_ancestor_paths, job.ancestor_path, *job.next_ancestor_paths)
    ]
    offset = sum(map(len, ids[: len(job.previous_ancestor_paths)]))
    start = offset - sum(len(frame.flows) for frame in before)
    stop = offset + len(ids[len(job.previous_ancestor_paths)]) + sum(len(frame.flows) for frame in after)
    return np.concatenate(ids)[start:stop], chain(before, frames, after)


def _read_batches(job: Job, obsolete_keys: ObsoleteKeys) -> Iterator[Superpixels]:
    frame_index = job.volume.start
    while frame_index < job.volume.stop:
        obsolete_keys.append(_get_batch_key(frame_index, job.tile))
        batch = job.store.scratch.get(obsolete_keys[-1])
        tables = (np.split(batch[name], batch["counts"].cumsum()[:-1]) for name in ("flows", "colors"))
        yield from map(Superpixels, batch["labels"], *tables, strict=True)
        frame_index += len(batch["counts"])


def _get_batch_key(first_frame: int, tile: Window) -> str:
    return f"superpixels/{first_frame}{tile.suffix}"


def _get_halo_key(frame_index: int) -> str:
    return f"halo/{frame_index}"
