"""Synthetic flow fields."""

import numpy as np

from streamseg.motion.optical_flow import Motion

SHAPE = (24, 60)


def make_uniform_flow(u, v=0):
    return np.broadcast_to(np.float32([u, v]), (*SHAPE, 2)).copy()


def make_motion(u):
    photometric_error = np.zeros(SHAPE, np.uint8)
    return Motion(make_uniform_flow(u), np.eye(2, 3), photometric_error, 1.0)
