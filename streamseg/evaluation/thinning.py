"""Morphological thinning (Guo and Hall, 1989) of up to 32 binary images at once, each in one bit of a word."""

from typing import Any

import numpy as np

from streamseg.compute.jit import inline, kernel
from streamseg.compute.simd import load, minimum, reduce_sum, store

MIN_BORDER = 3  # pixels; the vector of a block's neighbors then lies within the image
_BLOCK_PIXELS = 8
_ALL_BITS = np.uint32(0xFFFFFFFF)


@kernel
def thin_boundaries(image: np.ndarray, indices: np.ndarray, stride: int) -> None:
    """Thin each bit plane of `image` in place, as `skimage.morphology.thin` does.

    Parameters
    ----------
    image : uint32 (height × stride,)
        Flat, with a border of `MIN_BORDER` zeros.
    indices : int64 (n,)
        Its nonzero pixels, sorted.
    stride : int
    """
    blocks = np.full(len(indices) + 1, -1, np.int64)
    block_count = 0
    for index in indices:
        block = index // _BLOCK_PIXELS
        block_count += block != blocks[block_count]
        blocks[block_count] = block
    changed_blocks = np.empty(block_count, np.int64)
    thinned = np.empty(block_count * _BLOCK_PIXELS, np.uint32)
    # The last step that changed each block's neighborhood. A block that two steps have left unchanged is skipped.
    change_steps = np.zeros(len(image) // _BLOCK_PIXELS + 1, np.int32)
    step = 0
    last_change = 0
    while step < last_change + 2:
        step += 1
        direction = 1 if step % 2 else -1
        count = 0
        for block in blocks[1 : block_count + 1]:
            if step <= change_steps[np.uint64(block)] + 2:
                start = block * _BLOCK_PIXELS
                words = load(image, start, _BLOCK_PIXELS)
                deleted = words & _find_deletable_bits(image, start, direction, direction * stride)
                store(thinned, count * _BLOCK_PIXELS, words ^ deleted)
                changed_blocks[np.uint64(count)] = block
                count += reduce_sum(minimum(deleted, 1)) != 0
        for position in range(count):
            last_change = step
            start = changed_blocks[position] * _BLOCK_PIXELS
            store(image, start, load(thinned, position * _BLOCK_PIXELS, _BLOCK_PIXELS))
            for row_start in (start - stride, start, start + stride):
                for offset in (-1, _BLOCK_PIXELS // 2, _BLOCK_PIXELS):
                    change_steps[np.uint64((row_start + offset) // _BLOCK_PIXELS)] = step


@inline
def _find_deletable_bits(image: np.ndarray, start: int, right: int, down: int) -> Any:
    """Return the bits that the first subiteration clears in the block at `start`. Negated steps give the second."""
    east = load(image, start + right, _BLOCK_PIXELS)
    northeast = load(image, start + right - down, _BLOCK_PIXELS)
    north = load(image, start - down, _BLOCK_PIXELS)
    northwest = load(image, start - right - down, _BLOCK_PIXELS)
    west = load(image, start - right, _BLOCK_PIXELS)
    southwest = load(image, start - right + down, _BLOCK_PIXELS)
    south = load(image, start + down, _BLOCK_PIXELS)
    southeast = load(image, start + right + down, _BLOCK_PIXELS)
    pairs = (northeast | north, northwest | west, southwest | south, southeast | east)
    has_crossing, has_two_crossings, _ = _count_bits(
        _invert(east) & pairs[0], _invert(north) & pairs[1], _invert(west) & pairs[2], _invert(south) & pairs[3]
    )
    _, has_two, has_four = _count_bits(pairs[0], pairs[1], pairs[2], pairs[3])
    _, has_two_others, has_four_others = _count_bits(
        east | northeast, north | northwest, west | southwest, south | southeast
    )
    is_kept = has_two_crossings | (has_four & has_four_others) | ((pairs[0] | _invert(southeast)) & east)
    return has_crossing & has_two & has_two_others & _invert(is_kept)


@inline
def _invert(words: Any) -> Any:
    return words ^ _ALL_BITS


@inline
def _count_bits(a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any, Any]:
    """Return the bits that are set in at least one, at least two, and all of four vectors of words."""
    return a | b | c | d, (a & b) | (c & d) | ((a | b) & (c | d)), a & b & c & d
