"""Copying a video to a zarr array."""

import numpy as np
import pytest

import streamseg
from streamseg.compute import spans
from streamseg.errors import InputError, StoreError
from streamseg.video import open_video
from tests.helpers.moving_disc import (
    get_disc_result,
    make_disc_frames,
)


@pytest.fixture(autouse=True)
def short_spans(monkeypatch):
    monkeypatch.setattr(spans, "_MAX_SPAN_FRAMES", 11)


@pytest.fixture(scope="module")
def result():
    return get_disc_result()


@pytest.mark.slow
def test_ingest_preserves_pixels_and_timestamps(result, tmp_path, run_command):
    source = result.load_video().location
    assert run_command("ingest", source, tmp_path / "video.zarr", "--workers", 2)[0] == 0
    copy = open_video(tmp_path / "video.zarr")
    original = open_video(source)
    np.testing.assert_array_equal(list(copy.read()), list(original.read()))
    np.testing.assert_array_equal(copy.timestamps, original.timestamps)
    with pytest.raises(StoreError, match="overwrite=True"):
        streamseg.ingest(source, tmp_path / "video.zarr")
    with pytest.raises(StoreError, match="over the input"):
        streamseg.ingest(tmp_path / "video.zarr", tmp_path / "video.zarr", overwrite=True)


@pytest.mark.parametrize("corruption", ["missing", "damaged"])
def test_invalid_chunk_of_ingested_video_raises_input_error(tmp_path, monkeypatch, corruption):
    monkeypatch.setattr("streamseg.api.ingest._CHUNK_BYTES", 8 * make_disc_frames()[0].size)
    monkeypatch.setattr("streamseg.api.ingest._SHARD_FRAMES", 8)
    streamseg.ingest(make_disc_frames(), tmp_path / "video.zarr")
    chunk = tmp_path / "video.zarr" / "c.2.0.0.0"
    if corruption == "missing":
        chunk.unlink()
    else:
        chunk.write_bytes(chunk.read_bytes()[:-9] + bytes(9))
    with pytest.raises(InputError, match="frames=0:16"):
        list(open_video(tmp_path / "video.zarr").read())


def test_ingest_writes_one_file_for_32_frames(tmp_path, monkeypatch):
    frames = np.random.default_rng(0).integers(0, 256, (70, 8, 12, 3), np.uint8)
    monkeypatch.setattr("streamseg.api.ingest._CHUNK_BYTES", 1)
    streamseg.ingest(frames, tmp_path, workers=2)
    assert len(list(tmp_path.glob("c.*"))) == 3
    np.testing.assert_array_equal(list(open_video(tmp_path).read()), frames)


def test_ingest_writes_to_url(tmp_path):
    url = f"memory://{tmp_path.name}/video.zarr"
    for overwrite in (False, True):
        streamseg.ingest(make_disc_frames(), url, overwrite=overwrite)
    np.testing.assert_array_equal(list(open_video(url).read()), make_disc_frames())
    with pytest.raises(StoreError, match="overwrite=True"):
        streamseg.ingest(make_disc_frames(), url)
