"""Shape and motion descriptors of the regions of a frame."""

import numpy as np

from streamseg.compute.jit import kernel
from streamseg.motion.camera import subtract_camera_flow
from streamseg.motion.full_resolution import MotionFrame

ANGLE_BIN_COUNT = 8
_RADIUS = 2
# The maximum sum of the pixel offsets in a window, along one axis.
_MAX_MOMENT = (2 * _RADIUS + 1) * _RADIUS * (_RADIUS + 1) // 2
_MOMENTS = np.arange(-_MAX_MOMENT, _MAX_MOMENT + 1)
_ANGLES = np.arctan2(_MOMENTS[:, None], _MOMENTS)
_ANGLE_BINS = np.round(_ANGLES * ANGLE_BIN_COUNT / (2 * np.pi)).astype(int) % ANGLE_BIN_COUNT


def compute_tangent_histograms(labels: np.ndarray) -> np.ndarray:
    """Compute a histogram of boundary orientations for each region.

    The normal at a boundary pixel is the first moment of the region in a 5×5 window. The image border is a boundary.

    Parameters
    ----------
    labels : (y, x) int array
        Region labels from 0.

    Returns
    -------
    (regions, ANGLE_BIN_COUNT) int32 array
        Pixel counts. Bin 0 is a left side, and the bins continue clockwise.
    """
    counts = np.zeros((labels.max() + 1, ANGLE_BIN_COUNT), np.int32)
    _accumulate_angles(np.pad(labels, _RADIUS, constant_values=-1), _ANGLE_BINS, counts)
    return counts


@kernel
def _accumulate_angles(padded: np.ndarray, angle_bins: np.ndarray, counts: np.ndarray) -> None:
    """Add each boundary pixel of the integer labels `padded` (y, x) to int32 `counts` (regions, bins)."""
    for y in range(_RADIUS, padded.shape[0] - _RADIUS):
        for x in range(_RADIUS, padded.shape[1] - _RADIUS):
            label = padded[y, x]
            if padded[y, x - 1] == padded[y, x + 1] == padded[y - 1, x] == padded[y + 1, x] == label:
                continue
            moment_y = moment_x = 0
            for dy in range(-_RADIUS, _RADIUS + 1):
                for dx in range(-_RADIUS, _RADIUS + 1):
                    is_inside = padded[np.uint64(y + dy), np.uint64(x + dx)] == label
                    moment_y += dy * is_inside
                    moment_x += dx * is_inside
            counts[label, angle_bins[moment_y + _MAX_MOMENT, moment_x + _MAX_MOMENT]] += 1


def compute_residual_speeds(frame: MotionFrame, layers: np.ndarray) -> np.ndarray:
    """Return the speed of each region of `layers` (layer, y, x) relative to the camera motion, in pixels per frame."""
    motion = frame.forward or frame.backward
    if motion is None:
        return np.zeros(layers.max() + 1)
    return _compute_mean_speeds(layers, motion.flow, motion.camera_flow)


@kernel
def _compute_mean_speeds(layers: np.ndarray, flow: np.ndarray, camera_flow: np.ndarray) -> np.ndarray:
    """Return float64 (regions,): the norm of the mean of float32 `flow` (y, x, 2) relative to `camera_flow` (2, 3)."""
    sums = np.zeros((layers.max() + 1, 3))
    for y in range(flow.shape[0]):
        for x in range(flow.shape[1]):
            u = subtract_camera_flow(flow, camera_flow, y, x, 0)
            v = subtract_camera_flow(flow, camera_flow, y, x, 1)
            for layer in range(len(layers)):
                label = layers[layer, y, x]
                sums[label, 0] += u
                sums[label, 1] += v
                sums[label, 2] += 1
    return np.hypot(sums[:, 0], sums[:, 1]) / sums[:, 2]
