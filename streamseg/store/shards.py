"""zarr's sharding format, for arrays of frames: a file of encoded chunks, followed by an index of their byte ranges.

zarr writes a shard from all of its pixels at once, which is gigabytes of large frames. Here each chunk is encoded as
its frames arrive, so only compressed bytes are held. A shard that several tasks share is written as parts, which are
shards with missing chunks, and one task merges them afterwards.
"""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, product
from math import prod

import numpy as np
from numcodecs import CRC32C

from streamseg.store.directory import Directory

type ChunkEncoder = Callable[[np.ndarray], bytes]  # compresses a C-contiguous chunk to a zstd frame
type ChunkPosition = tuple[int, ...]  # in a grid of chunks

_CHECKSUM = CRC32C(location="end")
_CHECKSUM_BYTES = 4
_MISSING = np.iinfo(np.uint64).max  # the offset and the length of a chunk that a shard lacks


@dataclass(frozen=True)
class ShardedArray:
    """An array (t, y, x, ...) in `directory`, in which each shard holds `shard_frames` whole frames."""

    directory: Directory
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    shard_frames: int

    @property
    def chunk_grid(self) -> tuple[int, ...]:
        """The number of chunks along each axis of a shard."""
        return tuple(
            -(-size // side) for size, side in zip((self.shard_frames, *self.shape[1:]), self.chunks, strict=True)
        )

    @property
    def shard_shape(self) -> tuple[int, ...]:
        return tuple(count * side for count, side in zip(self.chunk_grid, self.chunks, strict=True))

    def write_frames(self, frames: Iterable[np.ndarray], start: int, encode_chunk: ChunkEncoder) -> None:
        """Write consecutive frames that fill whole shards. The arguments are as for `iter_chunks`."""
        writer = ShardWriter(self)
        for position, chunk in self.iter_chunks(frames, start):
            writer.add_chunk(position, encode_chunk(chunk))
        writer.flush()

    def merge_parts(self, shard_index: int, parts: Iterable[bytes]) -> None:
        """Write a shard from its `parts`. Raise `ValueError` or `RuntimeError` if one is missing or corrupt."""
        shard = ShardBuilder(shard_index, self.chunk_grid)
        for part in parts:
            index = self._parse_index(part[-self._index_bytes :])
            for position in np.argwhere(index[..., 0] != _MISSING).tolist():
                offset, length = index[*position].tolist()
                _CHECKSUM.decode(part[offset : offset + length])
                shard.add_chunk(position, part[offset : offset + length])
        if not self.is_complete(shard):
            raise ValueError(f"shard {shard_index} lacks some of its chunks")
        self.write_shard(shard)

    def write_shard(self, shard: ShardBuilder) -> None:
        self.directory.write(self._get_key(shard.number), shard.finish())

    def read_shard(self, shard_index: int) -> bytes:
        return self.directory.read(self._get_key(shard_index))

    def read_index(self, shard_index: int) -> np.ndarray:
        """Return the offset and the length of each chunk of a shard, as uint64 (*chunk_grid, 2)."""
        return self._parse_index(self.directory.read(self._get_key(shard_index), -self._index_bytes))

    def read_chunks(self, shard_index: int, byte_ranges: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the verified zstd frames at `byte_ranges`, which are (n, 2) entries of the index, from one request."""
        if (byte_ranges == _MISSING).any():
            raise FileNotFoundError
        start = int(byte_ranges[:, 0].min())
        content = memoryview(self.directory.read(self._get_key(shard_index), start, int(byte_ranges.sum(1).max())))
        for offset, length in byte_ranges.tolist():
            yield _CHECKSUM.decode(content[offset - start :][:length])

    @property
    def _index_bytes(self) -> int:
        return 16 * prod(self.chunk_grid) + _CHECKSUM_BYTES

    def _get_key(self, shard_index: int) -> str:
        return f"c.{shard_index}" + ".0" * (len(self.shape) - 1)

    def _parse_index(self, content: bytes) -> np.ndarray:
        return np.frombuffer(_CHECKSUM.decode(content), "<u8").reshape(*self.chunk_grid, 2)

    def is_complete(self, shard: ShardBuilder) -> bool:
        remaining_frames = self.shape[0] - shard.number * self.shard_frames
        return bool((shard.index[: -(-remaining_frames // self.chunks[0])] != _MISSING).all())

    def iter_chunks(
        self, frames: Iterable[np.ndarray], start: int, corner: tuple[int, int] = (0, 0)
    ) -> Iterator[tuple[ChunkPosition, np.ndarray]]:
        """Yield each chunk with its position in the array. A chunk at the array's edge is padded with zeros.

        Parameters
        ----------
        frames : iterable of (y, x, ...) arrays
            Consecutive frames, or a window of each, that fill whole chunks. Each is consumed before the next is
            requested, so they may share memory.
        start : int
            The index of the first frame.
        corner : (y, x)
            The window's top left pixel.
        """
        for time_position, batch in enumerate(_stack_frames(frames, self.chunks[0]), start // self.chunks[0]):
            _, height, width, *_ = self.chunks
            for top, left in product(range(0, batch.shape[1], height), range(0, batch.shape[2], width)):
                chunk = batch[:, top : top + height, left : left + width]
                if chunk.shape != self.chunks:
                    chunk = np.pad(chunk, [(0, padding) for padding in np.subtract(self.chunks, chunk.shape)])
                position = (time_position, (corner[0] + top) // height, (corner[1] + left) // width)
                yield position, np.ascontiguousarray(chunk)


class ShardWriter:
    """A writer of encoded chunks, in order of time.

    `write_part` stores a part of a shard that the chunks do not fill, under the name "SHARD_INDEX/PART".
    """

    def __init__(self, array: ShardedArray, write_part: Callable[[str, bytes], None] | None = None) -> None:
        self._array = array
        self._write_part = write_part
        self._shard: ShardBuilder | None = None

    def add_chunk(self, position: ChunkPosition, content: bytes) -> None:
        chunk_grid = self._array.chunk_grid
        shard_index, time_position = divmod(position[0], chunk_grid[0])
        if self._shard and self._shard.number != shard_index:
            self.flush()
        self._shard = self._shard or ShardBuilder(shard_index, chunk_grid)
        self._shard.add_chunk((time_position, *position[1:]), _append_checksum(content))

    def flush(self) -> None:
        """Write the current shard, or its part."""
        array = self._array
        shard = self._shard
        self._shard = None
        if shard and array.is_complete(shard):
            array.write_shard(shard)
        elif shard:
            assert self._write_part, "the frames do not fill a shard"
            self._write_part(f"{shard.number}/{np.argmax(shard.index[..., 0] != _MISSING):08}", shard.finish())


class ShardBuilder:
    """The content of one shard, to which encoded chunks are added in any order."""

    def __init__(self, number: int, chunk_grid: tuple[int, ...]) -> None:
        self.number = number
        self.index = np.full((*chunk_grid, 2), _MISSING, "<u8")
        self._content = io.BytesIO()

    def add_chunk(self, position: Sequence[int], chunk: bytes) -> None:
        self.index[*position] = self._content.tell(), len(chunk)
        self._content.write(chunk)

    def finish(self) -> bytes:
        self._content.write(_append_checksum(self.index.tobytes()))
        return self._content.getvalue()


def _append_checksum(content: bytes) -> bytes:
    return _CHECKSUM.encode(content).tobytes()


def _stack_frames(frames: Iterable[np.ndarray], batch_length: int) -> Iterator[np.ndarray]:
    """Yield batches of `batch_length` frames. The last may be shorter."""
    if batch_length == 1:
        return (frame[np.newaxis] for frame in frames)
    return map(np.stack, batched(map(np.copy, frames), batch_length, strict=False))
