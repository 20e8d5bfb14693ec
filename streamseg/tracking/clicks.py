"""Convert a point or a box to a mask on one frame, using the hierarchy."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from streamseg.tracking.click_candidates import compute_candidate_features
from streamseg.tracking.propagation.frames import FrameHierarchy, index_labels
from streamseg.tracking.propagation.network import predict_logits
lazy from streamseg import Result

MIN_FRACTION_IN_BOX = 0.85
MAX_PART_FRACTION = 0.35  # of a mask, for the part that one point adds to it or removes from it
MAX_OFF_CENTER_FRACTION = 0.1  # likewise, for a finest region that the point is not central in
MIN_PART_CENTRALITY = 0.85  # the point's distance from the part's boundary, as a fraction of the largest
FALLBACK_RADIUS = 3  # pixels


class Point(NamedTuple):
    """A pixel of the result's labels."""

    x: int
    y: int


class Box(NamedTuple):
    """A rectangle in the pixels of the result's labels. It overlaps the frame, and may extend beyond it."""

    x: int
    y: int
    width: int
    height: int

    def to_mask(self, shape: tuple[int, ...]) -> np.ndarray:
        """Rasterize the box as a boolean image of `shape` (y, x)."""
        mask = np.zeros(shape, bool)
        mask[max(self.y, 0) : self.y + self.height, max(self.x, 0) : self.x + self.width] = True
        return mask


class PromptFrame:
    """The regions of one frame at every level, split into connected components to separate similar objects."""

    def __init__(self, result: Result, index: int) -> None:
        finest = index_labels(result.cut(0)[index])
        self.regions = index_labels(_split_components(finest.labels))
        rows = np.zeros(len(self.regions.ids), np.intp)
        rows[self.regions.labels] = finest.labels
        ancestors = [result.cut(level).relabel(finest.ids)[rows] for level in range(len(result.region_counts))]
        self.hierarchy = FrameHierarchy(self.regions, np.array(ancestors, np.int64))
        self.default_level = result.default_level
        self.adjacency = _build_adjacency(self.regions.labels, len(rows))
        # The multilayer method's coarser levels join clusters of similar color, which are not parts of one object.
        is_clustered = result.manifest.settings["method"] == "multilayer"
        self._level_count = self.default_level + 1 if is_clustered else len(ancestors)

    def get_region(self, point: Point) -> int:
        """Return the index of the region at `point`."""
        return int(self.regions.labels[point.y, point.x])

    def to_mask(self, is_selected: np.ndarray) -> np.ndarray:
        """Rasterize `is_selected`, a boolean for each region, as an image (y, x)."""
        return is_selected.take(self.regions.labels)

    def count_pixels(self, mask: np.ndarray) -> np.ndarray:
        """Count the pixels of the boolean image `mask` in each region."""
        return np.bincount(self.regions.labels[mask], minlength=len(self.regions.ids))

    def list_components(self, point: Point) -> np.ndarray:
        """Return integers (level, region) that number the connected components of each ancestor of `point`.

        The component at `point` is 1, and regions outside the ancestor are 0.
        """
        region = self.get_region(point)
        components = np.zeros((self._level_count, len(self.regions.ids)), np.int32)
        for nodes, component in zip(self.hierarchy.nodes, components, strict=False):
            members = np.flatnonzero(nodes == nodes[region])
            count, labels = connected_components(self.adjacency[members][:, members], directed=False)
            component[members] = (labels - labels[np.searchsorted(members, region)]) % count + 1
        return components

    def find_object(self, point: Point, excluded: Sequence[Point]) -> np.ndarray:
        """Find the mask of the object at `point`: the best candidate that has none of the `excluded` points."""
        candidates, features = compute_candidate_features(self, point)
        scores = predict_logits("click", features)
        is_allowed = ~candidates[:, [self.get_region(other) for other in excluded]].any(axis=1)
        return self.to_mask(candidates[np.where(is_allowed, scores, -np.inf).argmax()])

    def find_mask_in_box(self, box: Box) -> np.ndarray:
        """Find the mask of the largest regions, of any level, that `box` contains."""
        box_mask = box.to_mask(self.regions.labels.shape)
        inside = self.count_pixels(box_mask)
        contained = self.hierarchy.sum_by_node(inside)
        is_contained = contained > MIN_FRACTION_IN_BOX * self.hierarchy.node_areas
        # An object merges with its surroundings at a coarser level than a fragment of background does.
        level_weights = np.arange(1, len(self.hierarchy.nodes) + 1)[:, np.newaxis]
        largest = (np.where(is_contained, contained, 0)[self.hierarchy.nodes] * level_weights).max(axis=0)
        is_mostly_inside = 2 * inside > self.regions.areas
        is_selected = (largest > 0.6 * largest.max()) & is_mostly_inside
        if inside @ is_selected < 0.05 * inside.sum():  # the box lies within an object, not around one
            is_selected = is_mostly_inside | (inside == inside.max())
        return self.to_mask(is_selected) & box_mask

    def find_part(self, point: Point, domain: np.ndarray, object_area: int, excluded: Sequence[Point]) -> np.ndarray:
        """Find the part that a corrective `point` adds to an object's mask or removes from it.

        It is the largest piece of an ancestor, within the boolean image `domain`, that is central on `point`, small
        relative to `object_area` and without `excluded` points. If the finest region is too large, it is a small disc.
        """
        disc = cv2.circle(np.zeros(domain.shape, np.uint8), point, FALLBACK_RADIUS, 1, -1).view(bool)
        part = disc & domain & (self.regions.labels == self.get_region(point))
        components = self.list_components(point)[: self.default_level + 1] == 1
        for index, component in enumerate(components[np.unique(components.sum(axis=1), return_index=True)[1]]):
            piece = extract_component(self.to_mask(component) & domain, point)
            if piece.sum() > MAX_PART_FRACTION * object_area or any(piece[other.y, other.x] for other in excluded):
                break
            if is_central(piece, point) or (index == 0 and piece.sum() < MAX_OFF_CENTER_FRACTION * object_area):
                part = piece
        return part


def is_central(mask: np.ndarray, point: Point) -> bool:
    """Test whether `point`, which is in the boolean image `mask`, is nearly as far from its boundary as any pixel."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    crop = np.pad(mask[top : top + height, left : left + width], 1)
    depths = cv2.distanceTransform(crop.view(np.uint8), cv2.DIST_L2, 5)
    return bool(depths[point.y - top + 1, point.x - left + 1] >= MIN_PART_CENTRALITY * depths.max())


def extract_component(mask: np.ndarray, point: Point) -> np.ndarray:
    """Return the connected component of the boolean image `mask` that contains `point`."""
    components = cv2.connectedComponents(mask.view(np.uint8))[1]
    return mask & (components == components[point.y, point.x])


def _split_components(labels: np.ndarray) -> np.ndarray:
    """Assign a distinct id to each 4-connected component of equal `labels` (y, x)."""
    grid = np.zeros((2 * labels.shape[0] - 1, 2 * labels.shape[1] - 1), np.uint8)
    grid[::2, ::2] = 1
    grid[1::2, ::2] = labels[1:] == labels[:-1]
    grid[::2, 1::2] = labels[:, 1:] == labels[:, :-1]
    return cv2.connectedComponents(grid, connectivity=4)[1][::2, ::2]


def _build_adjacency(labels: np.ndarray, count: int) -> scipy.sparse.csr_array:
    pairs = [(labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])]
    first, second = np.hstack([(one[one != other], other[one != other]) for one, other in pairs])
    return scipy.sparse.csr_array((np.ones(len(first), np.int32), (first, second)), shape=(count, count))
