"""Edge contraction: the edges of a coarser graph, from those of a finer one."""

from collections.abc import Callable, Iterable

import numpy as np


def contract_edges(
    batches: Iterable[np.ndarray], relabel: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> np.ndarray:
    """Map the endpoints of edges through `relabel`, and sum parallel edges.

    Parameters
    ----------
    batches : iterable of int64 (n, n_columns)
        Rows (a, b, sums...). Each batch is contracted first, which bounds memory.
    relabel : callable, optional
        Maps an array of fine nodes to their coarse nodes. By default they stay the same.

    Returns
    -------
    int64 (n_edges, n_columns)
        Sorted rows (a, b, sums...) with a ≤ b. The edges inside a coarse node sum to a self-loop.
    """
    contracted = []
    for edges in batches:
        pairs = relabel(edges[:, :2]).astype(np.int64)
        contracted.append(_sum_parallel_edges(np.column_stack([pairs.min(axis=1), pairs.max(axis=1), edges[:, 2:]])))
    return _sum_parallel_edges(np.concatenate(contracted))


def _sum_parallel_edges(edges: np.ndarray) -> np.ndarray:
    keys = edges[:, 0].astype(np.uint64) << np.uint64(32) | edges[:, 1].astype(np.uint64)
    order = np.argsort(keys)
    _, starts = np.unique(keys[order], return_index=True)
    return np.column_stack([edges[order[starts], :2], np.add.reduceat(edges[order, 2:], starts)])
