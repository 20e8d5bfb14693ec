"""The pixel step: warp a mask to the adjacent frame along the motion, and refine it there with a small network."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamseg.tracking.propagation.filters import apply_edge_aware_blur, compute_conductances, fit_color_model
from streamseg.tracking.propagation.frames import Frame
from streamseg.tracking.propagation.network import predict_logits
from streamseg.tracking.propagation.observations import Observation
from streamseg.tracking.propagation.patches import Patch, choose_level, resample_patches
from streamseg.tracking.propagation.pixel_features import (
    ANCHOR,
    CELL_FEATURE_COUNT,
    compute_cell_features,
    estimate_motion,
    warp_patch,
)

MIN_MARGIN = 4  # cells around the predicted box
MAX_MARGIN = 14
MAX_RIGID_COST_RATIO = 0.7  # a translation replaces the flow if its cost is at most this fraction of the flow's
MAX_RIGID_AREA = 400  # pixels
MAX_RIGID_AREA_RATIO = 1.25
MAX_RIGID_KEY_INTERVAL = 10
MAX_RIGID_COST = 25  # mean color distance
SMOOTHING_STRENGTH = 0.4
SATURATION_LOGIT = 2.5


class ObjectMotion(NamedTuple):
    """An object on the previous frame, and the results of `estimate_motion` for it."""

    patch: Patch
    anchor: np.ndarray
    shift_y: int
    shift_x: int
    rigid_cost: float
    flow_cost: float
    flow_box: tuple[int, int, int, int]


class FeatureCrop(NamedTuple):
    """The cells around an object's predicted position, in the coordinates of a `Patch`."""

    features: np.ndarray  # float32 (feature, y, x)
    level: int
    top: int
    left: int
    conductances: np.ndarray  # float32 (2, y, x)


def fit_key_colors(key: Observation, frame: Frame) -> np.ndarray:
    """Fit the color model that separates the mask `key` from its surroundings on its key frame `frame`."""
    level = choose_level(key.area, key.box_area)
    image = frame.get_image(level)
    top, left, bottom, right = _expand_box([side >> level for side in key.box], 2 * MAX_MARGIN, image.shape)
    surroundings = Patch(np.zeros((bottom - top, right - left), np.float32), level, top, left)
    patch = resample_patches([key.patch, surroundings], [1.0, 0.0], level)
    return fit_color_model(patch.values, patch.top, patch.left, image)


def advance_pixels(
    state: Observation,
    previous: Frame,
    frame: Frame,
    key: Observation,
    get_key_colors: Callable[[], np.ndarray],
    next_key: Observation | None,
) -> Observation | None:
    """Estimate the object on `frame` from its `state` on the adjacent frame `previous`, or None if it is not visible.

    `key` is the mask that propagation started from, and `next_key` the object's next one in that direction.
    """
    motion = _match_object(state, previous, frame, next_key)
    if motion is None:
        return None
    if _is_small_and_rigid(motion, key, next_key):
        patch = _translate_patch(motion, frame)
        anchor = None
    else:
        crop = compute_crop_features(state, previous, frame, key, get_key_colors(), next_key, motion)
        if crop is None:
            return None
        patch = _classify_cells(crop)
        anchor = crop.features[ANCHOR].copy()
    estimate = Observation(frame, patch, anchor)
    estimate.velocity = np.array([motion.shift_y, motion.shift_x], float) * 2**patch.level
    return estimate if estimate.area else None


def _match_object(
    state: Observation, previous: Frame, frame: Frame, next_key: Observation | None
) -> ObjectMotion | None:
    """Resample `state` to the pyramid level for its size, and estimate its motion. Return None if it is empty."""
    patch = state.patch
    anchor = state.anchor
    level = choose_level(state.area, state.box_area)
    if level != patch.level:
        anchor = resample_patches([patch._replace(values=anchor)], [1.0], level).values
        patch = resample_patches([patch], [1.0], level)
        if not (patch.values > 0).any():
            return None
    predictions = [state.velocity]
    if next_key is not None:
        predictions.append((next_key.centroid - state.centroid) / abs(next_key.index - state.index))
    images = previous.get_image(level), frame.get_image(level)
    match = estimate_motion(*patch, *images, previous.get_flow(frame), frame.flow_level, np.array(predictions))
    return ObjectMotion(patch, anchor, *match[:4], match[4:])


def _is_small_and_rigid(motion: ObjectMotion, key: Observation, next_key: Observation | None) -> bool:
    """Test whether a translation explains the motion between `key` and `next_key`, so the network is skipped."""
    return (
        next_key is not None
        and abs(next_key.index - key.index) <= MAX_RIGID_KEY_INTERVAL
        and max(key.area, next_key.area) <= min(MAX_RIGID_AREA, MAX_RIGID_AREA_RATIO * min(key.area, next_key.area))
        and motion.rigid_cost <= MAX_RIGID_COST
    )


def _translate_patch(motion: ObjectMotion, frame: Frame) -> Patch:
    values, level, top, left = motion.patch
    top += motion.shift_y
    left += motion.shift_x
    height, width, _ = frame.get_image(level).shape
    visible = values[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    return Patch(np.ascontiguousarray(visible), level, max(top, 0), max(left, 0))


def _classify_cells(crop: FeatureCrop) -> Patch:
    logits = predict_logits("pixel", crop.features.reshape(len(crop.features), -1)).reshape(crop.features.shape[1:])
    values = np.empty_like(logits)
    apply_edge_aware_blur(logits.clip(-4, 4), crop.conductances, SMOOTHING_STRENGTH, values)
    return Patch(np.clip(values / SATURATION_LOGIT, -1, 1), crop.level, crop.top, crop.left)


def compute_crop_features(
    state: Observation,
    previous: Frame,
    frame: Frame,
    key: Observation,
    key_colors: np.ndarray,
    next_key: Observation | None,
    motion: ObjectMotion,
) -> FeatureCrop | None:
    """Compute the input of the network for `advance_pixels`, or None if the object has moved out of the frame."""
    patch, anchor, shift_y, shift_x, rigid_cost, flow_cost, flow_box = motion
    level = patch.level
    images = previous.get_image(level), frame.get_image(level)
    is_rigid = rigid_cost + 1 < MAX_RIGID_COST_RATIO * flow_cost
    box = [(side >> level) + shift for side, shift in zip(state.box, (shift_y, shift_x) * 2, strict=True)]
    if not is_rigid:
        box = [*map(min, box[:2], flow_box[:2], strict=True), *map(max, box[2:], flow_box[2:], strict=True)]
    cell_count = state.area / 4**level
    margin = min(MIN_MARGIN + int(math.sqrt(cell_count) / 4), MAX_MARGIN)
    top, left, bottom, right = _expand_box(box, margin, images[1].shape)
    if top >= bottom or left >= right:
        return None

    region_features, object_features = _compute_key_features(state, frame, key, next_key)
    object_features += [math.log(cell_count) / 4 - 1.5, min(rigid_cost, flow_cost) / 20, float(is_rigid)]
    object_features += [math.log((rigid_cost + 2) / (flow_cost + 2)), math.log1p(math.hypot(shift_y, shift_x)) / 2]
    feature_count = CELL_FEATURE_COUNT + len(region_features) + len(object_features)
    features = np.empty((feature_count, bottom - top, right - left), np.float32)
    flows = previous.get_flow(frame), frame.get_flow(previous), frame.flow_level
    inputs = (patch.values, anchor, level, patch.top, patch.left, *images, *flows)
    warp_patch(*inputs, shift_y, shift_x, is_rigid, top, left, features)
    conductances = compute_conductances(images[1], top, left, bottom - top, right - left)
    compute_cell_features(
        level,
        top,
        left,
        images[1],
        conductances,
        key_colors,
        frame.regions.labels,
        frame.hierarchy.nodes,
        frame.hierarchy.node_areas,
        region_features,
        np.array(object_features, np.float32),
        features,
    )
    return FeatureCrop(features, level, top, left, conductances)


def _compute_key_features(
    state: Observation, frame: Frame, key: Observation, next_key: Observation | None
) -> tuple[np.ndarray, list[float]]:
    """Compute the features from `key` and `next_key`: float32 (6, region) for `frame`, and a list for the object."""
    distance = abs(frame.index - key.index)
    region_features = np.zeros((6, len(frame.regions.ids)), np.float32)
    votes, depths = key.compute_votes(frame)
    region_features[0] = 2 * votes - 1
    region_features[1] = depths
    region_features[2] = region_features[0] * (1 - depths) ** 4
    progress = 0.0
    log_area = math.log(key.area)
    if next_key is not None:
        progress = distance / abs(next_key.index - key.index)
        log_area += progress * math.log(next_key.area / key.area)
        votes, depths = next_key.compute_votes(frame)
        region_features[3] = (2 * votes - 1) * math.sqrt(progress)
        region_features[4] = region_features[3] * (1 - depths) ** 4
    region_features[5] = np.log(frame.regions.areas / state.area).clip(-6, 4) / 3
    growth = min(max(math.log(state.area) - log_area, -1.5), 1.5)
    return region_features, [math.log(distance) / 2, progress, growth, key.region_fit]


def _expand_box(box: list[int], margin: int, shape: tuple[int, ...]) -> tuple[int, int, int, int]:
    top, left, bottom, right = box
    return max(top - margin, 0), max(left - margin, 0), min(bottom + margin, shape[0]), min(right + margin, shape[1])
