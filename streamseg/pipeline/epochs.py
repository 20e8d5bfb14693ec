"""The rounds without a `max_duration`, and the hierarchy, in memory that does not depend on the video's length.

The epochs are a fixed grid of frames, and run in sequence. Each agglomerates a window of the stitched graph, and
decides the merges of the finest regions that begin in it. The window's earlier regions are pinned, and its later ones
are only lookahead. Every region merges into an earlier one, so no epoch changes a label that a previous one assigned.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from streamseg.agglomeration.greedy_merge import COST_UNIT, KEY_BITS, MERGE_CHILD, MERGE_PRIORITY, MERGE_ROUND
from streamseg.agglomeration.merge_tree import MergeTree
from streamseg.agglomeration.pinning import PinnedRegions
from streamseg.agglomeration.rounds import Round, agglomerate
from streamseg.chunking import Volume
from streamseg.pipeline.stitching import Stitcher, is_in_frames
from streamseg.pipeline.tasks import Run
from streamseg.store import Store

EPOCH_FRAMES = 4096
LOOKAHEAD_FRAMES = 512
MAX_GAP_FRAMES = 64  # a region that ended longer before an epoch may be absent from its window

_ROUND_HEIGHT = 2 * COST_UNIT  # a merge's height is round × _ROUND_HEIGHT + cost × COST_UNIT
_COST_BIN_EDGES = np.arange(int(COST_UNIT**0.5)) ** 2  # most costs are small
_STATE_KEY = "epochs/state-{}"  # by the first frame after the epoch
_TREE_KEY = "epochs/tree-{}"


class HierarchyState(NamedTuple):
    """What later frames need of the hierarchy over the earlier ones."""

    pinned: PinnedRegions  # the finest regions that they can merge into
    region_counts: np.ndarray  # int64 (n_levels,)
    bin_counts: np.ndarray  # int64: the histogram of merge heights, highest bin first


class _EpochTask(NamedTuple):
    frames: Volume
    nodes: list[Volume]  # of the stitching tree, that overlap the window


@dataclass(frozen=True)
class HierarchyBuilder:
    """An executor of `rounds` on the graph that `stitcher` finished, which writes the merge tree and its levels."""

    stitcher: Stitcher
    rounds: Sequence[Round]
    levels: np.ndarray  # float64 rows (round, cost) at which each level after the finest ends

    def create_empty_state(self) -> HierarchyState:
        level_count = len(self.levels) + 1
        bin_counts = np.zeros(len(self._bin_edges), np.int64)
        return HierarchyState(PinnedRegions.create_empty(level_count), np.zeros(level_count, np.int64), bin_counts)

    def build_hierarchy(self, run: Run, state: HierarchyState) -> HierarchyState:
        """Add the regions of the run's stitched volumes to the hierarchy with `state`, and return the final state."""
        first_label = int(state.region_counts[0]) + 1
        run.workers.call(partial(self.stitcher.number_regions, run.store, state.pinned, first_label), run.volumes)
        frames = Volume(1 if run.store.base else 0, run.video.n_frames)
        _write_state(run.store, frames.start, state)
        epochs = frames.split(EPOCH_FRAMES)
        for epoch in epochs:
            window = self._get_window(epoch)
            paths = run.find_ancestor_paths(window.start, window.stop)
            nodes = list(dict.fromkeys(node for path in paths for node in path))
            jobs = {epoch.name: partial(_EpochTask, epoch, nodes)}
            list(run.map_jobs(f"Epoch {epoch.name}", partial(self._run_epoch, run.store), jobs))
        run.workers.call(partial(_write_arrays, run.store), epochs)
        return _read_state(run.store, frames.stop)

    @cached_property
    def _level_heights(self) -> np.ndarray:
        return np.array([int(number) * _ROUND_HEIGHT + round(cost * COST_UNIT) for number, cost in self.levels])

    @cached_property
    def _bin_edges(self) -> np.ndarray:
        """The sorted lower edges of the bins of heights. No bin spans a level, and the last is for unmerged regions."""
        round_heights = np.arange([*self.stitcher.rounds, *self.rounds][-1].number + 2) * _ROUND_HEIGHT
        return np.union1d(round_heights[:-1, None] + _COST_BIN_EDGES, [*self._level_heights, round_heights[-1]])

    def _get_window(self, epoch: Volume) -> Volume:
        """Return the range in which the regions of the epoch's graph begin."""
        return Volume(epoch.start - self.stitcher.max_duration - MAX_GAP_FRAMES, epoch.stop + LOOKAHEAD_FRAMES)

    def _run_epoch(self, store: Store, task: _EpochTask) -> None:
        frames, nodes = task
        pinned, region_counts, bin_counts = _read_state(store, frames.start)
        graph = self.stitcher.read_finished_graph(store, nodes, self._get_window(frames))
        results = agglomerate(graph, pinned.constrain_rounds(self.rounds, self.levels[:, 0]))
        ids, merges = self.stitcher.read_merges(store, nodes, frames)
        merges = np.concatenate([merges, *(result.merges for result in results)])
        merges = merges[is_in_frames(merges[:, MERGE_CHILD], frames)]

        # The pinned regions are the first roots of this tree.
        tree = MergeTree.from_merges(np.concatenate([pinned.ids, ids]), merges)
        first = len(pinned.ids) + 1
        heights = np.sort(merges[:, MERGE_ROUND] * _ROUND_HEIGHT + (merges[:, MERGE_PRIORITY] >> KEY_BITS))
        new_counts = len(ids) - np.searchsorted(heights, [0, *self._level_heights])
        new_bin_counts = np.diff(np.searchsorted(heights, self._bin_edges), append=len(ids))[::-1]
        labels = np.empty((len(region_counts), len(tree.rank)), np.uint32)
        for level, (count, new_count) in enumerate(zip(region_counts, new_counts, strict=True)):
            root_labels = np.concatenate([[0], pinned.labels[:, level], count + 1 + np.arange(new_count)])
            labels[level] = root_labels[tree.cut(len(pinned.ids) + new_count)]

        store.scratch.put(
            _TREE_KEY.format(frames.stop),
            lookups=labels[1:, first:],
            parent=labels[0, tree.parent[first:]],
            rank=tree.rank[first:] - np.uint32(len(pinned.ids)),
            bin_counts=new_bin_counts,
        )
        next_window = self._get_window(Volume(frames.stop, frames.stop))
        pinned = pinned.extend(ids, labels[:, first:].T).drop_before(next_window.start)
        _write_state(
            store, frames.stop, HierarchyState(pinned, region_counts + new_counts, bin_counts + new_bin_counts)
        )


def _write_state(store: Store, frame: int, state: HierarchyState) -> None:
    store.scratch.put(
        _STATE_KEY.format(frame), **state._asdict() | {"pinned": state.pinned.labels}, ids=state.pinned.ids
    )


def _read_state(store: Store, frame: int) -> HierarchyState:
    arrays = store.scratch.get(_STATE_KEY.format(frame))
    pinned = PinnedRegions(arrays.pop("ids"), arrays.pop("pinned"))
    return HierarchyState(pinned, **arrays)


def _write_arrays(store: Store, epochs: list[Volume]) -> None:
    """Write the merge tree and the lookups of the levels, one epoch at a time."""
    initial = _read_state(store, epochs[0].start)
    bin_counts = _read_state(store, epochs[-1].stop).bin_counts
    names = ["tree/parent", *(f"levels/{level}" for level in range(1, len(initial.region_counts)))]
    store.create_groups("tree", "levels")
    # The label writer reads the lookups from the smallest pinned label on.
    first_row = int(initial.pinned.labels[:, 0].min(initial=initial.region_counts[0]))
    writers = [store.open_lookup_writer(name, first_row) for name in names]
    rank_writer = store.open_vector_writer("tree/rank")
    rank_writer.add_rows(np.zeros(1, np.uint32))
    # Ranks are in order of bin, then of epoch, and then of the rank within the epoch.
    offsets = bin_counts.cumsum() - bin_counts
    for ranks in _iter_base_ranks(store):
        rank_writer.add_rows(_interleave_ranks(ranks, initial.bin_counts, offsets))
    offsets += initial.bin_counts
    for epoch in epochs:
        arrays = store.scratch.get(_TREE_KEY.format(epoch.stop))
        for writer, rows in zip(writers, [arrays["parent"], *arrays["lookups"]], strict=True):
            writer.add_rows(rows)
        rank_writer.add_rows(_interleave_ranks(arrays["rank"], arrays["bin_counts"], offsets))
        offsets += arrays["bin_counts"]
    for writer in (*writers, rank_writer):
        writer.close()


def _iter_base_ranks(store: Store) -> Iterator[np.ndarray]:
    """Yield the ranks of the result that `store` extends, if any, without the unused entry 0."""
    for index, ranks in enumerate(store.base.read_table("tree/rank") if store.base else ()):
        yield ranks if index else ranks[1:]


def _interleave_ranks(ranks: np.ndarray, bin_counts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Shift `ranks`, which count from 1 through bins of `bin_counts`, so that each bin starts after its offset."""
    stops = bin_counts.cumsum()
    return (ranks + (offsets - stops + bin_counts)[np.searchsorted(stops, ranks)]).astype(np.uint32)
