"""Run-length encoding of a label image."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class RunLengths:
    """Runs of equal ids, sorted by id and then by position. No run crosses the end of a row, and id 0 has none."""

    ids: np.ndarray  # each id once
    offsets: np.ndarray  # the index of each id's first run
    starts: np.ndarray  # in the flattened image
    lengths: np.ndarray
    row_length: int

    @classmethod
    def from_labels(cls, labels: np.ndarray, relabel: Callable[[np.ndarray], np.ndarray] | None = None) -> RunLengths:
        """Encode an integer image (y, x). `relabel` maps the ids of its runs, which is faster than mapping pixels."""
        flat = labels.ravel()
        is_boundary = np.empty(labels.size + 1, bool)
        np.not_equal(flat[1:], flat[:-1], out=is_boundary[1:-1])
        is_boundary[:: labels.shape[1]] = True
        boundaries = np.flatnonzero(is_boundary)
        values = flat.take(boundaries[:-1])
        if relabel:
            values = relabel(values)
            is_kept = boundaries // labels.shape[1] * labels.shape[1] == boundaries  # numpy vectorizes no remainder
            is_kept[1:-1] |= values[1:] != values[:-1]
            kept = np.flatnonzero(is_kept)
            boundaries = boundaries.take(kept)
            values = values.take(kept[:-1])
        starts = boundaries[:-1]
        order = np.argsort(values, kind="stable")[len(values) - np.count_nonzero(values) :]
        values = values.take(order)
        offsets = np.flatnonzero(np.diff(values, prepend=values.dtype.type(0)))
        lengths = np.diff(boundaries).take(order)
        return cls(values[offsets].astype(np.int64), offsets, starts.take(order), lengths, labels.shape[1])

    def measure_regions(self) -> dict[str, np.ndarray]:
        """Return each id's area, bounding box and centroid, by column name."""
        y = self.starts // self.row_length
        x = self.starts - y * self.row_length
        area = np.add.reduceat(self.lengths, self.offsets)
        left = np.minimum.reduceat(x, self.offsets)
        top = y[self.offsets]
        return {
            "id": self.ids,
            "area": area,
            "x": left,
            "y": top,
            "width": np.maximum.reduceat(x + self.lengths, self.offsets) - left,
            "height": np.maximum.reduceat(y, self.offsets) - top + 1,
            "centroid_x": np.add.reduceat((x + (self.lengths - 1) / 2) * self.lengths, self.offsets) / area,
            "centroid_y": np.add.reduceat(y * self.lengths, self.offsets) / area,
        }
