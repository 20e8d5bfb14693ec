"""Images padded with bars, as when portrait video is placed in a landscape frame."""

import numpy as np
import pytest

from streamseg.motion.full_resolution import iter_motion_frames
from streamseg.motion.half_resolution import iter_half_resolution_frames
from streamseg.motion.letterbox import Letterbox
from tests.helpers.scenes import make_texture


def add_bars(frames, top, left, value=0):
    return np.pad(frames, [(0, 0), (top, top), (left, left), (0, 0)][: frames.ndim], constant_values=value)


@pytest.mark.parametrize("value", [0, 16, 255])
@pytest.mark.parametrize(("top", "left"), [(0, 0), (20, 0), (0, 130), (9, 14), (50, 70)])
def test_letterbox_measures_bars(top, left, value):
    image = make_texture(np.random.default_rng(0), 90, 120, (120, 120, 120))[..., 0]
    (padded,) = add_bars(image[None], top, left, value)
    assert Letterbox.from_image(padded) == (top, left)
    np.testing.assert_array_equal(Letterbox.from_image(padded).crop(padded), image)


def test_letterbox_tolerates_noise_logo_and_caption():
    rng = np.random.default_rng(0)
    (padded,) = add_bars(make_texture(rng, 90, 160, (120, 120, 120))[None, ..., 0], 50, 0)
    padded += rng.integers(0, 4, padded.shape, np.uint8)
    padded[:12, :30] = padded[20:32, 5:-5] = 255
    assert Letterbox.from_image(padded) == (50, 0)


def test_letterbox_ignores_object_on_uniform_background():
    y, x = np.mgrid[-1:1:120j, -1:1:200j]
    for mask in (x**2 + y**2 < 0.8, abs(x - 0.2) < 0.4, abs(x) < 0.05, x > 2):
        assert Letterbox.from_image(mask * np.uint8(200)) == (0, 0)


@pytest.mark.parametrize(("iter_frames", "scale"), [(iter_half_resolution_frames, 2), (iter_motion_frames, 1)])
def test_bars_do_not_affect_camera_gain_or_shot_cuts(iter_frames, scale):
    rng = np.random.default_rng(0)
    background, other = (make_texture(rng, 120, 100, (level,) * 3, 40) for level in (150, 110))
    video = np.array([background[:, 4:94], background[:, :90] * 0.8, other[:, :90]], np.uint8)
    first, second, _ = iter_frames(add_bars(video, 0, 100))
    np.testing.assert_allclose(first.forward.camera @ (145 / scale, 60 / scale, 1) * scale, (149, 60), atol=0.5)
    assert first.forward.gain == pytest.approx(1.25, abs=0.1)
    assert second.forward is None
