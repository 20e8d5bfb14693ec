"""The edge classifier's inputs, computed from an edge's row and the rows of its two endpoints.

Every feature saturates with duration, so that a model trained on short clips applies to hours of video.
"""

import numpy as np

from streamseg.compute.jit import inline, kernel
from streamseg.compute.simd import absolute, convert, load, sqrt, store
from streamseg.features.histograms import compute_chi2_distance
from streamseg.features.pixel_features import (
    BIN_COUNT,
    FEATURE_MAP_COUNT,
    HISTOGRAM_COUNT,
    HISTOGRAM_STARTS,
    MOTION_UNIT,
)
from streamseg.features.schema import (
    BOUNDARY_MEANS,
    BOUNDARY_SUMS,
    CHI2,
    DIFFERENCE,
    EDGE_LENGTH,
    EDGE_OVERLAP,
    ENCLOSURE,
    LARGE,
    LIFETIME,
    N_EDGE_COLUMNS,
    N_FEATURES,
    OVERLAP_FRACTION,
    OVERLAP_MEANS,
    OVERLAP_SUMS,
    PAIR,
    POSITION_UNIT,
    REGION_BORDER,
    REGION_FEATURES,
    REGION_HISTOGRAMS,
    REGION_PERIMETER,
    REGION_SQUARES,
    REGION_SUMS,
    SMALL,
    TRAJECTORY,
)
from streamseg.graph.region_graph import (
    EDGE_CONTACT,
    EDGE_SCORE,
    FRAME_SHIFT,
    REGION_ENTRY,
    REGION_EXIT,
    REGION_ID,
    REGION_LAST_FRAME,
    REGION_SIZE,
    count_contact_frames,
    count_shared_frames,
    find_slot,
)

MAX_DURATION_FEATURE = 48  # frames; longer durations are clipped

_POSITION_COUNT = POSITION_UNIT**2
# Vector lengths must be global constants.
_N_REGION_FEATURES = len(REGION_FEATURES)
_N_BOUNDARY_SUMS = len(BOUNDARY_SUMS)
_N_OVERLAP_SUMS = len(OVERLAP_SUMS)
_HISTOGRAM_OFFSET = (_N_REGION_FEATURES + 15) // 16 * 16  # a descriptor's histograms start on a vector boundary


@kernel
def compute_edge_features(regions: np.ndarray, edges: np.ndarray, endpoints: np.ndarray, frame_area: int) -> np.ndarray:
    """Compute the classifier inputs of `schema.FEATURE_NAMES`. They do not depend on the order of the endpoints.

    Parameters
    ----------
    regions : int64 (n_regions, N_REGION_COLUMNS or more)
    edges : int64 (n_edges, N_EDGE_COLUMNS)
    endpoints : int32 (n_edges, 2)
        Row indices in `regions`.
    frame_area : int
        Pixels per frame at the working size.

    Returns
    -------
    float32 (n_edges, N_FEATURES)
    """
    unique_rows, inverse = _find_unique_rows(endpoints)
    descriptors = _compute_descriptors(regions, unique_rows, frame_area)
    features = np.empty((len(edges), N_FEATURES), np.float32)
    for edge in range(len(edges)):
        first_is_larger = _is_larger(regions, endpoints[edge, 0], endpoints[edge, 1])
        small_side, large_side = np.uint32(first_is_larger), np.uint32(not first_is_larger)
        small, large = np.uint32(inverse[edge, small_side]), np.uint32(inverse[edge, large_side])
        _compare_descriptors(descriptors, small, large, features, edge)
        small, large = np.uint32(endpoints[edge, small_side]), np.uint32(endpoints[edge, large_side])
        _add_contact_features(regions, small, large, edges, features, edge)
        _add_motion_features(regions, small, large, features, edge)
        _add_lifetime_features(regions, small, large, edges, features, edge)
        _add_trajectory_features(regions, small, large, features, edge)
    return features


@kernel
def sort_endpoints_by_size(regions: np.ndarray, endpoints: np.ndarray) -> np.ndarray:
    """Return a copy of the int32 (n_edges, 2) `endpoints` with the smaller region first, as in the features."""
    ordered = endpoints.copy()
    for edge in range(len(endpoints)):
        if _is_larger(regions, endpoints[edge, 0], endpoints[edge, 1]):
            ordered[edge, 0], ordered[edge, 1] = endpoints[edge, 1], endpoints[edge, 0]
    return ordered


@inline
def _is_larger(regions: np.ndarray, a: int, b: int) -> bool:
    size_a, size_b = regions[a, REGION_SIZE], regions[b, REGION_SIZE]
    return (size_a > size_b) | ((size_a == size_b) & (regions[a, REGION_ID] > regions[b, REGION_ID]))


@kernel
def _find_unique_rows(endpoints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values of `endpoints` as int64, and the inverse indices as int32 (n_edges, 2)."""
    unique = np.empty(endpoints.size, np.int64)
    inverse = np.empty(endpoints.shape, np.int32)
    slots = np.full(4 << int(np.log2(endpoints.size + 1)), -1, np.int32)
    count = 0
    for edge in range(len(endpoints)):
        for side in range(2):
            slot = find_slot(endpoints[edge, side], unique, slots)
            if slots[slot] < 0:
                slots[slot] = count
                unique[count] = endpoints[edge, side]
                count += 1
            inverse[edge, side] = slots[slot]
    return unique[:count], inverse


@kernel
def _compute_descriptors(regions: np.ndarray, rows: np.ndarray, frame_area: int) -> np.ndarray:
    """Return a float32 descriptor for each of `rows`: its `REGION_FEATURES`, then its normalized histograms."""
    descriptors = np.empty((len(rows), _HISTOGRAM_OFFSET + BIN_COUNT), np.float32)
    for row, region in enumerate(rows):
        size = regions[region, REGION_SIZE]
        source, target = region * regions.shape[1], row * descriptors.shape[1]
        means = convert(load(regions, source + REGION_SUMS[0], FEATURE_MAP_COUNT), np.float64) * (1 / size)
        squares = convert(load(regions, source + REGION_SQUARES[0], FEATURE_MAP_COUNT), np.float64) * (1 / size)
        deviations = sqrt(absolute(convert(squares - means * means, np.float32)))
        histograms = convert(load(regions, source + REGION_HISTOGRAMS, BIN_COUNT), np.float32) * (1 / size)
        store(descriptors, target + REGION_FEATURES.mean_lightness, convert(means, np.float32))
        store(descriptors, target + REGION_FEATURES.std_lightness, deviations)
        store(descriptors, target + _HISTOGRAM_OFFSET, histograms)
        duration = regions[region, REGION_LAST_FRAME] - (regions[region, REGION_ID] >> FRAME_SHIFT) + 1
        side = np.sqrt(size / duration)
        area = np.float32(size / duration / frame_area)
        descriptors[row, REGION_FEATURES.area] = area
        descriptors[row, REGION_FEATURES.duration] = min(duration, MAX_DURATION_FEATURE)
        descriptors[row, REGION_FEATURES.volume] = area * descriptors[row, REGION_FEATURES.duration]
        descriptors[row, REGION_FEATURES.relative_perimeter] = regions[region, REGION_PERIMETER] / duration / side
        descriptors[row, REGION_FEATURES.relative_border] = regions[region, REGION_BORDER] / duration / side
    return descriptors


@inline
def _compare_descriptors(descriptors: np.ndarray, small: int, large: int, features: np.ndarray, edge: int) -> None:
    small_features = load(descriptors, small * descriptors.shape[1], _N_REGION_FEATURES)
    large_features = load(descriptors, large * descriptors.shape[1], _N_REGION_FEATURES)
    store(features, edge * N_FEATURES + SMALL[0], small_features)
    store(features, edge * N_FEATURES + LARGE[0], large_features)
    store(features, edge * N_FEATURES + DIFFERENCE[0], absolute(small_features - large_features))
    for index in range(HISTOGRAM_COUNT):
        start, stop = _HISTOGRAM_OFFSET + HISTOGRAM_STARTS[index], _HISTOGRAM_OFFSET + HISTOGRAM_STARTS[index + 1]
        features[edge, CHI2[0] + index] = compute_chi2_distance(descriptors, small, large, start, stop)
    color_sum = features[edge, CHI2.lightness] + features[edge, CHI2.green_red] + features[edge, CHI2.blue_yellow]
    features[edge, CHI2.color] = color_sum / 3


@inline
def _add_contact_features(
    regions: np.ndarray, small: int, large: int, edges: np.ndarray, features: np.ndarray, edge: int
) -> None:
    length, overlap = edges[edge, EDGE_LENGTH], edges[edge, EDGE_OVERLAP]
    boundary_sums = convert(load(edges, edge * N_EDGE_COLUMNS + BOUNDARY_SUMS[0], _N_BOUNDARY_SUMS), np.float32)
    overlap_sums = convert(load(edges, edge * N_EDGE_COLUMNS + OVERLAP_SUMS[0], _N_OVERLAP_SUMS), np.float32)
    # A mean over zero pixels is −1.
    store(features, edge * N_FEATURES + BOUNDARY_MEANS[0], boundary_sums / max(length, 1) - (length == 0))
    store(features, edge * N_FEATURES + OVERLAP_MEANS[0], overlap_sums / max(overlap, 1) - (overlap == 0))

    small_first, large_first = regions[small, REGION_ID] >> FRAME_SHIFT, regions[large, REGION_ID] >> FRAME_SHIFT
    small_last, large_last = regions[small, REGION_LAST_FRAME], regions[large, REGION_LAST_FRAME]
    small_duration, large_duration = small_last - small_first + 1, large_last - large_first + 1
    small_area, large_area = regions[small, REGION_SIZE] / small_duration, regions[large, REGION_SIZE] / large_duration
    small_perimeter, large_perimeter = regions[small, REGION_PERIMETER], regions[large, REGION_PERIMETER]
    shared_frames = count_shared_frames(regions, small, large)
    features[edge, ENCLOSURE] = length / (min(small_perimeter, large_perimeter) + 1)
    features[edge, OVERLAP_FRACTION] = overlap / regions[small, REGION_SIZE]
    features[edge, PAIR.previous_score] = edges[edge, EDGE_SCORE] / edges[edge, EDGE_CONTACT]
    features[edge, PAIR.temporal_fraction] = overlap / edges[edge, EDGE_CONTACT]
    features[edge, PAIR.coexistence] = shared_frames / min(small_duration, large_duration)
    features[edge, PAIR.overlap_rate] = overlap / min(small_area, large_area) / (max(shared_frames, 0) + 1)
    features[edge, PAIR.relative_length] = length / max(shared_frames, 1) / np.sqrt(min(small_area, large_area))
    features[edge, PAIR.area_ratio] = small_area / large_area
    features[edge, PAIR.perimeter_fraction] = length / (max(small_perimeter, large_perimeter) + 1)
    coexistence = max(features[edge, PAIR.coexistence], 0)
    features[edge, PAIR.continuation] = min(overlap / max(small_area, large_area), 1) * (1 - coexistence)


@inline
def _add_motion_features(regions: np.ndarray, small: int, large: int, features: np.ndarray, edge: int) -> None:
    """Add the features that separate crossing objects, which differ in entry position, flow and exit position."""
    side = POSITION_UNIT * np.sqrt(max(features[edge, SMALL.area], features[edge, LARGE.area]))
    entry_distance = _compute_l1_distance(-regions[small, REGION_ENTRY], -regions[large, REGION_ENTRY])
    exit_distance = _compute_l1_distance(regions[small, REGION_EXIT], regions[large, REGION_EXIT])
    features[edge, PAIR.entry_distance] = entry_distance / side
    features[edge, PAIR.exit_distance] = exit_distance / side

    small_u, small_v = features[edge, SMALL.mean_flow_x], features[edge, SMALL.mean_flow_y]
    large_u, large_v = features[edge, LARGE.mean_flow_x], features[edge, LARGE.mean_flow_y]
    distance = abs(small_u - large_u) + abs(small_v - large_v)
    speed = (abs(small_u) + abs(large_u)) + (abs(small_v) + abs(large_v))
    deviation = features[edge, SMALL.std_flow_x] + features[edge, LARGE.std_flow_x]
    deviation += features[edge, SMALL.std_flow_y] + features[edge, LARGE.std_flow_y]
    norms = np.sqrt((small_u * small_u + small_v * small_v) * (large_u * large_u + large_v * large_v))
    opposition = max(-small_u * large_u - small_v * large_v, 0) / (norms + MOTION_UNIT**2)
    features[edge, PAIR.relative_flow_distance] = distance / (speed + 4)
    features[edge, PAIR.flow_contrast] = distance / (deviation + 4)
    features[edge, PAIR.flow_opposition] = opposition * max(features[edge, PAIR.coexistence], 0)


@inline
def _add_lifetime_features(
    regions: np.ndarray, small: int, large: int, edges: np.ndarray, features: np.ndarray, edge: int
) -> None:
    """Add the features that tell parts, which appear and leave together, from objects that merely meet."""
    shared_frames = count_shared_frames(regions, small, large)
    start_offset = (regions[small, REGION_ID] >> FRAME_SHIFT) - (regions[large, REGION_ID] >> FRAME_SHIFT)
    end_offset = regions[large, REGION_LAST_FRAME] - regions[small, REGION_LAST_FRAME]
    union_frames = shared_frames + abs(start_offset) + abs(end_offset)
    contact_frames = min(count_contact_frames(edges, edge), shared_frames)
    features[edge, LIFETIME.shared_frames] = _clip_frames(shared_frames)
    features[edge, LIFETIME.iou] = np.float32(max(shared_frames, 0)) / np.float32(union_frames)
    features[edge, LIFETIME.start_offset] = _clip_frames(start_offset)
    features[edge, LIFETIME.end_offset] = _clip_frames(end_offset)
    features[edge, LIFETIME.contact_fraction] = np.float32(max(contact_frames, 0)) / np.float32(max(shared_frames, 1))
    features[edge, LIFETIME.separate_frames] = _clip_frames(shared_frames - contact_frames)


@inline
def _clip_frames(frames: int) -> int:
    return min(max(frames, -MAX_DURATION_FEATURE), MAX_DURATION_FEATURE)


@inline
def _add_trajectory_features(regions: np.ndarray, small: int, large: int, features: np.ndarray, edge: int) -> None:
    """Add the features that tell whether one region continues the other's path, or travels with it."""
    small_side = np.float32(POSITION_UNIT) * np.sqrt(features[edge, SMALL.area])
    large_side = np.float32(POSITION_UNIT) * np.sqrt(features[edge, LARGE.area])
    small_distance = _compute_l1_distance(-regions[small, REGION_ENTRY], regions[small, REGION_EXIT])
    large_distance = _compute_l1_distance(-regions[large, REGION_ENTRY], regions[large, REGION_EXIT])
    features[edge, TRAJECTORY.small_displacement] = np.float32(small_distance) / small_side
    features[edge, TRAJECTORY.large_displacement] = np.float32(large_distance) / large_side
    spread = features[edge, SMALL.std_x] + features[edge, SMALL.std_y] + np.float32(1)
    spread += features[edge, LARGE.std_x] + features[edge, LARGE.std_y]
    distance = features[edge, DIFFERENCE.mean_x] + features[edge, DIFFERENCE.mean_y]
    features[edge, TRAJECTORY.centroid_distance] = distance / spread

    is_small_first = regions[small, REGION_ID] < regions[large, REGION_ID]
    earlier = small if is_small_first else large
    later = large if is_small_first else small
    earlier_u, earlier_v = _compute_velocity(regions, earlier)
    later_u, later_v = _compute_velocity(regions, later)
    speed = abs(earlier_u) + abs(earlier_v) + abs(later_u) + abs(later_v) + np.float32(0.25)
    features[edge, TRAJECTORY.velocity_distance] = (abs(earlier_u - later_u) + abs(earlier_v - later_v)) / speed
    gap, dx, dy = _subtract_positions(-regions[later, REGION_ENTRY], regions[earlier, REGION_EXIT])
    side = small_side + large_side
    elapsed = np.float32(_clip_frames(gap))
    error = abs(np.float32(dx) - elapsed * earlier_u) + abs(np.float32(dy) - elapsed * earlier_v)
    features[edge, TRAJECTORY.gap_distance] = np.float32(abs(dx) + abs(dy)) / side
    features[edge, TRAJECTORY.extrapolation_error] = error / side


@inline
def _compute_velocity(regions: np.ndarray, region: int) -> tuple[np.float32, np.float32]:
    frames, dx, dy = _subtract_positions(regions[region, REGION_EXIT], -regions[region, REGION_ENTRY])
    rate = np.float32(1) / np.float32(max(frames, 1))
    return np.float32(dx) * rate, np.float32(dy) * rate


@inline
def _subtract_positions(first: int, second: int) -> tuple[int, int, int]:
    """Return the componentwise difference of two packed (frame, x, y) values."""
    frames = first // _POSITION_COUNT - second // _POSITION_COUNT
    dx = first // POSITION_UNIT % POSITION_UNIT - second // POSITION_UNIT % POSITION_UNIT
    return frames, dx, first % POSITION_UNIT - second % POSITION_UNIT


@inline
def _compute_l1_distance(first: int, second: int) -> int:
    """Return the L1 distance between the positions in two packed (frame, x, y) values."""
    _, dx, dy = _subtract_positions(first, second)
    return abs(dx) + abs(dy)
