"""Storage failures, remote files, content identity, and the host's logging configuration."""

import errno
import functools
import http.server
import io
import logging
import threading
import zipfile

import av
import fsspec
import numpy as np
import pytest
from tenacity import wait_none

import streamseg
from streamseg import locations
from streamseg.errors import InputError, StorageError
from streamseg.video import open_video
from streamseg.video.sources import decoder
from streamseg.video.sources.video_file import VideoFile
from tests.helpers.counting_clips import make_x264_options, read_frame_index, write_clip


@pytest.fixture
def faulty_disk(monkeypatch):
    """Local reads return 1 kB at most, and raise `error` from `offset` on, `failure_count` times."""

    class FaultyFile(io.FileIO):
        offset = np.inf
        failure_count = np.inf
        error = OSError(errno.EIO, "Input/output error")

        def readinto(self, buffer):
            if self.tell() >= FaultyFile.offset and FaultyFile.failure_count:
                FaultyFile.failure_count -= 1
                raise FaultyFile.error
            return super().readinto(memoryview(buffer)[:1000])

    monkeypatch.setattr(io, "FileIO", FaultyFile)
    monkeypatch.setattr(locations.DISK_RETRIES, "wait", wait_none())
    return FaultyFile


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts", ".avi"])
@pytest.mark.parametrize("fraction", [0, 0.5, 0.8])
def test_io_error_is_storage_error(tmp_path, faulty_disk, suffix, fraction):
    path = write_clip(tmp_path / f"clip{suffix}", 200, options=make_x264_options("bframes=0"))
    source = VideoFile(str(path))
    decoder.decoder_pool.evict(source.pool_key)
    faulty_disk.offset = fraction * path.stat().st_size
    with pytest.raises(StorageError, match="Input/output error"):
        VideoFile(str(path))
    with pytest.raises(StorageError, match="Input/output error"):
        list(source.read(0, 200))
    faulty_disk.failure_count = 2
    assert [read_frame_index(frame) for frame in open_video(path).read()] == list(range(200))


def test_interrupt_during_read_propagates(tmp_path, faulty_disk):
    path = write_clip(tmp_path / "clip.mkv", 200)
    faulty_disk.offset = path.stat().st_size // 2
    faulty_disk.failure_count = 1
    faulty_disk.error = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        VideoFile(str(path))


@pytest.fixture
def server_address(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_http_and_zip_chain_give_local_frames_and_hashes(tmp_path, server_address):
    expected = open_video(write_clip(tmp_path / "clip.mp4"))
    with zipfile.ZipFile(tmp_path / "clips.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / "clip.mp4", "clip.mp4")
    for location in (f"http://{server_address}/clip.mp4?sig=1", f"zip://clip.mp4::{tmp_path}/clips.zip"):
        video = open_video(location)
        np.testing.assert_array_equal(list(video.read(30, 33)), list(expected.read(30, 33)))
        np.testing.assert_array_equal(video.hash_frames(), expected.hash_frames())


def test_url_secrets_are_absent_from_errors_and_ffmpeg_log(tmp_path, server_address, caplog):
    path = write_clip(tmp_path / "clip.mp4")
    path.write_bytes(path.read_bytes()[:2000])
    av.logging.set_level(av.logging.DEBUG)
    try:
        with caplog.at_level(1, "libav"), pytest.raises(InputError, match="index is lost") as raised:
            VideoFile(f"http://user:SECRET@{server_address}/clip.mp4?sig=SECRET")
    finally:
        av.logging.set_level(None)
    assert "moov" in caplog.text
    assert "SECRET" not in caplog.text + str(raised.value)


def test_signature_and_hashes_follow_content(tmp_path):
    path = write_clip(tmp_path / "clip.mp4", 20)
    video = open_video(path)
    signature = video.get_signature()
    hashes = video.hash_frames()
    np.testing.assert_array_equal(video.subclip(5, 9).hash_frames(), hashes[5:9])
    for changes in ({"first": 1}, {"degrees": 180}):
        write_clip(path, 20, **changes)
        assert video.get_signature() != signature
        assert (open_video(path).hash_frames() != hashes).all()


def test_idle_decoder_is_not_reused_for_other_content(tmp_path):
    location = f"memory://{tmp_path.name}.mp4"
    videos = []
    for first in (0, 100):
        fsspec.filesystem("memory").pipe(location, write_clip(tmp_path / "clip.mp4", 20, first=first).read_bytes())
        videos.append(open_video(location))
        assert [read_frame_index(frame) for frame in videos[-1].read(2, 5)] == [first + 2, first + 3, first + 4]


@pytest.mark.parametrize("level", [None, av.logging.WARNING])
@pytest.mark.parametrize("uses_default_callback", [False, True])
def test_logging_configuration_is_restored(tmp_path, capfd, caplog, level, uses_default_callback):
    path = write_clip(tmp_path / "clip.mkv", 3)
    capfd.readouterr()
    av.logging.set_level(level)
    if uses_default_callback:
        av.logging.restore_default_callback()
    try:
        open_video(path)
        assert av.logging.get_level() == level
        with caplog.at_level(logging.ERROR, "libav"):
            av.logging.log(av.logging.ERROR, "host", f"{tmp_path.name}\n")
    finally:
        av.logging.set_level(None)
    assert len(capfd.readouterr().err.splitlines()) == uses_default_callback
    assert len(caplog.records) == (level is not None and not uses_default_callback)


def test_overlapping_subclips_decode_each_frame_once(tmp_path, monkeypatch):
    path = write_clip(tmp_path / "clip.mp4", 100, options=make_x264_options("keyint=999"))
    frame_ids = []
    iterate = decoder.Decoder.__iter__
    monkeypatch.setattr(decoder.Decoder, "__iter__", lambda self: (frame_ids.append(f.pts) or f for f in iterate(self)))
    video = open_video(path)
    for start in range(0, 100, 8):
        subclip = video.subclip(start - 2, start + 8 + 15, overlap=17)
        assert [read_frame_index(frame) for frame in subclip.read()] == list(range(100))[max(start - 2, 0) : start + 23]
    assert len(frame_ids) == 100


@pytest.mark.slow
def test_segment_declares_halo_of_learnt_method(tmp_path, monkeypatch):
    overlaps = []
    monkeypatch.setattr(VideoFile, "set_overlap", lambda self, frame_count: overlaps.append(frame_count))
    streamseg.segment(write_clip(tmp_path / "clip.mp4", 3), method="learnt")
    assert max(overlaps) == 17
