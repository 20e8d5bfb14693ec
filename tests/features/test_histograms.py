import numpy as np
import pytest

from streamseg.features.histograms import compute_chi2_distances, normalize_histograms
from tests.helpers import reference


@pytest.mark.parametrize("n_bins", [1, 7, 16, 96])
def test_chi2_matches_reference(n_bins):
    rng = np.random.default_rng(n_bins)
    counts = rng.integers(0, 50, (30, n_bins)) * (rng.random((30, n_bins)) < 0.6)
    pairs = rng.integers(0, 30, (100, 2))
    expected = [reference.compute_chi2(counts[a], counts[b]) for a, b in pairs]
    np.testing.assert_allclose(compute_chi2_distances(normalize_histograms(counts), pairs), expected, atol=1e-5)
