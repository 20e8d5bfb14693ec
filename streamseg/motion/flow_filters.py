"""Denoising of flow: a temporal median over five frames, then a bilateral filter within each superpixel."""

from collections.abc import Sequence

import numpy as np

from streamseg.compute.jit import kernel
from streamseg.motion.camera import subtract_camera_flow
from streamseg.motion.full_resolution import MotionFrame
from streamseg.motion.optical_flow import warp_image

MEDIAN_RADIUS = 2  # frames
_TAP_OFFSETS = np.array([-6, -3, 3, 6])
_RANGE_WEIGHTS = np.exp(-((np.arange(3 * 255 + 1) / 30) ** 2) / 2).astype(np.float32)  # by L1 distance in Lab


def compute_residual_velocity(frame: MotionFrame) -> np.ndarray:
    """Return the float32 (height, width, 2) velocity relative to the camera, so that a median mixes no camera shake."""
    motion = frame.forward or frame.backward
    if motion is None:
        return frame.get_velocity()
    return _compute_residual_flow(motion.flow, motion.camera_flow.astype(np.float32), 1 if frame.forward else -1)


def apply_temporal_median(window: Sequence[tuple[MotionFrame, np.ndarray]], center: int) -> np.ndarray:
    """Return the median of five velocities along the trajectory of each pixel of frame `window[center]`.

    `window` holds consecutive frames, each with its float32 (height, width, 2) velocity. At the end of a shot or of
    `window`, the last sample is repeated.
    """
    frames, velocities = zip(*window, strict=True)
    samples = [velocities[center]]
    for direction in (-1, 1):
        displacement = None
        sample = velocities[center]
        index = center
        for _ in range(MEDIAN_RADIUS):
            motion = frames[index].forward if direction > 0 else frames[index].backward
            if motion and 0 <= index + direction < len(frames):
                flow = motion.flow
                displacement = flow if displacement is None else displacement + warp_image(displacement, flow)
                index += direction
                sample = warp_image(displacement, velocities[index])
            samples.append(sample)
    return _compute_median(*samples)


def _compute_median(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray, e: np.ndarray) -> np.ndarray:
    # Neither the minimum nor the maximum of four values can be the median of five, which leaves a median of three.
    f = np.maximum(np.minimum(a, b), np.minimum(c, d))
    g = np.minimum(np.maximum(a, b), np.maximum(c, d))
    return np.maximum(np.minimum(f, g), np.minimum(np.maximum(f, g), e))


def apply_bilateral_filter(flow: np.ndarray, lab: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Filter `flow` along rows and then columns, over pixels with the same label, weighted by similarity in `lab`."""
    for dy, dx in ((0, 1), (1, 0)):
        flow = _filter_axis(flow, lab, labels, _TAP_OFFSETS * dy, _TAP_OFFSETS * dx, _RANGE_WEIGHTS)
    return flow


@kernel
def _compute_residual_flow(flow: np.ndarray, camera_flow: np.ndarray, sign: int) -> np.ndarray:
    """Return `sign` times the float32 (height, width, 2) `flow` relative to the float32 (2, 3) `camera_flow`."""
    residual = np.empty_like(flow)
    for y in range(flow.shape[0]):
        for x in range(flow.shape[1]):
            for axis in range(2):
                residual[y, x, axis] = np.float32(sign) * subtract_camera_flow(flow, camera_flow, y, x, axis)
    return residual


@kernel
def _filter_axis(
    flow: np.ndarray, lab: np.ndarray, labels: np.ndarray, dys: np.ndarray, dxs: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Average float32 (height, width, 2) `flow` over the offsets (`dys`, `dxs`), with `weights` by color distance."""
    height, width = labels.shape
    filtered = np.empty_like(flow)
    for y in range(height):
        for x in range(width):
            u, v = flow[y, x, 0], flow[y, x, 1]
            weight_sum = np.float32(1)
            for tap in range(len(dys)):
                i = np.uint64(min(max(y + dys[tap], 0), height - 1))
                j = np.uint64(min(max(x + dxs[tap], 0), width - 1))
                distance = np.int32(0)
                for channel in range(3):
                    distance += abs(np.int32(lab[i, j, channel]) - np.int32(lab[y, x, channel]))
                weight = weights[np.uint64(distance)] * np.float32(labels[i, j] == labels[y, x])
                u, v = u + weight * flow[i, j, 0], v + weight * flow[i, j, 1]
                weight_sum += weight
            filtered[y, x, 0], filtered[y, x, 1] = u / weight_sum, v / weight_sum
    return filtered
