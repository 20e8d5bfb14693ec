"""Detection of frames that duplicate the previous one, as after a frame rate conversion or in animation.

The flow between duplicates is zero, so every moving object would be classified as background.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

MAX_DUPLICATES = 5  # consecutive duplicates of one image
HISTORY_LENGTH = MAX_DUPLICATES + 1  # frame pairs examined before a frame; more would make decoders seek backward
# Lossy coding alters a duplicate, but much less than a real change does.
_MAX_DIFFERENCE = 32  # gray levels; differences are clipped so that a timestamp overlay cannot dominate the energy
_MAX_CHANGED_FRACTION = 0.005
_MAX_ENERGY_RATIO = 0.1


@dataclass(frozen=True, eq=False)
class FramePair:
    """Two consecutive grayscale frames, and statistics of their difference."""

    gray: np.ndarray
    next_gray: np.ndarray
    half: np.ndarray  # the same at half resolution
    next_half: np.ndarray
    changed_fraction: float  # of the pixels, that differ by at least _MAX_DIFFERENCE
    energy: float  # the sum of the squared, clipped differences

    @classmethod
    def from_images(cls, gray: np.ndarray, next_gray: np.ndarray, half: np.ndarray, next_half: np.ndarray) -> FramePair:
        """Compare two uint8 frames by their half-resolution copies `half` and `next_half`, which have less noise."""
        differences = np.minimum(cv2.absdiff(half, next_half), _MAX_DIFFERENCE)
        changed_fraction = np.count_nonzero(differences == _MAX_DIFFERENCE) / differences.size
        return cls(gray, next_gray, half, next_half, float(changed_fraction), cv2.norm(differences, cv2.NORM_L2SQR))

    def is_duplicate(self, reference: FramePair) -> bool:
        """Return whether this pair's difference is negligible compared with that of the nearby pair `reference`."""
        return (
            reference.changed_fraction > 0
            and self.changed_fraction < _MAX_CHANGED_FRACTION
            and self.energy < _MAX_ENERGY_RATIO * reference.energy
        )


def find_last_change(next_pair: FramePair, history: Sequence[FramePair]) -> FramePair | None:
    """Return the last non-duplicate pair before `next_pair`, or None if `next_pair` is not a duplicate.

    `history` holds the preceding pairs, latest first. Duplication is periodic, so if the previous image had at least
    two duplicates fewer, the scene is treated as static and the result is None.
    """
    for index, pair in enumerate(history[:MAX_DUPLICATES]):
        others = (next_pair, *history[:index], *history[index + 1 : 2 * index + 1])
        if all(other.is_duplicate(pair) for other in others):
            return pair
    return None
