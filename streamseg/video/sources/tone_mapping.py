"""Tone mapping of HDR video to sRGB, with the same pixels on every processor."""

from functools import cache

import numpy as np

from streamseg.compute.jit import kernel

TABLE_SIZE = 1 << 14
SDR_WHITE_NITS = 203  # ITU-R BT.2408
TONE_CURVE_KNEE = 0.6  # luminance, relative to SDR white, above which highlights are compressed
_HLG_PEAK_NITS = 1000
_PQ_PEAK_NITS = 10_000
_BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
_BT709_LUMA_WEIGHTS = np.array([0.2126, 0.7152, 0.0722])


def apply_tone_mapping(image: np.ndarray, is_hlg: bool, is_bt2020: bool) -> np.ndarray:
    """Convert PQ or HLG code values, uint16 RGB (y, x, 3), to uint8 sRGB of the same shape."""
    matrix = _BT2020_TO_BT709 if is_bt2020 else np.eye(3)
    luminance_row = np.round((_BT709_LUMA_WEIGHTS[:, np.newaxis] * matrix).sum(axis=0), 4)
    rows = tuple(map(tuple, np.vstack([matrix, luminance_row]).astype(np.float32)))  # tuples stay in registers
    rgb = np.empty(image.shape, np.uint8)
    _tone_map_rows(np.ascontiguousarray(image), rows, *_make_tone_tables(is_hlg), rgb)
    return rgb


@cache
def _make_tone_tables(is_hlg: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Tabulate linear light by code value (ITU-R BT.2100), gain by the square root of luminance, and sRGB by light."""
    values = np.linspace(0, 1, TABLE_SIZE)
    luminance = np.maximum(values, values[1]) ** 2
    if is_hlg:
        upper = (np.exp((values - 0.55991073) / 0.17883277) + 0.28466892) / 12
        linear = np.where(values <= 0.5, values**2 / 3, upper)
        nits = _HLG_PEAK_NITS * luminance**1.2
    else:
        root = values ** (1 / 78.84375)
        linear = (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
        nits = _PQ_PEAK_NITS * luminance
    relative = nits / SDR_WHITE_NITS
    excess = np.maximum(relative - TONE_CURVE_KNEE, 0)
    mapped = np.minimum(relative, TONE_CURVE_KNEE) + excess / (1 + excess / (1 - TONE_CURVE_KNEE))
    gains = (TABLE_SIZE - 1) * mapped / luminance
    srgb = np.where(values <= 0.0031308, 12.92 * values, 1.055 * values ** (1 / 2.4) - 0.055)
    return linear.astype(np.float32), gains.astype(np.float32), np.rint(255 * srgb).astype(np.uint8)


@kernel
def _tone_map_rows(
    image: np.ndarray, matrix: tuple, linear: np.ndarray, gains: np.ndarray, srgb: np.ndarray, rgb: np.ndarray
) -> None:
    """Fill `rgb`, uint8 (y, x, 3), from `image`, uint16 (y, x, 3). The rows of `matrix` (4, 3) give RGB and luminance.

    Table lookups and arithmetic are separate loops, so that the arithmetic is vectorized.
    """
    width = image.shape[1]
    last = np.float32(len(srgb) - 1)
    light = np.empty((3, width), np.float32)
    gain = np.empty(width, np.float32)
    indices = np.empty(width, np.uint16)
    red, green, blue = light[0], light[1], light[2]
    for y in range(len(image)):
        for x in range(width):
            red[x] = linear[np.uint16(image[y, x, 0] >> 2)]
            green[x] = linear[np.uint16(image[y, x, 1] >> 2)]
            blue[x] = linear[np.uint16(image[y, x, 2] >> 2)]
        weights = matrix[3]
        for x in range(width):
            luminance = weights[0] * red[x] + weights[1] * green[x] + weights[2] * blue[x]
            indices[x] = np.int32(min(np.sqrt(luminance) * last + np.float32(0.5), last))
        for x in range(width):
            gain[x] = gains[indices[x]]
        for channel in range(3):
            weights = matrix[channel]
            for x in range(width):
                value = gain[x] * (weights[0] * red[x] + weights[1] * green[x] + weights[2] * blue[x])
                indices[x] = np.int32(min(max(value, np.float32(0)), last))
            for x in range(width):
                rgb[y, x, channel] = srgb[indices[x]]
