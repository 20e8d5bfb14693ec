import numpy as np
import pytest

from streamseg.motion.change_detection import find_changed_window
from streamseg.motion.half_resolution import iter_half_resolution_frames
from tests.helpers.scenes import make_texture


def test_noise_gives_no_window():
    first, second = np.random.default_rng(0).integers(100, 104, (2, 90, 160), np.uint8)
    assert find_changed_window(first, second) is None


@pytest.mark.parametrize("shape", [(135, 240), (20, 200), (5, 5)])
@pytest.mark.parametrize("seed", range(5))
def test_window_contains_changed_pixels(shape, seed):
    gray = np.zeros(shape, np.uint8)
    other = gray.copy()
    other.flat[np.random.default_rng(seed).choice(gray.size, 2)] = 60
    window = find_changed_window(gray, other)
    assert other[window.slices].shape == window.size
    assert other[window.slices].sum() == other.sum()


def test_fixed_camera_has_flow_only_around_moving_object():
    rng = np.random.default_rng(0)
    video = np.array([make_texture(rng, 270, 480, (120, 120, 120), 30)] * 2)
    texture = make_texture(rng, 50, 50, (200, 90, 60), 40)
    for index in range(2):
        video[index, 200:250, 360 + 6 * index : 410 + 6 * index] = texture
    frame, _ = iter_half_resolution_frames(video)
    np.testing.assert_allclose(np.median(frame.velocity[210:240, 370:400], axis=(0, 1)), (6, 0), atol=0.4)
    assert not frame.velocity[:100].any()
