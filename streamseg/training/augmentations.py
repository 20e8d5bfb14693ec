"""Augmentations for cases that are rare in labeled clips: fast motion, large objects, and objects that stop."""

from itertools import islice

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from streamseg.evaluation.ground_truth import open_ground_truth
from streamseg.features.downsampling import downsample_image
from streamseg.training.clips import Clip, LabelKind
from streamseg.video import open_video

SPEED_UP_FACTOR = 3
MAX_PIXELS = 320 * 180  # in a frame of a zoomed or paused clip
ZOOM_FRAME_COUNT = 48
ZOOM_OBJECT_FRACTION = 0.25  # the target fraction of the window's area
PAUSE_FRAME_COUNT = 30
PAUSE_CONTEXT_FRAMES = 36
_WINDOW_SCALE_RANGE = (0.27, 0.83)  # relative to the frame's sides
_WINDOW_PATH_SIGMA = 6  # frames
_NOISE_SIGMA = 1.2  # gray levels


def speed_up_clip(clip: Clip) -> Clip:
    """Return `clip` mirrored, reversed in time, and subsampled by `SPEED_UP_FACTOR`."""
    first, last = clip.truth.frames[0], clip.truth.frames[-1]
    size = clip.working_size
    frames = enumerate(clip.video.read(first, last + 1), first)
    images = {index: downsample_image(image, size) for index, image in frames if (last - index) % SPEED_UP_FACTOR == 0}
    video = np.array(list(images.values()))[::-1, :, ::-1]
    truth = np.array([clip.read_labels(index, size) for index in images])[::-1, :, ::-1]
    return make_clip(f"{clip.name}, sped up", video, truth, clip.kind)


def zoom_clip(clip: Clip, frame_step: int = 1) -> Clip | None:
    """Crop the middle frames of `clip` to a window that tracks its objects, and keep every `frame_step`-th frame.

    Returns None if the clip is densely labeled, has no object in the window, or has too low a resolution.
    """
    size = np.array(clip.video.shape[1:])
    if clip.is_dense or size.prod() < 4 * MAX_PIXELS:
        return None
    frames = get_middle_range(clip, ZOOM_FRAME_COUNT * frame_step)[::frame_step]
    moments = {frame: cv2.moments((clip.read_labels(frame, tuple(size)) > 0).astype(np.uint8)) for frame in frames}
    visible = {frame: (sums["m00"], sums["m01"], sums["m10"]) for frame, sums in moments.items() if sums["m00"]}
    if not visible:
        return None
    areas, *coordinate_sums = np.transpose(list(visible.values()))
    window = size * np.clip(np.sqrt(np.median(areas) / size.prod() / ZOOM_OBJECT_FRACTION), *_WINDOW_SCALE_RANGE)
    centroids = [np.interp(frames, list(visible), sums / areas) for sums in coordinate_sums]
    corners = np.clip(
        gaussian_filter1d(centroids, _WINDOW_PATH_SIGMA / frame_step**0.5).T - window / 2, 0, size - window
    ).astype(int)
    height, width = get_bounded_size(clip, MAX_PIXELS)
    video, truth = [], []
    images = islice(clip.video.read(frames.start, frames.stop), 0, None, frame_step)
    for frame, image, corner in zip(frames, images, corners, strict=True):
        crop = tuple(map(slice, corner, corner + np.ceil(window).astype(int), strict=True))
        labels = clip.read_labels(frame, tuple(size))[crop]
        video.append(downsample_image(image[crop], (height, width)))
        truth.append(cv2.resize(labels, (width, height), interpolation=cv2.INTER_NEAREST_EXACT))
    if np.max(truth) < 1:  # the objects are far apart, and the window is between them
        return None
    return make_clip(f"{clip.name}, zoomed", np.array(video), np.array(truth), clip.kind)


def pause_clip(clip: Clip) -> Clip | None:
    """Repeat the middle frame of `clip`, and add noise to every frame. Returns None for a densely labeled clip."""
    if clip.is_dense:
        return None
    frames = get_middle_range(clip, PAUSE_CONTEXT_FRAMES)
    size = get_bounded_size(clip, MAX_PIXELS)
    repeats = [1 + PAUSE_FRAME_COUNT * (frame == _get_middle_frame(clip)) for frame in frames]
    images = [downsample_image(image, size) for image in clip.video.read(frames.start, frames.stop)]
    truth = np.repeat([clip.read_labels(frame, size) for frame in frames], repeats, axis=0)
    noise = _NOISE_SIGMA * np.random.default_rng(0).standard_normal((*truth.shape, 1), np.float32)
    video = (np.repeat(images, repeats, axis=0) + noise).clip(0, 255).astype(np.uint8)
    return make_clip(f"{clip.name}, paused", video, truth, clip.kind)


def make_clip(name: str, video: np.ndarray, truth: np.ndarray, kind: LabelKind) -> Clip:
    """Wrap uint8 `video` (t, y, x, 3) and integer `truth` (t, y, x) in a `Clip`."""
    return Clip(name, open_video(video), open_ground_truth(narrow_labels(truth)), kind)


def narrow_labels(labels: np.ndarray) -> np.ndarray:
    """Convert `labels` to the smallest signed dtype that holds them."""
    return labels.astype(np.min_scalar_type(-abs(int(labels.max())) - 1))


def _get_middle_frame(clip: Clip) -> int:
    return clip.truth.frames[len(clip.truth.frames) // 2]


def get_middle_range(clip: Clip, max_length: int) -> range:
    """Return at most `max_length` frame indices, centered on the median labeled frame."""
    middle = _get_middle_frame(clip)
    return range(max(0, middle - max_length // 2), min(clip.video.n_frames, middle + max_length // 2))


def get_bounded_size(clip: Clip, max_pixels: int) -> tuple[int, int]:
    """Return the clip's (height, width), scaled down to an area of at most `max_pixels`."""
    _, height, width = clip.video.shape
    scale = min(1, (max_pixels / (height * width)) ** 0.5)
    return max(1, int(height * scale)), max(1, int(width * scale))
