"""Power iteration clustering (Lin and Cohen, 2010)."""

import numpy as np
from scipy.sparse import csr_array

from streamseg.compute.jit import kernel

REFINEMENT_STEPS = 4  # more steps erode small objects
_VECTOR_BATCH_SIZE = 64


def apply_power_step(affinity: csr_array, vectors: np.ndarray, row_offset: int = 0) -> np.ndarray:
    """Compute D⁻¹ W v for each column v of `vectors`. A node without edges keeps its values.

    Parameters
    ----------
    affinity : (m, n) csr_array
        The rows of W from `row_offset` to `row_offset` + m.
    vectors : (n, k) float array
    row_offset : int

    Returns
    -------
    (m, k) array
        The corresponding rows of the product, with the dtype of `vectors`.
    """
    vectors = np.ascontiguousarray(vectors)
    return _average_neighbors(affinity.indptr, affinity.indices, affinity.data, vectors, row_offset)


@kernel
def _average_neighbors(
    indptr: np.ndarray, indices: np.ndarray, weights: np.ndarray, vectors: np.ndarray, row_offset: int
) -> np.ndarray:
    """Compute the weighted mean (m, k) of the rows of float `vectors` (n, k) for each row of a CSR matrix (m, n)."""
    means = np.zeros((len(indptr) - 1, vectors.shape[1]), vectors.dtype)
    for node in range(len(means)):
        degree = 0.0
        for entry in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
            neighbor = np.uint64(indices[entry])
            weight = weights[entry]
            degree += weight
            for column in range(vectors.shape[1]):
                means[node, column] += weight * vectors[neighbor, column]
        for column in range(vectors.shape[1]):
            means[node, column] = means[node, column] / degree if degree > 0 else vectors[row_offset + node, column]
    return means


def refine_clusters(affinity: csr_array, initial_clusters: np.ndarray, steps: int = REFINEMENT_STEPS) -> np.ndarray:
    """Iterate each cluster's indicator vector, and assign each node to the cluster with the maximum value.

    Parameters
    ----------
    affinity : (n, n) csr_array
    initial_clusters : (n,) int array
        Consecutive labels from 0.
    steps : int
        The number of power iteration steps.

    Returns
    -------
    (n,) int array
        The new labels. No cluster is empty.
    """
    n_clusters = int(initial_clusters.max()) + 1
    clusters = initial_clusters.copy()
    max_values = np.zeros(len(clusters))
    for start in range(0, n_clusters, _VECTOR_BATCH_SIZE):
        batch = np.arange(start, min(start + _VECTOR_BATCH_SIZE, n_clusters))
        vectors = (initial_clusters[:, None] == batch).astype(np.float64)
        for _ in range(steps):
            vectors = apply_power_step(affinity, vectors)
        is_greater = vectors.max(axis=1) > max_values
        clusters[is_greater] = start + vectors[is_greater].argmax(axis=1)
        max_values[is_greater] = vectors[is_greater].max(axis=1)
    # Restoring the initial nodes of an empty cluster may empty another cluster, hence the loop.
    while not (sizes := np.bincount(clusters, minlength=n_clusters)).all():
        clusters = np.where(sizes[initial_clusters] > 0, clusters, initial_clusters)
    return clusters
