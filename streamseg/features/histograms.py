"""Normalization of histograms, and the χ² distance between them."""

from typing import Any

import numpy as np

from streamseg.compute.jit import inline, kernel
from streamseg.compute.simd import convert, load, reduce_sum

# Terms are summed in fixed point: an integer sum can be vectorized, and its result is independent of the order.
_FIXED_POINT_UNIT = np.float32(1 << 24)
_EPSILON = np.float32(1e-12)


@kernel
def normalize_histograms(counts: np.ndarray) -> np.ndarray:
    """Scale each row of `counts` (n, n_bins) to a sum of 1, as float32. A row of zeros is unchanged."""
    histograms = np.empty(counts.shape, np.float32)
    for row in range(len(counts)):
        total = 0.0
        for column in range(counts.shape[1]):
            total += counts[row, column]
        scale = 1 / total if total else 0.0
        for column in range(counts.shape[1]):
            histograms[row, column] = counts[row, column] * scale
    return histograms


@kernel
def compute_chi2_distances(histograms: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Compute ½ Σ (a − b)² / (a + b) for pairs of histograms.

    Parameters
    ----------
    histograms : float32 (n, n_bins)
        Normalized and C-contiguous.
    pairs : integer (n_pairs, 2)
        Row indices.

    Returns
    -------
    float32 (n_pairs,)
        0 for equal histograms, and 1 for disjoint ones.
    """
    distances = np.empty(len(pairs), np.float32)
    for pair in range(len(pairs)):
        distances[pair] = compute_chi2_distance(histograms, pairs[pair, 0], pairs[pair, 1], 0, histograms.shape[1])
    return distances


@inline
def compute_chi2_distance(table: np.ndarray, first: int, second: int, start: int, stop: int) -> float:
    """Return the χ² distance between `table[first, start:stop]` and `table[second, start:stop]`, which are float32."""
    width = table.shape[1]
    vector_stop = stop - (stop - start) % 16
    total = 0
    for column in range(start, vector_stop, 16):
        a, b = load(table, first * width + column, 16), load(table, second * width + column, 16)
        total += reduce_sum(convert(_compute_term(a, b), np.int32))
    for column in range(vector_stop, stop):
        total += int(_compute_term(table[first, column], table[second, column]))
    return total / (2 * float(_FIXED_POINT_UNIT))


@inline
def _compute_term(a: Any, b: Any) -> Any:
    return (a - b) * (a - b) / (a + b + _EPSILON) * _FIXED_POINT_UNIT
