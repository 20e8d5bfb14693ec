"""Generated fixed-camera scenes, and the motion source run on arrays."""

from types import SimpleNamespace

import cv2
import numpy as np

from streamseg.tracking.blob_linking import BlobLinker, link_blobs, relabel_blobs
from streamseg.tracking.foreground.background import BackgroundPlan, estimate_background
from streamseg.tracking.foreground.blobs import detect_foreground
from streamseg.tracking.mask_features import compute_key_frame_features

SHAPE = (96, 128)


def make_texture(rng, shape=SHAPE, contrast=14.0):
    noise = cv2.GaussianBlur(rng.normal(size=shape), (0, 0), 2)
    return contrast * (noise / noise.std())[..., None] + rng.uniform(130, 170, 3)


def draw_ellipses(centers, axes=(8, 5), shape=SHAPE):
    """Return a label image with an ellipse at each center (x, y); NaN omits one."""
    labels = np.zeros(shape, np.int32)
    for label, center in enumerate(centers, 1):
        if not np.isnan(center).any():
            cv2.ellipse(labels, np.round(center).astype(int).tolist(), axes, 0, 0, 360, label, cv2.FILLED)
    return labels.view(np.uint32)


def draw_paths(paths, axes=(8, 5), shape=SHAPE):
    return np.stack([draw_ellipses(centers, axes, shape) for centers in np.stack(paths, axis=1)])


def interpolate_path(frame_count, waypoints):
    """Interpolate `{frame: (x, y)}` to (frame_count, 2)."""
    coordinates = np.transpose(list(waypoints.values()))
    return np.stack([np.interp(np.arange(frame_count), list(waypoints), values) for values in coordinates], axis=1)


def render_frames(rng, background, truth, color=(50, 50, 50), gains=1.0):
    frames = np.where(truth[..., None] > 0, np.float32(color), np.float32(background)) * np.float32(gains)
    return np.clip(frames + 2 * rng.standard_normal(frames.shape, np.float32), 0, 255).astype(np.uint8)


def estimate_clip_background(frames):
    indices = range(0, len(frames), -(-len(frames) // 24))
    plan = BackgroundPlan(range(len(frames)), indices)
    return estimate_background(SimpleNamespace(first_frame=0), plan, list(frames[indices]))


def link_frames(frames, blobs):
    features = (
        compute_key_frame_features(None, index, frames[index], labels, False) for index, labels in enumerate(blobs)
    )
    return np.stack(list(map(relabel_blobs, blobs, link_blobs(features, BlobLinker(frames.shape[1:3])), strict=True)))


def track_motion(frames):
    background = estimate_clip_background(frames)
    return link_frames(frames, [detect_foreground(background, frame) for frame in frames])


def compute_iou(mask, other):
    return (mask & other).sum() / (mask | other).sum()


def matches_ground_truth(ids, truth, min_iou=0.8):
    """Test whether `ids` has exactly one id for each object of `truth`, with a 3-D IoU of at least `min_iou`."""
    labels = range(1, truth.max() + 1)
    return ids.max() == truth.max() and all(
        max(compute_iou(ids == object_id, truth == label) for object_id in labels) >= min_iou for label in labels
    )


def compute_pass_rate(run_trial, seed_count=5):
    return np.mean([run_trial(np.random.default_rng(seed)) for seed in range(seed_count)])
