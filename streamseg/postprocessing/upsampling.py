"""Joint bilateral upsampling of labels from the working size to the full resolution."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from streamseg.compute.jit import inline, kernel
from streamseg.compute.prefetch import prefetch_element
from streamseg.compute.simd import absolute, convert, load, make_shuffle, maximum, select, store
from streamseg.compute.sparse import MASK_PADDING, find_nonzero, find_runs
from streamseg.postprocessing.labels import LabeledImage
from streamseg.postprocessing.missing_labels import restore_missing_labels

_COLOR_TOLERANCE = 24  # below this L1 distance in RGB, a vote depends mainly on the spatial distance

# A block of 4 × 4 pixels is one vector, in raster order.
_BLOCK_SIDE = 4
_LANE_YS, _LANE_XS = np.divmod(np.arange(_BLOCK_SIDE**2), _BLOCK_SIDE)
_BLOCK_XS = np.arange(_BLOCK_SIDE, dtype=np.int32)
_repeat_along_x = make_shuffle(_LANE_YS)
_repeat_along_y = make_shuffle(_LANE_XS)
_join_halves = make_shuffle([*range(8), *range(12, 16), *range(8, 12)])  # bytes 0 to 7 and 4 to 11 of a block's row
_join_rows = make_shuffle(range(32))
_take_red, _take_green, _take_blue = (make_shuffle(16 * _LANE_YS + 3 * _LANE_XS + channel) for channel in range(3))


class _Intervals(NamedTuple):
    """The division of an axis into intervals, of which number i lies between the source pixels i − 1 and i."""

    starts: np.ndarray  # int64 (source length + 2,): each interval's first target pixel
    fractions: np.ndarray  # float32: each target pixel's position in its interval


def upsample_labels(small: LabeledImage, full: LabeledImage) -> None:
    """Fill `full.labels` from `small.labels`, with boundaries on the edges of `full.image`. All labels are kept."""
    interpolate_labels(small, full, np.ones(small.labels.shape, bool))
    if small.labels.shape != full.labels.shape:
        restore_missing_labels(small.labels, full.labels, np.ones(small.labels.max() + 1, bool))


def interpolate_labels(small: LabeledImage, full: LabeledImage, is_changed: np.ndarray) -> None:
    """Write `full.labels` at least around the pixels of `small` at which bool `is_changed` is set."""
    height, width = full.labels.shape
    if small.labels.shape == (height, width):
        full.labels[:] = small.labels
        return
    padded = full
    if min(height, width) < _BLOCK_SIDE:
        padding = ((0, _BLOCK_SIDE), (0, _BLOCK_SIDE))
        padded = LabeledImage(np.pad(full.labels, padding), np.pad(full.image, (*padding, (0, 0))))
    ys, xs = map(_compute_intervals, small.labels.shape, (height, width), strict=True)
    small_image, full_image = map(np.ascontiguousarray, (small.image, padded.image))
    _fill_intervals(small.labels, is_changed, small_image, full_image, ys, xs, padded.labels)
    if padded is not full:
        full.labels[:] = padded.labels[:height, :width]


@lru_cache(16)
def _compute_intervals(source_length: int, target_length: int) -> _Intervals:
    positions = (np.arange(target_length + _BLOCK_SIDE) + 0.5) * source_length / target_length + 0.5
    starts = np.searchsorted(positions[:target_length], np.arange(source_length + 2))
    return _Intervals(starts, (positions % 1).astype(np.float32))


@kernel
def _fill_intervals(
    labels: np.ndarray,
    is_changed: np.ndarray,
    small: np.ndarray,
    full: np.ndarray,
    ys: _Intervals,
    xs: _Intervals,
    output: np.ndarray,
) -> None:
    """Give each pixel of unsigned `output` the weighted mode of the four nearest `labels`, if one has changed.

    `small` and `full` are the uint8 RGB images of `labels` and `output`. They are read only where those labels differ.
    """
    height, width = labels.shape
    full_height, full_width = output.shape
    is_written = np.empty(width + 1, np.uint8)
    mask = np.empty(width + 1 + MASK_PADDING, np.uint8)
    columns = np.empty(width + 1 + MASK_PADDING, np.uint32)
    uniform_labels = np.empty(full_width, output.dtype)
    block = np.empty(_BLOCK_SIDE * _BLOCK_SIDE, np.uint32)
    for row in range(height + 1):
        top, bottom = max(row - 1, 0), min(row, height - 1)
        first_y, stop_y = ys.starts[row], ys.starts[row + 1]
        run_count = find_runs(labels[top], mask, columns)
        columns[run_count] = width + 1
        for run in range(run_count):
            label = labels[top, columns[run]]
            for pixel in range(np.uint64(xs.starts[columns[run]]), np.uint64(xs.starts[columns[run + 1]])):
                uniform_labels[pixel] = label
        _mark_changed_intervals(is_changed[top], is_changed[bottom], is_written)
        for run in range(1 - is_written[0], find_runs(is_written, mask, columns), 2):
            first_x, stop_x = xs.starts[columns[run]], xs.starts[columns[run + 1]]
            for y in range(first_y, stop_y):
                for pixel in range(np.uint64(first_x), np.uint64(stop_x)):
                    output[np.uint64(y), pixel] = uniform_labels[pixel]
        _mark_mixed_intervals(labels[top], labels[bottom], is_written, mask)
        for index in range(find_nonzero(mask, width + 1, columns)):
            column = np.int64(columns[index])
            corners = (top, bottom, max(column - 1, 0), min(column, width - 1))
            first_x, stop_x = xs.starts[column], xs.starts[column + 1]
            for next_y in range(stop_y, 2 * stop_y - first_y):  # most boundaries continue in the next interval
                prefetch_element(full, 3 * (next_y * full_width + first_x))
            y = first_y
            while y < stop_y:
                x = first_x
                while x < stop_x:
                    block_y, block_x = min(y, full_height - _BLOCK_SIDE), min(x, full_width - _BLOCK_SIDE)
                    dy, dx = load(ys.fractions, block_y, _BLOCK_SIDE), load(xs.fractions, block_x, _BLOCK_SIDE)
                    store(block, 0, _select_labels(labels, small, corners, _load_block(full, block_y, block_x), dy, dx))
                    _store_block(block, block_y, block_x, (first_y, stop_y, first_x, stop_x), output)
                    x += _BLOCK_SIDE
                y += _BLOCK_SIDE


@inline
def _mark_changed_intervals(top: np.ndarray, bottom: np.ndarray, mask: np.ndarray) -> None:
    """Set `mask` for each interval between two bool rows that has a true corner."""
    last = len(top) - 1
    for x in range(last):
        mask[x + 1] = top[x] | top[x + 1] | bottom[x] | bottom[x + 1]
    mask[0] = top[0] | bottom[0]
    mask[last + 1] = top[last] | bottom[last]


@inline
def _mark_mixed_intervals(top: np.ndarray, bottom: np.ndarray, is_selected: np.ndarray, mask: np.ndarray) -> None:
    """Set `mask` for each selected interval between two rows of labels whose four corners are not all equal."""
    last = len(top) - 1
    for x in range(last):
        mask[x + 1] = ((top[x] != top[x + 1]) | (top[x] != bottom[x]) | (top[x] != bottom[x + 1])) & is_selected[x + 1]
    mask[0] = (top[0] != bottom[0]) & is_selected[0]
    mask[last + 1] = (top[last] != bottom[last]) & is_selected[last + 1]


@inline
def _load_block(image: np.ndarray, y: int, x: int) -> Any:
    """Return the red, green and blue of the block at (`y`, `x`), as int16 vectors."""
    stride = 3 * image.shape[1]
    start = y * stride + 3 * x
    upper = _join_rows(_load_block_row(image, start), _load_block_row(image, start + stride))
    lower = _join_rows(_load_block_row(image, start + 2 * stride), _load_block_row(image, start + 3 * stride))
    red, green, blue = _take_red(upper, lower), _take_green(upper, lower), _take_blue(upper, lower)
    return convert(red, np.int16), convert(green, np.int16), convert(blue, np.int16)


@inline
def _load_block_row(image: np.ndarray, start: int) -> Any:
    """Return 16 lanes that begin with the 12 bytes from `start`. A single load could pass the end of `image`."""
    return _join_halves(load(image, start, 8), load(image, start + 4, 8))


@inline
def _store_block(block: np.ndarray, y: int, x: int, bounds: tuple[int, ...], output: np.ndarray) -> None:
    """Copy the part of the `block` at (`y`, `x`) that is within `bounds` to `output`."""
    first_y, stop_y, first_x, stop_x = bounds
    xs = load(_BLOCK_XS, 0, _BLOCK_SIDE) + x
    is_inside = (xs >= first_x) & (xs < stop_x)
    for row in range(_BLOCK_SIDE):
        if first_y <= y + row < stop_y:
            start = (y + row) * output.shape[1] + x
            labels = load(block, row * _BLOCK_SIDE, _BLOCK_SIDE)
            store(output, start, select(is_inside, convert(labels, output.dtype), load(output, start, _BLOCK_SIDE)))


@inline
def _select_labels(
    labels: np.ndarray, image: np.ndarray, corners: tuple[int, ...], colors: Any, ys: Any, xs: Any
) -> Any:
    """Return the weighted mode of the four `labels` at `corners`, for a block of `colors` at fractions `ys`, `xs`."""
    top, bottom, left, right = (
        np.uint64(corners[0]),
        np.uint64(corners[1]),
        np.uint64(corners[2]),
        np.uint64(corners[3]),
    )
    a, b, c, d = labels[top, left], labels[top, right], labels[bottom, left], labels[bottom, right]
    dy, dx = _repeat_along_x(ys, ys), _repeat_along_y(xs, xs)
    top_weight, left_weight = dy * -1 + 1, dx * -1 + 1
    weight_a = _compute_weight(image, top, left, colors, top_weight * left_weight)
    weight_b = _compute_weight(image, top, right, colors, top_weight * dx)
    weight_c = _compute_weight(image, bottom, left, colors, dy * left_weight)
    weight_d = _compute_weight(image, bottom, right, colors, dy * dx)
    votes_a = weight_a + weight_b * (a == b) + weight_c * (a == c) + weight_d * (a == d)
    votes_b = weight_b + weight_c * (b == c) + weight_d * (b == d)
    votes_c = weight_c + weight_d * (c == d)
    is_upper = maximum(votes_a, votes_b) >= maximum(votes_c, weight_d)
    return select(is_upper, select(votes_a >= votes_b, a, b), select(votes_c >= weight_d, c, d))


@inline
def _compute_weight(image: np.ndarray, y: int, x: int, colors: Any, bilinear_weight: Any) -> Any:
    red, green, blue = colors
    distance = absolute(red - image[y, x, 0]) + absolute(green - image[y, x, 1]) + absolute(blue - image[y, x, 2])
    divisor = convert(distance + _COLOR_TOLERANCE, np.float32)
    return (bilinear_weight + 0.3) / (divisor * divisor)
