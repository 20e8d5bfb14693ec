"""Graph construction for each cell of a fixed grid over a large frame.

A cell's graph depends only on its pixels, a halo and the downsampled frame, so it is the same in any tiling. The first
round of merging starts here, and `tiled_frame_graph` completes it.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from streamseg.agglomeration.greedy_merge import COST_UNIT, MergeCriterion, get_merge_costs
from streamseg.agglomeration.merge_tree import find_merged_rows
from streamseg.agglomeration.rounds import Round, agglomerate, simulate_round
from streamseg.chunking import Size, Window, get_cell_size
from streamseg.features.downsampling import downsample_image
from streamseg.features.pixel_features import FeatureMaps, add_appearance_features, compute_feature_maps
from streamseg.features.region_statistics import build_superpixel_graph
from streamseg.graph.region_graph import (
    EDGE_A,
    EDGE_B,
    EDGE_CONTACT,
    EDGE_SCORE,
    NO_IDS,
    REGION_ID,
    REGION_ROUND,
    SCORE_UNIT,
    RegionGraph,
)
from streamseg.methods.hierarchical.downsampled_frame import DownsampledFrame
from streamseg.superpixels.boruvka import COARSE_THRESHOLDS, compute_superpixels

REGIONS_PER_FRAME = 1000  # after the first round
_CELL_REGION_FACTOR = 4  # merging within cells stops at this multiple of REGIONS_PER_FRAME
_HALO = 32  # pixels; enough for the cells on both sides of a boundary to find the same superpixels there
ENDPOINTS = slice(EDGE_A, EDGE_B + 1)


class CellGraph(NamedTuple):
    """One cell's part of a frame's graph. Its labels and the endpoints of `edges` are row indices of `regions`."""

    labels: np.ndarray
    regions: np.ndarray
    edges: np.ndarray
    boundary_edges: np.ndarray  # scored edges that cross the cell's boundary; their endpoints are not yet valid
    bottom_edge_rows: np.ndarray  # the row of `boundary_edges` at each pixel of the cell's bottom boundary
    right_edge_rows: np.ndarray  # the same for its right boundary


def get_source_window(tile: Window, size: Size, full_size: Size) -> Window:
    """Return the window of the full-resolution image that a tile or a cell reads, including its halo."""
    return tile.pad(_HALO, size).rescale(size, full_size)


def iter_cell_graphs(
    frame: DownsampledFrame, tile: Window, pixels: np.ndarray, full_size: Size, first_round: Round
) -> Iterator[tuple[Window, CellGraph]]:
    """Yield each cell of `tile` with its graph. `pixels` is the RGB content of the tile's `get_source_window`."""
    size = frame.size
    global_maps = compute_feature_maps(frame.frame)
    tile_source = get_source_window(tile, size, full_size)
    for cell in tile.split(get_cell_size(size)):
        window = cell.pad(_HALO, size)
        image = pixels[get_source_window(cell, size, full_size).relative_to(tile_source).slices]
        lab = cv2.cvtColor(downsample_image(image, window.size), cv2.COLOR_RGB2Lab)
        maps = _compute_window_maps(lab, frame, global_maps, window)
        n_regions = _CELL_REGION_FACTOR * REGIONS_PER_FRAME * cell.area // (size[0] * size[1])
        yield cell, _build_cell_graph(lab, maps, cell.relative_to(window), first_round, n_regions)


def _compute_window_maps(lab: np.ndarray, frame: DownsampledFrame, maps: FeatureMaps, window: Window) -> FeatureMaps:
    """Combine the appearance features of `lab` with the other `maps` of the downsampled frame, sampled in `window`."""
    coarse, motion_bins = (frame.sample_window(array, window, stride=2) for array in (maps.coarse, maps.motion_bins))
    return add_appearance_features(lab, frame.sample_window(maps.fine, window), coarse, motion_bins)


def _build_cell_graph(
    lab: np.ndarray, maps: FeatureMaps, cell: Window, first_round: Round, n_regions: int
) -> CellGraph:
    """Build the graph of `cell`, a window of `lab`, and merge it down to about `n_regions`."""
    fragments, superpixels = _split_labels_at_boundary(compute_superpixels(lab, COARSE_THRESHOLDS), cell)
    graph = build_superpixel_graph(0, fragments, maps)  # in frame 0, a region's id equals its label
    _repeat_round(graph, first_round.with_cost_threshold(0))  # scores the edges, and merges nothing
    n_fragments = fragments[cell.slices].max() + 1
    n_endpoints_inside = (graph.edges[:, ENDPOINTS] < n_fragments).sum(axis=1)
    boundary_edges = graph.edges[n_endpoints_inside == 1]
    graph = RegionGraph(graph.regions[:n_fragments], graph.edges[n_endpoints_inside == 2])
    # The fragments of one superpixel get a score below the threshold of `merge_split_superpixels`.
    is_split = superpixels[boundary_edges[:, EDGE_A]] == superpixels[boundary_edges[:, EDGE_B]]
    boundary_edges[is_split, EDGE_SCORE] = boundary_edges[is_split, EDGE_CONTACT]
    bottom_rows = _find_edge_rows(boundary_edges, fragments[cell.bottom - 1 : cell.bottom + 1, cell.left : cell.right])
    right_rows = _find_edge_rows(boundary_edges, fragments[cell.top : cell.bottom, cell.right - 1 : cell.right + 1].T)

    # Fragments at the boundary merge only after the cells are joined, or region boundaries would follow the grid.
    rows = merge_regions_to_count(graph, first_round, n_regions, deferred_rows=boundary_edges[:, ENDPOINTS].min(axis=1))
    graph.edges[:, ENDPOINTS] = graph.find_endpoints()
    labels = rows.astype(np.uint16).take(fragments[cell.slices])
    return CellGraph(labels, graph.regions, graph.edges, boundary_edges, bottom_rows, right_rows)


def _split_labels_at_boundary(labels: np.ndarray, cell: Window) -> tuple[np.ndarray, np.ndarray]:
    """Split `labels` at the boundary of `cell`. Return the new labels, inner ones first, and the old label of each."""
    count = labels.max() + 1
    labels += count
    labels[cell.slices] -= count
    is_used = np.zeros(2 * count, bool)
    is_used[labels] = True
    return (is_used.cumsum(dtype=np.int32) - 1).take(labels), np.flatnonzero(is_used) % count


def _find_edge_rows(edges: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Return the row of `edges` at each pixel of a boundary, from the (2, length) labels on its two sides."""
    if len(sides) == 1:  # the frame's border
        return NO_IDS
    keys = edges[:, ENDPOINTS].min(axis=1) << 32 | edges[:, ENDPOINTS].max(axis=1)
    order = np.argsort(keys)
    return order[np.searchsorted(keys, sides[0].astype(np.int64) << 32 | sides[1], sorter=order)]


def merge_split_superpixels(graph: RegionGraph, first_round: Round) -> np.ndarray:
    """Merge the fragments of each superpixel that a cell boundary split. Return the new row of each previous row."""
    criterion = MergeCriterion(cost_threshold=2 / SCORE_UNIT, full_size=1.0)
    return _repeat_round(graph, replace(first_round, criterion=criterion))


def merge_regions_to_count(
    graph: RegionGraph, first_round: Round, n_regions: int, deferred_rows: np.ndarray = NO_IDS
) -> np.ndarray:
    """Run `first_round` until about `n_regions` remain, except on `deferred_rows`. Return each previous row's new row.

    The round's own threshold would leave one region in a smooth image, and too many for memory in a noisy one.
    """
    n_merges = max(0, len(graph.regions) - n_regions)
    costs = np.sort(get_merge_costs(simulate_round(graph, first_round.with_cost_threshold(1))))[:n_merges]
    threshold = costs[-1] + 1 / COST_UNIT if len(costs) else 0
    return _repeat_round(graph, first_round.with_cost_threshold(threshold), deferred_rows)


def _repeat_round(graph: RegionGraph, first_round: Round, deferred_rows: np.ndarray = NO_IDS) -> np.ndarray:
    """Run `first_round` again, reusing its edge scores. Return the new row of each previous row."""
    ids = graph.regions[:, REGION_ID].copy()
    graph.regions[:, REGION_ROUND] = first_round.number
    # Deferred regions skip the round. As frozen regions they would block their neighbors, transitively.
    graph.regions[deferred_rows, REGION_ROUND] += 1
    return find_merged_rows(graph, ids, agglomerate(graph, [first_round])[0].merges)
