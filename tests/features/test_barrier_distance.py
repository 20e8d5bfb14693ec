import numpy as np
import pytest

from streamseg.features.barrier_distance import compute_barrier_distances


@pytest.mark.slow
def test_barrier_distance_equals_contrast_of_enclosing_ring():
    is_enclosed = np.pad(np.ones((7, 7), bool), 4)
    is_ring = is_enclosed & ~np.pad(np.ones((5, 5), bool), 5)
    lab = np.where(is_ring[..., None], (130, 102, 101), 100).astype(np.uint8)
    flow = (is_ring * np.array([9, -7])[:, None, None]).astype(np.int16)
    distances = compute_barrier_distances(lab, flow)
    np.testing.assert_array_equal(distances, is_enclosed[..., None] * np.array([30 + 3 * (2 + 1), 16 * np.sqrt(9 + 7)]))
