"""Frames that are stored as one image file each, or one for each channel."""

import copy
import io
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import xxhash
lazy import imagecodecs
lazy from PIL import Image, ImageOps, UnidentifiedImageError

from streamseg.errors import InputError
from streamseg.locations import get_file_signature, is_url, read_bytes
from streamseg.video.file_listing import map_locations
from streamseg.video.formats import HEADER_BYTES, TIFF_SUFFIXES, detect_format, get_suffix, parse_format
from streamseg.video.sources.array import DECODE_ERRORS
from streamseg.video.sources.base import CorruptFrameError, Source, make_uniform_timestamps
lazy from streamseg.video.sources.tiff import decode_tiff_image, read_image_calibration  # its codecs take 40 MB

IMAGE_ERRORS = (*DECODE_ERRORS, SyntaxError)  # Pillow raises SyntaxError for a malformed header
_PNG_BIT_DEPTH_OFFSET = 24


class ImageSequence(Source):
    def __init__(self, frame_locations: list[tuple[str, ...]]) -> None:
        """Open `frame_locations`, which lists for each frame its image file or one grayscale file per channel."""
        self.frame_locations = frame_locations
        self.timestamps = make_uniform_timestamps(len(frame_locations))
        first = read_image(frame_locations[0][0])
        self.height, self.width = first.shape[:2]
        self.dtype = first.dtype
        location = frame_locations[0][0]
        if get_suffix(location) in TIFF_SUFFIXES and detect_format(location) == "tiff":
            self.calibration = read_image_calibration(location)

    def subclip(self, start: int, stop: int) -> Self:
        subclip = copy.copy(self)
        subclip.frame_locations = self.frame_locations[start:stop]
        subclip.timestamps = self.timestamps[start:stop]
        return subclip

    def get_signature(self) -> object:
        return get_file_signatures([location for frame in self.frame_locations for location in frame])

    def hash_frames(self) -> np.ndarray:
        hashes = (xxhash.xxh3_64_intdigest(b"".join(map(read_bytes, frame))) for frame in self.frame_locations)
        return np.fromiter(hashes, np.uint64)

    def read(self, start: int, stop: int) -> Iterator[np.ndarray]:
        for index, locations in enumerate(self.frame_locations[start:stop], start):
            try:
                images = [self._read_matching_image(location) for location in locations]
            except InputError as error:
                raise CorruptFrameError(index, str(error)) from None
            if len(images) == 1:
                yield images[0]
            elif all(image.shape[2] == 1 for image in images):
                yield np.concatenate(images, axis=2)
            else:
                raise InputError(
                    f"{' and '.join(locations)} are named as channels of one frame, but are not grayscale: "
                    "select one series with a glob"
                )

    def _read_matching_image(self, location: str) -> np.ndarray:
        image = read_image(location)
        if image.shape[:2] != (self.height, self.width) or image.dtype != self.dtype:
            actual = f"{image.shape[1]}x{image.shape[0]} {image.dtype}"
            raise InputError(f"{location} is {actual} among frames of {self.width}x{self.height} {self.dtype}")
        return image


def get_file_signatures(locations: list[str]) -> list[object] | None:
    """Return the signature of each file, or None if any file has no signature."""
    signatures: list[object] = []
    for signature in map_locations(get_file_signature, locations, any(map(is_url, locations[:1]))):
        if signature is None:
            return None
        signatures.append(signature)
    return signatures


def read_image(location: str) -> np.ndarray:
    """Read an upright (y, x, channel) array at the file's own bit depth, without alpha."""
    content = read_bytes(location)
    try:
        image = np.atleast_3d(_decode_image(content))
    except UnidentifiedImageError:
        raise InputError(f"{location} cannot be read as an image (its format is unknown)") from None
    except (*IMAGE_ERRORS, Image.DecompressionBombError) as error:
        raise InputError(f"{location} cannot be read as an image ({error})") from None
    return image[..., :3]


def _decode_image(content: bytes) -> np.ndarray:
    # Pillow would reduce 16-bit color to its top 8 bits.
    if parse_format(content[:HEADER_BYTES]) == "tiff":
        return decode_tiff_image(content)
    with Image.open(io.BytesIO(content)) as image:
        if is_animation(image):
            raise ValueError("it is an animation; to join animations, list them and set `concat=True`")
        if image.format == "PNG" and content[_PNG_BIT_DEPTH_OFFSET] == 16:
            pixels = np.atleast_3d(imagecodecs.png_decode(content))
            return pixels[..., :1] if pixels.shape[2] == 2 else pixels
        ImageOps.exif_transpose(image, in_place=True)
        return convert_pillow_image(image)


def is_animation(image: Any) -> bool:
    return image.format != "MPO" and getattr(image, "is_animated", False)  # a photograph's further images are views


def convert_pillow_image(image: Any) -> np.ndarray:
    """Return the gray or RGB values of a Pillow image, where `np.asarray` might give palette indices or CMYK."""
    return np.asarray(image if image.mode in ("RGB", "L", "I", "I;16", "F") else image.convert("RGB"))
