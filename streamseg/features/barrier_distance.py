"""The minimum barrier distance from each pixel to the frame's border, as a measure of saliency.

It is approximated by raster scans (Zhang, Sclaroff, Lin, Shen, Price and Měch, 2015).
"""

import numpy as np

from streamseg.compute.jit import kernel
from streamseg.compute.simd import load, maximum, minimum, select, store

_LANES = 8  # a pixel's vector: three channels of color, two of flow, and padding
_UNREACHED = 1 << 14  # exceeds every range


@kernel
def compute_barrier_distances(lab: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Compute the smallest range (maximum − minimum) of each channel on any path from the border.

    Parameters
    ----------
    lab : uint8 (height, width, 3)
    flow : int16 (2, height, width)

    Returns
    -------
    float32 (height, width, 2)
        The distances, combined over the color channels and over the flow components.
    """
    height, width, _ = lab.shape
    values = np.empty((height, width, _LANES), np.int16)
    highs = np.empty((height, width, _LANES), np.int16)
    lows = np.empty((height, width, _LANES), np.int16)
    for y in range(height):
        for x in range(width):
            for lane in range(_LANES):
                values[y, x, lane] = lab[y, x, lane] if lane < 3 else flow[lane - 3, y, x] if lane < 5 else 0
    for y in range(height):
        for x in range(width):
            start = (y * width + x) * _LANES
            value = load(values, start, _LANES)
            store(lows, start, value)
            store(highs, start, maximum(value, _UNREACHED) if 0 < y < height - 1 and 0 < x < width - 1 else value)
    for step in (1, -1, 1):
        for row in range(1, height - 1):
            for column in range(1, width - 1):
                pixel = row * width + column
                start = (pixel if step > 0 else height * width - 1 - pixel) * _LANES
                value = load(values, start, _LANES)
                high = load(highs, start, _LANES)
                low = load(lows, start, _LANES)
                for neighbor in (start - step * width * _LANES, start - step * _LANES):
                    new_high = maximum(load(highs, neighbor, _LANES), value)
                    new_low = minimum(load(lows, neighbor, _LANES), value)
                    is_lower = new_high - new_low < high - low
                    high = select(is_lower, new_high, high)
                    low = select(is_lower, new_low, low)
                store(highs, start, high)
                store(lows, start, low)
    for start in range(0, values.size, _LANES):
        store(values, start, load(highs, start, _LANES) - load(lows, start, _LANES))
    distances = np.empty((height, width, 2), np.float32)
    for y in range(height):
        for x in range(width):
            distances[y, x, 0] = values[y, x, 0] + 3 * (values[y, x, 1] + values[y, x, 2])
            distances[y, x, 1] = 16 * np.sqrt(np.float32(values[y, x, 3] + values[y, x, 4]))
    return distances
