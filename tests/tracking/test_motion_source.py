from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from streamseg.errors import InputError
from streamseg.tracking.foreground import background as background_module
from streamseg.tracking.foreground.background import MAX_SAMPLE_COUNT, list_sample_indices, plan_backgrounds
from streamseg.tracking.foreground.blobs import detect_foreground
from tests.helpers.motion_scenes import (
    SHAPE,
    compute_iou,
    compute_pass_rate,
    draw_paths,
    estimate_clip_background,
    interpolate_path,
    link_frames,
    make_texture,
    matches_ground_truth,
    render_frames,
    track_motion,
)


def draw_moving_object(rng, frame_count=30, axes=(8, 5)):
    waypoints = {0: (14, rng.uniform(25, 65)), frame_count - 1: (110, rng.uniform(25, 65))}
    return draw_paths([interpolate_path(frame_count, waypoints)], axes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("contrast", "color", "axes"),
    [(14, (200, 60, 40), (8, 5)), (14, (75, 75, 75), (8, 5)), (0, (60, 60, 60), (14, 4)), (14, (30, 30, 30), (2, 2))],
    ids=["colored", "gray", "elongated_on_uniform_background", "small"],
)
@pytest.mark.parametrize("is_grayscale", [False, True])
def test_motion_finds_one_object(contrast, color, axes, is_grayscale):
    def run_trial(rng):
        truth = draw_moving_object(rng, axes=axes)
        frames = render_frames(rng, make_texture(rng, contrast=contrast), truth, color)
        return matches_ground_truth(track_motion(frames[..., [1, 1, 1]].copy() if is_grayscale else frames), truth)

    assert compute_pass_rate(run_trial) >= 0.8


@pytest.mark.slow
@pytest.mark.parametrize("offset", [(6, 12), (22, 0)], ids=["attached", "detached"])
@pytest.mark.parametrize("shadow_gain", [0.45, 0.75])
def test_motion_excludes_shadows(offset, shadow_gain):
    def run_trial(rng):
        truth = draw_moving_object(rng, axes=(11, 8))
        gains = np.where(np.roll(truth, offset, axis=(1, 2)) > truth, shadow_gain, 1)[..., None]
        return matches_ground_truth(
            track_motion(render_frames(rng, make_texture(rng), truth, (200, 60, 40), gains)), truth
        )

    assert compute_pass_rate(run_trial) >= 0.8


@pytest.mark.slow
@pytest.mark.parametrize("stop", [(0, 48), (6, 54), (12, 59)], ids=["start", "middle", "end"])
def test_background_excludes_object_static_in_most_frames(stop):
    def run_trial(rng):
        position = rng.uniform((55, 30), (70, 60))
        waypoints = dict(sorted({0: (12, 45), 59: (115, 45), stop[0]: position, stop[1]: position}.items()))
        truth = draw_paths([interpolate_path(60, waypoints)])
        return matches_ground_truth(track_motion(render_frames(rng, make_texture(rng), truth)), truth)

    assert compute_pass_rate(run_trial) >= 0.8


@pytest.mark.slow
@pytest.mark.parametrize(
    "gains", [np.linspace(0.5, 1.3, 30), np.repeat([1.0, 0.55], [17, 13])], ids=["gradual", "sudden"]
)
def test_motion_ignores_illumination_change(gains):
    def run_trial(rng):
        truth = draw_moving_object(rng)
        frames = render_frames(rng, make_texture(rng), truth, gains=gains[:, None, None, None])
        return matches_ground_truth(track_motion(frames), truth)

    assert compute_pass_rate(run_trial) >= 0.8


@pytest.mark.slow
def test_motion_ignores_jitter():
    def run_trial(rng):
        truth = draw_moving_object(rng)
        texture = make_texture(rng, (SHAPE[0] + 4, SHAPE[1] + 4), contrast=25)
        views = [texture[y : y + SHAPE[0], x : x + SHAPE[1]] for y, x in rng.integers(0, 5, (len(truth), 2))]
        return matches_ground_truth(track_motion(render_frames(rng, np.stack(views), truth, (200, 30, 30))), truth)

    assert compute_pass_rate(run_trial) >= 0.8


@pytest.mark.slow
def test_large_foreground_is_not_camera_motion():
    def run_trial(rng):
        truth = draw_paths([interpolate_path(30, {0: (-60, 48), 29: (190, 48)})], (44, 70))
        color = make_texture(rng) * (1.2, 0.5, 0.3)
        colors = np.stack([np.roll(color, 9 * index, axis=1) for index in range(30)])
        return matches_ground_truth(track_motion(render_frames(rng, make_texture(rng), truth, colors)), truth)

    assert compute_pass_rate(run_trial) >= 0.8


@pytest.mark.parametrize(
    "offsets", [np.arange(30), 5 * np.arange(30), np.repeat([0, 40], [17, 13])], ids=["slow_pan", "fast_pan", "step"]
)
@pytest.mark.parametrize("seed", range(3))
def test_estimate_background_rejects_moving_camera(offsets, seed):
    texture = make_texture(np.random.default_rng(seed), (96, 300)).astype(np.uint8)
    with pytest.raises(InputError, match=r"^the camera moves within frames 0 to 28.*fixed camera"):
        estimate_clip_background(np.stack([texture[:, x : x + 128] for x in offsets]))


@pytest.mark.slow
def test_detect_foreground_refines_boundary_at_full_size():
    rng = np.random.default_rng(0)
    truth = draw_paths([interpolate_path(12, {0: (50, 100), 11: (450, 290)})], (30, 19), (384, 512))
    frames = render_frames(rng, cv2.resize(make_texture(rng), (512, 384)), truth)
    samples = np.stack([cv2.resize(frame, SHAPE[::-1], interpolation=cv2.INTER_AREA) for frame in frames])
    background = estimate_clip_background(samples)
    labels = np.stack([detect_foreground(background, frame) for frame in frames])
    assert compute_iou(labels > 0, truth > 0) > 0.95


def label_components(truth):
    return [cv2.connectedComponents((labels > 0).view(np.uint8))[1].view(np.uint32) for labels in truth]


def link_ground_truth(truth):
    return link_frames(np.zeros((*truth.shape, 3), np.uint8), label_components(truth))


@pytest.mark.parametrize("contact_frames", [1, 60])
@pytest.mark.slow
def test_identical_objects_keep_ids_after_contact(contact_frames):
    def run_trial(rng):
        angle = rng.uniform(0, 2 * np.pi)
        paths = []
        for side in (0, np.pi):
            radii = {0: 38, 20: 6, 20 + contact_frames: 6, 40 + contact_frames: 38}
            angles = angle + side + np.array([rng.uniform(-0.7, 0.7), 0, 0, rng.uniform(-0.7, 0.7)])
            points = np.array(list(radii.values()))[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1) + (64, 48)
            paths.append(interpolate_path(41 + contact_frames, dict(zip(radii, points, strict=True))))
        truth = draw_paths(paths, (7, 7))
        return matches_ground_truth(link_ground_truth(truth), truth)

    assert compute_pass_rate(run_trial, 20) >= 0.9


@pytest.mark.slow
def test_identical_objects_keep_ids_after_crossing():
    def run_trial(rng):
        offsets = rng.uniform(-25, 25, 2)
        paths = [
            interpolate_path(50, {0: (64 - side * 50, 48 - offset), 49: (64 + side * 50, 48 + offset)})
            for side, offset in zip((1, -1), offsets, strict=True)
        ]
        truth = draw_paths(paths)
        return matches_ground_truth(link_ground_truth(truth), truth)

    assert compute_pass_rate(run_trial, 20) >= 0.9


@pytest.mark.slow
def test_object_keeps_id_through_one_minute_stop():
    truth = draw_paths([interpolate_path(1480, {0: (10, 40), 20: (60, 50), 1460: (60, 50), 1479: (115, 30)})])
    assert np.array_equal(link_ground_truth(truth), truth)


@pytest.mark.slow
def test_link_blobs_merges_fragments_and_discards_noise():
    def run_trial(rng):
        truth = draw_paths([interpolate_path(40, {0: (14, 30), 39: (110, 30)})], (6, 16))
        truth[rng.random(40) < 0.4, rng.integers(20, 38)] = 0
        noisy = truth.copy()
        for index, y, x in rng.integers((0, 60, 0), (40, 90, 120), (15, 3)):
            noisy[index, y : y + 3, x : x + 3] = 1
        return np.array_equal(link_ground_truth(noisy), truth)

    assert compute_pass_rate(run_trial, 20) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_background_plans_do_not_depend_on_volumes(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    frame_count = 30_000
    cuts = np.unique(rng.integers(1, frame_count, seed)).tolist()
    monkeypatch.setattr(
        background_module, "find_shot_cuts", lambda _, start, stop: [cut for cut in cuts if start < cut < stop]
    )
    store = SimpleNamespace(open_array=lambda _: np.arange(frame_count) / 25)
    result = SimpleNamespace(shape=(frame_count, 1, 1), store=store)

    plans = plan_backgrounds(result, 0, frame_count)
    assert [index for plan in plans for index in plan.frames] == list(range(frame_count))
    for plan in plans:
        assert 0 < len(plan.sample_indices) <= MAX_SAMPLE_COUNT
        assert len(set(np.searchsorted(cuts, [*plan.frames, *plan.sample_indices], "right"))) == 1

    volumes = [(start, min(start + 313, frame_count)) for start in range(0, frame_count, 313)]
    assert {plan for volume in volumes for plan in plan_backgrounds(result, *volume)} == set(plans)
    sample_indices = {index for volume in volumes for index in list_sample_indices(result, *volume)}
    assert sample_indices == {index for plan in plans for index in plan.sample_indices}
