"""The region step: choose an object's finest regions on a frame from the stored hierarchy alone."""

import math

import numpy as np

from streamseg.tracking.propagation.frames import Frame
from streamseg.tracking.propagation.network import predict_logits
from streamseg.tracking.propagation.observations import Observation

MIN_CONTINUED_FRACTION = 0.2  # of the object's area, for the persisting regions to determine its new position
MAX_EXTRAPOLATED_FRAMES = 24
MIN_SEARCH_RADIUS = 0.3  # around the predicted box, in square roots of the object's area
SEARCH_RADIUS_PER_FRAME = 0.04
OCCLUDED_SEARCH_RADIUS_PER_FRAME = 0.25  # for an object that disappeared inside the frame, whose velocity is unreliable


def advance_regions(state: Observation, frame: Frame, key: Observation) -> Observation | None:
    """Estimate the object on `frame` from its last `state` and its `key` mask, or None if it is not visible."""
    is_selected = predict_logits("region", compute_region_features(state, frame, key)) > 0
    is_nearby = is_selected & _find_regions_in_search_window(state, frame, key)
    # An object that is missing nearby has moved fast, unless it has left the frame.
    if state.touches_border or frame.regions.areas @ is_nearby >= MIN_CONTINUED_FRACTION * state.area:
        is_selected = is_nearby
    if not is_selected.any():
        return None
    estimate = Observation.from_regions(frame, is_selected)
    estimate.velocity = (estimate.centroid - state.centroid) / abs(frame.index - state.index)
    return estimate


def _find_regions_in_search_window(state: Observation, frame: Frame, key: Observation) -> np.ndarray:
    """Flag the regions of `frame` that continue from `state`, or lie near its predicted position.

    The window is needed because the hierarchy also merges distant objects of similar appearance.
    """
    regions = frame.regions
    votes, depths = state.compute_votes(frame)
    is_continued = (depths == 0) & (votes > 0.5)
    gap = abs(frame.index - state.index)
    weights = regions.areas * is_continued
    margin = math.sqrt(state.area) * (MIN_SEARCH_RADIUS + SEARCH_RADIUS_PER_FRAME * gap)
    if weights.sum() > MIN_CONTINUED_FRACTION * state.area:
        center = weights @ regions.centroids / weights.sum()
    else:
        center = state.centroid + state.velocity * min(gap, MAX_EXTRAPOLATED_FRAMES)
        if state.touches_border and (np.any(center < 0) or np.any(center >= regions.labels.shape)):
            return is_continued
        if not state.touches_border:
            margin = math.sqrt(max(state.area, key.area)) * (MIN_SEARCH_RADIUS + OCCLUDED_SEARCH_RADIUS_PER_FRAME * gap)
    radius = np.subtract(state.box[2:], state.box[:2]) / 2 + margin
    return is_continued | (np.abs(regions.centroids - center) <= radius).all(axis=1)


def compute_region_features(state: Observation, frame: Frame, key: Observation) -> np.ndarray:
    """Compute the float32 features (24, region) of the regions of `frame`, relative to `state` and `key`."""
    regions = frame.regions
    hierarchy = frame.hierarchy
    source, target, lengths = frame.adjacency
    perimeters = np.bincount(source, lengths, len(regions.ids)) + 1e-9
    features: list[np.ndarray | float] = []
    for reference in (key, state):
        votes, depths = reference.compute_votes(frame)
        confident_votes = (2 * votes - 1) * (1 - depths) ** 4
        pooled = hierarchy.sum_by_node(confident_votes * regions.areas) / hierarchy.node_areas
        features += [
            2 * votes - 1,
            depths,
            confident_votes,
            np.bincount(source, lengths * (2 * votes[target] - 1), len(votes)) / perimeters,
            pooled[hierarchy.nodes[len(hierarchy.nodes) // 3]],
            min(max(math.log((votes @ regions.areas + 1) / reference.area), -2), 2),
            math.log(abs(frame.index - reference.index)) / 3 if reference is state else 0.0,
        ]

    # Regions that continue from `state` determine the object's new position.
    weights = votes * regions.areas * (depths == 0)
    center = (weights @ regions.centroids + 0.05 * state.area * state.centroid) / (weights.sum() + 0.05 * state.area)
    size = math.sqrt(state.area)
    half_extent = np.subtract(state.box[2:], state.box[:2]) / 2 + size / 4
    offsets = np.abs(regions.centroids - center)
    overhangs = np.maximum(center - half_extent - regions.boxes[:, :2], regions.boxes[:, 2:] - center - half_extent)
    features[6] = min(weights.sum() / state.area, 1.5)
    features += [
        np.log(np.hypot(*offsets.T) / size + 0.3),
        np.log((offsets / half_extent).max(axis=1) + 0.3),
        np.log(overhangs.max(axis=1).clip(0) / size + 0.3),
        np.log(np.hypot(*(regions.centroids - state.centroid).T) / size + 0.3),
        np.log(regions.areas / state.area).clip(-6, 4) / 3,
        np.log(perimeters / np.sqrt(regions.areas) + 0.5),
        np.bincount(source, lengths * confident_votes[target], len(votes)) / perimeters,
        min(max(math.log(state.area / key.area), -1.5), 1.5),
        key.region_fit,
        float(state.touches_border),
    ]
    return np.array(np.broadcast_arrays(*features), np.float32)
