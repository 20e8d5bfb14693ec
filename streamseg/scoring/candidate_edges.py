"""Pairs of non-adjacent regions that may be one object. The classifier scores them like any other edge.

The limits here only bound the number of candidates. None of them decides a merge.
"""

from collections.abc import Iterator

import numpy as np

from streamseg.features.histograms import compute_chi2_distances
from streamseg.features.pixel_features import COLOR_BINS, MOTION_UNIT
from streamseg.features.region_statistics import compute_extents, compute_histograms, get_entry_and_exit_positions
from streamseg.features.schema import EDGE_LENGTH, REGION_BORDER, REGION_SUMS
from streamseg.graph.region_graph import FRAME_SHIFT, REGION_SIZE, RegionGraph, find_edges
from streamseg.graph.union_find import find_component_roots

MAX_CANDIDATES = 2  # per region and side of a pair, in order of color distance
MAX_COLOR_DISTANCE = 0.3  # χ²
# The gap runs from the earlier region's last frame to the later region's first. It exceeds the full occlusion, since a
# barely visible object has no region of its own, and it is negative for an occluder narrower than the object.
MIN_GAP = -6
MAX_GAP = 18
MIN_DURATION = 3
MAX_AREA_RATIO = 3
MAX_CAMERA_SPEED = 0.01  # per frame, relative to the frame's side length
MAX_OCCLUDER_THICKNESS = 0.1  # relative to the frame's side length
MIN_OCCLUDER_BOUNDARY = 0.3  # per frame, relative to the fragment's side length
MAX_FRAGMENT_DISTANCE = 2  # between their first centroids, relative to the sum of their side lengths
_PAIR_BATCH_SIZE = 1 << 17


def find_successor_candidates(graph: RegionGraph, frame_area: int) -> np.ndarray:
    """Return pairs (n, 2) of region rows in which one region ends, and the other starts nearby in the same shot."""
    regions = graph.regions
    endpoints = graph.find_endpoints()
    shots = find_component_roots(endpoints, len(regions))  # no edge crosses a shot cut
    first, last, sides = compute_extents(regions)
    sides = sides / frame_area**0.5
    velocities = regions[:, [REGION_SUMS.flow_x, REGION_SUMS.flow_y]].T / regions[:, REGION_SIZE] / MOTION_UNIT
    max_speeds = 1.5 * (np.hypot(*velocities) / frame_area**0.5) + MAX_CAMERA_SPEED
    entries, exits = get_entry_and_exit_positions(regions)

    def filter_pairs(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        max_distance = sides[before] + sides[after] + abs(first[after] - last[before]) * max_speeds[before]
        return np.column_stack([before, after])[
            (last[before] < last[after])
            & (shots[before] == shots[after])
            & (abs(np.log(sides[before] / sides[after])) < np.log(MAX_AREA_RATIO) / 2)
            & (np.hypot(*(exits[:, before] - entries[:, after])) < max_distance)
        ]

    rows = np.flatnonzero(last - first + 1 >= MIN_DURATION)
    starts = np.searchsorted(first[rows], np.maximum(last[rows] + MIN_GAP, first[rows] + 1))
    stops = np.searchsorted(first[rows], last[rows] + MAX_GAP + 1)
    pairs = np.concatenate([filter_pairs(rows[i], rows[j]) for i, j in iter_range_pairs(starts, stops)])
    return _select_similar_pairs(regions, endpoints, pairs)


def find_fragment_candidates(graph: RegionGraph, frame_area: int) -> np.ndarray:
    """Return pairs (n, 2) of region rows that border the same thin region, such as a road on both sides of a pole."""
    regions = graph.regions
    endpoints = graph.find_endpoints()
    first, last, sides = compute_extents(regions)
    directed_edges = np.concatenate([endpoints, endpoints[:, ::-1]], dtype=np.int64)
    occluders, fragments = directed_edges.T
    lengths = np.tile(graph.edges[:, EDGE_LENGTH], 2)
    perimeters = np.bincount(fragments, lengths, len(regions)) + regions[:, REGION_BORDER]
    thicknesses = 2 * regions[:, REGION_SIZE] / np.maximum(perimeters, 1)
    is_thin = thicknesses[occluders] < np.minimum(thicknesses[fragments], MAX_OCCLUDER_THICKNESS * frame_area**0.5)
    is_long = lengths > MIN_OCCLUDER_BOUNDARY * (sides * (last - first + 1))[fragments]
    occluders, fragments = _sort_unique_pairs(directed_edges[is_thin & is_long]).T
    entries = get_entry_and_exit_positions(regions)[0] * frame_area**0.5
    radii = MAX_FRAGMENT_DISTANCE * sides

    def filter_pairs(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.column_stack([a, b])[np.hypot(*(entries[:, a] - entries[:, b])) < radii[a] + radii[b]]

    # Pair each fragment with the fragments of the same occluder and grid cell that start within its frame range.
    buckets, indices = _assign_grid_buckets(occluders, entries[:, fragments], radii[fragments])
    fragments = fragments[indices]
    offsets = buckets << FRAME_SHIFT
    stops = np.searchsorted(offsets | first[fragments], offsets | last[fragments], side="right")
    batches = iter_range_pairs(np.arange(len(fragments)) + 1, stops)
    pairs = np.concatenate([filter_pairs(fragments[i], fragments[j]) for i, j in batches])
    return _select_similar_pairs(regions, endpoints, _sort_unique_pairs(pairs))


def _assign_grid_buckets(groups: np.ndarray, centers: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return sorted (bucket, disc index) columns, in which any two overlapping discs of a group share a bucket.

    A bucket is a cell of a group's grid. A cell's area is the mean area of the discs' bounding boxes, so a disc covers
    at most four cells on average. `centers` is (2, n).
    """
    radii = radii + 1  # a margin for rounding errors
    cell_sides = 2 * np.sqrt(np.bincount(groups, radii**2)[groups] / np.bincount(groups)[groups])
    lows, highs = (np.floor((centers + sign * radii) / cell_sides).astype(np.int64) for sign in (-1, 1))
    widths, heights = highs - lows + 1
    indices = np.arange(len(groups)).repeat(widths * heights)
    rows, columns = np.divmod(np.arange(len(indices)) - np.searchsorted(indices, indices), widths[indices])
    keys = np.stack([lows[0, indices] + columns, lows[1, indices] + rows, groups[indices]])
    order = np.lexsort(keys)
    keys = keys[:, order]
    return np.diff(keys, prepend=keys[:, :1]).any(axis=0).cumsum(), indices[order]


def _sort_unique_pairs(pairs: np.ndarray) -> np.ndarray:
    """Return `np.unique(pairs, axis=0)` for int64 (n, 2) region rows, many times faster."""
    return np.column_stack(np.divmod(np.unique(pairs[:, 0] << 32 | pairs[:, 1]), 1 << 32))


def iter_range_pairs(starts: np.ndarray, stops: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield all (i, j) with `starts[i] <= j < stops[i]` in order, as batches of two arrays."""
    lengths = stops - starts
    batch_starts = np.flatnonzero(np.diff(lengths.cumsum() // _PAIR_BATCH_SIZE)) + 1
    for batch in np.split(np.arange(len(starts)), batch_starts):
        indices = batch.repeat(lengths[batch])
        yield indices, starts[indices] + np.arange(len(indices)) - np.searchsorted(indices, indices)


def _select_similar_pairs(regions: np.ndarray, endpoints: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the non-adjacent `pairs` that are among the `MAX_CANDIDATES` most similar for both their regions."""
    pairs = pairs[find_edges(endpoints, pairs) < 0]
    distances = compute_chi2_distances(compute_histograms(regions, COLOR_BINS), pairs)
    is_selected = distances < MAX_COLOR_DISTANCE
    for rows in pairs.T:
        order = np.lexsort([distances, rows])
        ranks = np.arange(len(order)) - np.searchsorted(rows[order], rows[order])
        is_selected[order[ranks >= MAX_CANDIDATES]] = False
    return pairs[is_selected]
