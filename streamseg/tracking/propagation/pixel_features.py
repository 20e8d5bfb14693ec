"""The kernels of the pixel step: an object's motion to the next frame, and the features of the cells around it there.

Images are uint8 YCrCb (y, x, 3) at the patch's pyramid level. Flows are float32 (y, x, 2) at `flow_level`.
"""

import math

import numpy as np

from streamseg.compute.jit import inline, kernel
from streamseg.tracking.propagation.filters import (
    apply_box_filter,
    apply_edge_aware_blur,
    fit_color_model,
    get_color_bin,
    vote_by_similarity,
)
from streamseg.tracking.propagation.patches import clamp_index, compute_color_distance, sample_bilinear, sample_nearest

MAX_SAMPLE_COUNT = 128
MAX_COLOR_DISTANCE = 80  # a larger difference is an occlusion, and is clipped
SEARCH_RADIUS = 8  # cells
DISPLACEMENT_PENALTY = 20  # squared color distance for each cell between a translation and its prediction

# Feature planes. The last ones hold the rows of `region_features` and then `object_features`.
WARPED = 0
TRANSLATED = 1
ANCHOR = 2
WARPED_BLURS = 3  # three radii
WARP_ERROR = 6
TRANSLATION_ERROR = 7
FLOW_INCONSISTENCY = 8
NEAR_VOTE = 9  # and its support
FAR_VOTE = 11  # and its support
MOTION_VOTE = 13
MOTION_RATIO = 14
KEY_COLOR = 15  # and its edge-aware blur
CURRENT_COLOR = 17  # and its edge-aware blur
WARPED_EDGE_AWARE = 19
POOLED_COLOR = 20
POOLED_WARPED = 21  # one for each of POOLING_DEPTHS
CELL_FEATURE_COUNT = 25
POOLING_DEPTHS = (0.0, 0.15, 0.35, 0.6)


@inline
def _sample_flow(flow: np.ndarray, flow_level: int, level: int, y: int, x: int) -> tuple[float, float]:
    """Return the displacement (y, x) of cell (`y`, `x`) under `flow`, in cells of `level`."""
    row = clamp_index((y << level) >> flow_level, flow.shape[0])
    column = clamp_index((x << level) >> flow_level, flow.shape[1])
    scale = (1 << flow_level) / (1 << level)
    return flow[row, column, 1] * scale, flow[row, column, 0] * scale


@inline
def _compute_match_cost(previous: np.ndarray, y: int, x: int, image: np.ndarray, to_y: int, to_x: int) -> int:
    to_y = clamp_index(to_y, image.shape[0])
    to_x = clamp_index(to_x, image.shape[1])
    return min(compute_color_distance(previous, y, x, image, to_y, to_x), MAX_COLOR_DISTANCE)


@inline
def _sum_translation_cost(
    samples: np.ndarray, previous: np.ndarray, image: np.ndarray, shift_y: int, shift_x: int, limit: float
) -> float:
    """Sum the squared match costs of the int64 `samples` (n, 2) under a translation, until `limit` is exceeded.

    Squaring gives edges more weight than noise.
    """
    total = 0.0
    for index in range(len(samples)):
        if total > limit:
            break
        y = samples[index, 0]
        x = samples[index, 1]
        total += _compute_match_cost(previous, y, x, image, y + shift_y, x + shift_x) ** 2
    return total


@kernel
def estimate_motion(
    values: np.ndarray,
    level: int,
    top: int,
    left: int,
    previous: np.ndarray,
    image: np.ndarray,
    flow: np.ndarray,
    flow_level: int,
    predictions: np.ndarray,
) -> tuple[int, int, float, float, int, int, int, int]:
    """Match the float32 patch `values` (y, x) from `previous` to `image`, both along `flow` and as one translation.

    Flow is unreliable for small or fast objects. The translation is searched for around the best of the mean flow and
    `predictions`, which are float64 (n, 2) displacements (y, x) in pixels.

    Returns the translation (y, x), its mean cost, the flow's mean cost, and the box (top, left, inclusive bottom and
    right) of the object under the flow, all in cells.
    """
    area = 0
    for value in values.flat:
        area += value > 0
    stride = (area + MAX_SAMPLE_COUNT - 1) // MAX_SAMPLE_COUNT
    samples = np.empty(((area + stride - 1) // stride, 2), np.int64)
    flow_cost = mean_y = mean_x = 0.0
    min_y = min_x = 1 << 30
    max_y = max_x = -(1 << 30)
    position = 0
    for y in range(top, top + values.shape[0]):
        for x in range(left, left + values.shape[1]):
            if values[y - top, x - left] <= 0:
                continue
            if position % stride == 0:
                flow_y, flow_x = _sample_flow(flow, flow_level, level, y, x)
                to_y = y + round(flow_y)
                to_x = x + round(flow_x)
                samples[position // stride, 0] = y
                samples[position // stride, 1] = x
                flow_cost += _compute_match_cost(previous, y, x, image, to_y, to_x)
                mean_y += flow_y / len(samples)
                mean_x += flow_x / len(samples)
                min_y = min(min_y, to_y)
                min_x = min(min_x, to_x)
                max_y = max(max_y, to_y)
                max_x = max(max_x, to_x)
            position += 1

    center_y = round(mean_y)
    center_x = round(mean_x)
    best = _sum_translation_cost(samples, previous, image, center_y, center_x, np.inf)
    for index in range(len(predictions)):
        shift_y = round(predictions[index, 0] / (1 << level))
        shift_x = round(predictions[index, 1] / (1 << level))
        cost = _sum_translation_cost(samples, previous, image, shift_y, shift_x, best)
        if cost < best:
            best = cost
            center_y = shift_y
            center_x = shift_x
    best_y = center_y
    best_x = center_x
    for radius in range(1, SEARCH_RADIUS + 1):  # outward, so that most sums stop early
        for step_y in range(-radius, radius + 1):
            for step_x in range(-radius, radius + 1, 1 if abs(step_y) == radius else 2 * radius):
                penalty = DISPLACEMENT_PENALTY * len(samples) * math.sqrt(step_y * step_y + step_x * step_x)
                shift_y = center_y + step_y
                shift_x = center_x + step_x
                cost = _sum_translation_cost(samples, previous, image, shift_y, shift_x, best - penalty)
                if cost + penalty < best:
                    best = cost + penalty
                    best_y = shift_y
                    best_x = shift_x
    rigid_cost = 0
    for index in range(len(samples)):
        y = samples[index, 0]
        x = samples[index, 1]
        rigid_cost += _compute_match_cost(previous, y, x, image, y + best_y, x + best_x)
    return best_y, best_x, rigid_cost / len(samples), flow_cost / len(samples), min_y, min_x, max_y, max_x


@kernel
def warp_patch(
    values: np.ndarray,
    anchor: np.ndarray,
    level: int,
    previous_top: int,
    previous_left: int,
    previous: np.ndarray,
    image: np.ndarray,
    forward_flow: np.ndarray,
    backward_flow: np.ndarray,
    flow_level: int,
    shift_y: int,
    shift_x: int,
    is_rigid: bool,
    top: int,
    left: int,
    features: np.ndarray,
) -> None:
    """Fill the planes up to MOTION_RATIO of the float32 `features` (feature, y, x), a crop at (`top`, `left`).

    `values` and `anchor` are the previous frame's patch and its unrefined copy of the key mask. With `is_rigid`, the
    translation (`shift_y`, `shift_x`) replaces the flow.
    """
    _, height, width = features.shape
    colors = np.empty((3, height, width), np.float32)
    warped_colors = np.empty((3, height, width), np.float32)
    motions = np.zeros((3, height, width), np.float32)
    errors = np.empty((3, height, width), np.float32)
    mean_motions = np.zeros((2, 3))  # (background or object, (y, x, count))
    for row in range(height):
        for column in range(width):
            y = top + row
            x = left + column
            flow_y, flow_x = _sample_flow(backward_flow, flow_level, level, y, x)
            source_y = y - shift_y if is_rigid else y + flow_y
            source_x = x - shift_x if is_rigid else x + flow_x
            # Coordinates outside the frame replicate its border.
            source_y = min(max(source_y, 0.0), image.shape[0] - 1.0)
            source_x = min(max(source_x, 0.0), image.shape[1] - 1.0)
            near_y = int(source_y + 0.5)
            near_x = int(source_x + 0.5)
            value = sample_bilinear(values, source_y - previous_top, source_x - previous_left)
            features[WARPED, row, column] = value
            features[ANCHOR, row, column] = sample_bilinear(anchor, source_y - previous_top, source_x - previous_left)
            translated = sample_nearest(values, y - shift_y - previous_top, x - shift_x - previous_left)
            features[TRANSLATED, row, column] = translated

            back_y, back_x = _sample_flow(forward_flow, flow_level, level, near_y, near_x)
            errors[0, row, column] = _compute_match_cost(image, y, x, previous, near_y, near_x) / 40
            errors[1, row, column] = _compute_match_cost(image, y, x, previous, y - shift_y, x - shift_x) / 40
            errors[2, row, column] = math.sqrt(min(abs(flow_y + back_y) + abs(flow_x + back_x), 16.0)) / 2
            for channel in range(3):
                scale = np.float32(1 / 14 if channel == 0 else 1 / 6)
                colors[channel, row, column] = image[y, x, channel] * scale
                warped_colors[channel, row, column] = previous[near_y, near_x, channel] * scale
            motions[0, row, column] = flow_y
            motions[1, row, column] = flow_x
            side = int(value > 0)
            mean_motions[side, 0] += flow_y
            mean_motions[side, 1] += flow_x
            mean_motions[side, 2] += 1

    background_y = np.float32(mean_motions[0, 0] / max(mean_motions[0, 2], 1.0))
    background_x = np.float32(mean_motions[0, 1] / max(mean_motions[0, 2], 1.0))
    object_y = np.float32(mean_motions[1, 0] / max(mean_motions[1, 2], 1.0))
    object_x = np.float32(mean_motions[1, 1] / max(mean_motions[1, 2], 1.0))
    bandwidth = np.float32(0.3 + 0.15 * (abs(object_y - background_y) + abs(object_x - background_x)))
    for row in range(height):
        for column in range(width):
            to_background = abs(motions[0, row, column] - background_y) + abs(motions[1, row, column] - background_x)
            to_object = abs(motions[0, row, column] - object_y) + abs(motions[1, row, column] - object_x)
            features[MOTION_RATIO, row, column] = (to_background - to_object) / (to_background + to_object + bandwidth)
            motions[0, row, column] /= bandwidth
            motions[1, row, column] /= bandwidth

    warped = features[WARPED]
    for index, radius in enumerate((2, 5, 12)):
        apply_box_filter(warped, radius, features[WARPED_BLURS + index])
    for index, radius in enumerate((1, 2, 2)):
        apply_box_filter(errors[index], radius, features[WARP_ERROR + index])
    for plane, radii in ((NEAR_VOTE, (1, 3)), (FAR_VOTE, (6, 11))):
        vote_by_similarity(colors, warped_colors, warped, radii, features[plane], features[plane + 1])
    for radii in ((5, 12),):  # a loop keeps the tuple from being typed as a literal, which would compile again
        vote_by_similarity(motions, motions, warped, radii, features[MOTION_VOTE], errors[0])


@kernel
def compute_cell_features(
    level: int,
    top: int,
    left: int,
    image: np.ndarray,
    conductances: np.ndarray,
    key_colors: np.ndarray,
    regions: np.ndarray,
    nodes: np.ndarray,
    node_areas: np.ndarray,
    region_features: np.ndarray,
    object_features: np.ndarray,
    features: np.ndarray,
) -> None:
    """Fill the planes of the float32 `features` (feature, y, x) from KEY_COLOR on, after `warp_patch`.

    `conductances` is float32 (2, y, x), and `key_colors` is the float32 output of `fit_color_model`. `regions` is the
    full-size int32 image of region indices, and `nodes` and `node_areas` are those of its `FrameHierarchy`.
    `region_features` (n, region) and `object_features` (m) are float32, and are broadcast to the cells.
    """
    _, height, width = features.shape
    warped = features[WARPED]
    current_colors = fit_color_model(warped, top, left, image)
    cell_regions = np.empty((height, width), np.int32)
    sums = np.zeros((3, nodes.shape[1]))  # cell count, object probability and color score of each region
    for row in range(height):
        for column in range(width):
            color_bin = get_color_bin(image, top + row, left + column)
            features[KEY_COLOR, row, column] = key_colors[color_bin]
            features[CURRENT_COLOR, row, column] = current_colors[color_bin]
            region = regions[(top + row) << level, (left + column) << level]
            cell_regions[row, column] = region
            sums[0, region] += 1
            sums[1, region] += (warped[row, column] + 1) / 2
            sums[2, region] += key_colors[color_bin]
    apply_edge_aware_blur(features[KEY_COLOR], conductances, 0.9, features[KEY_COLOR + 1])
    apply_edge_aware_blur(features[CURRENT_COLOR], conductances, 0.9, features[CURRENT_COLOR + 1])
    apply_edge_aware_blur(warped, conductances, 1.0, features[WARPED_EDGE_AWARE])

    visible = np.flatnonzero(sums[0])
    table = np.empty((1 + len(POOLING_DEPTHS) + len(region_features), nodes.shape[1]), np.float32)
    node_sums = np.zeros(len(node_areas))
    for region in visible:
        table[0, region] = sums[2, region] / sums[0, region]
        for index in range(len(nodes)):
            node_sums[nodes[index, region]] += sums[1, region] * (1 << 2 * level)
        for index in range(len(region_features)):
            table[1 + len(POOLING_DEPTHS) + index, region] = region_features[index, region]
    for index, depth in enumerate(POOLING_DEPTHS):
        for region in visible:
            node = nodes[int(depth * len(nodes)), region]
            table[1 + index, region] = 2 * min(node_sums[node] / node_areas[node], 1.0) - 1
    for index in range(len(table)):
        for row in range(height):
            for column in range(width):
                features[POOLED_COLOR + index, row, column] = table[index, np.uint64(cell_regions[row, column])]
    for index in range(len(object_features)):
        features[POOLED_COLOR + len(table) + index].fill(object_features[index])
