from itertools import pairwise

import numpy as np
import pytest
from scipy.sparse import block_diag, csr_array
from scipy.sparse.csgraph import laplacian

from streamseg.errors import InputError, OptionError
from streamseg.partition.cut_graph import CutGraph, reweight_reduced_graph
from streamseg.partition.graclus import refine_with_kernel_kmeans
from streamseg.partition.mcl import find_markov_clusters
from streamseg.partition.ncut import compute_smallest_eigenvectors
from streamseg.partition.one_spectral import bisect_graph
from streamseg.partition.partitioners import PARTITIONERS, cluster, cluster_levels

parametrize_partitioners = pytest.mark.parametrize("method", PARTITIONERS)


def make_planted_graph(sizes, seed=0, cross_probability=0.03):
    """Return a graph with dense, high-weight edges within clusters and sparse, low-weight edges between them."""
    rng = np.random.default_rng(seed)
    truth = np.repeat(np.arange(len(sizes)), sizes)
    same = truth[:, None] == truth
    weights = np.where(same, rng.uniform(0.6, 1, same.shape), rng.uniform(0, 0.3, same.shape))
    upper = np.triu(weights * (rng.random(same.shape) < np.where(same, 0.5, cross_probability)), 1)
    return csr_array(upper + upper.T), truth


def make_random_graph(n_nodes, seed):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.random((n_nodes, n_nodes)) * (rng.random((n_nodes, n_nodes)) < 4 / n_nodes), 1)
    upper += np.diag(rng.random(n_nodes - 1), 1)
    return CutGraph.from_affinity(csr_array(upper + upper.T))


def compute_normalized_cut(graph, clusters):
    contracted = graph.contract_clusters(clusters)
    return (contracted.edges.sum(axis=1) / contracted.volumes).sum()


@parametrize_partitioners
@pytest.mark.parametrize("sizes", [(20, 30, 25), (90, 60, 70, 80, 60)])
def test_recovers_planted_clusters(method, sizes):
    affinity, truth = make_planted_graph(sizes)
    np.testing.assert_array_equal(cluster(affinity, len(sizes), method), truth)


@parametrize_partitioners
def test_partitions_each_component_separately(method):
    (first, first_truth), (second, _) = make_planted_graph((20, 20, 20)), make_planted_graph((40,), seed=1)
    affinity = block_diag([first, second, [[0.0]]])
    np.testing.assert_array_equal(cluster(affinity, 5, method), [*first_truth, *[3] * 40, 4])
    np.testing.assert_array_equal(cluster(affinity, 3, method), [*[0] * 60, *[1] * 40, 2])
    two = cluster(affinity, 2, method)
    assert (len(set(two[:60])), len(set(two[60:100])), len(set(two))) == (1, 1, 2)


@parametrize_partitioners
@pytest.mark.parametrize("affinity", [make_random_graph(12, 0).edges, np.ones((7, 7)), np.zeros((4, 4)), [[0]]])
def test_returns_exact_cluster_count(method, affinity):
    for count in range(1, np.shape(affinity)[0] + 1):
        assert sorted(set(cluster(affinity, count, method))) == list(range(count))


@parametrize_partitioners
def test_rejects_more_clusters_than_nodes(method):
    with pytest.raises(OptionError, match="5 clusters from a graph of 4 nodes"):
        cluster(np.ones((4, 4)), 5, method)


@pytest.mark.parametrize("count", [0, 2.5, None])
def test_rejects_invalid_count(count):
    with pytest.raises(OptionError, match=f"cannot make {count} clusters"):
        cluster(np.ones((4, 4)), count)


@pytest.mark.parametrize(
    "affinity",
    [
        [[0, 1], [2, 0]],
        [[0, -1], [-1, 0]],
        [[-2, 1], [1, 0]],
        [[0, np.nan], [np.nan, 0]],
        np.ones((2, 3)),
        [[1], [1, 2]],
    ],
)
def test_rejects_invalid_affinity(affinity):
    with pytest.raises(InputError):
        cluster(affinity, 1)


def reduce_graph(affinity, groups):
    contracted = CutGraph.from_affinity(affinity).contract_clusters(groups)
    return reweight_reduced_graph(contracted, np.bincount(groups))


def test_reweighting_equals_equation_three():
    affinity, _ = make_planted_graph((9, 9))
    groups, fine = np.arange(18) % 5, affinity.toarray()
    expected = np.array([[fine[groups == i][:, groups == j].sum() for j in range(5)] for i in range(5)])
    for i, size in enumerate(np.bincount(groups)):
        expected[i, i] = expected[i, i] / size - (size - 1) / size * fine[groups == i][:, groups != i].sum()
    np.testing.assert_allclose(reduce_graph(affinity, groups).toarray(), expected)


@parametrize_partitioners
def test_recovers_planted_clusters_with_negative_loops(method):
    affinity, truth = make_planted_graph((40, 60, 48))
    affinity = reduce_graph(affinity, np.arange(len(truth)) // 4)
    assert (affinity.diagonal() < 0).all()
    np.testing.assert_array_equal(cluster(affinity, 3, method), truth[::4])


@pytest.mark.parametrize("method", ["one-spectral", "linkage"])
def test_levels_are_nested(method):
    for finer, coarser in pairwise(cluster_levels(make_random_graph(60, 0).edges, [30, 11, 4, 2], method)):
        assert len(set(zip(finer, coarser, strict=True))) == finer.max() + 1


def test_sparse_solver_returns_smallest_eigenvectors():
    graph = make_random_graph(350, 0)
    vectors, matrix = compute_smallest_eigenvectors(graph, 5), laplacian(graph.edges).toarray()
    values = np.linalg.eigvalsh(matrix / np.sqrt(np.outer(graph.volumes, graph.volumes)))[:5]
    np.testing.assert_allclose(matrix @ vectors, graph.volumes[:, None] * vectors * values, atol=1e-6)


def test_one_laplacian_cut_is_lower_than_fiedler_cut():
    ratios = []
    for graph in (make_random_graph(80, seed) for seed in range(6)):
        ranks = compute_smallest_eigenvectors(graph, 2)[:, 1].argsort().argsort()
        fiedler_cut = min(compute_normalized_cut(graph, (ranks < size).astype(int)) for size in range(1, 80))
        ratios.append(compute_normalized_cut(graph, bisect_graph(graph).astype(int)) / fiedler_cut)
    assert max(ratios) < 1 + 1e-9
    assert np.mean(ratios) < 0.98


def test_kernel_kmeans_reaches_local_minimum():
    graph, initial_clusters = make_random_graph(30, 1), np.arange(30) % 3
    clusters = refine_with_kernel_kmeans(graph, initial_clusters)
    cut = compute_normalized_cut(graph, clusters)
    assert cut < compute_normalized_cut(graph, initial_clusters)
    for node, neighbor in zip(*graph.edges.nonzero(), strict=True):
        assert compute_normalized_cut(graph, np.where(np.arange(30) == node, clusters[neighbor], clusters)) > cut - 1e-9


@pytest.mark.parametrize("inflation", [1.7, 2.5])
def test_mcl_equals_dense_reference(inflation):
    graph = make_random_graph(40, 2)
    transitions = graph.edges.toarray()
    transitions += np.diag(transitions.max(axis=1))
    for _ in range(100):
        transitions = np.linalg.matrix_power(transitions / transitions.sum(axis=1, keepdims=True), 2) ** inflation
    expected, actual = transitions.argmax(axis=1), find_markov_clusters(graph, inflation)
    assert len(set(expected)) > 1
    np.testing.assert_array_equal(actual[:, None] == actual, expected[:, None] == expected)
