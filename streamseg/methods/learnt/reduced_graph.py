"""A video's graph, contracted to a size that every partitioner can process, and its partitions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import minimum_spanning_tree

from streamseg.agglomeration.merge_tree import MergeTree, relabel_by_first_appearance
from streamseg.graph.contraction import contract_edges
from streamseg.graph.region_graph import SCORE_UNIT
from streamseg.partition.cut_graph import CutGraph, reweight_reduced_graph
from streamseg.partition.partitioners import cluster, cluster_levels

DEFAULT_NODE_COUNT = 1024
LEVEL_COUNTS = (256, 180, 128, 90, 64, 45, 32, 23, 16, 11, 8, 6, 4, 3, 2)


@dataclass(frozen=True)
class ReducedGraph:
    """The graph between the regions of one cut of the merge tree."""

    nodes: np.ndarray  # a lookup table from finest ids to nodes, numbered from 1
    affinity: csr_array
    tree: MergeTree  # over the nodes

    @classmethod
    def from_edges(
        cls,
        tree: MergeTree,
        selected_edges: Iterable[np.ndarray],
        candidate_edges: Iterable[np.ndarray],
        superpixel_counts: np.ndarray,
        max_nodes: int = DEFAULT_NODE_COUNT,
    ) -> ReducedGraph:
        """Cut `tree` into at most `max_nodes` regions, and reweight the edges between and within them.

        Parameters
        ----------
        tree : MergeTree
        selected_edges : iterable of (m, 3) int64 arrays
            Batches of rows (a, b, weight), where a and b are finest ids.
        candidate_edges : iterable of (m, 4) int64 arrays
            Batches of rows (a, b, contact, score).
        superpixel_counts : int array
            The number of superpixels for each finest id. It is read only after the batches are consumed.
        max_nodes : int
        """
        node_count = min(max_nodes, len(tree.rank) - 1)
        nodes = tree.cut(node_count)
        a, b, weights = contract_edges(selected_edges, nodes.take).T
        upper = coo_array((weights / SCORE_UNIT, (a - 1, b - 1)), shape=(node_count, node_count)).tocsr()
        spanning_forest = _build_spanning_forest(contract_edges(candidate_edges, nodes.take), node_count)
        graph = CutGraph.from_affinity((upper + upper.T).maximum(spanning_forest))
        affinity = reweight_reduced_graph(graph, np.bincount(nodes, superpixel_counts)[1:])
        roots = np.flatnonzero(tree.rank <= node_count)
        return cls(nodes, affinity, MergeTree(nodes[tree.parent[roots]], tree.rank[roots]))

    def compute_levels(self, partitioner: str, counts: Sequence[int] = LEVEL_COUNTS) -> list[np.ndarray]:
        """Return lookup tables from finest ids, with strictly decreasing region counts below the node count."""
        node_count = self.affinity.shape[0]
        counts = [count for count in counts if count < node_count]
        levels = {level.max() + 1: level for level in cluster_levels(self.affinity, counts, partitioner, self.tree)}
        return [self._make_lookup(levels[count]) for count in sorted(levels, reverse=True) if count < node_count]

    def compute_clusters(self, partitioner: str, n_clusters: int) -> np.ndarray:
        """Return a lookup table from finest ids to exactly `n_clusters` clusters."""
        return self._make_lookup(cluster(self.affinity, n_clusters, partitioner, self.tree))

    def _make_lookup(self, clusters: np.ndarray) -> np.ndarray:
        return relabel_by_first_appearance(np.concatenate([[0], clusters])[self.nodes])


def _build_spanning_forest(candidate_edges: np.ndarray, node_count: int) -> csr_array:
    """Return the affinities of the maximum spanning forest, which reconnects the nodes that edge selection isolates."""
    a, b, contact, score = candidate_edges.T
    dissimilarities = coo_array((score / contact / SCORE_UNIT, (a - 1, b - 1)), shape=(node_count, node_count))
    forest = csr_array(minimum_spanning_tree(dissimilarities))
    forest.data = 1 - forest.data
    return forest + forest.T
