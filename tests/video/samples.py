"""Sample frames, and a reader that takes a video through everything that a run does with it."""

import json
import pickle

import numpy as np

from streamseg.video import open_video, reopen_video
from tests.helpers.counting_clips import make_counting_frame

CLIP = np.stack([make_counting_frame(t) for t in range(12)])
GRAY = CLIP[..., 1]


def read_frames(source, **options):
    """Open, describe, reopen, split into pickled subclips, and read."""
    video = open_video(source, **options)
    if video.location is not None and video.describe()["source"] == video.location:
        video = reopen_video(json.loads(json.dumps(video.describe())))
    subclips = [pickle.loads(pickle.dumps(video.subclip(t, t + 5))) for t in range(0, video.n_frames, 5)]
    frames = [frame for subclip in subclips for frame in subclip.read()]
    assert all(frame.flags.c_contiguous and frame.dtype == np.uint8 for frame in frames)
    np.testing.assert_array_equal(np.concatenate([subclip.hash_frames() for subclip in subclips]), video.hash_frames())
    np.testing.assert_array_equal(np.concatenate([subclip.timestamps for subclip in subclips]), video.timestamps)
    return np.stack(frames)


def to_rgb(gray):
    return np.repeat(gray[..., np.newaxis], 3, -1)


def to_12_bit(values):
    return np.rint(values * (4095 / 255)).astype(np.uint16)
