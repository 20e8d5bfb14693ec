"""Find and decode the label images that are passed as `masks`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
lazy from PIL import Image, ImageOps

from streamseg.errors import InputError
from streamseg.locations import is_url, normalize_location
from streamseg.video import Video
from streamseg.video.frame_names import list_frame_files, match_frame_files, parse_frame_numbers
from streamseg.video.opening import open_video_lazily

_LABEL_IMAGE_SUFFIXES = {".png", ".tif", ".tiff", ".bmp", ".pgm"}
_WHITE = 255
_FIRST_COLOR_ID = 1 << 24  # keeps colors distinct from gray levels
_SAMPLE_COUNT = 32
_MAX_UNSMOOTHED_LEVEL_COUNT = 8


def list_mask_files(location: str) -> list[Path] | None:
    """Return the label images in `location`, or None unless it is a local directory other than a zarr array."""
    directory = Path(location)
    if (
        is_url(location)
        or not directory.is_dir()
        or any((directory / name).exists() for name in ("zarr.json", ".zarray"))
    ):
        return None
    paths = sorted(directory.iterdir())
    return [path for path in paths if path.suffix.lower() in _LABEL_IMAGE_SUFFIXES and not path.name.startswith(".")]


def match_mask_names(masks: Any, video: Video) -> Any:
    """Return the paths by frame number if `masks` is a directory of images named after the files of `video`.

    Otherwise, return `masks`.
    """
    paths = list_mask_files(normalize_location(masks)) if isinstance(masks, str | os.PathLike) else None
    return match_frame_files(paths or (), list_frame_files(video), video.first_frame) or masks


def open_mask_location(location: str) -> Mapping[int, Path] | Video:
    """Return the image paths in the directory `location` by frame number, or else open it as an array."""
    files = list_mask_files(location)
    if files is None:
        return open_video_lazily(location)
    if not files:
        raise InputError(f"{location} contains no label images in a lossless format, such as 00000.png")
    return parse_frame_numbers(files)


def choose_white_id(paths: Sequence[str | os.PathLike]) -> int:
    """Return the id of gray level 255 in all of `paths`, from a sample of them.

    It is 1 in black and white masks. It is 0 in 8-bit images with other ids, since DAVIS marks unlabeled pixels with
    255. In color and 16-bit images it is 255.
    """
    white_id = 1
    for path in paths[:: len(paths) // _SAMPLE_COUNT + 1]:
        labels = read_label_image(path)
        if labels.dtype not in (np.uint8, bool):
            return _WHITE
        if labels.dtype == np.uint8 and ((labels > 0) & (labels < _WHITE)).any():
            white_id = 0
    return white_id


def read_label_image(path: str | os.PathLike, white_id: int = _WHITE) -> np.ndarray:
    """Return ids (y, x): each pixel's gray level or palette index, or its packed color, or 0 if it is transparent."""
    try:
        with Image.open(Path(path).expanduser()) as file:
            if getattr(file, "n_frames", 1) > 1:
                raise InputError(f"{path} is a stack of several frames; pass the file, not its directory, as `masks`")
            image = ImageOps.exif_transpose(file)
            is_opaque_single_channel = len(image.getbands()) == 1 and not image.has_transparency_data
            labels = np.asarray(image if is_opaque_single_channel else image.convert("RGBA"))
    except OSError as error:
        raise InputError(f"{path} cannot be read as a label image ({error.strerror or 'it is not an image'})") from None
    if labels.ndim == 3:
        labels = _pack_colors(labels)
    if labels.dtype != np.uint8:
        return labels
    if _is_antialiased(labels):
        return labels > _WHITE // 2
    if white_id == 1 and not ((labels > 0) & (labels < _WHITE)).any():
        return labels == _WHITE
    return np.where(labels == _WHITE, white_id, labels)


def _is_antialiased(labels: np.ndarray) -> bool:
    """Test whether uint8 `labels` (y, x) has many gray levels, and only 0 and 255 fill 3x3 neighborhoods."""
    is_flat = cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0
    flat_levels = np.flatnonzero(np.bincount(labels[is_flat]))
    return flat_levels.tolist() == [0, _WHITE] and len(np.unique(labels)) > _MAX_UNSMOOTHED_LEVEL_COUNT


def _pack_colors(rgba: np.ndarray) -> np.ndarray:
    """Convert uint8 (y, x, 4) to ids (y, x), which are uint8 if the image is gray."""
    red, green, blue, alpha = rgba.astype(np.uint32).transpose(2, 0, 1)
    is_gray = (red == green) & (red == blue)
    is_opaque = alpha > 127
    if not is_opaque.all():  # transparency marks the background, so black is an object
        is_gray &= red > 0
    labels = np.where(is_gray, red, _FIRST_COLOR_ID | red << 16 | green << 8 | blue) * is_opaque
    if labels.min() > 0 and labels.max() > _WHITE:  # colors on a white background
        labels[labels == _WHITE] = 0
    return labels.astype(np.uint8) if labels.max() <= _WHITE else labels
