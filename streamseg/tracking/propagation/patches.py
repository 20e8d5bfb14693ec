"""An object's soft mask on a crop of one pyramid level, and its rasterization to full-size labels."""

import math
from typing import NamedTuple

import numpy as np

from streamseg.compute.jit import inline, kernel

MAX_OBJECT_CELLS = 9000  # an object is processed on the finest pyramid level at which it has no more cells
MAX_PATCH_CELLS = 60_000  # likewise for the bounding box, which matters for thin or scattered objects


class Patch(NamedTuple):
    """A soft mask on a crop. Cell (i, j) is centered on pixel ((top + i) << level, (left + j) << level)."""

    values: np.ndarray  # float32 (y, x), from -1 (background) to 1 (object); -1 outside the crop
    level: int
    top: int
    left: int


def choose_level(area: float, box_area: float) -> int:
    """Choose the pyramid level for an object from its `area` and its bounding box's `box_area`, in pixels."""
    return math.ceil(math.log(max(area / MAX_OBJECT_CELLS, box_area / MAX_PATCH_CELLS, 1), 4))


def make_patch(mask: np.ndarray, top: int, left: int) -> Patch:
    """Convert the boolean crop `mask`, whose corner is pixel (`top`, `left`), to a patch of level 0."""
    return Patch(np.where(mask, np.float32(1), np.float32(-1)), 0, int(top), int(left))


def resample_patches(patches: list[Patch], weights: list[float], level: int) -> Patch:
    """Compute the weighted sum of `patches` at `level`, on a crop that covers them all."""
    top = min((patch.top << patch.level) >> level for patch in patches)
    left = min((patch.left << patch.level) >> level for patch in patches)
    bottom = max(((patch.top + patch.values.shape[0] - 1) << patch.level) >> level for patch in patches)
    right = max(((patch.left + patch.values.shape[1] - 1) << patch.level) >> level for patch in patches)
    total = Patch(np.zeros((bottom - top + 1, right - left + 1), np.float32), level, top, left)
    for patch, weight in zip(patches, weights, strict=True):
        _add_resampled(*total, *patch, weight)
    return total


@inline
def sample_nearest(values: np.ndarray, y: int, x: int) -> float:
    """Return the float32 `values` (y, x) at the integer coordinates (`y`, `x`), or -1 if they are out of bounds."""
    if 0 <= y < values.shape[0] and 0 <= x < values.shape[1]:
        return values[y, x]
    return np.float32(-1)  # type: ignore[return-value]


@inline
def sample_bilinear(values: np.ndarray, y: float, x: float) -> float:
    """Interpolate the float32 `values` (y, x) at the fractional coordinates (`y`, `x`), with -1 out of bounds."""
    row = math.floor(y)
    column = math.floor(x)
    upper = sample_nearest(values, row, column)
    upper += (x - column) * (sample_nearest(values, row, column + 1) - upper)
    lower = sample_nearest(values, row + 1, column)
    lower += (x - column) * (sample_nearest(values, row + 1, column + 1) - lower)
    return upper + (y - row) * (lower - upper)


@inline
def clamp_index(index: int, size: int) -> int:
    """Clamp `index` to the range from 0 to `size - 1`."""
    return min(max(index, 0), size - 1)


@inline
def compute_color_distance(image: np.ndarray, y: int, x: int, other: np.ndarray, other_y: int, other_x: int) -> int:
    """Compute the L1 distance between a pixel of `image` and one of `other`, with chroma weighted by 2.

    Both images are uint8 YCrCb (y, x, 3).
    """
    distance = abs(np.int64(image[y, x, 0]) - np.int64(other[other_y, other_x, 0]))
    for channel in (1, 2):
        distance += 2 * abs(np.int64(image[y, x, channel]) - np.int64(other[other_y, other_x, channel]))
    return distance  # type: ignore[return-value]


@kernel
def measure_patch(values: np.ndarray, level: int, top: int, left: int) -> tuple[int, float, float, int, int, int, int]:
    """Compute the area, centroid (y, x) and box of the positive cells of the float32 `values` (y, x).

    All are in pixels. The box is top, left, and exclusive bottom and right.
    """
    count = sum_y = sum_x = max_y = max_x = 0
    min_y, min_x = values.shape
    for y in range(values.shape[0]):
        for x in range(values.shape[1]):
            if values[y, x] > 0:
                count += 1
                sum_y += y
                sum_x += x
                min_y = min(min_y, y)
                min_x = min(min_x, x)
                max_y = y
                max_x = max(max_x, x)
    step = 1 << level
    return (
        count * step * step,
        (top + sum_y / max(count, 1)) * step,
        (left + sum_x / max(count, 1)) * step,
        (top + min_y) * step,
        (left + min_x) * step,
        (top + max_y + 1) * step,
        (left + max_x + 1) * step,
    )


@kernel
def count_region_pixels(
    values: np.ndarray, level: int, top: int, left: int, regions: np.ndarray, region_count: int
) -> np.ndarray:
    """Count the pixels of each region that the positive cells of the float32 `values` (y, x) cover.

    `regions` is the full-size int32 image (y, x) of region indices. Returns float64 (`region_count`).
    """
    counts = np.zeros(region_count)
    for y in range(values.shape[0]):
        for x in range(values.shape[1]):
            if values[y, x] > 0:
                counts[regions[(top + y) << level, (left + x) << level]] += 1 << 2 * level
    return counts


@kernel
def rasterize_patch(
    values: np.ndarray,
    level: int,
    top: int,
    left: int,
    image: np.ndarray,
    object_id: int,
    labels: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Write `object_id` to the uint32 `labels` (y, x) wherever the upsampled patch exceeds the float32 `scores`.

    `values` is the float32 patch (y, x).
    Upsampling is joint bilateral, guided by the full-size uint8 `image` (y, x, 3), or bilinear if that is empty.
    """
    height, width = labels.shape
    step = 1 << level
    last_row = ((height - 1) >> level) - top
    last_column = ((width - 1) >> level) - left
    for row in range(values.shape[0]):
        next_row = min(row + 1, last_row)
        for column in range(values.shape[1]):
            next_column = min(column + 1, last_column)
            corners = ((row, column), (row, next_column), (next_row, column), (next_row, next_column))
            positive_count = 0
            for corner in corners:
                positive_count += sample_nearest(values, corner[0], corner[1]) > 0
            if positive_count == 0:
                continue
            first_y = (top + row) << level
            first_x = (left + column) << level
            for y in range(first_y, min(first_y + step, height)):
                for x in range(first_x, min(first_x + step, width)):
                    score = np.float64(values[row, column])
                    if positive_count < 4:
                        total = total_weight = 0.0
                        for index in range(4):
                            corner_y, corner_x = corners[index]
                            weight = float(y - first_y if index >> 1 else first_y + step - y)
                            weight *= x - first_x if index & 1 else first_x + step - x
                            if image.size:
                                source_y = min((top + corner_y) << level, height - 1)
                                source_x = min((left + corner_x) << level, width - 1)
                                weight /= 16 + compute_color_distance(image, y, x, image, source_y, source_x)
                            total += weight * sample_nearest(values, corner_y, corner_x)
                            total_weight += weight
                        score = np.float64(total / total_weight)
                    if score > scores[y, x]:
                        scores[y, x] = score
                        labels[y, x] = object_id


@kernel
def _add_resampled(
    total: np.ndarray,
    level: int,
    top: int,
    left: int,
    values: np.ndarray,
    source_level: int,
    source_top: int,
    source_left: int,
    weight: float,
) -> None:
    """Add `weight` times the resampled patch `values` to the patch `total`; both are float32 (y, x)."""
    scale = 2.0 ** (level - source_level)
    for y in range(total.shape[0]):
        for x in range(total.shape[1]):
            source_y = (top + y) * scale - source_top
            total[y, x] += weight * sample_bilinear(values, source_y, (left + x) * scale - source_left)
