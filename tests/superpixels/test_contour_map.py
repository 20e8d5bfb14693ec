from itertools import combinations

import cv2
import numpy as np
import pytest
from skimage.measure import label as label_components

from streamseg.graph.adjacency import find_spatial_contacts
from streamseg.superpixels.contour_map import ContourMap


def make_random_image(seed):
    return cv2.resize(np.random.default_rng(seed).integers(60, 200, (8, 10, 3), np.uint8), (80, 64))


@pytest.mark.parametrize("seed", range(3))
def test_contour_map_is_ultrametric_with_connected_regions(seed):
    contours = ContourMap.from_image(make_random_image(seed))
    labels, fine_regions = contours.cut()
    assert 5 < len(fine_regions) < len(contours.parents)
    assert label_components(labels, background=-1, connectivity=1).max() == len(fine_regions)
    for triple in combinations(fine_regions[:10], 3):
        _, second, highest = np.sort(contours.get_merge_heights(np.array(list(combinations(triple, 2)))))
        assert second == highest
    pairs = find_spatial_contacts(contours.fine_labels).pairs
    coarse_labels = np.zeros(len(contours.parents), int)
    coarse_labels[contours.fine_labels] = contours.cut(0.15)[0]
    np.testing.assert_array_equal(
        coarse_labels[pairs[:, 0]] != coarse_labels[pairs[:, 1]], contours.get_merge_heights(pairs) >= 0.15
    )
