"""Filters on float32 crops (y, x), as kernels: an OpenCV call for each would dominate the time for small objects."""

import numpy as np

from streamseg.compute.jit import inline, kernel
from streamseg.tracking.propagation.patches import clamp_index, compute_color_distance

HISTOGRAM_SIZE = 16**3
_DIRECTIONS = ((0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1))


@kernel
def apply_box_filter(source: np.ndarray, radius: int, output: np.ndarray) -> None:
    """Write the mean of `source` over a square window of `radius`, with replicated borders, to `output`.

    Both are float32 (y, x), and must not overlap in memory.
    """
    height, width = source.shape
    sums = np.zeros(width, np.float32)
    scale = np.float32(1 / (2 * radius + 1) ** 2)
    for y in range(-radius - 1, radius):
        row = source[clamp_index(y, height)]
        for x in range(width):
            sums[x] += row[x]
    for y in range(height):
        added = source[min(y + radius, height - 1)]
        removed = source[max(y - radius - 1, 0)]
        for x in range(width):
            sums[x] += added[x] - removed[x]
        total = np.float32(0)
        for x in range(-radius - 1, radius):
            total += sums[clamp_index(x, width)]
        for x in range(width):
            total += sums[min(x + radius, width - 1)] - sums[max(x - radius - 1, 0)]
            output[y, x] = total * scale


@kernel
def compute_conductances(image: np.ndarray, top: int, left: int, height: int, width: int) -> np.ndarray:
    """Compute the edge weights of a crop of the uint8 `image` (y, x, 3), as float32 (2, `height`, `width`).

    Plane 0 connects each cell to the one above, and plane 1 to the one on its left. A weight decreases with the color
    distance.
    """
    conductances = np.empty((2, height, width), np.float32)
    for y in range(top, top + height):
        for x in range(left, left + width):
            vertical = compute_color_distance(image, y, x, image, max(y - 1, 0), x)
            horizontal = compute_color_distance(image, y, x, image, y, max(x - 1, 0))
            conductances[0, y - top, x - left] = np.float32(480) / np.float32(512 + vertical * vertical)
            conductances[1, y - top, x - left] = np.float32(480) / np.float32(512 + horizontal * horizontal)
    return conductances


@kernel
def apply_edge_aware_blur(source: np.ndarray, conductances: np.ndarray, strength: float, output: np.ndarray) -> None:
    """Apply the recursive domain transform filter (Gastal and Oliveira 2011) to `source`, and write `output`.

    Both are float32 (y, x). The float32 `conductances` (2, y, x) are scaled by `strength`.
    """
    height, width = source.shape
    gain = np.float32(strength)
    for y in range(height):
        value = source[y, 0]
        for x in range(width):
            factor = gain * conductances[1, y, x]
            value = (source[y, x] - factor * source[y, x]) + factor * value
            output[y, x] = value
        for x in range(width - 2, -1, -1):
            factor = gain * conductances[1, y, x + 1]
            value = (output[y, x] - factor * output[y, x]) + factor * value
            output[y, x] = value
    for y in range(1, height):
        _blend_row(output[y], output[y - 1], conductances[0, y], gain)
    for y in range(height - 2, -1, -1):
        _blend_row(output[y], output[y + 1], conductances[0, y + 1], gain)


@inline
def _blend_row(row: np.ndarray, neighbor: np.ndarray, conductances: np.ndarray, gain: float) -> None:
    for x in range(len(row)):
        row[x] += gain * conductances[x] * (neighbor[x] - row[x])


@kernel
def vote_by_similarity(
    queries: np.ndarray,
    references: np.ndarray,
    values: np.ndarray,
    radii: tuple[int, int],
    votes: np.ndarray,
    support: np.ndarray,
) -> None:
    """Average `values` at 8 offsets for each of `radii`, weighted by the similarity of `queries` to `references`.

    `queries` and `references` are float32 (3, y, x), in units of the kernel's bandwidth. `votes` receives the mean, and
    `support` the fourth root of the mean weight. Both are float32 (y, x), as is `values`.
    """
    height, width = values.shape
    one = np.float32(1)
    for y in range(height):
        totals = np.zeros(width, np.float32)
        weights = np.zeros(width, np.float32)
        for radius in radii:
            for step_y, step_x in _DIRECTIONS:
                row = y + radius * step_y
                start = max(0, -radius * step_x)
                shifted = start + radius * step_x
                if not 0 <= row < height or start >= width:
                    continue
                for offset in range(width - radius * abs(step_x)):
                    x = np.uint64(start + offset)  # unsigned indices need no wraparound check, so the loop vectorizes
                    other = np.uint64(shifted + offset)
                    first = queries[0, y, x] - references[0, row, other]
                    second = queries[1, y, x] - references[1, row, other]
                    third = queries[2, y, x] - references[2, row, other]
                    distance = one + first * first + second * second + third * third
                    weight = one / (distance * distance)
                    totals[x] += weight * values[row, other]
                    weights[x] += weight
        for column in range(width):
            votes[y, column] = totals[column] / (weights[column] + np.float32(1e-4))
            support[y, column] = np.sqrt(np.sqrt(weights[column] / np.float32(16)))


@inline
def get_color_bin(image: np.ndarray, y: int, x: int) -> int:
    """Return the histogram bin of pixel (`y`, `x`) of the uint8 YCrCb `image` (y, x, 3)."""
    red = clamp_index((np.int64(image[y, x, 1]) - 80) // 6, 16)
    blue = clamp_index((np.int64(image[y, x, 2]) - 80) // 6, 16)
    return (np.int64(image[y, x, 0]) >> 4) * 256 + red * 16 + blue


@kernel
def fit_color_model(values: np.ndarray, top: int, left: int, image: np.ndarray) -> np.ndarray:
    """Score each color bin from -1 (background only) to 1 (object only), as float32 (HISTOGRAM_SIZE).

    `values` is a float32 patch (y, x) at (`top`, `left`) of the uint8 YCrCb `image` (y, x, 3).
    """
    padding = 256
    histograms = np.zeros((2, HISTOGRAM_SIZE + 2 * padding), np.float32)
    totals = np.full(2, 1e-3, np.float32)
    for y in range(values.shape[0]):
        for x in range(values.shape[1]):
            side = int(values[y, x] > 0)
            histograms[side, padding + get_color_bin(image, top + y, left + x)] += abs(values[y, x])
            totals[side] += abs(values[y, x])
    blurred = np.empty(HISTOGRAM_SIZE, np.float32)
    for side in range(2):
        center = histograms[side, padding:]
        for stride in (1, 16, 256):
            below = histograms[side, padding - stride :]
            above = histograms[side, padding + stride :]
            for index in range(HISTOGRAM_SIZE):
                blurred[index] = center[index] + np.float32(0.2) * (below[index] + above[index])
            for index in range(HISTOGRAM_SIZE):
                center[index] = blurred[index]
    for index in range(HISTOGRAM_SIZE):
        background = histograms[0, padding + index] / totals[0]
        foreground = histograms[1, padding + index] / totals[1]
        blurred[index] = (foreground - background) / (foreground + background + np.float32(5e-4))
    return blurred
