"""Conversion of scikit-learn's trees to the plain arrays of `Forest`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from streamseg.scoring.forest import Forest


class TreeNodes(NamedTuple):
    """A binary tree as arrays with an entry per node. The root is node 0, and a leaf has `left <= 0`."""

    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    value: np.ndarray


def convert_trees(trees: Sequence[TreeNodes], depth: int) -> Forest:
    """Pad `trees` to complete trees of `depth`. A shallower leaf becomes a subtree of equal leaves."""
    shape = (len(trees), 1 << depth)
    forest = Forest(np.zeros(shape, np.uint8), np.zeros(shape, np.float32), np.zeros(shape, np.float32))
    for row, tree in enumerate(trees):
        nodes = np.zeros(1, np.int64)
        for level in range(depth):
            is_split = tree.left[nodes] > 0
            forest.features[row, 1 << level : 2 << level] = np.where(is_split, tree.feature[nodes], 0)
            forest.thresholds[row, 1 << level : 2 << level] = _round_down_to_float32(tree.threshold[nodes])
            nodes = np.where(is_split, [tree.left[nodes], tree.right[nodes]], nodes).T.ravel()
        forest.leaves[row] = tree.value[nodes]
    return forest


def convert_booster(booster: HistGradientBoostingClassifier) -> Forest:
    """Return a forest whose prediction equals `booster.decision_function`."""
    # scikit-learn has no public API for these trees; a test compares the predictions.
    fields = ("left", "right", "feature_idx", "num_threshold", "value")
    trees = [TreeNodes(*(predictor.nodes[name] for name in fields)) for (predictor,) in booster._predictors]
    forest = convert_trees(trees, booster.max_depth)
    forest.leaves[0] += booster._baseline_prediction.item()
    return forest


def _round_down_to_float32(thresholds: np.ndarray) -> np.ndarray:
    """Round toward −∞, which preserves the result of `value > threshold` for every float32 value."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)
