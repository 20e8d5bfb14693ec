"""File format detection by content."""

import re
from pathlib import PurePosixPath

import av
lazy from PIL import Image

from streamseg.locations import get_location_path, open_binary

TIFF_SUFFIXES = {".tif", ".tiff"}
IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".webp", ".ppm", ".pgm", ".jp2", ".avif", *TIFF_SUFFIXES}
# The formats of `_MAGIC_NUMBERS` in which a file can be one frame of an image sequence.
IMAGE_FORMATS = {"tiff", "png", "jpeg", "bmp", "webp", "ppm", "pgm", "jpeg2000", "avif", "gif"}
HEADER_BYTES = 64

_MAGIC_NUMBERS = {
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "png": rb"\x89PNG",
    "jpeg": rb"\xff\xd8\xff",
    "bmp": rb"BM.{4}\0{4}",
    "webp": rb"RIFF.{4}WEBP",
    "ppm": rb"P[36]\s+[#\d]",
    "pgm": rb"P[25]\s+[#\d]",
    "jpeg2000": rb"\0\0\0\x0cjP  .{12}jp[2x]",
    "avif": rb".{4}ftyp(avi[fs]|m[is]f1.{4}(.{4})*?avi[fs])",
    "gif": rb"GIF8[79]a",
    "zip": rb"PK\x03\x04",
}
# Formats whose images are also concatenated into raw video streams.
_STREAMABLE_FORMATS = {"jpeg", "png", "bmp", "ppm", "pgm"}


def get_suffix(location: str) -> str:
    return PurePosixPath(get_location_path(location)).suffix.lower()


def parse_format(header: bytes) -> str | None:
    """Return the image or archive format that starts with `header`, or None for anything else, such as a video."""
    return next((name for name, magic in _MAGIC_NUMBERS.items() if re.match(magic, header, re.DOTALL)), None)


def detect_format(location: str) -> str | None:
    with open_binary(location) as file:
        return parse_format(file.read(HEADER_BYTES))


def is_image_stream(location: str, file_format: str) -> bool:
    """Return whether more images of the same size follow the first, as in raw Motion JPEG."""
    if file_format not in _STREAMABLE_FORMATS:
        return False
    with open_binary(location) as file:
        try:
            if file_format == "jpeg" and "mp" in Image.open(file).info:  # a photograph's gain map or second view
                return False
            file.seek(0)
            with av.open(file, "r", format=f"{file_format}_pipe") as container:
                frames = container.decode(video=0)
                first = next(frames)
                second = next(frames)
        except av.FFmpegError, OSError, StopIteration:
            return False
    return (first.width, first.height) == (second.width, second.height)
