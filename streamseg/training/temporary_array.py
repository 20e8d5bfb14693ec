"""Arrays in temporary files, since the frames and graphs of a training set are several gigabytes."""

import uuid
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


class TemporaryArray(Sequence[np.ndarray]):
    """A copy of `array` in a file in `directory`. The file is deleted when this object is garbage collected."""

    def __init__(self, array: ArrayLike, directory: Path) -> None:
        array = np.ascontiguousarray(array)
        self._dtype = np.dtype((array.dtype, array.shape[1:]))  # of one row
        self._length = len(array)
        self._path = directory / uuid.uuid4().hex
        weakref.finalize(self, self._path.unlink, missing_ok=True)
        self._path.write_bytes(array.data)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int | slice) -> Any:
        """Read a row, or a slice of consecutive rows. A memory map's pages would stay resident."""
        rows = range(self._length)[index]
        if isinstance(rows, int):
            return self[rows : rows + 1][0]
        if rows.step != 1:
            raise IndexError(f"the step of a slice must be 1, not {rows.step}")
        return np.fromfile(self._path, self._dtype, len(rows), offset=rows.start * self._dtype.itemsize)
