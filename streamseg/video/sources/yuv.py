"""Conversion of 8-bit YUV 4:2:0 and 4:2:2 to RGB.

swscale's bit-exact mode is several times slower than this, and its fast mode depends on the processor.
"""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from streamseg.compute.jit import inline, kernel
from streamseg.compute.simd import convert, load, make_shuffle, maximum, minimum, store

YUV_LANES = 32  # pixels that are converted together
_CHROMA_LANES = YUV_LANES // 2
_duplicate_lanes = make_shuffle(np.arange(YUV_LANES) // 2)
_concatenate_vectors = make_shuffle(range(2 * YUV_LANES))
_interleave_lanes = make_shuffle(np.arange(3 * YUV_LANES).reshape(3, YUV_LANES).T.ravel())


class YuvImage(NamedTuple):
    """A decoder's planes, which stand for the uint8 RGB (y, x, 3) array that `np.asarray` returns."""

    luma: np.ndarray  # uint8 (rows, line size); the lines of each plane are padded to whole vectors
    u: np.ndarray
    v: np.ndarray
    chroma_rows: np.ndarray  # int64 (height,): the row of `u` and `v` for each row of `luma`
    width: int
    coefficients: tuple[np.int16, ...]  # the black level, then the gains of luma and of the four chroma terms

    @classmethod
    def from_planes(
        cls,
        planes: list[np.ndarray],
        width: int,
        luma_weights: tuple[float, float],
        is_full_range: bool,
        is_interlaced: bool,
    ) -> YuvImage:
        """Wrap the `planes` Y, U and V, and ignore alpha. `luma_weights` are those of red and blue."""
        padding = -width % YUV_LANES
        if planes[0].shape[1] < width + padding or 2 * planes[1].shape[1] < width + padding:
            planes = [np.pad(plane, ((0, 0), (0, padding))) for plane in planes]
        luma, u, v = planes[:3]
        chroma_rows = _map_chroma_rows(len(luma), len(u), is_interlaced)
        return cls(luma, u, v, chroma_rows, width, _compute_coefficients(luma_weights, is_full_range))

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.luma), self.width, 3

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        size = 3 * len(self.luma) * self.width
        rgb = np.empty(size + 3 * YUV_LANES, np.uint8)
        _convert_rows(self, rgb)
        return rgb[:size].reshape(self.shape)


@cache
def _compute_coefficients(luma_weights: tuple[float, float], is_full_range: bool) -> tuple[np.int16, ...]:
    red, blue = luma_weights
    green = 1 - red - blue
    luma_gain = 1 if is_full_range else 255 / 219
    chroma_gain = 2 if is_full_range else 2 * 255 / 224
    chroma_terms = np.array([1 - red, -blue * (1 - blue) / green, -red * (1 - red) / green, 1 - blue])
    gains = np.rint(8192 * np.array([luma_gain, *(chroma_gain * chroma_terms)])).astype(np.int16)
    return np.int16(0 if is_full_range else 16), *gains


@lru_cache(16)
def _map_chroma_rows(height: int, chroma_height: int, is_interlaced: bool) -> np.ndarray:
    rows = np.arange(height)
    if chroma_height == height:
        return rows
    return np.minimum(rows // 4 * 2 + rows % 2 if is_interlaced else rows // 2, chroma_height - 1)


@kernel
def _convert_rows(image: YuvImage, rgb: np.ndarray) -> None:
    """Fill the flat uint8 `rgb`, which is padded by one vector of pixels."""
    for y in range(len(image.luma)):
        for x in range(0, image.width, YUV_LANES):
            red, green, blue = load_rgb(image, y, x)
            pixels = interleave_rgb(convert(red, np.uint8), convert(green, np.uint8), convert(blue, np.uint8))
            store(rgb, 3 * (y * image.width + x), pixels)


@inline
def load_rgb(image: YuvImage, y: int, x: int) -> Any:
    """Return the red, green and blue of YUV_LANES pixels from (`y`, `x`) on, as int16 vectors. `x` must be even."""
    black, luma_gain, red_v, green_u, green_v, blue_u = image.coefficients
    chroma_row = image.chroma_rows[np.uint64(y)]
    u = convert(load(image.u, chroma_row * image.u.shape[1] + (x >> 1), _CHROMA_LANES), np.int16) - 128
    v = convert(load(image.v, chroma_row * image.v.shape[1] + (x >> 1), _CHROMA_LANES), np.int16) - 128
    luma = convert(load(image.luma, y * image.luma.shape[1] + x, YUV_LANES), np.int16)
    gray = _scale_samples(luma - black, luma_gain)
    red = _add_chroma(gray, _scale_samples(v, red_v))
    green = _add_chroma(gray, _scale_samples(u, green_u) + _scale_samples(v, green_v))
    return red, green, _add_chroma(gray, _scale_samples(u, blue_u))


@inline
def interleave_rgb(red: Any, green: Any, blue: Any) -> Any:
    """Return one vector with the three channels of each of YUV_LANES pixels in turn."""
    return _interleave_lanes(_concatenate_vectors(red, green), _concatenate_vectors(blue, blue))


@inline
def _scale_samples(samples: Any, coefficient: np.int16) -> Any:
    """Multiply int16 `samples` by `coefficient` / 8192, truncated as on the models' training set."""
    return convert(convert(samples * 8, np.int32) * coefficient >> 16, np.int16)


@inline
def _add_chroma(gray: Any, chroma: Any) -> Any:
    return minimum(maximum(gray + _duplicate_lanes(chroma, chroma), 0), 255)
