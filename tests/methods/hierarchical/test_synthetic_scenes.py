"""Generated scenes with exact truth, each with one difficulty. All are evaluated at the default level.

A trial draws a scene from a seed and returns whether its labels are right. Each has a pass rate over consecutive seeds.
"""

import cv2
import numpy as np
import pytest
from scipy import ndimage

import streamseg
from tests.helpers.motion_scenes import compute_pass_rate, draw_paths, render_frames
from tests.helpers.scenes import (
    COLORS,
    compute_best_iou,
    draw_object,
    find_majority_label,
    make_background,
    make_moving_discs,
    make_texture,
    segment_with_noise,
)

pytestmark = pytest.mark.slow

SEED_COUNT = 8
DARK_GRAY = (30, 30, 35)


def compute_min_iou(rng, video, truth, true_labels):
    labels = segment_with_noise(rng, video)
    return min(compute_best_iou(labels, truth == label) for label in true_labels)


def draw_static_object(video, truth, label, texture, corner):
    draw_object(video, truth, label, texture, [corner] * len(video), is_round=False)


def make_occlusion(rng):
    video, truth = make_background(rng, 60, 120, 240)
    draw_object(video, truth, 2, make_texture(rng, 28, 28, rng.choice(COLORS)), np.linspace((40, 10), (50, 187), 60))
    draw_static_object(video, truth, 3, make_texture(rng, 110, rng.integers(31, 56), (40, 60, 50)), (5, 95))
    return video, truth


def make_touching_objects(rng):
    """Two equal ellipses approach, touch for a few frames and move apart, while both drift."""
    steps = np.arange(60)
    gap = 30 + np.minimum(abs(steps - rng.integers(20, 40)) * rng.uniform(1, 2.5), 50)
    center = np.column_stack([100 + rng.uniform(-0.7, 0.7) * (steps - 30), np.full(60, 60)])
    truth = draw_paths([center + np.outer(gap, (side / 2, 0)) for side in (-1, 1)], (16, 8), (120, 200))
    return render_frames(rng, 200, truth), truth


def make_transient_objects(rng, size, *objects):
    """Draw objects (color, top, x at four keyframes) that enter the frame, pause and leave."""
    video, truth = make_background(rng, 90, 120, 400)
    for label, (color, top, keyframe_positions) in enumerate(objects, 2):
        corners = [(top, left) for left in np.interp(np.arange(90), [0, 25, 65, 89], keyframe_positions)]
        draw_object(video, truth, label, make_texture(rng, *size, color), corners, is_round=False)
    return video[:, :, 80:320], truth[:, :, 80:320]


def check_occluded_object_is_reidentified(rng):
    return compute_min_iou(rng, *make_occlusion(rng), [2]) > 0.8


def check_objects_that_touch_once_stay_separate(rng):
    return compute_min_iou(rng, *make_touching_objects(rng), [1, 2]) > 0.8


def check_crossing_objects_of_equal_color_stay_separate(rng):
    video, truth = make_background(rng, 50, 120, 240)
    color = rng.choice(COLORS)
    top = 30 + rng.integers(17)
    draw_object(video, truth, 2, make_texture(rng, 32, 32, color), np.linspace((30, 20), (30, 180), 50))
    draw_object(video, truth, 3, make_texture(rng, 32, 32, color), np.linspace((top, 180), (top, 20), 50))
    return compute_min_iou(rng, video, truth, [2, 3]) > 0.7


def check_bouncing_object_keeps_its_label(rng):
    video, truth = make_background(rng, 60, 120, 240)
    lefts = np.interp(np.arange(60), [0, 30, 60], [20, 130, 20])
    draw_object(video, truth, 2, make_texture(rng, 32, 32, rng.choice(COLORS)), [(40, left) for left in lefts])
    return compute_min_iou(rng, video, truth, [2]) > 0.9


def check_pausing_object_keeps_its_label(rng):
    video, truth = make_background(rng, 90, 120, 240)
    lefts = np.interp(np.arange(90), [0, 25, 65, 90], [10, 100, 100, 190])
    draw_object(video, truth, 2, make_texture(rng, 50, 30, rng.choice(COLORS)), [(40, left) for left in lefts])
    return compute_min_iou(rng, video, truth, [2]) > 0.9


def check_fast_low_contrast_object_is_kept(rng):
    truth = np.zeros((30, 120, 214), np.uint8)
    background = ndimage.gaussian_filter(rng.normal(0, 28, (120, 214, 3)), (2, 2, 0)) + np.array([90, 120, 160])
    video = np.array([background] * 30, np.uint8)
    corners = [(25, 6 + abs(12 * frame % 380 - 190)) for frame in range(30)]
    draw_object(video, truth, 1, np.full((11, 11, 3), (120, 138, 145), np.uint8), corners)
    labels = segment_with_noise(rng, video)
    return np.mean(labels[truth == 1] != find_majority_label(labels, truth == 0)) > 0.9


def check_parts_with_common_fate_merge(rng):
    parts = [(color, 20 + 24 * part, (10, 185, 185, 360)) for part, color in enumerate(rng.permutation(COLORS)[:3])]
    video, truth = make_transient_objects(rng, (24, 30), *parts)
    return compute_min_iou(rng, video, truth >= 2, [True]) > 0.9


def check_objects_from_opposite_sides_stay_separate(rng):
    first, second = rng.permutation(COLORS)[:2]
    objects = (first, 30, (10, 180, 180, 10)), (second, 30, (370, 200, 200, 370))
    return compute_min_iou(rng, *make_transient_objects(rng, (50, 20), *objects), [2, 3]) > 0.9


def check_exposure_change_preserves_labels(rng):
    gains = rng.choice([np.linspace(1, 0.25, 40), np.repeat([1, 0.6], 20), np.repeat([0.7, 1.1], 20)])
    video, truth = make_moving_discs(rng.integers(1000), frames=40, height=120, width=180, shapes=2, noise=0)
    video = (video * gains[:, None, None, None]).clip(0, 255).astype(np.uint8)
    return compute_min_iou(rng, video, truth, range(4)) > 0.8


def check_static_cells_stay_separate(rng):
    radius = int(rng.integers(4, 8))
    centers = 3 * radius * (np.array(list(np.ndindex(10, 10))) + 1) + rng.uniform(-1, 1, (100, 2))
    truth = draw_paths([[center] * 4 for center in centers], (radius, radius), (33 * radius, 33 * radius))
    labels = segment_with_noise(rng, render_frames(rng, 30, truth, color=rng.uniform(120, 220)))
    return np.mean([compute_best_iou(labels, truth == label) > 0.5 for label in range(1, 101)]) > 0.9


def check_background_is_connected_behind_thin_occluders(rng):
    video, truth = make_background(rng, 20, 120, 240)
    thickness = rng.integers(3, 8)
    for left in range(rng.integers(20, 50), 230, rng.integers(40, 80)):
        draw_static_object(video, truth, 2, make_texture(rng, 120, thickness, DARK_GRAY), (0, left))
    return compute_min_iou(rng, video, truth, [0, 1]) > 0.9


def check_moving_object_is_connected_behind_thin_occluder(rng):
    video, truth = make_background(rng, 20, 120, 240)
    texture = make_texture(rng, 60, 30, rng.choice(COLORS))
    draw_object(video, truth, 2, texture, np.linspace((20, 40), (20, 120), 20), is_round=False)
    draw_static_object(video, truth, 3, make_texture(rng, 4, 240, DARK_GRAY), (50, 0))
    return compute_min_iou(rng, video, truth, [2]) > 0.9


def check_similar_objects_on_thin_background_stay_separate(rng):
    video = np.array([make_texture(rng, 112, 224, DARK_GRAY)] * 20)
    truth = np.zeros(video.shape[:3], np.uint8)
    color = rng.choice(COLORS)
    for label, (row, column) in enumerate(np.ndindex(2, 3), 1):
        draw_static_object(video, truth, label, make_texture(rng, 44, 64, color), (8 + 52 * row, 8 + 72 * column))
    return compute_min_iou(rng, video, truth, range(1, 7)) > 0.8


MIN_PASS_RATES = {
    check_occluded_object_is_reidentified: 0.75,
    check_objects_that_touch_once_stay_separate: 0.75,
    check_crossing_objects_of_equal_color_stay_separate: 0.75,
    check_bouncing_object_keeps_its_label: 0.75,
    check_pausing_object_keeps_its_label: 0.75,
    check_fast_low_contrast_object_is_kept: 0.75,
    check_parts_with_common_fate_merge: 0.75,
    check_objects_from_opposite_sides_stay_separate: 0.75,
    check_exposure_change_preserves_labels: 0.75,
    check_static_cells_stay_separate: 0.75,
    check_background_is_connected_behind_thin_occluders: 0.75,
    check_moving_object_is_connected_behind_thin_occluder: 0.35,
    check_similar_objects_on_thin_background_stay_separate: 0.75,
}


@pytest.mark.parametrize("check_scene", MIN_PASS_RATES)
def test_scene_pass_rate(check_scene):
    assert compute_pass_rate(check_scene, SEED_COUNT) >= MIN_PASS_RATES[check_scene]


def test_1080p_boundaries_are_exact_and_small_object_is_kept():
    rng = np.random.default_rng(0)
    video, truth = make_background(rng, 20, 1080, 1920)
    draw_object(video, truth, 2, make_texture(rng, 300, 360, COLORS[1]), np.linspace((500, 300), (560, 470), 20))
    draw_object(video, truth, 3, make_texture(rng, 24, 24, COLORS[0]), np.linspace((200, 1300), (240, 1410), 20))
    labels = segment_with_noise(rng, video)
    assert compute_best_iou(labels, truth == 3) > 0.7
    true, actual = (
        cv2.morphologyEx(ids[10].astype(np.uint16), cv2.MORPH_GRADIENT, np.ones((2, 2))) > 0 for ids in (truth, labels)
    )
    assert np.mean(ndimage.distance_transform_edt(~actual)[true] <= 2) > 0.9
    assert np.mean(ndimage.distance_transform_edt(~true)[actual] <= 2) > 0.9


@pytest.mark.parametrize("make_scene", [make_occlusion, make_touching_objects])
@pytest.mark.parametrize("volume_frames", [8, 37])
def test_candidate_edges_and_deferred_merges_respect_shot_cuts_for_any_volume_size(make_scene, volume_frames):
    shot, _ = make_scene(np.random.default_rng(0))
    video = np.concatenate([shot, 255 - make_occlusion(np.random.default_rng(1))[0][:, ::-1, : shot.shape[2]]])
    whole, split = (streamseg.segment(video, volume_frames=frames) for frames in (len(video), volume_frames))
    assert whole.region_counts == split.region_counts
    labels = whole.cut()[:]
    np.testing.assert_array_equal(labels, split.cut()[:])
    assert labels[: len(shot)].max() < labels[len(shot) :].min()
