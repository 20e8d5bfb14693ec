"""Lookup tables from finest ids to a cut's ids, which are read by slices so that memory is flat."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from streamseg.store import Store
lazy from streamseg.agglomeration.merge_tree import MergeTree  # only this needs numba, which is slow to import

_WINDOW_ALIGNMENT = 1 << 15
_MAX_WINDOW_SIZE = 1 << 18
_SCAN_BATCH_SIZE = 1 << 20


class SliceReader(Protocol):
    """A one-dimensional array whose slices are read or computed on demand."""

    @property
    def size(self) -> int: ...

    def __getitem__(self, ids: slice, /) -> np.ndarray: ...


def iter_id_slices(size: int) -> Iterator[slice]:
    """Yield consecutive slices of bounded length that cover a lookup of `size` entries."""
    return (slice(start, min(start + _SCAN_BATCH_SIZE, size)) for start in range(0, size, _SCAN_BATCH_SIZE))


class LazyLookup:
    """The lookup `array`, followed by the table `coarser_ids` if there is one.

    It caches the entries around the last slice. Ids are ordered by first appearance, so nearby frames share them.
    """

    def __init__(self, array: SliceReader, coarser_ids: np.ndarray | None = None) -> None:
        self.size = array.size
        self.dtype = np.dtype(np.uint32) if coarser_ids is None else coarser_ids.dtype
        self._array = array
        self._coarser_ids = coarser_ids
        self._window = (0, np.empty(0, self.dtype))  # its first id and its entries; threads replace both at once

    def __getitem__(self, ids: slice) -> np.ndarray:
        start, stop, _ = ids.indices(self.size)
        first_id, entries = self._window
        if not first_id <= start <= stop <= first_id + len(entries):
            first_id = start - start % _WINDOW_ALIGNMENT
            entries = self._array[first_id : stop + -stop % _WINDOW_ALIGNMENT]
            if self._coarser_ids is not None:
                entries = self._coarser_ids[entries]
            if len(entries) <= _MAX_WINDOW_SIZE:
                self._window = (first_id, entries)
        return entries[start - first_id : stop - first_id]


def cut_stored_tree(store: Store, n_regions: int, finer_level: int, finer_count: int) -> LazyLookup | np.ndarray:
    """Return the lookup of the cut with `n_regions`, which merges the `finer_count` regions of `finer_level`.

    The tree is scanned in batches, and only its part above that level is kept.
    """
    parent_array = store.open_array("tree/parent")
    rank_array = store.open_array("tree/rank")
    batches = list(iter_id_slices(rank_array.size))
    nodes = (np.stack([parent_array[batch], rank_array[batch]]) for batch in batches)
    parents, ranks = np.hstack([batch_nodes[:, batch_nodes[1] <= finer_count] for batch_nodes in nodes]).copy()
    if finer_level == 0:
        return MergeTree(parents, ranks).cut(n_regions)
    finer_lookup = store.open_array(f"levels/{finer_level}")
    parent_ids, inverse = np.unique(parents, return_inverse=True)
    groups = np.split(parent_ids, np.searchsorted(parent_ids, [batch.stop for batch in batches[:-1]]))
    finer_ids = [finer_lookup[batch][group - batch.start] for batch, group in zip(batches, groups, strict=True)]
    return LazyLookup(finer_lookup, MergeTree(np.concatenate(finer_ids)[inverse], ranks).cut(n_regions))
