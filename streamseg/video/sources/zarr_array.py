"""Frames stored as zarr. zarr is slow to import, so this module is imported only for such inputs."""

import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import batched, chain, product
from typing import Any, Self

import numpy as np
import xxhash
import zarr
from zarr.storage import FsspecStore

from streamseg.errors import InputError, StorageError
from streamseg.locations import (
    call_storage,
    get_file_info,
    get_file_signature,
    get_filesystem,
    is_url,
    join_location,
    read_bytes,
)
from streamseg.video.axes import AxisOptions
from streamseg.video.calibration import Calibration, calibrate_space, calibrate_time
from streamseg.video.file_listing import get_sibling, map_locations
from streamseg.video.ome import Multiscale, parse_multiscale
from streamseg.video.sources.array import DECODE_ERRORS, MIN_BLOCK_BYTES, StoredArraySource
from streamseg.video.sources.frame_iterator import validate_frames
from streamseg.zarr_store import make_zarr_store

_METADATA_ERRORS = (*DECODE_ERRORS, TypeError, AttributeError)


def _make_store(location: str, required_key: str | None = None) -> FsspecStore:
    def read_key(key: str, start: int | None, stop: int | None) -> bytes:
        try:
            return read_bytes(join_location(location, key), start, stop)
        except FileNotFoundError:
            # zarr reads a missing chunk as the fill value, which is wrong if the whole array has vanished.
            if required_key and get_file_info(join_location(location, required_key)) is None:
                raise StorageError(f"cannot access {location}: it no longer exists") from None
            raise

    return make_zarr_store(read_key)


def _open_node(location: str, zarr_format: Any) -> Any:
    """Open an array or group, or return None if there is neither."""
    try:
        return zarr.open(_make_store(location), mode="r", zarr_format=zarr_format)
    except FileNotFoundError, zarr.errors.NodeNotFoundError:
        return None
    except _METADATA_ERRORS as error:
        raise InputError(f"{location} has invalid zarr metadata ({' '.join(str(error).split())})") from None


class ZarrArray(StoredArraySource):
    """A zarr array, the full-resolution image of an OME-Zarr group, or the only image of another group."""

    def __init__(self, location: str, options: AxisOptions, zarr_format: int = 3) -> None:
        self.name = self.location = location
        array = _open_node(location, zarr_format)
        if array is None:
            raise StorageError(f"cannot access {location}: it no longer exists")
        multiscale = None
        if isinstance(array, zarr.Group):
            if "streamseg" in array.attrs:
                raise InputError(f"{location} is a streamseg result, not a video")
            try:
                multiscale = parse_multiscale(array.attrs.asdict())
            except _METADATA_ERRORS as error:
                raise InputError(f"{location} has invalid OME-Zarr metadata ({error!r})") from None
            path = multiscale.path if multiscale else _find_only_image(array, location)
            self.location = join_location(location, path)
            array = _open_node(self.location, zarr_format)
            if not isinstance(array, zarr.Array):
                raise InputError(f"{location} lacks the array {path} that its metadata names: copy it again, whole")
        self._metadata = array.metadata.update_attributes({})  # an ingested video's attributes hold every timestamp
        self._metadata_key = "zarr.json" if zarr_format == 3 else ".zarray"

        names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
        if multiscale:
            if len(multiscale.dimension_names) != array.ndim:
                raise InputError(f"{location} names {len(multiscale.dimension_names)} axes for shape {array.shape}")
            names = multiscale.dimension_names
        self._set_layout(array, options, names)
        ingest_info = array.attrs.get("streamseg_video")
        self._is_ingested = ingest_info is not None
        if self._is_ingested:
            if not ingest_info["complete"]:
                raise InputError(f"{location} was not ingested to its end: run `streamseg ingest` again")
            self._timestamps = np.array(ingest_info["timestamps"])
            self.sample_aspect_ratio = Fraction(ingest_info.get("sample_aspect_ratio", 1))
            self.calibration = Calibration.from_json(ingest_info.get("calibration"))
            coordinates = ingest_info.get("coordinates", {})
            self.coordinates = {letter: np.array(*values_and_dtype) for letter, values_and_dtype in coordinates.items()}
            self._stop_at_missing_chunk()
        elif multiscale:
            self._set_calibration(self._calibrate_multiscale(multiscale))
        elif names:
            self._set_coordinates(names, partial(self._list_coordinates, dict(zip(names, array.shape, strict=True))))

    def _calibrate_multiscale(self, multiscale: Multiscale) -> Calibration:
        transforms = dict(zip(self.axes, multiscale.transforms, strict=True))
        time_axis = calibrate_time(*transforms.get("t", (1, None)))
        return Calibration(time_axis, calibrate_space(*transforms["y"]), calibrate_space(*transforms["x"]))

    def _list_coordinates(self, sizes: dict[Any, int], dimension: str | None) -> list[tuple[Any, np.ndarray, Any]]:
        """Read the sibling array in which xarray stores a dimension's coordinate."""
        if not dimension or "/" in dimension:
            return []
        location = get_sibling(self.location, dimension)
        with suppress(StorageError):  # access may be limited to the array itself
            if get_file_info(join_location(location, self._metadata_key)) is None:
                return []
            coordinate = _open_node(location, self._metadata.zarr_format)
            if getattr(coordinate, "shape", None) == (sizes[dimension],):
                return [(dimension, coordinate[:], coordinate.attrs.get("units"))]
        return []

    def _stop_at_missing_chunk(self) -> None:
        """Mark the source as corrupt at its first missing chunk. Over HTTP, that is detected only on read."""
        if self.location.startswith("http"):
            return
        filesystem, path = get_filesystem(self.location)
        keys = {name.removeprefix(path).lstrip("/") for name in call_storage(self.location, filesystem.find, path)}
        for frames, chunk_keys in self._iterate_chunks():
            if not keys.issuperset(chunk_keys):
                self.frame_count = frames.start
                self.corruption = f"{self.location} lacks some of its chunks"
                return

    def _iterate_chunks(self) -> Iterator[tuple[range, list[str]]]:
        """Yield each range of frames that share their chunks (or shards), with the keys of those."""
        array = self._make_array()
        chunk_shape = array.shards or array.chunks
        grid: list[Sequence[int]] = [
            range(-(-size // chunk)) for size, chunk in zip(array.shape, chunk_shape, strict=True)
        ]
        for axis, indices in self._get_selected_indices().items():
            grid[axis] = sorted({index // chunk_shape[axis] for index in indices})
        time_axis = self.axes.find("t")
        chunk_frames = chunk_shape[time_axis] if time_axis >= 0 else 1
        for index in range(self.offset // chunk_frames, -(-(self.offset + len(self)) // chunk_frames)):
            if time_axis >= 0:
                grid[time_axis] = range(index, index + 1)
            start = index * chunk_frames - self.offset
            frames = range(max(start, 0), min(start + chunk_frames, len(self)))
            yield frames, [self._metadata.encode_chunk_key(cell) for cell in product(*grid)]

    def _make_array(self) -> zarr.Array:
        store_path = zarr.storage.StorePath(_make_store(self.location, self._metadata_key))
        config: Any = {"read_missing_chunks": not self._is_ingested}  # ingest writes even empty chunks
        return zarr.Array(zarr.AsyncArray(self._metadata, store_path, config))

    def _open_array(self) -> AbstractContextManager[Any]:
        return nullcontext(self._make_array())

    def _read_layout(self) -> tuple[Any, bytes]:
        """Reopen the array, and return it with the metadata that determines how its chunks are decoded."""
        array = _open_node(self.location, self._metadata.zarr_format)
        if not isinstance(array, zarr.Array):
            raise StorageError(f"cannot access {self.location}: it no longer exists")
        # The frame count is left out, so that appending frames changes no earlier frame.
        frame_shape = [size for axis, size in zip(self.axes, array.shape, strict=False) if axis != "t"]
        layout = [frame_shape, list(array.shards or array.chunks), array.dtype.str, str(array.fill_value)]
        return array, repr(layout).encode()

    def get_signature(self) -> object:
        def get_chunk_signature(location: str) -> object:
            info = get_file_info(location)
            return "missing" if info is None else get_file_signature(location, info)

        digest = xxhash.xxh3_128(self._read_layout()[1])
        locations = (join_location(self.location, key) for _, keys in self._iterate_chunks() for key in keys)
        for signature in map_locations(get_chunk_signature, locations, is_url(self.location)):
            if signature is None:
                return None
            digest.update(repr(signature).encode())
        return digest.hexdigest()

    def hash_frames(self) -> np.ndarray:
        def hash_chunk(location: str) -> bytes:
            with suppress(FileNotFoundError):
                return xxhash.xxh3_128_digest(read_bytes(location))
            return b"missing"

        array, layout = self._read_layout()
        if array.shards and not self._is_ingested:  # a shard may hold far more than these frames
            return super().hash_frames()
        hashes = np.empty(len(self), np.uint64)
        for frames, keys in self._iterate_chunks():
            locations = [join_location(self.location, key) for key in keys]
            content = layout + b"".join(map_locations(hash_chunk, locations, is_url(self.location)))
            digest = xxhash.xxh3_128_digest(content)
            hashes[frames.start : frames.stop] = [xxhash.xxh3_64_intdigest(digest, self.offset + t) for t in frames]
        self._read_layout()  # the chunks were not missing because the array had vanished
        return hashes


def _find_only_image(group: Any, location: str) -> str:
    if group.metadata.consolidated_metadata is not None:
        names = sorted(group.metadata.consolidated_metadata.metadata)
    else:
        filesystem, path = get_filesystem(join_location(location, ""))
        try:
            entries = call_storage(location, filesystem.ls, path, detail=True)
        except FileNotFoundError:  # a server without directory listings
            entries = []
        names = sorted(entry["name"].rstrip("/").rpartition("/")[2] for entry in entries if entry["type"] != "file")
    members = {name: _open_node(join_location(location, name), group.metadata.zarr_format) for name in names}
    names = [name for name in names if members[name] is not None]
    images = [name for name in names if getattr(members[name], "ndim", 0) > 1]
    if len(images) == 1:
        return images[0]
    hint = f", such as {join_location(location, (images or names)[0])}" if names else ""
    raise InputError(f"{location} is a zarr group that does not list exactly one image: name one of its members{hint}")


class SpooledFrames(ZarrArray):
    """The frames of an iterator, kept in a temporary zarr array while in use, since a run reads them repeatedly."""

    def __init__(self, frames: Iterable[Any], options: AxisOptions) -> None:
        directory = tempfile.mkdtemp(prefix="streamseg-")
        self._owner = _DirectoryOwner()
        weakref.finalize(self._owner, shutil.rmtree, directory, ignore_errors=True)
        frames = validate_frames(frames)
        first = next(frames, None)
        if first is None:
            raise InputError("the input has no frames")
        chunk_frames = max(1, MIN_BLOCK_BYTES // first.nbytes)
        array = zarr.create_array(
            directory, shape=(0, *first.shape), chunks=(chunk_frames, *first.shape), dtype=first.dtype
        )
        hashes = []
        for batch in batched(chain([first], frames), chunk_frames, strict=False):
            block = np.stack(batch)
            array.append(block)
            hashes += [xxhash.xxh3_64_intdigest(frame.data) for frame in block]
        super().__init__(directory, replace(options, axes="tyxc"))
        self._hashes = np.array(hashes, np.uint64)

    def subclip(self, start: int, stop: int) -> Self:
        subclip = super().subclip(start, stop)
        subclip._hashes = self._hashes[start:stop]
        return subclip

    def get_signature(self) -> object:
        return self.height, self.width, self.dtype.str, xxhash.xxh3_128_hexdigest(self._hashes.tobytes())

    def hash_frames(self) -> np.ndarray:
        return self._hashes


class _DirectoryOwner:
    """The owner of a spool's temporary directory, shared with its subclips. Pickled copies do not own it."""
