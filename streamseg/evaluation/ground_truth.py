"""Ground truth from a directory of images or from arrays, with one or more annotators, for some or all frames."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from streamseg.errors import InputError
from streamseg.video.frame_names import match_frame_files, parse_frame_numbers

UNLABELED = -1
_WHITE_ID = 255
_FIRST_COLOR_ID = 256
_TRANSPARENT_ID = _FIRST_COLOR_ID + (1 << 24)
BACKGROUND_IDS = (0, _TRANSPARENT_ID)
_LOSSLESS_SUFFIXES = {".png", ".tif", ".tiff", ".bmp", ".pgm", ".ppm", ".gif"}
_MAX_UNCHECKED_IDS = 16  # an image with at most this many ids is never classified as interpolated


@dataclass(frozen=True)
class GroundTruth:
    """The segment ids of the labeled frames, read on demand.

    Attributes
    ----------
    frames : sequence of int
        The sorted indices of the labeled frames.
    read : callable
        Maps a frame index to one (y, x) integer array for each annotator, or None if that annotator skipped the frame.
    """

    frames: Sequence[int]
    read: Callable[[int], list[np.ndarray | None]]

    def check_frames(self, frame_count: int) -> None:
        """Raise an InputError if a labeled frame is outside a video of `frame_count` frames."""
        if outside := [frame for frame in self.frames if not 0 <= frame < frame_count]:
            raise InputError(f"the ground truth labels frame {outside[-1]}, but the frames are 0 to {frame_count - 1}")


def open_ground_truth(truth: Any, frame_files: Sequence[str] | None = None) -> GroundTruth:
    """Open ground-truth labels.

    Parameters
    ----------
    truth : path, array, mapping or GroundTruth
        - A directory of images named by frame index from 0, or of one such directory for each annotator, or a clip's
          directory that has either as `labels`. In 8-bit images white (255) is unlabeled, unless all are binary masks.
        - An array (t, y, x) or (t, annotator, y, x), in memory or lazy. Negative values are unlabeled.
        - A mapping from frame index to one frame of such an array.
    frame_files : sequence of str, optional
        The file name of each frame of an image sequence. Images that are named after these label those frames.
    """
    if isinstance(truth, GroundTruth):
        return truth
    if isinstance(truth, str | PathLike):
        return _open_directory(Path(truth), frame_files)
    if isinstance(truth, Mapping) and all(isinstance(frame, Integral) for frame in truth):
        frames: Sequence[int] = sorted(truth)
    elif isinstance(truth, Sequence) or getattr(truth, "ndim", 0) in (3, 4):
        frames = range(len(truth))
    else:
        raise InputError("ground truth must be a directory, an array (t, [annotator,] y, x) or a dict by frame index")
    return GroundTruth(frames, lambda frame: _split_annotators(np.asarray(truth[frame])))


def _split_annotators(ids: np.ndarray) -> list[np.ndarray | None]:
    if ids.ndim not in (2, 3) or ids.dtype.kind not in "biu":
        raise InputError(f"a labelled frame must be integers (y, x) or (annotator, y, x), not {ids.dtype} {ids.shape}")
    return list(np.maximum(ids.astype(np.int64), UNLABELED).reshape(-1, *ids.shape[-2:]))


def _open_directory(directory: Path, frame_files: Sequence[str] | None) -> GroundTruth:
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory of labels")
    if (directory / "labels").is_dir():
        directory = directory / "labels"
    candidates = [_index_images(directory, frame_files)]
    if not candidates[0]:
        candidates = [_index_images(child, frame_files) for child in _list_visible_entries(directory) if child.is_dir()]
    annotators = [paths for paths in candidates if paths]
    if not annotators:
        raise InputError(f"{directory} contains no label images in a lossless format, such as 00000.png")
    return _open_images(annotators)


def open_label_image(path: Path) -> GroundTruth:
    """Open one label image as the ground truth of frame 0."""
    return _open_images([{0: path}])


def _open_images(annotators: list[dict[int, Path]]) -> GroundTruth:
    are_masks = [all(_is_mask(*_read_pixels(path)) for path in paths.values()) for paths in annotators]

    def read_frame(frame: int) -> list[np.ndarray | None]:
        pairs = zip(annotators, are_masks, strict=True)
        return [_read_label_image(paths[frame], is_mask) if frame in paths else None for paths, is_mask in pairs]

    return GroundTruth(sorted(set().union(*annotators)), read_frame)


def _list_visible_entries(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if not path.name.startswith("."))


def _index_images(directory: Path, frame_files: Sequence[str] | None) -> dict[int, Path]:
    """Map frame indices to image paths."""
    paths = [path for path in _list_visible_entries(directory) if path.suffix.lower() in _LOSSLESS_SUFFIXES]
    return match_frame_files(paths, frame_files) or parse_frame_numbers(paths)


def _read_label_image(path: Path, is_mask: bool) -> np.ndarray:
    """Return each pixel's int32 segment id (y, x). In a binary mask, white is segment 1 instead of unlabeled."""
    pixels, is_high_bit_depth = _read_pixels(path)
    if is_mask:
        return (pixels < 0 if is_high_bit_depth else pixels != 0).astype(np.int32)
    if _is_interpolated(pixels):
        raise InputError(f"{path} has blended colors, as from smoothing or JPEG; each segment needs one uniform color")
    ids = pixels.astype(np.int32)
    ids[pixels < 0 if is_high_bit_depth else pixels == _WHITE_ID] = UNLABELED
    return ids


def _is_mask(pixels: np.ndarray, is_high_bit_depth: bool) -> bool:
    """Return whether an image has only black and white pixels."""
    return bool(pixels.max() <= 0 if is_high_bit_depth else ((pixels == 0) | (pixels == _WHITE_ID)).all())


def _read_pixels(path: Path) -> tuple[np.ndarray, bool]:
    """Return each pixel's gray level, palette index or packed RGB color (y, x), and whether it has over 8 bits."""
    try:
        with Image.open(path) as image:
            if getattr(image, "n_frames", 1) > 1:
                raise InputError(f"{path} contains several frames; save one image for each")
            is_high_bit_depth = image.mode.startswith(("I", "F"))
            pixels = np.asarray(image if len(image.getbands()) == 1 else image.convert("RGBA"))
    except OSError as error:
        raise InputError(f"{path} is not a readable image: {error}") from None
    if pixels.ndim == 3 or pixels.dtype != np.uint8:
        pixels = pixels.astype(np.int32)
    if pixels.ndim == 3:
        # All pixels with alpha 0 form one segment, whatever their RGB values.
        pixels = np.where(pixels[..., 3:] > 0, pixels[..., :3], _TRANSPARENT_ID)
        is_gray = (pixels == pixels[..., :1]).all(axis=2)
        pixels = np.where(is_gray, pixels[..., 0], _FIRST_COLOR_ID + pixels @ (1 << 16, 1 << 8, 1))
    return pixels, is_high_bit_depth


def _is_interpolated(ids: np.ndarray) -> bool:
    """Return whether most ids never fill a 2×2 block, as happens along anti-aliased edges."""
    if int(ids.max()) - int(ids.min()) < _MAX_UNCHECKED_IDS:
        return False
    left, right = ids[:, :-1], ids[:, 1:]
    is_equal = left == right
    id_count = len(np.unique(right[~is_equal]))
    if id_count <= _MAX_UNCHECKED_IDS or len(ids) == 1:
        return False
    is_uniform_block = is_equal[:-1] & is_equal[1:] & (left[:-1] == left[1:])
    return 2 * len(np.unique(left[:-1][is_uniform_block])) < id_count
