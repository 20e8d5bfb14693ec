"""The public function `stream`: online segmentation of live input."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from streamseg.errors import InputError
from streamseg.methods.hierarchical.streaming import MIN_DELAY, stream_labels
from streamseg.scoring.model import DEFAULT_MODEL_PATH, HierarchicalModel
from streamseg.settings import Settings, validate_integer
from streamseg.video import open_video
from streamseg.video.intensity import convert_to_rgb8
from streamseg.video.sources.frame_iterator import is_frame_iterator, validate_frames


def stream(
    frames: Iterable[Any] | str | os.PathLike,
    *,
    delay: int = 32,
    level: int | None = None,
    scale: float | None = None,
    model: str | os.PathLike | None = None,
) -> Iterator[np.ndarray]:
    """Yield each frame's uint32 labels (y, x) once `delay` more frames have been read. They are never revised.

    Ids persist from frame to frame. Lookahead is limited to `delay`, so labels may differ from those of `segment`.

    Parameters
    ----------
    frames : iterable of uint8 (y, x) or RGB (y, x, 3) images, path or array
        It may be unbounded: memory use is constant. A path or an array is read as `segment` reads it.
    delay : int
        The latency in frames, at least 2.
    level : int, optional
        By default the model's default level.
    scale, model : optional
        As for `segment`.

    Examples
    --------
    >>> for labels in streamseg.stream(camera):
    ...     print(len(np.unique(labels)), "regions in view")
    """
    settings = Settings(scale=scale)
    loaded_model = HierarchicalModel.load(Path(model or DEFAULT_MODEL_PATH))
    delay = validate_integer("delay", delay, MIN_DELAY)
    level = validate_integer(
        "level", loaded_model.default_level if level is None else level, 0, len(loaded_model.levels)
    )
    is_iterable = is_frame_iterator(frames) or isinstance(frames, (list, tuple))
    images = _convert_frames(frames) if is_iterable else open_video(frames).read()

    def iter_labels() -> Iterator[np.ndarray]:
        for first_image in images:
            size = settings.get_working_size(*first_image.shape[:2])
            yield from stream_labels(chain([first_image], images), size, loaded_model, level, delay)

    return iter_labels()


def _convert_frames(frames: Any) -> Iterator[np.ndarray]:
    for frame in validate_frames(frames):
        if frame.dtype != np.uint8:
            raise InputError(f"stream cannot know the range of {frame.dtype} frames in advance: scale them to uint8")
        yield convert_to_rgb8(frame, None)
