"""The final pass over the video, which writes the full-resolution labels and the regions table."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from streamseg.chunking import REFERENCE_INTERVAL, Volume, Window, get_cell_size, needs_cells
from streamseg.pipeline.journal import ObsoleteKeys
from streamseg.pipeline.method import Method
from streamseg.pipeline.superpixel_storage import read_superpixels
from streamseg.pipeline.tasks import Job, Run, Step
from streamseg.postprocessing.frame_sequence import (
    LabeledSuperpixels,
    iter_filtered_frames,
    iter_refined_frames,
    iter_upsampled_frames,
)
from streamseg.postprocessing.labels import ParentLabels, Superpixels
from streamseg.postprocessing.region_properties import (
    BOTTOM,
    FLOW,
    LEFT,
    RIGHT,
    TOP,
    VOXELS,
    accumulate_frame,
    make_property_table,
)
from streamseg.store import HierarchyInfo, Store
from streamseg.store.schema import REGION_FIELDS


def write_labels(run: Run, method: Method, hierarchy: HierarchyInfo) -> None:
    """Write the label arrays and the regions table, after `method.find_regions` has run."""
    chunk_size = (
        get_cell_size(run.size) if run.writes_tiles else None
    )  # so that each chunk has one writer in any tiling
    levels = None if needs_cells(run.size) else method.smoothed_levels  # smoothing would need labels beyond the tile
    run.store.create_labels(run.video.shape, chunk_size, hierarchy.label_names)
    step = Step("Writing", partial(_write_tile, method, levels, hierarchy.default_level), tiles=run.written_tiles)
    run.process_in_steps("Writing", [step], halo=(REFERENCE_INTERVAL, 1) if levels else (0, 0))
    volumes = run.volumes[1:] if run.store.base else run.volumes  # the base has the rows of its last frame
    run.workers.call(partial(_write_regions_table, run.store, run.written_tiles), volumes)


def _write_tile(method: Method, levels: tuple[int, int] | None, default_level: int, job: Job) -> ObsoleteKeys:
    """Write one tile of a volume. Labels index `table` and `ids`, so that the full-size array has a narrow dtype."""
    obsolete_keys = ObsoleteKeys()
    finest_ids, superpixels = read_superpixels(job, method.load_finest_ids, obsolete_keys, include_halo=bool(levels))
    ids, rows = np.unique(finest_ids.astype(np.uint32), return_inverse=True)
    table = make_property_table(ids)
    window = job.tile.rescale(job.size, job.full_size)
    image_range = job.volume.extend_to_reference_frame().pad((1, 1), job.root.stop) if levels else job.volume
    images = job.report_progress(job.subclip.crop_window(window).read(image_range.start - job.padded.start))
    labels = np.empty(window.size, np.promote_types(np.min_scalar_type(len(ids)), np.uint16))
    frames = _attach_labels(superpixels, rows)
    if levels:
        parents = _read_parent_labels(job.store, ids, levels)
        filtered = iter_filtered_frames(frames, images, parents, image_range.start - job.label_range.start)
        upsampled = iter_refined_frames(filtered, image_range.start, job.volume, parents, labels)
    else:
        upsampled = iter_upsampled_frames(frames, images, labels)

    def iter_final_labels() -> Iterator[np.ndarray]:
        for frame_index, (frame, image) in enumerate(upsampled, job.volume.start):
            accumulate_frame(labels, image, frame_index, table)
            np.add.at(table[:, FLOW:], frame.labels, frame.superpixels.flows)
            yield labels

    default_ids = _read_level_lookup(job.store, default_level, ids) if default_level else None
    job.store.write_labels(job.volume.start, iter_final_labels(), (job.tile.top, job.tile.left), ids, default_ids)
    present = table[table[:, VOXELS:].any(axis=1)]  # the other regions are in other tiles, or only in the halo
    present[:, [LEFT, TOP, RIGHT, BOTTOM]] += (job.tile.left, job.tile.top) * 2
    job.store.scratch.put(_get_properties_key(job.volume, job.tile), table=present)
    return obsolete_keys


def _read_level_lookup(store: Store, level: int, ids: np.ndarray) -> np.ndarray:
    """Return the id at `level` of each of the sorted finest `ids`."""
    return store.open_array(f"levels/{level}")[ids[0] : ids[-1] + 1][ids - ids[0]]


def _read_parent_labels(store: Store, ids: np.ndarray, levels: tuple[int, int]) -> ParentLabels:
    """Return the ancestors of the sorted finest `ids` at the two `levels`."""
    lookups = (_read_level_lookup(store, level, ids) for level in levels)
    return ParentLabels(*(np.unique(lookup, return_inverse=True)[1].astype(np.uint32) for lookup in lookups))


def _attach_labels(frames: Iterable[Superpixels], labels: np.ndarray) -> Iterator[LabeledSuperpixels]:
    """Split `labels`, which has an entry for each superpixel of all `frames`, by frame."""
    for superpixels in frames:
        frame_labels, labels = np.split(labels, [len(superpixels.flows)])
        yield LabeledSuperpixels(superpixels, frame_labels.astype(np.uint32))


def _write_regions_table(store: Store, tiles: list[Window], volumes: list[Volume]) -> None:
    batches = (store.scratch.get(_get_properties_key(volume, tile))["table"] for volume in volumes for tile in tiles)
    store.write_table("regions", REGION_FIELDS, batches)


def _get_properties_key(volume: Volume, tile: Window) -> str:
    return f"properties/{volume.name}{tile.suffix}"
