"""Conversion of decoded frames to display images: color, container crop and orientation."""

import struct
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc, Interpolation, VideoReformatter

from streamseg.video.sources.base import LazyImage
lazy from streamseg.video.sources.tone_mapping import apply_tone_mapping  # importing numba is slow
lazy from streamseg.video.sources.yuv import YuvImage

BIT_EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.BITEXACT
# Deeper video is usually measurement data, which may use few of its bits, so it is delivered at full depth.
MAX_DISPLAY_BITS = {"gray": 8, "rgb": 10, "yuv": 12}
MAX_SD_SIZE = (576, 1279)  # shorter and longer side

# Matrix codes of ITU-T H.273, and their luma weights of red and blue.
_BT709 = 1
_UNSPECIFIED = 2
_BT601 = 6
_BT2020 = 9
_LUMA_WEIGHTS = {_BT709: (0.2126, 0.0722), 5: (0.299, 0.114), _BT601: (0.299, 0.114), _BT2020: (0.2627, 0.0593)}
_SUBSAMPLED_8_BIT_FORMATS = {"yuv420p", "yuvj420p", "yuva420p", "yuv422p", "yuvj422p"}
_HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)


@dataclass(frozen=True)
class DisplayTransform:
    """The color conversion, crop and orientation that apply to every frame of a stream."""

    coded_size: tuple[int, int]  # width and height; players scale later frames of another size to it
    crop: tuple[int, ...]  # the pixels removed at the top, bottom, left and right, before rotation
    is_transposed: bool
    flipped_axes: tuple[int, ...]
    pixel_format: str  # "rgb24", or "gray16le" or "rgb48le" to deliver the full depth
    padding_bits: int  # the low bits that `pixel_format` adds to the stored values
    ignores_range_tag: bool

    @classmethod
    def from_frame(cls, frame: Any, container_crop: bytes | None) -> DisplayTransform:
        """Derive the transform from a stream's first frame and its frame cropping side data."""
        crop = struct.unpack_from("<4I", container_crop) if container_crop else (0, 0, 0, 0)
        if crop[0] + crop[1] >= frame.height or crop[2] + crop[3] >= frame.width:
            crop = (0, 0, 0, 0)  # as FFmpeg treats an impossible crop
        components = [component for component in frame.format.components if not component.is_alpha]
        bits = min(max(component.bits for component in components), 16)
        color_model = "gray" if len(components) == 1 else "rgb" if frame.format.is_rgb else "yuv"
        pixel_format = "rgb24"
        if bits > MAX_DISPLAY_BITS[color_model] and frame.color_trc not in _HDR_TRANSFERS:
            pixel_format = "gray16le" if color_model == "gray" else "rgb48le"
        is_deep = pixel_format != "rgb24"
        return cls(
            (frame.width, frame.height),
            crop,
            *_get_orientation(frame),
            pixel_format,
            padding_bits=16 - bits if is_deep else 0,
            ignores_range_tag=is_deep and color_model == "yuv" and _is_median_luma_below_black(frame, bits),
        )

    @property
    def size(self) -> tuple[int, int]:
        """The height and width of an output image."""
        top, bottom, left, right = self.crop
        height = self.coded_size[1] - top - bottom
        width = self.coded_size[0] - left - right
        return (width, height) if self.is_transposed else (height, width)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.pixel_format == "rgb24" else np.uint16)

    def apply(self, frame: Any, reformatter: VideoReformatter) -> LazyImage:
        """Return `frame` as an image (y, x, 1 or 3) of `dtype`."""
        converted = self._convert_color(frame, reformatter)
        if converted.shape == (*self.size, 3) and not (self.is_transposed or self.flipped_axes):
            return converted
        top, bottom, left, right = self.crop
        width, height = self.coded_size
        image = np.asarray(converted)[top : height - bottom, left : width - right]
        if self.is_transposed:
            image = cv2.transpose(image)
        for axis in self.flipped_axes:
            image = cv2.flip(image, axis)
        return image.reshape(*self.size, -1)

    def _convert_color(self, frame: Any, reformatter: VideoReformatter) -> LazyImage:
        is_hdr = frame.color_trc in _HDR_TRANSFERS and self.pixel_format == "rgb24"
        if frame.colorspace == _UNSPECIFIED and not frame.format.is_rgb:
            is_hd = any(side > limit for side, limit in zip(sorted(self.coded_size), MAX_SD_SIZE, strict=True))
            frame.colorspace = _BT2020 if is_hdr else _BT709 if is_hd else _BT601
        if self.ignores_range_tag or frame.format.name.startswith("yuvj"):
            frame.color_range = ColorRange.JPEG
        if (
            frame.format.name in _SUBSAMPLED_8_BIT_FORMATS
            and frame.colorspace in _LUMA_WEIGHTS
            and (frame.width, frame.height) == self.coded_size
            and self.pixel_format == "rgb24"
            and not is_hdr
        ):
            planes = [np.frombuffer(plane, np.uint8).reshape(plane.height, -1) for plane in frame.planes]
            is_full_range = frame.color_range == ColorRange.JPEG
            weights = _LUMA_WEIGHTS[frame.colorspace]
            return YuvImage.from_planes(planes, frame.width, weights, is_full_range, frame.interlaced_frame)
        image: Any = reformatter.reformat(
            frame,
            *self.coded_size,
            "rgb48le" if is_hdr else self.pixel_format,
            interpolation=BIT_EXACT,
            src_color_range=frame.color_range if frame.format.name.startswith("yuv") else None,
            threads=1,
        ).to_ndarray()
        if is_hdr:
            is_hlg = frame.color_trc == ColorTrc.ARIB_STD_B67
            return apply_tone_mapping(image, is_hlg, is_bt2020=frame.color_primaries != ColorPrimaries.BT709)
        return image >> self.padding_bits if self.padding_bits else image


def _is_median_luma_below_black(frame: Any, bits: int) -> bool:
    """Return whether the median luma of `frame` is below limited-range black, as in raw sensor data."""
    if not frame.format.is_planar:
        return False
    plane = frame.planes[0]
    luma = np.frombuffer(plane, ">u2" if frame.format.is_big_endian else "<u2").reshape(plane.height, -1)
    return bool(np.median(luma[:, : frame.width]) < 15 << (bits - 8))


def _get_orientation(frame: Any) -> tuple[bool, tuple[int, ...]]:
    """Return whether the display matrix transposes the frame, and which axes it then reverses."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, ()
    (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3).tolist()
    is_transposed = abs(b) > abs(a)
    return is_transposed, tuple(axis for axis, scale in enumerate((b, c) if is_transposed else (d, a)) if scale < 0)
