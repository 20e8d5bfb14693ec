"""Augmentations of labeled clips."""

from functools import partial

import numpy as np
import pytest

from streamseg.evaluation.ground_truth import open_ground_truth
from streamseg.training.augmentations import PAUSE_FRAME_COUNT, pause_clip, speed_up_clip, zoom_clip
from streamseg.training.clips import Clip
from streamseg.video import open_video
from tests.helpers.results import read_clip


def make_squares_clip(*lefts, kind="objects"):
    """Return a clip of white squares that move right over a black background."""
    truth = np.zeros((12, 360, 640), np.int16)
    for frame in range(len(truth)):
        for left in lefts:
            truth[frame, 150:200, left + 4 * frame : left + 4 * frame + 50] = 1
    return Clip("squares", open_video((truth * 255).astype(np.uint8)), open_ground_truth(truth), kind)


@pytest.mark.parametrize("augment", [speed_up_clip, zoom_clip, partial(zoom_clip, frame_step=4), pause_clip])
def test_augmented_labels_match_objects(augment):
    video, truth = read_clip(augment(make_squares_clip(100)))
    is_bright, is_object = video[..., 0] > 127, truth == 1
    assert (is_bright & is_object).sum() > 0.9 * (is_bright | is_object).sum()


def test_zoom_clip_enlarges_object_or_returns_none():
    assert (read_clip(zoom_clip(make_squares_clip(100)))[1] == 1).mean(axis=(1, 2)).min() > 0.1
    assert [
        zoom_clip(clip)
        for clip in (make_squares_clip(), make_squares_clip(5, 540), make_squares_clip(100, kind="dense"))
    ] == [None] * 3


def test_pause_clip_repeats_one_frame():
    _, truth = read_clip(pause_clip(make_squares_clip(100)))
    assert (truth[1:] == truth[:-1]).all(axis=(1, 2)).sum() == PAUSE_FRAME_COUNT
