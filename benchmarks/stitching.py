"""Time planning, stitching and the root for a very long video, and estimate their time on many workers. Linux only.

usage: stitching.py CLIP OUTPUT_DIRECTORY [FRAME_COUNT]

The graph is that of CLIP played forwards and backwards without a shot cut. One period is analyzed, and its volume is
copied along the video with shifted IDs. The stitches and the hierarchy then run as in any run.
"""

import sys
import time
from contextlib import contextmanager
from math import ceil
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from harness import loop_video, measure_in_subprocess, resize_video

from streamseg.chunking import DEFAULT_VOLUME_FRAMES, Volume, build_stitching_tiers
from streamseg.compute.executors import start_workers
from streamseg.features.downsampling import downsample_image
from streamseg.features.schema import POSITION_UNIT
from streamseg.graph.region_graph import (
    EDGE_A,
    EDGE_B,
    EDGE_FIRST_FRAME,
    EDGE_LAST_FRAME,
    FRAME_SHIFT,
    N_BASE_EDGE_COLUMNS,
    REGION_ENTRY,
    REGION_EXIT,
    REGION_ID,
    REGION_LAST_FRAME,
    RegionGraph,
)
from streamseg.methods.hierarchical import SPEC
from streamseg.methods.hierarchical.method import HierarchicalMethod
from streamseg.pipeline.frame_hashes import FrameHashes
from streamseg.pipeline.stitching import ScratchKind
from streamseg.pipeline.tasks import Run
from streamseg.settings import Settings
from streamseg.store import Store
from streamseg.store.directory import Directory
from streamseg.store.transaction import open_transaction
from streamseg.video import open_video

REPLICATED_KINDS = (
    ScratchKind.RESIDUAL_GRAPH,
    ScratchKind.FINISHED_GRAPH,
    ScratchKind.COARSE_MERGES,
    ScratchKind.FINEST_EDGES,
)


class Usage(NamedTuple):
    cpu_seconds: float
    peak_bytes: int


@contextmanager
def open_staged_store(parent_directory):
    """Yield a writable store with scratch storage, which is never committed."""
    with (
        TemporaryDirectory(dir=parent_directory) as directory,
        open_transaction(Directory.from_location(directory)) as transaction,
    ):
        yield Store.from_transaction(transaction, transaction.start_run())


def report_planning(output_directory, frame_count):
    blank = resize_video(np.zeros((16, 8, 8), np.uint8), output_directory / "blank.mp4", 16, height=2160, width=3840)
    video = loop_video(blank, output_directory / "planned.mp4", frame_count)
    measurement = measure_in_subprocess(video, output_directory / "planned.zarr", dry_run=True)
    print(f"Planning: {measurement['cpu_seconds']:.1f} CPU s, {measurement['peak_bytes'] / 1e6:.0f} MB", flush=True)
    video.unlink()


def analyze_period(clip, method, store):
    """Analyze one period between two short volumes, which give it two chunk boundaries.

    Returns the three volumes and the working size.
    """
    source = open_video(clip)
    size = Settings().get_working_size(source.height, source.width)
    forwards = [downsample_image(frame, size) for frame in source.read(0, DEFAULT_VOLUME_FRAMES // 2 + 1)]
    period = forwards + forwards[-2:0:-1]
    video = open_video(period[-1:] + period + period[:2])
    volumes = [Volume(0, 1), Volume(1, len(period) + 1), Volume(len(period) + 1, video.n_frames)]
    with start_workers(1) as workers:
        run = Run(video, store, volumes, size, workers, progress=False, frame_hashes=FrameHashes(0, video.n_frames))
        run.process_volumes("Analysing", method._analyze_volume, SPEC.halo)
    return volumes, size


def drop_unmatched_edges(store, period):
    """Drop the few edges to a region that the next copy lacks, because ties are broken by frame index."""
    residual = ScratchKind.RESIDUAL_GRAPH.read_arrays(store, period)
    next_ids = ScratchKind.SUPERPIXEL_IDS.read_arrays(store, period)["ids"] + (len(period) << FRAME_SHIFT)
    later_endpoints = residual["edges"][:, [EDGE_A, EDGE_B]].max(axis=1)
    is_matched = (later_endpoints < period.stop << FRAME_SHIFT) | np.isin(later_endpoints, next_ids)
    ScratchKind.RESIDUAL_GRAPH.write_arrays(store, period, **residual | {"edges": residual["edges"][is_matched]})


def shift_rows(name, rows, frame_offset):
    """Move the table of IDs, regions, edges or merges `rows` later by `frame_offset`, in place."""
    if name == "ids":
        rows += frame_offset << FRAME_SHIFT
        return
    if name != "regions":
        rows[:, :2] += frame_offset << FRAME_SHIFT
        if rows.shape[1] >= N_BASE_EDGE_COLUMNS:  # a graph's edges
            rows[:, [EDGE_LAST_FRAME, EDGE_FIRST_FRAME]] += (frame_offset, -frame_offset)
        return
    rows[:, REGION_ID] += frame_offset << FRAME_SHIFT
    rows[:, REGION_LAST_FRAME] += frame_offset
    rows[:, REGION_EXIT] += frame_offset * POSITION_UNIT**2
    rows[:, REGION_ENTRY] -= frame_offset * POSITION_UNIT**2


def replicate_period(source_store, source_volumes, store, frame_count):
    """Fill the scratch storage of `store` with shifted copies of the period, and return their volumes."""
    head, period, tail = source_volumes
    drop_unmatched_edges(source_store, period)
    offsets = range(0, frame_count, len(period))
    volumes = []
    for original, offset in [(head, 0), *((period, offset) for offset in offsets), (tail, offsets[-1])]:
        volume = Volume(original.start + offset, original.stop + offset)
        volumes.append(volume)
        for kind in REPLICATED_KINDS:
            arrays = kind.read_arrays(source_store, original)
            for name, rows in arrays.items():
                shift_rows(name, rows, offset)
            kind.write_arrays(store, volume, **arrays)
    return volumes


def make_run(store, volumes, size, workers):
    """Return a run on `volumes` for the stages that read no frames."""
    video = open_video(np.broadcast_to(np.uint8(0), (volumes[-1].stop, 1, 1)), axes="tyx")
    return Run(video, store, volumes, size, workers, progress=False, frame_hashes=FrameHashes(0, video.n_frames))


def measure_call(function, *arguments):
    """Return the CPU time of a call, and the peak memory of this process during it."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    start = time.process_time()
    function(*arguments)
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return Usage(time.process_time() - start, 1024 * int(peak.split()[1]))


def measure_hierarchy(method, run):
    builder = method._make_builder(run.size)
    return measure_call(builder.build_hierarchy, run, builder.create_empty_state())


def report_stitching(method, store, volumes, size):
    stitcher = method._make_stitcher(size)
    root = Volume(0, volumes[-1].stop)
    initial_mb = measure_call(lambda: None).peak_bytes / 1e6
    print(f"{len(root)} frames in {len(volumes)} volumes; {initial_mb:.0f} MB before stitching")

    def run_stitch(task):
        store.scratch.delete(*stitcher._run_stitch(store, task))

    steps = {}
    for number, tier in enumerate(build_stitching_tiers(volumes), 1):
        steps[f"Tier {number}"] = [measure_call(run_stitch, task) for task in tier.items()]
    if (RegionGraph(**ScratchKind.RESIDUAL_GRAPH.read_arrays(store, root)).find_endpoints() < 0).any():
        sys.exit("The root has dangling edges between copies of the period, so the figures would be wrong.")
    with start_workers(1) as workers:
        steps["Hierarchy"] = [measure_hierarchy(method, make_run(store, volumes, size, workers))]

    mean_seconds = {name: fmean(usage.cpu_seconds for usage in usages) for name, usages in steps.items()}
    for name, usages in steps.items():
        peak_mb = max(usage.peak_bytes for usage in usages) / 1e6
        print(f"{name}: {len(usages)} tasks of {mean_seconds[name]:.2f} CPU s, peak {peak_mb:.0f} MB")
    for worker_count in (1, 16, 256):
        seconds = sum(ceil(len(usages) / worker_count) * mean_seconds[name] for name, usages in steps.items())
        print(f"With {worker_count} workers, these steps would take {seconds:.0f} s")
    print(f"Finest regions: {store.open_array('tree/rank').shape[0] - 1}")


def main(clip, output_directory, frame_count=100_000):
    report_planning(Path(output_directory), int(frame_count))
    method = HierarchicalMethod.from_settings(Settings())
    with open_staged_store(output_directory) as period_store, open_staged_store(output_directory) as store:
        period_volumes, size = analyze_period(clip, method, period_store)
        volumes = replicate_period(period_store, period_volumes, store, int(frame_count))
        report_stitching(method, store, volumes, size)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
