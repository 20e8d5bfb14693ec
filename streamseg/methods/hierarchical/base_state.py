"""The hierarchy of the result that a run appends to, as the state from which the run continues."""

from dataclasses import replace
from functools import partial

import numpy as np

from streamseg.agglomeration.pinning import PinnedRegions
from streamseg.chunking import Window
from streamseg.graph.region_graph import NO_IDS
from streamseg.pipeline.appending import resize_nearest
from streamseg.pipeline.epochs import HierarchyState
from streamseg.pipeline.journal import ObsoleteKeys
from streamseg.pipeline.stitching import ScratchKind, Stitcher
from streamseg.pipeline.superpixel_storage import read_superpixels
from streamseg.pipeline.tasks import Job, Run
from streamseg.store import Store


def load_base_state(run: Run, base: Store, stitcher: Stitcher) -> HierarchyState:
    """Return the state of `base`, in which each superpixel of the run's frame 0 is pinned to its majority label."""
    first_run = replace(run, volumes=run.volumes[:1], progress=False)
    (finest,) = first_run.map_volumes("Pinning", partial(_find_majority_labels, base, run.written_tiles))
    start = int(finest.min())
    counts = base.read_manifest().outline.region_counts
    lookups = (base.open_array(f"levels/{level}")[start : int(finest.max()) + 1] for level in range(1, len(counts)))
    labels = np.column_stack([finest, *(lookup[finest - start] for lookup in lookups)])
    ids = ScratchKind.SUPERPIXEL_IDS.read_arrays(run.store, run.volumes[0])["ids"]
    pinned = PinnedRegions(ids, labels)
    merge_regions = partial(stitcher.merge_pinned_regions, run.store, run.volumes[0])
    list(run.map_jobs("Merging pinned regions", merge_regions, {"all": lambda: pinned}))
    return HierarchyState(pinned, np.array(counts), base.read_append_state()["bin_counts"])


def _find_majority_labels(base: Store, tiles: list[Window], job: Job) -> np.ndarray:
    """Return the uint32 finest label of each superpixel."""
    labels = resize_nearest(base.open_labels()[-1], job.size)
    keys = []
    counts = []
    for tile in tiles:
        _, (superpixels,) = read_superpixels(replace(job, tile=tile), lambda _: NO_IDS, ObsoleteKeys(), False)
        tile_keys, tile_counts = np.unique(
            superpixels.labels.astype(np.int64) << 32 | labels[tile.slices], return_counts=True
        )
        keys.append(tile_keys)
        counts.append(tile_counts)
    unique_keys, inverse = np.unique(np.concatenate(keys), return_inverse=True)
    by_count = unique_keys[np.argsort(-np.bincount(inverse, np.concatenate(counts)), kind="stable")]
    return by_count[np.unique(by_count >> 32, return_index=True)[1]].astype(np.uint32)
