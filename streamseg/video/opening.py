"""Input type detection, and application of the frame range, crop and intensity range."""

import operator
import os
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from streamseg.errors import InputError, OptionError, StorageError
from streamseg.locations import STAGING_DIRECTORY, get_file_info, join_location, normalize_location
from streamseg.video.axes import AxisOptions, check_z
from streamseg.video.file_listing import (
    check_single_series,
    group_channels,
    is_glob,
    list_files,
    list_images,
    restore_natural_order,
)
from streamseg.video.formats import IMAGE_SUFFIXES, TIFF_SUFFIXES, detect_format, get_suffix, is_image_stream
from streamseg.video.intensity import estimate_intensity_range, measure_intensity, parse_intensity_range
from streamseg.video.sources.array import ArraySource
from streamseg.video.sources.base import Source, check_frame_count, make_corruption_error
from streamseg.video.sources.channel_selection import ChannelSelection
from streamseg.video.sources.concatenated import ConcatenatedSource
from streamseg.video.sources.frame_iterator import is_frame_iterator, is_pillow_image, validate_frames
from streamseg.video.sources.image_sequence import ImageSequence
from streamseg.video.sources.video_file import VideoFile
from streamseg.video.video import Video, translate_read_errors
lazy from streamseg.video.sources.animation import Animation, is_animation_file
lazy from streamseg.video.sources.tiff import TiffStack, list_linked_files  # its codecs take 40 MB
lazy from streamseg.video.sources.zarr_array import SpooledFrames, ZarrArray

Frames = str | slice | range | tuple[int | None, int | None] | list[int] | None
Box = str | tuple[int, int, int, int] | list[int]

_ZARR_FORMATS = {"zarr.json": 3, ".zarray": 2, ".zgroup": 2}


def open_video(source: Any, **options: Any) -> Video:
    """Open a video file, animation, TIFF stack, zarr or OME-Zarr store, directory or glob of images, or array.

    Parameters
    ----------
    source
        A path, URL or array, an iterable of frames, or a list of inputs that form one recording.
    frames
        "A:B", a pair or a slice.
    crop
        "X,Y,W,H" or four integers.
    axes
        One letter for each axis of an array or TIFF stack, such as "tcyx".
    channels
        "A,B" or up to three integers: the channels to read, from 0.
    z
        The index of the z plane to read.
    intensity_range
        The stored values that become 0 and 255: "LOW:HIGH" or a pair, once or for each channel.
        By default, input that is not uint8 is read once to estimate them.
    """
    return _ensure_intensity(open_video_lazily(source, **options))


def open_video_lazily(
    source: Any,
    *,
    frames: Frames = None,
    crop: Box | None = None,
    axes: str | None = None,
    channels: Any = None,
    z: int | None = None,
    intensity_range: Any = None,
) -> Video:
    """Open `source` like `open_video`, without estimating the intensity range. See `Video.lacks_intensity`."""
    intensity = parse_intensity_range(intensity_range)
    options = AxisOptions.parse(axes, channels, z)
    video = source if isinstance(source, Video) else open_full_video(source, options)
    if video is not source or frames is not None or crop is not None:
        video = select_frames_and_crop(video, frames, crop)
    if intensity is None:
        return video
    if len(intensity) > 1:
        (first_frame,) = video.read_raw(0, 1)
        if first_frame.shape[2] != len(intensity):
            raise OptionError(f"`intensity_range` has {len(intensity)} pairs for {first_frame.shape[2]} channel(s)")
    return replace(video, intensity=intensity)


def open_from_description(source: Any, description: dict[str, Any]) -> Video:
    """Open `source` with the options in `description`, from `Video.describe`.

    The range does not apply to a copy of another dtype, such as an ingested one. It raises `OptionError` if the
    options do not fit `source`.
    """
    options = {name: description.get(name) for name in ("frames", "crop", "axes", "channels", "z")}
    video = open_video_lazily(source, **options)
    dtype = video.source.dtype
    # Older descriptions have no dtype, and have a range only if the input was not uint8.
    is_same_dtype = description["dtype"] == dtype.name if "dtype" in description else dtype != np.uint8
    if is_same_dtype:
        video = replace(video, intensity=parse_intensity_range(description["intensity"]))
    return _ensure_intensity(video)


def reopen_video(description: dict[str, Any]) -> Video:
    """Open the video at `description["source"]` with the options in `description`, from `Video.describe`."""
    if description["source"] is None:
        raise InputError("the video was an array in memory, so it cannot be opened again: pass it as `video`")
    try:
        video = open_from_description(description["source"], description)
    except OptionError:
        video = None
    except StorageError as error:
        if not _is_access_denied(error):
            raise
        raise StorageError(f"{error}; a URL's password and query are not stored, so pass it as `video`") from None
    if video is None or any(video.describe()[key] != list(description[key]) for key in ("frames", "size")):
        raise InputError(f"{description['source']} has changed since it was segmented")
    return video


def _is_access_denied(error: StorageError) -> bool:
    return ": HTTP 40" in str(error)


def _ensure_intensity(video: Video) -> Video:
    if not video.lacks_intensity:
        return video
    return replace(video, intensity=estimate_intensity_range([measure_intensity(video.read_raw())]))


def open_full_video(source: Any, options: AxisOptions) -> Video:
    """Open all frames of `source`. Only `select_frames_and_crop` reports a truncated input."""
    open_source: Any = _open_list if isinstance(source, (list, tuple)) else _open_part
    with translate_read_errors():
        opened, location = open_source(source, options)
    return Video(opened, location, options, len(opened), 0, (0, 0), opened.height, opened.width, None)


def _open_list(items: list[Any] | tuple[Any, ...], options: AxisOptions) -> tuple[Source, list[str] | None]:
    if not items:
        raise InputError("the list of inputs is empty")
    axes = options.axes
    if axes is None and all(map(_is_frame, items)):
        return ArraySource(np.stack(list(validate_frames(items))), replace(options, axes="tyxc")), None
    if axes and all(len(axes) - 1 == getattr(item, "ndim", None) for item in items):  # they include the list's axis
        if len({(item.shape, item.dtype) for item in items}) > 1:
            raise InputError("the arrays in the list differ in shape or dtype")
        return ArraySource(np.stack(items), options), None

    parts = [part for item in items for part in _expand_glob(item)]
    if all(isinstance(part, str) for part in parts):
        parts = restore_natural_order(parts)
        images = _open_image_list(parts, options)
        if images is not None:
            return images, parts
    sources, locations = zip(*(_open_part(part, options) for part in parts), strict=True)
    names = [location or f"input {number}" for number, location in enumerate(locations, 1)]
    return ConcatenatedSource(list(sources), names), None if None in locations else names


def _open_image_list(locations: list[str], options: AxisOptions) -> Source | None:
    """Open files that are the frames of one video, or return None if each is to be opened as a part."""
    suffixes = {get_suffix(location) for location in locations}
    if not suffixes <= IMAGE_SUFFIXES:
        return None
    if get_file_info(locations[0], retry=False) is None:
        raise InputError(f"{locations[0]} does not exist")
    if suffixes.isdisjoint(TIFF_SUFFIXES):
        if is_animation_file(locations[0]):
            return None
        return _select_planes(ImageSequence(group_channels(locations)), options)
    if _is_linked_tiff(locations):
        return TiffStack(locations[0], options)
    frame_locations = group_channels(locations)
    return _select_planes(ImageSequence(frame_locations), options) if len(frame_locations) < len(locations) else None


def _is_linked_tiff(locations: list[str]) -> bool:
    """Return whether the given files are exactly the existing files of one multi-file OME-TIFF."""
    if len(locations) < 2 or detect_format(locations[0]) != "tiff":
        return False
    linked = list_linked_files(locations[0])
    return linked >= set(locations) and not any(map(get_file_info, linked - set(locations)))


def _is_frame(item: Any) -> bool:
    """Return whether a list item is a single image, rather than a multi-frame input."""
    if hasattr(item, "dims"):  # its dimension names decide
        return False
    match getattr(item, "shape", None):
        case None:
            return is_pillow_image(item)
        case (_, _) | (_, _, 1 | 2 | 3 | 4):
            return True
        case (3, _, _):
            raise InputError(
                f"the axes of shape {tuple(item.shape)} in a list are ambiguous: "
                "set `axes` to cyx (one color frame) or tyx (grayscale frames)"
            )
    return False


def _expand_glob(item: Any) -> list[Any]:
    if not isinstance(item, (str, os.PathLike)):
        return [item]
    location = normalize_location(item)
    return (is_glob(location) and list_files(location)) or [location]


def _open_part(source: Any, options: AxisOptions) -> tuple[Source, str | None]:
    zarr: Any = sys.modules.get("zarr")  # slow to import, and already imported if `source` is one of its arrays
    is_zarr = zarr and isinstance(source, (zarr.Array, zarr.Group))
    if is_zarr and isinstance(source.store, zarr.storage.LocalStore):
        source = source.store.root / source.path  # so that tasks and the result can refer to it by its path
    if isinstance(source, (str, os.PathLike)):
        location = normalize_location(source)
        return _open_location(location, options), location
    if is_frame_iterator(source) and not is_zarr:
        if options.axes is not None:
            raise OptionError(
                "`axes` is for arrays and TIFF stacks; an iterable's frames are (y, x) or (y, x, channel)"
            )
        return SpooledFrames(source, options), None
    if not (hasattr(source, "shape") and hasattr(source, "dtype")):
        raise InputError(f"a video is a path, an array or an iterable of frames, not {type(source).__name__}")
    return ArraySource(source, options), None


def _open_location(location: str, options: AxisOptions) -> Source:
    is_http = location.startswith("http")
    if is_glob(location):
        return _open_directory(location, options)
    try:
        info = get_file_info(location, retry=False)  # the URL may be mistyped
    except StorageError as error:
        # A server without directory listings forbids the URL of a zarr store, but not the files in it.
        if _is_access_denied(error):
            with suppress(StorageError):
                if zarr_format := _detect_zarr_format(location):
                    return ZarrArray(location, options, zarr_format)
        raise
    # HTTP has no directories, only index pages.
    if info and info["type"] != "directory" and not (is_http and info.get("mimetype") == "text/html"):
        return _open_file(location, options)
    zarr_format = _detect_zarr_format(location)
    if zarr_format:
        return ZarrArray(location, options, zarr_format)
    if info is None:
        hint = ", or its server lists no files: pass a list of their URLs" if is_http else ""
        raise InputError(f"{location} does not exist{hint}")
    if not is_http and get_file_info(join_location(location, STAGING_DIRECTORY)):
        raise InputError(f"{location} is an unfinished output of streamseg: run the command that writes it again")
    return _open_directory(location, options)


def _detect_zarr_format(location: str) -> int | None:
    return next((value for key, value in _ZARR_FORMATS.items() if get_file_info(join_location(location, key))), None)


def _open_file(location: str, options: AxisOptions) -> Source:
    file_format = detect_format(location)
    if file_format == "tiff":
        return TiffStack(location, options)
    if file_format == "zip":
        return _open_location(f"zip://::{location}", options)
    _reject_axes(location, options)
    return _select_planes(_open_encoded_file(location, file_format), options)


def _open_encoded_file(location: str, file_format: str | None) -> Source:
    if file_format in (None, "gif"):
        return VideoFile(location)
    if is_animation_file(location):
        return Animation(location)
    return VideoFile(location) if is_image_stream(location, str(file_format)) else ImageSequence([(location,)])


def _open_directory(location: str, options: AxisOptions) -> Source:
    images = list_images(location)
    if _is_linked_tiff(images):
        return TiffStack(images[0], options)
    _reject_axes(location, options)
    frame_locations = group_channels(images)
    check_single_series([channels[0] for channels in frame_locations], location)
    return _select_planes(ImageSequence(frame_locations), options)


def _select_planes(source: Source, options: AxisOptions) -> Source:
    """Apply `channels` and `z` to a source that is not an array."""
    check_z(options.z, 1)
    return ChannelSelection(source, options.channels) if options.channels else source


def _reject_axes(location: str, options: AxisOptions) -> None:
    if options.axes is not None:
        raise OptionError(f"`axes` is for arrays and TIFF stacks, and {location} is neither")


def select_frames_and_crop(video: Video, frames: Frames, crop: Box | None) -> Video:
    start, stop = parse_frames(frames)
    available = video.n_frames
    if video.source.corruption and (stop is None or stop < 0 or start < 0 or stop > available):
        raise make_corruption_error(video.source.corruption, available)
    selected = range(available)[start:stop]
    if not selected:
        raise OptionError(f"`frames={start}:{'' if stop is None else stop}` selects none of the {available} frames")
    check_frame_count(len(selected))
    video = video.subclip(selected.start, selected.stop)
    video.source.corruption = None
    if crop is None:
        return video
    x, y, width, height = parse_box(crop, "`crop`")
    if x < 0 or y < 0 or x + width > video.width or y + height > video.height:
        raise OptionError(f"`crop={x},{y},{width},{height}` extends outside the {video.width}x{video.height} frame")
    return replace(video, origin=(video.origin[0] + x, video.origin[1] + y), width=width, height=height)


def parse_frames(frames: Frames) -> tuple[int, int | None]:
    """Convert "A:B", a pair or a slice to (start, stop)."""
    if frames is None:
        return 0, None
    try:
        if isinstance(frames, str):
            start, stop = (int(bound) if bound.strip() else None for bound in frames.split(":"))
        elif isinstance(frames, (slice, range)):
            if frames.step not in (None, 1):
                raise ValueError
            start = frames.start
            stop = frames.stop
        else:
            start, stop = frames
        return operator.index(start or 0), None if stop is None else operator.index(stop)
    except TypeError, ValueError:
        raise OptionError(f"`frames` takes A:B, from frame A up to but not including B, not {frames!r}") from None


def parse_box(box: Box, option: str) -> tuple[int, int, int, int]:
    """Convert "X,Y,W,H" or four integers to (x, y, width, height). `option` names the argument in errors."""
    try:
        x, y, width, height = map(int, box.split(",")) if isinstance(box, str) else map(operator.index, box)
        if width < 1 or height < 1:
            raise ValueError
    except TypeError, ValueError:
        raise OptionError(f"{option} takes X,Y,W,H in whole pixels, with W and H above 0, not {box!r}") from None
    return x, y, width, height
