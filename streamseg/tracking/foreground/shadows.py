"""Distinguish cast shadows from objects. A shadow darkens the background and keeps its hue, but so does a gray object.

Three cues separate them: a shadow keeps the background's texture; a faint one has no sharp outline; and in an oblique
view, a shadow on the ground is foreshortened and has almost no vertical edges.
"""

from typing import NamedTuple

import cv2
import numpy as np

from streamseg.compute.jit import kernel

MIN_SHADOW_RATIO = 0.25  # of the frame's luma to the background's
MIN_FAINT_SHADOW_RATIO = 0.62
MAX_CHROMA_ERROR = 7.0  # gray levels, plus a fraction of the luma
MAX_RELATIVE_CHROMA_ERROR = 0.06
MIN_EDGE_GRADIENT = 0.07  # of the ratio, a pixel
MIN_VERTICAL_EDGE_GRADIENT = 0.04
MAX_SMOOTH_GRADIENT = 0.03
MIN_TEXTURE_GRADIENT = 1.5  # gray levels a pixel
MAX_TEXTURE_ERROR = 0.6
MIN_TEXTURE_PIXELS = 12
MIN_PRESERVED_FRACTION = 0.4
MIN_ENCLOSING_RAYS = 4  # of 8
MIN_FORESHORTENING = 4  # width over height
MIN_FORESHORTENED_FRACTION = 0.15  # of all changed pixels

_LUMA_OFFSET = 4  # keeps the ratio of dark pixels finite
_KERNEL = np.ones((3, 3), np.uint8)


class _Shading(NamedTuple):
    """The per-pixel ratio of a frame to its background. Each field has shape (y, x)."""

    ratio: np.ndarray  # float32
    background_luma: np.ndarray  # float32
    is_darkened: np.ndarray  # bool: changed as a shadow would change it


def detect_ground_shadows(frames: np.ndarray, background: np.ndarray, is_changed: np.ndarray) -> bool:
    """Test whether much of a scene's change is dark, foreshortened and attached to taller objects.

    `frames` is (n, y, x, 3) uint8, `background` is (y, x, 3) uint8 and `is_changed` is (n, y, x) bool.
    """
    shadow_area = 0
    for frame, mask in zip(frames, is_changed, strict=True):
        shading = _Shading(*_compute_shading(frame, background, mask))
        is_dark = shading.is_darkened & (shading.ratio < MIN_FAINT_SHADOW_RATIO)
        heights = _measure_row_runs(np.ascontiguousarray(mask.T)).T
        is_foreshortened = is_dark & (_measure_row_runs(is_dark) >= MIN_FORESHORTENING * heights)
        blobs = cv2.connectedComponents(mask.view(np.uint8))[1]
        # A long gray object is foreshortened too, but nothing else is attached to it.
        other_areas = np.bincount(blobs[mask & ~shading.is_darkened], minlength=blobs.max() + 1)
        has_object = other_areas > 0.05 * np.bincount(blobs.ravel())
        shadow_area += int(np.count_nonzero(has_object[blobs[is_foreshortened]]))
    return bool(shadow_area > MIN_FORESHORTENED_FRACTION * np.count_nonzero(is_changed))


def remove_shadows(
    frame: np.ndarray, background: np.ndarray, is_changed: np.ndarray, has_ground_shadows: bool
) -> np.ndarray:
    """Return the pixels of `is_changed` (y, x) bool that are not shadows. The images are (y, x, 3) uint8."""
    shading = _Shading(*_compute_shading(frame, background, is_changed))
    gradient_x, gradient_y = (np.abs(gradient) for gradient in _compute_gradients(shading.ratio))
    is_smooth = np.maximum(gradient_x, gradient_y) < MAX_SMOOTH_GRADIENT
    is_candidate = is_changed & ~(shading.is_darkened & _find_preserved_texture(shading, is_smooth))
    if has_ground_shadows:
        is_edge = (gradient_x > MIN_VERTICAL_EDGE_GRADIENT) & (gradient_x > gradient_y / 2)
        is_ambiguous = shading.is_darkened
    else:
        is_edge = np.maximum(gradient_x, gradient_y / 2) > MIN_EDGE_GRADIENT
        is_ambiguous = shading.is_darkened & (shading.ratio > MIN_FAINT_SHADOW_RATIO)
    # Noise in a shadow would enclose much of it, so single pixels of another color do not count.
    is_solid = cv2.medianBlur((is_changed & ~is_ambiguous).view(np.uint8), 3).view(bool)
    is_object = is_candidate & (is_edge | is_solid)
    return is_object | (_count_enclosing_rays(is_object, is_changed) >= MIN_ENCLOSING_RAYS)


def _compute_gradients(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return cv2.Sobel(image, -1, 1, 0, scale=1 / 8), cv2.Sobel(image, -1, 0, 1, scale=1 / 8)


def _find_preserved_texture(shading: _Shading, is_smooth: np.ndarray) -> np.ndarray:
    """Flag the uniformly darkened segments of `shading` that preserve the background's texture, and dilate them."""
    is_interior = cv2.erode(shading.is_darkened.view(np.uint8), _KERNEL) & is_smooth
    segment_count, segments = cv2.connectedComponents(is_interior, connectivity=4)
    textured_counts, preserved_counts = _count_texture_votes(
        segments, segment_count, shading.ratio, shading.background_luma
    )
    is_shadow = (textured_counts >= MIN_TEXTURE_PIXELS) & (preserved_counts > MIN_PRESERVED_FRACTION * textured_counts)
    if not is_shadow.any():
        return np.zeros(segments.shape, bool)
    return cv2.dilate(is_shadow.view(np.uint8).take(segments), _KERNEL, iterations=4).view(bool)


@kernel
def _compute_shading(
    frame: np.ndarray, background: np.ndarray, is_changed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of `_Shading`, from two (y, x, 3) uint8 images and a (y, x) bool mask."""
    ratios = np.empty(is_changed.shape, np.float32)
    background_lumas = np.empty(is_changed.shape, np.float32)
    is_darkened = np.zeros(is_changed.shape, np.bool_)
    for y in range(frame.shape[0]):
        for x in range(frame.shape[1]):
            luma = (frame[y, x, 0] + frame[y, x, 1] + frame[y, x, 2]) / 3 + _LUMA_OFFSET
            background_luma = (background[y, x, 0] + background[y, x, 1] + background[y, x, 2]) / 3 + _LUMA_OFFSET
            ratio = luma / background_luma
            ratios[y, x] = ratio
            background_lumas[y, x] = background_luma
            if is_changed[y, x] and MIN_SHADOW_RATIO < ratio < 1:
                error = 0.0
                for channel in range(3):
                    expected = ratio * (background[y, x, channel] + _LUMA_OFFSET) - _LUMA_OFFSET
                    error = max(error, abs(frame[y, x, channel] - expected))
                is_darkened[y, x] = error < MAX_CHROMA_ERROR + MAX_RELATIVE_CHROMA_ERROR * luma
    return ratios, background_lumas, is_darkened


@kernel
def _count_texture_votes(segments: np.ndarray, segment_count: int, ratios: np.ndarray, lumas: np.ndarray) -> np.ndarray:
    """Count each segment's pixels where the background has a gradient, and those where the frame has the same one.

    `segments` is (y, x) int32, and the others are (y, x) float32. Returns (2, segment_count) int64.
    """
    counts = np.zeros((2, segment_count), np.int64)
    for y in range(1, segments.shape[0] - 1):
        for x in range(1, segments.shape[1] - 1):
            if segments[y, x] == 0:
                continue
            gradient = np.hypot(lumas[y, x + 1] - lumas[y, x - 1], lumas[y + 1, x] - lumas[y - 1, x]) / 2
            if gradient > MIN_TEXTURE_GRADIENT:
                error = np.hypot(ratios[y, x + 1] - ratios[y, x - 1], ratios[y + 1, x] - ratios[y - 1, x]) / 2
                counts[0, segments[y, x]] += 1
                counts[1, segments[y, x]] += error / ratios[y, x] < MAX_TEXTURE_ERROR * gradient / lumas[y, x]
    return counts


@kernel
def _count_enclosing_rays(is_object: np.ndarray, is_changed: np.ndarray) -> np.ndarray:
    """Count the directions, of 8, in which a ray from each pixel reaches `is_object` without leaving `is_changed`.

    Both are (y, x) bool. Returns (y, x) uint8. A ray that leaves the frame counts as a miss.
    """
    height, width = is_object.shape
    counts = np.zeros((height, width), np.uint8)
    for step in (1, -1):
        hits = np.zeros((height + 2, width + 2), np.uint8)  # a bit for each of the four directions of this scan
        for row in range(height):
            y = row if step > 0 else height - 1 - row
            for column in range(width):
                x = column if step > 0 else width - 1 - column
                if is_object[y, x]:
                    hits[row + 1, column + 1] = 15
                elif is_changed[y, x]:
                    bits = hits[row + 1, column] & 1 | hits[row, column] & 2
                    bits |= hits[row, column + 1] & 4 | hits[row, column + 2] & 8
                    hits[row + 1, column + 1] = bits
                    counts[y, x] += (bits & 1) + (bits >> 1 & 1) + (bits >> 2 & 1) + (bits >> 3)
    return counts


@kernel
def _measure_row_runs(mask: np.ndarray) -> np.ndarray:
    """Return the length of the horizontal run at each pixel of the (y, x) bool `mask`, as (y, x) int32."""
    lengths = np.zeros(mask.shape, np.int32)
    for y in range(mask.shape[0]):
        start = 0
        for x in range(mask.shape[1] + 1):
            if x == mask.shape[1] or not mask[y, x]:
                for index in range(start, x):
                    lengths[y, index] = x - start
                start = x + 1
    return lengths
