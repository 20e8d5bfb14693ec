"""Motion for the hierarchical method: forward flow at half resolution, inverted to give the backward flow."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce
from itertools import chain, pairwise
from typing import NamedTuple

import cv2
import numpy as np

from streamseg.compute.jit import kernel
from streamseg.compute.simd import load, store
from streamseg.motion.camera import estimate_camera_motion, estimate_exposure_gain
from streamseg.motion.change_detection import find_changed_window
from streamseg.motion.duplicate_frames import HISTORY_LENGTH, FramePair, find_last_change
from streamseg.motion.letterbox import Letterbox
from streamseg.motion.optical_flow import FlowParameters, Motion, check_flow_size, compute_optical_flow
from streamseg.motion.shot_detection import is_shot_cut

# Settings that cost several times as much did not improve the segmentation.
_FLOW_PARAMETERS = FlowParameters(finest_scale=0, descent_iterations=6, refinement_iterations=0, patch_stride=6)
_FIXED_CAMERA = np.eye(2, 3)
_MAX_STATIC_FLOW = 0.25  # half-resolution pixels per frame, along each axis


@dataclass(frozen=True)
class HalfResolutionFrame:
    """A Lab frame whose motions have half its resolution, and are measured in half-resolution pixels.

    In a run of duplicate frames, `backward` refers to the previous distinct image; the last frame has only `forward`.
    """

    lab: np.ndarray  # uint8 (height, width, 3)
    difference: np.ndarray  # uint8 (height, width): the smaller camera-compensated difference to an adjacent frame
    backward: Motion | None
    forward: Motion | None
    is_duplicated: bool  # the next frame duplicates this one, so `forward` says nothing about object motion

    @cached_property
    def velocity(self) -> np.ndarray:
        """Each pixel's velocity in pixels per frame, as float32 (height, width, 2) at the resolution of `lab`."""
        motion = self.forward or self.backward
        if motion is None:
            return np.zeros((*self.difference.shape, 2), np.float32)
        return cv2.resize(motion.flow * (2 if self.forward else -2), self.difference.shape[::-1])

    @cached_property
    def static_mask(self) -> np.ndarray:
        """A uint8 mask at half resolution: 255 where both flows are negligible, and 0 elsewhere."""
        mask = np.full(self.difference[::2, ::2].shape, 255, np.uint8)
        for motion in filter(None, (self.backward, self.forward)):
            is_slow: np.ndarray = cv2.inRange(motion.flow, (-_MAX_STATIC_FLOW,) * 2, (_MAX_STATIC_FLOW,) * 2)
            mask &= is_slow
        return mask


class _MotionEstimate(NamedTuple):
    motion: Motion
    difference: np.ndarray


class _PairMotion(NamedTuple):
    """The estimates in both directions between two frames. Both are None at a shot cut."""

    forward: _MotionEstimate | None = None
    backward: _MotionEstimate | None = None


class _ConvertedImage(NamedTuple):
    lab: np.ndarray
    gray: np.ndarray
    half_gray: np.ndarray

    @classmethod
    def from_rgb(cls, image: np.ndarray) -> _ConvertedImage:
        gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        return cls(cv2.cvtColor(image, cv2.COLOR_RGB2Lab), gray, halve_resolution(gray))


def iter_half_resolution_frames(images: Iterable[np.ndarray], halo: int = 0) -> Iterator[HalfResolutionFrame]:
    """Yield a frame for each uint8 RGB image after the first `halo`.

    Each frame depends only on its image, the HISTORY_LENGTH previous images and the next one.
    """
    history: list[FramePair] = []
    estimate_motion = lru_cache(2)(_estimate_pair_motion)
    for index, (current, following) in enumerate(pairwise(chain(map(_ConvertedImage.from_rgb, images), [None]))):
        assert current is not None
        next_pair = None
        if following:
            next_pair = FramePair.from_images(current.gray, following.gray, current.half_gray, following.half_gray)
        if index >= halo:
            yield _build_frame(current.lab, history, next_pair, estimate_motion)
        if next_pair:
            history = [next_pair, *history][:HISTORY_LENGTH]


def _build_frame(
    lab: np.ndarray, history: list[FramePair], next_pair: FramePair | None, estimate: Callable[[FramePair], _PairMotion]
) -> HalfResolutionFrame:
    last_change = find_last_change(next_pair, history) if next_pair else None
    previous_pair = last_change or (history[0] if history else None)
    backward = estimate(previous_pair).backward if previous_pair else None
    forward = estimate(next_pair).forward if next_pair else None
    if previous_pair and next_pair and forward and previous_pair.is_duplicate(next_pair):
        backward = None  # the last frame of a run of duplicates or of a static scene: only `forward` has motion
    is_duplicated = bool(last_change and backward)
    differences = [each.difference for each in (backward, None if is_duplicated else forward) if each]
    difference = reduce(np.minimum, differences or [np.zeros(lab.shape[:2], np.uint8)])
    return HalfResolutionFrame(lab, difference, backward and backward.motion, forward and forward.motion, is_duplicated)


def _estimate_pair_motion(pair: FramePair) -> _PairMotion:
    letterbox = Letterbox.from_image(pair.gray)
    gain = estimate_exposure_gain(pair.next_gray, pair.gray, letterbox)
    next_gray = pair.next_gray if gain == 1 else cv2.convertScaleAbs(pair.next_gray, alpha=gain)
    half = pair.half
    next_half = pair.next_half if gain == 1 else halve_resolution(next_gray)
    letterbox = letterbox.to_half_resolution()
    check_flow_size(half)  # also if nothing has changed, so that a run fails at its start
    flow = np.zeros((*half.shape, 2), np.float32)
    window = find_changed_window(half, next_half)
    if window is None:
        static = Motion(flow, _FIXED_CAMERA, cv2.absdiff(half, next_half), gain)
        difference = cv2.absdiff(pair.gray, next_gray)
        return _PairMotion(
            _MotionEstimate(static, difference), _MotionEstimate(replace(static, gain=1 / gain), difference)
        )
    flow[window.slices] = compute_optical_flow(half[window.slices], next_half[window.slices], _FLOW_PARAMETERS)
    is_fixed = 2 * window.area <= letterbox.crop(half).size  # the median of the flow is then zero
    camera = _FIXED_CAMERA if is_fixed else estimate_camera_motion(flow, letterbox)
    forward = Motion.from_flow(flow, camera, half, next_half, gain)
    if is_shot_cut(forward, half, next_half, letterbox, _FLOW_PARAMETERS):
        return _PairMotion()
    inverse_flow = _invert_flow(flow, cv2.blur(forward.photometric_error, (3, 3)))
    backward = Motion.from_flow(inverse_flow, cv2.invertAffineTransform(forward.camera), next_half, half, 1 / gain)
    return _PairMotion(
        _MotionEstimate(forward, _compute_difference(forward.camera, pair.gray, next_gray)),
        _MotionEstimate(backward, _compute_difference(backward.camera, next_gray, pair.gray)),
    )


def halve_resolution(image: np.ndarray) -> np.ndarray:
    """Average `image` over blocks of 2 × 2 pixels. An odd side is rounded up."""
    height, width = image.shape[:2]
    padded = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    return cv2.resize(padded, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _compute_difference(camera: np.ndarray, gray: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return the absolute difference of `gray` and `other`, aligned by the half-resolution transform `camera`."""
    if np.array_equal(camera, _FIXED_CAMERA):
        return cv2.absdiff(gray, other)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    aligned = cv2.warpAffine(other, camera * (1, 1, 2), gray.shape[::-1], None, flags, cv2.BORDER_REPLICATE)
    return cv2.absdiff(gray, aligned)


@kernel
def _invert_flow(flow: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Invert a float32 (height, width, 2) `flow`, given its uint8 (height, width) photometric `error`.

    Each pixel gets the negated flow of the source with the lowest error among those that map to it. Without a source,
    it gets the negated flow at its own position.
    """
    height, width = error.shape
    best = np.empty((height, width), np.int64)  # error << 32 | flat index of the source
    for y in range(height):
        for x in range(width):
            best[y, x] = 256 << 32 | y * width + x
    for y in range(height):
        for x in range(width):
            target_x = x + int(np.rint(flow[y, x, 0]))
            target_y = y + int(np.rint(flow[y, x, 1]))
            if 0 <= target_x < width and 0 <= target_y < height:
                best[target_y, target_x] = min(best[target_y, target_x], np.int64(error[y, x]) << 32 | y * width + x)
    inverse = np.empty(flow.shape, np.float32)
    for y in range(height):
        for x in range(width):
            store(inverse, 2 * (y * width + x), load(flow, 2 * np.uint32(best[y, x]), 2) * -1)
    return inverse
