"""Disjoint sets as an array of parents, initially `np.arange(n_nodes)`.

The root of a set is always its smallest node, so a parent's index never exceeds its child's.
"""

import numpy as np

from streamseg.compute.jit import inline, kernel


@inline
def find_root(parents: np.ndarray, node: int) -> int:
    """Return the root of `node`, with path halving."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@inline
def merge_sets(parents: np.ndarray, first: int, second: int) -> None:
    """Merge the sets that contain the nodes `first` and `second`."""
    first = find_root(parents, first)
    second = find_root(parents, second)
    parents[max(first, second)] = min(first, second)


@kernel
def label_sets(parents: np.ndarray) -> np.ndarray:
    """Return int32 (n_nodes,) set labels, consecutive from 0 in order of each set's first node."""
    labels = np.empty(len(parents), np.int32)
    n_sets = 0
    for node in range(len(parents)):
        labels[node] = n_sets if parents[node] == node else labels[parents[node]]
        n_sets += parents[node] == node
    return labels


@kernel
def find_component_roots(endpoints: np.ndarray, n_nodes: int) -> np.ndarray:
    """Return the smallest node of each node's connected component, as int64 (n_nodes,).

    `endpoints` holds the integer (n_edges, 2) nodes of each edge. Importing SciPy for this would delay a short run.
    """
    parents = np.arange(n_nodes)
    for edge in range(len(endpoints)):
        merge_sets(parents, np.int64(endpoints[edge, 0]), np.int64(endpoints[edge, 1]))
    for node in range(n_nodes):
        parents[node] = parents[parents[node]]
    return parents
