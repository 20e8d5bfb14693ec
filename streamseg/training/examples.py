"""The targets and sample weights of a labeled graph's edges."""

from typing import NamedTuple

import numpy as np

from streamseg.agglomeration.schedule import RoundConfig
from streamseg.features.edge_features import compute_edge_features
from streamseg.features.schema import CHI2, EDGE_LENGTH, EDGE_OVERLAP, LIFETIME, PAIR
from streamseg.graph.region_graph import EDGE_CONTACT
from streamseg.scoring.graph_network import EdgeInputs
from streamseg.training.clips import DENSE_KINDS
from streamseg.training.labeled_graph import LabeledGraph
from streamseg.training.network import TrainingGraph

# In the early rounds.
DENSE_WEIGHT = 2.0
BETWEEN_OBJECTS_WEIGHT = 8.0  # objects rarely touch, and merging two is the worst error
# The background may contain many objects, so its edges get a lower weight, and a soft label from their color distance.
BACKGROUND_WEIGHT = 0.3
EARLY_SOFT_LABEL_SLOPE = 0.2
LATE_SOFT_LABEL_SLOPE = 0.5
MIN_LATE_SOFT_LABEL = 0.1  # without it, the late rounds merge sky with road before arm with body
# Joining the halves of a track raises its IoU from 1/2 to 1, and joining the wrong halves lowers it only to 1/3.
CONTINUATION_WEIGHT = 3
MIN_CLASS_CONTACT_FRACTION = 0.5  # regions of one class that are in contact for less of their time may be two objects
_EPSILON = 1e-9


class EdgeSamples(NamedTuple):
    """Training samples, as arrays with a row per edge."""

    features: np.ndarray
    targets: np.ndarray  # the probability of a boundary
    weights: np.ndarray


class EdgeLabels(NamedTuple):
    """What the ground truth says about each edge of a graph."""

    endpoints: np.ndarray  # (n_edges, 2): region rows
    true_ids: np.ndarray  # (n_edges, 2): each endpoint's majority column of `label_counts`
    min_sizes: np.ndarray  # the smaller of the endpoints' labeled voxel counts
    dissimilarities: np.ndarray  # 1 − the intersection of the endpoints' label histograms
    in_background: np.ndarray  # always False in a densely labeled clip
    in_class: np.ndarray  # whether both endpoints are mostly one id of a clip of kind `classes`
    weights: np.ndarray  # zero if an endpoint is unlabeled


def label_edges(labeled: LabeledGraph, config: RoundConfig) -> EdgeLabels:
    """Compare the endpoints of each edge in the ground truth, and weight the edges for the round of `config`."""
    counts = labeled.label_counts
    endpoints = labeled.graph.find_endpoints()
    sizes = counts.sum(axis=1)
    fractions = (counts / np.maximum(sizes, 1)[:, None]).tocsr()
    dissimilarities = (1 - fractions[endpoints[:, 0]].minimum(fractions[endpoints[:, 1]]).sum(axis=1)).clip(0)
    true_ids = _find_majority_labels(labeled)[endpoints]
    in_one_label = true_ids[:, 0] == true_ids[:, 1]
    in_background = in_one_label & (true_ids[:, 0] == 0) & (labeled.kind not in DENSE_KINDS)
    in_class = in_one_label & (labeled.kind == "classes")
    weights = np.where(in_background, BACKGROUND_WEIGHT, 1)
    labels = EdgeLabels(
        endpoints, true_ids, sizes[endpoints].min(axis=1), dissimilarities, in_background, in_class, weights
    )
    if config.is_late:
        return labels._replace(weights=_compute_late_weights(labeled, labels))
    return labels._replace(weights=_compute_early_weights(labeled, labels, config.within_object_weight))


def sample_edges(
    labeled: LabeledGraph, labels: EdgeLabels, config: RoundConfig, weight: float, count: float
) -> EdgeSamples:
    """Draw about `count` edges or fewer, in proportion to their weights, which are scaled by `weight`. It is seeded."""
    graph = labeled.graph
    min_weight = labels.weights.sum() / count
    rows = np.flatnonzero(np.random.default_rng(0).random(len(graph.edges)) * min_weight < labels.weights)
    labels = EdgeLabels(*(array[rows] for array in labels))
    features = compute_edge_features(graph.regions, graph.edges[rows], labels.endpoints, labeled.frame_area)
    return _make_samples(features, labels._replace(weights=weight * np.maximum(labels.weights, min_weight)), config)


def make_training_graph(labeled: LabeledGraph, labels: EdgeLabels, config: RoundConfig, weight: float) -> TrainingGraph:
    """Return all edges, for the network, with their weights scaled by `weight`."""
    graph = labeled.graph
    inputs = EdgeInputs.from_tables(graph.regions, graph.edges, labels.endpoints, labeled.frame_area)
    _, targets, weights = _make_samples(inputs.features, labels, config)
    return TrainingGraph(inputs, len(graph.regions), targets, weight * weights)


def has_boundaries(labeled: LabeledGraph) -> bool:
    """Return whether any edge joins regions with different majority labels."""
    endpoints = labeled.graph.find_endpoints()
    is_labeled = labeled.label_counts.sum(axis=1) > 0
    first, second = _find_majority_labels(labeled)[endpoints].T
    return bool(((first != second) & is_labeled[endpoints].all(axis=1)).any())


def _make_samples(features: np.ndarray, labels: EdgeLabels, config: RoundConfig) -> EdgeSamples:
    weights = labels.weights
    if config.use_network:  # the regions are then long parts of tracks
        is_continuation = (labels.dissimilarities < 0.5) & ~labels.in_background
        weights = weights * (1 + (CONTINUATION_WEIGHT - 1) * is_continuation * features[:, PAIR.temporal_fraction])
    if config.is_late:
        soft_labels = MIN_LATE_SOFT_LABEL + LATE_SOFT_LABEL_SLOPE * features[:, CHI2.color]
        soft_labels *= 1 - features[:, PAIR.temporal_fraction]
    else:
        soft_labels = EARLY_SOFT_LABEL_SLOPE * features[:, CHI2.color]
    is_apart = features[:, LIFETIME.contact_fraction] < MIN_CLASS_CONTACT_FRACTION
    is_unknown = labels.in_class & is_apart & (features[:, LIFETIME.separate_frames] > 0)
    targets = np.maximum(labels.dissimilarities, soft_labels * labels.in_background)
    return EdgeSamples(features, targets, weights * ~is_unknown)


def _compute_early_weights(labeled: LabeledGraph, labels: EdgeLabels, within_object_weight: float) -> np.ndarray:
    """Scale `labels.weights` by each edge's size, and balance the boundaries against the other edges."""
    is_dense = labeled.kind in DENSE_KINDS
    in_one_label = labels.true_ids[:, 0] == labels.true_ids[:, 1]
    weights = labels.weights * (labeled.graph.edges[:, EDGE_CONTACT] * labels.min_sizes) ** 0.25
    weights[~in_one_label & labels.true_ids.all(axis=1) & (not is_dense)] *= BETWEEN_OBJECTS_WEIGHT
    total_weight = weights.sum()
    is_boundary = labels.dissimilarities > 0.5
    for is_member in (is_boundary, ~is_boundary):  # square-root class balancing
        weights[is_member] /= max(np.sqrt(weights[is_member].sum() * total_weight), _EPSILON)
    if is_dense:
        return weights * DENSE_WEIGHT
    return weights * np.where(in_one_label & ~labels.in_background, within_object_weight, 1)


def _compute_late_weights(labeled: LabeledGraph, labels: EdgeLabels) -> np.ndarray:
    """Scale `labels.weights` by the change in IoU from a wrong decision: the smaller region's fraction of an object."""
    edges = labeled.graph.edges
    object_sizes = labeled.label_counts.sum(axis=0)[labels.true_ids].min(axis=1).clip(1)
    weights = labels.weights * np.sqrt(np.minimum(labels.min_sizes / object_sizes, 1))
    is_candidate = (edges[:, EDGE_LENGTH] == 0) & (edges[:, EDGE_OVERLAP] == 0)
    weights[is_candidate & (labels.in_background | labels.in_class)] = 0
    return weights / max(np.sqrt(weights.sum()), _EPSILON)


def _find_majority_labels(labeled: LabeledGraph) -> np.ndarray:
    """Return the column of `label_counts` with the most voxels for each region, or 0 if it is unlabeled."""
    counts = labeled.label_counts.tocoo()
    order = np.argsort(counts.data, kind="stable")
    labels = np.zeros(counts.shape[0], np.int64)
    labels[counts.row[order]] = counts.col[order]  # the last write wins; scipy's `argmax` loops over rows in Python
    return labels
