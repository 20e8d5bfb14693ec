"""Two-level k-means for data larger than memory, fitted to a sample, and its merge tree."""

from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import pdist

from streamseg.agglomeration.merge_tree import MergeTree
from streamseg.partition.kmeans import find_nearest_centers, fit_centers

MAX_SUBCLUSTERS = 256  # in total, but each cluster has at least one
_QUANTIZATION_STEP = 2.0**-14  # without quantization, k-means would split a uniform surface by its rounding errors


class Codebook(NamedTuple):
    """The centers of the clusters, and of the subclusters into which a second k-means splits each cluster."""

    cluster_centers: np.ndarray  # (clusters, d)
    subcluster_centers: np.ndarray  # (subclusters, d)
    parent_clusters: np.ndarray  # (subclusters,)

    @classmethod
    def fit_points(cls, points: np.ndarray, weights: np.ndarray, n_clusters: int) -> Codebook:
        """Fit both levels to `points` (n, d) with sample `weights` (n,).

        No subcluster is empty. There are fewer than `n_clusters` clusters only if too few points are distinct.
        """
        points = _quantize_points(points)
        centers = fit_centers(points, n_clusters, weights)
        masks = find_nearest_centers(points, centers) == np.arange(len(centers))[:, None]
        count = max(1, MAX_SUBCLUSTERS // len(centers))
        subcenters = [fit_centers(points[mask], count, weights[mask], restarts=1) for mask in masks]
        return cls(centers, np.concatenate(subcenters), np.repeat(np.arange(len(centers)), list(map(len, subcenters))))

    def assign_points(self, points: np.ndarray) -> np.ndarray:
        """Return uint16 (n,): for each row of `points` (n, d), the nearest subcluster of the nearest cluster."""
        points = _quantize_points(points)
        clusters = find_nearest_centers(points, self.cluster_centers)
        subclusters = np.empty(len(points), np.uint16)
        for cluster in np.unique(clusters):
            mask = clusters == cluster
            children = np.flatnonzero(self.parent_clusters == cluster)
            subclusters[mask] = children[find_nearest_centers(points[mask], self.subcluster_centers[children])]
        return subclusters

    def build_tree(self, order: np.ndarray) -> MergeTree:
        """Merge the subclusters by average linkage, within clusters first, so that one cut gives the clusters.

        Subcluster `order[i]` has the id i + 1 in the tree.
        """
        count = len(order)
        clusters = self.parent_clusters[order]
        within, between = pdist(self.subcluster_centers[order]), pdist(self.cluster_centers[clusters])
        distances = np.where(pdist(clusters[:, None]) == 0, within, 2 * within.max(initial=0) + between)
        parent = np.zeros(count + 1, np.uint32)
        rank = np.arange(count + 1, dtype=np.uint32)
        min_ids = list(range(1, count + 1))  # for each node of scipy's dendrogram
        for step, children in enumerate(linkage(distances, "average")[:, :2].astype(int) if count > 1 else []):
            parent_id, child_id = sorted(min_ids[child] for child in children)
            parent[child_id] = parent_id
            rank[child_id] = count - step
            min_ids.append(parent_id)
        return MergeTree(parent, rank)


def _quantize_points(points: np.ndarray) -> np.ndarray:
    return np.rint(points.astype(np.float64) / _QUANTIZATION_STEP) * _QUANTIZATION_STEP


def sample_by_weight(weights: np.ndarray, max_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw a systematic sample of at most `max_count` indices. Returns them, and their sample weights that sum to 1."""
    if len(weights) <= max_count:
        return np.arange(len(weights)), weights / weights.sum()
    cumulative = np.cumsum(weights)
    draws = cumulative.searchsorted((np.arange(max_count) + 0.5) / max_count * cumulative[-1])
    indices, counts = np.unique(draws, return_counts=True)
    return indices, counts / max_count
