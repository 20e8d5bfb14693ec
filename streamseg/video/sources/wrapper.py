"""The base of the sources that change how another source's frames are read."""

import copy
from typing import Self

import numpy as np

from streamseg.video.sources.base import Source


class SourceWrapper(Source):
    """A source with the frame size, timing and stored content of `source`. A subclass defines the reading."""

    def __init__(self, source: Source) -> None:
        self.height = source.height
        self.width = source.width
        self.dtype = source.dtype
        self.sample_aspect_ratio = source.sample_aspect_ratio
        self.retained_frame_bytes = source.retained_frame_bytes
        self.corruption = source.corruption
        self.calibration = source.calibration
        self._set_source(source)

    def _set_source(self, source: Source) -> None:
        self.source = source
        self.timestamps = source.timestamps
        self.keyframes = source.keyframes

    def subclip(self, start: int, stop: int) -> Self:
        subclip = copy.copy(self)
        subclip._set_source(self.source.subclip(start, stop))
        return subclip

    def set_overlap(self, frame_count: int) -> None:
        self.source.set_overlap(frame_count)

    def get_signature(self) -> object:
        return self.source.get_signature()

    def hash_frames(self) -> np.ndarray:
        return self.source.hash_frames()
