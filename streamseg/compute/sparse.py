"""The indices of the few nonzero entries of a row, without the mispredicted branch that testing each would cost."""

from typing import Any

import numpy as np
from llvmlite import ir

from streamseg.compute.jit import inline, intrinsic
from streamseg.compute.simd import load, pack_bits

_WORD_BITS = 64
_UNROLL_COUNT = 8
MASK_PADDING = _WORD_BITS  # the entries that a mask and its indices need beyond their length


@inline
def find_nonzero(mask: np.ndarray, length: int, indices: np.ndarray) -> int:
    """Write the indices of the nonzero entries of uint8 `mask[:length]` to uint32 `indices`, and return their count."""
    count = 0
    for start in range(0, length, _WORD_BITS):
        bits = pack_bits(load(mask, start, _WORD_BITS) != 0)
        bits &= ~np.uint64(0) >> np.uint64(max(start + _WORD_BITS - length, 0))
        index = count
        count += int(np.int64(_count_ones(bits)))
        while index < count:
            for offset in range(_UNROLL_COUNT):  # surplus entries are overwritten or ignored
                indices[np.uint64(index + offset)] = np.uint64(start) + _count_trailing_zeros(bits)
                bits &= bits - np.uint64(1)
            index += _UNROLL_COUNT
    return count


@inline
def find_runs(row: np.ndarray, mask: np.ndarray, starts: np.ndarray) -> int:
    """Return the number of runs of equal values in `row`. Run i is `row[starts[i] : starts[i + 1]]`.

    `mask` and `starts` are buffers, as for `find_nonzero`.
    """
    mask[0] = 1
    for index in range(len(row) - 1):
        mask[index + 1] = row[index] != row[index + 1]
    count = find_nonzero(mask, len(row), starts)
    starts[count] = len(row)
    return count


@intrinsic
def _count_ones(typing_context: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, values: builder.ctpop(values[0])


@intrinsic
def _count_trailing_zeros(typing_context: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, values: builder.cttz(values[0], ir.IntType(1)(0))
