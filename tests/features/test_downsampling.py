import cv2
import numpy as np
import pytest

from streamseg.features.downsampling import downsample_image
from streamseg.video.sources.yuv import YuvImage


@pytest.mark.parametrize("extra_width", [0, -1, 30])
@pytest.mark.parametrize("factor", [2, 3, 4, 5, 8, 17])
def test_downsampling_rounds_the_area_mean(factor, extra_width):
    shape = (41 * factor, 67 * factor + extra_width + 5, 3)
    image = np.random.default_rng(factor).integers(0, 256, shape, np.uint8)[:, 5:]
    image[:factor] = 255
    expected = cv2.resize(image.astype(np.float32), (67, 41), interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(downsample_image(image, (41, 67)), expected, atol=0.51)


@pytest.mark.parametrize("seed", range(20))
def test_yuv_image_downsamples_exactly_as_its_rgb(seed):
    rng = np.random.default_rng(seed)
    factor = rng.choice([1, 2, 3, 4, 9, 200])
    size = (6, rng.integers(1, 50))
    height = size[0] * factor
    width = size[1] * factor + rng.integers(factor)
    chroma_shape = (height // rng.integers(1, 3), -(-width // 2))
    planes = [rng.integers(0, 256, shape, np.uint8) for shape in ((height, width), chroma_shape, chroma_shape)]
    planes[0][:factor] = 255
    image = YuvImage.from_planes(planes, width, (0.2126, 0.0722), *rng.choice([False, True], 2).tolist())
    np.testing.assert_array_equal(downsample_image(image, size), downsample_image(np.asarray(image), size))
