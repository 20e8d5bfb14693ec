import numpy as np
import pytest

import streamseg
from streamseg.tracking.linking import MAX_MISSED_FRAMES, Tracker, link_masks
from streamseg.tracking.mask_features import compute_key_frame_features, compute_region_affinity
from streamseg.tracking.shots import find_shot_cuts, find_shot_span, is_same_shot
from tests.helpers.motion_scenes import (
    SHAPE,
    compute_pass_rate,
    draw_ellipses,
    draw_paths,
    interpolate_path,
    make_texture,
)

RED = (200, 40, 40)
BLUE = (40, 60, 200)


def link_shuffled_labels(rng, truth, interval=1, colors=None, classes=None, cut_index=None):
    """Link label images whose labels are shuffled. Return the set of (true label, object id) pairs."""
    count = int(truth.max())
    palette = np.array([(0, 0, 0), *(colors or [RED] * count)], np.uint8)
    permutations = [np.uint32([0, *rng.permutation(count) + 1]) for _ in truth]
    features = []
    for index, (labels, permutation) in enumerate(zip(truth, permutations, strict=True)):
        class_indices = None if classes is None else np.array(classes)[np.argsort(permutation[1:])]
        frame = palette[labels]
        follows_cut = index == cut_index
        features.append(
            compute_key_frame_features(None, index * interval, frame, permutation[labels], follows_cut, class_indices)
        )
    pairs = set()
    lookups = link_masks(features, Tracker(truth.shape[1:]))
    for labels, permutation, lookup in zip(truth, permutations, lookups, strict=True):
        present = np.flatnonzero(np.bincount(labels.ravel()))[1:]
        ids = lookup[permutation[present]]
        assert lookup[0] == 0
        assert len(set(ids) - {0}) == len(present)
        pairs |= set(zip(present.tolist(), ids.tolist(), strict=True))
    return pairs


def is_bijection(pairs):
    return len(pairs) == len({label for label, _ in pairs}) == len({object_id for _, object_id in pairs})


@pytest.mark.slow
@pytest.mark.parametrize(("speed", "diffusion", "drift"), [(0, 2.5, 0), (3, 0.5, 0), (0, 1.5, 7)])
def test_link_masks_tracks_500_cells(speed, diffusion, drift):
    def run_trial(rng):
        positions = np.mgrid[:25, :20].reshape(2, -1).T * 28.0 + 30 + rng.uniform(-4, 4, (500, 2))
        velocities = rng.uniform(-speed, speed, (500, 2)) + np.array([drift, 0])
        paths = positions + np.cumsum(velocities + rng.normal(0, diffusion, (4, 500, 2)), axis=0)
        truth = np.stack([draw_ellipses(centers, (4, 4), (600, 780)) for centers in paths])
        return is_bijection(link_shuffled_labels(rng, truth, interval=5))

    assert compute_pass_rate(run_trial) >= 0.8


@pytest.mark.parametrize("cue", [{"colors": [RED, BLUE]}, {"classes": [3, 7]}], ids=["color", "class"])
def test_link_masks_tracks_objects_that_swap_positions(cue):
    def run_trial(rng):
        centers = rng.uniform(-5, 5, (2, 2)) + np.array([(50, 48), (78, 48)])
        truth = np.stack([draw_ellipses(centers), draw_ellipses(centers[::-1])])
        return is_bijection(link_shuffled_labels(rng, truth, interval=24, **cue))

    assert compute_pass_rate(run_trial, 20) >= 0.9


@pytest.mark.parametrize("interval", [1, 5, 24])
@pytest.mark.slow
def test_link_masks_restores_id_after_missed_detections(interval):
    def run_trial(rng):
        paths = [interpolate_path(12, {0: (15, y), 11: (110, y + rng.uniform(-8, 8))}) for y in (25, 70)]
        first = rng.integers(2, 7)
        paths[0][first : first + 3] = np.nan
        return is_bijection(link_shuffled_labels(rng, draw_paths(paths), interval))

    assert compute_pass_rate(run_trial, 20) >= 0.9


@pytest.mark.parametrize("interval", [1, 5, 24])
@pytest.mark.slow
def test_link_masks_does_not_reuse_id_after_frame_exit(interval):
    def run_trial(rng):
        step = rng.uniform(10, 25)
        x = step * np.arange(30) - rng.uniform(0, step)
        paths = [np.stack([x - delay, np.full(30, 48)], axis=1) for delay in (0, rng.uniform(125, 190))]
        return is_bijection(link_shuffled_labels(rng, draw_paths(paths), interval))

    assert compute_pass_rate(run_trial, 20) >= 0.9


def test_link_masks_assigns_new_id_to_different_color():
    labels = draw_ellipses([(60, 50)])
    assert link_shuffled_labels(np.random.default_rng(0), np.stack([labels, 2 * labels]), 24, [RED, BLUE]) == {
        (1, 1),
        (2, 2),
    }


def test_ids_do_not_cross_shot_cut():
    truth = np.stack([draw_ellipses([(60, 50)])] * 4)
    assert link_shuffled_labels(np.random.default_rng(0), truth) == {(1, 1)}
    assert link_shuffled_labels(np.random.default_rng(0), truth, cut_index=2) == {(1, 1), (1, 2)}


def test_tracker_state_is_bounded():
    rng = np.random.default_rng(0)
    tracker = Tracker(SHAPE)
    for index in range(3 * MAX_MISSED_FRAMES):
        labels = draw_ellipses([rng.uniform(10, 85, 2)])
        key_frame = compute_key_frame_features(None, index, np.zeros((*SHAPE, 3), np.uint8), labels, False)
        tracker.advance_to(key_frame)
        tracker.update_tracks(key_frame.masks, np.array([-1]))
    assert len(tracker.tracks) <= MAX_MISSED_FRAMES + 2


def test_compute_key_frame_features_matches_numpy():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 4, (6, 8)).astype(np.uint32).repeat(3, axis=0).repeat(5, axis=1)
    masks = compute_key_frame_features(None, 0, rng.integers(0, 256, (*labels.shape, 3), np.uint8), labels, False).masks
    assert len(masks) == 3
    for label, mask in enumerate(masks, 1):
        points = np.argwhere(labels == label)[:, ::-1]
        assert mask["area"] == len(points)
        assert mask["centroid"] == pytest.approx(points.mean(axis=0))
        assert mask["covariance"] == pytest.approx(np.cov(points.T, bias=True) + np.eye(2) / 12)
        assert mask["box"].tolist() == [*points.min(axis=0), *points.max(axis=0) + 1]
        assert mask["histogram"].sum() == pytest.approx(1)
        assert (labels[tuple(mask["points"].astype(int).T[::-1])] == label).all()


@pytest.fixture(scope="module")
def three_shots():
    """Two discs move through shots of 10 frames. The first and last shots have the same background."""
    rng = np.random.default_rng(0)
    truth = draw_paths([interpolate_path(30, {0: (20, y), 29: (100, y)}) for y in (25, 70)], (12, 12))
    backgrounds = np.stack([make_texture(rng), make_texture(rng) * (0.2, 0.5, 0.3)])[np.repeat([0, 1, 0], 10)]
    colors = np.array([RED, BLUE, RED]).repeat(10, axis=0)[:, None, None]
    return np.where(truth[..., None] > 0, colors, backgrounds).astype(np.uint8), truth


@pytest.mark.slow
@pytest.mark.parametrize("method", ["hierarchical", "multilayer"])
def test_find_shot_cuts(three_shots, method):
    result = streamseg.segment(three_shots[0], method=method)
    assert find_shot_cuts(result, -5, 99) == [10, 20]
    assert find_shot_cuts(result, 10, 20) == []
    assert is_same_shot(result, 9, 0)
    assert not is_same_shot(result, 0, 29)
    assert find_shot_span(result, 12, 5, 30) == range(10, 20)


@pytest.mark.slow
def test_info_lists_shots_in_source_frames(three_shots, tmp_path, run_command):
    result = streamseg.segment(three_shots[0], tmp_path / "regions.zarr", frames="4:")
    objects = streamseg.track(result, tmp_path / "objects.zarr", masks=three_shots[1], keep_ids=True)
    assert streamseg.info(result)["shots"] == [[4, 10], [10, 20], [20, 30]]
    assert "Shots: 3, at frames 4:10, 10:20, 20:30" in run_command("info", objects.store.url)[1]
    result.store.directory.remove()
    assert streamseg.info(objects)["shots"] is None


@pytest.mark.slow
def test_region_affinity_separates_identical_objects(three_shots):
    frames, truth = three_shots
    result = streamseg.segment(frames)
    before, after = (
        compute_key_frame_features(result, index, frames[index], truth[index], False).masks for index in (1, 8)
    )
    affinities = compute_region_affinity(before, after, *np.divmod(np.arange(4), 2)).reshape(2, 2)
    assert affinities.diagonal().min() > affinities[::-1].diagonal().max() + 0.3
