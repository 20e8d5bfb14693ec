"""Reuse of a reference frame's superpixels where the image has not changed, as in most of a fixed camera's view."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from streamseg.agglomeration.greedy_merge import compute_edge_keys
from streamseg.compute.jit import kernel
from streamseg.features.pixel_features import compute_feature_maps, make_guide_images
from streamseg.features.region_statistics import build_superpixel_graph
from streamseg.graph.adjacency import group_pairs
from streamseg.graph.region_graph import (
    EDGE_CONTACT,
    EDGE_KEY,
    EDGE_ROUND,
    REGION_ID,
    REGION_SIZE,
    RegionGraph,
    make_edges,
    make_regions,
)
from streamseg.motion.half_resolution import HalfResolutionFrame, halve_resolution
from streamseg.postprocessing.labels import map_labels
from streamseg.superpixels.boruvka import compute_superpixels

# The differences in L, a and b from the reference frame, averaged over 4 × 4 pixels, that count as noise. Flow
# only lowers the limit, since noise gives flow to a uniform wall too.
_MAX_STATIC_DIFFERENCES = (7, 3, 3)
_MAX_MOVING_DIFFERENCES = (3, 2, 2)
_MIN_STATIC_FRACTION = 0.35  # of the pixels; with less, a new reference frame saves more time than reuse


def is_mostly_static(frame: HalfResolutionFrame) -> bool:
    """Return whether enough of `frame` is without motion for it to be a reference frame, or to reuse one."""
    return cv2.countNonZero(frame.static_mask) >= _MIN_STATIC_FRACTION * frame.static_mask.size


@dataclass(frozen=True)
class ReferenceFrame:
    """A frame that was analyzed in full."""

    frame: HalfResolutionFrame
    labels: np.ndarray  # int32 (height, width): each pixel's superpixel
    graph: RegionGraph  # of the superpixels, with the scores of round 0
    merged_rows: np.ndarray  # int32 (n_superpixels,): the region into which round 0 merged each

    def find_changed_superpixels(self, frame: HalfResolutionFrame) -> np.ndarray | None:
        """Return whether each superpixel has changed in `frame`, or None if too little remains to reuse."""
        differences = cv2.blur(halve_resolution(cv2.absdiff(frame.lab, self.frame.lab)), (2, 2))
        is_unchanged: np.ndarray = cv2.inRange(differences, (0, 0, 0), _MAX_STATIC_DIFFERENCES)
        is_unchanged &= self.frame.static_mask & frame.static_mask
        is_unchanged |= cv2.inRange(differences, (0, 0, 0), _MAX_MOVING_DIFFERENCES)
        is_changed = np.zeros(len(self.merged_rows), bool)
        _mark_changed_superpixels(self.labels, is_unchanged, is_changed)
        reused_area = self.graph.regions[:, REGION_SIZE][~is_changed].sum()
        return is_changed if reused_area >= _MIN_STATIC_FRACTION * self.labels.size else None

    def build_graph(
        self, frame_index: int, frame: HalfResolutionFrame, is_changed: np.ndarray
    ) -> tuple[np.ndarray, RegionGraph]:
        """Return the labels of `frame` and its input to round 0, in which new superpixels replace the changed ones.

        The others keep their sums, their edges' scores and their merges. Those next to a changed one are not merged
        yet, because the classifier of round 0 scores only pairs of superpixels.
        """
        count = len(is_changed)
        is_edge_changed = is_changed[self._endpoints[:, 0]] | is_changed[self._endpoints[:, 1]]
        nodes = self.merged_rows.copy()
        unmerged = self._endpoints[is_edge_changed]
        nodes[unmerged] = count + unmerged
        maps = compute_feature_maps(frame) if is_changed.any() else None
        if maps:
            mask = map_labels(self.labels, is_changed)
            labels = compute_superpixels(frame.lab, guides=make_guide_images(maps), mask=mask)
        else:
            labels = np.full_like(self.labels, -1)
        node_rows = np.full(2 * count + labels.max() + 1, -1, np.int32)
        is_new = np.zeros(_combine_labels(self.labels.ravel(), nodes, labels.ravel(), node_rows), bool)
        is_new[node_rows[2 * count :]] = True
        if maps:
            graph = build_superpixel_graph(frame_index, labels, maps, is_new)
        else:
            graph = RegionGraph(
                make_regions(frame_index, len(is_new), self.graph.regions.shape[1]), self.graph.edges[:0]
            )
        self._add_reused_superpixels(node_rows[nodes], np.flatnonzero(~is_edge_changed), graph)
        return labels, graph

    def _add_reused_superpixels(self, rows: np.ndarray, edge_rows: np.ndarray, graph: RegionGraph) -> None:
        """Add each superpixel to its row of `graph.regions`, unless that is -1, and append the reused `edge_rows`."""
        reused = np.flatnonzero(rows >= 0)
        _add_rows(self.graph.regions, reused, rows[reused], REGION_SIZE, graph.regions)
        first, second = (rows[self._endpoints[edge_rows, side]] for side in range(2))
        is_boundary = first != second
        pairs = np.column_stack([np.minimum(first, second)[is_boundary], np.maximum(first, second)[is_boundary]])
        pairs, pair_indices = group_pairs(pairs)
        first_ids, second_ids = (graph.regions[:, REGION_ID][pairs[:, side]] for side in range(2))
        edges = make_edges(first_ids, second_ids, graph.edges.shape[1])
        edges[:, EDGE_ROUND] = 0
        edges[:, EDGE_KEY] = compute_edge_keys(first_ids, second_ids)
        _add_rows(self.graph.edges, edge_rows[is_boundary], pair_indices, EDGE_CONTACT, edges)
        graph.edges = np.concatenate([graph.edges, edges])

    @cached_property
    def _endpoints(self) -> np.ndarray:
        return self.graph.find_endpoints()


@kernel
def _mark_changed_superpixels(labels: np.ndarray, is_unchanged: np.ndarray, is_changed: np.ndarray) -> None:
    """Set `is_changed` for each of `labels` (height, width) that has a zero in the half-resolution `is_unchanged`."""
    height, width = labels.shape
    for y in range(is_unchanged.shape[0]):
        for x in range(is_unchanged.shape[1]):
            if not is_unchanged[y, x]:
                for row in (2 * y, min(2 * y + 1, height - 1)):
                    for column in (2 * x, min(2 * x + 1, width - 1)):
                        is_changed[np.uint32(labels[row, column])] = True


@kernel
def _combine_labels(reference_labels: np.ndarray, nodes: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> int:
    """Fill the negative entries of the flat `labels` from the reference, renumber in order, and return the count.

    `nodes` maps `reference_labels` to values below 2 × len(nodes), and the nodes of `labels` follow those. `rows` is
    filled with -1, and receives each node's number.
    """
    count = 0
    for pixel in range(len(labels)):
        node = np.uint32(
            nodes[np.uint32(reference_labels[pixel])] if labels[pixel] < 0 else 2 * len(nodes) + labels[pixel]
        )
        if rows[node] < 0:
            rows[node] = count
            count += 1
        labels[pixel] = rows[node]
    return count


@kernel
def _add_rows(
    source: np.ndarray, source_rows: np.ndarray, rows: np.ndarray, first_column: int, table: np.ndarray
) -> None:
    """Add each of the `source_rows` of int64 `source` to its entry of `rows` in `table`, from `first_column` on."""
    for index in range(len(rows)):
        row, source_row = np.uint64(rows[index]), np.uint64(source_rows[index])
        for column in range(np.uint64(first_column), np.uint64(table.shape[1])):
            table[row, column] += source[source_row, column]
