"""zarr arrays in a `Directory`. Every chunk is written and has a checksum, so a missing or corrupt one is an error."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from numbers import Integral
from typing import Any

import numpy as np
from numcodecs import Zstd
lazy import zarr
lazy from zarr.codecs import BytesCodec, Crc32cCodec, ShardingCodec, ZstdCodec

from streamseg.errors import StoreError
from streamseg.store.directory import Directory
from streamseg.store.shards import ShardedArray
lazy from streamseg.zarr_store import make_zarr_store

ARRAY_FILES = r"zarr\.json|c(\.\d+)+"
MAX_CHUNK_SIDE = 4096
ZSTD = Zstd(level=1)
_CONFIG: Any = {"write_empty_chunks": True, "read_missing_chunks": False}


def create_array(directory: Directory, chunks: Sequence[int], dimension_names: Sequence[str], **arguments: Any) -> None:
    """Create an array from `zarr.create_array`'s `data`, or its `shape` and `dtype`. Existing chunks are kept."""
    files: dict[str, Any] = {}  # in memory first, which saves zarr's requests for what exists already
    zarr.create_array(
        files,
        chunks=tuple(chunks),
        dimension_names=tuple(dimension_names),
        compressors=_make_compressors(),
        chunk_key_encoding={"name": "default", "separator": "."},
        config=_CONFIG,
        **arguments,
    )
    directory.write_files((name, buffer.to_bytes()) for name, buffer in files.items())


def _make_compressors() -> tuple[Any, ...]:
    return ZstdCodec(level=ZSTD.level), Crc32cCodec()


def create_group(directory: Directory, **attributes: Any) -> None:
    """Create a group, or replace the attributes of one."""
    files: dict[str, Any] = {}
    zarr.create_group(files, attributes=attributes)
    directory.write_files((name, buffer.to_bytes()) for name, buffer in files.items())


def open_array(directory: Directory) -> zarr.Array:
    """Open an array. It is writable only inside a transaction."""
    store = make_zarr_store(directory.read, directory.write if directory.guard else None)
    return zarr.open_array(store, mode="r" if store.read_only else "r+", zarr_format=3).with_config(_CONFIG)


def get_frame_chunks(size: Sequence[int]) -> tuple[int, ...]:
    """Return the chunk height and width for frames of the given height and width."""
    return tuple(min(side, MAX_CHUNK_SIDE) for side in size)


def create_sharded_array(array: ShardedArray, dimension_names: Sequence[str], **arguments: Any) -> None:
    """Create the metadata of `array`. `arguments` include its `dtype`."""
    create_array(
        array.directory, array.chunks, dimension_names, shape=array.shape, shards=array.shard_shape, **arguments
    )


def open_sharded_array(directory: Directory) -> ShardedArray:
    """Open an array that `create_sharded_array` made."""
    return _describe_shards(directory, open_array(directory))


def _describe_shards(directory: Directory, array: zarr.Array) -> ShardedArray:
    assert array.shards
    return ShardedArray(directory, array.shape, array.chunks, array.shards[0])


class StoredArray:
    """A read-only array of a result. Indexing takes integers and forward slices, and reports corruption."""

    def __init__(self, directory: Directory, check_not_replaced: Callable[[], None]) -> None:
        self._location = directory.location
        self._check_not_replaced = check_not_replaced
        with self._report_errors("its zarr.json"):
            self._array = open_array(directory)
        self.shape = self._array.shape
        self.size = self._array.size

    def __getitem__(self, index: Any) -> np.ndarray:
        np.broadcast_to(0, self.shape)[index]  # raises numpy's error for an invalid index
        with self._report_errors("a chunk"):
            return self._read(index)

    def _read(self, index: Any) -> np.ndarray:
        return np.asarray(self._array[index])[()]

    @contextmanager
    def _report_errors(self, part: str) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, ValueError, RuntimeError, KeyError, TypeError) as error:  # each codec has its own
            is_missing = isinstance(error, FileNotFoundError | zarr.errors.ChunkNotFoundError)
            raise StoreError(
                f"{self._location} is damaged: {part} is {'missing' if is_missing else 'corrupt'}; "
                "restore it, or run again with `overwrite=True`"
            ) from None
        finally:
            self._check_not_replaced()


class StoredLabels(StoredArray):
    """The labels of a result. A chunk of a whole frame is decoded into the output, which avoids zarr's copies."""

    def __init__(self, directory: Directory, check_not_replaced: Callable[[], None]) -> None:
        super().__init__(directory, check_not_replaced)
        self._shards = _describe_shards(directory, self._array) if _has_frame_chunks(self._array) else None
        self._cached_index: tuple[int, np.ndarray] | None = None  # of the shard that was read last

    def _read(self, index: Any) -> np.ndarray:
        frames, *spatial = index if isinstance(index, tuple) and index else (index,)
        if self._shards is None or not isinstance(frames, slice | Integral):
            return super()._read(index)
        frame_indices = range(self.shape[0])[frames]
        if isinstance(frame_indices, int):
            return self._read_frames(self._shards, range(frame_indices, frame_indices + 1))[0, *spatial]
        return self._read_frames(self._shards, frame_indices)[:, *spatial]

    def _read_frames(self, shards: ShardedArray, frame_indices: range) -> np.ndarray:
        labels = np.empty((len(frame_indices), *self.shape[1:]), np.uint32)
        outputs = iter(labels)
        for shard_index, group in groupby(frame_indices, lambda index: index // shards.shard_frames):
            byte_ranges = self._read_index(shards, shard_index)[np.array(list(group)) % shards.shard_frames, 0, 0]
            for chunk in shards.read_chunks(shard_index, byte_ranges):
                ZSTD.decode(chunk, out=next(outputs))
        return labels

    def _read_index(self, shards: ShardedArray, shard_index: int) -> np.ndarray:
        cached = self._cached_index
        if cached is None or cached[0] != shard_index:
            cached = self._cached_index = shard_index, shards.read_index(shard_index)
        return cached[1]


def _has_frame_chunks(array: Any) -> bool:
    """Return whether `array` has shards of whole frames. Format 1 has none, and a user may have re-encoded it."""
    sharding = ShardingCodec(chunk_shape=(1, *array.shape[1:]), codecs=(BytesCodec(), *_make_compressors()))
    return array.metadata.codecs == (sharding,) and array.shards[1:] == array.shape[1:] and array.dtype == np.uint32
