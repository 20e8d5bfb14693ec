"""Tests of the conversion of prompts to key frames and selections."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import streamseg
from streamseg.errors import OptionError
from streamseg.tracking.clicks import Box, Point
from streamseg.tracking.prompts import KeyFrameBuilder, Prompt
from streamseg.tracking.selections import select_object
from tests.helpers.disc_scenes import RED, YELLOW, compute_iou, draw_discs, make_path, propagate_keys, segment_discs

FRAME_COUNT = 16
PATHS = [make_path((20, 24), (3, 0), FRAME_COUNT), make_path((170, 66), (-2, 0), FRAME_COUNT)]


@pytest.fixture(scope="module")
def identical_discs():
    return segment_discs(PATHS, [RED, RED])


def get_center(label, frame):
    return Point(*PATHS[label - 1][frame].tolist())


def build_key_frames(result, prompts, video):
    return KeyFrameBuilder(result, video).build_key_frames(prompts, {1: "a"})


def track_prompts(result, prompts):
    return propagate_keys(result, build_key_frames(result, prompts, result.load_video()))


def read_mask(mask):
    return np.stack(list(mask.iter_frames(0, mask.result.shape[0])))


@pytest.mark.slow
@pytest.mark.parametrize("mark", [get_center(1, 5), Box(20, 9, 30, 30), Box(15, -4, 40, 48)])
def test_point_or_box_selects_one_of_two_identical_discs(identical_discs, mark):
    result, truth = identical_discs
    assert compute_iou(read_mask(select_object(result, [Prompt(1, 5, mark)])), truth == 1) > 0.85


@pytest.mark.slow
def test_objects_are_prompted_on_different_frames(identical_discs):
    result, truth = identical_discs
    prompts = [Prompt(1, 9, get_center(1, 9)), Prompt(2, 2, get_center(2, 2))]
    labels = track_prompts(result, prompts)
    assert min(compute_iou(labels == label, truth == label) for label in (1, 2)) > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1])
def test_given_mask_is_exact_despite_another_objects_point(identical_discs, order):
    result, truth = identical_discs
    mask = truth[4] == 1
    mask[24:] = False
    prompts = [Prompt(1, 4, mask), Prompt(2, 4, Point(32, 30))][::order]
    (key,) = build_key_frames(result, prompts, None)
    np.testing.assert_array_equal(key.labels == 1, mask)
    assert key.labels[30, 32] == 2


@pytest.mark.slow
def test_mask_contains_included_points_and_no_excluded_points(identical_discs):
    result, _ = identical_discs
    rng = np.random.default_rng(0)
    for _ in range(12):
        points = [Point(*point) for point in rng.integers(0, (200, 90), (5, 2)).tolist()]
        prompts = [Prompt(1, 3, point, include=index < 2) for index, point in enumerate(points[:4])]
        (key,) = build_key_frames(result, [*prompts, Prompt(2, 3, points[4])], None)
        labels = [key.labels[point.y, point.x] for point in points]
        assert (labels[0], labels[1], labels[4]) == (1, 1, 2)
        assert 1 not in labels[2:4]


@pytest.mark.slow
def test_later_exclusion_removes_only_its_component(identical_discs):
    result, truth = identical_discs
    labels = track_prompts(result, [Prompt(1, 0, truth[0] > 0), Prompt(1, 8, get_center(2, 8), include=False)])
    np.testing.assert_array_equal(labels[0] > 0, truth[0] > 0)
    assert compute_iou(labels[8:] > 0, truth[8:] == 1) > 0.85


@pytest.mark.slow
def test_later_point_adds_to_the_propagated_mask(identical_discs):
    result, truth = identical_discs
    labels = track_prompts(result, [Prompt(1, 0, truth[0] == 1), Prompt(1, 8, get_center(2, 8))])
    assert compute_iou(labels[8:] > 0, truth[8:] > 0) > 0.85


@pytest.mark.slow
def test_first_prompts_that_select_nothing_raise(identical_discs):
    with pytest.raises(OptionError, match="'a', on frame 2, select nothing"):
        build_key_frames(identical_discs[0], [Prompt(1, 2, Point(5, 5), include=False)], None)


@pytest.mark.slow
def test_set_operations_combine_objects_and_regions(identical_discs):
    result, _ = identical_discs
    disc = select_object(result, [Prompt(1, 0, get_center(1, 0))])
    flags = np.arange(result.region_counts[0] + 1) % 2 == 1
    for operation in (np.logical_or, np.logical_and, np.greater):
        combined = disc.combine(result.select(ids=np.flatnonzero(flags), level=0).lazy_mask, operation)
        np.testing.assert_array_equal(read_mask(combined), operation(read_mask(disc), flags[result.cut(0)[:]]))
    assert compute_iou(disc.region_flags[result.cut(0)[:]], read_mask(disc)) > 0.85


@pytest.mark.slow
def test_select_regions_returns_whole_regions_of_a_cut(identical_discs):
    result, _ = identical_discs
    labels = result.cut(1)[:]
    mask = result.select(3, [(50, 10)], level=1).lazy_mask
    np.testing.assert_array_equal(read_mask(mask), labels == labels[3, 10, 50])


@pytest.mark.slow
def test_selection_is_thread_safe_and_picklable(identical_discs):
    mask = select_object(identical_discs[0], [Prompt(1, 7, get_center(1, 7))])
    expected = read_mask(pickle.loads(pickle.dumps(mask)))
    with ThreadPoolExecutor(4) as pool:
        chunks = list(pool.map(lambda start: list(mask.iter_frames(start, start + 2)), range(0, FRAME_COUNT, 2)))
    np.testing.assert_array_equal(np.concatenate(chunks), expected)


@pytest.mark.slow
def test_select_object_does_not_require_the_video(tmp_path):
    frames, truth = draw_discs(PATHS, [RED, YELLOW])
    streamseg.ingest(frames, tmp_path / "video.zarr")
    streamseg.segment(tmp_path / "video.zarr", tmp_path / "result.zarr")
    (tmp_path / "video.zarr").rename(tmp_path / "moved.zarr")
    mask = select_object(streamseg.open(tmp_path / "result.zarr"), [Prompt(1, 0, get_center(2, 0))])
    assert compute_iou(read_mask(mask), truth == 2) > 0.8
