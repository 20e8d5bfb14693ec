"""The clips on which the propagation networks are fitted: labeled videos, and scenes generated from them."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter1d

import streamseg
from streamseg.video import open_video

UNLABELED = 255
SUBSAMPLING = 5  # imitates fast motion and low frame rates
COMPOSITE_COUNT = 14
STILL_COUNT = 70
SCENE_SIZE = (427, 240)


class Clip(NamedTuple):
    name: str
    result: streamseg.Result
    video: object
    truth: np.ndarray  # uint8 (t, y, x)
    key_interval: int


def read_frames(directory, step=1):
    video = open_video(next(directory.glob("video.*")))
    return np.stack([frame for index, frame in enumerate(video.read()) if index % step == 0])


def read_truth(directory, step=1):
    return np.stack([np.asarray(Image.open(path)) for path in sorted(directory.glob("labels/*.png"))[::step]])


def generate_cells(seed):
    """Generate frames and labels of small, similar ellipses on random walks."""
    rng = np.random.default_rng(seed)
    shape = (360, 640) if seed % 2 else (200, 260)
    count = 24
    positions = rng.uniform(0, 1, (count, 2)) * shape[::-1]
    velocities = rng.normal(0, 1 + seed % 3, (count, 2))
    radii = rng.integers(3, 12, (count, 2))
    truth = np.zeros((16, *shape), np.uint8)
    for labels in truth:
        velocities += rng.normal(0, 0.5, (count, 2))
        positions += velocities
        for label, (position, radius) in enumerate(zip(positions, radii, strict=True), 1):
            cv2.ellipse(labels, position.astype(int).tolist(), radius.tolist(), 15 * label, 0, 360, label, -1)
    background, foreground = rng.permutation([60, rng.uniform(100, 220)])
    grays = np.r_[background, rng.normal(foreground, 4, count)].astype(np.float32)
    frames = np.stack([cv2.GaussianBlur(grays[labels], (0, 0), 0.6) for labels in truth])
    frames = (frames + rng.normal(0, 2 + 2 * (seed % 3), frames.shape)).clip(0, 255).astype(np.uint8)
    return np.repeat(frames[..., np.newaxis], 3, axis=3), truth


def generate_arena(seed):
    """Generate a few small ellipses on a large background that is flat or has a smooth texture."""
    rng = np.random.default_rng(seed)
    height = int(rng.choice([240, 480, 720]))
    shape = (height, height * 16 // 9)
    count = int(rng.integers(1, 7))
    positions = rng.uniform(0.1, 0.9, (count, 2)) * shape[::-1]
    velocities = rng.normal(0, rng.uniform(0, 3), (count, 2))
    radii = np.exp(rng.uniform(1.2, 3, (count, 1)) + rng.uniform(0, 0.7, (count, 2))).astype(int)
    truth = np.zeros((6, *shape), np.uint8)
    for time, labels in enumerate(truth):
        for label, (position, radius) in enumerate(zip(positions + time * velocities, radii, strict=True), 1):
            cv2.ellipse(labels, position.astype(int).tolist(), radius.tolist(), 40 * label, 0, 360, label, -1)
    background, foreground = rng.permutation([rng.uniform(20, 90, 3), rng.uniform(130, 230, 3)])
    texture = cv2.resize(rng.normal(0, 8 * (seed % 3), (9, 16, 3)), shape[::-1], interpolation=cv2.INTER_CUBIC)
    frames = np.where(truth[..., np.newaxis], np.float32(foreground), np.float32(background + texture))
    frames += rng.uniform(0, 5) * rng.standard_normal((*truth.shape, 1), np.float32)
    return frames.clip(0, 255).astype(np.uint8), truth


def generate_composite(seed, sources):
    """Composite moving copies of one clip's object over another clip of `sources`, with occlusions and exits."""
    rng = np.random.default_rng(seed)
    size = SCENE_SIZE
    background = sources[rng.integers(len(sources))]
    sprite = sources[seed % len(sources)]
    length = min(len(background.truth), len(sprite.truth))
    images = [cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in background.video.read(0, length)]
    frames = np.stack(images)
    truth = np.stack([cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT) for labels in background.truth])
    truth = truth[:length]
    sprite_frames = list(sprite.video.read())
    for label in range(10, 13):
        offset = rng.integers(len(sprite_frames))
        scale = rng.uniform(40, 130) / np.sqrt(np.mean(sprite.truth > 0) * sprite.truth[0].size)
        middle = rng.uniform(0.2, 0.8, 2) * size
        velocity = rng.normal(0, (16, 5))
        mirror = rng.choice([-1, 1])
        for index in range(length):
            source = abs((offset + index) % (2 * len(sprite_frames) - 2) - len(sprite_frames) + 1)
            mask = (sprite.truth[source] > 0).astype(np.float32)
            if not mask.any():
                continue
            linear = np.diag([mirror * scale, scale])
            shift = middle + velocity * (index - length / 2) - linear @ np.argwhere(mask).mean(axis=0)[::-1]
            transform = np.column_stack([linear, shift])
            alpha = cv2.GaussianBlur(cv2.warpAffine(mask, transform, size), (0, 0), 0.6)[..., np.newaxis]
            frames[index] = frames[index] * (1 - alpha) + cv2.warpAffine(sprite_frames[source], transform, size) * alpha
            truth[index][alpha[..., 0] > 0.5] = label
    return frames, truth


def generate_close_up(clip):
    """Crop `clip` around its objects, with a window that follows them smoothly."""
    points = [np.argwhere(labels[::4, ::4] > 0)[:, ::-1] * 4 for labels in clip.truth]
    length = next((index for index, cells in enumerate(points) if not len(cells)), len(points))
    centers = gaussian_filter1d([cells.mean(axis=0) for cells in points[:length]], 1.0, axis=0)
    extent = np.median([np.ptp(cells, axis=0) for cells in points[:length]], axis=0)
    scale = np.clip(0.9 * min(SCENE_SIZE / extent), 0.6, 2)
    transforms = [np.column_stack([scale * np.eye(2), np.divide(SCENE_SIZE, 2) - scale * center]) for center in centers]
    return tuple(
        np.stack([warp_image(image, transform) for image, transform in zip(images, transforms, strict=False)])
        for images in (clip.video.read(), clip.truth)
    )


def generate_animated_still(path):
    """Move the compact segments of a labeled image slightly against a panning background, with smooth deformation."""
    rng = np.random.default_rng(list(path.stem.encode()))
    image = np.asarray(Image.open(path.with_suffix(".jpg")).convert("RGB"))
    segments = np.asarray(Image.open(path))
    labels = np.zeros_like(segments)
    for label in np.setdiff1d(segments, [0, UNLABELED]):
        mask = (segments == label).view(np.uint8)
        area = mask.sum()
        border = mask[0].sum() + mask[:, 0].sum() + mask[:, -1].sum()
        is_solid = area > 0.55 * cv2.contourArea(cv2.convexHull(cv2.findNonZero(mask)))
        if 0.008 < area / mask.size < 0.6 and border < 0.5 * np.sqrt(area) and is_solid:
            labels[mask > 0] = label
    velocities = rng.normal(0, rng.uniform(0.3, 3), (256, 2)) + rng.normal(0, 2, 2)
    frames = []
    truth = []
    for time in range(-4, 4):
        transforms = [np.column_stack([np.eye(2), velocity * time]) for velocity in velocities]
        frame = warp_image(image, transforms[0], labels.shape[::-1])
        frame_labels = np.zeros_like(labels)
        for label in np.setdiff1d(labels, [0]):
            mask = warp_image(labels, transforms[label], labels.shape[::-1]) == label
            frame[mask] = warp_image(image, transforms[label], labels.shape[::-1])[mask]
            frame_labels[mask] = label
        flow = cv2.resize(
            rng.normal(0, 2, (6, 6, 2)).astype(np.float32), labels.shape[::-1], interpolation=cv2.INTER_CUBIC
        )
        for images, layer, interpolation in (
            (frames, frame, cv2.INTER_LINEAR),
            (truth, frame_labels, cv2.INTER_NEAREST),
        ):
            images.append(
                cv2.remap(layer, flow, None, interpolation | cv2.WARP_RELATIVE_MAP, borderMode=cv2.BORDER_REFLECT)
            )
    return np.stack(frames), np.stack(truth)


def warp_image(image, transform, size=SCENE_SIZE):
    interpolation = cv2.INTER_LINEAR if image.ndim == 3 else cv2.INTER_NEAREST
    return cv2.warpAffine(image, transform, size, flags=interpolation, borderMode=cv2.BORDER_REPLICATE)


def load_array_clip(name, cache, generate, key_interval=6):
    """Segment the frames that `generate` returns with their labels. Both are kept in the directory `cache`."""
    paths = [cache / f"{name}.npy", cache / f"{name}-truth.npy"]
    if not all(path.exists() for path in paths):
        for path, array in zip(paths, generate(), strict=True):
            np.save(path, array)
    frames, truth = (np.asarray(np.load(path, mmap_mode="r")) for path in paths)
    store = cache / f"{name}.zarr"
    result = streamseg.open(store) if store.exists() else streamseg.segment(frames, store)
    return Clip(name, result, open_video(frames), truth, key_interval)


def load_video_clip(directory: Path, cache: Path, key_interval=24):
    result = streamseg.segment(next(directory.glob("video.*")), cache / f"{directory.name}.zarr")
    path = cache / f"{directory.name}-truth.npy"
    if not path.exists():
        np.save(path, read_truth(directory))
    return Clip(directory.name, result, result.load_video(), np.asarray(np.load(path, mmap_mode="r")), key_interval)


def load_training_clips(directories, stills, cache):
    """Return the clips by kind: as they are, subsampled in time, cropped, composited, animated and generated."""
    subsampled = [
        load_array_clip(
            f"{directory.name}-s{SUBSAMPLING}",
            cache,
            lambda directory=directory: (read_frames(directory, SUBSAMPLING), read_truth(directory, SUBSAMPLING)),
        )
        for directory in directories
    ]
    animated = [
        load_array_clip(f"{path.stem}-animated", cache, lambda path=path: generate_animated_still(path))
        for path in sorted(stills.glob("coco-*.png"))[:STILL_COUNT]
    ]
    return {
        "stills": [clip for clip in animated if clip.truth.any()],
        "close-ups": [
            load_array_clip(f"{clip.name}-close-up", cache, lambda clip=clip: generate_close_up(clip))
            for clip in subsampled
        ],
        "videos": [load_video_clip(directory, cache) for directory in directories],
        "subsampled": subsampled,
        "composites": [
            load_array_clip(f"composite-{seed}", cache, lambda seed=seed: generate_composite(seed, subsampled))
            for seed in range(COMPOSITE_COUNT)
        ],
        "cells": [load_array_clip(f"cells-{seed}", cache, lambda seed=seed: generate_cells(seed)) for seed in range(4)],
    }
