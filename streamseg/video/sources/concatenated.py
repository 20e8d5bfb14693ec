"""A recording that is split over several inputs."""

import copy
import logging
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from streamseg.chunking import Window
from streamseg.errors import InputError
from streamseg.video.calibration import Calibration
from streamseg.video.sources.base import CorruptFrameError, LazyImage, Source, check_frame_count, get_median_interval

log = logging.getLogger(__name__)


class ConcatenatedSource(Source):
    def __init__(self, parts: list[Source], names: list[str]) -> None:
        self.height = parts[0].height
        self.width = parts[0].width
        self.dtype = parts[0].dtype
        self.retained_frame_bytes = max(part.retained_frame_bytes for part in parts)
        self.sample_aspect_ratio = parts[0].sample_aspect_ratio
        check_frame_count(max(map(len, parts)))
        self.parts: list[Source] = []
        timestamps = []
        start_time = 0.0
        for part, name in zip(parts, names, strict=True):
            if (part.height, part.width, part.dtype) != (self.height, self.width, self.dtype):
                raise InputError(
                    f"cannot join {name} ({part.width}x{part.height} {part.dtype}) "
                    f"to {names[0]} ({self.width}x{self.height} {self.dtype})"
                )
            if self.corruption is None:  # frames after a gap have no known index
                self.parts.append(part)
                self.corruption = part.corruption
                timestamps.append(part.timestamps - part.timestamps[0] + start_time)
                start_time = timestamps[-1][-1] + get_median_interval(part.timestamps)
        self.timestamps = np.concatenate(timestamps)
        self.calibration = parts[0].calibration
        pixel_sizes = {(part.calibration.y.scale, part.calibration.x.scale, part.calibration.x.unit) for part in parts}
        if len(pixel_sizes) > 1:
            log.warning("The joined inputs have different pixel sizes, so the result has none.")
            self.calibration = Calibration(self.calibration.t)
        self._index_parts()

    def _index_parts(self) -> None:
        self.starts = np.cumsum([0, *map(len, self.parts)])[:-1].tolist()
        if any(part.keyframes is not None for part in self.parts):
            keyframes = [np.arange(len(part)) if part.keyframes is None else part.keyframes for part in self.parts]
            self.keyframes = np.concatenate([keys + start for keys, start in zip(keyframes, self.starts, strict=True)])
        else:
            self.keyframes = None

    def _iterate_spans(self, start: int, stop: int) -> Iterator[tuple[Source, int, int, int]]:
        for part, offset in zip(self.parts, self.starts, strict=True):
            if offset < stop and start < offset + len(part):
                yield part, offset, max(start - offset, 0), min(stop - offset, len(part))

    def subclip(self, start: int, stop: int) -> Self:
        subclip = copy.copy(self)
        subclip.parts = [part.subclip(first, last) for part, _, first, last in self._iterate_spans(start, stop)]
        subclip.timestamps = self.timestamps[start:stop]
        subclip._index_parts()
        return subclip

    def set_overlap(self, frame_count: int) -> None:
        for part in self.parts:
            part.set_overlap(frame_count)

    def get_signature(self) -> object:
        signatures = [part.get_signature() for part in self.parts]
        return None if None in signatures else signatures

    def hash_frames(self) -> np.ndarray:
        hashes = np.empty(len(self), np.uint64)
        for part, offset in zip(self.parts, self.starts, strict=True):
            try:
                hashes[offset : offset + len(part)] = part.hash_frames()
            except CorruptFrameError as error:
                raise CorruptFrameError(offset + error.frame, error.cause) from None
        return hashes

    def read_window(self, start: int, stop: int, window: Window) -> Iterator[np.ndarray]:
        return self._read_parts(start, stop, lambda part, first, last: part.read_window(first, last, window))

    def read_lazily(self, start: int, stop: int) -> Iterator[LazyImage]:
        return self._read_parts(start, stop, lambda part, first, last: part.read_lazily(first, last))

    def _read_parts[Image](
        self, start: int, stop: int, read_part: Callable[[Source, int, int], Iterator[Image]]
    ) -> Iterator[Image]:
        for part, offset, first, last in self._iterate_spans(start, stop):
            try:
                yield from read_part(part, first, last)
            except CorruptFrameError as error:
                raise CorruptFrameError(offset + error.frame, error.cause) from None
