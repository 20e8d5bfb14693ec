"""The temporal filter that removes flicker from labels."""

import numpy as np
import pytest

from streamseg.postprocessing.labels import Superpixels
from streamseg.postprocessing.region_properties import sum_flow
from streamseg.postprocessing.temporal_filter import TEMPORAL_RADIUS, FrameLabels, filter_labels_temporally

GRAY_LEVELS = np.array([100, 120, 100])  # of the left region, the right region, and a patch in the left region


def make_frame(frame, speed, labels=(0, 1, 0), gray_levels=GRAY_LEVELS):
    """Return the labels and the image of a frame whose three superpixels move horizontally at `speed`."""
    superpixels = np.zeros((40, 120), np.uint32)
    superpixels[:, 60 + speed * frame :] = 1
    superpixels[12:24, 48 + speed * frame : 60 + speed * frame] = 2
    labels = np.array(labels)
    flows = sum_flow(superpixels, np.full((40, 120, 2), (speed, 0), np.float32))
    colors = np.repeat(gray_levels, 3).reshape(3, 3).astype(np.uint8)
    return FrameLabels.from_superpixels(Superpixels(superpixels, flows, colors), labels, labels), colors[superpixels]


def get_filtered_patch_labels(frames, middle):
    frame_labels = [labels for labels, _ in frames]
    before, after = frame_labels[:middle][::-1][:TEMPORAL_RADIUS], frame_labels[middle + 1 :][:TEMPORAL_RADIUS]
    labels, _ = filter_labels_temporally(*frames[middle], before, after)
    superpixels = frame_labels[middle].superpixels
    np.testing.assert_array_equal(labels[superpixels < 2], frame_labels[middle].make_label_image()[superpixels < 2])
    return np.unique(labels[superpixels == 2]).tolist()


@pytest.mark.parametrize("speed", [0, 5, -5])
@pytest.mark.parametrize(("length", "label"), [(1, 0), (2, 0), (4, 0), (5, 1)])
def test_label_change_of_up_to_four_frames_is_reverted(length, label, speed):
    frames = [make_frame(frame, speed, (0, 1, 0 <= frame < length)) for frame in range(-5, 10)]
    assert [get_filtered_patch_labels(frames, 5 + frame) for frame in range(length)] == [[label]] * length


def test_label_change_with_color_change_is_kept():
    frames = [make_frame(frame, 0) for frame in range(9)]
    frames[4] = make_frame(4, 0, (0, 1, 1), gray_levels=(100, 120, 106))
    assert get_filtered_patch_labels(frames, 4) == [1]


@pytest.mark.parametrize("patches", [[7, 7, 7, 7, 2, 3, 4, 5, 6], [6, 5, 4, 3, 2, 7, 7, 7, 7]])
def test_votes_from_one_direction_change_nothing(patches):
    assert get_filtered_patch_labels([make_frame(0, 0, (0, 1, patch)) for patch in patches], 4) == [2]


@pytest.mark.parametrize("seed", range(30))
def test_no_label_starts_early_for_any_size_and_flow(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 30, 2)
    speed = rng.choice([0.5, 5, 500])

    def make_frame_labels(frame):
        superpixels = np.unique(rng.integers(0, 6, shape), return_inverse=True)[1].astype(np.uint32)
        flows = sum_flow(superpixels, rng.normal(0, speed, (*shape, 2)).astype(np.float32))
        labels = np.arange(len(flows))
        colors = np.zeros((len(flows), 3), np.uint8)
        return FrameLabels.from_superpixels(Superpixels(superpixels, flows, colors), 10 * frame + labels, labels % 2)

    frame_labels = [make_frame_labels(frame) for frame in range(9)]
    labels, _ = filter_labels_temporally(
        frame_labels[4], np.zeros((*shape, 3), np.uint8), frame_labels[3::-1], frame_labels[5:]
    )
    assert labels.max() < 50
    assert min(shape) < 12 or speed > 5 or labels.min() < 40
