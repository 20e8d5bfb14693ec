"""The label containers that the postprocessing steps share."""

from typing import NamedTuple

import numpy as np

from streamseg.compute.jit import kernel


class Superpixels(NamedTuple):
    """The superpixels of one frame, or of one tile of it, at the working size."""

    labels: np.ndarray  # (height, width): each pixel's superpixel, from 0
    flows: np.ndarray  # int64 (n_superpixels, 3): the result of `sum_flow`
    colors: np.ndarray  # (n_superpixels, 3): the mean RGB; no columns if the method's labels are not smoothed


class LabeledImage(NamedTuple):
    """An image and its labels, at the same resolution."""

    labels: np.ndarray  # unsigned (height, width); uint32 at the working size
    image: np.ndarray  # uint8 RGB (height, width, 3)


class ParentLabels(NamedTuple):
    """The ancestors of each finest label at two levels of the hierarchy, as uint32 (n_labels,) numbered from 0."""

    parts: np.ndarray  # the finer level, whose boundaries are filtered and smoothed
    objects: np.ndarray  # only this level loses small components: one of a part may be a thin section of its object


def map_labels(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return `values.take(labels)`, without numpy's conversion of `labels` to intp."""
    mapped = np.empty(labels.shape, values.dtype)
    _take_values(labels.ravel(), values, mapped.ravel())
    return mapped


@kernel
def _take_values(labels: np.ndarray, values: np.ndarray, mapped: np.ndarray) -> None:
    for pixel in range(len(labels)):
        mapped[pixel] = values[np.uint32(labels[pixel])]
