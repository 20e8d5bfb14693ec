"""Verification that all tasks decode a frame to identical pixels, which exact stitching requires."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from streamseg.errors import StreamsegError
from streamseg.store import Scratch
from streamseg.video import Video
from streamseg.video.fingerprint import hash_pixels
from streamseg.video.sources.base import LazyImage

_SCRATCH_KEY = "frame_hashes"
_LAZY_HASH_INTERVAL = 16  # frames


class FrameMismatchError(StreamsegError):
    """An error for a frame that two tasks decoded to different pixels."""


@dataclass(frozen=True, eq=False)
class HashingVideo(Video):
    """A `Video` that records the hash of each full frame that is read, keyed by the input's frame index."""

    whole_size: tuple[int, int] = (0, 0)
    hashes: dict[int, int] = field(default_factory=dict)

    @classmethod
    def wrap(cls, video: Video) -> HashingVideo:
        return cls(**vars(video), whole_size=(video.height, video.width))

    def read(self, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        for index, frame in enumerate(super().read(start, stop), start):
            self._record_hash(index, frame)
            yield frame

    def read_lazily(self) -> Iterator[LazyImage]:
        """Hash only a sample of the frames that are still in YUV, since a hash needs their conversion to RGB."""
        for index, image in enumerate(super().read_lazily()):
            if isinstance(image, np.ndarray) or index % _LAZY_HASH_INTERVAL == 0:
                self._record_hash(index, np.asarray(image))
            yield image

    def _record_hash(self, index: int, frame: np.ndarray) -> None:
        if frame.shape[:2] == self.whole_size:
            self.hashes[self.first_frame + index] = hash_pixels(frame)

    def get_hash_table(self) -> np.ndarray:
        """Return uint64 (n, 2) rows of a frame number and its hash."""
        rows = [(number % 2**64, value) for number, value in self.hashes.items()]  # an appending run has a frame -1
        return np.array(rows, np.uint64).reshape(-1, 2)


class FrameHashes:
    """The driver's record of each frame's hash, which is 0 until a task has read the frame."""

    def __init__(self, first_frame: int, frame_count: int) -> None:
        self._first_frame = first_frame
        self.values = np.zeros(frame_count, np.uint64)

    def add(self, hash_table: np.ndarray) -> None:
        """Record a task's hashes, and raise `FrameMismatchError` if one differs from an earlier task's."""
        numbers, hashes = hash_table.T
        indices = numbers.astype(np.int64) - self._first_frame
        known = self.values[indices]
        mismatches = numbers[(known != 0) & (known != hashes)]
        if len(mismatches):
            raise FrameMismatchError(
                f"two tasks read different pixels for frame {mismatches.min()}: the input is not repeatable, "
                "or the machines decode it differently; `streamseg ingest` it, or use one machine, "
                "and pass `overwrite=True`"
            )
        self.values[indices] = hashes

    def save(self, scratch: Scratch) -> None:
        scratch.put(_SCRATCH_KEY, values=self.values)

    def load(self, scratch: Scratch) -> None:
        self.values = scratch.get(_SCRATCH_KEY)["values"]
