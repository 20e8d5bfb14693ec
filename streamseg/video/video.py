"""The interface through which the rest of streamseg reads any input."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xxhash

from streamseg.chunking import Window
from streamseg.errors import StorageError
from streamseg.redaction import redact_secrets
from streamseg.video.axes import AxisOptions
from streamseg.video.intensity import IntensityRange, convert_to_rgb8
from streamseg.video.sources.base import CorruptFrameError, LazyImage, Source, make_corruption_error
from streamseg.video.sources.cached import CachedSource


@contextmanager
def translate_read_errors(first_frame: int = 0) -> Iterator[None]:
    """Report corruption with the input's frame index, and a deleted file as `StorageError`."""
    try:
        yield
    except CorruptFrameError as error:
        raise make_corruption_error(error.cause, first_frame + error.frame) from None
    except (FileNotFoundError, NotADirectoryError) as error:
        raise StorageError(f"cannot access {error.filename}: it does not exist") from None


@dataclass(frozen=True, eq=False)
class Video:
    """A range of an input's frames, cropped, as 8-bit RGB. Its methods count frames from 0."""

    source: Source
    location: str | list[str] | None = field(repr=False)  # may hold secrets; None for an array without a path
    axis_options: AxisOptions
    input_frame_count: int  # before a range is selected
    first_frame: int  # the input's index of frame 0
    origin: tuple[int, int]  # the input's (x, y) for the top left pixel
    height: int
    width: int
    intensity: IntensityRange | None  # None if 8-bit values are used unchanged, or if it is not yet estimated

    @property
    def n_frames(self) -> int:
        return len(self.source)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.n_frames, self.height, self.width

    @property
    def source_size(self) -> tuple[int, int]:
        """The width and height of a frame before the crop."""
        return self.source.width, self.source.height

    @property
    def locations(self) -> list[str]:
        return [self.location] if isinstance(self.location, str) else self.location or []

    @property
    def timestamps(self) -> np.ndarray:
        """The presentation time of each frame, in seconds after the input's first frame."""
        return self.source.timestamps

    @property
    def coordinates(self) -> dict[str, np.ndarray]:
        """An xarray input's own coordinate values for these frames and pixels, by axis letter."""
        rows, columns = self._window.slices
        index = {"t": slice(self.n_frames), "y": rows, "x": columns}
        return {letter: values[index[letter]] for letter, values in self.source.coordinates.items()}

    @property
    def keyframes(self) -> np.ndarray | None:
        """The indices of the key frames, or None if every frame has the same seek cost."""
        return self.source.keyframes

    @property
    def lacks_intensity(self) -> bool:
        return self.intensity is None and self.source.dtype != np.uint8

    def read(self, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        """Yield frames as contiguous uint8 RGB (y, x, 3). They may be views of the input: do not write to them."""
        return (convert_to_rgb8(frame, self.intensity) for frame in self.read_raw(start, stop))

    def read_lazily(self) -> Iterator[LazyImage]:
        """Yield all frames as `read` does, except that a whole frame of a video file may remain in YUV."""
        is_unmodified = self.intensity is None and (self.width, self.height) == self.source_size
        with translate_read_errors(self.first_frame):
            for image in self.source.read_lazily(0, self.n_frames) if is_unmodified else self.read_raw():
                yield convert_to_rgb8(image, self.intensity) if isinstance(image, np.ndarray) else image

    def read_raw(self, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        """Yield frames (y, x, channel) of the input's own dtype."""
        start, stop = self._clamp_range(start, stop)
        if start == stop:
            return
        with translate_read_errors(self.first_frame):
            yield from self.source.read_window(start, stop, self._window)

    def frame(self, index: int) -> np.ndarray:
        """Read one frame. A negative `index` counts from the end."""
        if not -self.n_frames <= index < self.n_frames:
            raise IndexError(f"frame {index} is not among the {self.n_frames} frames, which count from 0")
        index %= self.n_frames
        (frame,) = self.read(index, index + 1)
        return frame

    def subclip(self, start: int, stop: int, overlap: int = 0) -> Video:
        """Return the frames in [`start`, `stop`) as a `Video` that is indexed from 0 and cheap to pickle."""
        start, stop = self._clamp_range(start, stop)
        source = self.source.subclip(start, stop)
        source.set_overlap(overlap)  # the frames that the next subclip reads again
        return replace(self, source=source, first_frame=self.first_frame + start)

    def cache_frames(self, prefetch: bool) -> Video:
        """Cache the frames in `decoded_bytes` of memory once read. With `prefetch`, another thread reads ahead."""
        return replace(self, source=CachedSource(self.source, prefetch))

    @property
    def decoded_bytes(self) -> int:
        return self.n_frames * self.source.height * self.source.width * 3 * self.source.dtype.itemsize

    def crop_window(self, window: Window) -> Video:
        """Return a `Video` with each frame cropped to `window`."""
        x, y = self.origin
        height, width = window.size
        return replace(self, origin=(x + window.left, y + window.top), height=height, width=width)

    def describe(self) -> dict[str, Any]:
        """Return the JSON values from which `reopen_video` restores this video, with URL credentials redacted."""
        redacted = [redact_secrets(location) for location in self.locations]
        pairs = [list(pair) for pair in self.intensity or ()]
        return {
            "source": redacted[0] if isinstance(self.location, str) else redacted or None,
            "frames": [self.first_frame, self.first_frame + self.n_frames],
            "size": [self.source.width, self.source.height],
            "crop": [*self.origin, self.width, self.height],
            "frame_count": self.input_frame_count,
            **self.axis_options.to_json(),
            "dtype": self.source.dtype.name,
            "intensity": pairs[0] if len(pairs) == 1 else pairs or None,
            "calibration": self.source.calibration.to_json(),
        }

    def get_signature(self) -> str | None:
        """Digest the storage's current metadata for these frames, or return None if some part has none.

        An equal signature implies equal content. If signatures differ, compare `hash_frames`.
        """
        with translate_read_errors():
            signature = self.source.get_signature()
        return None if signature is None else xxhash.xxh3_128_hexdigest(repr(signature).encode())

    def hash_frames(self) -> np.ndarray:
        """Hash the stored content of each frame, as uint64 (t,). The hashes are independent of the intensity range."""
        with translate_read_errors(self.first_frame):
            return self.source.hash_window(self._window)

    @property
    def _window(self) -> Window:
        x, y = self.origin
        return Window(y, x, y + self.height, x + self.width)

    def _clamp_range(self, start: int, stop: int | None) -> tuple[int, int]:
        stop = self.n_frames if stop is None else max(0, min(int(stop), self.n_frames))
        return min(max(int(start), 0), stop), stop
