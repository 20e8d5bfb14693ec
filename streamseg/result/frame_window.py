"""A view of some of a result's frames, for objects that do not span all of an appended result."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamseg.result.cut import Cut
from streamseg.result.result import Result
from streamseg.store import Store


class ResultWindow(Result):
    """The `frames` of the result in `store`, indexed from 0 and numbered from `first_frame`.

    Only cuts and timestamps are restricted to them.
    """

    def __init__(self, store: Store, frames: slice, first_frame: int) -> None:
        super().__init__(store)
        indices = range(self.shape[0])[frames]
        self._start = indices.start
        self.shape = (len(indices), *self.shape[1:])
        self.first_frame = first_frame

    def read_timestamps(self, start: int, stop: int) -> np.ndarray:
        return super().read_timestamps(self._start + start, self._start + min(stop, self.shape[0]))

    def cut(self, level: int | None = None, n_regions: int | None = None) -> Cut:
        cut = super().cut(level, n_regions)
        if cut.computed_labels is None:
            cut = replace(cut, computed_labels=_FrameRange(self.store.open_labels(), self._start, self.shape))
        if level is not None:
            self._level_cuts[level] = cut
        return cut


@dataclass(frozen=True)
class _FrameRange:
    """The frames of `array` from index `start` on."""

    array: Any
    start: int
    shape: tuple[int, ...]

    def __getitem__(self, index: Any) -> np.ndarray:
        frames, *spatial = index if isinstance(index, tuple) else (index,)
        indices = range(self.start, self.start + self.shape[0])[frames]
        shifted = slice(indices.start, indices.stop, indices.step) if isinstance(indices, range) else indices
        return self.array[shifted, *spatial]
