"""A short video's frames, kept in memory so that a run decodes them only once."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from streamseg.compute.executors import prefetch_items
from streamseg.video.sources.base import Source
from streamseg.video.sources.wrapper import SourceWrapper


class CachedSource(SourceWrapper):
    """A source with an in-memory frame cache that its subclips share. It is valid only within one process."""

    def __init__(self, source: Source, prefetch: bool) -> None:
        super().__init__(source)
        self._prefetch = prefetch
        self._offset = 0
        self._frames: dict[int, np.ndarray] = {}

    def read(self, start: int, stop: int) -> Iterator[np.ndarray]:
        while start < stop and self._offset + start in self._frames:
            yield self._frames[self._offset + start]
            start += 1
        if start == stop:
            return
        frames = self.source.read(start, stop)
        if self._prefetch:
            frames = prefetch_items(frames, stop - start)
        for index, frame in enumerate(frames, self._offset + start):
            self._frames[index] = frame
            yield frame

    def subclip(self, start: int, stop: int) -> Self:
        subclip = super().subclip(start, stop)
        subclip._offset += start
        return subclip
