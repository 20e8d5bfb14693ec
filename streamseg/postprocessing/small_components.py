"""Removal of the small connected components that mode filtering produces along boundaries."""

import numpy as np

from streamseg.compute.jit import inline, kernel
from streamseg.compute.sparse import MASK_PADDING, find_nonzero, find_runs
from streamseg.postprocessing.labels import LabeledImage, map_labels

# The cost of removing a component is the sum of its pixels' RGB distances from the pixel above it, plus a constant for
# each pixel. A larger component is therefore removed only at a lower contrast.
_MAX_COST = 250
_PIXEL_COST = 12
_MAX_SIZE = _MAX_COST // _PIXEL_COST


def remove_small_components(frame: LabeledImage, parent_labels: np.ndarray) -> None:
    """Relabel each small, low-contrast, 8-connected component with the label of the pixel above it, in place.

    `parent_labels` is uint32 (n_labels,). A component is kept if it touches the frame's border, or if its parent label
    has at most _MAX_SIZE pixels in total.
    """
    colors = frame.image.copy()  # numba would compile another signature for a read-only or non-contiguous image
    parents = map_labels(frame.labels, parent_labels).ravel()
    sizes = np.zeros(parent_labels.max() + 1, np.int64)
    _relabel_components(frame.labels.ravel(), frame.labels.shape[1], colors.reshape(-1, 3), parents, sizes)


@kernel
def _relabel_components(
    labels: np.ndarray, width: int, colors: np.ndarray, parents: np.ndarray, sizes: np.ndarray
) -> None:
    """Update the flat uint32 `labels` and `parents`. `sizes` has a zero for each parent label."""
    mask = np.empty(len(parents) + MASK_PADDING, np.uint8)
    pixels = np.empty(len(parents) + MASK_PADDING, np.uint32)
    for run in range(find_runs(parents, mask, pixels)):
        sizes[parents[pixels[run]]] += np.int64(pixels[run + 1] - pixels[run])
    length = max(len(parents) - 2 * width - 1, 0)
    _mark_seeds(parents[width + 1 :], parents[width:], parents, mask[:length])
    component = np.empty(_MAX_SIZE + 8, np.int64)
    for index in range(find_nonzero(mask, length, pixels)):
        seed = width + 1 + pixels[index]
        if sizes[parents[seed]] > _MAX_SIZE:
            for member in range(_find_component(parents, colors, width, seed, component)):
                labels[component[member]], parents[component[member]] = labels[seed - width], parents[seed - width]


@inline
def _mark_seeds(own: np.ndarray, left: np.ndarray, above: np.ndarray, mask: np.ndarray) -> None:
    """Set `mask` at the pixels that may be the first of a component in raster order."""
    for x in range(len(mask)):
        mask[x] = (own[x] != left[x]) & (own[x] != above[x]) & (own[x] != above[x + 1]) & (own[x] != above[x + 2])


@inline
def _find_component(labels: np.ndarray, colors: np.ndarray, width: int, seed: int, component: np.ndarray) -> int:
    """Flood-fill from `seed` into `component`. Return its size if it is removable, and otherwise 0."""
    label = labels[seed]
    above = seed - width
    component[0] = seed
    size = 1
    n_visited = cost = 0
    labels[seed] = ~label  # marks the pixel as queued
    while n_visited < size <= _MAX_SIZE and label != labels[above]:
        pixel = component[n_visited]
        cost += _PIXEL_COST
        for channel in range(3):
            cost += abs(int(np.int32(colors[pixel, channel]) - np.int32(colors[above, channel])))
        if cost > _MAX_COST or not (seed <= pixel < len(labels) - width and 0 < pixel % width < width - 1):
            break
        for center in (pixel - width, pixel, pixel + width):
            for neighbor in range(center - 1, center + 2):
                if labels[neighbor] == label:
                    component[size] = neighbor
                    labels[neighbor] = ~label
                    size += 1
        n_visited += 1
    for index in range(size):
        labels[component[index]] = label
    return size if n_visited == size else 0
