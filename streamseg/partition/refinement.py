"""Exactly K clusters from a merge tree: its cut, refined by power iteration on the graph of a finer cut."""

from collections.abc import Iterable

import numpy as np
lazy from scipy.sparse import coo_array, diags_array  # slow to import, and most runs do not set `n_clusters`

from streamseg.agglomeration.merge_tree import MergeTree, relabel_by_first_appearance
from streamseg.graph.contraction import contract_edges
from streamseg.graph.region_graph import SCORE_UNIT
lazy from streamseg.partition.pic import refine_clusters

NODES_PER_CLUSTER = 8
AFFINITY_EXPONENT = 4  # applied to the probability that an edge's endpoints are in the same object
SELF_LOOP_RATIO = 2.0  # relative to the node's degree; without self-loops, small objects merge into their neighbors


def refine_tree_cut(tree: MergeTree, edges: Iterable[np.ndarray], n_clusters: int) -> np.ndarray:
    """Cut `tree` into `n_clusters` clusters, and refine them by power iteration.

    Parameters
    ----------
    tree : MergeTree
    edges : iterable of (m, 4) int64 arrays
        Batches of the stored edge table: rows (a, b, contact, score).
    n_clusters : int

    Returns
    -------
    uint32 array
        A lookup table from finest ids to cluster ids, numbered from 1 in order of appearance.
    """
    node_count = min(NODES_PER_CLUSTER * n_clusters, len(tree.rank) - 1)
    nodes = tree.cut(node_count)
    a, b, contact, score = contract_edges(edges, nodes.take).T
    weights = contact * (1 - score / contact / SCORE_UNIT) ** AFFINITY_EXPONENT
    upper = coo_array((weights, (a - 1, b - 1)), shape=(node_count, node_count))
    affinity = upper + upper.T
    affinity += diags_array(SELF_LOOP_RATIO * affinity.sum(axis=1))
    initial_clusters = np.zeros(node_count + 1, np.int64)
    initial_clusters[nodes] = tree.cut(n_clusters)
    clusters = refine_clusters(affinity.tocsr(), initial_clusters[1:] - 1)
    return relabel_by_first_appearance(np.concatenate([[0], clusters])[nodes])
