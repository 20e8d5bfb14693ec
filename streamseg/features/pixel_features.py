"""The per-pixel feature maps of the hierarchical method: color, texture, position, motion and saliency."""

from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from streamseg.compute.jit import inline, kernel
from streamseg.features.barrier_distance import compute_barrier_distances
from streamseg.motion.half_resolution import HalfResolutionFrame
from streamseg.motion.optical_flow import Motion

# The feature maps form two groups, each stored as the channels of one array.
GROUP_SIZE = 8
FEATURE_MAP_COUNT = 2 * GROUP_SIZE
# The fine group is uint8. COLOR_SPEED is the mean relative speed of the frame's pixels that have a similar color.
L, GREEN_RED, BLUE_YELLOW, TEXTURE, FRAME_DIFFERENCE, COLOR_SPEED, X, Y = range(GROUP_SIZE)
# The coarse group is int16, at half resolution. U, V and SPEED are relative to the camera, and RELATIVE_SPEED is SPEED
# divided by its mean over the frame. The barriers are minimum barrier distances to the frame's border.
U, V, SPEED, PHOTOMETRIC_ERROR, RELATIVE_SPEED = range(GROUP_SIZE, GROUP_SIZE + 5)
COLOR_BARRIER, MOTION_BARRIER, CENTRALITY = range(GROUP_SIZE + 5, FEATURE_MAP_COUNT)
MOTION_UNIT = 16  # fixed-point units of U and V per pixel

# The histograms: lightness, the two chroma channels, motion (static, and 3 speeds × 8 directions), and gradients.
HISTOGRAM_STARTS = np.array([0, 16, 32, 48, 80, 96])
HISTOGRAM_COUNT = len(HISTOGRAM_STARTS) - 1
BIN_COUNT = int(HISTOGRAM_STARTS[-1])
COLOR_BINS, MOTION_BINS, GRADIENT_BINS = (slice(*bounds) for bounds in pairwise(HISTOGRAM_STARTS[[0, 3, 4, 5]]))
# Most chroma values are near gray, so the bins are narrowest there.
_CHROMA_EDGES = [-40, -28, -19, -13, -8, -4, -1, 2, 5, 9, 14, 20, 28, 38, 52]
CHROMA_BIN = np.digitize(np.arange(256) - 128, _CHROMA_EDGES).astype(np.uint8)

_SQUARE_ROOTS = (np.sqrt(np.arange(256)) * 16).astype(np.uint8)
_DIFFERENCE_WEIGHT = 0.4  # of FRAME_DIFFERENCE as a superpixel channel, relative to lightness
_SALIENT_SPEEDS = (40, 120)  # the range of RELATIVE_SPEED over which saliency rises from 0 to its maximum
_JOINT_COLOR_BIN_COUNT = 8 * 16 * 16


class FeatureMaps(NamedTuple):
    """The feature maps of one frame."""

    fine: np.ndarray  # uint8 (height, width, GROUP_SIZE)
    gradient_bins: np.ndarray  # uint8 (height, width)
    denoised_lab: np.ndarray  # uint8 (height, width, 3): a 3 × 3 box filter, which removes noise
    coarse_lab: np.ndarray  # uint8 (height, width, 3): a 9 × 9 box filter, which removes texture
    coarse: np.ndarray  # int16 (height / 2, width / 2, GROUP_SIZE)
    motion_bins: np.ndarray  # uint8 (height / 2, width / 2)


def compute_feature_maps(frame: HalfResolutionFrame) -> FeatureMaps:
    """Compute all feature maps of a whole frame."""
    forward = None if frame.is_duplicated else frame.forward
    first = forward or frame.backward or Motion.make_static(frame.difference[::2, ::2])
    second = frame.backward or first
    motion_maps, motion_bins = _compute_motion_maps(
        (first.flow, second.flow),
        (cv2.blur(first.photometric_error, (3, 3)), cv2.blur(second.photometric_error, (3, 3))),
        np.array([first.camera_flow, second.camera_flow], np.float32),
        np.array([1 if motion is frame.forward else -1 for motion in (first, second)], np.float32),
    )
    denoised = cv2.blur(frame.lab, (3, 3))
    barriers = compute_barrier_distances(denoised[::4, ::4], motion_maps[:2, ::2, ::2])
    coarse, color_speeds = _compute_coarse_maps(frame.lab, motion_maps, barriers, motion_maps[2].mean())
    fine = _make_fine_maps(frame.lab, frame.difference, color_speeds)
    return add_appearance_features(frame.lab, fine, coarse, motion_bins, denoised)


def add_appearance_features(
    lab: np.ndarray, fine: np.ndarray, coarse: np.ndarray, motion_bins: np.ndarray, denoised: np.ndarray | None = None
) -> FeatureMaps:
    """Complete the maps with color, texture and gradients, writing channels L to TEXTURE of `fine` in place.

    These depend only on a pixel's neighborhood, so `lab` may be any window of a frame.
    """
    gradient_bins = _fill_appearance_maps(lab, *cv2.spatialGradient(cv2.extractChannel(lab, 0)), fine)
    denoised = cv2.blur(lab, (3, 3)) if denoised is None else denoised
    return FeatureMaps(fine, gradient_bins, denoised, cv2.blur(lab, (9, 9)), coarse, motion_bins)


def make_guide_images(maps: FeatureMaps) -> tuple[np.ndarray, np.ndarray]:
    """Return the `guides` of `compute_superpixels`: the frame difference, and a saliency map from relative speed."""
    difference = cv2.convertScaleAbs(cv2.extractChannel(maps.fine, FRAME_DIFFERENCE), alpha=_DIFFERENCE_WEIGHT)
    saliency = cv2.extractChannel(maps.coarse, RELATIVE_SPEED - GROUP_SIZE).clip(*_SALIENT_SPEEDS) - _SALIENT_SPEEDS[0]
    return difference, cv2.resize(saliency.astype(np.uint8), difference.shape[::-1])


@kernel
def _fill_appearance_maps(lab: np.ndarray, dxs: np.ndarray, dys: np.ndarray, fine: np.ndarray) -> np.ndarray:
    """Write L to TEXTURE in `fine`, and return uint8 gradient bins. `dxs` and `dys` are int16 Sobel gradients."""
    colors = lab.ravel()
    words = fine.ravel().view(np.uint64)
    dxs_flat, dys_flat = dxs.ravel(), dys.ravel()
    bins = np.empty(dxs.size, np.uint8)
    for pixel in range(len(bins)):
        dx, dy = np.int32(dxs_flat[pixel]), np.int32(dys_flat[pixel])
        magnitude = np.int32(abs(dx) + abs(dy))
        texture = np.int32(np.sqrt(np.float32(magnitude) * np.float32(31)))
        # L to TEXTURE are the low half of a pixel's 64-bit word. The loop vectorizes if they are written together.
        low_half = colors[3 * pixel] | colors[3 * pixel + 1] << 8 | colors[3 * pixel + 2] << 16 | texture << 24
        words[pixel] = words[pixel] >> np.uint64(32) << np.uint64(32) | np.uint64(low_half)
        is_vertical = 2 * abs(dy) > 5 * abs(dx)
        is_horizontal = 2 * abs(dx) > 5 * abs(dy)
        direction = 0 if is_horizontal else 1 if is_vertical else 2 + ((dx < 0) == (dy < 0))
        bins[pixel] = 4 * ((magnitude > 16) + (magnitude > 48) + (magnitude > 144)) + direction
    return bins.reshape(dxs.shape)


@kernel
def _make_fine_maps(lab: np.ndarray, difference: np.ndarray, color_speeds: np.ndarray) -> np.ndarray:
    """Return the uint8 (height, width, GROUP_SIZE) fine maps, with only FRAME_DIFFERENCE to Y initialized."""
    height, width = difference.shape
    fine = np.empty((height, width, GROUP_SIZE), np.uint8)
    scaled_xs = _scale_coordinates(width)
    for y, scaled_y in enumerate(_scale_coordinates(height)):
        for x in range(width):
            fine[y, x, FRAME_DIFFERENCE] = _SQUARE_ROOTS[difference[y, x]]
            fine[y, x, COLOR_SPEED] = color_speeds[_get_joint_color_bin(lab, y, x)]
            fine[y, x, X], fine[y, x, Y] = scaled_xs[x], scaled_y
    return fine


@kernel
def _scale_coordinates(length: int) -> np.ndarray:
    """Return the centers of `length` pixels, scaled to the range of uint8."""
    coordinates = np.empty(length, np.uint8)
    for index in range(length):
        coordinates[index] = (index + 0.5) * 256 / length
    return coordinates


@inline
def _get_joint_color_bin(lab: np.ndarray, y: int, x: int) -> np.uint32:
    return np.uint32((lab[y, x, 0] >> 5) * 256 + CHROMA_BIN[lab[y, x, 1]] * 16 + CHROMA_BIN[lab[y, x, 2]])


@kernel
def _compute_motion_maps(
    flows: tuple[np.ndarray, ...], errors: tuple[np.ndarray, ...], camera_flows: np.ndarray, signs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the maps U to PHOTOMETRIC_ERROR as int16 (4, height, width), and the uint8 motion bins.

    Each argument holds the values of two `Motion`s, which `signs` orient forward in time. A pixel that is occluded in
    one adjacent frame is usually visible in the other, so the flow with the lower error gets the greater weight.
    """
    height, width = errors[0].shape
    maps = np.empty((4, height, width), np.int16)
    bins = np.empty((height, width), np.uint8)
    weights = np.empty(width, np.float32)
    one = np.float32(1)
    max_value = np.float32(2047)
    scale_a, scale_b = signs[0] * np.float32(2 * MOTION_UNIT), signs[1] * np.float32(2 * MOTION_UNIT)
    errors_a, errors_b = errors
    for y in range(height):
        for x in range(width):
            error_a, error_b = (np.float32(errors_a[y, x]) + one) ** 2, (np.float32(errors_b[y, x]) + one) ** 2
            weights[x] = error_b / (error_a + error_b)
            maps[3, y, x] = min(errors_a[y, x], errors_b[y, x])
        for axis in range(2):
            row_a, row_b = flows[0][y].ravel()[axis:], flows[1][y].ravel()[axis:]
            output = maps[axis, y]
            # The camera's flow is linear along a row. `subtract_camera_flow` would round in a different order.
            slope_a, slope_b = camera_flows[0, axis, 0], camera_flows[1, axis, 0]
            offset_a = camera_flows[0, axis, 1] * np.float32(y) + camera_flows[0, axis, 2]
            offset_b = camera_flows[1, axis, 1] * np.float32(y) + camera_flows[1, axis, 2]
            for x in range(width):
                velocity = weights[x] * scale_a * (row_a[2 * x] - slope_a * np.float32(x) - offset_a)
                velocity += (one - weights[x]) * scale_b * (row_b[2 * x] - slope_b * np.float32(x) - offset_b)
                output[x] = min(max(velocity, -max_value), max_value)
        for x in range(width):
            u, v = np.float32(maps[0, y, x]), np.float32(maps[1, y, x])
            speed = np.sqrt(u * u + v * v)
            maps[2, y, x] = np.sqrt(speed) * np.float32(16)
            speed_bin = (speed > 4) + (speed > 16) + (speed > 64)
            bins[y, x] = 8 * speed_bin + (4 * (u < 0) + 2 * (v < 0) + (abs(u) < abs(v))) * (speed_bin > 0)
    return maps, bins


@kernel
def _compute_coarse_maps(
    lab: np.ndarray, motion: np.ndarray, barriers: np.ndarray, mean_speed: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coarse maps, and the uint8 COLOR_SPEED of each joint color bin.

    `motion` is int16 (4, height, width) at half the resolution of `lab`, and `barriers` has a quarter of it.
    """
    _, height, width = motion.shape
    coarse = np.empty((height, width, GROUP_SIZE), np.int16)
    scaled_xs = _scale_coordinates(width)
    speed_scale = np.float32(64 / (mean_speed + 16))
    speed_sums = np.zeros(_JOINT_COLOR_BIN_COUNT, np.int64)
    counts = np.zeros(_JOINT_COLOR_BIN_COUNT, np.int64)
    for y, scaled_y in enumerate(_scale_coordinates(height)):
        for x in range(width):
            for channel in range(4):
                coarse[y, x, channel] = motion[channel, y, x]
            coarse[y, x, RELATIVE_SPEED - GROUP_SIZE] = np.float32(motion[2, y, x]) * speed_scale
            coarse[y, x, COLOR_BARRIER - GROUP_SIZE] = barriers[y >> 1, x >> 1, 0]
            coarse[y, x, MOTION_BARRIER - GROUP_SIZE] = barriers[y >> 1, x >> 1, 1] * speed_scale
            coarse[y, x, CENTRALITY - GROUP_SIZE] = min(scaled_xs[x], 255 - scaled_xs[x], scaled_y, 255 - scaled_y)
            color_bin = _get_joint_color_bin(lab, 2 * y, 2 * x)
            speed_sums[color_bin] += motion[2, y, x]
            counts[color_bin] += 1
    color_speeds = np.empty(_JOINT_COLOR_BIN_COUNT, np.uint8)
    for index in range(_JOINT_COLOR_BIN_COUNT):
        color_speeds[index] = min(speed_sums[index] * speed_scale / (counts[index] + 2) / 2, 255)
    return coarse, color_speeds
