"""Measure the serial steps after stitching on a generated graph, by default a day long. Linux only.

usage: root_memory.py CLIP OUTPUT_DIRECTORY [FRAME_COUNT]

The graph is that of CLIP played forwards and backwards, as in stitching.py. A few periods are stitched, and the
finished graph of the middle one is repeated with shifted IDs whenever it is read. Fail if the peak exceeds 2 GB.
"""

import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
from stitching import (
    analyze_period,
    make_run,
    measure_call,
    measure_hierarchy,
    open_staged_store,
    replicate_period,
    shift_rows,
)

from streamseg.chunking import Volume, build_ancestor_paths
from streamseg.compute.executors import start_workers
from streamseg.graph.region_graph import FRAME_SHIFT, REGION_ID
from streamseg.methods.hierarchical.method import HierarchicalMethod
from streamseg.pipeline.stitching import ScratchKind, is_in_frames
from streamseg.settings import Settings
from streamseg.store import Scratch

MAX_PEAK_BYTES = 2 * 10**9
STITCHED_PERIOD_COUNT = 5
GENERATED_KINDS = (ScratchKind.FINISHED_GRAPH, ScratchKind.COARSE_MERGES, ScratchKind.FINEST_EDGES)


@dataclass(frozen=True)
class PeriodicScratch(Scratch):
    """Scratch storage in which each volume has a shifted copy of `tables`, and each stitch has none of their rows."""

    tables: dict
    period: Volume

    def get(self, key):
        kind, _, name = key.partition("/")
        if kind not in self.tables:
            return super().get(key)
        node = Volume(*map(int, name.split("-")))
        arrays = {}
        for table_name, rows in self.tables[kind].items():
            rows = rows[: None if len(node) == len(self.period) else 0].copy()
            shift_rows(table_name, rows, node.start - self.period.start)
            is_pair = table_name in ("edges", "merges")
            arrays[table_name] = rows[rows[:, :2].min(axis=1) >= 0] if is_pair else rows  # none precedes frame 0
        return arrays


def extract_period(store, volumes, period):
    """Return the rows that belong to the regions of `period`, by scratch kind and table name."""
    tables = {}
    for kind in GENERATED_KINDS:
        records = [kind.read_arrays(store, node) for node in build_ancestor_paths(volumes)]
        tables[kind] = {name: np.concatenate([record[name] for record in records]) for name in records[0]}
    graph, coarse, finest = tables.values()
    graph["regions"] = graph["regions"][is_in_frames(graph["regions"][:, REGION_ID], period)]
    coarse["ids"] = coarse["ids"][is_in_frames(coarse["ids"], period)]
    for record, name, ids in (
        (graph, "edges", graph["regions"][:, REGION_ID]),
        (coarse, "merges", coarse["ids"]),
        (finest, "edges", coarse["ids"]),
    ):
        rows = record[name][is_in_frames(record[name][:, :2].max(axis=1), period)]
        # Ties are broken by frame index, so the previous period may lack a few of this one's regions.
        record[name] = rows[np.isin(rows[:, :2], [ids, ids - (len(period) << FRAME_SHIFT)]).all(axis=1)]
        print(f"A period has {len(rows)} {name}, of which {len(record[name])} repeat")
    return tables


def main(clip, output_directory, frame_count=2_600_000):
    method = HierarchicalMethod.from_settings(Settings())
    open_store = partial(open_staged_store, output_directory)
    with open_store() as period_store, open_store() as stitched, open_store() as store, start_workers(1) as workers:
        period_volumes, size = analyze_period(clip, method, period_store)
        period_length = len(period_volumes[1])
        volumes = replicate_period(period_store, period_volumes, stitched, STITCHED_PERIOD_COUNT * period_length)
        method._make_stitcher(size).stitch_volumes(make_run(stitched, volumes, size, workers))
        period = volumes[len(volumes) // 2]
        store.scratch = PeriodicScratch(store.scratch.directory, extract_period(stitched, volumes, period), period)
        volumes = Volume(0, -(-int(frame_count) // period_length) * period_length).split(period_length)
        initial_mb = measure_call(lambda: None).peak_bytes / 1e6
        usage = measure_hierarchy(method, make_run(store, volumes, size, workers))
        print(f"{volumes[-1].stop} frames, {store.open_array('tree/rank').shape[0] - 1} finest regions")
        print(f"{usage.cpu_seconds:.0f} CPU s; peak {usage.peak_bytes / 1e6:.0f} MB, from {initial_mb:.0f} MB before")
    return 0 if usage.peak_bytes <= MAX_PEAK_BYTES else "The peak exceeds 2 GB."


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
