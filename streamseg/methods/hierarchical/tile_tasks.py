"""The three steps that analyze a volume of large frames.

1. `compute_global_motion`: one task stores each downsampled frame, with its motion, in scratch.
2. `analyze_tile`: one task for each tile stores the graphs of its cells.
3. `iter_joined_graphs`: one task joins those into frame graphs, which are agglomerated as for any frame size.

Each step includes the next volume's first frame, for the temporal edges, so no volume depends on another.
"""

from collections.abc import Iterator
from itertools import islice

from streamseg.agglomeration.rounds import Round
from streamseg.chunking import Window, get_cell_size
from streamseg.graph.region_graph import RegionGraph
from streamseg.methods.hierarchical.cell_graph import CellGraph, get_source_window, iter_cell_graphs
from streamseg.methods.hierarchical.downsampled_frame import DownsampledFrame, iter_downsampled_frames
from streamseg.methods.hierarchical.frame_graph import link_frames
from streamseg.methods.hierarchical.tiled_frame_graph import TiledFrameGraph, join_cell_graphs
from streamseg.pipeline.journal import ObsoleteKeys
from streamseg.pipeline.superpixel_storage import SuperpixelWriter
from streamseg.pipeline.tasks import Job


def compute_global_motion(job: Job) -> None:
    """Store the downsampled frames of the job's volume."""
    frames = iter_downsampled_frames(job.read_frames(), job.size, job.volume.start - job.padded.start)
    for index, frame in zip(_get_frame_indices(job), frames, strict=False):
        job.store.scratch.put(_get_frame_key(job, index), **frame.to_arrays())


def analyze_tile(first_round: Round, job: Job) -> None:
    """Store the graph of each cell of the job's tile, in each frame."""
    indices = _get_frame_indices(job)
    source = job.subclip.crop_window(get_source_window(job.tile, job.size, job.full_size))
    images = job.report_progress(source.read(indices.start - job.padded.start, indices.stop - job.padded.start))
    for index, image in zip(indices, images, strict=True):
        for cell, graph in iter_cell_graphs(_load_frame(job, index), job.tile, image, job.full_size, first_round):
            job.store.scratch.put(_get_cell_key(job, index, cell), **graph._asdict())


def iter_joined_graphs(
    job: Job, first_round: Round, output_tiles: list[Window], obsolete_keys: ObsoleteKeys
) -> Iterator[RegionGraph]:
    """Yield each frame's graph, and store its superpixels for each of `output_tiles`.

    The scratch keys of the previous two steps are appended to `obsolete_keys`.
    """
    cells = Window.from_size(job.size).split(get_cell_size(job.size))

    def join_frame(index: int) -> TiledFrameGraph:
        keys = {cell: _get_cell_key(job, index, cell) for cell in cells}
        obsolete_keys.extend([*keys.values(), _get_frame_key(job, index)])
        graphs = {cell: CellGraph(**job.store.scratch.get(key)) for cell, key in keys.items()}
        return join_cell_graphs(index, _load_frame(job, index), graphs, first_round)

    writers = {tile: SuperpixelWriter(job, tile) for tile in output_tiles}
    for frame in islice(link_frames(map(join_frame, job.report_progress(_get_frame_indices(job)))), len(job.volume)):
        for tile, writer in writers.items():
            writer.add_with_flow_sums(frame.labels[tile.slices], frame.sum_tile_flow(tile))
        yield frame.graph


def _get_frame_indices(job: Job) -> range:
    return range(job.volume.start, min(job.volume.stop + 1, job.root.stop))


def _load_frame(job: Job, index: int) -> DownsampledFrame:
    return DownsampledFrame.from_arrays(job.store.scratch.get(_get_frame_key(job, index)), job.size)


def _get_frame_key(job: Job, index: int) -> str:
    return f"downsampled/{job.volume.name}-{index}"


def _get_cell_key(job: Job, index: int, cell: Window) -> str:
    return f"cells/{job.volume.name}-{index}{cell.suffix}"
