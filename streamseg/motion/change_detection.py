"""Detection of the part of a frame that changes, which on a fixed camera is usually small."""

import cv2
import numpy as np

from streamseg.chunking import Window

_MAX_STATIC_DIFFERENCE = 3  # gray levels, averaged over 3 × 3 pixels
_HALO = 8  # pixels: one patch of the flow
_MIN_SIZE = (64, 96)  # in a smaller window, the flow has too few pyramid levels for fast motion


def find_changed_window(gray: np.ndarray, other: np.ndarray) -> Window | None:
    """Return a window that contains all differences between two uint8 images, or None if there is only noise."""
    is_changed = cv2.blur(cv2.absdiff(gray, other), (3, 3)) > _MAX_STATIC_DIFFERENCE
    left, top, width, height = cv2.boundingRect(is_changed.view(np.uint8))
    if not width:
        return None
    top, bottom = _expand_interval(top, height, _MIN_SIZE[0], gray.shape[0])
    left, right = _expand_interval(left, width, _MIN_SIZE[1], gray.shape[1])
    return Window(top, left, bottom, right)


def _expand_interval(start: int, length: int, min_length: int, max_stop: int) -> tuple[int, int]:
    new_length = min(max(length + 2 * _HALO, min_length), max_stop)
    new_start = min(max(start - (new_length - length) // 2, 0), max_stop - new_length)
    return new_start, new_start + new_length
