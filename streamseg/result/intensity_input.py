"""Alignment of an intensity image with the labels of a result."""

import os
from itertools import product
from typing import Any

from streamseg.errors import InputError, OptionError
from streamseg.result.labeled_video import LabeledVideo, unwrap_video
from streamseg.video import Video
from streamseg.video.axes import AxisOptions
from streamseg.video.opening import open_full_video, select_frames_and_crop

_UNNAMED_AXES = ("tyx", "tyxc", "tcyx")


def open_intensity(result: LabeledVideo, intensity: Any) -> Video:
    """Open all channels of an array or a path that has the shape of the labels, or of the whole source.

    The latter gets the result's frame range, crop and z plane. Without dimension names, the axes are those that were
    given for the source, or else the first usual order that fits.
    """
    intensity = unwrap_video(intensity)
    if not (isinstance(intensity, Video | str | os.PathLike | list | tuple) or hasattr(intensity, "shape")):
        raise OptionError(f"`intensity` must be an array or a path, not {type(intensity).__name__}")
    description = result.manifest.source
    candidates = [description["axes"], None, *_UNNAMED_AXES]
    if hasattr(intensity, "dims"):
        candidates = [None, description["axes"]]
    misaligned = None
    errors = {}
    for axes, z in dict.fromkeys(product(candidates, (description.get("z"), None))):
        try:
            options = AxisOptions(axes, z=z, is_raw=True)
            video = intensity if isinstance(intensity, Video) else open_full_video(intensity, options)
        except (InputError, OptionError) as error:
            errors[axes] = error
            continue
        if aligned := _align_video(result, video):
            return aligned
        misaligned = misaligned or video
    if misaligned is None:
        # The advice after a colon names options of `segment`.
        cause = str(errors[None]).partition(": ")[0]
        advice = ""
        if getattr(intensity, "ndim", 0) > max(map(len, _UNNAMED_AXES)) and not hasattr(intensity, "dims"):
            advice = "; pass its file, an xarray with dimension names, or one z plane as (t, c, y, x)"
        raise InputError(f"`intensity` cannot be matched to the labels: {cause}{advice}")
    frame_count, height, width = misaligned.shape
    raise InputError(
        f"`intensity` has {frame_count} frames of {width}x{height}; it must have those of the labels "
        f"({result.shape[0]} of {result.shape[2]}x{result.shape[1]}), or those of the whole input"
    )


def _align_video(result: LabeledVideo, video: Video) -> Video | None:
    if video.shape == result.shape:
        return video
    description = result.manifest.source
    stop = description["frames"][1]
    frame_count = max(stop, description.get("frame_count", video.n_frames))  # older results do not record it
    if (video.n_frames, video.width, video.height) != (frame_count, *description["size"]):
        return None
    return select_frames_and_crop(video, description["frames"], description["crop"])
