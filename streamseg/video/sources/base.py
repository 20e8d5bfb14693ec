"""The interface that every kind of input implements."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from types import MappingProxyType
from typing import Self

import numpy as np

from streamseg.chunking import Window
from streamseg.errors import InputError, OptionError
from streamseg.video.calibration import Calibration
lazy from streamseg.video.sources.yuv import YuvImage  # importing numba is slow

type LazyImage = np.ndarray | YuvImage  # `np.asarray` returns its pixels

DEFAULT_FPS = 25  # for inputs that carry no timing
MAX_FRAME_COUNT = 10_000_000


class Source:
    """A sequence of frames in display order and orientation, with their stored sample values."""

    height: int
    width: int
    dtype: np.dtype
    timestamps: np.ndarray
    keyframes: np.ndarray | None = None
    sample_aspect_ratio = Fraction(1)  # the displayed width of a pixel, divided by its height
    calibration = Calibration()
    # An xarray's own coordinate values by axis letter, for these frames and for all pixels.
    coordinates: Mapping[str, np.ndarray] = MappingProxyType({})
    block_frames = 0  # an array reads this many at once; anything else decodes whole frames one by one
    retained_frame_bytes = 0  # the memory for each frame of an overlap; see `set_overlap`
    corruption: str | None = None  # why the frames end sooner than they should

    def __len__(self) -> int:
        return len(self.timestamps)

    def read(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """Yield (y, x, channel) arrays of one to three channels. Raise `CorruptFrameError` at the first corrupt one."""
        return self.read_window(start, stop, Window.from_size((self.height, self.width)))

    def read_lazily(self, start: int, stop: int) -> Iterator[LazyImage]:
        """Yield the frames of `read`, without their conversion to RGB if it can be deferred."""
        return self.read(start, stop)

    def read_window(self, start: int, stop: int, window: Window) -> Iterator[np.ndarray]:
        """Yield `window` of each frame. A subclass overrides `read`, or this method if it supports partial reads."""
        return (frame[window.slices] for frame in self.read(start, stop))

    def subclip(self, start: int, stop: int) -> Self:
        """Return a source of the frames in [`start`, `stop`), which is cheap to pickle."""
        raise NotImplementedError

    def set_overlap(self, frame_count: int) -> None:
        """Set the overlap with the next subclip to `frame_count` frames, which a decoder then retains."""

    def get_signature(self) -> object:
        """Query the storage now for metadata that changes whenever the content of these frames does.

        Return None if the storage offers none, as for an array in memory or HTTP without an ETag.
        """
        raise NotImplementedError

    def hash_frames(self) -> np.ndarray:
        """Hash the stored content of each frame, as uint64 (t,).

        A frame's hash does not depend on its path, on its file's times, on library versions or on the subclip.
        """
        raise NotImplementedError

    def hash_window(self, window: Window) -> np.ndarray:
        """Hash like `hash_frames`, but only `window` if the source can read it without the rest of the frame."""
        return self.hash_frames()


class CorruptFrameError(Exception):
    """An error for an undecodable `frame`, indexed within its source. `Video` converts the index."""

    def __init__(self, frame: int, cause: str) -> None:
        super().__init__(frame, cause)
        self.frame = frame
        self.cause = cause


def make_corruption_error(cause: str, good_frame_count: int) -> InputError:
    if good_frame_count <= 0:
        return InputError(f"{cause}: no frames before the damage are good")
    return InputError(
        f"{cause}: the first {good_frame_count} frames are good; "
        f"use `frames=0:{good_frame_count}` to segment just those"
    )


def check_frame_count(frame_count: int) -> None:
    """Reject a frame count above the supported maximum, before any per-frame allocation."""
    if frame_count > MAX_FRAME_COUNT:
        raise OptionError(
            f"the video has {frame_count:,} frames, and the limit is {MAX_FRAME_COUNT:,}: select fewer with `frames`"
        )


def make_uniform_timestamps(frame_count: int, fps: float = DEFAULT_FPS) -> np.ndarray:
    return np.arange(frame_count) / fps


def get_median_interval(timestamps: np.ndarray) -> float:
    """Return the median duration of a frame, in seconds."""
    intervals = np.diff(timestamps)
    intervals = intervals[intervals > 0]
    return float(np.median(intervals)) if len(intervals) else 1 / DEFAULT_FPS
