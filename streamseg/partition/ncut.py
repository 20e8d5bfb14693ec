"""The spectral relaxation of the normalized cut (Shi and Malik, 2000; Ng, Jordan and Weiss, 2001)."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csc_array, diags_array, eye_array
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import LinearOperator, eigsh, splu

from streamseg.partition.cut_graph import CutGraph
from streamseg.partition.kmeans import find_nearest_centers, fit_centers

# Larger cluster counts reuse these eigenvectors, which keeps time and memory linear in the node count.
MAX_EIGENVECTORS = 64
_MAX_DENSE_NODES = 300
_POINT_BATCH_SIZE = 4096
_SHIFT = 1e-8


def partition_ncut(graph: CutGraph, counts: Sequence[int]) -> list[np.ndarray]:
    """Return (n,) labels for each count K, by k-means on the normalized rows of the first K eigenvectors."""
    vectors = compute_smallest_eigenvectors(graph, min(max(counts), MAX_EIGENVECTORS))
    return [_cluster_rows(vectors[:, :count], count) for count in counts]


def compute_smallest_eigenvectors(graph: CutGraph, vector_count: int) -> np.ndarray:
    """Solve L v = λ D v for the smallest λ. Returns (n, `vector_count`) eigenvectors, in order of λ."""
    scale = diags_array(graph.volumes**-0.5)
    matrix = scale @ laplacian(graph.edges) @ scale
    if len(graph) <= _MAX_DENSE_NODES:
        return scale @ eigh(matrix.toarray(), subset_by_index=(0, vector_count - 1))[1]
    # Shift-invert mode: a long video's small eigenvalues are too close for plain Lanczos, and its factors are sparse.
    shifted = csc_array(matrix + _SHIFT * eye_array(len(graph)))
    factors = splu(shifted, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    inverse = LinearOperator(matrix.shape, factors.solve, dtype=np.float64)
    initial_vector = np.random.default_rng(0).standard_normal(len(graph))
    values, vectors = eigsh(matrix, vector_count, sigma=-_SHIFT, OPinv=inverse, v0=initial_vector, tol=1e-8)
    return scale @ vectors[:, np.argsort(values)]


def _cluster_rows(vectors: np.ndarray, n_clusters: int) -> np.ndarray:
    points = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(np.finfo(float).tiny)
    centers = fit_centers(points, n_clusters, restarts=4 if n_clusters <= MAX_EIGENVECTORS else 1)
    batches = np.array_split(points, len(points) // _POINT_BATCH_SIZE + 1)
    return np.concatenate([find_nearest_centers(batch, centers) for batch in batches])
