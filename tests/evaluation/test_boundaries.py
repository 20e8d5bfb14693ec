import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial.distance import cdist
from skimage.morphology import thin as thin_image

from streamseg.evaluation.boundaries import Boundaries, BoundaryMatcher, get_match_radius
from streamseg.evaluation.matching import count_matches
from streamseg.evaluation.thinning import MIN_BORDER, thin_boundaries


def pack_levels(masks):
    """Return uint32 words whose bit i is `masks[i]`."""
    return sum(mask.astype(np.uint32) << level for level, mask in enumerate(masks))


@pytest.mark.parametrize("shape", [(30, 41), (17, 26), (1, 1), (9, 2)])
def test_thinning_matches_scikit_image(shape):
    rng = np.random.default_rng(0)
    planes = [np.pad(rng.random(shape) < density, MIN_BORDER) for density in np.linspace(0.2, 1, 32)]
    image = pack_levels(planes)
    thin_boundaries(image.ravel(), np.flatnonzero(image), image.shape[1])
    np.testing.assert_array_equal(image, pack_levels(map(thin_image, planes)))


@pytest.mark.parametrize("seed", range(4))
def test_boundary_matching_is_one_to_one_and_maximum(seed):
    rng, shape = np.random.default_rng(seed), (30, 400)
    predicted, annotated = (np.argwhere(rng.random((30, 30)) < density) for density in (0.1, 0.06))
    is_near = cdist(predicted, annotated) <= get_match_radius(shape)
    expected = is_near[linear_sum_assignment(is_near, maximize=True)].sum()
    padding = int(get_match_radius(shape))
    predicted, annotated = ((pixels + padding) @ (shape[1] + 2 * padding, 1) for pixels in (predicted, annotated))
    boundaries = Boundaries(predicted, np.ones(len(predicted), np.uint32))
    for count in (1, 2):
        actual = BoundaryMatcher(shape).match_boundaries(boundaries, [annotated] * count, 1)
        np.testing.assert_array_equal(actual, [[expected], [count * expected]])


@pytest.mark.parametrize("seed", range(30))
def test_count_matches_equals_scipy_at_each_level(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 200, 2)
    graph = csr_array(rng.random(shape) < rng.uniform(0, 4) / shape.max())
    masks = [rng.random(shape[1]) < density for density in (1, 1, 0.9, 0.5, 0, 0.7, 0.2)]
    actual = count_matches(graph.indptr.astype(np.int64), graph.indices.astype(np.uint32), pack_levels(masks), 7)
    assert actual.tolist() == [np.count_nonzero(maximum_bipartite_matching(graph[:, mask]) >= 0) for mask in masks]
