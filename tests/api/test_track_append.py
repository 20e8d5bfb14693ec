"""`track(..., append=True)`."""

import shutil

import numpy as np
import pytest
import tifffile

import streamseg
from streamseg.api import track_input
from streamseg.errors import InputError, StoreError
from streamseg.tracking import stages
from tests.api.test_track import FRAME_COUNT, SOURCES, TRUTH, VIDEO, detect_discs
from tests.helpers.snapshots import snapshot_directory

pytestmark = pytest.mark.slow

JOIN = 14
FUNCTION = {"detector": detect_discs, "every": 3}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("parts")
    tifffile.imwrite(directory / "first.tif", VIDEO[:JOIN])
    tifffile.imwrite(directory / "second.tif", VIDEO[JOIN:])
    return directory / "first.tif", directory / "second.tif"


@pytest.fixture(scope="module")
def results(files):
    """The result of the first file, and a copy to which the second is appended."""
    first = streamseg.segment(files[0], files[0].with_suffix(".zarr"))
    copy = shutil.copytree(first.store.url, files[1].with_suffix(".zarr"))
    return first, streamseg.segment(files[1], copy, append=True)


def assert_discs_keep_their_ids(objects):
    labels = objects.cut()[:]
    assert labels.shape == TRUTH.shape
    assert objects.table()["id"].tolist() == [1, 2]
    for disc in (1, 2):
        is_object = labels == np.bincount(labels[:JOIN][TRUTH[:JOIN] == disc]).argmax()
        is_disc = disc == TRUTH
        assert (is_object & is_disc)[JOIN:].sum() > 0.8 * (is_object | is_disc)[JOIN:].sum()
    tracks = objects.tracks()
    assert tracks["area"].tolist() == [(labels[row.frame] == row.id).sum() for row in tracks.itertuples()]
    assert tracks["area"].sum() == np.count_nonzero(labels)
    np.testing.assert_allclose(objects.timestamps, np.arange(FRAME_COUNT) / 25)


@pytest.mark.parametrize(
    ("first_options", "second_options"),
    [
        (SOURCES["motion"], {}),
        (FUNCTION, FUNCTION),
        ({"masks": {2: TRUTH[2], 9: TRUTH[9]}}, SOURCES["masks"]),
        ({"masks": {2: TRUTH[2]}, "keep_ids": True}, {}),
        (SOURCES["prompts"], {}),
        (
            SOURCES["prompts"],
            {"prompts": [*SOURCES["prompts"]["prompts"], {"name": "green", "frame": 20, "mask": TRUTH[20] == 2}]},
        ),
    ],
)
def test_objects_continue_through_an_appended_result(results, tmp_path, first_options, second_options):
    old = streamseg.track(results[0], tmp_path, **first_options)
    old_labels = old.cut()[:]
    old_names = old.table()["name"].tolist()
    objects = streamseg.track(results[1], tmp_path, append=True, volume_frames=4, **second_options)
    np.testing.assert_array_equal(objects.cut()[:JOIN], old_labels)
    assert_discs_keep_their_ids(objects)
    assert objects.table()["name"].tolist() == old_names
    np.testing.assert_array_equal(objects.video().frame(-1), VIDEO[-1])
    with pytest.raises(InputError, match="already has the frames"):
        streamseg.track(results[1], tmp_path, append=True, **second_options)


def test_interrupted_append_of_a_video_resumes(files, tmp_path, monkeypatch):
    streamseg.track(files[0], tmp_path, masks=TRUTH[:JOIN], every=4)
    old_labels = streamseg.open(tmp_path).cut()[:]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(stages, "_write_frames", lambda *_: 1 / 0)
        streamseg.track(files[1], tmp_path, masks=TRUTH[JOIN:], every=4, append=True)
    np.testing.assert_array_equal(streamseg.open(tmp_path).cut()[:], old_labels)
    with pytest.raises(StoreError, match="has frames that are not tracked yet"):
        streamseg.track(VIDEO[::-1], tmp_path, append=True)
    assert_discs_keep_their_ids(streamseg.track(files[1], tmp_path, masks=TRUTH[JOIN:], every=4, append=True))


def test_objects_stay_editable_after_their_result_is_extended(files, results, tmp_path):
    segmentation = shutil.copytree(results[0].store.url, tmp_path / "result.zarr")
    objects = streamseg.track(segmentation, tmp_path / "objects.zarr", masks={0: TRUTH[0] == 1})
    prompts = [{"name": "green", "frame": 5, "mask": TRUTH[5] == 2}]
    expected = streamseg.track(objects, prompts=prompts).cut()[:]
    streamseg.segment(files[1], segmentation, append=True)
    assert streamseg.info(objects)["shots"] == [[0, JOIN]]
    np.testing.assert_array_equal(streamseg.track(objects, prompts=prompts).cut()[:], expected)


def test_command_appends_a_video_without_the_earlier_one(files, tmp_path, run_command):
    store = tmp_path / "objects.zarr"
    first = shutil.copy(files[0], tmp_path)
    assert run_command("track", first, store, "--detector", "motion", "--append")[0] == 0
    (tmp_path / "first.tif").unlink()
    assert run_command("track", files[1], store, "--detector", "motion", "--append")[0] == 0
    assert_discs_keep_their_ids(streamseg.open(store))
    assert "already has the frames" in run_command("track", files[0], store, "--append")[0]


@pytest.mark.parametrize("options", [{"detector": "motion"}, {"masks": TRUTH[JOIN:]}, SOURCES["prompts"]])
def test_append_rejects_another_source_before_segmentation(files, tmp_path, options):
    streamseg.track(files[0], tmp_path, masks=TRUTH[:JOIN], keep_ids=True)
    before = snapshot_directory(tmp_path)
    with pytest.raises(StoreError, match="made with another"):
        streamseg.track(files[1], tmp_path, append=True, **options)
    assert snapshot_directory(tmp_path) == before


def test_append_rejects_another_source_or_result(files, results, tmp_path):
    streamseg.track(results[0], tmp_path, **FUNCTION)
    before = snapshot_directory(tmp_path)
    with pytest.raises(StoreError, match="made with another `detector`"):
        streamseg.track(results[1], tmp_path, detector="motion", append=True)
    with pytest.raises(StoreError, match="was tracked from a separate result"):
        streamseg.track(files[1], tmp_path, **FUNCTION, append=True)
    with pytest.raises(InputError, match="does not begin with the frames of"):
        streamseg.track(streamseg.segment(VIDEO[JOIN:]), tmp_path, **FUNCTION, append=True)
    with pytest.raises(StoreError, match="was made by another command"):
        streamseg.segment(files[1], tmp_path, append=True)
    assert snapshot_directory(tmp_path) == before


@pytest.mark.parametrize(
    "options", [{"masks": {0: TRUTH[0, :40]}}, {"prompts": [{"name": "a", "frame": 0, "mask": TRUTH[0, :40]}]}]
)
def test_mask_size_is_checked_before_segmentation(options, monkeypatch):
    monkeypatch.setattr(track_input, "segment_video", lambda _: pytest.fail("the video was segmented"))
    with pytest.raises(InputError, match="is 128x40, and the frames are 128x80"):
        streamseg.track(VIDEO, **options)
