"""The conversion of a label image to SVG paths, which the page draws at any zoom."""

from typing import Any

import cv2
import numpy as np

from streamseg.tracking.propagation.frames import index_labels


def trace_outlines(labels: np.ndarray) -> list[dict[str, Any]]:
    """Return the id, box (x, y, width, height) and even-odd path of each object. Paths follow the pixels' edges."""
    objects = index_labels(labels)
    outlines = []
    for object_id, (top, left, bottom, right) in zip(objects.ids.tolist(), objects.boxes.tolist(), strict=True):
        if object_id:
            # Contours pass through pixel centers. At twice the size, each of those is next to exactly one corner.
            mask = (labels[top:bottom, left:right] == object_id).view(np.uint8).repeat(2, axis=0).repeat(2, axis=1)
            contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
            polygons = (((contour + 1) // 2 + (left, top)).ravel().tolist() for contour in contours)
            path = "".join(f"M{' '.join(map(str, polygon))}Z" for polygon in polygons)
            outlines.append({"id": object_id, "box": [left, top, right - left, bottom - top], "path": path})
    return outlines
