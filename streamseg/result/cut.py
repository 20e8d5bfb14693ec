"""One cut of a stored hierarchy, as an array that is read on indexing."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
lazy import dask.array as da

from streamseg.chunking import Volume
from streamseg.errors import OptionError
from streamseg.postprocessing.run_lengths import RunLengths
from streamseg.result.lookups import LazyLookup, cut_stored_tree
from streamseg.settings import validate_integer
from streamseg.store import HierarchyInfo, Store

_DASK_CHUNK_PIXELS = 1 << 22
_READ_BATCH_PIXELS = 1 << 21
_LOOKUP_BATCH_SIZE = 1 << 16  # `take` copies its indices to int64, which should stay in the processor's cache
_MAX_LOADED_LOOKUP_SIZE = 1 << 17  # a whole lookup saves finding each frame's range of ids


@dataclass(frozen=True, eq=False, repr=False)
class Cut:
    """The labels (t, y, x) of one cut of the hierarchy, with numpy-style indexing."""

    store: Store
    n_regions: int
    table: str | np.ndarray | LazyLookup | None  # the lookup from finest ids, or its name; None at the finest level
    parent_level: int | None  # the next coarser level, if the regions nest in one
    computed_labels: Any = None  # an array that takes the place of the store's finest labels

    ndim = 3

    @classmethod
    def from_hierarchy(cls, store: Store, hierarchy: HierarchyInfo, level: int | None, n_regions: int | None) -> Cut:
        """Return a level, or the cut with `n_regions`. The default is the clusters, or else the default level."""
        counts = hierarchy.region_counts
        if level is not None and n_regions is not None:
            raise OptionError("give `level` or `n_regions`, not both")
        if n_regions is not None:
            n_regions = validate_integer("n_regions", n_regions, 1, counts[0])
            if n_regions not in counts:
                return cls._from_merge_tree(store, hierarchy, n_regions)
            level = counts.index(n_regions)
        if level is None and hierarchy.n_clusters:
            return cls(store, hierarchy.n_clusters, "clusters", None)
        if level is None:
            level = hierarchy.default_level
        level = validate_integer("level", level, -len(counts), len(counts) - 1) % len(counts)
        has_parent = level + 1 < len(counts) and (hierarchy.nested or level == 0)
        return cls(store, counts[level], f"levels/{level}" if level else None, level + 1 if has_parent else None)

    @classmethod
    def _from_merge_tree(cls, store: Store, hierarchy: HierarchyInfo, n_regions: int) -> Cut:
        counts = hierarchy.region_counts
        if not hierarchy.has_tree:
            if n_regions == hierarchy.n_clusters:
                return cls(store, n_regions, "clusters", None)
            raise OptionError(f"this result has no merge tree, so `n_regions` must be one of {counts}")
        finer_level = sum(count > n_regions for count in counts) - 1 if hierarchy.nested else 0
        lookup = cut_stored_tree(store, n_regions, finer_level, counts[finer_level])
        coarser_levels = (level for level, count in enumerate(counts) if count < n_regions)
        return cls(store, n_regions, lookup, next(coarser_levels, None))

    @property
    def shape(self) -> tuple[int, ...]:
        return self._finest.shape

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint32) if isinstance(self.table, str | None) else self.table.dtype

    def __repr__(self) -> str:
        return f"<streamseg.Cut: {self.n_regions:,} regions, shape {self.shape}>"

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, index: Any) -> np.ndarray:
        frames, *spatial = index if isinstance(index, tuple) and index else (index,)
        if not all(map(_is_basic_index, (frames, *spatial))):
            array = self.to_dask(fuse_indexing=False)
            is_pointwise = sum(np.ndim(axis_index) > 0 for axis_index in (frames, *spatial)) > 1
            return (array.vindex if is_pointwise else array)[index].compute()
        if not isinstance(frames, slice) or self.table is None:
            return self.relabel(self._finest[index])[()]
        labels = np.empty(np.broadcast_to(0, self.shape)[index].shape, self.dtype)
        frame_indices = range(len(self))[frames]
        for start in range(0, len(frame_indices), self._batch_frames):
            batch = frame_indices[start : start + self._batch_frames]
            finest = self._finest[slice(batch.start, batch.stop, batch.step), *spatial]
            self.relabel(finest, out=labels[start : start + len(batch)])
        return labels

    def iter_frames(self, span: Volume, use_min_dtype: bool = False) -> Iterator[np.ndarray]:
        """Yield the labels (y, x) of each frame of `span`, optionally in the smallest dtype that holds every id."""
        dtype = np.min_scalar_type(self.n_regions) if use_min_dtype else self.dtype
        for batch in span.split(self._batch_frames):
            labels = np.empty((len(batch), *self.shape[1:]), dtype)
            yield from self.relabel(self._finest[batch.start : batch.stop], out=labels)

    def iter_runs(self, span: Volume) -> Iterator[RunLengths]:
        """Yield the run-length encoding of each frame of `span`."""
        dtype = np.min_scalar_type(self.n_regions)  # small ids sort faster
        for batch in span.split(self._batch_frames):
            for finest in self._finest[batch.start : batch.stop]:
                yield RunLengths.from_labels(finest, lambda ids: self.relabel(ids, np.empty(len(ids), dtype)))

    def validate_ids(self, ids: list[int]) -> list[int]:
        """Return the user's `ids`, or raise `OptionError` if this cut lacks one."""
        return [validate_integer("ids", region, 1, self.n_regions) for region in ids]

    def read_lookup(self, start: int, stop: int) -> np.ndarray:
        """Return this cut's id for each finest id from `start` up to `stop`."""
        return np.arange(start, stop, dtype=np.uint32) if self.table is None else self._lookup[start:stop]

    def relabel(self, finest: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Map finest ids to this cut's ids. `out` must be contiguous, with a dtype that can represent them."""
        if self.table is None and out is None:
            return finest.astype(self.dtype, copy=False)
        out = np.empty(finest.shape, self.dtype) if out is None else out
        flat_input = finest.reshape(-1)
        flat_output = out.reshape(-1)
        lookup = self._lookup
        offset = 0
        if isinstance(lookup, LazyLookup) and finest.size:
            offset = int(finest.min())  # ids are ordered by first appearance, so a few frames need a short slice
            lookup = lookup[offset : int(finest.max()) + 1]
        for start in range(0, finest.size, _LOOKUP_BATCH_SIZE):
            ids = flat_input[start : start + _LOOKUP_BATCH_SIZE]
            flat_output[start : start + len(ids)] = (
                ids if lookup is None else lookup.take(ids - offset if offset else ids)
            )
        return out

    def to_dask(self, fuse_indexing: bool = True) -> da.Array:
        """Return a dask array.

        With `fuse_indexing`, slices are fused into the read, which avoids loading whole chunks.
        """
        chunks = (max(1, _DASK_CHUNK_PIXELS // (self.shape[1] * self.shape[2])), -1, -1)
        return da.from_array(self, chunks, name=False, fancy=fuse_indexing, meta=np.empty((0, 0, 0), self.dtype))

    @property
    def _batch_frames(self) -> int:
        return max(1, _READ_BATCH_PIXELS // (self.shape[1] * self.shape[2]))

    @cached_property
    def _finest(self) -> Any:
        return self.computed_labels or self.store.open_labels()

    @cached_property
    def _lookup(self) -> Any:
        lookup = LazyLookup(self.store.open_array(self.table)) if isinstance(self.table, str) else self.table
        return lookup[:] if isinstance(lookup, LazyLookup) and lookup.size <= _MAX_LOADED_LOOKUP_SIZE else lookup


def _is_basic_index(index: Any) -> bool:
    """Return whether a `StoredArray` accepts this index for one axis."""
    if isinstance(index, slice):
        return (index.step or 1) > 0
    return index is ... or (isinstance(index, Integral) and not isinstance(index, bool))
