"""The base class of stored segmentations: shape, timestamps, and a source video that is verified on opening."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from streamseg.errors import InputError, OptionError, StorageError
from streamseg.store import Store
from streamseg.video import Video, reopen_video
from streamseg.video.calibration import Calibration
from streamseg.video.fingerprint import Fingerprint, describe_input
from streamseg.video.opening import open_from_description
from streamseg.video.parts import Part, count_frames, has_part_content, join_descriptions, join_videos
from streamseg.video.sources.base import get_median_interval
lazy from streamseg.result.video_array import VideoArray

_INTERVAL_SAMPLE_FRAMES = 1024


class LabeledVideo:
    """The base of `Result` and `Objects`.

    Attributes
    ----------
    shape : (t, y, x)
    first_frame : int
        The source's number of the first labeled frame.
    origin : (x, y)
        The source's coordinates of the top left labeled pixel.
    """

    def __init__(self, store: Store, video: Video | None = None) -> None:
        self.store = store
        self.manifest = store.read_manifest()
        self.shape = tuple(self.manifest.shape)
        self.first_frame = self.manifest.first_frame
        self.origin = tuple(self.manifest.origin)
        self.source_size = tuple(self.manifest.source["size"])
        self.region_counts = list(self.manifest.outline.region_counts)
        self.default_level = self.manifest.outline.default_level
        self._video = video  # as it was opened for the run: it may be an array, or have a URL with secrets

    @cached_property
    def timestamps(self) -> np.ndarray:
        """The display time of each frame, in seconds."""
        return self.read_timestamps(0, self.shape[0])

    @cached_property
    def frame_interval(self) -> float:
        """The median time between frames at the start of the video, in seconds."""
        return get_median_interval(self.read_timestamps(0, _INTERVAL_SAMPLE_FRAMES))

    def read_timestamps(self, start: int, stop: int) -> np.ndarray:
        """Return `timestamps[start:stop]` without reading the others."""
        return self.store.open_array("timestamps")[start:stop]

    @cached_property
    def calibration(self) -> Calibration:
        """The `scale`, `offset` and `unit` of the source's axes `t`, `y` and `x`."""
        return Calibration.from_json(self.manifest.source.get("calibration"))

    @cached_property
    def stored_coordinates(self) -> dict[str, np.ndarray]:
        """An xarray source's own coordinate values, by axis letter."""
        return self.store.read_coordinates()

    def video(self) -> VideoArray:
        """Return the segmented frames as a lazy uint8 array (t, y, x, 3), or raise if the input has changed since."""
        return VideoArray.from_video(self.load_video())

    def load_video(self) -> Video:
        """Return the frames of `video` as a `Video`, which is opened once."""
        if self._video is None:
            self._video = self.open_source().video
        return self._video

    def open_source(self, replacement: Any = None) -> Fingerprint:
        """Open the input again, and verify that it has the frames that were segmented.

        Parameters
        ----------
        replacement : optional
            An input to open instead: the file after a move, or a lossless copy. After appending, it may also be a
            list with one for each input.

        Returns
        -------
        Fingerprint
            It holds the `video`, and can check later that the video has not changed.
        """
        replacement = unwrap_video(replacement)
        parts = self.store.read_parts()
        if len(parts) > 1:
            return Fingerprint(self.open_parts(0, replacement))
        return _open_part(parts[0], replacement, self._video)

    def open_parts(self, start: int, replacement: Any = None) -> Video:
        """Open, verify and join the inputs from index `start` on. `replacement` has one for each, or all frames."""
        parts = self.store.read_parts()[start:]
        if replacement is None:
            replacements: Sequence[Any] = [None] * len(parts)
        elif len(parts) == 1:
            replacements = [replacement]
        elif isinstance(replacement, list | tuple) and len(replacement) == len(parts):
            replacements = replacement
        else:
            whole = _open_replacement(join_descriptions(parts), replacement)
            bounds = accumulate((count_frames([part]) for part in parts), initial=0)
            replacements = [whole.subclip(*pair) for pair in pairwise(bounds)]
        videos = [_open_part(*pair).video for pair in zip(parts, replacements, strict=True)]
        first_index = self.shape[0] - count_frames(parts)
        video = join_videos(videos, self.first_frame + first_index)
        video.source.timestamps = self.read_timestamps(first_index, self.shape[0])
        return video


def unwrap_video(argument: Any) -> Any:
    """Return the `Video` of an array from `LabeledVideo.video`, and any other `argument` unchanged."""
    return argument.video if hasattr(argument, "dask") and isinstance(argument, VideoArray) else argument


def _open_part(part: Part, replacement: Any, video: Video | None = None) -> Fingerprint:
    if replacement is not None:
        message = "`video` has other frames than the video that was segmented"
        return _verify_part(part, _open_replacement(part, replacement), message)
    try:
        if video is None:
            video = reopen_video(part)
        elif video.location is not None:  # an open source remembers its index
            video = reopen_video({**part, "source": video.location})
        return _verify_part(part, video, f"{describe_input(video)} has changed since it was segmented")
    except (InputError, StorageError) as error:
        raise type(error)(f"{error}; name the video that was segmented with `video`") from None


def _open_replacement(description: dict[str, Any], replacement: Any) -> Video:
    shape = (count_frames([description]), *description["crop"][:1:-1])
    with suppress(OptionError):
        video = replacement if isinstance(replacement, Video) else open_from_description(replacement, description)
        if video.shape == shape and video.describe()["size"] == list(description["size"]):
            return video
    width, height = description["size"]
    stop = description["frames"][1]
    raise InputError(f"`video` is not the video that was segmented: {stop} or more frames of {width}x{height}")


def _verify_part(part: Part, video: Video, message: str) -> Fingerprint:
    fingerprint = Fingerprint(video)
    record = part["input"]  # results of version 0.5 have none
    if record and not has_part_content(fingerprint, part) and fingerprint.pixels != record["pixels"]:
        raise InputError(message)
    return fingerprint
