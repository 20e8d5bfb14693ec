"""The elements of synthetic clips: objects and textures from labeled clips, and random masks.

A sprite is a uint8 RGBA image (y, x, 4). Sizes and positions are (x, y), as in OpenCV.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from streamseg.features.downsampling import downsample_image
from streamseg.training.augmentations import get_bounded_size, get_middle_range
from streamseg.training.clips import Clip, LabelKind
from streamseg.training.temporary_array import TemporaryArray

MAX_SOURCE_FRAMES = 48
MAX_SOURCE_PIXELS = 480 * 270
_MIN_OBJECT_SIDE = 6  # pixels
_MAX_BORDER_FRACTION = 0.25  # of the perimeter of a dense label that is an object, and not a surface
_MAX_SPRITE_FRAMES = 20
_CENTER_PATH_SIGMA = 4  # frames


@dataclass(frozen=True)
class SourceFrames:
    """The middle frames of a labeled clip."""

    images: Sequence[np.ndarray]
    labels: Sequence[np.ndarray]  # int16: -1 is unlabeled, and the other ids are consecutive from 0
    labeled_indices: list[int]
    kind: LabelKind

    @property
    def next_id(self) -> int:
        """The lowest id above all of `labels`, and above the background."""
        return max(0, *(int(labels.max()) for labels in self.labels)) + 1

    @classmethod
    def from_clip(cls, clip: Clip) -> SourceFrames:
        """Read and downsample the frames, and renumber the labels."""
        frames = get_middle_range(clip, MAX_SOURCE_FRAMES)
        size = get_bounded_size(clip, MAX_SOURCE_PIXELS)
        images = [downsample_image(image, size) for image in clip.video.read(frames.start, frames.stop)]
        labels = np.array([clip.read_labels(frame, size) for frame in frames])
        ids = np.union1d(labels[np.diff(labels, prepend=-1) != 0], [-1, 0])  # the original ids may overflow int16
        renumbered = [np.asarray(np.searchsorted(ids, frame_labels) - 1, np.int16) for frame_labels in labels]
        labeled_indices = [index for index, frame in enumerate(frames) if frame in clip.truth.frames]
        return cls(images, renumbered, labeled_indices, clip.kind)

    def store(self, directory: Path) -> SourceFrames:
        """Return a copy whose frames are read on demand from files in `directory`."""
        return replace(
            self, images=TemporaryArray(self.images, directory), labels=TemporaryArray(self.labels, directory)
        )


def find_object_ids(labels: np.ndarray, kind: LabelKind) -> list[int]:
    """Return the ids of the objects in `labels` (y, x). Of dense labels, these are the compact, interior segments."""
    areas = np.bincount(labels[labels >= 0])
    ids = np.flatnonzero(areas >= 4 * _MIN_OBJECT_SIDE**2).tolist()
    if kind != "dense":
        return [] if kind == "classes" else [each for each in ids if each]
    border = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    object_ids = []
    for each in ids:
        # The box is that of the largest component, which must be nearly all of the segment.
        stats = cv2.connectedComponentsWithStats((labels == each).view(np.uint8))[2][1:]
        _, _, width, height, area = stats[stats[:, cv2.CC_STAT_AREA].argmax()]
        is_interior = np.count_nonzero(border == each) < _MAX_BORDER_FRACTION * 2 * (width + height)
        if is_interior and area > max(0.8 * areas[each], 0.3 * width * height) and width < labels.shape[1]:
            object_ids.append(each)
    return object_ids


def deform_sprite(sprite: np.ndarray, rng: np.random.Generator, frame_count: int, speed: float) -> list[np.ndarray]:
    """Return `frame_count` deformations of `sprite`, whose parts oscillate at about `speed` pixels a frame."""
    amplitude = rng.uniform(0.02, 0.08) * np.sqrt(sprite.shape[0] * sprite.shape[1])
    margin = int(amplitude) + 1
    sprite = cv2.copyMakeBorder(sprite, margin, margin, margin, margin, cv2.BORDER_REPLICATE)
    sprite[:margin, :, 3] = sprite[-margin:, :, 3] = sprite[:, :margin, 3] = sprite[:, -margin:, 3] = 0
    size = sprite.shape[1::-1]
    grid = np.indices(size, np.float32).T.copy()
    shape = (*rng.integers(3, 6, 2), 2)  # of the control points
    phases = rng.uniform(0, 2 * np.pi, shape)
    frequencies = np.minimum(rng.uniform(0, 2, shape) * speed / amplitude, 1.5)
    amplitudes = amplitude * rng.random((*shape[:2], 1))
    images = []
    for frame in range(frame_count):
        offsets = (amplitudes * np.sin(phases + frame * frequencies)).astype(np.float32)
        images.append(cv2.remap(sprite, grid + cv2.resize(offsets, size), None, cv2.INTER_LINEAR))
    return images


def make_blob_sprite(
    rng: np.random.Generator, radii: np.ndarray, color: np.ndarray, texture_std: float, exponent: float = 2
) -> np.ndarray:
    """Return a superellipse with `radii` (x, y) and `color`, and a texture of relative `texture_std`."""
    half_width, half_height = np.ceil(radii).astype(int) + 1
    y, x = np.ogrid[-half_height : half_height + 1, -half_width : half_width + 1]
    alpha = (1 - (abs(x / radii[0]) ** exponent + abs(y / radii[1]) ** exponent) ** (1 / exponent)) * radii.min() + 0.5
    texture = 1 + 4 * texture_std * cv2.GaussianBlur(rng.normal(size=alpha.shape), (0, 0), 1.2)
    return np.dstack([texture[..., None] * color, 255 * alpha]).clip(0, 255).astype(np.uint8)


def extract_sprite(source: SourceFrames, rng: np.random.Generator, side: float) -> list[np.ndarray]:
    """Extract a random object as one sprite per frame, randomly recolored and mirrored.

    Its bounding box is scaled to an area of about `side`². The list is empty if `source` has no usable object.
    """
    first = int(rng.choice(source.labeled_indices))
    ids = find_object_ids(source.labels[first], source.kind)
    if not ids:
        return []
    object_id = rng.choice(ids)
    masks, boxes = [], []
    for labels in source.labels[first : first + _MAX_SPRITE_FRAMES]:
        mask = (labels == object_id).view(np.uint8)
        left, top, width, height = cv2.boundingRect(mask)
        if min(width, height) < _MIN_OBJECT_SIDE:
            break
        # Erosion removes the fringe of the original background, which the classifier could learn to detect.
        masks.append(cv2.erode(mask, np.ones((2, 2), np.uint8)) * 255)
        boxes.append((left + width / 2, top + height / 2, width, height))
    if not boxes:
        return []
    centers, sizes = np.hsplit(np.array(boxes), 2)
    smoothed_centers = gaussian_filter1d(centers, _CENTER_PATH_SIGMA, axis=0, mode="nearest")
    window = (sizes + 2 * abs(centers - smoothed_centers)).max(axis=0).astype(int) + 4
    size = window * min(side / np.sqrt(np.median(sizes, axis=0).prod()), 2.5)
    interpolation = cv2.INTER_AREA if size[0] < 0.6 * window[0] else cv2.INTER_LINEAR
    color_matrix = np.eye(3)[rng.permutation(3) if rng.random() < 0.4 else slice(None)] * rng.uniform(0.5, 1.2)
    sprites = []
    for image, mask, center in zip(source.images[first : first + len(masks)], masks, smoothed_centers, strict=True):
        translation = np.column_stack([np.eye(2), (window / 2 - center).round()])
        rgb, alpha = (cv2.warpAffine(array, translation, window.tolist()) for array in (image, mask))
        rgba = np.dstack([cv2.transform(rgb, color_matrix), alpha])
        sprites.append(cv2.resize(rgba, np.ceil(size).astype(int).tolist(), interpolation=interpolation))
    return sprites if rng.random() < 0.5 else [cv2.flip(sprite, 1) for sprite in sprites]


def make_textured_sprite(source: SourceFrames, rng: np.random.Generator, mask: np.ndarray) -> np.ndarray:
    """Fill the boolean `mask` by reflecting the most uniform of six random patches, with random contrast and color."""
    image = source.images[int(rng.integers(len(source.images)))]
    height, width = mask.shape
    side = max(1, min(image.shape[:2]) // 4)
    corners = rng.integers(0, np.subtract(image.shape[:2], side) + 1, (6, 2))
    patches = [image[top : top + side, left : left + side] for top, left in corners]
    deviations = [cv2.resize(patch, (4, 4), interpolation=cv2.INTER_AREA).std(axis=(0, 1)).sum() for patch in patches]
    patch = patches[np.argmin(deviations)]
    mean = patch.mean(axis=(0, 1))
    patch = mean + (patch - mean) * rng.choice([0.05, 0.2, 1, 1]) + rng.normal(0, 45, 3) * (rng.random() < 0.4)
    texture = cv2.copyMakeBorder(patch, 0, height, 0, width, cv2.BORDER_REFLECT)[:height, :width]
    shading = cv2.resize(rng.normal(1, rng.choice([0, 0.1]), (3, 3)), (width, height), interpolation=cv2.INTER_CUBIC)
    return np.dstack([texture * shading[..., None], mask * 255]).clip(0, 255).astype(np.uint8)


def make_horizon_masks(rng: np.random.Generator, size: np.ndarray) -> list[np.ndarray]:
    """Return boolean masks of the whole image, and of the area below each of one or two random horizons."""
    y, x = np.ogrid[: size[1], : size[0]]
    masks = [np.ones(size[::-1], bool)]
    for level in np.sort(rng.uniform(0.3, 0.7, rng.integers(1, 3))):
        random_walk = rng.normal(0, rng.choice([0, 0.5, 1.5]), size[0]).cumsum()
        masks.append(y > level * size[1] + rng.normal(0, 0.1) * (x - x.mean()) + random_walk - random_walk.mean())
    return masks


def make_polygon_mask(rng: np.random.Generator, side: float) -> np.ndarray:
    """Return a boolean mask of a polygon with 4, 7 or 30 vertices, about `side` pixels wide and high."""
    size = (side * rng.uniform(0.6, 1.6, 2)).astype(int)
    angles = np.linspace(0, 2 * np.pi, rng.choice([4, 7, 30]), endpoint=False) + np.pi / 4
    vertices = size / 2 + (size / 2 - 1) * np.column_stack([np.cos(angles), np.sin(angles)])
    return cv2.fillPoly(np.zeros(size[::-1], np.uint8), [vertices.astype(np.int32)], 1) > 0


def make_occluder_mask(rng: np.random.Generator, size: np.ndarray) -> np.ndarray:
    """Return a boolean mask of a thin occluder: a pole, or a fence with optional diagonals."""
    width, height = size.tolist()
    mask = np.zeros((height, width), np.uint8)
    spacing = int(rng.integers(35, 200))
    thickness = int(rng.integers(3, 14))
    if rng.random() < 0.5:
        left = int(rng.uniform(0.3, 0.7) * width)
        return cv2.line(mask, (left, 0), (left, height), 1, thickness) > 0
    top = int(rng.uniform(0.3, 0.6) * height)
    has_diagonals = rng.random() < 0.5
    cv2.line(mask, (0, top), (width, top), 1, thickness)
    for left in range(rng.integers(spacing), width, spacing):
        cv2.line(mask, (left, top), (left, height), 1, thickness)
        cv2.line(mask, (left, top), (left + spacing * has_diagonals, height), 1, thickness // 2 + 1)
    return mask > 0
