"""Area downsampling of a frame to the working size."""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from streamseg.compute.jit import inline, kernel
from streamseg.compute.simd import convert, load, store
from streamseg.video.sources.base import LazyImage
from streamseg.video.sources.yuv import YUV_LANES, YuvImage, interleave_rgb, load_rgb

# OpenCV has a fast path only for a factor of 2, and above 257 the sum of a column overflows uint16.
_KERNEL_FACTORS = range(3, 258)
_LANES = 64
_UNROLL_COUNT = 4  # columns


def downsample_image(image: LazyImage, size: tuple[int, int]) -> np.ndarray:
    """Resize a uint8 `image` to `size` (height, width) by area averaging. An array of that size is not copied."""
    if image.shape[:2] == size:
        return np.asarray(image)
    height, width = size
    factor, remainder = divmod(image.shape[0], height)
    if remainder or factor not in _KERNEL_FACTORS or image.shape[2:] != (3,) or image.shape[1] < max(width, _LANES):
        return cv2.resize(np.asarray(image), (width, height), interpolation=cv2.INTER_AREA)
    first_columns, weights = _compute_column_weights(image.shape[1], width, factor)
    sums = np.zeros(3 * (image.shape[1] + YUV_LANES + len(weights) // width), np.float32)
    means = np.empty(3 * height * width + 1, np.uint8)  # a pixel is stored as a vector of four lanes
    if isinstance(image, YuvImage):
        _average_yuv_blocks(image, factor, first_columns, weights, sums, means)
    else:
        rows = np.ascontiguousarray(image).reshape(len(image), -1)
        _average_rgb_blocks(rows, factor, first_columns, weights, sums, means)
    return means[:-1].reshape(height, width, 3)


@lru_cache(16)
def _compute_column_weights(source_width: int, width: int, factor: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each block's first source column, and the flat float32 weights of equally many columns from it."""
    bounds = np.arange(width + 1)[:, np.newaxis] * source_width / width
    first_columns = bounds[:-1].astype(np.int64)
    column_count = _UNROLL_COUNT * np.ceil((bounds[1:] - first_columns).max() / _UNROLL_COUNT)
    columns = first_columns + np.arange(column_count + 1)
    overlaps = np.diff(columns.clip(bounds[:-1], bounds[1:]))
    return first_columns.ravel(), (overlaps * width / source_width / factor).astype(np.float32).ravel()


@kernel
def _average_rgb_blocks(
    rows: np.ndarray, factor: int, first_columns: np.ndarray, weights: np.ndarray, sums: np.ndarray, means: np.ndarray
) -> None:
    """Average uint8 RGB `rows` (height, 3 × width) over `factor` rows and the weighted columns, into the flat `means`.

    `sums` is a float32 buffer for one padded row.
    """
    row_length = rows.shape[1]
    for y in range(len(rows) // factor):
        for index in range(0, row_length, _LANES):
            start = min(index, row_length - _LANES)
            total = convert(load(rows, factor * y * row_length + start, _LANES), np.uint16)
            for row in range(factor * y + 1, factor * (y + 1)):
                total += load(rows, row * row_length + start, _LANES)
            store(sums, start, convert(total, np.float32))
        _average_columns(sums, first_columns, weights, y, means)


@kernel
def _average_yuv_blocks(
    image: YuvImage, factor: int, first_columns: np.ndarray, weights: np.ndarray, sums: np.ndarray, means: np.ndarray
) -> None:
    """Compute `_average_rgb_blocks` of the RGB pixels of `image`, without storing them."""
    for y in range(len(image.luma) // factor):
        for x in range(0, image.width, YUV_LANES):
            red_sum, green_sum, blue_sum = load_rgb(image, factor * y, x)
            for row in range(factor * y + 1, factor * (y + 1)):
                red, green, blue = load_rgb(image, row, x)
                red_sum += red
                green_sum += green
                blue_sum += blue
            total = convert(interleave_rgb(red_sum, green_sum, blue_sum), np.uint16)
            store(sums, 3 * x, convert(total, np.float32))
        _average_columns(sums, first_columns, weights, y, means)


@inline
def _average_columns(
    sums: np.ndarray, first_columns: np.ndarray, weights: np.ndarray, y: int, means: np.ndarray
) -> None:
    width = len(first_columns)
    column_count = len(weights) // width
    for x in range(width):
        mean = _sum_columns(sums, first_columns[x], weights, x * column_count) + 0.5
        column = _UNROLL_COUNT
        while column < column_count:
            mean += _sum_columns(sums, first_columns[x] + column, weights, x * column_count + column)
            column += _UNROLL_COUNT
        store(means, 3 * (y * width + x), convert(convert(mean, np.int32), np.uint8))


@inline
def _sum_columns(sums: np.ndarray, column: int, weights: np.ndarray, start: int) -> Any:
    total = load(sums, 3 * column, 4) * weights[np.uint64(start)]
    for offset in range(1, _UNROLL_COUNT):
        total += load(sums, 3 * (column + offset), 4) * weights[np.uint64(start + offset)]
    return total
