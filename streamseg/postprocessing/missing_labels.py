"""Restoration of one pixel of each region that filtering removed, so that every id occurs in the labels."""

import numpy as np

from streamseg.compute.jit import kernel


def restore_missing_labels(original: np.ndarray, output: np.ndarray, is_required: np.ndarray) -> np.ndarray:
    """Make each required label of `original` occur in `output`, at a position that it had in `original`.

    Parameters
    ----------
    original, output : unsigned (height, width)
        `output` may have a higher resolution, and is modified in place.
    is_required : bool (n_labels,)
        An entry for every label of both arrays. It is overwritten.

    Returns
    -------
    integer (n,)
        The flat indices in `original` of the restored pixels, if the resolutions differ.
    """
    if original.shape == output.shape:
        _restore_first_pixels(original.ravel(), output.ravel(), is_required)
        return np.empty(0, np.intp)
    ys, xs = (
        ((np.arange(old) + 0.5) * new / old).astype(np.uint32)
        for old, new in zip(original.shape, output.shape, strict=True)
    )
    candidates = _find_missing_labels(original, output, ys, xs, is_required)
    candidates = candidates[is_required[original.take(candidates)]]
    labels, first_indices = np.unique(original.take(candidates), return_index=True)
    rows, columns = np.divmod(candidates[first_indices], len(xs))
    output[ys[rows], xs[columns]] = labels
    return candidates[first_indices]


@kernel
def _restore_first_pixels(original: np.ndarray, output: np.ndarray, is_required: np.ndarray) -> None:
    """Keep each required label's first pixel, which also preserves the order of first appearance in the frame."""
    for pixel in range(len(original)):
        label = original[pixel]
        if is_required[label] | is_required[output[pixel]]:
            output[pixel] = label
            is_required[label] = False


@kernel
def _find_missing_labels(
    original: np.ndarray, output: np.ndarray, ys: np.ndarray, xs: np.ndarray, is_required: np.ndarray
) -> np.ndarray:
    """Clear `is_required` for each label that is at the center (`ys`, `xs`) of one of its `original` pixels.

    Return the int64 flat indices of the pixels of `original` that come before their label is found.
    """
    pixels = np.empty(original.size, np.int64)
    count = 0
    for row in range(len(ys)):
        for column in range(len(xs)):
            label = original[row, column]
            if is_required[label]:
                is_required[label] = output[ys[row], xs[column]] != label
                pixels[count] = row * len(xs) + column
                count += 1
    return pixels[:count]
