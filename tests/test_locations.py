"""Locations are compared however they are spelled, keep their secrets, and survive failed requests."""

import logging
import shutil

import numpy as np
import pytest
from fsspec.config import conf as fsspec_config
from PIL import Image

import streamseg
from streamseg import locations
from streamseg.errors import StorageError, StoreError
from streamseg.pipeline import driver
from streamseg.redaction import redact_secrets
from tests.helpers.counting_clips import make_counting_frame, write_clip
from tests.helpers.snapshots import snapshot_directory


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("http://user:pw@host:80/a.mp4?sig=x&b=1", "http://host:80/a.mp4"),
        ("HTTPS://token@host/a.mp4?token", "HTTPS://host/a.mp4"),
        ("sftp://user:p@ss@host/a.mp4", "sftp://user@host/a.mp4"),
        ("az://container/a.mp4?sv=1&sig=x", "az://container/a.mp4"),
        ("zip://a.mp4::https://u:p@host/b.zip?sig=x", "zip://a.mp4::https://host/b.zip"),
        (
            "cannot read 'http://host/a?sig=x': 403, http://u:p@host/b",
            "cannot read 'http://host/a': 403, http://host/b",
        ),
        ("s3://bucket/f?.png", "s3://bucket/f?.png"),
        ("abfs://container@account/a.mp4", "abfs://container@account/a.mp4"),
        ("http://host:8080/me@2x.png", "http://host:8080/me@2x.png"),
        ("/data/a:b@c?d=e.mp4", "/data/a:b@c?d=e.mp4"),
    ],
)
def test_redact_secrets(text, expected):
    assert redact_secrets(text) == expected


@pytest.mark.parametrize(
    "spelling", ["{uri}", "file://{path}", "local://{path}/", "{path}/../a b.zarr", "link", "./a b.zarr/.", "."]
)
def test_ingest_never_overwrites_its_input(tmp_path, monkeypatch, spelling):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "a b.zarr"
    streamseg.ingest(np.full((2, 8, 8, 3), 7, np.uint8), path)
    (tmp_path / "link").symlink_to(path)
    before = snapshot_directory(tmp_path)
    with pytest.raises(StoreError, match="over the input"):
        streamseg.ingest("a b.zarr", spelling.format(uri=path.as_uri(), path=path), overwrite=True)
    assert snapshot_directory(tmp_path) == before


@pytest.mark.parametrize("source", ["*/frames/*.png", "links"])
def test_outputs_never_replace_the_frames_of_a_glob_or_of_links(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    frames = tmp_path / "day1/frames"
    frames.mkdir(parents=True)
    (tmp_path / "links").mkdir()
    for name in ("00000.png", "00001.png"):
        Image.fromarray(make_counting_frame(0)).save(frames / name)
        (tmp_path / "links" / name).symlink_to(frames / name)
    result = streamseg.segment(source)
    before = snapshot_directory(tmp_path)
    with pytest.raises(StoreError, match="over the input"):
        streamseg.export(result, frames, "png", overwrite=True)
    with pytest.raises(StoreError, match="over the input"):
        streamseg.render(result, frames / "00001.png", overwrite=True)
    assert snapshot_directory(tmp_path) == before


@pytest.mark.parametrize(
    ("directory", "expected"),
    [
        ("simplecache::s3://bucket/a.zarr", "simplecache::s3://bucket/a.zarr/c.0"),
        ("zip://a.zarr::s3://bucket/b.zip", "zip://a.zarr/c.0::s3://bucket/b.zip"),
        ("http://host/a b.zarr?sig=ab/", "http://host/a%20b.zarr/c.0?sig=ab/"),
    ],
)
def test_join_location(directory, expected):
    assert locations.join_location(locations.normalize_location(directory), "c.0") == expected


@pytest.mark.slow
def test_s3_output_with_doubled_slash_or_missing_bucket(s3):
    frames = np.zeros((2, 8, 8, 3), np.uint8)
    streamseg.ingest(frames, "s3://films//copy.zarr")
    assert s3.exists("films/copy.zarr/zarr.json")
    with pytest.raises(StorageError, match="bucket or container does not exist"):
        streamseg.ingest(frames, "s3://missing/copy.zarr")


def test_is_inside_compares_urls():
    assert locations.is_inside("memory:///a//b/c", "memory://a/b/")
    assert not locations.is_inside("memory://a/bc", "memory://a/b")
    assert not locations.is_inside("memory://a/b", "/a/b")


@pytest.mark.parametrize("query", ["sig=SECRET", "disposition=attachment; name=a&sig=SECRET"])
def test_secrets_are_neither_stored_nor_shown(tmp_path, http_server, run_command, caplog, query):
    caplog.set_level(logging.INFO)
    shutil.copy(write_clip(tmp_path / "clip.mp4", 3), tmp_path / "forbidden.mp4")
    statuses = [None, 503]  # one retry, which fsspec logs
    http_server.get_error_status = lambda path: 403 if "forbidden" in path else statuses and statuses.pop(0)
    urls = [f"http://user:SECRET@{http_server.address}/{name}.mp4?{query}" for name in ("clip", "forbidden", "no")]
    outputs = [run_command("segment", *urls, tmp_path / "results"), run_command("segment", urls[1], tmp_path / "a")]
    outputs.append(run_command("segment", urls[0], tmp_path / "b", "--dry-run"))
    outputs.append(run_command("info", tmp_path / "results/clip.zarr", "--json"))
    result = streamseg.segment(urls[0], tmp_path / "results/clip.zarr")
    assert "2 of 3 failed" in outputs[0][0]
    assert "HTTP 403" in outputs[1][0]
    shown = [outputs, caplog.text, result._repr_html_(), result.load_video(), snapshot_directory(tmp_path / "results")]
    assert "SECRET" not in repr(shown)


def test_freshly_signed_url_resumes(tmp_path, http_server, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "streamseg")
    write_clip(tmp_path / "clip.mp4", 3)
    url = f"http://{http_server.address}/clip.mp4?sig="
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(driver, "write_labels", lambda *_: 1 / 0)
        streamseg.segment(url + "old", tmp_path / "out")
    assert streamseg.segment(url + "new", tmp_path / "out").shape[0] == 3
    assert "Resuming" in caplog.text


def test_http_outage_is_retried_and_then_reported(tmp_path, http_server):
    (tmp_path / "file").write_bytes(b"content")
    statuses = [503] * 6
    http_server.get_error_status = lambda _: statuses and statuses.pop()
    assert locations.read_bytes(f"http://{http_server.address}/file") == b"content"
    http_server.get_error_status = lambda _: 503
    with pytest.raises(StorageError, match="HTTP 503"):
        locations.get_file_info(f"http://{http_server.address}/file")


def test_retry_options_defer_to_fsspec_configuration(monkeypatch):
    monkeypatch.setitem(fsspec_config, "s3", {"config_kwargs": {"signature_version": "s3v4"}})
    monkeypatch.setitem(fsspec_config, "http", {"retries": 1})
    assert locations.get_storage_options("s3://bucket/a")["config_kwargs"].keys() == {"retries", "signature_version"}
    assert locations.get_storage_options("http://host/a")["retries"] == 1


def test_unknown_protocol_is_named():
    with pytest.raises(StorageError, match="cannot access nowhere://out"):
        streamseg.segment(np.zeros((1, 8, 8), np.uint8), "nowhere://out")
    with pytest.raises(StorageError, match="cannot access nowhere://clip"):
        streamseg.segment("nowhere://clip")
