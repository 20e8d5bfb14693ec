"""Detection of a shot cut between two consecutive frames."""

import cv2
import numpy as np

from streamseg.motion.camera import SUBSAMPLE
from streamseg.motion.letterbox import Letterbox
from streamseg.motion.optical_flow import FlowParameters, Motion, compute_optical_flow, warp_image


def is_shot_cut(
    forward: Motion, gray: np.ndarray, other: np.ndarray, letterbox: Letterbox, parameters: FlowParameters
) -> bool:
    """Return whether there is a shot cut between the uint8 frames `gray` and `other`.

    There is one if warping by `forward` does not reconstruct `gray`, or if the histograms differ and the forward and
    backward flows are inconsistent. Inconsistency alone also occurs in fast motion. `other` must already be multiplied
    by `forward.gain`.
    """
    flow, gray, other = map(letterbox.crop, (forward.flow, gray, other))
    mean_error = letterbox.crop(forward.photometric_error)[SUBSAMPLE].mean()
    if mean_error < 8:
        return False
    correlation = compute_warped_correlation(flow, gray, other)
    if correlation > 0.85:
        return False
    if correlation < 0.5 and mean_error > 25:
        return True
    histograms = (cv2.calcHist([image], [0], None, [16], [0, 256]) / image.size for image in (gray, other))
    if cv2.compareHist(*histograms, cv2.HISTCMP_CHISQR_ALT) < 0.1:  # type: ignore[call-overload]
        return False
    inconsistency = np.linalg.norm(flow + warp_image(flow, compute_optical_flow(other, gray, parameters)), axis=2)
    tolerance = 2**parameters.finest_scale / 2 + 0.1 * np.linalg.norm(flow, axis=2)
    return bool(np.mean(inconsistency < tolerance) < 0.3)


def compute_warped_correlation(flow: np.ndarray, gray: np.ndarray, other: np.ndarray) -> float:
    """Return the normalized cross-correlation of `gray` with `other` warped by `flow`."""
    return float(cv2.matchTemplate(gray[SUBSAMPLE], warp_image(flow, other)[SUBSAMPLE], cv2.TM_CCOEFF_NORMED).item())
