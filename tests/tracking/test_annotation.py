"""Tests of the entries that identify, rename, relabel and correct objects."""

import shutil

import numpy as np
import pytest
import tifffile

import streamseg
from streamseg.errors import InputError, OptionError
from streamseg.tracking.annotation import Compositor
from streamseg.tracking.annotation_builder import CORRECTION_RADIUS, AnnotationBuilder
from streamseg.tracking.pretrained.sam import SamImage
from streamseg.tracking.prompt_file import assign_ids, compute_objects_digest
from tests.helpers.disc_scenes import RED, YELLOW, compute_iou, draw_discs, make_path

pytestmark = pytest.mark.slow

FRAME_COUNT = 32
PATHS = [make_path((20, 24), (3, 0), FRAME_COUNT), make_path((170, 66), (-2, 0), FRAME_COUNT)]
FRAMES, TRUTH = draw_discs(PATHS, [RED, YELLOW])


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    path = tmp_path_factory.mktemp("annotation") / "clip.tif"
    tifffile.imwrite(path, FRAMES)
    return streamseg.segment(path, path.with_suffix(".zarr"))


@pytest.fixture(scope="module")
def objects(result):
    return streamseg.track(result, result.store.url.replace("clip.zarr", "objects.zarr"), masks=TRUTH, keep_ids=True)


def make_point_entry(object_id, disc, frame, key="points"):
    return {"id": object_id, "frame": frame, key: [PATHS[disc - 1][frame].tolist()]}


def get_names(objects):
    return dict(objects.table()[["id", "name"]].to_numpy())


def test_assign_ids_numbers_new_names_after_given_ids():
    entries = [{"name": "b"}, {"id": 4, "name": "a"}, {"name": "a"}, {"name": "c"}, {"name": "b"}]
    assert [entry["id"] for entry in assign_ids(entries, 2)] == [5, 4, 4, 6, 5]
    with pytest.raises(InputError, match="2 objects are named 'a'"):
        assign_ids([*entries, {"id": 1, "name": "a"}], 2)


def test_objects_with_ids_may_share_a_name(result):
    prompts = [{**make_point_entry(7, 1, 0), "name": "disc"}, {**make_point_entry(3, 2, 9), "name": "disc"}]
    tracked = streamseg.track(result, prompts=prompts)
    assert get_names(tracked) == {3: "disc", 7: "disc"}
    assert compute_iou(tracked.cut()[:] == 7, TRUTH == 1) > 0.85


def test_random_relabelings_equal_sequential_assignment(objects):
    rng = np.random.default_rng(0)
    for _ in range(20):
        entries = [{"id": 1, "new_id": 3, "frame": 20}]
        for object_id, new_id, frame in rng.integers((1, 0, 0), (4, 4, FRAME_COUNT), (4, 3)).tolist():
            entries.append({"id": object_id, "new_id": new_id, "frame": frame})
        expected = TRUTH.copy()
        for entry in entries:
            later_frames = expected[entry["frame"] :]
            later_frames[later_frames == entry["id"]] = entry["new_id"]
        annotation = AnnotationBuilder(objects, objects, None, None).build_annotation(entries)
        np.testing.assert_array_equal(list(Compositor(None, annotation).iter_labels(0, FRAME_COUNT)), expected)


def test_split_object_inherits_name(objects):
    prompts = [{"id": 1, "name": "red"}, {"id": 1, "frame": 10, "new_id": 3}]
    edited = streamseg.track(objects.store.url, prompts=prompts)
    assert get_names(edited) == {1: "red", 2: "object", 3: "red"}
    assert get_names(streamseg.track(edited, prompts=[{"id": 1, "new_id": 0}])) == {2: "object", 3: "red"}


def test_deleted_prompted_object_does_not_hide_stored_objects(objects):
    entries = [make_point_entry(3, 1, 4), {"id": 3, "frame": 8, "new_id": 0}]
    labels = np.asarray(streamseg.track(objects, prompts=entries).labels())
    assert 3 in labels[7]
    np.testing.assert_array_equal(labels[8:], TRUTH[8:])


def test_correction_changes_only_its_object_within_the_radius(objects):
    prompts = [{"id": 1, "frame": 15, "box": [0, 0, 200, 90], "include": False}, {"id": 1, "new_id": 5}]
    expected = np.where(TRUTH == 1, 5, TRUTH)
    span = np.s_[15 - CORRECTION_RADIUS : 15 + CORRECTION_RADIUS + 1]
    expected[span][expected[span] == 5] = 0
    np.testing.assert_array_equal(streamseg.track(objects, prompts=prompts).cut()[:], expected)


def test_correction_stops_at_a_split_for_any_volume_size(objects):
    prompts = [{"id": 2, "new_id": 0}, {"id": 1, "frame": 18, "new_id": 3}, make_point_entry(1, 2, 15)]
    labels = streamseg.track(objects, prompts=prompts).cut()[:]
    assert compute_iou(labels[3:18] == 1, TRUTH[3:18] > 0) > 0.85
    np.testing.assert_array_equal(labels[:3], TRUTH[:3] == 1)
    np.testing.assert_array_equal(labels[18:], 3 * (TRUTH[18:] == 1))
    np.testing.assert_array_equal(streamseg.track(objects, prompts=prompts, volume_frames=8).cut()[:], labels)


def test_reused_builder_and_propagator_equal_a_fresh_run(result):
    entries = [make_point_entry(1, 1, 4), make_point_entry(2, 2, 4), make_point_entry(1, 1, 20, "exclude")]
    entries += [{"id": 2, "frame": 10, "new_id": 3}, make_point_entry(3, 2, 25, "exclude")]
    builder = AnnotationBuilder(result, None, result, result.load_video())
    propagator = builder.make_propagator()
    for count in (1, 2, 3, 5, 2):
        compositor = Compositor(propagator, builder.build_annotation(entries[:count]))
        expected = streamseg.track(result, prompts=entries[:count]).cut()
        for index in (30, 4, 12, 22, 0):
            np.testing.assert_array_equal(compositor.compute_labels(index), expected[index])


def test_marks_need_the_segmentation_and_find_it_beside_moved_objects(result, tmp_path):
    original = tmp_path / "original"
    copy = shutil.copytree(result.store.url, original / "clip.zarr")
    streamseg.track(copy, original / "objects.zarr", masks=TRUTH == 1)
    moved = original.rename(tmp_path / "moved")
    prompts = [{"name": "yellow", "frame": 0, "points": [[170, 66]]}]
    assert get_names(streamseg.track(moved / "objects.zarr", prompts=prompts)) == {1: "object", 2: "yellow"}
    shutil.rmtree(moved / "clip.zarr")
    with pytest.raises(InputError, match="need the segmentation"):
        streamseg.track(moved / "objects.zarr", prompts=prompts)


def test_made_for_entry_rejects_other_objects(result, objects):
    prompts = [{"made_for": compute_objects_digest(objects)}, {"id": 1, "new_id": 0}]
    assert get_names(streamseg.track(objects, prompts=prompts)) == {2: "object"}
    with pytest.raises(InputError, match="made for other objects"):
        streamseg.track(streamseg.track(result, masks=TRUTH[::-1]), prompts=prompts)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"id": 9, "new_id": 1}, 'no object with "id" 9'),
        ({"id": 0, "name": "a"}, "not an integer from 1"),
        ({"id": 1, "new_id": "2"}, "not an integer from 0"),
        ({"id": 1, "new_id": 2, "frame": 99}, "from 0 to 31"),
        ({"id": 1, "new_id": 2, "frame": 0, "points": [1, 2]}, "two entries"),
        ({"id": 1}, 'needs "points"'),
    ],
)
def test_invalid_edit_is_rejected(objects, entry, message):
    with pytest.raises(InputError, match=message):
        streamseg.track(objects, prompts=[entry])


def test_sam_prompt_names_the_missing_extra(result, monkeypatch):
    monkeypatch.setattr("streamseg.tracking.pretrained.runtime.find_missing_package", lambda: "torch")
    with pytest.raises(OptionError, match='"sam" needs torch'):
        streamseg.track(result, prompts=[{**make_point_entry(1, 1, 0), "sam": True}])


@pytest.mark.detect
def test_sam_point_and_box_select_their_discs(result, monkeypatch):
    decoded_prompts = []
    decode_prompt = SamImage._decode_prompt

    def record_prompt(image, multimask_output, **prompt):
        decoded_prompts.append(min(prompt))
        return decode_prompt(image, multimask_output, **prompt)

    monkeypatch.setattr(SamImage, "_decode_prompt", record_prompt)
    prompts = [make_point_entry(1, 1, 5), {"id": 2, "frame": 5, "box": [145, 51, 30, 30]}]
    labels = streamseg.track(result, prompts=[{**entry, "sam": True} for entry in prompts]).cut()[5]
    assert min(compute_iou(labels == disc, TRUTH[5] == disc) for disc in (1, 2)) > 0.85
    assert decoded_prompts == ["input_labels", "input_boxes"]
