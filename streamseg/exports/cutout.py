"""Cut-outs: the selected pixels as a video with transparency."""

from functools import partial
from math import ceil
from numbers import Real
from pathlib import Path

import cv2
import numpy as np

from streamseg.errors import OptionError
from streamseg.exports.export_source import ExportSource

DEFAULT_FEATHER = 1
MAX_EDGE_PIXELS = 100  # for `feather` and `grow`


def write_cutout(
    source: ExportSource, path: Path, fps: float | None = None, feather: float = DEFAULT_FEATHER, grow: float = 0
) -> None:
    """Write the selection or the objects as a video with straight alpha. See `export` for the parameters."""
    if not source.has_background:
        raise OptionError("a cut-out needs a selection: give `ids`, or `frame` with `points`, `box` or `mask`")
    for name, value, minimum in (("feather", feather, 0), ("grow", grow, -MAX_EDGE_PIXELS)):
        if not (isinstance(value, Real) and minimum <= float(value) <= MAX_EDGE_PIXELS):
            raise OptionError(f"`{name}` must be from {minimum} to {MAX_EDGE_PIXELS} pixels, not {value!r}")
    halo = 1 if path.suffix.lower() == ".webm" else 0  # its chroma has half the size, so black would bleed inwards
    source.write_video(path, partial(_apply_mask, float(feather), float(grow), halo), fps)


def _apply_mask(feather: float, grow: float, halo: int, image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return an RGBA image with the color of transparent pixels cleared too, since a player may ignore alpha."""
    mask = (labels > 0).view(np.uint8)
    rgba = np.zeros((*mask.shape, 4), np.uint8)
    x, y, width, height = cv2.boundingRect(mask)
    if not width:
        return rgba
    margin = ceil(max(grow, 0)) + ceil(feather) + halo + 1
    window = np.s_[max(y - margin, 0) : y + height + margin, max(x - margin, 0) : x + width + margin]
    alpha = _compute_alpha(mask[window], feather, grow)
    is_visible = cv2.dilate(alpha, np.ones((2 * halo + 1, 2 * halo + 1), np.uint8))
    rgba[window] = cv2.copyTo(cv2.cvtColor(image[window], cv2.COLOR_RGB2RGBA), is_visible)
    rgba[*window, 3] = alpha
    return rgba


def _compute_alpha(mask: np.ndarray, feather: float, grow: float) -> np.ndarray:
    """Convert a uint8 0/1 mask (y, x) to uint8 alpha. The image border is not an edge of the mask."""
    if grow > 0:
        mask = cv2.distanceTransform(1 - mask, cv2.DIST_L2, cv2.DIST_MASK_5) <= grow
    elif grow < 0:
        mask = cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_5) > -grow
    alpha = mask.view(np.uint8) * np.uint8(255)
    if not feather:
        return alpha
    side = 2 * ceil(feather) + 1
    return cv2.GaussianBlur(alpha, (side, side), feather / 2, borderType=cv2.BORDER_REPLICATE)
