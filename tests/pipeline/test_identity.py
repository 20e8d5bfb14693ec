"""A result belongs to one input, one model and one version, and a reader sees one result."""

import os
import shutil

import dask.array as da
import pytest
import tifffile
import zarr

import streamseg
from streamseg.errors import InputError, StoreError
from streamseg.pipeline import checkpoint, driver
from streamseg.store.directory import Directory
from streamseg.video import open_video
from tests.helpers.counting_clips import write_clip
from tests.helpers.scenes import make_moving_discs
from tests.helpers.snapshots import snapshot_directory

VIDEO = make_moving_discs(2, frames=6, height=32, width=40)[0]
OTHER_VIDEO = VIDEO[::-1].copy()


def test_same_command_on_finished_store_changes_nothing(tmp_path):
    streamseg.segment(VIDEO, tmp_path, n_clusters=2)
    before = snapshot_directory(tmp_path)
    assert streamseg.segment(VIDEO.copy(), tmp_path, n_clusters=2, workers=1).cut().n_regions == 2
    with pytest.raises(StoreError, match="holds a result made with another `n_clusters`"):
        streamseg.segment(VIDEO, tmp_path, n_clusters=3)
    assert snapshot_directory(tmp_path) == before


def test_changed_pixels_behind_dask_array_are_another_input(tmp_path):
    array = zarr.create_array(tmp_path / "video.zarr", data=VIDEO)
    streamseg.segment(da.from_zarr(tmp_path / "video.zarr"), tmp_path / "out")
    array[3, 5, 5] = 0
    with pytest.raises(StoreError, match="of another input"):
        streamseg.segment(da.from_zarr(tmp_path / "video.zarr"), tmp_path / "out")


@pytest.mark.parametrize("is_http", [False, True])
def test_changed_file_of_same_size_and_time_is_another_input(tmp_path, http_server, is_http):
    path = tmp_path / "stack.tif"
    source = f"http://{http_server.address}/stack.tif" if is_http else path
    tifffile.imwrite(path, VIDEO)
    status = path.stat()
    streamseg.segment(source, tmp_path / "out")
    tifffile.imwrite(path, OTHER_VIDEO)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    with pytest.raises(StoreError, match="of another input"):
        streamseg.segment(source, tmp_path / "out")


def test_copied_file_is_the_same_input(tmp_path):
    streamseg.segment(write_clip(tmp_path / "clip.mp4", 3), tmp_path / "out")
    before = snapshot_directory(tmp_path / "out")
    streamseg.segment(shutil.copy(tmp_path / "clip.mp4", tmp_path / "copy.mp4"), tmp_path / "out")
    assert snapshot_directory(tmp_path / "out") == before


def test_result_of_another_version_is_not_reused(tmp_path, monkeypatch):
    streamseg.segment(VIDEO, tmp_path)
    monkeypatch.setattr(checkpoint, "__version__", "99.0")
    with pytest.raises(StoreError, match="another version"):
        streamseg.segment(VIDEO, tmp_path)


def test_result_of_another_shipped_model_is_not_reused(tmp_path, monkeypatch):
    streamseg.segment(VIDEO, tmp_path / "out")
    (tmp_path / "models").mkdir()
    (tmp_path / "models/hierarchical.npz").write_bytes(b"retrained")
    monkeypatch.setattr(checkpoint, "files", lambda _: tmp_path)
    with pytest.raises(StoreError, match="another `model`"):
        streamseg.segment(VIDEO, tmp_path / "out")


@pytest.mark.parametrize("kind", ["video file", "tiff", "array"])
@pytest.mark.parametrize("is_before_writing", [True, False])
def test_input_replaced_during_run_is_an_error(tmp_path, monkeypatch, kind, is_before_writing):
    source = {"video file": tmp_path / "clip.mp4", "tiff": tmp_path / "stack.tif", "array": VIDEO.copy()}[kind]

    def write_input(frames):
        if kind == "array":
            source[:] = frames
        else:
            (tifffile.imwrite if kind == "tiff" else streamseg.video.write_video)(source, frames)

    def replace_and_write(*arguments):
        if is_before_writing:
            write_input(OTHER_VIDEO)
        write_labels(*arguments)
        write_input(OTHER_VIDEO)

    write_labels = driver.write_labels
    write_input(VIDEO)
    monkeypatch.setattr(driver, "write_labels", replace_and_write)
    with pytest.raises(InputError, match="was changed or removed while it was being read"):
        streamseg.segment(source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_file_replaced_after_indexing_is_an_error(tmp_path):
    video = open_video(write_clip(tmp_path / "clip.mp4", 3))
    write_clip(tmp_path / "other.mp4", 3, first=9).replace(tmp_path / "clip.mp4")
    with pytest.raises(InputError, match="changed"):
        streamseg.segment(video, tmp_path / "out", workers=1)


def test_touching_the_input_during_run_does_not_raise(tmp_path, monkeypatch):
    clip = write_clip(tmp_path / "clip.mp4", 3)
    write_labels = driver.write_labels
    monkeypatch.setattr(driver, "write_labels", lambda *arguments: (clip.touch(), write_labels(*arguments)))
    streamseg.render(streamseg.segment(clip), tmp_path / "sheet.png")
    assert (tmp_path / "sheet.png").exists()


@pytest.mark.parametrize("output", ["overlay.mp4", "sheet.png", "cutout.mkv"])
def test_outputs_reject_replaced_source(tmp_path, output):
    result = streamseg.segment(write_clip(tmp_path / "clip.mp4", 4), tmp_path / "out")
    write_clip(tmp_path / "clip.mp4", 4, first=9)
    write = streamseg.export if output == "cutout.mkv" else streamseg.render
    for source in (result, tmp_path / "out"):
        with pytest.raises(InputError, match="has changed since it was segmented"):
            write(source, tmp_path / output, ids=[1])
    with pytest.raises(InputError, match="`video` has other frames"):
        write(result, tmp_path / output, ids=[1], video=tmp_path / "clip.mp4")
    assert not (tmp_path / output).exists()


def test_render_accepts_moved_source_and_lossless_copy(tmp_path):
    streamseg.segment(write_clip(tmp_path / "clip.mp4", 4), tmp_path / "out")
    streamseg.render(tmp_path / "out", tmp_path / "expected.png")
    streamseg.ingest(tmp_path / "clip.mp4", tmp_path / "copy.zarr")
    for video in (tmp_path / "copy.zarr", (tmp_path / "clip.mp4").rename(tmp_path / "moved.mp4")):
        streamseg.render(tmp_path / "out", tmp_path / "actual.png", video=video, overwrite=True)
        assert (tmp_path / "actual.png").read_bytes() == (tmp_path / "expected.png").read_bytes()


@pytest.mark.parametrize("location", ["disk", "memory"])
def test_held_arrays_reject_replaced_result(tmp_path, location):
    store = tmp_path if location == "disk" else f"memory://{tmp_path.name}"
    result = streamseg.segment(VIDEO, store)
    labels = result.labels()
    cut = result.cut()
    cut[0]
    streamseg.segment(OTHER_VIDEO, store, overwrite=True)
    for read in (labels.compute, lambda: cut[0], result.regions, lambda: result.labels(0).compute()):
        with pytest.raises(StoreError, match="has been replaced"):
            read()


def test_export_rejects_result_replaced_halfway(tmp_path, monkeypatch):
    streamseg.segment(VIDEO, tmp_path / "out")
    write = Directory.write

    def write_and_replace(directory, name, *arguments):
        write(directory, name, *arguments)
        if name == "00001.png":
            streamseg.segment(OTHER_VIDEO, tmp_path / "out", overwrite=True)

    monkeypatch.setattr(Directory, "write", write_and_replace)
    monkeypatch.setattr("streamseg.compute.spans._MAX_SPAN_FRAMES", 2)
    with pytest.raises(StoreError, match="has been replaced"):
        streamseg.export(tmp_path / "out", tmp_path / "masks", workers=1)
    assert not (tmp_path / "masks").exists()
