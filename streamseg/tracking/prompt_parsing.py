"""Validate a user's points, boxes, masks and ids, and convert them to the labels' frame indices and coordinates."""

import operator
import os
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
lazy from PIL import Image, ImageOps

from streamseg.errors import InputError, OptionError
from streamseg.settings import validate_integer
from streamseg.video.opening import parse_box
lazy from streamseg import Objects, Result
lazy from streamseg.video import Video


def parse_frame(result: Result | Objects, frame: int | None) -> int:
    """Convert the source's frame number to an index into the labels. None is the first frame."""
    first = result.first_frame
    return validate_integer("frame", first if frame is None else frame, first, first + result.shape[0] - 1) - first


def parse_points(result: Result | Objects, points: Any, name: str) -> list[tuple[int, int]]:
    """Convert the argument `name`, one or several (x, y) pairs or "X,Y" strings, to (row, column) pairs."""
    if points is None:
        return []
    try:
        items = [points] if isinstance(points, str) else points
        pairs = np.array([item.split(",") if isinstance(item, str) else item for item in items], float)
        if pairs.size and (pairs.shape[-1] != 2 or pairs.ndim > 2 or not np.isfinite(pairs).all()):
            raise ValueError
    except TypeError, ValueError:
        raise OptionError(f"`{name}` takes X,Y in pixels, not {_format_argument(points)}") from None
    positions = []
    for x, y in pairs.reshape(-1, 2):
        row = round(y) - result.origin[1]
        column = round(x) - result.origin[0]
        if not (0 <= row < result.shape[1] and 0 <= column < result.shape[2]):
            raise OptionError(f"`{name}` {x:g},{y:g} lies outside {_describe_extent(result)}")
        positions.append((row, column))
    return positions


def rasterize_box(result: Result | Objects, box: Any) -> np.ndarray:
    """Convert (x, y, width, height) or "X,Y,W,H" to a boolean mask (y, x) of the labels' size."""
    x, y, width, height = parse_box(box if isinstance(box, str) else _round_values(box), "`box`")
    left = x - result.origin[0]
    top = y - result.origin[1]
    mask = np.zeros(result.shape[1:], bool)
    mask[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)] = True
    if not mask.any():
        raise OptionError(f"`box` {x},{y},{width},{height} lies outside {_describe_extent(result)}")
    return mask


def parse_mask(result: Result | Objects | Video, mask: Any) -> np.ndarray:
    """Convert an array or an image file, of the labels' size or the uncropped frame's, to a boolean mask (y, x)."""
    values = _read_mask(os.fspath(mask)) if isinstance(mask, str | os.PathLike) else np.asarray(mask)
    if values.ndim != 2 or values.dtype.kind not in "buif":
        raise InputError(f"a mask must be an array (y, x) of booleans or numbers, not {values.dtype} {values.shape}")
    values = crop_to_labels(result, values, "the mask")
    is_inside = values > (values.max() / 2 if values.dtype.kind == "f" else 0)
    if not is_inside.any():
        raise InputError("the mask is empty")
    return is_inside


def crop_to_labels(result: Result | Objects | Video, image: np.ndarray, description: str) -> np.ndarray:
    """Return an `image` (y, x) of the labels' size, from one of that size or of the uncropped frame's."""
    x, y = result.origin
    _, height, width = result.shape
    if image.shape[::-1] == result.source_size:
        image = image[y : y + height, x : x + width]
    if image.shape != (height, width):
        raise InputError(f"{description} is {image.shape[1]}x{image.shape[0]}, and the frames are {width}x{height}")
    return image


def _read_mask(path: str) -> np.ndarray:
    """Read `path` as an indexed label image, an antialiased binary mask, or an alpha channel."""
    try:
        with Image.open(Path(path).expanduser()) as file:
            image = ImageOps.exif_transpose(file)
    except OSError as error:
        raise InputError(f"{path} cannot be read as a mask ({error.strerror or 'it is not an image'})") from None
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    rgba = np.asarray(image.convert("RGBA"))
    brightness = rgba[..., :3].max(axis=2)
    if rgba[..., 3].min() < rgba[..., 3].max():
        return rgba[..., 3].astype(np.float32)
    indices = np.asarray(image)
    if image.mode == "P" and brightness.min() == 0 and not indices[brightness == 0].any():  # labels, with 0 black
        is_black_and_white = (brightness == 255) & (len(np.unique(indices)) == 2)
        return (indices > 0) & ((indices < 255) | is_black_and_white)  # otherwise 255 is unlabelled
    values = np.unique(brightness)
    return brightness.astype(np.float32) if len(values) > 16 and values[-1] > 127 else brightness


def parse_ids(ids: Any) -> dict[int | None, list[int]]:
    """Group by level the ids without one (None), (level, id) pairs, or text such as "4,9" or "2:17"."""
    ids_by_level: dict[int | None, list[int]] = defaultdict(list)
    try:
        for entry in _split_id_entries(ids):
            entry_level, region = (None, entry) if isinstance(entry, Integral) else entry
            if isinstance(region, bool):  # a boolean column, whose True values would be parsed as id 1
                raise TypeError
            ids_by_level[entry_level].append(operator.index(region))
    except TypeError, ValueError:
        raise OptionError(
            f"`ids` takes ids such as 4,9, or LEVEL:ID such as 2:17, not {_format_argument(ids)}"
        ) from None
    return ids_by_level


def _split_id_entries(ids: Any) -> Iterator[Any]:
    for entry in [ids] if isinstance(ids, str | Integral) else ids:
        if not isinstance(entry, str):
            yield entry
            continue
        for word in entry.replace(",", " ").split() or [entry]:  # an unset shell variable must be an error
            yield tuple(map(int, word.split(":"))) if ":" in word else int(word)


def _format_argument(argument: Any) -> str:
    """Truncate the repr of `argument`. The CLI passes a repeatable option as a list, even of one item."""
    is_single_item = isinstance(argument, list | tuple) and len(argument) == 1
    return textwrap.shorten(repr(argument[0] if is_single_item else argument), 80)


def _round_values(box: Any) -> Any:
    try:
        return [round(float(value)) for value in box]
    except TypeError, ValueError, OverflowError:
        return box


def _describe_extent(result: Result | Objects) -> str:
    x, y = result.origin
    _, height, width = result.shape
    return f"the segmented frame, x {x} to {x + width - 1} and y {y} to {y + height - 1}"
