"""The graph representation that the normalized-cut algorithms share."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, diags_array


@dataclass(frozen=True)
class CutGraph:
    """A weighted graph without self-loops. No cut crosses a loop, so its weight is only added to the node's volume."""

    edges: csr_array  # (n, n), symmetric and positive, with an empty diagonal
    volumes: np.ndarray  # (n,), weighted degrees that include the self-loops

    @classmethod
    def from_affinity(cls, affinity: csr_array) -> CutGraph:
        """Build the graph from a symmetric (n, n) matrix, whose diagonal may be negative."""
        return cls(csr_array(affinity - diags_array(affinity.diagonal())), affinity.sum(axis=1))

    def __len__(self) -> int:
        return len(self.volumes)

    def extract_subgraph(self, nodes: np.ndarray) -> CutGraph:
        """Return the subgraph induced by the indices `nodes`, which keep their volumes."""
        return CutGraph(self.edges[nodes][:, nodes], self.volumes[nodes])

    def contract_clusters(self, clusters: np.ndarray) -> CutGraph:
        """Merge the nodes with equal labels in `clusters` (n,). Cuts between clusters keep their values."""
        membership = csr_array((np.ones(len(self)), (np.arange(len(self)), clusters)))
        edges = CutGraph.from_affinity(csr_array(membership.T @ self.edges @ membership)).edges
        return CutGraph(edges, np.bincount(clusters, self.volumes))

    def to_walk_affinity(self) -> csr_array:
        """Return the affinity matrix for a random walk, with negative self-loops clipped to 0."""
        return csr_array(self.edges + diags_array(np.maximum(self.volumes - self.edges.sum(axis=1), 0)))


def reweight_reduced_graph(graph: CutGraph, member_counts: np.ndarray) -> csr_array:
    """Compute the affinities of a contracted graph by equation 3 of Khoreva et al. (2015).

    Parameters
    ----------
    graph : CutGraph
        Its weights and volumes are sums over the original nodes.
    member_counts : (n,) array
        The number of original nodes in each node.

    Returns
    -------
    (n, n) csr_array
        The self-loops give each node the mean degree of its members, which is positive even if the loop is negative.
    """
    return csr_array(graph.edges + diags_array(graph.volumes / member_counts - graph.edges.sum(axis=1)))
