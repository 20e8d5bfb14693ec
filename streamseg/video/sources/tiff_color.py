"""The photometric interpretation and the orientation of a TIFF page."""

from typing import Any

import imagecodecs
import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TIFF
lazy from PIL import Image

_CONVERTED_PHOTOMETRICS = {
    PHOTOMETRIC.MINISWHITE,
    PHOTOMETRIC.PALETTE,
    PHOTOMETRIC.SEPARATED,
    PHOTOMETRIC.YCBCR,
    PHOTOMETRIC.CIELAB,
    PHOTOMETRIC.ICCLAB,
}
_JPEG_COMPRESSIONS = {6, 7, 33007, 34892}  # tifffile converts their YCbCr to RGB
_ALPHA_SAMPLES = {EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA}


def needs_conversion(page: Any) -> bool:
    """Return whether the stored values of a page differ from its upright gray or RGB values."""
    is_packed = 1 < _get_bit_depth(page) < 8
    return page.photometric in _CONVERTED_PHOTOMETRICS or is_packed or _get_orientation(page) != 1


def has_alpha(page: Any) -> bool:
    return not _ALPHA_SAMPLES.isdisjoint(page.extrasamples)


def decode_page(page: Any) -> np.ndarray:
    """Decode a page to upright gray (y, x) or color (y, x, sample) values, without alpha."""
    if page.is_subsampled and page.compression not in TIFF.IMAGE_COMPRESSIONS:
        return _decode_with_libtiff(page)
    return convert_page(page, page.asarray(maxworkers=1))


def convert_page(page: Any, values: np.ndarray) -> np.ndarray:
    """Convert stored `values` of `page.shape` as `decode_page` does."""
    values = np.moveaxis(values, page.axes.index("S"), -1) if "S" in page.axes else values[..., np.newaxis]
    if has_alpha(page):
        first_alpha = next(index for index, kind in enumerate(page.extrasamples) if kind in _ALPHA_SAMPLES)
        values = values[..., : first_alpha - len(page.extrasamples)]
    values = _apply_orientation(_apply_photometric(page, values), _get_orientation(page))
    return values[..., 0] if values.shape[-1] == 1 else values


def _get_bit_depth(page: Any) -> int:
    return page.bitspersample if isinstance(page.bitspersample, int) else 8  # tifffile expands RGB565 to 8 bits


def _get_orientation(page: Any) -> int:
    orientation = page.tags.valueof("Orientation", 1)
    return orientation if orientation in range(1, 9) else 1


def _apply_orientation(values: np.ndarray, orientation: int) -> np.ndarray:
    if orientation > 4:
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    return values[::-1] if orientation in (3, 4, 7, 8) else values


def _apply_photometric(page: Any, values: np.ndarray) -> np.ndarray:
    if page.photometric == PHOTOMETRIC.PALETTE:
        colormap = page.colormap
        if colormap is None:
            raise ValueError("its palette is missing")
        colormap = colormap >> 8 if colormap.max() > 255 else colormap  # some writers store 8-bit entries
        return np.take(colormap.T.astype(np.uint8), values[..., 0], axis=0)

    maximum = 2 ** _get_bit_depth(page) - 1 if values.dtype.kind in "iu" else 1
    if 1 < maximum < 255:
        values = np.rint(values * (255 / maximum)).astype(np.uint8)
        maximum = 255
    match page.photometric:
        case PHOTOMETRIC.MINISWHITE:
            return ~values if values.dtype.kind in "bi" else maximum - values
        case PHOTOMETRIC.SEPARATED if values.shape[-1] >= 4:
            reflectance = 1 - values[..., :4].astype(np.float32) / maximum
            rgb = reflectance[..., :3] * reflectance[..., 3:]
        case PHOTOMETRIC.YCBCR if page.compression not in _JPEG_COMPRESSIONS and values.shape[-1] >= 3:
            rgb = _convert_ycbcr(page, values[..., :3], maximum)
        case PHOTOMETRIC.CIELAB | PHOTOMETRIC.ICCLAB if values.shape[-1] >= 3 and values.dtype.kind in "iu":
            return _convert_lab(values[..., :3], is_signed=page.photometric == PHOTOMETRIC.CIELAB)
        case _:
            return values
    rgb = np.clip(rgb, 0, 1) * maximum
    return (rgb if values.dtype.kind == "f" else np.rint(rgb)).astype(values.dtype)


def _read_rationals(page: Any, tag: str, default: list[float]) -> np.ndarray:
    value = page.tags.valueof(tag)
    return np.array(default) if value is None else np.divide(value[::2], value[1::2])


def _convert_ycbcr(page: Any, values: np.ndarray, maximum: int) -> np.ndarray:
    """Convert to RGB from 0 to 1, by section 21 of TIFF 6.0."""
    middle = (maximum + 1) / 2
    references = _read_rationals(page, "ReferenceBlackWhite", [0, maximum, middle, maximum, middle, maximum])
    red_weight, green_weight, blue_weight = _read_rationals(page, "YCbCrCoefficients", [0.299, 0.587, 0.114])
    luma, blue_chroma, red_chroma = np.moveaxis(
        (values - references[::2]) / (references[1::2] - references[::2]), -1, 0
    )
    chroma_scale = (middle - 1) / maximum
    red = luma + red_chroma * chroma_scale * (2 - 2 * red_weight)
    blue = luma + blue_chroma * chroma_scale * (2 - 2 * blue_weight)
    return np.stack([red, (luma - red_weight * red - blue_weight * blue) / green_weight, blue], axis=-1)


def _convert_lab(values: np.ndarray, is_signed: bool) -> np.ndarray:
    """Convert to uint8 RGB. CIELAB stores a* and b* in two's complement, and ICCLAB with an offset."""
    lab = (values >> (8 * values.dtype.itemsize - 8)).astype(np.uint8)
    if not is_signed:
        lab[..., 1:] ^= 128
    return np.asarray(Image.frombytes("LAB", (lab.shape[1], lab.shape[0]), lab.tobytes()).convert("RGB"))


def _decode_with_libtiff(page: Any) -> np.ndarray:
    """Decode subsampled chroma, which tifffile does only within JPEG."""
    tiff = page.parent
    index = next(index for index, other in enumerate(tiff.pages) if other.offset == page.offset)
    tiff.filehandle.seek(0)
    values = imagecodecs.tiff_decode(tiff.filehandle.read(), index=index, asrgb=True)[..., :3]
    orientation = _get_orientation(page)
    if orientation <= 4:
        return values
    return _apply_orientation(
        _apply_orientation(values, orientation - 4), orientation
    )  # libtiff flips these, but does not transpose
