"""The overlaps between regions and ground-truth segments, and the counts and scores that they determine."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csr_array, eye_array, hstack
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from streamseg.compute.jit import kernel
from streamseg.evaluation.ground_truth import BACKGROUND_IDS, UNLABELED

VOLUME_COLUMNS = ["volume_correct", "volume_predicted", "volume_recalled", "volume_true", "voxels"]


class Overlaps(NamedTuple):
    """The voxel count of each pair of a region and one annotator's segment that overlap."""

    regions: np.ndarray
    segments: np.ndarray
    voxels: np.ndarray

    @classmethod
    def from_images(cls, regions: np.ndarray, segments: np.ndarray) -> Overlaps:
        """Count the overlaps of two label images, including `UNLABELED`. A pair may have several rows."""
        regions = regions.ravel()
        segments = segments.ravel()
        starts = np.flatnonzero(find_run_starts(regions) | find_run_starts(segments))
        pairs = np.stack([regions.take(starts), segments.take(starts)], axis=1, dtype=np.int64, casting="unsafe")
        return cls(*_sum_run_lengths(pairs, starts, regions.size).T.copy())

    @classmethod
    def concatenate(cls, tables: list[Overlaps]) -> Overlaps:
        """Aggregate `tables`, without the unlabeled voxels."""
        overlaps = cls(*map(np.concatenate, zip(*tables, strict=True)))
        return cls(*(column[overlaps.segments != UNLABELED] for column in overlaps)).sum_duplicates()

    def sum_duplicates(self) -> Overlaps:
        region_indices, regions = pd.factorize(self.regions)
        segment_indices, segments = pd.factorize(self.segments)
        pair_indices, pairs = pd.factorize(region_indices * len(segments) + segment_indices)
        voxels = np.bincount(pair_indices, self.voxels).astype(np.int64)
        return Overlaps(regions[pairs // len(segments)], segments[pairs % len(segments)], voxels)

    def relabel(self, lookup: np.ndarray | None) -> Overlaps:
        return self if lookup is None else self._replace(regions=lookup[self.regions]).sum_duplicates()

    def count_volume_terms(self) -> np.ndarray:
        """Count `VOLUME_COLUMNS`, normalized as by Galasso et al. so that one region, or one per voxel, scores 0."""
        voxels = self.voxels.sum()
        largest_segment = _sum_groups(self.segments, self.voxels).max()
        recalled = find_group_maxima(self.segments, self.voxels)
        correct = find_group_maxima(self.regions, self.voxels).sum()
        return np.array(
            [
                correct - largest_segment,
                voxels - largest_segment,
                recalled.sum() - len(recalled),
                voxels - len(recalled),
                voxels,
            ]
        )

    def compute_covering(self) -> np.ndarray:
        """Return each segment's voxel count times its maximum IoU, in order of id."""
        return find_group_maxima(self.segments, self._compute_ious() * _sum_groups(self.segments, self.voxels))

    def match_objects(self) -> np.ndarray:
        """Match segments and regions one to one, for the highest total IoU, and return each segment's IoU.

        The background is excluded on both sides.
        """
        is_object = ~np.isin(self.segments, BACKGROUND_IDS)
        if not is_object.any():
            return np.zeros(0)
        indices = [pd.factorize(ids[is_object])[0] for ids in (self.segments, self.regions)]
        ious = (self._compute_ious() * (self.regions != 0))[is_object]
        # Each object may take a column of its own instead. The offset of 1 keeps its weight from being 0.
        weights = csr_array(hstack([coo_array((1 + ious, indices)), eye_array(indices[0].max() + 1)]))
        return weights[min_weight_full_bipartite_matching(weights, maximize=True)] - 1

    def _compute_ious(self) -> np.ndarray:
        sizes = _sum_groups(self.regions, self.voxels) + _sum_groups(self.segments, self.voxels)
        return self.voxels / (sizes - self.voxels)


def find_run_starts(values: np.ndarray) -> np.ndarray:
    """Return a mask of the first of each run of equal `values` (n,)."""
    starts = np.empty(len(values), bool)
    starts[0] = True
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


@kernel
def _sum_run_lengths(pairs: np.ndarray, starts: np.ndarray, stop: int) -> np.ndarray:
    """Return int64 rows of two ids and a length, from the int64 `pairs` (n, 2) of runs that start at `starts` (n,).

    A run is added to an earlier row of its pair if a small hash table still has that row.
    """
    recent_rows = np.full(1 << 12, -1, np.int64)
    rows = np.empty((len(starts), 3), np.int64)
    count = 0
    for run in range(len(starts)):
        slot = (pairs[run, 0] + 61 * pairs[run, 1]) & (len(recent_rows) - 1)
        row = recent_rows[slot]
        if row < 0 or rows[row, 0] != pairs[run, 0] or rows[row, 1] != pairs[run, 1]:
            row = count
            count += 1
            recent_rows[slot] = row
            rows[row, 0] = pairs[run, 0]
            rows[row, 1] = pairs[run, 1]
            rows[row, 2] = 0
        rows[row, 2] += (starts[run + 1] if run + 1 < len(starts) else stop) - starts[run]
    return rows[:count]


def _sum_groups(ids: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return, for each row, the sum of `counts` over the rows with its id."""
    indices = pd.factorize(ids)[0]
    return np.bincount(indices, counts).astype(np.int64)[indices]


def find_group_maxima(ids: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the maximum of `values` for each id, in order of id."""
    indices, distinct_ids = pd.factorize(ids, sort=True)
    maxima = np.full(len(distinct_ids), values.min())
    np.maximum.at(maxima, indices, values)
    return maxima
