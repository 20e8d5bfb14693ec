"""Gradient boosting of one round's forest."""

from collections.abc import Sequence

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from streamseg.agglomeration.schedule import RoundConfig
from streamseg.scoring.forest import Forest
from streamseg.training.examples import EdgeSamples
from streamseg.training.tree_conversion import convert_booster

MIN_SAMPLES = 1000
MAX_SAMPLES = 80_000
MAX_LEARNING_RATE = 0.3


def reduce_tree_count(config: RoundConfig, fraction: float) -> RoundConfig:
    """Keep `fraction` of the trees or more, and raise `learning_rate` in proportion, up to `MAX_LEARNING_RATE`."""
    n_trees = round(config.n_trees * max(fraction, config.learning_rate / MAX_LEARNING_RATE))
    if n_trees >= config.n_trees:
        return config
    return config._replace(n_trees=n_trees, learning_rate=config.learning_rate * config.n_trees / n_trees)


def fit_forest(config: RoundConfig, batches: Sequence[EdgeSamples]) -> Forest:
    """Fit a forest that predicts the logit that an edge is a boundary, with the training settings of `config`."""
    features, targets, weights = map(np.concatenate, zip(*batches, strict=True))
    n_edges = len(features)
    # An edge with a soft label appears once in each class, with a fraction of its weight.
    cumulative_weights = np.concatenate([weights * (1 - targets), weights * targets]).cumsum()
    # Systematic resampling replaces `sample_weight`, which makes scikit-learn ten times slower.
    n_samples = min(MAX_SAMPLES, max(MIN_SAMPLES, n_edges))
    rows = np.searchsorted(cumulative_weights, (np.arange(n_samples) + 0.5) / n_samples * cumulative_weights[-1])
    booster = HistGradientBoostingClassifier(
        max_iter=config.n_trees,
        learning_rate=config.learning_rate,
        max_depth=5,
        max_features=0.2,
        max_bins=31,
        min_samples_leaf=40,
        l2_regularization=10.0,
        early_stopping=False,
        random_state=0,
    )
    with threadpool_limits(1, "openmp"):  # the folds are fitted in parallel
        return convert_booster(booster.fit(features[rows % n_edges], rows >= n_edges))
