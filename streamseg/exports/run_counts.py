"""Uncompressed run-length encoding: alternating counts of background and mask pixels, starting with background."""

from itertools import pairwise

import cv2
import numpy as np

from streamseg.postprocessing.run_lengths import RunLengths

_INTEGER_TEXTS = np.array(list(map(str, range(4096))), object)


def find_column_runs(labels: np.ndarray) -> tuple[RunLengths, list[list[int]]]:
    """Return the runs of `labels` (y, x) in COCO's column-major order, and [id, area, x, y, width, height] by id."""
    # OpenCV transposes faster than numpy.
    runs = RunLengths.from_labels(cv2.transpose(labels.view(np.int32) if labels.dtype == np.uint32 else labels))
    properties = runs.measure_regions()
    return runs, np.column_stack([properties[name] for name in ("id", "area", "y", "x", "height", "width")]).tolist()


def format_counts(runs: RunLengths, starts: np.ndarray, pixel_counts: np.ndarray | int) -> list[str]:
    """Return the counts of each mask of `runs`, separated by commas.

    Parameters
    ----------
    starts : integer (n_runs,)
        The index of each run's first pixel in its mask's flattened image.
    pixel_counts : integer (n_masks,) or scalar
        The area of each mask's image.
    """
    stops = starts + runs.lengths
    gaps = starts.copy()
    gaps[1:] -= stops[:-1]
    gaps[runs.offsets] = starts[runs.offsets]
    is_new = gaps != 0  # otherwise the run continues the previous one in the next line
    is_new[runs.offsets] = True
    indices = np.flatnonzero(is_new)
    texts = _format_integers(np.column_stack([gaps[indices], np.add.reduceat(runs.lengths, indices)]).ravel())
    bounds = [*(2 * np.searchsorted(indices, runs.offsets)).tolist(), len(texts)]
    remainders = (pixel_counts - np.maximum.reduceat(stops, runs.offsets)).tolist()
    return [
        ",".join(texts[start:stop]) + (f",{remainder}" if remainder else "")
        for (start, stop), remainder in zip(pairwise(bounds), remainders, strict=True)
    ]


def _format_integers(values: np.ndarray) -> list[str]:
    """Return non-negative integers as text. Nearly all are small, and a lookup is several times faster than `str`."""
    texts = _INTEGER_TEXTS.take(values, mode="clip").tolist()
    for index in np.flatnonzero(values >= len(_INTEGER_TEXTS)).tolist():
        texts[index] = str(values[index])
    return texts
