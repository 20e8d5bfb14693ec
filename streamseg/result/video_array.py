"""The segmented frames as a dask array."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from streamseg.video import Video

_CHUNK_BYTES = 1 << 25


class VideoArray(da.Array):
    """A lazy uint8 RGB array (t, y, x, 3), which can also read frames without dask."""

    video: Video

    @classmethod
    def from_video(cls, video: Video) -> VideoArray:
        chunks = (max(1, _CHUNK_BYTES // (3 * video.height * video.width)), -1, -1, -1)
        meta = np.empty((0, 0, 0, 0), np.uint8)
        array = da.from_array(_FrameReader(video), chunks, name=False, fancy=False, meta=meta)
        self = cls(array.dask, array.name, array.chunks, meta=meta)
        self.video = video
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return VideoArray.from_video, (self.video,)

    def frame(self, index: int) -> np.ndarray:
        """Read one frame (y, x, 3). A negative `index` counts from the end."""
        return self.video.frame(index)

    def read(self, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        """Yield the frames from `start` up to `stop`. For a video file, this is faster than computing each chunk."""
        return self.video.read(start, stop)


@dataclass(frozen=True)
class _FrameReader:
    """A `Video` with the indexing that dask needs: an integer or a slice for each axis."""

    video: Video
    dtype = np.dtype(np.uint8)
    ndim = 4

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.video.shape, 3

    def __getitem__(self, index: tuple[Any, ...]) -> np.ndarray:
        indices = range(self.video.n_frames)[index[0]]
        if isinstance(indices, int):
            return np.array(self.video.frame(indices)[index[1:]])
        output = np.empty(np.broadcast_to(0, self.shape)[index].shape, self.dtype)
        start = min(indices, default=0)
        for frame_index, frame in enumerate(self.video.read(start, max(indices, default=-1) + 1), start):
            if frame_index in indices:
                output[indices.index(frame_index)] = frame[index[1:]]
        return output
