"""Row-wise writing of an array whose length is not known in advance."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamseg.store.arrays import create_array, open_array
from streamseg.store.directory import Directory

CHUNK_ROWS = 1 << 17  # enough that the thirty lookups add few files to a long video


@dataclass
class ArrayWriter:
    """A writer that holds less than one chunk of rows. Call `add_rows` at least once, and then `close`."""

    directory: Directory
    dimension_names: Sequence[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    skipped_rows: int = 0  # a multiple of CHUNK_ROWS: the leading rows whose chunks are not written

    def __post_init__(self) -> None:
        self._pending: list[np.ndarray] = []
        self._pending_count = 0
        self._exists = False

    def add_rows(self, rows: np.ndarray) -> None:
        self._pending.append(rows)
        self._pending_count += len(rows)
        if self._pending_count >= CHUNK_ROWS:
            complete, rest = np.split(np.concatenate(self._pending), [self._pending_count // CHUNK_ROWS * CHUNK_ROWS])
            self._write_rows(complete)
            self._pending = [rest.copy()]
            self._pending_count = len(rest)

    def close(self) -> None:
        self._write_rows(np.concatenate(self._pending))

    def _write_rows(self, rows: np.ndarray) -> None:
        if not self._exists:
            self._exists = True
            # Chunks are stored in full, so a short array has a short chunk.
            chunks = (min(max(1, self.skipped_rows + len(rows)), CHUNK_ROWS), *rows.shape[1:])
            arguments = (self.directory, chunks, self.dimension_names)
            if not self.skipped_rows:
                create_array(*arguments, attributes=self.attributes, data=rows)
                return
            shape = (self.skipped_rows, *rows.shape[1:])
            create_array(*arguments, attributes=self.attributes, shape=shape, dtype=rows.dtype)
        open_array(self.directory).append(rows)
