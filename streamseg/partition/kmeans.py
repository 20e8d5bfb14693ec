"""Deterministic k-means in two steps: fit the centers to a sample, then assign any point."""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from threadpoolctl import ThreadpoolController

# Discovering the loaded thread pools takes longer than a small fit, so it is done once.
_THREAD_POOLS = ThreadpoolController()


def fit_centers(
    points: np.ndarray, n_clusters: int, weights: np.ndarray | None = None, *, restarts: int = 4
) -> np.ndarray:
    """Fit k-means centers, each of which is the nearest to at least one point.

    Parameters
    ----------
    points : (n, d) array
    n_clusters : int
    weights : (n,) array, optional
        Sample weights.
    restarts : int
        The number of seeded initializations.

    Returns
    -------
    (k, d) array
        k is `n_clusters`, or the number of distinct points if that is smaller.
    """
    centers = np.unique(points, axis=0)
    if len(centers) > n_clusters:
        # With several threads, the order of summation changes from run to run.
        with _THREAD_POOLS.limit(limits=1):
            kmeans = KMeans(n_clusters, n_init=restarts, random_state=0).fit(points, sample_weight=weights)
        centers = kmeans.cluster_centers_
    return centers[np.unique(find_nearest_centers(points, centers))]


def find_nearest_centers(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return the index of the nearest row of `centers` (k, d) for each row of `points` (n, d)."""
    # Unlike a matrix product, cdist rounds identically for every batch size.
    return cdist(points, centers, "sqeuclidean").argmin(axis=1)
