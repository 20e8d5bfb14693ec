"""Rendering of layered scenes with exact ground truth, through a simulated camera.

Sizes and positions are (x, y). The order of the random draws determines the clip for a seed.
"""

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import av
import cv2
import numpy as np

from streamseg.training.augmentations import make_clip
from streamseg.training.clips import Clip, LabelKind
from streamseg.training.sprites import SourceFrames

FRAME_SIZES = ((320, 180), (384, 216), (256, 192))


class Layer(NamedTuple):
    """A sprite and its pose in each frame."""

    images: list[np.ndarray]  # RGBA, played forward and backward in a loop
    centers: np.ndarray  # (t, 2)
    blur_length: int = 1  # of the horizontal motion blur, in pixels
    scales: np.ndarray | None = None  # (t,)
    angles: np.ndarray | None = None  # (t,), in degrees


class _Patch(NamedTuple):
    """The pixels of a layer in one frame."""

    window: tuple[slice, slice]  # of the frame
    rgb: np.ndarray  # uint8 (y, x, 3)
    alpha: np.ndarray  # float32 (y, x), from 0 to 1


class Scene:
    """A frame size, a duration, a camera path, and a stack of layers from back to front."""

    def __init__(self, seed: int, frame_counts: tuple[int, int], p_fixed_camera: float = 0.4) -> None:
        rng = self.rng = np.random.default_rng(seed)
        self.layers: list[Layer] = []
        self.size = np.array(rng.choice(FRAME_SIZES))
        self.frame_count = int(rng.integers(*frame_counts))
        pan = rng.normal(0, (1, 0.3)) * rng.choice([0, 0.5, 2, 4])
        shake = rng.normal(0, rng.choice([0, 0.15, 0.8]), (self.frame_count, 2)).cumsum(axis=0)
        offsets = (self.get_times(0.5) * pan + shake).clip(-0.4 * self.size, 0.4 * self.size)
        self.background_offsets = offsets * (rng.random() >= p_fixed_camera)

    def get_times(self, origin: float) -> np.ndarray:
        """Return the frame indices (t, 1), relative to the time at the fraction `origin` of the clip."""
        return np.arange(self.frame_count)[:, None] - origin * self.frame_count

    def sample_log_uniform(self, low: float, high: float) -> float:
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def iter_background(self, source: SourceFrames, frame_step: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield every `frame_step`-th (image, labels) of `source` along the camera path, with a random crop."""
        rng = self.rng
        size = self.size.tolist()
        extent = self.size + 2 * abs(self.background_offsets).max(axis=0)  # of all the frames together
        source_size = np.array(source.labels[0].shape[::-1])
        scale = (extent / source_size).max() * rng.uniform(1, 1.6)
        corners = self.background_offsets + (self.size - extent) / 2 - rng.random(2) * (source_size * scale - extent)
        first = rng.choice(source.labeled_indices)
        column_step = -1 if rng.random() < 0.5 else 1
        for frame, corner in enumerate(corners):
            index = _reflect_index(int(first + frame_step * frame), len(source.images))
            image, labels = (arrays[index][:, ::column_step] for arrays in (source.images, source.labels))
            if scale < 0.7:  # prevents aliasing
                image = cv2.blur(image, (3, 3))
            transform = np.column_stack([scale * np.eye(2), corner + (scale - 1) / 2])
            yield (
                cv2.warpAffine(image, transform, size, borderMode=cv2.BORDER_REPLICATE),
                cv2.warpAffine(labels, transform, size, flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE),
            )

    def iter_blank_frames(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield a black image and zero labels for each frame."""
        shape = (self.frame_count, *self.size[::-1])
        return zip(np.zeros((*shape, 3), np.uint8), np.zeros(shape, np.int16), strict=True)

    def render_clip(
        self, name: str, background: Iterable[tuple[np.ndarray, np.ndarray]], first_id: int, kind: LabelKind
    ) -> Clip:
        """Draw the layers, with ids from `first_id`, over each (image, labels) pair of `background`."""
        video, truth = [], []
        layer_patches = [_iter_patches(layer, self.size) for layer in self.layers]
        for image, labels in background:
            for layer_id, patches in enumerate(layer_patches, first_id):
                if patch := next(patches):
                    _draw_patch(patch, layer_id, image, labels)
            video.append(image)
            truth.append(labels)
        frames = _simulate_camera(video, self.rng)
        if self.rng.random() < 0.6:
            frames = _compress_frames(frames, crf=int(self.rng.integers(16, 28)))
        return make_clip(name, frames, np.array(truth), kind)


def _reflect_index(index: int, length: int) -> int:
    period = max(2 * length - 2, 1)
    return min(index % period, -index % period)


def _iter_patches(layer: Layer, size: np.ndarray) -> Iterator[_Patch | None]:
    """Yield the patch of `layer` in each frame of `size`, or None where it is outside. An unchanged one is reused."""
    previous_pose = None
    patch = None
    for frame, center in enumerate(layer.centers):
        index = _reflect_index(frame, len(layer.images))
        angle = 0.0 if layer.angles is None else float(layer.angles[frame])
        scale = 1.0 if layer.scales is None else float(layer.scales[frame])
        pose = (index, angle, scale, center.tolist())
        if pose != previous_pose:
            matrix = cv2.getRotationMatrix2D((0, 0), angle, scale)[:, :2]
            patch = _warp_sprite(layer.images[index], matrix, center, layer.blur_length, size)
        previous_pose = pose
        yield patch


def _warp_sprite(
    sprite: np.ndarray, matrix: np.ndarray, center: np.ndarray, blur_length: int, size: np.ndarray
) -> _Patch | None:
    half_size = np.array(sprite.shape[1::-1]) / 2
    radius = abs(matrix) @ half_size + blur_length
    start, stop = np.minimum(np.maximum([center - radius, center + radius], 0), size).astype(int)
    if stop[0] <= start[0] or stop[1] <= start[1]:
        return None
    transform = np.column_stack([matrix, center - matrix @ half_size - start])
    rgba = cv2.warpAffine(sprite, transform, (stop - start).tolist())
    if blur_length > 1:
        rgba = cv2.blur(rgba, (blur_length, 1))
    alpha = cv2.extractChannel(rgba, 3) / np.float32(255)
    window = np.s_[start[1] : stop[1], start[0] : stop[0]]
    return _Patch(window, cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), alpha)


def _draw_patch(patch: _Patch, layer_id: int, image: np.ndarray, labels: np.ndarray) -> None:
    """Alpha-blend `patch` into `image`, and set `labels` to `layer_id` where alpha exceeds 0.5."""
    window, rgb, alpha = patch
    image[window] = rgb if alpha.min() == 1 else cv2.blendLinear(rgb, image[window], alpha, 1 - alpha)
    np.copyto(labels[window], layer_id, where=alpha > 0.5)


def _compress_frames(frames: np.ndarray, crf: int) -> np.ndarray:
    """Encode and decode uint8 `frames` (t, y, x, 3) as H.264, which freezes static areas and smears moving ones."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width = frames.shape[1:3]
    encoder.pix_fmt = "yuv420p"
    encoder.time_base = Fraction(1, 25)
    encoder.thread_count = 1  # the output depends on the number of threads
    encoder.options = {"crf": str(crf), "preset": "superfast"}
    inputs = [av.VideoFrame.from_ndarray(image, format="rgb24") for image in frames]
    packets = [packet for frame in [*inputs, None] for packet in encoder.encode(frame)]
    decoder = av.CodecContext.create("h264", "r")
    decoder.thread_count = 1
    reformatter = av.video.reformatter.VideoReformatter()
    outputs = (frame for packet in [*packets, None] for frame in decoder.decode(packet))
    return np.array([reformatter.reformat(frame, format="rgb24").to_ndarray() for frame in outputs])


def _simulate_camera(video: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Apply random blur, color balance, tone curve, exposure change and noise. Returns uint8 (t, y, x, 3)."""

    def sample_parameter(default: float, low: float, high: float) -> float:
        return float(rng.choice([default, rng.uniform(low, high)]))

    saturation = sample_parameter(1, 0.3, 1.2)
    black_level = sample_parameter(0, 0, 30)
    color_matrix = (saturation * np.eye(3) + (1 - saturation) / 3) * rng.normal(1, 0.04, (3, 1))
    gain = (255 - black_level) * sample_parameter(1, 0.7, 1.1)
    tone_curve = black_level + gain * np.linspace(0, 1, 256) ** sample_parameter(1, 0.7, 1.4)
    ramp_times = rng.uniform(0.3, 0.7) * len(video) + np.array([-1, 1]) * rng.choice([0.1, 0.1, 5, len(video) / 2])
    ramp_exposures = rng.permutation([1, rng.uniform(0.3, 0.9) if rng.random() < 0.3 else 1])
    exposures = np.interp(range(len(video)), ramp_times, ramp_exposures)
    height, *row_shape = video[0].shape
    # Each frame takes a random slice of one noise image, which is faster than sampling its own.
    noise = (sample_parameter(0, 0, 2.5) * rng.standard_normal((4 * height, *row_shape))).round().astype(np.int8)
    blur_sigma = rng.uniform(0.3, 0.8)
    frames = []
    for image, exposure, top in zip(video, exposures, rng.integers(3 * height, size=len(video)), strict=True):
        image = cv2.transform(cv2.GaussianBlur(image, (5, 5), blur_sigma), color_matrix)
        image = cv2.LUT(image, (tone_curve * exposure).clip(0, 255).round().astype(np.uint8))
        frames.append(cv2.add(image, noise[top : top + height], dtype=cv2.CV_8U))
    return np.array(frames)
