"""Reproduce Table 1 of Di, Chang and Chen: how well one segment covers the person in each frame.

usage: python benchmarks/weizmann.py CLIP...

A clip is a directory with `video.*` and one mask per frame in `labels/`. A frame's covering is the maximum IoU of a
segment with its mask. Each method gets its best setting for the clip, as in the paper.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import streamseg
from streamseg.methods.multilayer.graph import make_granularities
from streamseg.superpixels.mean_shift import segment_mean_shift
from streamseg.video import open_video

CLUSTER_COUNTS = range(2, 13)
LAYER_COUNT = 8


def compute_coverings(labels, masks):
    scores = []
    for frame, mask in zip(labels, masks, strict=True):
        areas = np.bincount(frame.ravel())
        intersections = np.bincount(frame.ravel(), mask.ravel())
        if mask.any():
            scores.append(np.max(intersections / (areas + mask.sum() - intersections)))
    return np.array(scores)


def format_best_setting(name, scores):
    setting = max(scores, key=lambda setting: scores[setting].mean())
    return f"{scores[setting].mean():.3f} ± {scores[setting].std():.3f} ({name} = {setting})"


def score_mean_shift(video, masks):
    lab_frames = [cv2.cvtColor(frame, cv2.COLOR_RGB2Lab) for frame in video.read()]
    scores = {}
    for layer, parameters in enumerate(make_granularities(LAYER_COUNT, masks[0].size), start=1):
        scores[layer] = compute_coverings((segment_mean_shift(frame, parameters) for frame in lab_frames), masks)
    return format_best_setting("layer", scores)


def score_multilayer(video, masks, **options):
    results = ((k, streamseg.segment(video, method="multilayer", n_clusters=k, **options)) for k in CLUSTER_COUNTS)
    return format_best_setting("K", {k: compute_coverings(result.labels().compute(), masks) for k, result in results})


def main(clips):
    print("| clip | mean shift, per frame | `--as-published` | default |\n|---|---|---|---|")
    for clip in map(Path, clips):
        video = open_video(next(clip.glob("video.*")))
        masks = [np.asarray(Image.open(path)) > 0 for path in sorted(clip.glob("labels/*.png"))]
        cells = (
            score_mean_shift(video, masks),
            score_multilayer(video, masks, as_published=True),
            score_multilayer(video, masks),
        )
        print(f"| {clip.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
