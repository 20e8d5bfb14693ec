"""The candidate masks for a click, and the features by which a network ranks them."""

import math

import cv2
import numpy as np

from streamseg.tracking.propagation.frames import IndexedLabels
lazy from streamseg.tracking.clicks import Point, PromptFrame

MAX_GAP = 0.25  # between the pieces of one occluded object, in square roots of their area
MAX_SHAPE_CELLS = 5000  # shape features are measured on a grid with about this many cells in the bounding box


def compute_candidate_features(frame: PromptFrame, point: Point) -> tuple[np.ndarray, np.ndarray]:
    """List distinct candidates around `point` as booleans (candidate, region), with float32 features (24, candidate).

    Each ancestor of `point` gives its connected component there, and that component with the ones near it.
    """
    components = frame.list_components(point)
    areas = frame.regions.areas
    node_areas = frame.hierarchy.node_areas[frame.hierarchy.nodes[:, frame.get_region(point)]]
    features = {}
    for masks in (components == 1, np.array([_join_nearby_components(frame.regions, row) for row in components])):
        level_areas = masks @ areas
        for level, candidate in enumerate(masks):
            if candidate.tobytes() in features:
                continue
            area = level_areas[level]
            features[candidate.tobytes()] = [
                *_compute_stability_features(level_areas / areas.sum(), level, frame.default_level),
                area / node_areas[level],
                *_compute_shape_features(frame.regions, candidate, point),
                (components[level] == 1) @ areas / area,
                math.log(len(np.unique(components[level][candidate]))),
            ]
    candidates = np.array([np.frombuffer(key, bool) for key in features])
    return candidates, np.array(list(features.values()), np.float32).T


def _join_nearby_components(regions: IndexedLabels, components: np.ndarray) -> np.ndarray:
    """Flag the `regions` in component 1 of `components`, and in those transitively within MAX_GAP of it."""
    is_joined = components == 1
    while True:
        boxes = regions.boxes[is_joined]
        gap = MAX_GAP * math.sqrt(regions.areas @ is_joined)
        others = np.flatnonzero((components > 0) & ~is_joined)
        candidates = regions.boxes[others, np.newaxis]
        distances = np.maximum(candidates[..., :2] - boxes[:, 2:], boxes[:, :2] - candidates[..., 2:]).max(axis=2)
        near = others[(distances <= gap).any(axis=1)]
        if not len(near):
            return is_joined
        is_joined |= np.isin(components, components[near])


def _compute_stability_features(fractions: np.ndarray, level: int, default_level: int) -> list[float]:
    """Compute the area stability of the candidate at `level`, from each level's `fractions` of the frame area."""
    level_count = len(fractions)
    log_ratios = np.log(np.r_[fractions, 1] / fractions[level])
    # The first levels at which the area has grown at all, by a fifth, and to twice its size.
    ends = [int(np.argmax(np.r_[log_ratios[:-1], np.inf] > limit)) for limit in (0, 0.2, 0.7)]
    return [
        level / level_count,
        *(end / level_count for end in ends),
        *(log_ratios[end] / 3 for end in ends),
        np.mean(np.abs(log_ratios[:-1]) < 0.2) * 3,
        log_ratios[max(level - 1, 0)] / 3,
        log_ratios[min(default_level, level_count - 1)] / 3,
        math.log(fractions[level]) / 3,
        fractions[level],
    ]


def _compute_shape_features(regions: IndexedLabels, candidate: np.ndarray, point: Point) -> list[float]:
    """Compute the compactness of `candidate`, the centrality of `point` in it, and its length on the frame border."""
    boxes = regions.boxes[candidate]
    top, left = boxes[:, :2].min(axis=0)
    bottom, right = boxes[:, 2:].max(axis=0)
    height, width = regions.labels.shape
    step = math.ceil(math.sqrt((bottom - top) * (right - left) / MAX_SHAPE_CELLS))
    row, first_row = divmod(point.y - top, step)
    column, first_column = divmod(point.x - left, step)
    crop = regions.labels[top + first_row : bottom : step, left + first_column : right : step]
    mask = np.pad(candidate.take(crop), 1).view(np.uint8)
    depths = cv2.distanceTransform(mask, cv2.DIST_L2, 5)
    cells = cv2.findNonZero(mask).reshape(-1, 2)
    size = math.sqrt(len(cells))
    outer = max(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], key=cv2.contourArea)
    sides = [
        (mask[1], top == 0),
        (mask[-2], bottom == height),
        (mask[:, 1], left == 0),
        (mask[:, -2], right == width),
    ]
    return [
        depths[row + 1, column + 1] / depths.max(),
        2 * depths[row + 1, column + 1] / size,
        math.dist(cells.mean(axis=0), (column + 1, row + 1)) / size,
        len(cells) / crop.size,
        min(len(cells) / (cv2.contourArea(cv2.convexHull(cells)) + 2 * size), 1),
        min(len(cells) / (cv2.contourArea(outer) + 2 * size), 1),
        math.log(np.count_nonzero(depths == 1) / size + 1),
        sum(is_border for _, is_border in sides) / 2,
        sum(int(side.sum()) for side, is_border in sides if is_border) / size,
    ]
