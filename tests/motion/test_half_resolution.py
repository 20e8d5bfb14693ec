import cv2
import numpy as np

from streamseg.features.pixel_features import GROUP_SIZE, MOTION_UNIT, U, compute_feature_maps
from streamseg.motion.half_resolution import iter_half_resolution_frames
from streamseg.motion.shot_detection import compute_warped_correlation
from tests.helpers.scenes import make_texture


def test_flow_is_estimated_in_both_directions_and_camera_is_subtracted():
    rng = np.random.default_rng(0)
    background, texture = make_texture(rng, 120, 200, (120, 120, 120), 40), make_texture(rng, 50, 50, (200, 90, 60), 40)
    video = np.array([np.roll(background, -2 * index, axis=1) for index in range(3)])
    for index in range(3):
        video[index, 30:80, 60 + 4 * index : 110 + 4 * index] = texture
    _, frame, _ = iter_half_resolution_frames(video)
    object_window, background_window = np.s_[22:33, 38:50], np.s_[48:56, 10:90]  # at half resolution
    for motion, sign in ((frame.forward, 1), (frame.backward, -1)):
        velocities = [
            2 * sign * np.median(motion.flow[window][..., 0]) for window in (object_window, background_window)
        ]
        np.testing.assert_allclose(velocities, (4, -2), atol=0.4)
    relative = compute_feature_maps(frame).coarse[..., U - GROUP_SIZE] / MOTION_UNIT
    np.testing.assert_allclose(
        [np.median(relative[window]) for window in (object_window, background_window)], (6, 0), atol=0.5
    )


def test_shot_cut_requires_different_histograms():
    rng = np.random.default_rng(0)
    ramp = np.linspace(-40, 40, 120)[:, None, None]
    scene, shaken, other = (
        (make_texture(rng, 120, 200, (128, 128, 128), contrast) + slope * ramp).clip(0, 255).astype(np.uint8)
        for contrast, slope in ((22, 1), (22, 1), (40, 2))
    )
    continuous, _ = iter_half_resolution_frames([scene, shaken])
    cut, _ = iter_half_resolution_frames([scene, other])
    halves = (cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (100, 60)) for image in (scene, shaken))
    assert compute_warped_correlation(continuous.forward.flow, *halves) < 0.85, (
        "the correlation is too high for the histogram comparison to run"
    )
    assert cut.forward is None
