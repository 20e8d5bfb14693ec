import numpy as np

from streamseg.motion.trajectories import TrackedPoints
from tests.helpers.flows import SHAPE, make_uniform_flow


def test_trajectories_end_at_inconsistent_flow_and_border():
    columns = np.broadcast_to(np.arange(SHAPE[1]), SHAPE)
    backward = make_uniform_flow(-4)
    backward[:, :20] = 0
    points = TrackedPoints.seed(columns).advance(make_uniform_flow(4), backward)
    np.testing.assert_array_equal(np.unique(points.origins), np.arange(16, 56, 3))
    np.testing.assert_array_equal(points.sample_labels(columns), points.origins + 4)
