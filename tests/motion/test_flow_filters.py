import numpy as np

from streamseg.motion.flow_filters import apply_bilateral_filter, apply_temporal_median
from streamseg.motion.full_resolution import MotionFrame
from tests.helpers.flows import SHAPE, make_motion, make_uniform_flow


def test_temporal_median_equals_numpy_median():
    velocities = np.random.default_rng(0).normal(size=(5, *SHAPE, 2)).astype(np.float32)
    window = [(MotionFrame(None, make_motion(0), make_motion(0)), velocity) for velocity in velocities]
    np.testing.assert_array_equal(apply_temporal_median(window, 2), np.median(velocities, axis=0))


def test_temporal_median_stops_at_shot_cut():
    shot_end, shot_start = MotionFrame(None, make_motion(0), None), MotionFrame(None, None, make_motion(0))
    window = [
        (shot_end, make_uniform_flow(9)),
        (shot_end, make_uniform_flow(9)),
        (shot_start, make_uniform_flow(1)),
        (shot_end, make_uniform_flow(9)),
        (shot_start, make_uniform_flow(9)),
    ]
    np.testing.assert_array_equal(apply_temporal_median(window, 2), make_uniform_flow(1))


def test_bilateral_filter_stays_within_superpixels():
    labels = np.broadcast_to(np.arange(SHAPE[1]) // 30, SHAPE).astype(np.int32)
    clean, lab = make_uniform_flow(10) * labels[..., None].astype(np.float32), np.zeros((*SHAPE, 3), np.uint8)
    noise = np.random.default_rng(0).normal(size=clean.shape).astype(np.float32)
    np.testing.assert_allclose(apply_bilateral_filter(clean, lab, labels), clean)
    assert (apply_bilateral_filter(clean + noise, lab, labels) - clean).std() < 0.4
