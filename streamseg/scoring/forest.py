"""Decision forests as plain arrays, with branch-free predictors."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamseg.compute.jit import inline, kernel
from streamseg.compute.simd import load, select, store, transpose

_BATCH_SIZE = 64
_BOTTOM_UP_LEAF_COUNTS = range(4, 65)


@dataclass(frozen=True)
class Forest:
    """Complete binary trees of equal depth, one per row. The root is node 1, and node n has children 2n and 2n + 1.

    The field names are keys in model files.
    """

    features: np.ndarray  # uint8 (n_trees, 2**depth): the feature index that each node tests
    thresholds: np.ndarray  # float32, same shape: a greater value selects the right child
    leaves: np.ndarray  # float32, same shape

    def predict(self, samples: np.ndarray) -> np.ndarray:
        """Return the float32 sum of the leaf values for each row of `samples` (n_samples, n_features)."""
        predict = _evaluate_all_nodes if self.leaves.shape[1] in _BOTTOM_UP_LEAF_COUNTS else _traverse_trees
        return predict(np.ascontiguousarray(samples, np.float32), self.features, self.thresholds, self.leaves)

    def is_valid(self, n_features: int) -> bool:
        """Return whether the dtypes, shapes and feature indices are valid. The predictors do not check bounds."""
        shape = self.features.shape
        return (
            (self.features.dtype, self.thresholds.dtype, self.leaves.dtype) == (np.uint8, np.float32, np.float32)
            and len(shape) == 2
            and shape == self.thresholds.shape == self.leaves.shape
            and shape[1].bit_count() == 1
            and self.features.max(initial=0) < n_features
        )


@kernel
def _traverse_trees(
    samples: np.ndarray, features: np.ndarray, thresholds: np.ndarray, leaves: np.ndarray
) -> np.ndarray:
    """Traverse each tree from the root, a batch of samples at a time so that the CPU overlaps their loads."""
    sums = np.zeros(len(samples), np.float32)
    n_leaves = np.uint64(leaves.shape[1])
    depth = round(np.log2(n_leaves))
    nodes = np.empty(_BATCH_SIZE, np.uint64)
    for start in range(0, len(samples), _BATCH_SIZE):
        batch, batch_sums = samples[start : start + _BATCH_SIZE], sums[start : start + _BATCH_SIZE]
        for tree in range(len(leaves)):
            nodes[:] = 1
            for _ in range(depth):
                for row in range(len(batch)):
                    node = nodes[row]
                    nodes[row] = node + node + np.uint64(batch[row, features[tree, node]] > thresholds[tree, node])
            for row in range(len(batch)):
                batch_sums[row] += leaves[tree, nodes[row] - n_leaves]
    return sums


@kernel
def _evaluate_all_nodes(
    samples: np.ndarray, features: np.ndarray, thresholds: np.ndarray, leaves: np.ndarray
) -> np.ndarray:
    """Evaluate every node for a whole batch with SIMD selects, which is faster than traversal for shallow trees."""
    sums = np.zeros(len(samples) + _BATCH_SIZE, np.float32)
    n_leaves = leaves.shape[1]
    columns = _allocate_aligned_array(samples.shape[1])
    values = _allocate_aligned_array(n_leaves)
    for start in range(0, len(samples), _BATCH_SIZE):
        _transpose_batch(samples[start : start + _BATCH_SIZE], columns)
        splits = (columns, features, thresholds)
        for tree in range(len(leaves)):
            for node in range(n_leaves // 4, n_leaves // 2):  # the two lowest levels together, in registers
                leaf = max(4 * node - n_leaves, 0)
                left = _select_child(splits, tree, 2 * node, leaves[tree, leaf], leaves[tree, leaf + 1])
                right = _select_child(splits, tree, 2 * node + 1, leaves[tree, leaf + 2], leaves[tree, leaf + 3])
                store(values, node * _BATCH_SIZE, _select_child(splits, tree, node, left, right))
            for node in range(n_leaves // 4 - 1, 0, -1):
                left = load(values, 2 * node * _BATCH_SIZE, _BATCH_SIZE)
                right = load(values, (2 * node + 1) * _BATCH_SIZE, _BATCH_SIZE)
                store(values, node * _BATCH_SIZE, _select_child(splits, tree, node, left, right))
            store(sums, start, load(sums, start, _BATCH_SIZE) + load(values, _BATCH_SIZE, _BATCH_SIZE))
    return sums[: len(samples)]


@inline
def _select_child(splits: tuple[np.ndarray, ...], tree: int, node: int, left: Any, right: Any) -> Any:
    columns, features, thresholds = splits
    column = load(columns, features[tree, np.uint64(node)] * _BATCH_SIZE, _BATCH_SIZE)
    return select(column > thresholds[tree, np.uint64(node)], right, left)


@kernel
def _allocate_aligned_array(n_rows: int) -> np.ndarray:
    """Return float32 zeros (n_rows, _BATCH_SIZE), aligned to a 64-byte cache line."""
    buffer = np.zeros(n_rows * _BATCH_SIZE + 16, np.float32)
    offset = -np.int64(buffer.ctypes.data) % 64 // 4
    return buffer[offset : offset + n_rows * _BATCH_SIZE].reshape(n_rows, _BATCH_SIZE)


@inline
def _transpose_batch(batch: np.ndarray, columns: np.ndarray) -> None:
    height, width = batch.shape
    if min(height, width) < 16:
        for row in range(height):
            for column in range(width):
                columns[column, row] = batch[row, column]
        return
    for row in range(0, height, 16):
        for column in range(0, width, 16):
            top, left = min(row, height - 16), min(column, width - 16)  # the last block overlaps the previous one
            transpose(batch, top * width + left, columns, left * _BATCH_SIZE + top)
