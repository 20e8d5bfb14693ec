import numpy as np
import pytest
from scipy.sparse import csr_array

from streamseg.partition.pic import apply_power_step, refine_clusters
from tests.helpers import reference


def make_planted_clusters(rng, n_clusters, size):
    truth = np.repeat(np.arange(n_clusters), size)
    linked = rng.random((len(truth), len(truth))) < np.where(truth[:, None] == truth, 0.6, 0.1 / n_clusters)
    upper = np.triu(linked * rng.uniform(0.5, 1, linked.shape), 1)
    return upper + upper.T, truth


def test_power_step_matches_reference():
    rng = np.random.default_rng(0)
    affinity, _ = make_planted_clusters(rng, 3, 10)
    affinity[4] = affinity[:, 4] = 0
    vectors = rng.random((30, 5))
    np.testing.assert_allclose(
        apply_power_step(csr_array(affinity), vectors), reference.apply_power_step(affinity, vectors)
    )


@pytest.mark.parametrize(("seed", "n_clusters"), [(0, 3), (1, 5), (2, 70)])
def test_pic_corrects_perturbed_initial_labels(seed, n_clusters):
    rng = np.random.default_rng(seed)
    affinity, truth = make_planted_clusters(rng, n_clusters, 25)
    start = np.where(rng.random(len(truth)) < 0.2, rng.integers(0, n_clusters, len(truth)), truth)
    assert (start != truth).mean() > 0.05
    np.testing.assert_array_equal(refine_clusters(csr_array(affinity), start), truth)


def test_pic_preserves_cluster_count():
    start = np.array([0] * 8 + [1, 2])
    assert set(refine_clusters(csr_array(1.0 - np.eye(10)), start)) == {0, 1, 2}
