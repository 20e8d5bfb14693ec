"""Accumulation of feature maps into the region and edge tables that `schema` defines."""

from typing import Any

import cv2
import numpy as np

from streamseg.compute.jit import inline, kernel
from streamseg.compute.simd import convert, load, store
from streamseg.compute.sparse import MASK_PADDING, find_runs
from streamseg.features.histograms import normalize_histograms
from streamseg.features.pixel_features import (
    BLUE_YELLOW,
    CHROMA_BIN,
    GREEN_RED,
    GROUP_SIZE,
    HISTOGRAM_STARTS,
    PHOTOMETRIC_ERROR,
    TEXTURE,
    FeatureMaps,
    L,
    U,
    V,
)
from streamseg.features.schema import (
    BOUNDARY_SUMS,
    EDGE_LENGTH,
    EDGE_OVERLAP,
    LENGTH_WEIGHT,
    N_EDGE_COLUMNS,
    N_REGION_COLUMNS,
    OVERLAP_SUMS,
    POSITION_UNIT,
    RATIO_UNIT,
    REGION_BORDER,
    REGION_HISTOGRAMS,
    REGION_PERIMETER,
    REGION_SQUARES,
    REGION_SUMS,
)
from streamseg.graph.adjacency import Contacts, Overlaps, find_overlaps, find_spatial_contacts
from streamseg.graph.region_graph import (
    EDGE_CONTACT,
    EDGE_FIRST_FRAME,
    EDGE_LAST_FRAME,
    EDGE_SCORE,
    FRAME_SHIFT,
    REGION_ENTRY,
    REGION_EXIT,
    REGION_ID,
    REGION_LAST_FRAME,
    REGION_SIZE,
    RegionGraph,
    make_edges,
    make_regions,
)

# A temporal edge needs this many pixels of overlap, or 1 / _MAX_SIZE_TO_OVERLAP of its smaller endpoint.
_MIN_OVERLAP = 32
_MAX_SIZE_TO_OVERLAP = 5
_FIRST_BINS = tuple((REGION_HISTOGRAMS + HISTOGRAM_STARTS).tolist())  # the first column of each histogram
_MAX_RUN_LENGTH = 32  # pixels whose squared feature values are sure to fit in an int32 sum


def build_superpixel_graph(
    frame: int, labels: np.ndarray, maps: FeatureMaps, is_new: np.ndarray | None = None
) -> RegionGraph:
    """Build the graph of one frame from its superpixel `labels`, int32 (height, width) and consecutive from 0.

    Given bool (n_labels,) `is_new`, the other regions' sums are left at zero, and the edges between them are omitted.
    """
    if is_new is None:
        is_new = np.ones(labels.max() + 1, bool)
    regions = make_regions(frame, len(is_new), N_REGION_COLUMNS)
    _accumulate_pixels(labels, is_new, maps, regions)
    contacts = find_spatial_contacts(labels, is_new)
    edges = make_edges(
        regions[contacts.pairs[:, 0], REGION_ID], regions[contacts.pairs[:, 1], REGION_ID], N_EDGE_COLUMNS
    )
    _accumulate_contrasts(contacts, maps, edges)
    return RegionGraph(regions, edges)


def add_frame_statistics(graph: RegionGraph) -> None:
    """Fill in the columns that describe one frame's regions after round 0: centroids, perimeters and distances."""
    regions = graph.regions
    x, y = (regions[:, column] // regions[:, REGION_SIZE] for column in (REGION_SUMS.x, REGION_SUMS.y))
    regions[:, REGION_EXIT] = (regions[:, REGION_LAST_FRAME] * POSITION_UNIT + x) * POSITION_UNIT + y
    regions[:, REGION_ENTRY] = -regions[:, REGION_EXIT]
    _compare_neighbors(regions, graph.find_endpoints(), graph.edges)
    _set_contact_frame(graph.edges, regions[0, REGION_LAST_FRAME])


def build_temporal_edges(
    flow: np.ndarray,
    photometric_error: np.ndarray,
    gain: float,
    labels: tuple[np.ndarray, np.ndarray],
    regions: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    """Build the edges from one frame's regions to the next frame's.

    Parameters
    ----------
    flow : float32 (height, width, 2)
        Forward optical flow, in pixels.
    photometric_error : uint8 (height, width)
        The residual after warping by `flow`.
    gain : float
        The exposure gain that matches the next frame to this one.
    labels, regions : pair of arrays
        The label image and the region table of both frames. A label is a row index in the table.

    Returns
    -------
    int64 (n_edges, N_EDGE_COLUMNS)
    """
    contacts = find_overlaps(flow, *labels)
    first_ids, second_ids = (regions[side][contacts.pairs[:, side], REGION_ID] for side in range(2))
    edges = make_edges(first_ids, second_ids, N_EDGE_COLUMNS)
    _accumulate_overlaps(contacts, photometric_error.ravel(), gain, *regions, edges)
    _set_contact_frame(edges, regions[0][0, REGION_LAST_FRAME])
    # Tiny overlaps come from rounding the flow, and are as numerous as real edges.
    overlaps = edges[:, EDGE_OVERLAP]
    covers_smaller = edges[:, OVERLAP_SUMS.fraction_of_smaller] * _MAX_SIZE_TO_OVERLAP >= overlaps * RATIO_UNIT
    return edges[(overlaps >= _MIN_OVERLAP) | covers_smaller]


def _set_contact_frame(edges: np.ndarray, frame: int) -> None:
    edges[:, EDGE_LAST_FRAME] = frame
    edges[:, EDGE_FIRST_FRAME] = -frame


def compute_extents(regions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each region's first frame, last frame and side length (the square root of its mean area)."""
    first = regions[:, REGION_ID] >> FRAME_SHIFT
    last = regions[:, REGION_LAST_FRAME]
    return first, last, np.sqrt(regions[:, REGION_SIZE] / (last - first + 1))


def compute_histograms(regions: np.ndarray, bins: slice) -> np.ndarray:
    """Return each region's normalized float32 histogram over `bins`, such as `COLOR_BINS`."""
    return normalize_histograms(regions[:, REGION_HISTOGRAMS:][:, bins])


def compute_mean_colors(regions: np.ndarray) -> np.ndarray:
    """Return each region's mean color, as uint8 RGB (n_regions, 3)."""
    sums = regions[:, REGION_SUMS.lightness : REGION_SUMS.blue_yellow + 1]
    lab = np.rint(sums / regions[:, REGION_SIZE, None]).astype(np.uint8)
    return cv2.cvtColor(lab[None], cv2.COLOR_Lab2RGB)[0]


def get_entry_and_exit_positions(regions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centroids in each region's first and last frame, as (2, n_regions) fractions of the frame (x, y)."""
    packed = (-regions[:, REGION_ENTRY], regions[:, REGION_EXIT])
    entries, exits = (np.divmod(values % POSITION_UNIT**2, POSITION_UNIT) for values in packed)
    return np.divide(entries, POSITION_UNIT), np.divide(exits, POSITION_UNIT)


@kernel
def _accumulate_pixels(labels: np.ndarray, is_new: np.ndarray, maps: FeatureMaps, regions: np.ndarray) -> None:
    """Add each pixel of `labels` (height, width) to its row of `regions`, if `is_new` is true for that row."""
    height, width = labels.shape
    mask = np.empty(width + MASK_PADDING, np.uint8)
    starts = np.empty(width + MASK_PADDING, np.uint32)
    for y in range(height):
        for run in range(find_runs(labels[y], mask, starts)):
            start, stop = np.int64(starts[run]), np.int64(starts[run + 1])
            region = np.uint32(labels[y, starts[run]])
            if is_new[region]:
                end_count = min((start == 0) + (stop == width), stop - start)
                regions[region, REGION_BORDER] += end_count if 0 < y < height - 1 else stop - start
                regions[region, REGION_SIZE] += stop - start
                while start < stop:
                    _accumulate_run(maps, y, start, min(start + _MAX_RUN_LENGTH, stop), regions, region)
                    start += _MAX_RUN_LENGTH


@inline
def _accumulate_run(maps: FeatureMaps, y: int, start: int, stop: int, regions: np.ndarray, region: int) -> None:
    """Add the moments and the histograms of the pixels from `start` to `stop` of row `y` to `regions[region]`."""
    half_y = np.uint64(y >> 1)
    fine_sums = fine_squares = coarse_sums = coarse_squares = convert(load(maps.fine, 0, GROUP_SIZE), np.int32) * 0
    for x in range(np.uint64(start), np.uint64(stop)):
        half_x = x >> np.uint64(1)
        fine = convert(load(maps.fine, (y * maps.fine.shape[1] + np.int64(x)) * GROUP_SIZE, GROUP_SIZE), np.int32)
        half_pixel = (y >> 1) * maps.coarse.shape[1] + np.int64(half_x)
        coarse = convert(load(maps.coarse, half_pixel * GROUP_SIZE, GROUP_SIZE), np.int32)
        fine_sums += fine
        fine_squares += fine * fine
        coarse_sums += coarse
        coarse_squares += coarse * coarse
        regions[region, np.uint64(_FIRST_BINS[0] + (maps.fine[y, x, L] >> 4))] += 1
        regions[region, np.uint64(_FIRST_BINS[1] + CHROMA_BIN[maps.fine[y, x, GREEN_RED]])] += 1
        regions[region, np.uint64(_FIRST_BINS[2] + CHROMA_BIN[maps.fine[y, x, BLUE_YELLOW]])] += 1
        regions[region, np.uint64(_FIRST_BINS[3] + maps.motion_bins[half_y, half_x])] += 1
        regions[region, np.uint64(_FIRST_BINS[4] + maps.gradient_bins[y, x])] += 1
    row_start = region * N_REGION_COLUMNS
    _add_group(fine_sums, regions, row_start + REGION_SUMS[0])
    _add_group(coarse_sums, regions, row_start + REGION_SUMS[0] + GROUP_SIZE)
    _add_group(fine_squares, regions, row_start + REGION_SQUARES[0])
    _add_group(coarse_squares, regions, row_start + REGION_SQUARES[0] + GROUP_SIZE)


@inline
def _add_group(values: Any, table: np.ndarray, start: int) -> None:
    store(table, start, load(table, start, GROUP_SIZE) + values)


@inline
def _compute_difference(pixels: np.ndarray, p: int, q: int, channel: int) -> np.int32:
    return abs(np.int32(pixels[np.uint64(p), channel]) - np.int32(pixels[np.uint64(q), channel]))


@inline
def _compute_chroma_difference(lab: np.ndarray, p: int, q: int) -> int:
    return _compute_difference(lab, p, q, GREEN_RED) + _compute_difference(lab, p, q, BLUE_YELLOW)


@inline
def _compute_contrast(lab: np.ndarray, p: int, q: int, chroma_weight: int) -> int:
    return _compute_difference(lab, p, q, L) + chroma_weight * _compute_chroma_difference(lab, p, q)


@kernel
def _accumulate_contrasts(contacts: Contacts, maps: FeatureMaps, edges: np.ndarray) -> None:
    """Add each spatial contact to its row of `edges`, sampling 0, 1 and 4 pixels further from the boundary."""
    height, width, _ = maps.fine.shape
    half_width = maps.coarse.shape[1]
    fine, coarse = maps.fine.reshape(-1, GROUP_SIZE), maps.coarse.reshape(-1, GROUP_SIZE)
    denoised_lab, coarse_lab = maps.denoised_lab.reshape(-1, 3), maps.coarse_lab.reshape(-1, 3)
    u, v = U - GROUP_SIZE, V - GROUP_SIZE
    for contact in range(len(contacts.pair_indices)):
        edge = np.uint32(contacts.pair_indices[contact])
        p, q = contacts.pixels[contact, 0], contacts.pixels[contact, 1]
        y = np.int64(np.uint32(p) // np.uint32(width))
        x = p - y * width
        stride = q - p
        is_vertical = stride == width
        position, remaining = (y, height - 2 - y) if is_vertical else (x, width - 2 - x)
        before, after = min(position, 4), min(remaining, 4)
        near_p, near_q = p - stride * min(before, 1), q + stride * min(after, 1)
        far_p, far_q = p - stride * before, q + stride * after
        half = (y >> 1) * half_width + (x >> 1)  # the index of p at half resolution
        half_stride = half_width if is_vertical else 1
        half_p = np.uint64(half + half_stride * (((position - before) >> 1) - (position >> 1)))
        half_q = np.uint64(half + half_stride * (((position + 1 + after) >> 1) - (position >> 1)))

        chroma = _compute_chroma_difference(denoised_lab, near_p, near_q)
        shear = _compute_difference(coarse, half_p, half_q, u) + _compute_difference(coarse, half_p, half_q, v)
        speed = abs(coarse[half_p, u]) + abs(coarse[half_p, v]) + abs(coarse[half_q, u]) + abs(coarse[half_q, v])
        edges[edge, EDGE_LENGTH] += 1
        edges[edge, BOUNDARY_SUMS.contrast] += _compute_contrast(fine, p, q, 2)
        edges[edge, BOUNDARY_SUMS.denoised_contrast] += (
            _compute_difference(denoised_lab, near_p, near_q, L) + 2 * chroma
        )
        edges[edge, BOUNDARY_SUMS.chroma_contrast] += chroma
        edges[edge, BOUNDARY_SUMS.coarse_contrast] += _compute_contrast(coarse_lab, far_p, far_q, 3)
        edges[edge, BOUNDARY_SUMS.texture] += min(fine[np.uint64(far_p), TEXTURE], fine[np.uint64(far_q), TEXTURE])
        edges[edge, BOUNDARY_SUMS.shear] += shear
        edges[edge, BOUNDARY_SUMS.relative_shear] += int(np.float32(shear * RATIO_UNIT) / np.float32(speed + 8))
        edges[edge, BOUNDARY_SUMS.photometric_error] += coarse[np.uint64(half), PHOTOMETRIC_ERROR - GROUP_SIZE]
    for row in range(len(edges)):
        edges[row, EDGE_CONTACT] = LENGTH_WEIGHT * edges[row, EDGE_LENGTH]


@inline
def _compute_mean(regions: np.ndarray, region: int, column: int) -> float:
    return regions[region, column] / regions[region, REGION_SIZE]


@inline
def _compute_color_distance(first: np.ndarray, a: int, second: np.ndarray, b: int, gain: float) -> float:
    lightness = REGION_SUMS.lightness
    distance = abs(_compute_mean(first, a, lightness) - gain * _compute_mean(second, b, lightness))
    for chroma in (REGION_SUMS.green_red, REGION_SUMS.blue_yellow):
        distance += 3 * abs(_compute_mean(first, a, chroma) - 128 - gain * (_compute_mean(second, b, chroma) - 128))
    return distance / (1 + 8 * abs(np.log2(gain)))  # a gain compensates an exposure change only approximately


@inline
def _compute_flow_distance(first: np.ndarray, a: int, second: np.ndarray, b: int) -> float:
    dx = _compute_mean(first, a, REGION_SUMS.flow_x) - _compute_mean(second, b, REGION_SUMS.flow_x)
    dy = _compute_mean(first, a, REGION_SUMS.flow_y) - _compute_mean(second, b, REGION_SUMS.flow_y)
    return abs(dx) + abs(dy)


@inline
def _compute_speed(regions: np.ndarray, region: int) -> float:
    flow_sum = abs(regions[region, REGION_SUMS.flow_x]) + abs(regions[region, REGION_SUMS.flow_y])
    return flow_sum / regions[region, REGION_SIZE]


@kernel
def _compare_neighbors(regions: np.ndarray, endpoints: np.ndarray, edges: np.ndarray) -> None:
    """Fill in perimeters and the distances between region means. `endpoints` is int32 (n_edges, 2)."""
    for edge in range(len(edges)):
        a, b = endpoints[edge, 0], endpoints[edge, 1]
        length = edges[edge, EDGE_LENGTH]
        regions[a, REGION_PERIMETER] += length
        regions[b, REGION_PERIMETER] += length
        distance = _compute_flow_distance(regions, a, regions, b)
        speed = _compute_speed(regions, a) + _compute_speed(regions, b)
        edges[edge, BOUNDARY_SUMS.initial_score] = edges[edge, EDGE_SCORE]
        edges[edge, BOUNDARY_SUMS.color_distance] = length * _compute_color_distance(regions, a, regions, b, 1.0)
        edges[edge, BOUNDARY_SUMS.flow_distance] = length * distance
        edges[edge, BOUNDARY_SUMS.relative_flow_distance] = length * RATIO_UNIT * distance / (speed + 4)


@kernel
def _accumulate_overlaps(
    contacts: Overlaps, errors: np.ndarray, gain: float, first: np.ndarray, second: np.ndarray, edges: np.ndarray
) -> None:
    """Add each run of `contacts` between the region tables `first` and `second` to its row of `edges`."""
    cumulative_errors = np.empty(len(errors) + 1, np.int32)
    cumulative_errors[0] = total = 0
    for pixel in range(len(errors)):
        total += int(np.int64(errors[pixel]))
        cumulative_errors[pixel + 1] = total
    for run in range(len(contacts.runs)):
        row = np.uint32(contacts.pair_indices[run])
        start, stop = np.uint32(contacts.runs[run, 0]), np.uint32(contacts.runs[run, 1])
        edges[row, EDGE_OVERLAP] += stop - start
        edges[row, OVERLAP_SUMS.photometric_error] += cumulative_errors[stop] - cumulative_errors[start]
    for edge in range(len(edges)):
        a, b = contacts.pairs[edge, 0], contacts.pairs[edge, 1]
        size_a, size_b = first[a, REGION_SIZE], second[b, REGION_SIZE]
        overlap = edges[edge, EDGE_OVERLAP]
        edges[edge, EDGE_CONTACT] = overlap
        edges[edge, OVERLAP_SUMS.color_distance] = overlap * _compute_color_distance(first, a, second, b, gain)
        edges[edge, OVERLAP_SUMS.flow_distance] = overlap * _compute_flow_distance(first, a, second, b)
        edges[edge, OVERLAP_SUMS.fraction_of_smaller] = overlap * overlap * RATIO_UNIT / min(size_a, size_b)
        edges[edge, OVERLAP_SUMS.fraction_of_larger] = overlap * overlap * RATIO_UNIT / max(size_a, size_b)
