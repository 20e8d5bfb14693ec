"""The blobs of a frame that differ from its background and are not shadows."""

import math

import cv2
import numpy as np

from streamseg.compute.jit import inline, kernel
from streamseg.tracking.foreground.background import Background, compute_difference, compute_threshold
from streamseg.tracking.foreground.registration import estimate_shift, match_illumination, translate_image
from streamseg.tracking.foreground.shadows import remove_shadows

MIN_STRONG_PIXELS = 4  # of a blob, with a difference of twice the threshold
MIN_OUTLINE_CONTRAST = 0.6  # of the greatest difference within `_BLUR_RADIUS`
MAX_HOLE_FRACTION = 0.25  # of the area of the blob around it

_BLUR_RADIUS = 2
_OPACITY_WEIGHT = 0.98  # under 1, so that a pixel with no coverage, or with full coverage, keeps its label
_KERNEL = np.ones((3, 3), np.uint8)
_OPENING_KERNEL = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
_GAP_KERNEL = np.ones((5, 1), np.uint8)  # vertical: an upright object splits where it crosses a band of its own color


def detect_foreground(background: Background, frame: np.ndarray) -> np.ndarray:
    """Label the blobs of the (y, x, 3) uint8 `frame`. Returns (y, x) uint32, with 0 for the background and 1..n."""
    image = cv2.resize(frame, background.image.shape[1::-1], interpolation=cv2.INTER_AREA)
    shift = estimate_shift(image, background.image)
    expected = match_illumination(translate_image(background.image, shift), image)
    # Jitter exposes pixels that the background lacks, and those never count as changed.
    threshold = ~translate_image(~compute_threshold(background.image, background.noise), shift, cv2.BORDER_CONSTANT)

    smoothed, smoothed_expected = (cv2.GaussianBlur(array, (3, 3), 0.6) for array in (image, expected))
    difference = compute_difference(smoothed, smoothed_expected)
    is_changed = cv2.morphologyEx((difference > threshold).view(np.uint8), cv2.MORPH_CLOSE, _KERNEL).view(bool)
    mask = remove_shadows(smoothed, smoothed_expected, is_changed, bool(background.has_ground_shadows))
    mask = _denoise_mask(mask.view(np.uint8), is_strong=mask & (difference // 2 > threshold))

    # Blur spreads a change beyond the object, so the faint pixels of each outline are removed.
    contrast = cv2.dilate(difference, _KERNEL, iterations=_BLUR_RADIUS)
    is_faint = difference < cv2.convertScaleAbs(contrast, alpha=MIN_OUTLINE_CONTRAST)
    for _ in range(_BLUR_RADIUS):
        mask[is_faint & (cv2.erode(mask, _KERNEL) == 0)] = 0
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, _GAP_KERNEL)
    labels = cv2.connectedComponents(mask)[1].view(np.uint32)
    if image.shape == frame.shape:
        return labels
    return _upsample_labels(labels, frame, expected, contrast)


def _denoise_mask(mask: np.ndarray, is_strong: np.ndarray) -> np.ndarray:
    """Remove thin lines and components with few strong pixels from the (y, x) uint8 `mask`, and fill holes."""
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, _KERNEL)
    mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, _OPENING_KERNEL)
    component_count, components = cv2.connectedComponents(mask)
    is_kept = np.bincount(components[is_strong], minlength=component_count) >= MIN_STRONG_PIXELS
    mask = mask * is_kept.take(np.asarray(components, np.int32))
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, _GAP_KERNEL)
    contours, hierarchy = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    for contour, (*_, parent) in zip(contours, hierarchy[0] if contours else (), strict=True):
        if parent >= 0 and cv2.contourArea(contour) < MAX_HOLE_FRACTION * cv2.contourArea(contours[parent]):
            cv2.drawContours(mask, [contour], 0, 1, cv2.FILLED)
    return mask


@kernel
def _upsample_labels(labels: np.ndarray, frame: np.ndarray, expected: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    """Resize `labels` to the size of `frame`, and refine each outline with the pixels of `frame`.

    `labels` is (y, x) uint32, `expected` is the background as (y, x, 3) uint8, and `contrast` is the greatest
    difference from it nearby as (y, x) uint8. `frame` is (Y, X, 3) uint8. Returns (Y, X) uint32.
    """
    height, width = labels.shape
    scale_y = frame.shape[0] / height
    scale_x = frame.shape[1] / width
    output = np.zeros(frame.shape[:2], np.uint32)
    # Each cell spans the centers of four pixels of `labels`.
    for row in range(-1, height):
        top = max(row, 0)
        bottom = min(row + 1, height - 1)
        for column in range(-1, width):
            left = max(column, 0)
            right = min(column + 1, width - 1)
            corners = (labels[top, left], labels[top, right], labels[bottom, left], labels[bottom, right])
            label = max(corners)  # distinct blobs are never adjacent
            if label == 0:
                continue
            is_interior = min(corners) > 0
            for y in _get_cell_span(row, scale_y, frame.shape[0]):
                v = (y + 0.5) / scale_y - 0.5 - row
                for x in _get_cell_span(column, scale_x, frame.shape[1]):
                    if is_interior:
                        output[y, x] = label
                        continue
                    u = (x + 0.5) / scale_x - 0.5 - column
                    coverage = _interpolate_cell(labels, top, bottom, left, right, u, v) / label
                    difference = 0.0
                    for channel in range(3):
                        value = _interpolate_cell(expected[:, :, channel], top, bottom, left, right, u, v)
                        difference = max(difference, abs(frame[y, x, channel] - value))
                    opacity = min(difference / max(contrast[top, left], contrast[bottom, right], 1), 1.0)
                    if coverage + _OPACITY_WEIGHT * (opacity - 0.5) > 0.5:
                        output[y, x] = label
    return output


@inline
def _get_cell_span(index: int, scale: float, size: int) -> range:
    """Return the full-size pixels whose centers lie between those of the downsampled pixels `index` and `index + 1`."""
    return range(max(math.ceil((index + 0.5) * scale - 0.5), 0), min(math.ceil((index + 1.5) * scale - 0.5), size))


@inline
def _interpolate_cell(image: np.ndarray, top: int, bottom: int, left: int, right: int, u: float, v: float) -> float:
    upper = (1 - u) * image[top, left] + u * image[top, right]
    lower = (1 - u) * image[bottom, left] + u * image[bottom, right]
    return (1 - v) * upper + v * lower
