"""Graclus: multilevel weighted kernel k-means for the normalized cut (Dhillon, Guan and Kulis, 2007)."""

from collections.abc import Sequence

import numpy as np

from streamseg.compute.jit import kernel
from streamseg.partition.cut_graph import CutGraph
from streamseg.partition.ncut import partition_ncut

_COARSEST_NODES_PER_CLUSTER = 20
_MAX_COARSENING_RATIO = 0.95  # matching removes almost no nodes from a union of star graphs
_MAX_SWEEPS = 20
_MIN_GAIN = 1e-12


def partition_graclus(graph: CutGraph, counts: Sequence[int]) -> list[np.ndarray]:
    """Coarsen `graph` by matching, cluster the coarsest graph spectrally, and refine on each finer graph.

    Returns one (n,) array of cluster labels for each of `counts`.
    """
    graphs = [graph]
    matchings = []
    while len(graphs[-1]) > _COARSEST_NODES_PER_CLUSTER * min(counts):
        edges = graphs[-1].edges
        order = np.random.default_rng(0).permutation(len(graphs[-1]))
        matching = _match_nodes(edges.indptr, edges.indices, edges.data, graphs[-1].volumes, order)
        if matching.max() + 1 > _MAX_COARSENING_RATIO * len(matching):
            break
        matchings.append(matching)
        graphs.append(graphs[-1].contract_clusters(matching))

    levels = {}
    depths = {count: sum(len(fine) > _COARSEST_NODES_PER_CLUSTER * count for fine in graphs[:-1]) for count in counts}
    for depth in set(depths.values()):
        counts_at_depth = [count for count in counts if depths[count] == depth]
        for count, clusters in zip(counts_at_depth, partition_ncut(graphs[depth], counts_at_depth), strict=True):
            clusters = refine_with_kernel_kmeans(graphs[depth], clusters)
            for finer in reversed(range(depth)):
                clusters = refine_with_kernel_kmeans(graphs[finer], clusters[matchings[finer]])
            levels[count] = clusters
    return [levels[count] for count in counts]


def refine_with_kernel_kmeans(graph: CutGraph, clusters: np.ndarray) -> np.ndarray:
    """Return a copy of the labels `clusters` (n,) with a lower normalized cut.

    This is weighted k-means with the kernel D⁻¹ A D⁻¹ and the weights D. Nodes move one at a time, which needs no
    diagonal shift of the kernel, so negative self-loops are allowed.
    """
    return _move_nodes(graph.edges.indptr, graph.edges.indices, graph.edges.data, graph.volumes, clusters.copy())


@kernel
def _match_nodes(
    indptr: np.ndarray, indices: np.ndarray, weights: np.ndarray, volumes: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """Match each node x of a CSR graph, in `order`, with the unmatched neighbor y that maximizes w / d(x) + w / d(y).

    Returns int64 (n,): the index of each node in the coarser graph.
    """
    matching = np.full(len(volumes), -1)
    pair_count = 0
    for node in order:
        if matching[node] < 0:
            best_neighbor, best_score = node, 0.0
            for entry in range(indptr[node], indptr[node + 1]):
                neighbor = indices[entry]
                score = weights[entry] / volumes[node] + weights[entry] / volumes[neighbor]
                if matching[neighbor] < 0 and score > best_score:
                    best_neighbor, best_score = neighbor, score
            matching[node] = matching[best_neighbor] = pair_count
            pair_count += 1
    return matching


@kernel
def _move_nodes(
    indptr: np.ndarray, indices: np.ndarray, weights: np.ndarray, volumes: np.ndarray, clusters: np.ndarray
) -> np.ndarray:
    """Move each node of a CSR graph to the adjacent cluster that lowers the normalized cut most, until none moves.

    `volumes` is float64 (n,). The integer labels `clusters` (n,) are updated in place and returned.
    """
    sizes = np.bincount(clusters)
    cluster_volumes = np.bincount(clusters, volumes)
    cuts = np.zeros(len(sizes))
    links = np.zeros(len(sizes))  # the weight from the current node to each cluster
    for node, source in enumerate(clusters):
        for entry in range(indptr[node], indptr[node + 1]):
            cuts[source] += weights[entry] * (clusters[indices[entry]] != source)
    for _ in range(_MAX_SWEEPS):
        has_moved = False
        for node, source in enumerate(clusters):
            if sizes[source] == 1:
                continue
            entries = range(indptr[node], indptr[node + 1])
            degree = 0.0
            for entry in entries:
                links[clusters[indices[entry]]] += weights[entry]
                degree += weights[entry]
            source_cut = cuts[source] - degree + 2 * links[source]
            saving = cuts[source] / cluster_volumes[source] - source_cut / (cluster_volumes[source] - volumes[node])
            best_target, best_cut, best_gain = source, 0.0, _MIN_GAIN
            for entry in entries:
                target = clusters[indices[entry]]
                cut = cuts[target] + degree - 2 * links[target]
                gain = saving + cuts[target] / cluster_volumes[target] - cut / (cluster_volumes[target] + volumes[node])
                if target != source and gain > best_gain:
                    best_target, best_cut, best_gain = target, cut, gain
            for entry in entries:
                links[clusters[indices[entry]]] = 0
            if best_target != source:
                clusters[node] = best_target
                for cluster, cut, sign in ((source, source_cut, -1), (best_target, best_cut, 1)):
                    cuts[cluster] = cut
                    sizes[cluster] += sign
                    cluster_volumes[cluster] += sign * volumes[node]
                has_moved = True
        if not has_moved:
            break
    return clusters
