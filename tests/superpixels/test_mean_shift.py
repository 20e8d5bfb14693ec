import numpy as np
import pytest
from skimage.measure import label

from streamseg.superpixels.mean_shift import MAX_ITERATIONS, MeanShiftParameters, find_modes, segment_mean_shift


def find_modes_reference(image, radius, color_radius):
    y, x = np.indices(image.shape[:2])
    pixels = np.dstack([image, y, x]).reshape(-1, 5).astype(int)
    modes = pixels.copy()
    for point in modes:
        for _ in range(MAX_ITERATIONS):
            offsets = pixels - point
            is_in_window = (np.abs(offsets[:, 3:]).max(axis=1) <= radius) & (
                (offsets[:, :3] ** 2).sum(axis=1) <= color_radius**2
            )
            shift = np.floor(offsets[is_in_window].sum(axis=0) / max(is_in_window.sum(), 1) + 0.5).astype(int)
            point += shift
            if np.abs(shift).sum() <= 1:
                break
    return modes.reshape(*image.shape[:2], 5)


def make_quadrants(noise, seed=0):
    truth = np.kron([[0, 1], [2, 3]], np.ones((16, 20), int))
    colors = np.array([[40, 128, 128], [200, 128, 128], [120, 170, 100], [120, 90, 160]])
    return (colors[truth] + np.random.default_rng(seed).integers(-noise, noise + 1, (32, 40, 3))).astype("u1"), truth


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (11, 1), (13, 17), (5, 90)])
@pytest.mark.parametrize(("radius", "color_radius"), [(1, 30), (2, 12), (5, 8), (7, 255)])
def test_find_modes_matches_reference(shape, radius, color_radius):
    rng = np.random.default_rng(radius)
    image = (rng.integers(0, 16, (*shape, 3)) + np.linspace(0, 240, shape[1])[:, None] * [1, 0, 0.2]).astype(np.uint8)
    np.testing.assert_array_equal(
        find_modes(image, radius, color_radius), find_modes_reference(image, radius, color_radius)
    )


def test_noisy_quadrants_give_four_regions():
    image, truth = make_quadrants(noise=4)
    np.testing.assert_array_equal(segment_mean_shift(image, MeanShiftParameters(5, 12, 20)), truth)


@pytest.mark.parametrize(("min_size", "is_merged"), [(4, False), (5, True)])
def test_small_region_merges_into_nearest_color(min_size, is_merged):
    image, _ = make_quadrants(noise=0)
    image[4:6, 19:21] = (170, 128, 128)
    regions = segment_mean_shift(image, MeanShiftParameters(5, 8, min_size))
    assert regions.max() + 1 == (4 if is_merged else 5)
    assert (regions[4, 19] == regions[0, -1]) == is_merged


@pytest.mark.parametrize("min_size", [0, 3, 40, 10_000])
def test_regions_are_connected_large_enough_and_in_raster_order(min_size):
    image, _ = make_quadrants(noise=35, seed=min_size)
    regions = segment_mean_shift(image, MeanShiftParameters(3, 10, min_size))
    np.testing.assert_array_equal(regions + 1, label(regions + 1, connectivity=1))
    assert np.bincount(regions.ravel()).min() >= min(min_size, regions.size)
