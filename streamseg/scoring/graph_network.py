"""A small message-passing network that classifies an edge from its own features and those of adjacent edges.

Two parts of one object, such as a head and a coat, can differ as much as either differs from the background. The
evidence is that both contrast with all their other neighbors. So each edge sends a message to its endpoints, each
region averages its messages, and the edge updates its state from both averages.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

import numpy as np

from streamseg.compute.jit import kernel
from streamseg.compute.simd import load, select, store
from streamseg.features.edge_features import compute_edge_features, sort_endpoints_by_size
from streamseg.features.schema import N_FEATURES
from streamseg.graph.region_graph import EDGE_CONTACT

HIDDEN_SIZE = 48
MESSAGE_SIZE = HIDDEN_SIZE // 2
N_HOPS = 2
# All layers are stacked in one matrix, each with its bias as the last row: the input layer, a message layer and an
# update layer for each hop, and the output layer.
_LAYER_STOPS = np.cumsum([N_FEATURES + 1, *(HIDDEN_SIZE + 1, 2 * HIDDEN_SIZE + 1) * N_HOPS, HIDDEN_SIZE + 1])
WEIGHTS_SHAPE = (int(_LAYER_STOPS[-1]), HIDDEN_SIZE)
_MESSAGE_UNIT = 1 << 12  # messages are summed in fixed point, so the result does not depend on the edge order


class EdgeInputs(NamedTuple):
    """The network's inputs for a batch of edges."""

    features: np.ndarray  # float32 (n_edges, N_FEATURES)
    endpoints: np.ndarray  # int32 (n_edges, 2), the smaller region first
    contacts: np.ndarray  # int64 (n_edges,)

    @classmethod
    def from_tables(cls, regions: np.ndarray, edges: np.ndarray, endpoints: np.ndarray, frame_area: int) -> EdgeInputs:
        """Compute the inputs. The parameters are those of `compute_edge_features`."""
        features = compute_edge_features(regions, edges, endpoints, frame_area)
        return cls(features, sort_endpoints_by_size(regions, endpoints), edges[:, EDGE_CONTACT].copy())


@dataclass(frozen=True)
class GraphNetwork:
    """The network's parameters, validated on construction because the kernels do not check bounds."""

    scales: np.ndarray  # float32 (2, N_FEATURES): each feature's center and spread
    weights: np.ndarray  # float32 WEIGHTS_SHAPE

    def __post_init__(self) -> None:
        for name, shape in (("scales", (2, N_FEATURES)), ("weights", WEIGHTS_SHAPE)):
            array = getattr(self, name)
            if array.shape != shape or array.dtype != np.float32 or not np.isfinite(array).all():
                raise ValueError(f"`{name}` must be finite float32 {shape}, got {array.dtype} {array.shape}")

    @classmethod
    def from_feature_subset(cls, scales: np.ndarray, weights: np.ndarray, indices: np.ndarray) -> GraphNetwork:
        """Adapt a network whose inputs were the features `indices`. All other features get zero weight."""
        all_scales = np.ones((2, N_FEATURES), scales.dtype)
        all_scales[:, indices] = scales.reshape(2, len(indices))
        input_weights = np.zeros((N_FEATURES, HIDDEN_SIZE), weights.dtype)
        input_weights[indices] = weights[: len(indices)]
        return cls(all_scales, np.concatenate([input_weights, weights[len(indices) :]]))

    def encode_edges(self, inputs: EdgeInputs) -> EdgeInputs:
        """Return `inputs` with the features replaced by the first hidden states, which take less memory."""
        normalized = normalize_features(inputs.features, self.scales)
        return inputs._replace(features=apply_relu_layer(normalized, split_layers(self.weights)[0]))

    def predict(self, encoded: Sequence[EdgeInputs], n_regions: int) -> list[np.ndarray]:
        """Return, for each batch of a graph's edges, the float32 logits that their endpoints are different objects.

        The batches come from `encode_edges`, and their states are overwritten.
        """
        _, *hop_layers, last_layer = split_layers(self.weights)
        for message_layer, update_layer in batched(hop_layers, 2, strict=True):
            sums = np.zeros((n_regions, MESSAGE_SIZE + 1), np.int64)
            for states, endpoints, contacts in encoded:
                accumulate_messages(apply_relu_layer(states, message_layer), endpoints, contacts, sums)
            aggregates = average_messages(sums)
            for states, endpoints, _ in encoded:
                states += apply_relu_layer(append_aggregates(states, aggregates, endpoints), update_layer)
        return [apply_output_layer(states, last_layer).copy() for states, _, _ in encoded]


def split_layers(weights: np.ndarray) -> list[np.ndarray]:
    """Return a view of each layer in the stacked `weights`."""
    return np.split(weights, _LAYER_STOPS[:-1])


def normalize_features(features: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Map features to (−1, 1) with a softsign, which bounds the output on out-of-distribution video."""
    centered = features - scales[0]
    return centered / (abs(centered) + scales[1])


def append_aggregates(states: np.ndarray, aggregates: np.ndarray, endpoints: np.ndarray) -> np.ndarray:
    """Concatenate each edge's state with the mean messages of its two endpoints."""
    return np.hstack([states, aggregates.take(endpoints, axis=0).reshape(-1, HIDDEN_SIZE)])


def apply_relu_layer(inputs: np.ndarray, layer: np.ndarray) -> np.ndarray:
    """Apply a dense layer and a ReLU."""
    return _apply_dense_layer(inputs, layer, np.float32(0))


def apply_output_layer(states: np.ndarray, layer: np.ndarray) -> np.ndarray:
    """Return the logits. Only the layer's first column is used."""
    return _apply_dense_layer(states, layer, np.float32(-np.inf))[:, 0]


@kernel
def _apply_dense_layer(inputs: np.ndarray, layer: np.ndarray, minimum: np.float32) -> np.ndarray:
    """Return max(inputs @ layer[:-1] + layer[-1], minimum), as float32 (n, HIDDEN_SIZE).

    Unlike with BLAS, the rounding depends neither on the CPU nor on the batch.
    """
    n_rows, n_inputs = inputs.shape
    outputs = np.empty((n_rows, HIDDEN_SIZE), np.float32)
    for row in range(n_rows):
        sums = load(layer, n_inputs * HIDDEN_SIZE, HIDDEN_SIZE)
        for column in range(n_inputs):
            sums = sums + load(layer, column * HIDDEN_SIZE, HIDDEN_SIZE) * inputs[row, np.uint64(column)]
        store(outputs, row * HIDDEN_SIZE, select(sums > minimum, sums, minimum))
    return outputs


@kernel
def accumulate_messages(messages: np.ndarray, endpoints: np.ndarray, contacts: np.ndarray, sums: np.ndarray) -> None:
    """Add half of each row of float32 `messages` (n_edges, HIDDEN_SIZE) to each endpoint, weighted by `contacts`.

    `sums` is int64 (n_regions, MESSAGE_SIZE + 1). Its last column is the total weight.
    """
    for edge in range(len(endpoints)):
        for side in range(2):
            region = np.uint32(endpoints[edge, side])
            for channel in range(MESSAGE_SIZE):
                message = np.int64(messages[edge, side * MESSAGE_SIZE + channel] * _MESSAGE_UNIT)
                sums[region, channel] += contacts[edge] * message
            sums[region, MESSAGE_SIZE] += contacts[edge]


def average_messages(sums: np.ndarray) -> np.ndarray:
    """Convert the output of `accumulate_messages` to float32 means (n_regions, MESSAGE_SIZE)."""
    return (sums[:, :MESSAGE_SIZE] / (np.maximum(sums[:, MESSAGE_SIZE:], 1) * _MESSAGE_UNIT)).astype(np.float32)
