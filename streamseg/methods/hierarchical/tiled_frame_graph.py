"""The graph of a large frame, joined from the graphs of its cells, with the edges to the next frame."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streamseg.agglomeration.greedy_merge import compute_edge_keys
from streamseg.agglomeration.rounds import Round
from streamseg.chunking import Size, Window, get_cell_size, needs_cells
from streamseg.features.downsampling import downsample_image
from streamseg.features.region_statistics import add_frame_statistics, build_temporal_edges
from streamseg.features.schema import EDGE_LENGTH
from streamseg.graph.contraction import contract_edges
from streamseg.graph.region_graph import (
    EDGE_A,
    EDGE_B,
    EDGE_KEY,
    EDGE_ROUND,
    FRAME_SHIFT,
    REGION_ID,
    REGION_LAST_FRAME,
    RegionGraph,
)
from streamseg.methods.hierarchical.cell_graph import (
    ENDPOINTS,
    REGIONS_PER_FRAME,
    CellGraph,
    iter_cell_graphs,
    merge_regions_to_count,
    merge_split_superpixels,
)
from streamseg.methods.hierarchical.downsampled_frame import DownsampledFrame, iter_downsampled_frames
from streamseg.methods.hierarchical.frame_graph import FrameGraph, iter_frame_graphs, link_frames
from streamseg.motion.half_resolution import iter_half_resolution_frames
from streamseg.postprocessing.region_properties import sum_flow

_FRACTION_UNIT = 1 << 10  # the fixed-point scale at which an edge's sums are divided among its pixels


class TiledFrameGraph(NamedTuple):
    """The counterpart of `FrameGraph` for a frame that is processed in cells."""

    frame: DownsampledFrame
    labels: np.ndarray  # uint16 (height, width): each pixel's row of `graph.regions`
    graph: RegionGraph

    def sum_tile_flow(self, tile: Window) -> np.ndarray:
        """Return `sum_flow` over the pixels of `tile`, with a row for every region of the frame."""
        flows = np.zeros((len(self.graph.regions), 3), np.int64)
        for cell in tile.split(get_cell_size(self.frame.size)):
            sums = sum_flow(self.labels[cell.slices].astype(np.int32), self.frame.sample_velocity(cell))
            flows[: len(sums)] += sums
        return flows

    def add_temporal_edges(self, following: TiledFrameGraph) -> None:
        """Append the edges along the flow to the next frame, computed cell by cell to bound memory."""
        motion = self.frame.frame.forward
        if motion is None:
            return
        regions = (self.graph.regions, following.graph.regions)
        ids = np.concatenate([table[:, REGION_ID] for table in regions])
        batches = []
        for cell in Window.from_size(self.frame.size).split(get_cell_size(self.frame.size)):
            flow = self.frame.sample_velocity(cell) + np.array([cell.left, cell.top], np.float32)
            error = self.frame.sample_window(motion.photometric_error, cell)
            labels = (np.ascontiguousarray(self.labels[cell.slices]), following.labels)
            edges = build_temporal_edges(flow, error, motion.gain, labels, regions)
            edges[:, ENDPOINTS] = np.searchsorted(ids, edges[:, ENDPOINTS])
            batches.append(edges)
        self.graph.edges = np.concatenate([self.graph.edges, _merge_parallel_edges(batches, ids)])


def iter_graphs_in_memory(
    images: Iterable[np.ndarray], size: Size, first_round: Round
) -> Iterator[FrameGraph | TiledFrameGraph]:
    """Yield the graph of each full-resolution RGB image, for any working `size` and without using scratch."""
    if not needs_cells(size):
        frames = iter_half_resolution_frames(downsample_image(image, size) for image in images)
        return iter_frame_graphs(enumerate(frames), first_round)
    pending_images: deque[np.ndarray] = deque()

    def build_graph(frame_index: int, frame: DownsampledFrame) -> TiledFrameGraph:
        image = pending_images.popleft()
        cells = iter_cell_graphs(frame, Window.from_size(size), image, image.shape[:2], first_round)
        return join_cell_graphs(frame_index, frame, dict(cells), first_round)

    downsampled_frames = iter_downsampled_frames(enqueue_images(images, pending_images), size)
    return link_frames(build_graph(index, frame) for index, frame in enumerate(downsampled_frames))


def enqueue_images(images: Iterable[np.ndarray], queue: deque[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield each image after appending it to `queue`. `itertools.tee` would retain dozens of consumed images."""
    for image in images:
        queue.append(image)
        yield image


def join_cell_graphs(
    frame_index: int, frame: DownsampledFrame, cells: dict[Window, CellGraph], first_round: Round
) -> TiledFrameGraph:
    """Join the graphs of all `cells` of a frame, which are in raster order, and complete `first_round`."""
    row_offsets = {}
    n_regions = 0
    for cell, cell_graph in cells.items():
        cell_graph.edges[:, ENDPOINTS] += n_regions
        row_offsets[cell] = n_regions
        n_regions += len(cell_graph.regions)
    ids = (frame_index << FRAME_SHIFT) + np.arange(n_regions)
    regions = np.concatenate([cell_graph.regions for cell_graph in cells.values()])
    regions[:, REGION_ID] = ids
    regions[:, REGION_LAST_FRAME] = frame_index
    batches = [*(cell_graph.edges for cell_graph in cells.values()), *_iter_boundary_edges(cells, row_offsets)]
    graph = RegionGraph(regions, _merge_parallel_edges(batches, ids))
    graph.edges[:, EDGE_ROUND] = first_round.number

    superpixel_rows = merge_split_superpixels(graph, first_round)
    rows = merge_regions_to_count(graph, first_round, REGIONS_PER_FRAME)[superpixel_rows]
    add_frame_statistics(graph)
    labels = np.empty(frame.size, np.uint16)
    for cell, cell_graph in cells.items():
        labels[cell.slices] = rows[row_offsets[cell] :].take(cell_graph.labels)
    return TiledFrameGraph(frame, labels, graph)


def _iter_boundary_edges(cells: dict[Window, CellGraph], row_offsets: dict[Window, int]) -> Iterator[np.ndarray]:
    """Yield the edges across each cell boundary. A pixel adds its fraction of an edge to the two regions at it."""
    cells_by_corner = {(cell.top, cell.left): cell for cell in cells}
    for cell, graph in cells.items():
        sides = (((cell.bottom, cell.left), graph.bottom_edge_rows), ((cell.top, cell.right), graph.right_edge_rows))
        for axis, (corner, edge_rows) in enumerate(sides):
            if neighbor := cells_by_corner.get(corner):
                fractions = (graph.boundary_edges * _FRACTION_UNIT // graph.boundary_edges[:, [EDGE_LENGTH]])[edge_rows]
                fractions[:, EDGE_A] = graph.labels.take(-1, axis) + np.int64(row_offsets[cell])
                fractions[:, EDGE_B] = cells[neighbor].labels.take(0, axis) + np.int64(row_offsets[neighbor])
                edges = contract_edges([fractions])
                edges[:, EDGE_B + 1 :] //= _FRACTION_UNIT
                yield edges


def _merge_parallel_edges(batches: list[np.ndarray], ids: np.ndarray) -> np.ndarray:
    """Return one unscored edge for each pair of regions, from `batches` of edges whose endpoints index `ids`."""
    edges = contract_edges(batches)
    edges[:, ENDPOINTS] = ids[edges[:, ENDPOINTS]]
    edges[:, EDGE_ROUND] = -1
    edges[:, EDGE_KEY] = compute_edge_keys(edges[:, EDGE_A], edges[:, EDGE_B])
    return edges
