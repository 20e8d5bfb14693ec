"""Size-weighted average linkage on an arbitrary graph, using `greedy_merge`."""

import numpy as np
from scipy.sparse import csr_array, triu

from streamseg.agglomeration.greedy_merge import (
    ACTIVE,
    MERGE_ROUND,
    MergeCriterion,
    compute_edge_keys,
    run_greedy_merge,
)
from streamseg.agglomeration.merge_tree import MergeTree
from streamseg.graph.region_graph import (
    EDGE_CONTACT,
    EDGE_KEY,
    EDGE_SCORE,
    N_BASE_EDGE_COLUMNS,
    N_BASE_REGION_COLUMNS,
    REGION_SIZE,
    SCORE_UNIT,
    make_edges,
    make_regions,
)

_CONTACT_SCALE = 1 << 8  # gives the integer scores 8 more bits of precision


def run_average_linkage(
    sizes: np.ndarray, pairs: np.ndarray, contacts: np.ndarray, dissimilarities: np.ndarray, full_size: float
) -> np.ndarray:
    """Merge nodes until no edge remains.

    Parameters
    ----------
    sizes : (n_nodes,)
    pairs : integer (n_edges, 2)
        Distinct pairs of nodes.
    contacts, dissimilarities : (n_edges,)
        Each edge's weight in the average, and its value in [0, 1].
    full_size : float
        See `MergeCriterion`.

    Returns
    -------
    int64 (n_merges, 4)
        The merge table of `greedy_merge`, with node indices as IDs.
    """
    regions = make_regions(0, len(sizes), N_BASE_REGION_COLUMNS)
    regions[:, REGION_SIZE] = sizes
    edges = make_edges(pairs[:, 0], pairs[:, 1], N_BASE_EDGE_COLUMNS)
    edges[:, EDGE_KEY] = compute_edge_keys(pairs[:, 0], pairs[:, 1])
    edges[:, EDGE_CONTACT] = contacts * np.int64(_CONTACT_SCALE)
    scores = np.clip(dissimilarities * SCORE_UNIT, 1 / _CONTACT_SCALE, SCORE_UNIT - 1 / _CONTACT_SCALE)
    edges[:, EDGE_SCORE] = edges[:, EDGE_CONTACT] * scores
    endpoints = np.array(pairs, np.int32, order="C")
    states = np.full(len(sizes), ACTIVE, np.uint8)
    groups = np.zeros(len(regions), np.uint32)
    merges = run_greedy_merge(regions, edges, endpoints, states, groups, MergeCriterion(1.0, float(full_size)))
    merges[:, MERGE_ROUND] = 0
    return merges


def build_linkage_tree(affinity: csr_array) -> MergeTree:
    """Build a merge tree in which clusters with a high mean `affinity`, and small clusters, merge first.

    Node n is the tree's label n + 1. Self-loops are ignored, and connected components merge last.
    """
    n_nodes = affinity.shape[0]
    upper = triu(affinity, k=1, format="coo")
    dissimilarities = 1 - upper.data / upper.data.max(initial=0)
    pairs = np.column_stack(upper.coords)
    merges = run_average_linkage(np.ones(n_nodes), pairs, np.ones(upper.nnz), dissimilarities, n_nodes)
    return MergeTree.from_merges(np.arange(n_nodes), merges)
