"""Frames from an iterable of unknown length."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from streamseg.errors import InputError
from streamseg.video.sources.image_sequence import convert_pillow_image


def is_frame_iterator(source: Any) -> bool:
    return isinstance(source, Iterable) and not isinstance(source, (str, list, tuple)) and not hasattr(source, "shape")


def is_pillow_image(frame: Any) -> bool:
    return hasattr(frame, "getbands")


def validate_frames(frames: Iterable[Any]) -> Iterator[np.ndarray]:
    """Yield a copy (y, x, channel) of each frame, since a camera may reuse its buffer. All must have one layout."""
    expected = None
    for index, item in enumerate(frames):
        try:
            frame = np.array(convert_pillow_image(item) if is_pillow_image(item) else item)
        except ValueError:  # ragged, like the (ok, frame) of OpenCV's `read`
            frame = np.array(None)
        actual = f"{frame.dtype} {frame.shape}" if frame.ndim else f"a {type(item).__name__}"
        if frame.dtype.kind not in "buif" or frame.ndim not in (2, 3) or not frame.size or frame[0, 0].size > 4:
            raise InputError(f"frame {index} is {actual}, not an image (y, x) or (y, x, channel)")
        expected = expected or actual
        if actual != expected:
            raise InputError(f"frame {index} is {actual}, and frame 0 was {expected}")
        yield np.atleast_3d(frame)[..., :3]
