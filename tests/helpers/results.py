"""Read whole results and training clips into arrays."""

import numpy as np


def read_all_levels(result):
    """Return the labels of every level, (level, t, y, x)."""
    finest = result.cut(level=0)[:]
    return np.stack([result.lookup(level)[finest] for level in range(len(result.region_counts))])


def read_clip(clip):
    """Return the frames (t, y, x, 3) and the ground truth (t, y, x) of a training clip."""
    truth = [clip.read_labels(frame, clip.video.shape[1:]) for frame in range(clip.video.n_frames)]
    return np.array(list(clip.video.read())), np.array(truth)
