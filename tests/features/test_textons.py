import cv2
import numpy as np

from streamseg.features.textons import FILTERS, compute_filter_responses


def test_filter_responses_equal_correlations():
    lightness = np.random.default_rng(0).integers(0, 256, (64, 80), np.uint8)
    responses = compute_filter_responses(lightness, np.arange(lightness.size))
    for actual, weights in zip(responses.T, np.moveaxis(FILTERS, 2, 0), strict=True):
        expected = cv2.filter2D(lightness.astype(np.float32), -1, weights.copy(), borderType=cv2.BORDER_REFLECT)
        np.testing.assert_allclose(actual, np.abs(expected).ravel(), atol=1e-3)
