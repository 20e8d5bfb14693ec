"""Mean-shift segmentation (Comaniciu and Meer, "Mean shift: a robust approach toward feature space analysis")."""

from typing import NamedTuple

import numpy as np

from streamseg.compute.jit import inline, kernel
from streamseg.graph.union_find import find_root, label_sets, merge_sets

MAX_ITERATIONS = 5
# Windows are padded to a multiple of this length; a scalar remainder loop would cost as much as the vectorized one.
_WINDOW_ALIGNMENT = 32
_PADDING_COLOR = 1000  # further from every real color than any bandwidth


class MeanShiftParameters(NamedTuple):
    """The bandwidths of mean shift, and the minimum size of a region."""

    spatial_radius: int  # pixels
    color_radius: int  # 8-bit levels
    min_size: int  # pixels


def segment_mean_shift(image: np.ndarray, parameters: MeanShiftParameters) -> np.ndarray:
    """Return connected regions of a uint8 (height, width, 3) image, as int32 labels from 0 by first appearance."""
    modes = find_modes(image, parameters.spatial_radius, parameters.color_radius)
    labels = _group_modes(modes, parameters.spatial_radius, parameters.color_radius)
    return _merge_small_regions(labels, modes, parameters.min_size)


def find_modes(image: np.ndarray, radius: int, color_radius: int, max_iterations: int = MAX_ITERATIONS) -> np.ndarray:
    """Find the mode to which each pixel converges in the joint domain of color and position.

    Each iteration moves a point to the rounded mean of the pixels in its window. A point has converged after a shift
    whose L1 norm is at most 1.

    Parameters
    ----------
    image : uint8 (height, width, 3)
    radius, color_radius
        The window is a square of `radius` in space, and a ball of `color_radius` in color.

    Returns
    -------
    int16 (height, width, 5)
        Three color channels, then y and x.
    """
    side = 2 * radius + 1
    length = -(-side * side // _WINDOW_ALIGNMENT) * _WINDOW_ALIGNMENT
    padding = [(0, 0), (radius, radius + length // side - side + 1), (radius, radius)]
    planes = np.pad(image.transpose(2, 0, 1).astype(np.int16, order="C"), padding, constant_values=_PADDING_COLOR)
    rows, columns = np.divmod(np.arange(length, dtype=np.int32), side)
    window = np.stack([rows - radius, columns - radius, np.where(rows < side, color_radius**2, -1)], dtype=np.int32)
    modes = np.empty((*image.shape[:2], 5), np.int16)
    _run_mean_shift(planes, window, radius, max_iterations, modes)
    return modes


@kernel
def _run_mean_shift(planes: np.ndarray, window: np.ndarray, radius: int, n_iterations: int, modes: np.ndarray) -> None:
    """Fill `modes` from the padded int16 (3, y, x) `planes`.

    `window` is int32 (3, length): each element's dy, dx and maximum squared color distance, which is −1 for padding.
    """
    height, width, _ = modes.shape
    side = 2 * radius + 1
    max_shift = radius * n_iterations
    # Each reachable column has a copy of the strip around it in a ring buffer, so that any window is contiguous.
    n_strips = 1
    while n_strips <= 2 * max_shift:
        n_strips *= 2
    strips = np.empty((n_strips, 3, planes.shape[1] * side), np.int16)
    points = np.empty((height, 5), np.int32)
    active = np.empty(height, np.int32)
    for x in range(-max_shift, width):
        if x + max_shift < width:
            _copy_strip(planes, x + max_shift, side, strips[(x + max_shift) % n_strips])
        if x < 0:
            continue
        for y in range(height):
            for channel in range(3):
                points[y, channel] = planes[channel, y + radius, x + radius]
            points[y, 3], points[y, 4] = y, x
            active[y] = y
        # A whole column iterates together: one point's iterations depend on each other, but different points pipeline.
        n_active = height
        for _ in range(n_iterations):
            n_active = _shift_points(points, active[:n_active], strips, window, side)
        for y in range(height):
            for channel in range(5):
                modes[y, x, channel] = points[y, channel]


@inline
def _copy_strip(planes: np.ndarray, x: int, side: int, strip: np.ndarray) -> None:
    for channel in range(3):
        for y in range(planes.shape[1]):
            for offset in range(side):
                strip[channel, np.uint64(y * side + offset)] = planes[channel, y, np.uint64(x + offset)]


@kernel
def _shift_points(points: np.ndarray, active: np.ndarray, strips: np.ndarray, window: np.ndarray, side: int) -> int:
    """Shift the int32 (n, 5) `points[active]` once. Compact the unconverged in `active`, and return their count."""
    # The inner loop vectorizes only with 32-bit sums and unsigned indices, hence the casts.
    i32 = np.int32
    n_active = 0
    for position in range(len(active)):
        point = np.uint64(active[position])
        strip = np.uint64(points[point, 4] & (len(strips) - 1))
        start = points[point, 3] * side
        u, v, w = points[point, 0], points[point, 1], points[point, 2]
        count = sum_u = sum_v = sum_w = sum_y = sum_x = i32(0)
        for index in range(window.shape[1]):
            i = np.uint64(start + index)
            du, dv, dw = i32(strips[strip, 0, i] - u), i32(strips[strip, 1, i] - v), i32(strips[strip, 2, i] - w)
            mask = i32(-i32(i32(du * du + dv * dv + dw * dw) <= window[2, index]))
            count = i32(count - mask)
            sum_u, sum_v, sum_w = i32(sum_u + (du & mask)), i32(sum_v + (dv & mask)), i32(sum_w + (dw & mask))
            sum_y, sum_x = i32(sum_y + (window[0, index] & mask)), i32(sum_x + (window[1, index] & mask))
        distance = 0
        for channel, total in enumerate((sum_u, sum_v, sum_w, sum_y, sum_x)):
            shift = _round_quotient(total, count)
            points[point, channel] += shift
            distance += abs(int(shift))
        active[n_active] = point
        n_active += distance > 1
    return n_active


@inline
def _round_quotient(total: np.int32, count: np.int32) -> np.int32:
    return np.int32(np.floor(np.float32(total) / np.float32(count if count else 1) + np.float32(0.5)))


@kernel
def _group_modes(modes: np.ndarray, radius: int, color_radius: int) -> np.ndarray:
    """Return int32 (height, width) labels that connect adjacent pixels whose `modes` are close in space and color."""
    height, width, _ = modes.shape
    flat = modes.reshape(-1, 5)
    parents = np.arange(height * width)
    for y in range(height):
        for x in range(width):
            pixel = y * width + x
            for neighbor, exists in ((pixel - 1, x > 0), (pixel - width, y > 0)):
                if exists:
                    squared_distance = 0
                    for channel in range(3):
                        squared_distance += (flat[pixel, channel] - flat[neighbor, channel]) ** 2
                    offset = max(abs(flat[pixel, 3] - flat[neighbor, 3]), abs(flat[pixel, 4] - flat[neighbor, 4]))
                    if 4 * squared_distance <= color_radius * color_radius and offset <= radius:
                        merge_sets(parents, pixel, neighbor)
    return label_sets(parents).reshape(height, width)


@kernel
def _merge_small_regions(labels: np.ndarray, modes: np.ndarray, min_size: int) -> np.ndarray:
    """Merge each region below `min_size` into its neighbor of the nearest color, repeatedly. Return int32 labels."""
    height, width = labels.shape
    n_regions = labels.max() + 1
    sums = np.zeros((n_regions, 4))  # three color channels, and the size
    pairs = np.empty((2 * height * width, 2), np.int32)
    n_pairs = 0
    for y in range(height):
        for x in range(width):
            label = labels[y, x]
            sums[label, 3] += 1
            for channel in range(3):
                sums[label, channel] += modes[y, x, channel]
            for neighbor in (labels[y, max(x - 1, 0)], labels[max(y - 1, 0), x]):
                pairs[n_pairs, 0], pairs[n_pairs, 1] = label, neighbor
                n_pairs += label != neighbor
    parents = np.arange(n_regions)
    while n_pairs:
        nearest = np.full(n_regions, -1)
        min_distances = np.full(n_regions, np.inf)
        n_remaining = 0
        for pair in range(n_pairs):
            a, b = find_root(parents, pairs[pair, 0]), find_root(parents, pairs[pair, 1])
            if a == b or min(sums[a, 3], sums[b, 3]) >= min_size:
                continue
            pairs[n_remaining, 0], pairs[n_remaining, 1] = a, b
            n_remaining += 1
            distance = 0.0
            for channel in range(3):
                distance += (sums[a, channel] / sums[a, 3] - sums[b, channel] / sums[b, 3]) ** 2
            for region, other in ((a, b), (b, a)):
                if sums[region, 3] < min_size and distance < min_distances[region]:
                    nearest[region] = other
                    min_distances[region] = distance
        n_pairs = n_remaining
        for small_region in np.flatnonzero(nearest >= 0):
            a, b = find_root(parents, int(small_region)), find_root(parents, nearest[small_region])
            if a != b and sums[a, 3] < min_size:
                merge_sets(parents, a, b)
                for channel in range(4):
                    sums[min(a, b), channel] += sums[max(a, b), channel]
    return label_sets(parents)[labels.ravel()].reshape(height, width)
