"""COCO's compressed run-length encoding: alternating counts of background and mask pixels, as ASCII."""

import numpy as np

from streamseg.compute.jit import kernel

_MAX_CHARACTERS = 7  # for a 32-bit count


@kernel
def encode_masks(starts: np.ndarray, lengths: np.ndarray, first_runs: np.ndarray, n_pixels: int) -> np.ndarray:
    """Encode the masks of one frame.

    Parameters
    ----------
    starts, lengths : integer (n_runs,)
        Runs of mask pixels in column-major order, sorted by mask and then by start.
    first_runs : integer (n_masks,)
        The index of each mask's first run.
    n_pixels
        The area of the frame.

    Returns
    -------
    uint8 (n_characters,)
        One line of ASCII for each mask.
    """
    text = np.empty((2 * len(starts) + len(first_runs)) * (_MAX_CHARACTERS + 1), np.uint8)
    n_characters = 0
    counts = np.empty(2 * len(starts) + 1, np.int64)
    for mask, first_run in enumerate(first_runs):
        n_counts = end = 0
        for run in range(first_run, first_runs[mask + 1] if mask + 1 < len(first_runs) else len(starts)):
            if n_counts and starts[run] == end:  # the previous run continues in the next column
                counts[n_counts - 1] += lengths[run]
            else:
                counts[n_counts], counts[n_counts + 1] = starts[run] - end, lengths[run]
                n_counts += 2
            end = starts[run] + lengths[run]
        counts[n_counts] = n_pixels - end
        for index in range(n_counts + (end < n_pixels)):
            value = counts[index] - (counts[index - 2] if index > 2 else 0)
            has_more = True
            while has_more:  # five bits in each character, lowest first, and a continuation bit
                has_more = not -16 <= value < 16
                text[n_characters] = 48 + (value & 31) + 32 * has_more
                value >>= 5
                n_characters += 1
        text[n_characters] = ord("\n")
        n_characters += 1
    return text[:n_characters]
