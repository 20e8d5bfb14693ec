"""Frames from an array: in memory, lazy, or in storage."""

import copy
import math
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import xxhash
lazy from dask.base import optimize

from streamseg.chunking import Window
from streamseg.errors import InputError
from streamseg.video.axes import MAX_CHANNEL_COUNT, AxisOptions, parse_dimension_names, resolve_axes
from streamseg.video.calibration import AxisCalibration, Calibration, calibrate_space_coordinate, calibrate_timestamps
from streamseg.video.sources.base import DEFAULT_FPS, CorruptFrameError, Source
from streamseg.video.timing import convert_time_coordinate, decode_dates, get_unit_seconds
lazy from streamseg.video.sources.futures import PersistedChunks, find_persisted_chunks

MIN_BLOCK_BYTES = 2**23  # so that small frames do not each pay for a request
MAX_BLOCK_BYTES = 2**28  # however long a chunk is
# Each codec has its own exception type. A failure of the storage is `StorageError`, which is none of these.
DECODE_ERRORS = (ValueError, RuntimeError, LookupError, EOFError, OSError, struct.error, zlib.error)

# Yields the name, values and unit of each coordinate along a dimension, starting with its index coordinate.
type ListCoordinates = Callable[[Any], Iterable[tuple[Any, np.ndarray, Any]]]


class BaseArraySource(Source):
    """An array with any order of axes, read in blocks of frames."""

    name = "the array"
    offset = 0  # the array's index of frame 0
    frame_count: int
    # Timestamps are computed on demand, since an array may declare more frames than would fit in memory.
    _fps: float = DEFAULT_FPS
    _timestamps: np.ndarray | None = None
    _first_frame = 0

    def _set_layout(self, array: Any, options: AxisOptions, dimension_names: object) -> None:
        if array.dtype.kind not in "buif":
            raise InputError(f"{self.name} holds {array.dtype}, not pixel values")
        self.axes = resolve_axes(tuple(array.shape), options, parse_dimension_names(dimension_names))
        sizes = dict(zip(self.axes, array.shape, strict=True))
        self.frame_count = sizes.get("t", 1)
        self.height = sizes["y"]
        self.width = sizes["x"]
        self.dtype = np.dtype(array.dtype)
        channel_count = sizes.get("c", 1)
        default_channels = range(channel_count if options.is_raw else min(channel_count, MAX_CHANNEL_COUNT))
        self._channels = list(options.channels or default_channels)
        self._z = options.z or 0

        chunks = getattr(array, "chunksize", None) or getattr(array, "chunks", None)
        chunk_frames = chunks[self.axes.index("t")] if chunks and "t" in self.axes else 1
        frame_bytes = self.height * self.width * sizes.get("c", 1) * self.dtype.itemsize
        chunk_count = max(1, MIN_BLOCK_BYTES // (frame_bytes * chunk_frames))
        self.block_frames = min(chunk_count * chunk_frames, max(1, MAX_BLOCK_BYTES // frame_bytes))

    def _set_calibration(self, calibration: Calibration) -> None:
        """Set the calibration, and uniform timestamps if its t has a unit."""
        self.calibration = calibration
        self._set_interval(calibration.t.scale * get_unit_seconds(calibration.t.unit))

    def _set_interval(self, seconds: float) -> None:
        if 0 < seconds < math.inf:
            self._fps = 1 / seconds

    def _set_coordinates(self, dimension_names: Sequence[Any], list_coordinates: ListCoordinates) -> None:
        """Set the timestamps and the calibration from the coordinates of an xarray, in memory or in zarr."""
        axes = {}
        self.coordinates = coordinates = {}
        for letter, dimension in zip(self.axes, dimension_names, strict=True):
            if letter not in "tyx":
                continue
            axis = AxisCalibration()
            for name, values, unit in list_coordinates(dimension):
                if name == dimension and values.dtype.kind in "iufmM":
                    coordinates[letter] = decode_dates(values, unit)
                if axis.unit is None:
                    axis = (self._calibrate_time if letter == "t" else calibrate_space_coordinate)(values, unit)
            axes[letter] = replace(axis, name=dimension if isinstance(dimension, str) else None)
        self.calibration = Calibration(**axes)

    def _calibrate_time(self, values: np.ndarray, unit: Any) -> AxisCalibration:
        self._timestamps = convert_time_coordinate(values, unit)
        if self._timestamps is None:
            return AxisCalibration()
        if values.dtype.kind in "iuf":
            return calibrate_timestamps(self._timestamps, unit, values[0])
        return calibrate_timestamps(self._timestamps)

    def __len__(self) -> int:
        return self.frame_count

    @property
    def timestamps(self) -> np.ndarray:  # type: ignore[override]
        if self._timestamps is not None:
            return self._timestamps[: len(self)]
        return np.arange(self._first_frame, self._first_frame + len(self)) / self._fps

    def _open_array(self) -> AbstractContextManager[Any]:
        raise NotImplementedError

    def _make_index(self, start: int, stop: int, window: Window | None = None) -> tuple[slice, ...]:
        rows, columns = window.slices if window else np.s_[:, :]
        return tuple({"t": slice(start, stop), "y": rows, "x": columns}.get(axis, slice(None)) for axis in self.axes)

    def _load_block(self, array: Any, start: int, stop: int, window: Window) -> np.ndarray:
        """Read the selected channels and z plane of some frames, with the array's order of axes."""
        index = dict(enumerate(self._make_index(start, stop, window)))
        if "z" in self.axes:
            index[self.axes.index("z")] = slice(self._z, self._z + 1)
        channel_axis = self.axes.find("c")
        if channel_axis < 0:
            return self._read_slices(array, tuple(index.values()))

        def read_channels(first: int, last: int) -> np.ndarray:
            return self._read_slices(array, tuple((index | {channel_axis: slice(first, last + 1)}).values()))

        first = min(self._channels)
        last = max(self._channels)
        if self._channels == list(range(first, last + 1)):
            return read_channels(first, last)
        if self.axes.endswith("c"):  # interleaved channels are stored together
            return read_channels(first, last).take(np.subtract(self._channels, first), channel_axis)
        return np.concatenate([read_channels(channel, channel) for channel in self._channels], channel_axis)

    def _read_slices(self, array: Any, index: tuple[slice, ...]) -> np.ndarray:
        return np.asarray(array[index])

    def _get_selected_indices(self) -> dict[int, list[int]]:
        """Return the selected indices on the channel axis and the z axis, by axis."""
        selected = {"c": self._channels, "z": [self._z]}
        return {index: selected[axis] for index, axis in enumerate(self.axes) if axis in selected}

    def subclip(self, start: int, stop: int) -> Self:
        subclip = copy.copy(self)
        subclip.offset += start
        subclip._first_frame += start
        subclip.frame_count = stop - start
        if self._timestamps is not None:
            subclip._timestamps = self._timestamps[start:stop]
        if "t" in self.coordinates:
            subclip.coordinates = {**self.coordinates, "t": self.coordinates["t"][start:stop]}
        return subclip

    def read_window(self, start: int, stop: int, window: Window) -> Iterator[np.ndarray]:
        start += self.offset
        stop += self.offset
        with self._open_array() as array:
            while start < stop:
                block_stop = min(stop, (start // self.block_frames + 1) * self.block_frames)
                yield from self._transpose_to_tyxc(self._load_block(array, start, block_stop, window))
                start = block_stop

    def hash_frames(self) -> np.ndarray:
        return self._hash_pixels(Window.from_size((self.height, self.width)))

    def _hash_pixels(self, window: Window) -> np.ndarray:
        frames = self.read_window(0, len(self), window)
        return np.fromiter((xxhash.xxh3_64_intdigest(np.ascontiguousarray(frame).data) for frame in frames), np.uint64)

    def _transpose_to_tyxc(self, block: np.ndarray) -> np.ndarray:
        block = block[tuple(slice(None) if axis in "tyxc" else 0 for axis in self.axes)]
        axes = "".join(axis for axis in self.axes if axis in "tyxc")
        for missing_axis in sorted(set("tc") - set(axes)):
            block = block[np.newaxis]
            axes = missing_axis + axes
        return block.transpose([axes.index(axis) for axis in "tyxc"])


class ArraySource(BaseArraySource):
    """A numpy, dask or xarray array, or anything else that can be sliced."""

    _persisted_chunks: PersistedChunks | None = None

    def __init__(self, array: Any, options: AxisOptions) -> None:
        dimension_names = getattr(array, "dims", None)
        self.array = array
        if dimension_names:  # without dask, `data` would load a whole file
            self.array = array.data if array.chunks else array.variable
        self._set_layout(self.array, options, dimension_names)
        if dimension_names:
            self._set_coordinates(dimension_names, partial(_list_xarray_coordinates, array))
        if hasattr(self.array, "dask"):
            self._persisted_chunks = find_persisted_chunks(self.array)

    def _open_array(self) -> AbstractContextManager[Any]:
        return nullcontext(self.array)

    def _read_slices(self, array: Any, index: tuple[slice, ...]) -> np.ndarray:
        block = array[index]
        if not hasattr(block, "dask"):
            return np.asarray(block)
        if self._persisted_chunks is not None:
            block = self._persisted_chunks.fetch(block)
        # This runs inside a task, which must not wait for the scheduler that runs it.
        return np.asarray(block.compute(scheduler="synchronous"))

    def subclip(self, start: int, stop: int) -> Self:
        subclip = super().subclip(start, stop)
        is_sliceable = isinstance(self.array, np.ndarray) or hasattr(self.array, "dask") or hasattr(self.array, "dims")
        if is_sliceable:  # slicing any other would read it
            subclip.array = self.array[self._make_index(start, stop)]
            subclip.offset = 0
        if hasattr(self.array, "dask"):
            (subclip.array,) = optimize(subclip.array)  # culls the rest of the video's graph
        return subclip

    def get_signature(self) -> object:
        return None  # an array is mutable, and a dask token does not cover the files behind it

    def hash_window(self, window: Window) -> np.ndarray:
        return self._hash_pixels(window)  # a whole frame may not fit in memory


def _list_xarray_coordinates(array: Any, dimension: Any) -> Iterator[tuple[Any, np.ndarray, Any]]:
    for name in sorted(array.coords, key=lambda name: name != dimension):
        coordinate = array.coords[name]
        if coordinate.dims == (dimension,):
            yield name, np.asarray(coordinate), coordinate.attrs.get("units", coordinate.attrs.get("unit"))


class StoredArraySource(BaseArraySource):
    """An array at a location, whose data may be corrupt."""

    location: str

    def _load_block(self, array: Any, start: int, stop: int, window: Window) -> np.ndarray:
        try:
            return super()._load_block(array, start, stop, window)
        except FileNotFoundError:
            raise
        except DECODE_ERRORS as error:
            if stop - start == 1:
                cause = str(error) if isinstance(error, InputError) else f"{self.location} is damaged"
                raise CorruptFrameError(start - self.offset, cause) from None
        frames = [self._load_block(array, index, index + 1, window) for index in range(start, stop)]
        return np.concatenate(frames, self.axes.index("t"))
