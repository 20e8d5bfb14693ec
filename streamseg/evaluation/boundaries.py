"""Boundary extraction, and one-to-one matching of boundary pixels (Martin, Fowlkes and Malik, 2004).

The boundaries of all levels are processed together: each boundary pixel has a word with one bit for each level.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.ndimage import distance_transform_edt
lazy from scipy.sparse import csr_array, hstack
lazy from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from streamseg.compute.jit import inline, kernel
from streamseg.evaluation.ground_truth import UNLABELED
from streamseg.evaluation.matching import build_match_graph, count_matches
from streamseg.evaluation.thinning import MIN_BORDER, thin_boundaries

MAX_MATCH_DISTANCE = 0.0075  # as a fraction of the frame's diagonal
MAX_LEVELS = 32
# The numerator and the denominator of precision, and of recall.
BOUNDARY_COLUMNS = ["boundary_correct", "boundary_predicted", "boundary_recalled", "boundary_true"]


class Boundaries(NamedTuple):
    """The pixels that are on the boundary of some level."""

    pixels: np.ndarray  # int64 (n,): flat indices in the padded frame
    levels: np.ndarray  # uint32 (n,): a bit for each level


def get_match_radius(shape: tuple[int, ...]) -> float:
    """Return the maximum distance in pixels between matched pixels, for frames of `shape` (height, width)."""
    return MAX_MATCH_DISTANCE * float(np.hypot(shape[0], shape[1]))


class BoundaryMatcher:
    """A counter of matching boundary pixels in frames of one `shape` (height, width), which reuses its buffers."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._radius = get_match_radius(shape)
        self._padding = max(MIN_BORDER, int(self._radius))
        self._stride = shape[1] + 2 * self._padding
        size = (shape[0] + 2 * self._padding) * self._stride
        self._level_image = np.zeros(size, np.uint32)  # zero between calls
        self._index_image = np.zeros(size, np.uint32)  # likewise
        offsets = np.argwhere(np.ones((2 * self._padding + 1,) * 2)) - self._padding
        distances = np.hypot(*offsets.T)
        nearest_first = np.argsort(distances, kind="stable")[: np.count_nonzero(distances <= self._radius)]
        self._offsets = offsets[nearest_first] @ (self._stride, 1)

    def count_frame(
        self, regions: np.ndarray, annotations: list[np.ndarray], ancestors: np.ndarray | None
    ) -> np.ndarray:
        """Return one frame's `BOUNDARY_COLUMNS` for each level.

        Parameters
        ----------
        regions : (y, x) integer array
        annotations : list of (y, x) integer arrays
            The segments of each annotator.
        ancestors : uint32 (regions, levels) or None
            The id of each region at up to `MAX_LEVELS` levels. None is one level, of the regions themselves.
        """
        level_count = 1 if ancestors is None else ancestors.shape[1]
        true_pixels, valid_masks = zip(*map(self._extract_true_boundary, annotations), strict=True)
        predicted = self.extract_boundaries(regions, ancestors)
        if all(mask is not None for mask in valid_masks):
            is_valid = np.logical_or.reduce([mask[predicted.pixels] for mask in valid_masks])
            predicted = Boundaries(predicted.pixels[is_valid], predicted.levels[is_valid])
        correct, recalled = self.match_boundaries(predicted, list(true_pixels), level_count)
        true_count = np.full(level_count, sum(map(len, true_pixels)))
        return np.column_stack([correct, _count_level_pixels(predicted.levels, level_count), recalled, true_count])

    def extract_boundaries(self, labels: np.ndarray, ancestors: np.ndarray | None = None) -> Boundaries:
        """Return the thinned top left pixels of the 2×2 blocks with more than one label, at each level."""
        width = labels.shape[1]
        is_boundary = np.zeros(labels.shape, bool)
        np.not_equal(labels[:, :-1], labels[:, 1:], out=is_boundary[:, :-1])
        is_boundary[:-1] |= is_boundary[1:] | (labels[:-1] != labels[1:])
        pixels = np.flatnonzero(is_boundary)
        if ancestors is None:
            levels = np.ones(len(pixels), np.uint32)
        else:
            levels = _find_boundary_levels(np.ascontiguousarray(labels, np.uint32).ravel(), width, pixels, ancestors)
        pixels += 2 * self._padding * (pixels // width) + self._padding * (self._stride + 1)
        self._level_image[pixels] = levels
        thin_boundaries(self._level_image, pixels, self._stride)
        levels = self._level_image.take(pixels)
        self._level_image[pixels] = 0
        return Boundaries(pixels, levels)

    def match_boundaries(
        self, predicted: Boundaries, annotations: list[np.ndarray], level_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Match each level's predicted boundary with each annotator's boundary pixels, one to one.

        Returns
        -------
        predicted_counts : (level_count,) int array
            The predicted pixels that are matched for at least one annotator.
        true_counts : (level_count,) int array
            The matched ground-truth pixels, summed over the annotators.
        """
        # A graph has a row for each ground-truth pixel, and a column for each predicted pixel, counted from 1.
        self._index_image[predicted.pixels] = np.arange(1, len(predicted.pixels) + 1) * (predicted.levels != 0)
        graphs = [build_match_graph(pixels, self._offsets, self._index_image) for pixels in annotations]
        self._index_image[predicted.pixels] = 0
        column_levels = np.concatenate([np.zeros(1, np.uint32), predicted.levels])
        if len(graphs) == 1:
            # Only the size of the matching matters, which is much faster to compute than the minimum-cost matching.
            match_counts = count_matches(*graphs[0], column_levels, level_count)
            return match_counts, match_counts
        costs = [
            self._make_cost_matrix(pixels, predicted.pixels, *graph)
            for pixels, graph in zip(annotations, graphs, strict=True)
        ]
        counts = []
        for level in range(level_count):
            columns = np.flatnonzero(predicted.levels >> level & 1)
            matched = np.concatenate([_find_min_cost_matching(matrix[:, columns].sorted_indices()) for matrix in costs])
            counts.append((np.count_nonzero(np.bincount(matched)), len(matched)))
        return tuple(np.array(counts).T)

    def _extract_true_boundary(self, segments: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the boundary pixels of `segments`, and a flat mask of the pixels that are scored, or None for all.

        Those are within the match radius of a labeled pixel. Unlabeled pixels get the nearest label, so a narrow gap
        between two segments has a boundary on its center line.
        """
        is_valid = None
        if segments.min() == UNLABELED:
            distances, nearest = distance_transform_edt(segments == UNLABELED, return_indices=True)
            segments = segments[*nearest]
            is_valid = np.pad(distances <= self._radius, self._padding).ravel()
        pixels, levels = self.extract_boundaries(segments)
        pixels = pixels[levels != 0]
        return pixels if is_valid is None else pixels[is_valid[pixels]], is_valid

    def _make_cost_matrix(
        self, row_pixels: np.ndarray, column_pixels: np.ndarray, indptr: np.ndarray, indices: np.ndarray
    ) -> csr_array:
        """Return a graph's distances in hundredths of a pixel, plus 1 because a sparse graph has no weight of 0."""
        row_points = np.divmod(np.repeat(row_pixels, np.diff(indptr)), self._stride)
        distances = np.hypot(*np.subtract(row_points, np.divmod(column_pixels[indices - 1], self._stride)))
        return csr_array((1 + np.rint(100 * distances), indices - 1, indptr), (len(row_pixels), len(column_pixels)))


@kernel
def _find_boundary_levels(labels: np.ndarray, width: int, pixels: np.ndarray, ancestors: np.ndarray) -> np.ndarray:
    """Return as uint32 bits the levels at which the 2×2 block at each of `pixels` in flat `labels` has two ids."""
    cache_size = 1 << 12
    cached = np.zeros((cache_size, 2), np.uint64)  # a pair of regions, and the levels at which they differ
    levels = np.empty(len(pixels), np.uint32)
    row_stop = 0
    for position, pixel in enumerate(pixels):
        while row_stop <= pixel:
            row_stop += width
        right = np.int64(pixel + 1 < row_stop)
        down = width * (row_stop < len(labels))
        region = np.uint64(labels[pixel])
        bits = np.uint64(0)
        for step in (right, down, right + down):
            other = np.uint64(labels[np.uint64(pixel + step)])
            pair = region << np.uint64(32) | other
            slot = (region * np.uint64(61) + other) % np.uint64(cache_size)
            if cached[slot, 0] != pair:
                cached[slot, 0] = pair
                cached[slot, 1] = _find_differing_levels(ancestors, region, other)
            bits |= cached[slot, 1]
        levels[position] = bits
    return levels


@inline
def _find_differing_levels(ancestors: np.ndarray, region: int, other: int) -> np.uint64:
    bits = np.uint64(0)
    for level in range(ancestors.shape[1]):
        bits |= np.uint64(ancestors[region, level] != ancestors[other, level]) << np.uint64(level)
    return bits


@kernel
def _count_level_pixels(levels: np.ndarray, level_count: int) -> np.ndarray:
    """Return how many of the uint32 `levels` have each of the first `level_count` bits set."""
    counts = np.empty(level_count, np.int64)
    for level in range(level_count):
        count = np.uint32(0)
        for index in range(len(levels)):
            count = np.uint32(count + (levels[index] >> np.uint32(level) & np.uint32(1)))
        counts[level] = count
    return counts


def _find_min_cost_matching(costs: csr_array) -> np.ndarray:
    """Return the columns of the minimum-cost matching, where an unmatched row costs 100 times the maximum entry."""
    costs = costs[np.diff(costs.indptr) > 0]
    row_count, column_count = costs.shape
    if row_count == 0:
        return np.zeros(0, np.int64)
    outliers = csr_array((np.full(row_count, 100 * costs.max()), np.arange(row_count), np.arange(row_count + 1)))
    _, columns = min_weight_full_bipartite_matching(hstack([costs, outliers], format="csr"))
    return columns[columns < column_count]
