"""`segment(..., append=True)`."""

import json
import shutil

import numpy as np
import pytest
import xarray
import zarr

import streamseg
from streamseg import chunking
from streamseg.errors import InputError, OptionError, StoreError
from streamseg.pipeline import driver, label_writer
from streamseg.store import array_writer, result_store
from streamseg.store.directory import Directory
from streamseg.store.schema import REGION_FIELDS
from streamseg.video import open_video, write_video
from tests.helpers.hierarchies import assert_valid_hierarchy, read_hierarchy
from tests.helpers.scenes import make_moving_discs
from tests.helpers.snapshots import snapshot_directory

pytestmark = pytest.mark.slow

VIDEO = make_moving_discs(2, frames=36, height=48, width=64)[0]


@pytest.fixture
def store(tmp_path):
    streamseg.segment(VIDEO[:12], tmp_path / "out.zarr", workers=1)
    return tmp_path / "out.zarr"


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(array_writer, "CHUNK_ROWS", 100)
    monkeypatch.setattr(result_store, "LABEL_SHARD_FRAMES", 4)


def read_levels(result):
    finest = result.cut(0)[:]
    return np.stack([result.lookup(level)[finest] for level in range(len(result.region_counts))])


# A finest region may cover half of a result of one or two frames, and the size limit leaves it little room to grow.
@pytest.mark.parametrize(("bounds", "min_finest_continuity"), [((12, 24, 36), 0.6), ((1, 2, 15), 0.2)])
def test_append_keeps_old_ids_and_continues_regions(small_chunks, tmp_path, bounds, min_finest_continuity):
    old = read_levels(streamseg.segment(VIDEO[: bounds[0]], tmp_path, axes="tyxc"))
    for stop in bounds[1:]:
        start = old.shape[1]
        result = streamseg.segment(VIDEO[start:stop], tmp_path, axes="tyxc", append=True)
        levels = read_levels(result)
        assert result.shape == (stop, 48, 64)
        np.testing.assert_array_equal(levels[:, :start], old)
        continued = np.array([np.isin(labels[start], labels[start - 1]).mean() for labels in levels])
        assert continued[0] > min_finest_continuity
        assert continued[6] > 0.8
        assert continued[result.default_level] > 0.95
        old = levels
    assert_valid_hierarchy(result)
    np.testing.assert_allclose(result.timestamps, np.arange(bounds[-1]) / 25)
    np.testing.assert_array_equal(zarr.open_group(tmp_path, mode="r")["labels/finest/0"][:], old[0])


def test_append_rewrites_no_complete_chunk_of_the_old_frames(small_chunks, store):
    names = ["labels/finest/0/c.0.0.0", "labels/finest/0/c.2.0.0", "edges/c.0.0"]
    inodes = [(store / name).stat().st_ino for name in names]
    streamseg.segment(VIDEO[12:], store, append=True)
    assert [(store / name).stat().st_ino for name in names] == inodes


def test_appended_labels_do_not_depend_on_volumes(store, tmp_path):
    other = shutil.copytree(store, tmp_path / "other.zarr")
    expected = read_hierarchy(streamseg.segment(VIDEO[12:], store, append=True, workers=1))
    actual = streamseg.segment(VIDEO[12:], other, append=True, volume_frames=5, workers=2)
    np.testing.assert_equal(read_hierarchy(actual), expected)


def test_append_keeps_flow_sums_of_regions_without_voxels_in_a_volume(store, monkeypatch):
    monkeypatch.setattr(label_writer, "accumulate_frame", lambda *_: None)
    old_row_count = streamseg.open(store).store.open_array("regions").shape[0]
    rows = streamseg.segment(VIDEO[12:16], store, append=True).store.open_array("regions")[old_row_count:]
    assert rows[:, REGION_FIELDS.index("flow_pixels")].sum() == VIDEO[12:16, ..., 0].size
    assert (rows[:, REGION_FIELDS.index("first_frame")] == np.iinfo(np.int64).max).all()


def test_no_region_continues_across_a_shot_cut_at_the_join(store):
    result = streamseg.segment(VIDEO[:8, ::-1] // 5, store, append=True)
    assert not np.intersect1d(*result.cut(-1)[11:13]).size
    assert_valid_hierarchy(result)


def test_append_adds_no_contact_of_the_old_last_frame(store):
    expected = streamseg.open(store).graph(level=0).edges
    old_count = streamseg.open(store).region_counts[0]
    actual = streamseg.segment(VIDEO[:8, ::-1] // 5, store, append=True).graph(level=0).edges
    assert actual[actual["a"] <= old_count].equals(expected)


def test_append_to_frames_with_cells(monkeypatch, tmp_path):
    monkeypatch.setattr(chunking, "MAX_UNTILED_AREA", 2000)
    monkeypatch.setattr(chunking, "MAX_CELL_SIDE", 32)
    streamseg.segment(VIDEO[:5], tmp_path, tile_size=32)
    result = streamseg.segment(VIDEO[5:10], tmp_path, tile_size=32, append=True)
    assert np.isin(result.cut()[5], result.cut()[4]).mean() > 0.7
    assert_valid_hierarchy(result)


@pytest.mark.parametrize("target", [(driver, "write_labels"), (driver, "write_append_state"), (Directory, "move_into")])
def test_interrupted_append_resumes(store, tmp_path, monkeypatch, target):
    old = read_hierarchy(streamseg.open(store))
    expected = streamseg.segment(VIDEO[12:], shutil.copytree(store, tmp_path / "other.zarr"), append=True)

    def fail(*_):
        raise RuntimeError("interrupted")

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="interrupted"):
        patch.setattr(*target, fail)
        streamseg.segment(VIDEO[12:], store, append=True)
    if target[0] is driver:
        np.testing.assert_equal(read_hierarchy(streamseg.open(store)), old)
        with pytest.raises(StoreError, match="holds an unfinished run of another input"):
            streamseg.segment(VIDEO[:11:-1], store, append=True)
    monkeypatch.setattr("streamseg.pipeline.stitching.Stitcher.agglomerate_volume", fail)
    actual = streamseg.segment(VIDEO[12:], store, append=True)
    np.testing.assert_equal(read_hierarchy(actual), read_hierarchy(expected))


@pytest.mark.parametrize(
    ("video", "options", "error", "message"),
    [
        (VIDEO[:12], {}, InputError, "already has the frames of"),
        (VIDEO[:12], {"overwrite": True}, InputError, "already has the frames of"),
        (VIDEO[12:, :40], {}, InputError, r"\(64x40 uint8\) to .* \(64x48 uint8\)"),
        (VIDEO[12:], {"crop": (0, 0, 32, 32)}, OptionError, "another `crop`"),
        (VIDEO[12:], {"scale": 0.5}, StoreError, "another `scale`"),
        (VIDEO[12:], {"n_clusters": 2}, OptionError, "excludes `n_clusters`"),
        (VIDEO[12:], {"method": "learnt"}, OptionError, "needs `method` hierarchical"),
    ],
)
def test_append_rejects_unsuitable_input(store, video, options, error, message):
    before = snapshot_directory(store)
    with pytest.raises(error, match=message):
        streamseg.segment(video, store, append=True, **options)
    assert snapshot_directory(store) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.update(format=1), "has format 1"),
        (lambda state: state["manifest"]["settings"].update(method="learnt"), "made with `method=learnt`"),
        (lambda state: state["manifest"]["outline"].update(n_clusters=2), "has clusters"),
        (lambda state: state["recipe"].update(model="other"), "another `model`"),
    ],
)
def test_append_rejects_unsuitable_result(store, change, message):
    metadata = json.loads((store / "zarr.json").read_text())
    change(metadata["attributes"]["streamseg"])
    (store / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(StoreError, match=f"cannot append to .*{message}"):
        streamseg.segment(VIDEO[12:], store, append=True)


@pytest.mark.parametrize("path", ["append_state", "labels/default/0"])
def test_append_rejects_result_without_required_array(store, path):
    shutil.rmtree(store / path)
    with pytest.raises(StoreError, match=f"lacks its array {path}; restore it"):
        streamseg.segment(VIDEO[12:], store, append=True)


def test_append_rejects_reencoded_labels(store):
    expected = streamseg.open(store).cut(0)[:]
    zarr.create_array(store / "labels/finest/0", data=expected, chunks=(1, 48, 64), shards=(4, 48, 64), overwrite=True)
    with pytest.raises(StoreError, match="labels/finest/0 was re-encoded"):
        streamseg.segment(VIDEO[12:14], store, append=True)
    np.testing.assert_array_equal(streamseg.open(store).cut(0)[:], expected)


def test_append_continues_time_coordinate(tmp_path):
    times = xarray.Variable("time", [0, 5, 10, 15, 20, 25, 31, 36], {"units": "min"})
    images = xarray.DataArray(VIDEO[:8, ..., 0], {"time": times}, ("time", "y", "x"))
    for start, stop in ((0, 4), (4, 5), (5, 8)):
        result = streamseg.segment(images[start:stop], tmp_path, append=True)
    np.testing.assert_array_equal(result.to_xarray()["time"], times)
    np.testing.assert_allclose(result.timestamps, 60 * times)
    for coordinates in ({"x": 0.5 * np.arange(64)}, {"time": ("time", times.values, {"units": "s"})}):
        with pytest.raises(InputError, match="another pixel size, position or time unit"):
            streamseg.segment(images.assign_coords(coordinates), tmp_path, append=True)


def test_append_inherits_crop_scale_and_intensity_range(tmp_path):
    video = VIDEO[..., 0].astype(np.uint16) * 9
    first = streamseg.segment(video[:10], tmp_path, crop=(8, 4, 48, 40), scale=0.5).manifest
    result = streamseg.segment(video[10:20], tmp_path, append=True)
    assert result.shape == (20, 40, 48)
    assert result.manifest.working_size == first.working_size
    assert result.manifest.source["intensity"] == first.source["intensity"]
    for replacement in (video, [video[:10], video[10:20]]):
        assert result.open_source(replacement).video.shape == result.shape


def test_append_another_range_of_the_same_file(tmp_path):
    path = tmp_path / "clip.mp4"
    write_video(path, VIDEO)
    streamseg.segment(path, tmp_path / "out", frames="2:10")
    result = streamseg.segment(path, tmp_path / "out", frames="20:28", append=True)
    assert (result.first_frame, result.shape[0]) == (2, 16)
    np.testing.assert_array_equal(result.video().frame(8), open_video(path).frame(20))
    with pytest.raises(InputError, match="`video` has other frames"):
        result.open_source(path)
    for frames, stored_range in ((None, "2:10"), ("27:30", "20:28")):
        with pytest.raises(InputError, match=f"already has the frames {stored_range} of"):
            streamseg.segment(path, tmp_path / "out", frames=frames, append=True)


def test_command_appends_files_that_the_result_reopens(tmp_path, run_command):
    paths = [tmp_path / "first.mp4", tmp_path / "second.mp4"]
    store = tmp_path / "out.zarr"
    for path, frames in zip(paths, (VIDEO[:10], VIDEO[10:20]), strict=True):
        write_video(path, frames)
        assert run_command("segment", path, store, "--append")[0] == 0
    assert (
        "already has the frames"
        in run_command("segment", shutil.copy(paths[0], tmp_path / "copy.mp4"), store, "--append")[0]
    )
    assert "holds a result of another input" in run_command("segment", paths[1], store)[0]
    result = streamseg.open(store)
    expected = open_video(paths)
    np.testing.assert_array_equal(list(result.video().read()), list(expected.read()))
    np.testing.assert_allclose(result.timestamps, expected.timestamps)
    assert run_command("render", store, tmp_path / "overlay.mp4")[0] == 0
    assert open_video(tmp_path / "overlay.mp4").n_frames == 20
    write_video(tmp_path / "other.mp4", VIDEO[20:30])
    (tmp_path / "other.mp4").replace(paths[1])
    with pytest.raises(InputError, match=r"second\.mp4 has changed"):
        streamseg.open(store).video()
