"""Compare the volume precision-recall of `stream` with that of `segment`'s default level.

usage: stream.py CLIPS [DELAY...]

CLIPS is a directory of labeled clips, as for `streamseg train`.
"""

import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image
from scipy.sparse import coo_array

import streamseg

UNLABELED = 255


def compute_volume_f(labels, truth):
    """Return the volume F-measure of Galasso et al. (2013)."""
    is_labeled = truth != UNLABELED
    table = coo_array((np.ones(is_labeled.sum()), (labels[is_labeled], truth[is_labeled]))).toarray()
    segment_sizes = table.sum(axis=0)
    segment_count = np.count_nonzero(segment_sizes)
    precision = (table.max(axis=1).sum() - segment_sizes.max()) / (segment_sizes.sum() - segment_sizes.max())
    recall = (table.max(axis=0).sum() - segment_count) / (segment_sizes.sum() - segment_count)
    return max(0, 2 * precision * recall / (precision + recall))


def score_clip(clip, delays):
    video = next(clip.glob("video.*"))
    truth = np.stack([np.array(Image.open(path)) for path in sorted(clip.glob("labels/*.png"))])
    scores = {"segment": compute_volume_f(streamseg.segment(video).cut()[:], truth)}
    for delay in delays:
        options = {"delay": delay} if delay else {}
        start = time.process_time()
        labels = np.stack(list(streamseg.stream(video, **options)))
        name = f"stream {delay or ''}".strip()
        scores[f"{name}: frames/s"] = len(labels) / (time.process_time() - start)
        scores[name] = compute_volume_f(labels, truth)
    return scores


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    cv2.setNumThreads(1)
    delays = [int(delay) for delay in sys.argv[2:]] or [0]  # 0 stands for the default
    table = pd.DataFrame({clip.name: score_clip(clip, delays) for clip in sorted(Path(sys.argv[1]).iterdir())}).T
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string())
