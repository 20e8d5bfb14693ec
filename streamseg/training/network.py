"""Training of the graph network with AdamW (Kingma and Ba, 2015; Loshchilov and Hutter, 2019)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array
from scipy.special import expit

from streamseg.features.schema import N_FEATURES
from streamseg.scoring.graph_network import (
    HIDDEN_SIZE,
    MESSAGE_SIZE,
    WEIGHTS_SHAPE,
    EdgeInputs,
    GraphNetwork,
    accumulate_messages,
    append_aggregates,
    apply_output_layer,
    apply_relu_layer,
    average_messages,
    normalize_features,
    split_layers,
)

BATCH_SIZE = 4  # graphs per step
N_EPOCHS = 8
N_WARMUP_STEPS = 40
LEARNING_RATE = 5e-3
WEIGHT_DECAY = 0.1
INPUT_NOISE = 0.25  # standard deviation, on the normalized features; without it the network overfits the few clips
_BETAS = (0.9, 0.999)
_MAX_SCALE_SAMPLES = 200  # edges per graph for estimating the feature scales


class TrainingGraph(NamedTuple):
    """All edges of a graph, with their targets in [0, 1] and their sample weights."""

    inputs: EdgeInputs
    n_regions: int
    targets: np.ndarray
    weights: np.ndarray

    @classmethod
    def concatenate(cls, graphs: Sequence[TrainingGraph]) -> TrainingGraph:
        """Return the disjoint union of `graphs`."""
        inputs, region_counts, targets, weights = zip(*graphs, strict=True)
        starts = np.cumsum([0, *region_counts], dtype=np.int32)
        shifted = (each._replace(endpoints=each.endpoints + start) for each, start in zip(inputs, starts, strict=False))
        all_inputs = EdgeInputs(*map(np.concatenate, zip(*shifted, strict=True)))
        return cls(all_inputs, int(starts[-1]), np.concatenate(targets), np.concatenate(weights))


def fit_network(graphs: Sequence[TrainingGraph]) -> GraphNetwork:
    """Fit a network to `graphs`. The result is deterministic."""
    rng = np.random.default_rng(0)
    scales = _estimate_scales(graphs)
    weights = _initialize_weights(rng)
    first_moment, second_moment = np.zeros((2, *WEIGHTS_SHAPE), np.float32)
    # Importance sampling: a large graph is slow, so it is sampled less often and with a larger weight.
    rates = np.array([graph.weights.sum() / np.sqrt(len(graph.targets) + 200) for graph in graphs])
    n_steps = N_WARMUP_STEPS + N_EPOCHS * len(graphs) // BATCH_SIZE
    noise = INPUT_NOISE * rng.standard_normal((4096, N_FEATURES), np.float32)
    for step, indices in enumerate(rng.choice(len(graphs), (n_steps, BATCH_SIZE), p=rates / rates.sum()), 1):
        batch = TrainingGraph.concatenate([graphs[i]._replace(weights=graphs[i].weights / rates[i]) for i in indices])
        features = normalize_features(batch.inputs.features, scales)
        gradient = compute_gradient(weights, features + noise[rng.integers(len(noise), size=len(features))], batch)
        first_moment += (1 - _BETAS[0]) * (gradient - first_moment)
        second_moment += (1 - _BETAS[1]) * (gradient * gradient - second_moment)
        update = first_moment / (1 - _BETAS[0] ** step) / (np.sqrt(second_moment / (1 - _BETAS[1] ** step)) + 1e-8)
        learning_rate = LEARNING_RATE * min(step / N_WARMUP_STEPS, 1) * (1 - step / n_steps)
        weights -= learning_rate * (update + WEIGHT_DECAY * weights)
    return GraphNetwork(scales, weights)


def _estimate_scales(graphs: Sequence[TrainingGraph]) -> np.ndarray:
    features = np.concatenate([each.inputs.features[:: len(each.targets) // _MAX_SCALE_SAMPLES + 1] for each in graphs])
    low, median, high = np.quantile(features, (0.1, 0.5, 0.9), axis=0)
    return np.array([median, (high - low) / 2 + 0.01 * features.std(axis=0) + 1e-6], np.float32)


def _initialize_weights(rng: np.random.Generator) -> np.ndarray:
    weights = rng.uniform(-1, 1, WEIGHTS_SHAPE).astype(np.float32)
    for layer in split_layers(weights):
        layer /= np.sqrt(len(layer))
    return weights


def compute_gradient(weights: np.ndarray, features: np.ndarray, graph: TrainingGraph) -> np.ndarray:
    """Backpropagate the weighted cross-entropy of `graph`, given its normalized `features`. Returns `WEIGHTS_SHAPE`."""
    _, endpoints, contacts = graph.inputs
    layers = split_layers(weights)
    states = apply_relu_layer(features, layers[0])
    activations = [(features, states)]  # the input and output of each layer
    for message_layer, update_layer in zip(layers[1:-1:2], layers[2::2], strict=True):
        messages = apply_relu_layer(states, message_layer)
        sums = np.zeros((graph.n_regions, MESSAGE_SIZE + 1), np.int64)
        accumulate_messages(messages, endpoints, contacts, sums)
        update_inputs = append_aggregates(states, average_messages(sums), endpoints)
        updates = apply_relu_layer(update_inputs, update_layer)
        activations += [(states, messages), (update_inputs, updates)]
        states = states + updates
    deltas = np.zeros_like(states)
    deltas[:, 0] = graph.weights * (expit(apply_output_layer(states, layers[-1])) - graph.targets)
    activations.append((states, np.ones_like(states)))

    gradients: list[np.ndarray] = []

    def backpropagate_layer(deltas: np.ndarray) -> np.ndarray:
        inputs, outputs = activations.pop()
        deltas = deltas * (outputs > 0)
        gradients[:0] = [inputs.T @ deltas, deltas.sum(axis=0, keepdims=True)]
        return deltas @ layers.pop()[:-1].T

    regions = endpoints.ravel()  # one entry per half-edge
    shape = (graph.n_regions, len(regions))
    incidence = csc_array((np.ones(len(regions), np.float32), regions, np.arange(len(regions) + 1)), shape)
    message_weights = (contacts.repeat(2) / sums[regions, MESSAGE_SIZE]).astype(np.float32)[:, None]
    deltas = backpropagate_layer(deltas)
    while len(layers) > 1:
        state_deltas, aggregate_deltas = np.hsplit(backpropagate_layer(deltas), 2)
        message_deltas = (incidence @ aggregate_deltas.reshape(-1, MESSAGE_SIZE))[regions] * message_weights
        deltas = deltas + state_deltas + backpropagate_layer(message_deltas.reshape(-1, HIDDEN_SIZE))
    backpropagate_layer(deltas)
    return np.concatenate(gradients)
