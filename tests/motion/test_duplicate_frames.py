"""Videos in which consecutive frames contain the same image."""

import numpy as np
import pytest

import streamseg
from streamseg.features.pixel_features import MOTION_UNIT, compute_feature_maps
from streamseg.motion.duplicate_frames import MAX_DUPLICATES, FramePair
from streamseg.motion.half_resolution import iter_half_resolution_frames
from tests.helpers.scenes import compute_best_iou, draw_object, make_moving_discs, make_texture, segment_with_noise


def compute_velocity_maps(video):
    return np.array([compute_feature_maps(frame).coarse[..., :2] for frame in iter_half_resolution_frames(video)])


def make_camouflaged_clip(frames):
    """Return a video and masks of an object with the background's texture, moving 4 pixels per frame."""
    rng = np.random.default_rng(0)
    truth = np.zeros((frames, 120, 240), np.uint8)
    background, texture = (make_texture(rng, *size, (120, 130, 90), 30) for size in ((120, 240), (60, 60)))
    video = np.array([background] * frames)
    draw_object(video, truth, 1, texture, [(30, 40 + 4 * frame) for frame in range(frames)])
    return video, truth > 0


@pytest.mark.parametrize("repeat_counts", [[1, 1, 2, 1, 1], [2, 3, 2, 3, 2], [3] * 5, [MAX_DUPLICATES + 1] * 5])
def test_duplicates_keep_motion_despite_coding_noise(repeat_counts):
    video, masks = (frames.repeat(repeat_counts, axis=0) for frames in make_camouflaged_clip(5))
    video += np.random.default_rng(0).integers(0, 3, video.shape, np.uint8) * (video < 250)
    pairs = zip(compute_velocity_maps(video), masks[:, ::2, ::2], strict=True)
    speeds = [np.median(maps[mask, 0]) / MOTION_UNIT for maps, mask in pairs]
    np.testing.assert_allclose(speeds[repeat_counts[0] - 1 : -1], 4, atol=0.5)


def test_timestamp_overlay_does_not_hide_duplicates():
    video = make_camouflaged_clip(4)[0].repeat(2, axis=0)
    video[:, 2:8, 2:12] = np.arange(8)[:, None, None, None] % 2 * 255
    assert [frame.is_duplicated for frame in iter_half_resolution_frames(video)] == [False, False, *[True, False] * 3]


@pytest.mark.parametrize(
    ("reference", "other", "expected"),
    [
        ((40, 100), (3, 100), True),
        ((40, 100), (20, 100), False),
        ((20, 100), (1, 100), False),
        ((99, 100), (99, 5), False),
    ],
)
def test_duplicate_requires_low_energy_and_few_changed_pixels(reference, other, expected):
    def make_pair(difference, rows):
        before, after = np.zeros((2, 100, 100), np.uint8)
        after[:rows] = difference
        return FramePair.from_images(before, after, before, after)

    assert make_pair(*other).is_duplicate(make_pair(*reference)) == expected


def test_static_scene_has_no_motion_after_one_frame():
    speeds = abs(compute_velocity_maps(make_camouflaged_clip(4)[0].repeat([1, 1, 1, 5], axis=0))).max(axis=(1, 2, 3))
    assert speeds[:4].all()
    assert not speeds[4:].any()


def test_duplicates_take_no_motion_across_shot_cut():
    video = make_moving_discs(1, frames=3, height=120, width=180, noise=0)[0]
    maps = compute_velocity_maps(np.concatenate([video, 255 - video[[0, 0, 0], ::-1]]))
    assert maps[2].any()
    assert not maps[3:].any()


@pytest.mark.parametrize("repeat_counts", [2, 3])
@pytest.mark.slow
def test_segment_finds_camouflaged_object_despite_duplicates(repeat_counts):
    video, masks = (frames.repeat(repeat_counts, axis=0) for frames in make_camouflaged_clip(16))
    assert compute_best_iou(segment_with_noise(np.random.default_rng(0), video), masks) > 0.7


@pytest.mark.parametrize("volume_frames", [1, 5, 11])
@pytest.mark.slow
def test_labels_do_not_depend_on_volume_length(volume_frames):
    video = make_moving_discs(2, frames=9, pan=2)[0].repeat([3, 1, 6, 6, 8, 1, 4, 5, 2], axis=0)
    expected, result = (streamseg.segment(video, volume_frames=frames) for frames in (len(video), volume_frames))
    assert expected.region_counts == result.region_counts
    np.testing.assert_array_equal(expected.cut(level=0)[:], result.cut(level=0)[:])
