"""Fast superpixels: Borůvka passes that merge each region with its nearest neighbor under Ward's color criterion."""

import math
from functools import reduce

import cv2
import numpy as np

from streamseg.compute.jit import inline, kernel
from streamseg.compute.simd import load, store
from streamseg.compute.sparse import MASK_PADDING, find_nonzero

CHROMA_WEIGHT = 3  # 8-bit Lab scales lightness by 2.55, but not a and b
SIZE_COST = 60.0  # added to every squared color distance, so that regions stop growing in uniform areas too
# The maximum merge cost in each pass after the first, which merges pixels. They give about 50 and 60 pixels a region.
FINE_THRESHOLDS = (2200, 4500, 5000)
COARSE_THRESHOLDS = (1000, 2000, 3000, 4000, 4000)
REFERENCE_AREA = 100_000  # pixels; the thresholds are scaled down for a smaller image
SALIENCY_UNIT = 16  # the saliency that doubles a merge cost
_CHANNEL_COUNT = 4
# A region's row of sums holds its four channels, its saliency and its size, padded to the width of a vector.
_SALIENCY = 4
_SIZE = 5
_ROW_WIDTH = 8
_COLUMN_WEIGHTS = np.array([1, CHROMA_WEIGHT, CHROMA_WEIGHT, 1, 1, 1, 0, 0], np.float32)
_OUTSIDE_DISTANCE = 1 << 28  # the squared color distance to a neighbor outside the image or the mask


def compute_superpixels(
    lab: np.ndarray,
    thresholds: tuple[float, ...] = FINE_THRESHOLDS,
    guides: tuple[np.ndarray, ...] | None = None,
    mask: np.ndarray | None = None,
) -> np.ndarray:
    """Oversegment an image into 4-connected regions of similar color.

    Parameters
    ----------
    lab : uint8 (height, width, 3)
        An image of less than REFERENCE_AREA gets smaller superpixels, because its objects have fewer pixels.
    thresholds
        The maximum merge cost in each pass.
    guides : two uint8 (height, width) arrays, optional
        A fourth color channel, and a saliency map. Superpixels are smaller where the saliency is high.
    mask : bool (height, width), optional
        The pixels to segment, at least one. The others get the label -1.

    Returns
    -------
    int32 (height, width)
        Labels from 0, in raster order of first appearance.
    """
    scale = min(1.0, lab.shape[0] * lab.shape[1] / REFERENCE_AREA) ** 0.5
    scaled_thresholds = np.array(thresholds, np.float32) * np.float32(scale)
    extra_channel, saliency = guides or (np.zeros(lab.shape[:2], np.uint8),) * 2
    if mask is None:
        return _run_passes(lab, extra_channel, saliency, np.ones(lab.shape[:2], bool), scaled_thresholds)
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    window = np.s_[top : top + height, left : left + width]
    labels = np.full(mask.shape, -1, np.int32)
    labels[window] = _run_passes(lab[window], extra_channel[window], saliency[window], mask[window], scaled_thresholds)
    return labels


def _run_passes(
    lab: np.ndarray, extra_channel: np.ndarray, saliency: np.ndarray, mask: np.ndarray, thresholds: np.ndarray
) -> np.ndarray:
    width = mask.shape[1]
    channels = tuple(channel.ravel() for channel in (*cv2.split(lab), extra_channel))
    is_inside = mask.ravel()
    pixels = np.flatnonzero(is_inside)
    labels = np.full(mask.size, -1, np.int32)
    above, left = (_compute_squared_distances(channels, is_inside, offset) for offset in (width, 1))
    pixel_labels, n_regions = _merge_nearest_regions(_find_nearest_pixels(above, left, width, pixels, labels))
    sums = np.zeros((n_regions, _ROW_WIDTH), np.float32)
    _sum_pixels(channels, saliency.ravel(), pixels, pixel_labels, sums)
    _scatter_labels(pixel_labels, np.arange(n_regions, dtype=np.int32), pixels, labels)
    pairs = _find_adjacent_pairs(labels, width)
    lookups = []
    for threshold in thresholds:
        lookup, n_regions = _merge_nearest_regions(_find_nearest_regions(sums, pairs, math.ceil(4 * threshold)))
        lookups.append(lookup)
        sums = _merge_sums(sums, lookup, n_regions)
        pairs = _contract_pairs(pairs, lookup, np.full(8 * n_regions, -1, np.int32))
    _scatter_labels(pixel_labels, reduce(np.take, reversed(lookups)), pixels, labels)
    return labels.reshape(mask.shape)


@kernel
def _scatter_labels(pixel_labels: np.ndarray, lookup: np.ndarray, pixels: np.ndarray, labels: np.ndarray) -> None:
    """Compute `labels[pixels] = lookup[pixel_labels]`."""
    for index in range(len(pixels)):
        labels[np.uint64(pixels[index])] = lookup[np.uint32(pixel_labels[index])]


@kernel
def _compute_squared_distances(channels: tuple[np.ndarray, ...], is_inside: np.ndarray, offset: int) -> np.ndarray:
    """Return the squared color distance between pixels i − `offset` and i, as int32 (n_pixels + offset,)."""
    distances = np.empty(len(is_inside) + offset, np.int32)
    for pixel in range(offset):
        distances[pixel] = distances[len(is_inside) + pixel] = _OUTSIDE_DISTANCE
    lightness, green_red, blue_yellow, extra = channels
    for pixel in range(len(is_inside) - offset):
        other = np.uint64(pixel + offset)
        chroma = _square_difference(green_red, pixel, other) + _square_difference(blue_yellow, pixel, other)
        distance = _square_difference(lightness, pixel, other) + _square_difference(extra, pixel, other)
        distance = np.int32(distance + CHROMA_WEIGHT * CHROMA_WEIGHT * chroma)
        distances[other] = distance if is_inside[pixel] & is_inside[other] else np.int32(_OUTSIDE_DISTANCE)
    return distances


@inline
def _square_difference(channel: np.ndarray, pixel: int, other: int) -> np.int32:
    difference = np.int32(np.int32(channel[pixel]) - np.int32(channel[other]))
    return np.int32(difference * difference)


@kernel
def _find_nearest_pixels(
    above: np.ndarray, left: np.ndarray, width: int, pixels: np.ndarray, indices: np.ndarray
) -> np.ndarray:
    """Return the int32 index in `pixels` of each one's most similar 4-neighbor, given the squared distances.

    Ties select the lowest index, to avoid cycles. `indices` (n_pixels,) is a buffer.
    """
    for pixel in range(0, len(left), width):
        left[pixel] = _OUTSIDE_DISTANCE
    neighbors = np.empty(len(indices), np.int32)
    for pixel in range(len(neighbors)):
        best = min(np.int32(4 * above[pixel]), np.int32(4 * left[pixel] + 1))
        best = min(best, np.int32(4 * left[pixel + 1] + 2), np.int32(4 * above[np.uint64(pixel + width)] + 3))
        direction = best & 3
        offset = (1 if (direction == 1) | (direction == 2) else width) * (1 if direction >= 2 else -1)
        neighbors[pixel] = pixel + offset * (best < 4 * _OUTSIDE_DISTANCE)
    if len(pixels) == len(neighbors):
        return neighbors
    for index in range(len(pixels)):
        indices[np.uint64(pixels[index])] = index
    for index in range(len(pixels)):
        neighbors[index] = indices[np.uint32(neighbors[np.uint64(pixels[index])])]
    return neighbors[: len(pixels)]


@kernel
def _find_nearest_regions(sums: np.ndarray, pairs: np.ndarray, threshold: int) -> np.ndarray:
    """Return each region's lowest-cost neighbor as int32, or itself if no cost is below `threshold` / 4."""
    means = np.empty(sums.shape, np.float32)
    # Cost and neighbor are packed into one integer, so that the minimum needs no branch. Each region starts with
    # itself, at a cost between the threshold and the largest cost below it.
    best = np.empty(len(sums), np.int64)
    for region in range(len(sums)):
        size = sums[region, _SIZE]
        store(means, region * _ROW_WIDTH, load(sums, region * _ROW_WIDTH, _ROW_WIDTH) / size)
        means[region, _SALIENCY] = 4 + 4 * means[region, _SALIENCY] / SALIENCY_UNIT
        means[region, _SIZE] = size
        best[region] = region + (threshold << 32) - (1 << 31)
    for pair in range(len(pairs)):
        a, b = pairs[pair, 0], pairs[pair, 1]
        distance = np.float32(SIZE_COST)
        for channel in range(_CHANNEL_COUNT):
            difference = means[a, channel] - means[b, channel]
            distance += difference * difference
        ward_cost = distance * means[a, _SIZE] * means[b, _SIZE] / (means[a, _SIZE] + means[b, _SIZE])
        cost = min(int(ward_cost * max(means[a, _SALIENCY], means[b, _SALIENCY])), 1 << 30) << 32
        best[a], best[b] = min(best[a], cost | np.int64(b)), min(best[b], cost | np.int64(a))
    nearest = np.empty(len(sums), np.int32)
    for region in range(len(sums)):
        nearest[region] = best[region] & (1 << 31) - 1
    return nearest


@kernel
def _merge_nearest_regions(nearest: np.ndarray) -> tuple[np.ndarray, int]:
    """Merge each region i with `nearest[i]`. Return int32 labels in order of first appearance, and their count.

    Separate passes are faster than a union-find, whose loads depend on its preceding stores.
    """
    roots = np.empty(len(nearest), np.uint32)
    _find_roots(nearest, roots)
    first_members = np.empty(len(roots), np.uint32)
    for region in range(len(roots) - 1, -1, -1):
        first_members[roots[np.uint32(region)]] = region
    labels = np.empty(len(roots), np.int32)
    count = 0
    for region in range(len(roots)):
        roots[region] = first_members[roots[region]]
        labels[region] = count
        count += roots[region] == region
    for region in range(len(roots)):
        labels[region] = labels[roots[region]]
    return labels, count


@inline
def _find_roots(nearest: np.ndarray, parents: np.ndarray) -> None:
    """Fill uint32 `parents` with each region's root: the lower of the mutual pair that ends its chain of `nearest`."""
    for region in range(len(nearest)):
        other = np.uint32(nearest[region])
        parents[region] = other if (other < region) | (nearest[other] != region) else region
    for region in range(len(parents) - 1, -1, -1):
        parents[np.uint32(region)] = parents[parents[np.uint32(region)]]
    for region in range(len(parents)):
        root = parents[parents[parents[region]]]  # usually the root already, which avoids a mispredicted branch
        while parents[root] != root:
            root = parents[root]
        parents[region] = root


@kernel
def _sum_pixels(
    channels: tuple[np.ndarray, ...], saliency: np.ndarray, pixels: np.ndarray, labels: np.ndarray, sums: np.ndarray
) -> None:
    """Add each of `pixels` to the row of float32 `sums` that its entry of `labels` gives."""
    lightness, green_red, blue_yellow, extra = channels
    words = np.empty(len(saliency), np.uint64)  # a byte for each column of `sums`
    for pixel in range(len(words)):
        color = lightness[pixel] | green_red[pixel] << 8 | blue_yellow[pixel] << 16 | extra[pixel] << 24
        words[pixel] = color | saliency[pixel] << 8 * _SALIENCY | 1 << 8 * _SIZE
    weights = load(_COLUMN_WEIGHTS, 0, _ROW_WIDTH)
    columns = words.view(np.uint8)
    for index in range(len(pixels)):
        values = weights * load(columns, pixels[index] * _ROW_WIDTH, _ROW_WIDTH)
        start = labels[index] * _ROW_WIDTH
        store(sums, start, load(sums, start, _ROW_WIDTH) + values)


@kernel
def _merge_sums(sums: np.ndarray, labels: np.ndarray, n_regions: int) -> np.ndarray:
    """Return the float32 (n_regions, _ROW_WIDTH) sums of the rows of `sums` that have each of `labels`."""
    merged = np.zeros((n_regions, _ROW_WIDTH), np.float32)
    for row in range(len(labels)):
        start = labels[row] * _ROW_WIDTH
        store(merged, start, load(merged, start, _ROW_WIDTH) + load(sums, row * _ROW_WIDTH, _ROW_WIDTH))
    return merged


@kernel
def _find_adjacent_pairs(labels: np.ndarray, width: int) -> np.ndarray:
    """Return the uint32 (n_pairs, 2) adjacent labels of a flattened image, without duplicates within a 2 × 2 block.

    Negative labels are omitted.
    """
    pairs = np.empty((2 * len(labels), 2), np.uint32)
    is_new = np.empty(width + MASK_PADDING, np.uint8)
    columns = np.empty(width + MASK_PADDING, np.uint32)
    count = 0
    for start in range(0, len(labels), width):
        row, below = labels[start : start + width], labels[start + width : start + 2 * width]
        right, below_right = row[1:], below[1:]
        for x in range(len(right)):
            is_new[x] = (row[x] != right[x]) & (np.int32(row[x] | right[x]) >= 0)
        for x in range(len(below_right)):
            continues_below = (below[x] == row[x]) & (below_right[x] == right[x])
            is_new[x] &= not (continues_below | (below[x] == right[x]) | (below_right[x] == row[x]))
        count = _append_pairs(row, right, columns[: find_nonzero(is_new, len(right), columns)], pairs, count)
        for x in range(len(below)):
            is_new[x] = (row[x] != below[x]) & (np.int32(row[x] | below[x]) >= 0)
        for x in range(len(below_right)):
            is_new[x] &= (row[x] != right[x]) | (below[x] != below_right[x])
        count = _append_pairs(row, below, columns[: find_nonzero(is_new, len(below), columns)], pairs, count)
    return pairs[:count]


@inline
def _append_pairs(first: np.ndarray, second: np.ndarray, columns: np.ndarray, pairs: np.ndarray, count: int) -> int:
    for index in range(len(columns)):
        pairs[np.uint64(count + index), 0] = first[columns[index]]
        pairs[np.uint64(count + index), 1] = second[columns[index]]
    return count + len(columns)


@kernel
def _contract_pairs(pairs: np.ndarray, labels: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Map uint32 (n_pairs, 2) `pairs` through `labels` in place, dropping self-loops and most duplicates.

    `seen` is a direct-mapped cache of eight neighbors for each label, filled with -1.
    """
    count = 0
    for pair in range(len(pairs)):
        first, second = labels[pairs[pair, 0]], labels[pairs[pair, 1]]
        a, b = min(first, second), max(first, second)
        slot = np.uint32(8 * a + (b & 7))
        pairs[np.uint32(count), 0], pairs[np.uint32(count), 1] = a, b
        count += (a != b) & (seen[slot] != b)
        seen[slot] = b
    return pairs[:count]
