"""Markov clustering (van Dongen, 2008): expand and inflate a transition matrix until it converges."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.csgraph import connected_components

from streamseg.compute.jit import kernel
from streamseg.partition.cut_graph import CutGraph

INFLATIONS = (1.1, 1.15, 1.2, 1.3, 1.4, 1.6, 2.0, 3.0, 6.0)  # from coarse clusters to fine ones
_MAX_ROW_ENTRIES = 48
_TOLERANCE = 1e-4  # for convergence, and for pruning relative to a row's maximum
_MAX_ITERATIONS = 200


def partition_mcl(graph: CutGraph, counts: Sequence[int]) -> list[np.ndarray]:
    """Return (n,) labels for each of `counts`: the coarsest clustering found with at least that many clusters.

    MCL is controlled by the inflation and not by a cluster count, so `INFLATIONS` are tried in order.
    """
    candidates = []
    for inflation in INFLATIONS:
        candidates.append(find_markov_clusters(graph, inflation))
        if candidates[-1].max() + 1 >= max(counts):
            break
    candidates.append(np.arange(len(graph)))
    return [min((clusters for clusters in candidates if clusters.max() + 1 >= count), key=np.max) for count in counts]


def find_markov_clusters(graph: CutGraph, inflation: float) -> np.ndarray:
    """Run MCL with one `inflation`, and return (n,) cluster labels."""
    # As in van Dongen's program, each self-loop gets its node's maximum edge weight, so that no walk is periodic.
    affinity = csr_array(graph.edges + diags_array(graph.edges.max(axis=1).toarray()))
    transitions = csr_array(diags_array(1 / affinity.sum(axis=1)) @ affinity)
    csr_arrays = transitions.data, transitions.indices.astype(np.int32), transitions.indptr.astype(np.int64)
    for _ in range(_MAX_ITERATIONS):
        csr_arrays, chaos = _expand_and_inflate_matrix(*csr_arrays, inflation)
        if chaos < _TOLERANCE:
            break
    # Each node now has transitions only to its attractors, and the attractors of one cluster to each other.
    flows = csr_array(csr_arrays, shape=affinity.shape) > 0.5 / _MAX_ROW_ENTRIES
    return connected_components(flows, directed=False)[1]


@kernel
def _expand_and_inflate_matrix(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, inflation: float
) -> tuple[tuple[np.ndarray, np.ndarray, np.ndarray], float]:
    """Square a CSR matrix (float64, int32, int64), then prune, inflate and normalize each row.

    Returns the new CSR arrays, and van Dongen's chaos, which is 0 once the nonzeros of each row are equal.
    """
    node_count = len(indptr) - 1
    new_data = np.empty(node_count * _MAX_ROW_ENTRIES)
    new_indices = np.empty(node_count * _MAX_ROW_ENTRIES, np.int32)
    new_indptr = np.zeros_like(indptr)
    dense_row = np.zeros(node_count)
    nonzero_columns = np.empty(node_count + 1, np.int32)
    chaos = 0.0
    for node in range(node_count):
        nonzero_count = 0
        for first in range(indptr[node], indptr[node + 1]):
            for second in range(indptr[indices[first]], indptr[indices[first] + 1]):
                nonzero_columns[nonzero_count] = indices[second]
                nonzero_count += dense_row[indices[second]] == 0
                dense_row[indices[second]] += max(data[first] * data[second], 1e-300)
        columns = nonzero_columns[:nonzero_count]
        row = dense_row[columns]
        dense_row[columns] = 0
        kept = np.flatnonzero(row >= _TOLERANCE * row.max())
        if len(kept) > _MAX_ROW_ENTRIES:
            kept = kept[np.argpartition(-row[kept], _MAX_ROW_ENTRIES)[:_MAX_ROW_ENTRIES]]
        row = row[kept] ** inflation
        row /= row.sum()
        chaos = max(chaos, row.max() / (row * row).sum() - 1)
        new_indptr[node + 1] = new_indptr[node] + len(row)
        new_indices[new_indptr[node] : new_indptr[node + 1]] = columns[kept]
        new_data[new_indptr[node] : new_indptr[node + 1]] = row
    return (new_data[: new_indptr[-1]], new_indices[: new_indptr[-1]], new_indptr), chaos
