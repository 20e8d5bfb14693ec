import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from streamseg.superpixels.boruvka import _find_adjacent_pairs, _merge_nearest_regions, compute_superpixels
from tests.helpers.scenes import make_moving_discs, make_texture


@pytest.mark.parametrize("seed", range(3))
def test_superpixels_are_connected_and_follow_edges(seed):
    video, truth = make_moving_discs(seed, frames=1, height=120, width=160)
    labels = compute_superpixels(video[0])
    unique_labels, first_pixels = np.unique(labels, return_index=True)
    assert (unique_labels == np.arange(len(unique_labels))).all() and (np.diff(first_pixels) > 0).all()
    assert len(unique_labels) < labels.size / 8
    assert all(ndimage.label(labels == label)[1] == 1 for label in unique_labels)
    assert sum(np.bincount(truth[0][labels == label]).max() for label in unique_labels) > 0.995 * labels.size


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (2, 2), (7, 40)])
@pytest.mark.parametrize("seed", range(5))
def test_adjacent_pairs_include_all_neighbors(shape, seed):
    labels = np.random.default_rng(seed).integers(0, 3, shape) + np.arange(shape[1]) // 3 * 3
    sides = ((labels[:, :-1], labels[:, 1:]), (labels[:-1], labels[1:]))
    expected = {frozenset(pair) for a, b in sides for pair in zip(a[a != b], b[a != b], strict=True)}
    assert set(map(frozenset, _find_adjacent_pairs(labels.astype(np.int32).ravel(), shape[1]))) == expected


@pytest.mark.parametrize("seed", range(3))
def test_merge_nearest_matches_scipy_components(seed):
    rng = np.random.default_rng(seed)
    regions = np.arange(500)
    order = rng.permutation(regions)
    nearest = np.empty(500, np.int32)
    nearest[order] = order[np.maximum(regions - rng.choice([0, 1, 2, 3], 500, p=[0.03, 0.5, 0.3, 0.17]), 0)]
    nearest[order[0]] = order[1] if nearest[order[1]] == order[0] else order[0]  # mutual nearest neighbors
    count, expected = connected_components(coo_array((np.ones(500), (regions, nearest)), shape=(500, 500)))
    labels, actual_count = _merge_nearest_regions(nearest)
    assert (actual_count, labels.tolist()) == (count, expected.tolist())


def test_saliency_reduces_superpixel_size():
    lab = make_texture(np.random.default_rng(0), 100, 200, (128, 128, 128), 6)
    saliency = np.zeros((100, 200), np.uint8)
    saliency[:, 100:] = 80
    labels = compute_superpixels(lab, guides=(np.zeros_like(saliency), saliency))
    assert len(np.unique(labels[:, 100:])) > 2 * len(np.unique(labels[:, :100]))


@pytest.mark.parametrize("seed", range(5))
def test_superpixels_in_mask_are_connected_and_ordered(seed):
    rng = np.random.default_rng(seed)
    lab = make_texture(rng, 50, 70, (128, 128, 128), 6)
    mask = (make_texture(rng, 50, 70, (128,))[..., 0] > 130) & np.pad(np.ones((40, 60), bool), (3, 7))
    labels = compute_superpixels(lab, mask=mask)
    np.testing.assert_array_equal(labels >= 0, mask)
    unique_labels, first_pixels = np.unique(labels[mask], return_index=True)
    assert unique_labels.tolist() == list(range(len(unique_labels))) and (np.diff(first_pixels) > 0).all()
    assert all(ndimage.label(labels == label)[1] == 1 for label in unique_labels)
