"""A staged store that adds frames to a finished result.

Its run's frame 0 is the result's last frame, which is not written again. Arrays are staged at their final shape, but
only with the chunks that change, so the commit moves them in among the others.
"""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from streamseg.chunking import Size
from streamseg.errors import StoreError
from streamseg.store import array_writer
from streamseg.store.array_writer import ArrayWriter
from streamseg.store.arrays import open_sharded_array
from streamseg.store.ome_metadata import get_label_path
from streamseg.store.result_store import Store
from streamseg.store.schema import FINEST_LABELS, METADATA_FILE
from streamseg.store.transaction import Transaction

_FRAME_COLUMNS = ("frame", "first_frame", "last_frame")
_LAYOUT_KEYS = ("data_type", "chunk_grid", "chunk_key_encoding", "codecs")  # of an array's metadata


class ExtensionStore(Store):
    """A `Store` whose labels, tables and lookups continue those of `base`."""

    base: Store
    _frame_offset: int  # the index in `base` of the run's frame 0

    @classmethod
    def from_base(cls, base: Store, transaction: Transaction, run_id: str) -> ExtensionStore:
        store = cls.from_transaction(transaction, run_id)
        store.base = base
        store._frame_offset = base.read_manifest().shape[0] - 1
        return store

    def create_labels(
        self, shape: tuple[int, int, int], chunk_size: Size | None = None, names: Sequence[str] = (FINEST_LABELS,)
    ) -> None:
        super().create_labels((self._frame_offset + shape[0], *shape[1:]), chunk_size, names)
        for name in names:
            self._check_same_layout(get_label_path(name))
            labels = open_sharded_array(self.base.directory / get_label_path(name))
            shard_index, frame_count = divmod(self._frame_offset + 1, labels.shard_frames)
            if frame_count:  # the last shard lacks the new chunks, so it is one of that shard's parts
                self._write_label_part(name, f"{shard_index}/base", labels.read_shard(shard_index))

    def write_labels(self, start: int, frames: Iterable[np.ndarray], *arguments: Any, **keywords: Any) -> None:
        skipped_count = 0 if start else 1
        start += self._frame_offset + skipped_count
        super().write_labels(start, islice(frames, skipped_count, None), *arguments, **keywords)

    def write_table(self, name: str, columns: Sequence[str], batches: Iterable[np.ndarray]) -> None:
        """Add rows to the table, with their frame indices converted to those of the base."""
        offsets = self._frame_offset * np.isin(columns, _FRAME_COLUMNS)
        limits = np.iinfo(np.int64).max - offsets  # a row without voxels has the maximum as its `first_frame`
        super().write_table(name, columns, (np.minimum(rows, limits) + offsets for rows in batches))

    def write_coordinates(self, coordinates: dict[str, np.ndarray]) -> None:
        """Extend the time coordinate, if both the base and the new frames have one. Otherwise the result has none."""
        times = [each["t"] for each in (self.base.read_coordinates(), coordinates) if "t" in each]
        if len(times) == 2 and times[0].dtype.kind == times[1].dtype.kind:
            super().write_coordinates({"t": np.concatenate(times)})

    def _check_same_layout(self, path: str) -> None:
        """Raise `StoreError` unless the base's chunks of the array at `path` are readable with the staged metadata."""
        stored, staged = (store.directory.read_json(f"{path}/{METADATA_FILE}") for store in (self.base, self))
        if any(stored.get(key) != staged[key] for key in _LAYOUT_KEYS):
            raise StoreError(f"cannot append to {self.base.name}, whose {path} was re-encoded; choose another output")

    def _add_leading_rows(self, name: str, writer: ArrayWriter, rows: np.ndarray, first_row: int | None = None) -> None:
        array = self.base.open_array(name)
        first_row = array.shape[0] if first_row is None else first_row
        writer.skipped_rows = first_row - first_row % array_writer.CHUNK_ROWS
        writer.add_rows(array[writer.skipped_rows :])
