"""Seeded, generated videos with exact truth."""

import cv2
import numpy as np

import streamseg

COLORS = np.array([(210, 50, 40), (40, 80, 210), (235, 215, 60), (50, 180, 80), (190, 70, 200)])


def make_texture(rng, height, width, color, grain=14):
    noise = cv2.GaussianBlur(rng.normal(size=(height, width)), (0, 0), 1.2)
    return (np.asarray(color) + grain * (noise / (noise.std() or 1))[..., None]).clip(0, 255).astype(np.uint8)


def make_moving_discs(seed, frames=40, height=64, width=96, shapes=3, pan=0, noise=2):
    """Return (video, truth) of bouncing discs. The truth labels are 0 for the wall, 1 for the floor, then the discs."""
    rng = np.random.default_rng(seed)
    horizon, radius = 2 * height // 3, max(1, height // 7)
    wall, floor = (make_texture(rng, height, width, color, 8) for color in ((185, 185, 175), (95, 70, 50)))
    background = np.concatenate([wall[:horizon], floor[horizon:]])
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    disc = x**2 + y**2 <= radius**2
    textures = [make_texture(rng, *disc.shape, color) for color in rng.permutation(COLORS)[:shapes]]
    max_corner = np.array([height, width]) - len(disc)
    starts, speeds = rng.uniform(0, max_corner, (shapes, 2)), rng.uniform(-2, 2, (shapes, 2))
    video, truth = np.empty((frames, height, width, 3), np.uint8), np.zeros((frames, height, width), np.uint8)
    truth[:, horizon:] = 1
    for frame in range(frames):
        video[frame] = np.roll(background, pan * frame, axis=1)
        corners = abs((starts + frame * speeds + max_corner) % (2 * max_corner) - max_corner).round().astype(int)
        for shape, ((top, left), texture) in enumerate(zip(corners, textures, strict=True)):
            window = np.s_[frame, top : top + len(disc), left : left + len(disc)]
            video[window][disc], truth[window][disc] = texture[disc], 2 + shape
        video[frame] = (video[frame] + rng.normal(0, noise, (height, width, 3))).clip(0, 255)
    return video, truth


def make_static_video(seed, frames=40, height=48, width=64):
    """Return a video whose frames are all equal."""
    return np.repeat(make_moving_discs(seed, 1, height, width)[0], frames, axis=0)


def compute_best_iou(labels, mask):
    """Return the highest intersection over union of any label with `mask`."""
    sizes = np.bincount(labels.ravel())
    intersection = np.bincount(labels[mask], minlength=len(sizes))
    return (intersection / (sizes + mask.sum() - intersection)).max()


def make_background(rng, frames, height, width):
    """Return a static (video, truth) with a wall (label 0) and a floor (label 1)."""
    background, truth = make_moving_discs(rng.integers(1000), 1, height, width, shapes=0, noise=0)
    return np.repeat(background, frames, axis=0), np.repeat(truth, frames, axis=0)


def draw_object(video, truth, label, texture, corners, is_round=True):
    """Draw an object into `video` and `truth`. `corners` holds its top left corner (y, x) in each frame."""
    y, x = np.mgrid[-1 : 1 : texture.shape[0] * 1j, -1 : 1 : texture.shape[1] * 1j]
    shape = (x**2 + y**2 <= 1) | (not is_round)
    for frame, (top, left) in enumerate(np.round(corners).astype(int)):
        window = np.s_[frame, top : top + texture.shape[0], left : left + texture.shape[1]]
        video[window][shape], truth[window][shape] = texture[shape], label


def segment_with_noise(rng, video):
    grain = rng.integers(0, 4, (*video.shape[:3], 1), np.uint8)
    return np.asarray(streamseg.segment(np.minimum(video, 251) + grain).labels())


def find_majority_label(labels, mask):
    return np.bincount(labels[mask]).argmax()
