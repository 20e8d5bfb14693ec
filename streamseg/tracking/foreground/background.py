"""A fixed camera's background, from frames sampled on a fixed grid in each shot.

The temporal median is wrong wherever an object is stationary in most samples. This artifact, a ghost, has an outline
that the true background lacks, so it is replaced by samples with a lower boundary contrast.
"""

from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from streamseg.compute.jit import kernel
from streamseg.errors import InputError
from streamseg.tracking.foreground.registration import (
    estimate_shift,
    is_view_displaced,
    match_illumination,
    translate_image,
)
from streamseg.tracking.foreground.shadows import detect_ground_shadows
from streamseg.tracking.shots import find_shot_cuts
lazy from streamseg import Result

MAX_SAMPLE_COUNT = 48
MAX_SAMPLE_INTERVAL = 4.0  # seconds, so that the samples of a background span about three minutes
MAX_ANALYSIS_PIXELS = 960 * 540
MAX_DISPLACED_SAMPLE_FRACTION = 0.25
MAX_GHOST_ITERATIONS = 4
MIN_GHOST_CONTRAST = 20  # gray levels
MIN_BOUNDARY_CONTRAST_GAIN = (
    0.1  # 1 if the outline of a patch is in the background alone, and -1 if in the sample alone
)
MIN_GHOST_VOTES = 2
MIN_SUPPORT_FRACTION = 0.08  # of samples that agree with the replacement of a ghost
MIN_THRESHOLD = 8  # gray levels

_NOISE_WEIGHT = 1.7
_EDGE_WEIGHT = 0.15
_SAMPLES_PER_PLAN = 12
_CLOSING_RADIUS = 2
_NOISE_QUANTILE = 0.4
_KERNEL = np.ones((3, 3), np.uint8)


class BackgroundPlan(NamedTuple):
    """The frames that share one background, and the frames that it is estimated from. All are in one shot."""

    frames: range
    sample_indices: range


class Background(NamedTuple):
    """The background model, at the size of `downsample_frame`."""

    image: np.ndarray  # (y, x, 3) uint8
    noise: np.ndarray  # (y, x) uint8: the usual deviation from `image`, in the channel where it is greatest
    has_ground_shadows: np.ndarray  # () bool


def plan_backgrounds(result: Result, start: int, stop: int) -> list[BackgroundPlan]:
    """List the plans whose frames intersect `range(start, stop)`. No plan depends on `start` or `stop`."""
    max_stride = _compute_max_stride(result)
    plan_length = _SAMPLES_PER_PLAN * max_stride
    window_length = MAX_SAMPLE_COUNT * max_stride
    # An end of the search range substitutes for a shot boundary that is too distant to affect a plan.
    search_start = max(0, start - window_length - plan_length)
    search_stop = min(result.shape[0], stop + window_length + plan_length)
    plans = []
    for first, end in pairwise([search_start, *find_shot_cuts(result, search_start, search_stop), search_stop]):
        if end - first <= window_length:
            stride = -(-(end - first) // MAX_SAMPLE_COUNT)
            plans.append(BackgroundPlan(range(first, end), range(first, end, stride)))
            continue
        grid = range(first + -first % max_stride, end, max_stride)
        for grid_start in range(first - first % plan_length, end, plan_length):
            offset = (grid_start - grid.start) // max_stride - (MAX_SAMPLE_COUNT - _SAMPLES_PER_PLAN) // 2
            offset = min(max(offset, 0), len(grid) - MAX_SAMPLE_COUNT)
            frames = range(max(first, grid_start), min(end, grid_start + plan_length))
            plans.append(BackgroundPlan(frames, grid[offset : offset + MAX_SAMPLE_COUNT]))
    return [plan for plan in plans if plan.frames.start < stop and start < plan.frames.stop]


def list_sample_indices(result: Result, start: int, stop: int) -> list[int]:
    """List the frames of `range(start, stop)` that any plan samples."""
    indices = {index for plan in plan_backgrounds(result, start, stop) for index in plan.sample_indices}
    return sorted(index for index in indices if start <= index < stop)


def downsample_frame(result: Result, frame: np.ndarray) -> np.ndarray:
    """Resize the (y, x, 3) uint8 `frame` to the result's working size, or to `MAX_ANALYSIS_PIXELS` if that is less."""
    height, width = result.manifest.working_size
    scale = min(1, (MAX_ANALYSIS_PIXELS / (height * width)) ** 0.5)
    return cv2.resize(frame, (round(scale * width), round(scale * height)), interpolation=cv2.INTER_AREA)


def estimate_background(result: Result, plan: BackgroundPlan, samples: list[np.ndarray]) -> Background:
    """Estimate the background of `plan.frames` from the downsampled frames at `plan.sample_indices`.

    Raises
    ------
    InputError
        If the camera moves.
    """
    median = _compute_quantile(np.stack(samples), 0.5)
    aligned = np.stack([_align_sample(sample, median) for sample in samples])
    median = _compute_quantile(aligned, 0.5)
    if np.mean([is_view_displaced(sample, median) for sample in aligned]) > MAX_DISPLACED_SAMPLE_FRACTION:
        first, last = (result.first_frame + plan.sample_indices[index] for index in (0, -1))
        raise InputError(
            f"the camera moves within frames {first} to {last}, but `detector=motion` needs a fixed camera; "
            "use `detector=objects`, `masks` or `prompts`"
        )
    image = _remove_ghosts(median, aligned)

    deviations = np.stack([compute_difference(sample, image) for sample in aligned])
    noise = _compute_quantile(deviations, _NOISE_QUANTILE)
    # Under a ghost, most deviations are objects and not noise.
    was_ghost = cv2.dilate(compute_difference(image, median), _KERNEL, iterations=2) > MIN_GHOST_CONTRAST // 2
    noise[was_ghost] = np.median(noise)
    noise = cv2.blur(noise, (3, 3))
    is_changed = deviations[::2] > compute_threshold(image, noise)
    return Background(image, noise, np.array(detect_ground_shadows(aligned[::2], image, is_changed)))


def compute_threshold(image: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return the least difference from `image` that counts as a change, as (y, x) uint8."""
    edges = cv2.morphologyEx(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.MORPH_GRADIENT, _KERNEL)
    return cv2.addWeighted(noise, _NOISE_WEIGHT, edges, _EDGE_WEIGHT, MIN_THRESHOLD)


def compute_difference(image: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return the maximum absolute channel difference of `image` and `other` (y, x, 3), as (y, x). All are uint8."""
    red, green, blue = cv2.split(cv2.absdiff(image, other))
    return cv2.max(cv2.max(red, green), blue)


def _compute_max_stride(result: Result) -> int:
    """Convert `MAX_SAMPLE_INTERVAL` to frames. A time-lapse counts as 10 frames a second, and slow motion as 60."""
    timestamps = result.store.open_array("timestamps")[:64]
    frame_interval = np.median(np.diff(timestamps)) if len(timestamps) > 1 else 0
    return round(MAX_SAMPLE_INTERVAL / np.clip(frame_interval, 1 / 60, 1 / 10))


def _align_sample(sample: np.ndarray, reference: np.ndarray) -> np.ndarray:
    return match_illumination(translate_image(sample, -estimate_shift(sample, reference)), reference)


def _compute_quantile(stack: np.ndarray, quantile: float, is_valid: np.ndarray | None = None) -> np.ndarray:
    """Compute the `quantile` of the uint8 `stack` along axis 0, over the entries that `is_valid` selects.

    It is a binary search on the value, from the most significant bit, which avoids a sort.
    """
    if is_valid is not None:
        stack = np.where(is_valid, stack, np.uint8(255))
    ranks = np.uint8(quantile * (len(stack) if is_valid is None else is_valid.sum(axis=0)))
    values = np.zeros(stack.shape[1:], np.uint8)
    for bit in range(7, -1, -1):
        lower_counts = (stack < (values | 1 << bit)).view(np.uint8).sum(axis=0, dtype=np.uint8)
        values |= (lower_counts <= ranks).view(np.uint8) << bit
    return values


def _remove_ghosts(image: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Replace ghosts in `image` (y, x, 3) by the median of the `samples` (n, y, x, 3) with less boundary contrast."""
    for _ in range(MAX_GHOST_ITERATIONS):
        votes = np.stack([_find_ghosts(image, sample) for sample in samples])
        has_votes = votes.sum(axis=0, dtype=np.uint8) >= MIN_GHOST_VOTES
        proposal = image.copy()
        proposal[has_votes] = _compute_quantile(samples[:, has_votes], 0.5, votes[:, has_votes, None])
        support = np.sum([compute_difference(sample, proposal) < MIN_GHOST_CONTRAST for sample in samples], axis=0)
        np.copyto(proposal, image, where=(support < MIN_SUPPORT_FRACTION * len(samples))[..., None])
        is_accepted = _find_ghosts(image, proposal)
        if not is_accepted.any():
            break
        image = np.where(is_accepted[..., None], proposal, image)
    return image


def _find_ghosts(image: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Return a (y, x) bool mask of the patches where `sample` differs from `image` and has less boundary contrast."""
    is_changed = (compute_difference(sample, image) > MIN_GHOST_CONTRAST).view(np.uint8)
    patch_count, patches = cv2.connectedComponents(
        cv2.morphologyEx(is_changed, cv2.MORPH_CLOSE, _KERNEL, iterations=_CLOSING_RADIUS)
    )
    sample_costs, image_costs, difference_costs = _sum_boundary_contrasts(patches, patch_count, sample, image)
    is_ghost = (image_costs - sample_costs > MIN_BOUNDARY_CONTRAST_GAIN * difference_costs).view(np.uint8)
    if not is_ghost.any():
        return np.zeros(patches.shape, bool)
    return cv2.dilate(is_ghost.take(patches), _KERNEL, iterations=2).view(bool)


@kernel
def _sum_boundary_contrasts(patches: np.ndarray, patch_count: int, sample: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Sum the contrast across each patch's outline in `sample`, `image` and their difference: (3, patch_count) int64.

    `patches` is (y, x) int32 with 0 outside them; `sample` and `image` are (y, x, 3) uint8.
    """
    costs = np.zeros((3, patch_count), np.int64)
    height, width = patches.shape
    for y in range(height):
        for x in range(width):
            patch = patches[y, x]
            if patch == 0:
                continue
            for dy, dx in ((0, 1), (1, 0), (0, -1), (-1, 0)):
                # Edges are blurred, so the contrast is measured from one pixel further out on each side.
                outer_y = y + 2 * dy
                outer_x = x + 2 * dx
                if not (0 <= outer_y < height and 0 <= outer_x < width) or patches[y + dy, x + dx]:
                    continue
                inner_y = min(max(y - dy, 0), height - 1)
                inner_x = min(max(x - dx, 0), width - 1)
                for channel in range(3):
                    sample_step = np.int64(sample[inner_y, inner_x, channel]) - np.int64(
                        sample[outer_y, outer_x, channel]
                    )
                    image_step = np.int64(image[inner_y, inner_x, channel]) - np.int64(image[outer_y, outer_x, channel])
                    costs[0, patch] += abs(sample_step)
                    costs[1, patch] += abs(image_step)
                    costs[2, patch] += abs(sample_step - image_step)
    return costs
