"""Measure how well prompts select an object, and how much a corrective prompt helps.

usage: selection.py CLIP_DIRECTORY...

Each clip has video.mp4 and labels/00000.png onwards, with one object. A score is the mean IoU over all frames. The
prompts are on the first frame. The correction is one more point, in the largest error of the worst frame.
"""

import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image

import streamseg


def compute_mean_iou(masks, truth):
    unions = (masks | truth).sum(axis=(1, 2))
    return np.mean(np.where(unions > 0, (masks & truth).sum(axis=(1, 2)) / np.maximum(unions, 1), 1))


def find_deepest_point(mask):
    """Return the distance from the boundary and the (x, y) of the pixel that is deepest inside `mask`."""
    distances = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]
    _, depth, _, point = cv2.minMaxLoc(distances)
    return depth, point


def make_correction(masks, truth):
    frame = 1 + int((masks != truth)[1:].sum(axis=(1, 2)).argmax())
    missed_depth, missed_point = find_deepest_point(truth[frame] & ~masks[frame])
    extra_depth, extra_point = find_deepest_point(masks[frame] & ~truth[frame])
    mark = {"points": [missed_point]} if missed_depth >= extra_depth else {"exclude": [extra_point]}
    return {"name": "object", "frame": frame, **mark}


def score_clip(directory):
    labels = np.stack([np.asarray(Image.open(path)) for path in sorted(directory.glob("labels/*.png"))])
    truth = (labels > 0) & (labels < 255)
    result = streamseg.segment(next(directory.glob("video.*")))
    marks = {
        "mask": truth[0],
        "box": cv2.boundingRect(truth[0].view(np.uint8)),
        "points": [find_deepest_point(truth[0])[1]],
    }
    start = time.process_time()
    masks = {name: result.select(frame=0, **{name: mark}).cut()[:] > 0 for name, mark in marks.items()}
    cpu_ms = 1000 * (time.process_time() - start) / (len(marks) * len(truth))
    prompts = [{"name": "object", "frame": 0, "points": marks["points"]}, make_correction(masks["points"], truth)]
    masks["corrected"] = streamseg.track(result, prompts=prompts).cut()[:] > 0
    return {**{name: compute_mean_iou(volume, truth) for name, volume in masks.items()}, "cpu_ms": cpu_ms}


def main(directories):
    table = pd.DataFrame({directory.name: score_clip(directory) for directory in directories}).T
    improved_count = (table["corrected"] > table["points"]).sum()
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string())
    print(f"The correction raises the IoU on {improved_count} of {len(directories)} clips.")


if __name__ == "__main__":
    sys.exit(main([Path(name) for name in sys.argv[1:]]) if len(sys.argv) > 1 else __doc__)
