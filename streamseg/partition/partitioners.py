"""One interface to all the partitioners, for any weighted graph."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from threadpoolctl import threadpool_limits

from streamseg.agglomeration.linkage import build_linkage_tree
from streamseg.agglomeration.merge_tree import MergeTree, relabel_by_first_appearance
from streamseg.errors import InputError, OptionError
from streamseg.partition.cut_graph import CutGraph
from streamseg.partition.graclus import partition_graclus
from streamseg.partition.mcl import partition_mcl
from streamseg.partition.ncut import partition_ncut
from streamseg.partition.one_spectral import partition_one_spectral
from streamseg.partition.pic import refine_clusters

# Takes a connected graph of n nodes and cluster counts from 2 to n − 1, and returns (n,) labels for each count.
ComponentPartitioner = Callable[[CutGraph, Sequence[int]], list[np.ndarray]]
_COMPONENT_PARTITIONERS: dict[str, ComponentPartitioner] = {
    "ncut": partition_ncut,
    "one-spectral": partition_one_spectral,
    "graclus": partition_graclus,
    "mcl": partition_mcl,
}
PARTITIONERS = (*_COMPONENT_PARTITIONERS, "pic", "linkage")


def cluster(affinity: Any, n_clusters: int, method: str = "ncut", tree: MergeTree | None = None) -> np.ndarray:
    """Split a graph into exactly `n_clusters` clusters.

    Parameters
    ----------
    affinity : (n, n) array or sparse array
        Symmetric weights. Self-loops may be negative; edges and row sums may not.
    n_clusters : int
        From 1 to n. A cluster spans several connected components only if there are more components than clusters.
    method : {"ncut", "one-spectral", "graclus", "mcl", "pic", "linkage"}
    tree : MergeTree, optional
        The merge tree that "linkage" cuts and that initializes "pic". Its cut also sets the number of clusters in each
        connected component. By default, average linkage on `affinity`.

    Returns
    -------
    (n,) int64 array
        Each node's cluster, numbered from 0 in order of appearance.

    Examples
    --------
    >>> cluster([[0, 9, 1, 0], [9, 0, 0, 1], [1, 0, 0, 9], [0, 1, 9, 0]], 2)
    array([0, 0, 1, 1])
    """
    (clusters,) = cluster_levels(affinity, [n_clusters], method, tree)
    graph = _validate_affinity(affinity)
    if clusters.max() + 1 > n_clusters:
        clusters = _cut_tree(build_linkage_tree(graph.contract_clusters(clusters).edges), n_clusters)[clusters]
    return _renumber_clusters(_add_singletons(graph, clusters, n_clusters))


def cluster_levels(
    affinity: Any, counts: Sequence[int], method: str = "ncut", tree: MergeTree | None = None
) -> list[np.ndarray]:
    """Split a graph once for each of several cluster counts.

    Parameters
    ----------
    affinity, method, tree
        As in `cluster`.
    counts : sequence of int
        Target cluster counts, from 1 to n. The actual counts may differ: "mcl" returns the next larger one it finds.

    Returns
    -------
    list of (n,) int64 arrays
        Each node's cluster for each count, numbered from 0 in order of appearance.
    """
    graph = _validate_affinity(affinity)
    check_partitioner(method, "method")
    for count in counts:
        if not (isinstance(count, Integral) and 1 <= count <= len(graph)):
            raise OptionError(f"cannot make {count} clusters from a graph of {len(graph)} nodes")
    tree = tree or build_linkage_tree(graph.edges)
    levels = [_cut_tree(tree, count) for count in counts]
    if method == "pic":
        walk_affinity = graph.to_walk_affinity()
        levels = [refine_clusters(walk_affinity, clusters) for clusters in levels]
    elif method != "linkage":
        # With several threads, the order of summation changes from run to run.
        with threadpool_limits(1):
            _partition_components(graph, levels, _COMPONENT_PARTITIONERS[method])
    return [_renumber_clusters(clusters) for clusters in levels]


def check_partitioner(name: str, argument: str = "partition") -> str:
    """Return `name` if it is in `PARTITIONERS`, or raise an OptionError that names `argument`."""
    if name not in PARTITIONERS:
        raise OptionError(f"`{argument}` must be one of {', '.join(PARTITIONERS)}, not {name!r}")
    return name


def _validate_affinity(affinity: Any) -> CutGraph:
    try:
        matrix = csr_array(affinity, dtype=np.float64)
    except ValueError, TypeError:
        raise InputError("`affinity` must be a square matrix of numbers") from None
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not np.isfinite(matrix.data).all():
        raise InputError(f"`affinity` must be a square matrix of finite numbers; its shape is {matrix.shape}")
    if np.abs((matrix - matrix.T).data).max(initial=0) > 1e-6 * np.abs(matrix.data).max(initial=0):
        raise InputError("`affinity` must be symmetric")
    graph = CutGraph.from_affinity(csr_array(matrix + matrix.T) / 2)
    if (graph.edges.data < 0).any() or (graph.volumes[np.diff(graph.edges.indptr) > 0] <= 0).any():
        raise InputError("only the diagonal of `affinity` may be negative, and a row with edges needs a positive sum")
    return graph


def _partition_components(graph: CutGraph, levels: list[np.ndarray], partition: ComponentPartitioner) -> None:
    """Repartition each connected component in place, keeping its cluster count in each of `levels`."""
    _, components = connected_components(graph.edges, directed=False)
    for nodes in np.split(np.argsort(components, kind="stable"), np.cumsum(np.bincount(components))[:-1]):
        counts = [len(np.unique(clusters[nodes])) for clusters in levels]
        if nontrivial_counts := sorted({count for count in counts if 1 < count < len(nodes)}):
            partitions = partition(graph.extract_subgraph(nodes), nontrivial_counts)
            for clusters, count in zip(levels, counts, strict=True):
                if count in nontrivial_counts:
                    # The offset and the node indices make these labels unique across components.
                    clusters[nodes] = len(graph) + nodes[partitions[nontrivial_counts.index(count)]]


def _add_singletons(graph: CutGraph, clusters: np.ndarray, n_clusters: int) -> np.ndarray:
    """Move the nodes of lowest degree to new clusters until there are `n_clusters`.

    k-means returns fewer clusters than requested if too few embedded points are distinct.
    """
    by_degree = np.argsort(graph.edges.sum(axis=1), kind="stable")
    # Each cluster keeps its node of highest degree, so that none becomes empty.
    _, retained = np.unique(clusters[by_degree[::-1]], return_index=True)
    singletons = np.delete(by_degree, len(graph) - 1 - retained)[: n_clusters - len(retained)]
    clusters[singletons] = len(graph) + singletons
    return clusters


def _cut_tree(tree: MergeTree, count: int) -> np.ndarray:
    return tree.cut(count)[1:].astype(np.int64) - 1


def _renumber_clusters(clusters: np.ndarray) -> np.ndarray:
    return relabel_by_first_appearance(np.concatenate([[0], clusters]))[1:].astype(np.int64) - 1
