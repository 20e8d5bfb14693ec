"""Fit the network that ranks the candidate objects around a click.

python benchmarks/fit_clicks.py DATA/train/davis* --foreground DATA/train/sbi* --stills DATA/stills --cache CACHE
"""

import argparse
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from fit_propagation import save_network
from propagation_clips import UNLABELED, generate_arena, load_array_clip, load_training_clips, load_video_clip

from streamseg.tracking.click_candidates import compute_candidate_features
from streamseg.tracking.clicks import Point, PromptFrame

FRAME_COUNTS = {
    "videos": 5,
    "subsampled": 3,
    "close-ups": 4,
    "composites": 2,
    "stills": 1,
    "cells": 1,
    "foreground": 30,
}
ARENA_COUNT = 30
MIN_COMPONENT_AREA = 100
MAX_OBJECT_COUNT = 6  # in each frame


def list_clicks(mask, rng):
    """Return the point of `mask` farthest from its boundary, and a random one at least half as far from it."""
    depths = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]
    y, x = rng.choice(np.argwhere(depths >= depths.max() / 2))
    return [Point(*cv2.minMaxLoc(depths)[3]), Point(int(x), int(y))]


def collect_clicks(clip, frame_count, rng, is_foreground=False):
    """Yield each click's features (candidate, feature) and IoUs. With `is_foreground`, components are objects."""
    for index in np.linspace(0, len(clip.truth) - 1, frame_count).astype(int).tolist():
        frame = PromptFrame(clip.result, index)
        truth = cv2.connectedComponents(clip.truth[index])[1] if is_foreground else clip.truth[index]
        for label in np.setdiff1d(truth, [0, UNLABELED])[:MAX_OBJECT_COUNT]:
            mask = truth == label
            if is_foreground and mask.sum() < MIN_COMPONENT_AREA:
                continue
            counts = frame.count_pixels(mask)
            for point in list_clicks(mask, rng):
                candidates, features = compute_candidate_features(frame, point)
                intersections = candidates @ counts
                yield features.T, intersections / (candidates @ frame.regions.areas + counts.sum() - intersections)


def fit_clicks(clicks):
    """Regress the IoU: each candidate is a positive sample with that weight, and a negative one with the rest."""
    features, ious = (np.concatenate(column) for column in zip(*clicks, strict=True))
    save_network("click", np.r_[features, features], np.repeat([True, False], len(ious)), np.r_[ious, 1 - ious])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", nargs="+", type=Path)
    parser.add_argument("--foreground", nargs="*", type=Path, default=[], help="clips in which all objects share id 1")
    parser.add_argument("--stills", type=Path, required=True, help="directory of labeled images")
    parser.add_argument("--cache", type=Path, required=True, help="directory for segmentations")
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    clicks = []
    for kind, clips in load_training_clips(arguments.clips, arguments.stills, arguments.cache).items():
        for clip in clips:
            clicks += collect_clicks(clip, FRAME_COUNTS[kind], rng)
    for directory in arguments.foreground:
        clicks += collect_clicks(load_video_clip(directory, arguments.cache), FRAME_COUNTS["foreground"], rng, True)
    for seed in range(ARENA_COUNT):
        clip = load_array_clip(f"arena-{seed}", arguments.cache, partial(generate_arena, seed))
        clicks += collect_clicks(clip, 1, rng)
    fit_clicks(clicks)


if __name__ == "__main__":
    main()
