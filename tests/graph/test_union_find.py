import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from streamseg.graph.union_find import find_component_roots


@pytest.mark.parametrize("seed", range(4))
def test_components_match_scipy(seed):
    endpoints = np.random.default_rng(seed).integers(0, 80, (60, 2))
    _, expected = connected_components(coo_array((np.ones(60), endpoints.T), shape=(80, 80)), directed=False)
    np.testing.assert_array_equal(np.unique(find_component_roots(endpoints, 80), return_inverse=True)[1], expected)
