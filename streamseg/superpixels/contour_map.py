"""An ultrametric contour map of one frame (after Arbeláez et al., 2011), and its superpixels at a threshold."""

from dataclasses import dataclass

import cv2
import numpy as np

from streamseg.agglomeration.greedy_merge import MERGE_CHILD, MERGE_PARENT, get_merge_costs
from streamseg.agglomeration.linkage import run_average_linkage
from streamseg.compute.jit import kernel
from streamseg.graph.adjacency import Contacts, find_spatial_contacts
from streamseg.superpixels.boruvka import CHROMA_WEIGHT, COARSE_THRESHOLDS, REFERENCE_AREA, compute_superpixels

DEFAULT_THRESHOLD = 0.09
_RADII = (1, 3)  # contrast is measured between boxes of these radii on either side of a boundary
_HALF_STRENGTH_CONTRAST = 50.0  # the contrast at which a contour has strength ½
_FULL_SIZE_FRACTION = 0.05  # of the frame; the contours of smaller regions are discounted


@dataclass(frozen=True)
class ContourMap:
    """A merge tree over fine regions, in which a parent always has a smaller label than its children."""

    fine_labels: np.ndarray  # int32 (height, width)
    parents: np.ndarray  # (n_regions,)
    heights: np.ndarray  # (n_regions,): where each region merges into its parent, from 0 to 1; infinite for the root

    @classmethod
    def from_image(cls, lab: np.ndarray) -> ContourMap:
        """Build the map of a uint8 Lab image by average linkage. The cost is reducible, so heights are monotonic."""
        labels = compute_superpixels(lab, COARSE_THRESHOLDS)
        contacts = find_spatial_contacts(labels)
        sizes = np.bincount(labels.ravel())
        lengths = np.bincount(contacts.pair_indices)
        strengths = np.bincount(contacts.pair_indices, _compute_contour_strengths(lab, contacts)) / lengths
        full_size = _FULL_SIZE_FRACTION * np.sqrt(labels.size * max(labels.size, REFERENCE_AREA))
        merges = run_average_linkage(sizes, contacts.pairs, lengths, strengths, full_size)
        parents = np.arange(len(sizes))
        parents[merges[:, MERGE_CHILD]] = merges[:, MERGE_PARENT]
        heights = np.full(len(sizes), np.inf)
        heights[merges[:, MERGE_CHILD]] = get_merge_costs(merges)
        return cls(labels, parents, heights)

    def cut(self, threshold: float = DEFAULT_THRESHOLD) -> tuple[np.ndarray, np.ndarray]:
        """Remove the contours below `threshold`. Return int32 (height, width) labels, and a fine region in each."""
        is_root = self.heights >= threshold
        roots = np.where(is_root, np.arange(len(self.parents)), self.parents)
        while not is_root[roots].all():
            roots = roots[roots]
        return (np.cumsum(is_root, dtype=np.int32) - 1)[roots].take(self.fine_labels), np.flatnonzero(is_root)

    def get_merge_heights(self, pairs: np.ndarray) -> np.ndarray:
        """Return the float32 height at which each of the (n_pairs, 2) `pairs` of fine regions merges."""
        return _find_merge_heights(self.parents, self.heights, pairs)


def _compute_contour_strengths(lab: np.ndarray, contacts: Contacts) -> np.ndarray:
    contrasts = [_compute_contrasts(cv2.blur(lab, (2 * r + 1,) * 2), contacts.pixels, r, CHROMA_WEIGHT) for r in _RADII]
    contrast = np.mean(contrasts, axis=0)
    return contrast / (contrast + _HALF_STRENGTH_CONTRAST)


@kernel
def _compute_contrasts(lab: np.ndarray, pixels: np.ndarray, radius: int, chroma_weight: float) -> np.ndarray:
    """Return the float32 color distance between points `radius` beyond the (n_contacts, 2) flat indices `pixels`."""
    height, width, _ = lab.shape
    contrasts = np.empty(len(pixels), np.float32)
    for contact in range(len(pixels)):
        y, x = divmod(pixels[contact, 0], width)
        dy = int(pixels[contact, 1] - pixels[contact, 0] == width)
        y0, x0 = max(y - radius * dy, 0), max(x - radius * (1 - dy), 0)
        y1, x1 = min(y + (radius + 1) * dy, height - 1), min(x + (radius + 1) * (1 - dy), width - 1)
        squared_distance = 0.0
        for channel in range(3):
            difference = float(lab[y0, x0, channel]) - float(lab[y1, x1, channel])
            squared_distance += (difference * (chroma_weight if channel else 1)) ** 2
        contrasts[contact] = np.sqrt(squared_distance)
    return contrasts


@kernel
def _find_merge_heights(parents: np.ndarray, heights: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the float32 maximum of `heights` on the tree path between each of the (n_pairs, 2) `pairs`."""
    merge_heights = np.zeros(len(pairs), np.float32)
    for pair in range(len(pairs)):
        a, b = pairs[pair, 0], pairs[pair, 1]
        while a != b:  # the larger label is never an ancestor of the smaller
            merge_heights[pair] = max(merge_heights[pair], heights[max(a, b)])
            a, b = min(a, b), parents[max(a, b)]
    return merge_heights
