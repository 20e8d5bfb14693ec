"""The mask, geometry and region overlaps of one object on one frame."""

from functools import cached_property

import numpy as np

from streamseg.tracking.propagation.frames import Frame
from streamseg.tracking.propagation.patches import Patch, count_region_pixels, make_patch, measure_patch


class Observation:
    """An object's mask on one frame, given or estimated, with its geometry and its overlap with each region.

    It keeps no reference to the frame's full-size arrays.
    """

    def __init__(self, frame: Frame, patch: Patch, anchor: np.ndarray | None = None) -> None:
        self.index = frame.index
        self.hierarchy = frame.hierarchy
        self.patch = patch
        self.anchor = patch.values if anchor is None else anchor  # the key mask, warped but never refined
        self.area, center_y, center_x, *self.box = measure_patch(*patch)
        self.centroid = np.array([center_y, center_x])
        self.velocity = np.zeros(2)  # pixels (y, x) for each frame, in the direction of propagation
        height, width = frame.regions.labels.shape
        top, left, bottom, right = self.box
        self.box_area = (bottom - top) * (right - left)
        self.touches_border = min(top, left, height - bottom, width - right) <= 2 << patch.level
        counts = count_region_pixels(*patch, frame.regions.labels, len(frame.regions.ids))
        self._regions = np.flatnonzero(counts)
        self._counts = np.minimum(counts[self._regions], self.hierarchy.areas[self._regions])

    @classmethod
    def from_regions(cls, frame: Frame, is_selected: np.ndarray) -> Observation:
        """Create the union of the regions of `frame` that `is_selected` flags. At least one must be flagged."""
        boxes = frame.regions.boxes[is_selected]
        top, left = boxes[:, :2].min(axis=0)
        bottom, right = boxes[:, 2:].max(axis=0)
        return cls(frame, make_patch(is_selected.take(frame.regions.labels[top:bottom, left:right]), top, left))

    def discard_pixels(self) -> None:
        """Free `patch` and `anchor`, which the region step does not need."""
        del self.patch, self.anchor

    def compute_votes(self, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
        """Return the mask's coverage and the depth of each region's lowest shared ancestor, for `frame`."""
        nodes, depths = frame.match_ancestors(self.hierarchy)
        return self._node_fractions[nodes], depths

    @cached_property
    def region_fit(self) -> float:
        """Return how well whole regions represent the mask: 1 if exactly, and near 0 for a small part of one."""
        return float(self._counts @ (self._counts / self.hierarchy.areas[self._regions]) / max(self.area, 1))

    @cached_property
    def _node_fractions(self) -> np.ndarray:
        nodes = self.hierarchy.nodes[:, self._regions]
        areas = self.hierarchy.node_areas
        counts = np.bincount(nodes.ravel(), np.tile(self._counts, len(nodes)), len(areas))
        return np.append(counts / areas, 0).astype(np.float32)  # index -1 denotes no shared ancestor
