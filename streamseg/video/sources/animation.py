"""An animated PNG, WebP or AVIF file."""

import copy
import io
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import xxhash
from PIL import Image, ImageOps

from streamseg.errors import InputError
from streamseg.locations import get_file_signature, read_bytes
from streamseg.video.sources.base import DEFAULT_FPS, CorruptFrameError, Source
from streamseg.video.sources.image_sequence import IMAGE_ERRORS, convert_pillow_image, is_animation


class Animation(Source):
    def __init__(self, location: str) -> None:
        self.location = location
        durations = []
        with Image.open(io.BytesIO(read_bytes(location))) as image:
            # The file's index of frame 0. An APNG may start with a still for viewers that cannot animate.
            self.offset = int(getattr(image, "default_image", False))
            try:
                for index in range(self.offset, getattr(image, "n_frames", 1)):
                    frame = _decode_frame(image, index)  # WebP and AVIF give a duration only when decoded
                    durations.append(image.info.get("duration", 0) / 1000 or 1 / DEFAULT_FPS)
            except IMAGE_ERRORS as error:
                if not durations:
                    raise InputError(f"{location} cannot be read as an animation ({error})") from None
                self.corruption = f"{location} is truncated or damaged"
        self.height, self.width = frame.shape[:2]
        self.dtype = frame.dtype
        self.timestamps = np.cumsum([0, *durations[:-1]], dtype=float)
        self.keyframes = np.array([0])

    def subclip(self, start: int, stop: int) -> Self:
        subclip = copy.copy(self)
        subclip.offset += start
        subclip.timestamps = self.timestamps[start:stop]
        if start > 0:
            subclip.keyframes = np.array([], int)
        return subclip

    def get_signature(self) -> object:
        return get_file_signature(self.location)

    def hash_frames(self) -> np.ndarray:
        digest = xxhash.xxh3_128_digest(read_bytes(self.location))  # a frame may depend on all earlier ones
        return np.fromiter((xxhash.xxh3_64_intdigest(digest, self.offset + t) for t in range(len(self))), np.uint64)

    def read(self, start: int, stop: int) -> Iterator[np.ndarray]:
        content = read_bytes(self.location)
        index = start
        try:
            with Image.open(io.BytesIO(content)) as image:
                for index in range(start, stop):
                    yield _decode_frame(image, self.offset + index)
        except IMAGE_ERRORS:
            raise CorruptFrameError(index, f"{self.location} is damaged") from None


def is_animation_file(location: str) -> bool:
    content = read_bytes(location)
    try:
        with Image.open(io.BytesIO(content)) as image:
            return is_animation(image)
    except (*IMAGE_ERRORS, Image.DecompressionBombError):  # `read_image` reports the cause
        return False


def _decode_frame(image: Any, index: int) -> np.ndarray:
    image.seek(index)
    image.load()
    return np.atleast_3d(convert_pillow_image(ImageOps.exif_transpose(image)))
