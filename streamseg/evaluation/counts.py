"""The counts from which all scores are computed. Unlike scores, counts can be summed over volumes and clips."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from streamseg.errors import InputError
from streamseg.evaluation.boundaries import BOUNDARY_COLUMNS, MAX_LEVELS, BoundaryMatcher
from streamseg.evaluation.ground_truth import UNLABELED, GroundTruth
from streamseg.evaluation.overlaps import VOLUME_COLUMNS, Overlaps, find_group_maxima, find_run_starts

_VOXEL_BATCH_SIZE = 1 << 20
_MAX_PENDING_FRAMES = 256  # whose tables are not yet aggregated
_LENGTH_COLUMNS = ["regions", "lengths", "squared_lengths"]


@dataclass(frozen=True)
class ClipCounts:
    """The counts of one clip. Both tables have one row for each level."""

    totals: pd.DataFrame
    covering: pd.DataFrame  # one column for each ground-truth segment: its voxel count times its maximum IoU
    object_iou: float = np.nan  # at the default level, if there is one and the ground truth has objects

    def __getitem__(self, levels: slice) -> ClipCounts:
        totals, covering = (table.iloc[levels].reset_index(drop=True) for table in (self.totals, self.covering))
        return ClipCounts(totals, covering, self.object_iou)

    @classmethod
    def stack(cls, levels: Sequence[ClipCounts]) -> ClipCounts:
        """Combine the counts of several segmentations of one clip, as the levels of one hierarchy."""
        return cls(
            pd.concat([level.totals for level in levels], ignore_index=True),
            pd.concat([level.covering for level in levels], ignore_index=True),
            levels[0].object_iou if len(levels) == 1 else np.nan,
        )


def count_clip(
    labels: Any, truth: GroundTruth, lookups: Sequence[np.ndarray] | None = None, default_level: int = 0
) -> ClipCounts:
    """Compare a segmentation with the ground truth, reading one volume at a time.

    Parameters
    ----------
    labels : (t, y, x) integer array, in memory or lazy
    truth : GroundTruth
    lookups : sequence of arrays, optional
        One lookup table for each level, which is applied to `labels`. By default `labels` are the only level.
    default_level : int
        The level at which objects are matched.
    """
    if not hasattr(labels, "dtype"):
        raise InputError(f"expected a result or an array of labels to score, not a {type(labels).__name__}")
    if labels.ndim != 3 or labels.dtype.kind not in "biu":
        raise InputError(f"labels must be integers (t, y, x), not {labels.dtype} {labels.shape}")
    truth.check_frames(labels.shape[0])
    boundary_counts, overlaps, spans = _count_frames(labels, truth, lookups)
    rows = []
    covering = []
    object_ious = []
    for level, lookup in enumerate([None] if lookups is None else lookups):
        tables = [table.relabel(lookup) for table in overlaps]
        covering.append(np.concatenate([table.compute_covering() for table in tables]))
        volume_terms = np.sum([table.count_volume_terms() for table in tables], axis=0)
        rows.append([*boundary_counts[level], *volume_terms, *spans.relabel(lookup).count_lengths()])
        if level == default_level:
            object_ious = np.concatenate([table.match_objects() for table in tables]).tolist()
    totals = pd.DataFrame(rows, columns=[*BOUNDARY_COLUMNS, *VOLUME_COLUMNS, *_LENGTH_COLUMNS])
    return ClipCounts(totals, pd.DataFrame(np.array(covering)), float(np.mean(object_ious or np.nan)))


class _Spans(NamedTuple):
    """The first and the last frame of each region."""

    regions: np.ndarray
    first_frames: np.ndarray
    last_frames: np.ndarray

    @classmethod
    def from_frame(cls, regions: np.ndarray, frame: int) -> _Spans:
        ids = pd.unique(regions).astype(np.int64)
        return cls(ids, np.full(len(ids), frame), np.full(len(ids), frame))

    @classmethod
    def concatenate(cls, tables: list[_Spans]) -> _Spans:
        return cls(*map(np.concatenate, zip(*tables, strict=True))).merge_duplicates()

    def merge_duplicates(self) -> _Spans:
        first_frames = -find_group_maxima(self.regions, -self.first_frames)
        return _Spans(np.unique(self.regions), first_frames, find_group_maxima(self.regions, self.last_frames))

    def relabel(self, lookup: np.ndarray | None) -> _Spans:
        return self if lookup is None else self._replace(regions=lookup[self.regions]).merge_duplicates()

    def count_lengths(self) -> tuple[int, int, int]:
        """Count `_LENGTH_COLUMNS`."""
        lengths = self.last_frames - self.first_frames + 1
        return len(lengths), lengths.sum(), (lengths**2).sum()


def _count_frames(
    labels: Any, truth: GroundTruth, lookups: Sequence[np.ndarray] | None
) -> tuple[np.ndarray, list[Overlaps], _Spans]:
    """Return each level's `BOUNDARY_COLUMNS`, each annotator's overlaps with `labels`, and the spans of `labels`."""
    ancestor_tables: Sequence[np.ndarray | None] = [None]
    if lookups is not None:
        groups = batched(lookups, MAX_LEVELS, strict=False)
        ancestor_tables = [np.stack(group, axis=1, dtype=np.uint32, casting="unsafe") for group in groups]
    matcher = BoundaryMatcher(labels.shape[1:])
    labeled_frames = set(truth.frames)
    boundary_counts = np.zeros((1 if lookups is None else len(lookups), len(BOUNDARY_COLUMNS)), np.int64)
    overlaps = defaultdict(list)
    spans = []
    for frame, regions in enumerate(_iter_frames(labels)):
        if frame in labeled_frames and (annotations := _read_annotations(truth, frame, regions.shape)):
            images = list(annotations.values())
            boundary_counts += np.concatenate(
                [matcher.count_frame(regions, images, table) for table in ancestor_tables]
            )
            for annotator, segments in annotations.items():
                overlaps[annotator].append(Overlaps.from_images(regions, segments))
            spans.append(_Spans.from_frame(overlaps[annotator][-1].regions, frame))
        else:
            spans.append(_Spans.from_frame(np.compress(find_run_starts(regions.ravel()), regions), frame))
        if len(spans) > _MAX_PENDING_FRAMES:
            spans[:] = [_Spans.concatenate(spans)]
            for tables in overlaps.values():
                tables[:] = [Overlaps.concatenate(tables)]
    if not overlaps:
        raise InputError("the ground truth labels no pixel of these frames")
    return boundary_counts, list(map(Overlaps.concatenate, overlaps.values())), _Spans.concatenate(spans)


def _iter_frames(labels: Any) -> Iterator[np.ndarray]:
    frame_count = max(1, _VOXEL_BATCH_SIZE // max(1, labels.shape[1] * labels.shape[2]))
    # Reads are aligned to chunks, so that a lazy array decodes each chunk once.
    chunk_frames = getattr(labels, "chunksize", (1,))[0]
    frame_count = max(chunk_frames, frame_count - frame_count % chunk_frames)
    for start in range(0, labels.shape[0], frame_count):
        yield from np.asarray(labels[start : start + frame_count])


def _read_annotations(truth: GroundTruth, frame: int, shape: tuple[int, ...]) -> dict[int, np.ndarray]:
    """Return the label images of `frame` that have a labeled pixel, by annotator index."""
    annotations = {index: ids for index, ids in enumerate(truth.read(frame)) if ids is not None}
    for ids in annotations.values():
        if ids.shape != shape:
            raise InputError(f"the ground truth of frame {frame} has shape {ids.shape}, but the labels have {shape}")
    return {index: ids for index, ids in annotations.items() if ids.max() != UNLABELED}
