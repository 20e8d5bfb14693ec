"""Motion at the working resolution, estimated separately in both directions, for the multilayer and learnt methods."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from streamseg.motion.camera import estimate_camera_motion, estimate_exposure_gain
from streamseg.motion.letterbox import Letterbox
from streamseg.motion.optical_flow import FlowParameters, Motion, compute_optical_flow
from streamseg.motion.shot_detection import is_shot_cut


@dataclass(frozen=True)
class MotionFrame:
    """A uint8 Lab frame and its motion. `backward` is None in a shot's first frame, and `forward` in its last."""

    lab: np.ndarray
    backward: Motion | None
    forward: Motion | None

    def get_velocity(self) -> np.ndarray:
        """Return each pixel's velocity in pixels per frame, as float32 (height, width, 2)."""
        if self.forward:
            return self.forward.flow
        return -self.backward.flow if self.backward else np.zeros((*self.lab.shape[:2], 2), np.float32)


def iter_motion_frames(images: Iterable[np.ndarray]) -> Iterator[MotionFrame]:
    """Yield a frame for each uint8 RGB image. Each depends only on that image, the previous one and the next one."""
    lab = gray = backward = None
    for image in images:
        next_gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        if lab is not None and gray is not None:
            forward, next_backward = _estimate_pair_motion(gray, next_gray)
            yield MotionFrame(lab, backward, forward)
            backward = next_backward
        lab = cv2.cvtColor(image, cv2.COLOR_RGB2Lab)
        gray = next_gray
    if lab is not None:
        yield MotionFrame(lab, backward, None)


def _estimate_pair_motion(gray: np.ndarray, next_gray: np.ndarray) -> tuple[Motion | None, Motion | None]:
    """Return the forward and backward motion, or None for both at a shot cut."""
    letterbox = Letterbox.from_image(gray)
    forward = _estimate_motion(gray, next_gray, letterbox)
    if is_shot_cut(forward, gray, cv2.convertScaleAbs(next_gray, alpha=forward.gain), letterbox, FlowParameters()):
        return None, None
    return forward, _estimate_motion(next_gray, gray, letterbox)


def _estimate_motion(gray: np.ndarray, other: np.ndarray, letterbox: Letterbox) -> Motion:
    # Without compensation, a fade or an exposure change would be estimated as motion.
    gain = estimate_exposure_gain(other, gray, letterbox)
    other = cv2.convertScaleAbs(other, alpha=gain)
    flow = compute_optical_flow(gray, other, FlowParameters())
    return Motion.from_flow(flow, estimate_camera_motion(flow, letterbox), gray, other, gain)
