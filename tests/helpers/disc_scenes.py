"""Generated scenes of discs, with their true labels."""

import cv2
import numpy as np

import streamseg
from streamseg.tracking.propagation.propagator import KeyFrame, Propagator

RED = (220, 50, 40)
YELLOW = (230, 220, 60)
BACKGROUND_COLOR = (90, 140, 170)


def draw_discs(paths, colors, shape=(90, 200), radius=12, background=BACKGROUND_COLOR):
    """Draw a disc along each of `paths` (t, 2), given as (x, y). Returns the frames and the uint32 labels."""
    truth = np.zeros((len(paths[0]), *shape), np.int32)
    for label, path in enumerate(paths, 1):
        for labels, position in zip(truth, path, strict=True):
            cv2.circle(labels, np.rint(position).astype(int).tolist(), radius, label, -1)
    texture = np.random.default_rng(0).normal(0, 6, (*shape, 3))
    frames = np.array([background, *colors])[truth] + texture
    return frames.clip(0, 255).astype(np.uint8), truth.astype(np.uint32)


def make_path(start, velocity, frame_count):
    return np.add(start, np.outer(np.arange(frame_count), velocity))


def segment_discs(paths, colors, **options):
    frames, truth = draw_discs(paths, colors, **options)
    return streamseg.segment(frames), truth


def propagate_keys(result, key_frames, has_video=True):
    propagator = Propagator(result, key_frames, result.load_video() if has_video else None)
    return np.stack(list(propagator.iter_labels(0, result.shape[0])))


def make_keys(truth, indices):
    return [KeyFrame(index, truth[index]) for index in indices]


def compute_iou(mask, expected):
    return (mask & expected).sum() / (mask | expected).sum()
