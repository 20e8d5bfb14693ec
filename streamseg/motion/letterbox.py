"""Detection of the uniform bars that pad an image to another aspect ratio.

The bars are static, so they would bias the estimates of camera motion, exposure gain and shot cuts.
"""

from typing import NamedTuple

import numpy as np

_TOLERANCE = 4  # gray levels by which a bar may vary
_MAX_BAR_FRACTION = 0.4  # of the frame's side; a portrait image in a 16:9 frame has bars of 0.34
_TRANSITION_WIDTH = 3  # pixels over which a bar may blend into the image
# Limits on the fraction of a column's pixels that differ from the bar's gray level, on either side of the transition.
_MAX_FRACTION_IN_BAR = 0.1
_MIN_FRACTION_IN_IMAGE = 0.4


class Letterbox(NamedTuple):
    """The thickness of the bars in pixels. The bottom and right bars equal the top and left ones."""

    top: int
    left: int

    @classmethod
    def from_image(cls, gray: np.ndarray) -> Letterbox:
        """Detect the bars of a uint8 (height, width) image."""
        return cls(_measure_bar_width(gray.T), _measure_bar_width(gray))

    def to_half_resolution(self) -> Letterbox:
        return Letterbox(self.top // 2, self.left // 2)

    def crop(self, image: np.ndarray) -> np.ndarray:
        """Return a view of `image` without the bars."""
        return image[self.top : image.shape[0] - self.top, self.left : image.shape[1] - self.left]


def _measure_bar_width(gray: np.ndarray) -> int:
    """Count the columns outside a symmetric pair of sharp vertical edges. They may contain a caption or a logo."""
    rows = gray[::8]
    outer_levels = np.sort(rows[:, [0, -1]], axis=None).astype(np.int16)
    bar_level = outer_levels[len(rows)]
    if np.count_nonzero(abs(outer_levels - bar_level) > _TOLERANCE) > len(rows):
        return 0
    fractions = (abs(rows - bar_level) > _TOLERANCE).mean(axis=0)
    sides = np.stack([fractions, fractions[::-1]])[:, : int(_MAX_BAR_FRACTION * len(fractions))]
    is_image = (sides[:, _TRANSITION_WIDTH:] > _MIN_FRACTION_IN_IMAGE).all(axis=0)
    is_bar = (sides[:, :-_TRANSITION_WIDTH] < _MAX_FRACTION_IN_BAR).all(axis=0)
    edges = np.flatnonzero(is_image & is_bar)
    return int(edges[0]) + _TRANSITION_WIDTH if len(edges) else 0
