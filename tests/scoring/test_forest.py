import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

from streamseg.scoring.forest import Forest
from streamseg.training.tree_conversion import convert_booster
from tests.helpers import reference


@pytest.mark.parametrize("depth", [1, 3, 6])
def test_forest_matches_reference(depth):
    rng, shape = np.random.default_rng(depth), (9, 1 << depth)
    forest = Forest(rng.integers(0, 5, shape, np.uint8), *rng.integers(-3, 4, (2, *shape)).astype(np.float32))
    samples = rng.integers(-3, 4, (150, 5)).astype(np.float32)
    np.testing.assert_array_equal(forest.predict(samples), [reference.predict_forest(forest, row) for row in samples])


def test_converted_booster_matches_scikit_learn():
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(600, 6)).astype(np.float32)
    booster = HistGradientBoostingClassifier(max_iter=12, max_depth=4).fit(
        samples, samples[:, 0] * samples[:, 1] > samples[:, 2] - 1
    )
    np.testing.assert_allclose(convert_booster(booster).predict(samples), booster.decision_function(samples), atol=1e-5)
