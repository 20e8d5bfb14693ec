"""Compression of a label image to a standard zstd frame (RFC 8878), by runs of equal ids.

libzstd finds matches by hashing, which costs nearly as much as decoding the video. In a label image, almost every run
matches a run in the row above, so no search is needed. Any zstd decoder reads the output.
"""

import struct
from typing import Any, NamedTuple

import numpy as np

from streamseg.compute.jit import inline, kernel
from streamseg.compute.sparse import MASK_PADDING, find_runs
from streamseg.store.zstd_tables import (
    LITERAL_LENGTH,
    MATCH_LENGTH,
    MAX_PIXELS,
    OFFSET,
    STATE_BITS,
    build_sequence_tables,
)

MAX_WIDTH = MAX_PIXELS // 4  # a match is up to two rows back
_FRAME_HEADER = bytes.fromhex("28b52ffd 80 38")  # the magic number; a content size follows; a window of 128 KiB
_COMPRESSED_BLOCK = 2 << 1
_RAW_LITERALS = 3 << 2  # with a size of 20 bits
_NEW_TABLES = 0b10_10_10_00
_REPEATED_TABLES = 0b11_11_11_00
_MAX_BYTES_PER_PIXEL = 7  # of a sequence, which covers at least one pixel
_MAX_HEADER_BYTES = 256  # of a block, with its tables
_TABLES = build_sequence_tables()


class LabelRuns(NamedTuple):
    """The runs of equal ids in a label image. None crosses the end of a row."""

    starts: np.ndarray  # int32 flat indices, followed by the image's size
    ids: np.ndarray  # uint32
    width: int

    @classmethod
    def from_labels(cls, labels: np.ndarray) -> LabelRuns:
        """Encode a C-contiguous unsigned array (..., width), where `width` is at most `MAX_WIDTH`."""
        width = labels.shape[-1]
        assert labels.dtype.kind == "u" and width <= MAX_WIDTH
        rows = labels.reshape(-1, width)
        rows.flags.writeable = False  # so that one specialization is compiled
        # Only the pages of these buffers that are written take memory.
        starts = np.empty(labels.size + 1, np.int32)
        ids = np.empty(labels.size, np.uint32)
        run_count = _find_runs(rows, starts, ids)
        return cls(starts[: run_count + 1], ids[:run_count], width)

    def relabel(self, lookup: np.ndarray) -> LabelRuns:
        """Return the runs with each id mapped through the uint32 `lookup`, and with equal neighbors in a row joined."""
        starts = np.empty_like(self.starts)
        ids = np.empty_like(self.ids)
        run_count = _relabel_runs(self.starts, self.ids, self.width, lookup, starts, ids)
        return LabelRuns(starts[: run_count + 1], ids[:run_count], self.width)

    def compress(self) -> bytes:
        """Return the zstd frame of the uint32 image."""
        pixel_count = int(self.starts[-1])
        block_pixels = MAX_PIXELS // self.width * self.width
        block_runs = np.searchsorted(
            self.starts, np.array([*range(0, pixel_count, block_pixels), pixel_count], np.int32)
        )
        output = np.empty(_MAX_BYTES_PER_PIXEL * pixel_count + _MAX_HEADER_BYTES * len(block_runs), np.uint8)
        size = _encode_blocks(self.starts, self.ids, block_runs, self.width, *_TABLES, output)
        return _FRAME_HEADER + struct.pack("<I", 4 * pixel_count) + output[:size].tobytes()


@kernel
def _find_runs(rows: np.ndarray, starts: np.ndarray, ids: np.ndarray) -> int:
    """Fill in the flat start index and the id of each run of `rows` (y, x), then the end. Return the run count."""
    height, width = rows.shape
    mask = np.empty(width + MASK_PADDING, np.uint8)
    columns = np.empty(width + MASK_PADDING, np.uint32)
    count = 0
    for y in range(height):
        for run in range(find_runs(rows[y], mask, columns)):
            starts[count] = y * width + columns[run]
            ids[count] = rows[y, columns[run]]
            count += 1
    starts[count] = height * width
    return count


@kernel
def _relabel_runs(
    starts: np.ndarray, ids: np.ndarray, width: int, lookup: np.ndarray, new_starts: np.ndarray, new_ids: np.ndarray
) -> int:
    """Implement `LabelRuns.relabel`, and return the run count."""
    count = 0
    next_row_start = 0
    previous_id = np.uint32(0)
    for run in range(len(ids)):
        new_id = lookup[ids[run]]
        new_starts[np.uint64(count)] = starts[run]
        new_ids[np.uint64(count)] = new_id
        starts_row = starts[run] == next_row_start
        count += starts_row | (new_id != previous_id)
        next_row_start += width * starts_row
        previous_id = new_id
    new_starts[count] = starts[-1]
    return count


@kernel
def _encode_blocks(
    starts: np.ndarray,
    ids: np.ndarray,
    block_runs: np.ndarray,
    width: int,
    description: np.ndarray,
    codes: np.ndarray,
    transitions: np.ndarray,
    output: np.ndarray,
) -> int:
    """Write a block for the runs between each pair of indices in `block_runs` to `output`. Return the byte count."""
    sequences = np.empty((MAX_PIXELS, 3), np.uint16)
    literals = np.empty(MAX_PIXELS, np.uint32)
    words = np.empty(MAX_PIXELS + 4, np.uint64)
    has_tables = False
    size = 0
    for block in range(len(block_runs) - 1):
        sequence_count, literal_count = _find_sequences(
            starts, ids, block_runs[block], block_runs[block + 1], width, sequences, literals
        )
        block_start = size
        size = _write_integer(output, size + 3, _RAW_LITERALS | (4 * literal_count) << 4, 3)
        for index in range(literal_count):
            size = _write_integer(output, size, np.int64(literals[index]), 4)
        if sequence_count:
            modes = _REPEATED_TABLES if has_tables else _NEW_TABLES
            size = _write_integer(
                output, size, 128 | sequence_count >> 8 | (sequence_count & 255) << 8 | modes << 16, 3
            )
            for index in range(0 if has_tables else len(description)):
                size = _write_integer(output, size, np.int64(description[index]), 1)
            has_tables = True
            bit_count = _encode_sequences(sequences, sequence_count, codes, transitions, words)
            for index in range(bit_count // 64 + 1):
                _write_integer(output, size + 8 * index, np.int64(words[index]), 8)
            size += (bit_count + 7) // 8
        else:
            size = _write_integer(output, size, 0, 1)
        is_last = block == len(block_runs) - 2
        _write_integer(output, block_start, is_last + _COMPRESSED_BLOCK + ((size - block_start - 3) << 3), 3)
    return size


@inline
def _find_sequences(
    starts: np.ndarray,
    ids: np.ndarray,
    first_run: int,
    stop_run: int,
    width: int,
    sequences: np.ndarray,
    literals: np.ndarray,
) -> tuple[int, int]:
    """Cover the runs of a block with `sequences` and `literals`, in pixels, and return the count of each.

    A run is copied from its source, the run of the same id in the row above, with their ends aligned. The same match
    then usually continues into the next run. Pixels that the source cannot cover repeat their left neighbor.
    """
    count = 0
    literal_count = 0
    match_stop = np.int64(starts[first_run])
    offset = 0
    above = max(0, first_run - width - 1)
    for run in range(first_run, stop_run):
        start = np.int64(starts[run])
        stop = np.int64(starts[run + 1])
        while starts[above + 1] + width < start:
            above += 1
        source = above
        while ids[source] != ids[run] and starts[source] + width <= stop:
            source += 1
        has_source = source < run and ids[source] == ids[run]
        source_length = np.int64(starts[source + 1] - starts[source]) * has_source
        position = start
        if match_stop == start and offset == start - starts[source] and 0 < source_length <= stop - start:
            sequences[count - 1, MATCH_LENGTH] += source_length
            position += source_length
            match_stop = position
        if position < stop - source_length:
            if position == start:
                literals[literal_count] = ids[run]
                literal_count += 1
                position += 1
            if position < stop - source_length:
                offset = 1
                count = _add_sequence(sequences, count, position - match_stop, offset, stop - source_length - position)
                position = stop - source_length
                match_stop = position
        if position < stop:
            offset = stop - starts[source + 1]
            count = _add_sequence(sequences, count, position - match_stop, offset, stop - position)
            match_stop = stop
    return count, literal_count


@inline
def _add_sequence(sequences: np.ndarray, count: int, literal_length: int, offset: int, match_length: int) -> int:
    sequences[count, LITERAL_LENGTH] = literal_length
    sequences[count, OFFSET] = offset
    sequences[count, MATCH_LENGTH] = match_length
    return count + 1


@inline
def _encode_sequences(
    sequences: np.ndarray, count: int, codes: np.ndarray, transitions: np.ndarray, words: np.ndarray
) -> int:
    """Write the bitstream of `count` sequences to `words`, and return its length. The decoder reads it backward."""
    words[0] = 0
    position = 0
    literal_state = 0
    offset_state = 0
    match_state = 0
    for index in range(count - 1, -1, -1):
        offset_state, bits, length = _encode_symbol(sequences, index, OFFSET, offset_state, codes, transitions, 0, 0)
        match_state, bits, length = _encode_symbol(
            sequences, index, MATCH_LENGTH, match_state, codes, transitions, bits, length
        )
        literal_state, bits, length = _encode_symbol(
            sequences, index, LITERAL_LENGTH, literal_state, codes, transitions, bits, length
        )
        if index < count - 1:  # no state follows the last sequence
            position = _write_bits(words, position, bits, length)
        bits = 0
        length = 0
        for field in (LITERAL_LENGTH, MATCH_LENGTH, OFFSET):
            bits |= np.int64(codes[field, sequences[index, field], 1]) << length
            length += codes[field, sequences[index, field], 2]
        position = _write_bits(words, position, bits, length)
    final_bits = match_state | offset_state << STATE_BITS | literal_state << 2 * STATE_BITS | 1 << 3 * STATE_BITS
    return _write_bits(words, position, final_bits, 3 * STATE_BITS + 1)


@inline
def _encode_symbol(
    sequences: np.ndarray,
    index: int,
    field: int,
    next_state: int,
    codes: np.ndarray,
    transitions: np.ndarray,
    bits: int,
    length: int,
) -> tuple[Any, Any, Any]:
    """Return the state for a sequence's `field`, and `bits` and their `length` with the step to `next_state` added."""
    symbol = codes[field, sequences[index, field], 0]
    state = np.int64(transitions[field, symbol, np.uint8(next_state), 0])
    bit_count = np.int64(transitions[field, symbol, np.uint8(next_state), 1])
    return state, bits | (next_state & ((1 << bit_count) - 1)) << length, length + bit_count


@inline
def _write_bits(words: np.ndarray, position: int, bits: int, length: int) -> int:
    index = np.uint64(position >> 6)
    words[index] |= np.uint64(bits << (position & 63))
    words[index + np.uint64(1)] = bits >> 1 >> (63 - (position & 63))
    return position + length


@inline
def _write_integer(output: np.ndarray, position: int, value: int, byte_count: int) -> int:
    for byte in range(byte_count):
        output[np.uint64(position + byte)] = value >> 8 * byte
    return position + byte_count
