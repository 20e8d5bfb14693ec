"""Adjacency of labels, within a frame and along the optical flow."""

from typing import NamedTuple

import numpy as np

from streamseg.compute.jit import kernel
from streamseg.compute.sparse import MASK_PADDING, find_nonzero


class Contacts(NamedTuple):
    """Pairs of adjacent pixels (contacts), grouped by their pair of labels."""

    pairs: np.ndarray  # int32 (n_pairs, 2): the distinct pairs of adjacent labels
    pair_indices: np.ndarray  # int32 (n_contacts,): each contact's row of `pairs`
    pixels: np.ndarray  # int32 (n_contacts, 2): each contact's pixels, as flat indices

    def count_pixels(self) -> np.ndarray:
        """Return the boundary length of each pair."""
        return np.bincount(self.pair_indices)


class Overlaps(NamedTuple):
    """Runs of pixels that the flow maps from one label to one label of the next frame, grouped by that pair."""

    pairs: np.ndarray  # int32 (n_pairs, 2): the distinct pairs of a label and a label of the next frame
    pair_indices: np.ndarray  # int32 (n_runs,): each run's row of `pairs`
    runs: np.ndarray  # int32 (n_runs, 2): each run's start and stop, as flat indices

    def count_pixels(self) -> np.ndarray:
        """Return the overlap of each pair."""
        return np.bincount(self.pair_indices, self.runs[:, 1] - self.runs[:, 0]).astype(np.int64)


def find_spatial_contacts(labels: np.ndarray, is_selected: np.ndarray | None = None) -> Contacts:
    """Find the 4-connected pixel pairs whose `labels` (height, width) differ.

    The smaller label comes first in `pairs`, and the smaller index in `pixels`. Given bool (n_labels,) `is_selected`,
    at least one label of each pair is selected.
    """
    if is_selected is None:
        is_selected = np.ones(labels.max() + 1, bool)
    pixels, label_pairs = _find_boundary_pixels(labels.ravel(), labels.shape[1], is_selected)
    return Contacts(*group_pairs(label_pairs), pixels)


def find_overlaps(flow: np.ndarray, labels: np.ndarray, next_labels: np.ndarray) -> Overlaps:
    """Pair each pixel of `labels` with its target in `next_labels` under `flow`, float32 (height, width, 2).

    Pixels whose target is outside `next_labels` are omitted.
    """
    runs, label_pairs = _find_flow_targets(flow.reshape(len(flow), -1), labels, next_labels.ravel(), next_labels.shape)
    return Overlaps(*group_pairs(label_pairs), runs)


def group_pairs(label_pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of int32 (n, 2) `label_pairs` in order of appearance, and the inverse indices."""
    n_labels = label_pairs[:, 0].max(initial=0) + 1
    heads = np.full(n_labels, -1, np.int32)
    pairs, inverse = _find_unique_pairs(label_pairs, heads, np.full((n_labels, 16, 2), -1, np.int32))
    return pairs.copy(), inverse


@kernel
def _find_boundary_pixels(labels: np.ndarray, width: int, is_selected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels and the labels of each contact in the flattened `labels`, both int32 (n_contacts, 2)."""
    pixels = np.empty((2 * len(labels), 2), np.int32)
    label_pairs = np.empty((2 * len(labels), 2), np.int32)
    mask = np.empty(width + MASK_PADDING, np.uint8)
    columns = np.empty(width + MASK_PADDING, np.uint32)
    count = 0
    for start in range(0, len(labels), width):
        for offset, length in ((1, width - 1), (width, width if start + width < len(labels) else 0)):
            for x in range(length):
                mask[x] = labels[np.uint64(start + x)] != labels[np.uint64(start + x + offset)]
            for index in range(find_nonzero(mask, length, columns)):
                pixel = start + columns[index]
                a, b = labels[np.uint64(pixel)], labels[np.uint64(pixel + offset)]
                row = np.uint64(count)
                pixels[row, 0], pixels[row, 1] = pixel, pixel + offset
                label_pairs[row, 0], label_pairs[row, 1] = min(a, b), max(a, b)
                count += is_selected[np.uint64(a)] | is_selected[np.uint64(b)]
    return pixels[:count], label_pairs[:count]


@kernel
def _find_flow_targets(
    flow: np.ndarray, labels: np.ndarray, next_labels: np.ndarray, next_size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounds and the labels of each run, both int32 (n_runs, 2).

    `flow` is (height, 2 × width), and `next_labels` is a flattened image of `next_size`.
    """
    height, width = labels.shape
    next_height, next_width = next_size
    runs = np.empty((labels.size, 2), np.int32)
    label_pairs = np.empty((labels.size, 2), np.int32)
    targets = np.empty(width, np.int32)
    mask = np.empty(width + MASK_PADDING, np.uint8)
    starts = np.empty(width + MASK_PADDING, np.uint32)
    mask[0] = mask[width] = 1
    count = 0
    for y in range(height):
        for x in range(width):  # separate loops, so that all but the second vectorize
            target_x = np.int32(x + np.int32(np.rint(flow[y, 2 * x])))
            target_y = np.int32(y + np.int32(np.rint(flow[y, 2 * x + 1])))
            in_bounds = (np.uint32(target_x) < np.uint32(next_width)) & (np.uint32(target_y) < np.uint32(next_height))
            targets[x] = target_y * next_width + target_x if in_bounds else -1
        for x in range(width):
            if targets[x] >= 0:
                targets[x] = next_labels[np.uint32(targets[x])]
        for x in range(width - 1):
            mask[x + 1] = (labels[y, x] != labels[y, x + 1]) | (targets[x] != targets[x + 1])
        for run in range(find_nonzero(mask, width + 1, starts) - 1):
            row = np.uint64(count)
            runs[row, 0], runs[row, 1] = y * width + starts[run], y * width + starts[run + 1]
            label_pairs[row, 0], label_pairs[row, 1] = labels[y, starts[run]], targets[starts[run]]
            count += targets[starts[run]] >= 0
    return runs[:count], label_pairs[:count]


@kernel
def _find_unique_pairs(label_pairs: np.ndarray, heads: np.ndarray, cache: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Implement `group_pairs`, given int32 `heads` (n_labels,) and `cache` (n_labels, 16, 2) that are filled with -1.

    A label has few neighbors, so each has a linked list of its pairs, behind a direct-mapped cache.
    """
    links = np.empty(len(label_pairs), np.int32)
    pairs = np.empty((len(label_pairs), 2), np.int32)
    inverse = np.empty(len(label_pairs), np.int32)
    count = 0
    for contact in range(len(label_pairs)):
        a, b = np.uint32(label_pairs[contact, 0]), label_pairs[contact, 1]
        if cache[a, b & 15, 0] != b:
            pair = heads[a] if cache[a, b & 15, 0] >= 0 else -1
            while pair >= 0 and pairs[pair, 1] != b:
                pair = links[pair]
            if pair < 0:
                pairs[count, 0], pairs[count, 1] = a, b
                links[count] = heads[a]
                heads[a] = pair = count
                count += 1
            cache[a, b & 15, 0], cache[a, b & 15, 1] = b, pair
        inverse[contact] = cache[a, b & 15, 1]
    return pairs[:count], inverse
