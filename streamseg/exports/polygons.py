"""Conversion of masks to single polygons."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from streamseg.postprocessing.run_lengths import RunLengths

MIN_VERTEX_COUNT = 3


def trace_polygons(labels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each id of `labels` (y, x) with a polygon: int32 (n, 2) boundary pixels, as (x, y).

    A polygon visits each hole and each further part along a line of zero width, and returns along the same line.
    """
    properties = RunLengths.from_labels(labels).measure_regions()
    rows = np.column_stack([properties[name] for name in ("id", "x", "y", "width", "height")]).tolist()
    for object_id, x, y, width, height in rows:
        mask = labels[y : y + height, x : x + width] == object_id
        contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(x, y))
        polygon = contours[0].reshape(-1, 2) if len(contours) == 1 else _join_contours(contours)
        yield object_id, polygon if len(polygon) >= MIN_VERTEX_COUNT else polygon[[0, -1, -1]]


def _join_contours(contours: Sequence[np.ndarray]) -> np.ndarray:
    """Insert each contour (n, 1, 2) into the largest, at a pair of vertices that are close to each other."""
    # A part is larger than its holes, so each hole finds its part in the polygon already.
    ordered = sorted(contours, key=cv2.contourArea, reverse=True)
    polygon, *others = (contour.astype(np.float32).ravel().view(np.complex64) for contour in ordered)  # x + iy
    for contour in others:
        index = abs(polygon - contour[0]).argmin()
        start = abs(contour - polygon[index]).argmin()
        index = abs(polygon - contour[start]).argmin()
        polygon = np.concatenate([polygon[: index + 1], contour[start:], contour[: start + 1], polygon[index:]])
    return polygon.view(np.float32).astype(np.int32).reshape(-1, 2)
