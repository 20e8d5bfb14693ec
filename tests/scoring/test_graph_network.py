"""The late rounds' network, and its training, on rng graphs."""

import numpy as np
import pytest
from scipy.special import expit

from streamseg.features.schema import N_FEATURES
from streamseg.scoring.graph_network import WEIGHTS_SHAPE, EdgeInputs, GraphNetwork, normalize_features, split_layers
from streamseg.training.network import TrainingGraph, compute_gradient, fit_network

N_REGIONS = 30
SCALES = np.array([np.zeros(N_FEATURES), np.ones(N_FEATURES)], np.float32)


def make_random_edges(rng, count):
    endpoints = np.array([rng.choice(N_REGIONS, 2, replace=False) for _ in range(count)], np.int32)
    return EdgeInputs(rng.standard_normal((count, N_FEATURES), np.float32), endpoints, rng.integers(1, 1000, count))


def make_random_weights(rng):
    return rng.normal(0, 0.12, WEIGHTS_SHAPE).astype(np.float32)


def predict_logits(network, edges, size=1000):
    starts = range(0, len(edges.endpoints), size)
    batches = (EdgeInputs(*(rows[start : start + size] for rows in edges)) for start in starts)
    return np.concatenate(network.predict(list(map(network.encode_edges, batches)), N_REGIONS))


def compute_reference_logits(weights, inputs, edges):
    """Evaluate the network in float64 with dense matrices."""

    def apply_layer(rows, layer):
        return rows @ layer[:-1] + layer[-1]

    first, *hops, last = split_layers(weights)
    states = apply_layer(inputs, first).clip(0)
    fractions = (np.arange(N_REGIONS)[:, None] == edges.endpoints.ravel()) * edges.contacts.repeat(2)
    fractions = fractions / fractions.sum(axis=1, keepdims=True).clip(1)
    for message_layer, update_layer in zip(hops[::2], hops[1::2], strict=True):
        aggregates = fractions @ apply_layer(states, message_layer).clip(0).reshape(2 * len(states), -1)
        states = states + apply_layer(np.hstack([states, *aggregates[edges.endpoints.T]]), update_layer).clip(0)
    return apply_layer(states, last)[:, 0]


@pytest.mark.parametrize("seed", range(3))
def test_network_matches_reference_for_any_edge_order_and_batch_size(seed):
    rng = np.random.default_rng(seed)
    network, edges, order = (
        GraphNetwork(SCALES, make_random_weights(rng)),
        make_random_edges(rng, 90),
        rng.permutation(90),
    )
    actual = predict_logits(network, edges)
    expected = compute_reference_logits(
        network.weights.astype(float), normalize_features(edges.features, SCALES), edges
    )
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    np.testing.assert_array_equal(
        predict_logits(network, EdgeInputs(*(rows[order] for rows in edges)), size=7), actual[order]
    )


@pytest.mark.parametrize("seed", range(3))
def test_gradient_matches_finite_differences_in_every_layer(seed):
    rng = np.random.default_rng(seed)
    weights, edges = make_random_weights(rng), make_random_edges(rng, 60)
    graph, inputs = (
        TrainingGraph(edges, N_REGIONS, rng.random(60), rng.random(60)),
        normalize_features(edges.features, SCALES),
    )

    def compute_loss(weights):
        logits = compute_reference_logits(weights, inputs, edges)
        return graph.weights @ (np.logaddexp(0, logits) - graph.targets * logits)

    for number, gradient in enumerate(split_layers(compute_gradient(weights, inputs, graph))):
        step = np.zeros(WEIGHTS_SHAPE)
        split_layers(step)[number][:] = 1e-6 * gradient / np.linalg.norm(gradient)
        assert (compute_loss(weights + step) - compute_loss(weights - step)) / 2e-6 == pytest.approx(
            np.linalg.norm(gradient), rel=0.01
        )


def test_network_learns_from_adjacent_edges():
    """Each region has one informative edge, whose features encode whether the region's other edges are boundaries."""
    rng = np.random.default_rng(0)

    def make_graph():
        marked, hubs = rng.random(10) < 0.5, np.arange(10)
        endpoints = np.column_stack([np.tile(hubs, 2), np.arange(10, 30)]).astype(np.int32)
        features = np.zeros((20, N_FEATURES), np.float32)
        features[:10] = 2 * marked[:, None] - 1
        return TrainingGraph(
            EdgeInputs(features, endpoints, np.ones(20, np.int64)), N_REGIONS, np.tile(marked, 2), np.repeat([0, 1], 10)
        )

    network, held_out = fit_network([make_graph() for _ in range(50)]), make_graph()
    np.testing.assert_allclose(expit(predict_logits(network, held_out.inputs))[10:], held_out.targets[10:], atol=0.1)
