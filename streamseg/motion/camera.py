"""Global changes between two frames: the camera's affine motion and its exposure gain."""

import cv2
import numpy as np

from streamseg.compute.jit import inline
from streamseg.motion.letterbox import Letterbox

MAX_GAIN = 2.5
SUBSAMPLE = np.s_[::8, ::8]  # enough pixels for a statistic of the whole frame
_GRID = (np.indices((16, 16)).reshape(2, -1)[::-1].T + 0.5) / 16  # points (x, y), as fractions of the frame


def estimate_camera_motion(flow: np.ndarray, letterbox: Letterbox) -> np.ndarray:
    """Fit a float64 (2, 3) affine transform to `flow` (height, width, 2), by least median of squares."""
    height, width, _ = letterbox.crop(flow).shape
    points = _GRID * (width, height) + (letterbox.left, letterbox.top)
    x, y = points.astype(int).T
    affine, _ = cv2.estimateAffine2D(points, points + flow[y, x], method=cv2.LMEDS, refineIters=3)
    return np.eye(2, 3) if affine is None else affine


@inline
def subtract_camera_flow(flow: np.ndarray, camera_flow: np.ndarray, y: int, x: int, axis: int) -> float:
    """Return `flow[y, x, axis]` relative to the camera, in the precision of `camera_flow` (see `Motion`)."""
    shift = camera_flow[axis, 0] * np.float32(x) + camera_flow[axis, 1] * np.float32(y) + camera_flow[axis, 2]
    return flow[y, x, axis] - shift


def estimate_exposure_gain(gray: np.ndarray, reference: np.ndarray, letterbox: Letterbox) -> float:
    """Return the median ratio of `reference` to `gray`, both uint8 images, clipped to [1 / MAX_GAIN, MAX_GAIN]."""
    samples, reference_samples = (letterbox.crop(image)[SUBSAMPLE] + np.float32(1) for image in (gray, reference))
    ratios = np.sort(reference_samples / samples, axis=None)
    return min(max(float(ratios[len(ratios) // 2]), 1 / MAX_GAIN), MAX_GAIN)
