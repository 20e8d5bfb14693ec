"""A red disc that crosses a two-color background and exits the frame, segmented once for all tests of outputs."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import streamseg
from streamseg.video import write_video

FRAME_COUNT = 30
HEIGHT = 80
WIDTH = 120
TIMESTAMPS = np.cumsum([0, *np.tile([0.04, 0.04, 0.1], 10)])[:FRAME_COUNT]
# Only a subclip is segmented, so that tests can check that outputs use the source's frame indices and coordinates.
FIRST_FRAME = 2
LEFT = 6
TOP = 4
SUBCLIP = np.s_[FIRST_FRAME:, TOP : TOP + 72, LEFT : LEFT + 100]
_DIRECTORY = tempfile.TemporaryDirectory(prefix="streamseg-test-")


def get_disc_center(frame_index):
    """Return (x, y) in the source's pixels."""
    return 24 + 4 * frame_index, 36


def make_disc_mask():
    """Return the ground truth, bool (t, y, x)."""
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    centers = map(get_disc_center, range(FRAME_COUNT))
    return np.stack([np.hypot(x - center_x, y - center_y) < 14 for center_x, center_y in centers])


def make_disc_frames():
    """Return the source's frames, uint8 (t, y, x, 3)."""
    frames = np.empty((FRAME_COUNT, HEIGHT, WIDTH, 3))
    frames[:, :60] = (70, 130, 200)
    frames[:, 60:] = (60, 140, 60)
    frames[make_disc_mask()] = (220, 50, 40)
    return (frames + np.random.default_rng(0).normal(0, 5, frames.shape[1:])).astype(np.uint8)


@cache
def get_disc_result():
    """Return the shared segmentation of `SUBCLIP`, which tests must not modify."""
    source = Path(_DIRECTORY.name, "disc.mp4")
    write_video(source, make_disc_frames(), TIMESTAMPS)
    store = source.with_suffix(".zarr")
    return streamseg.segment(source, store, frames=f"{FIRST_FRAME}:", crop=(LEFT, TOP, 100, 72))


def compute_iou(first_mask, second_mask):
    return (first_mask & second_mask).sum() / (first_mask | second_mask).sum()
