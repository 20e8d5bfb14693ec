"""Inputs behind servers and archives, storage failures, and the identity of an input's content."""

import errno
import http.server
import json
import os
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import dask.array as da
import fsspec
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from streamseg import locations
from streamseg.errors import InputError, StorageError
from streamseg.video import open_video, reopen_video
from tests.video.samples import CLIP, read_frames

NAMES = ["frames", "stack.tif", "compressed.tif", "clip.png", "video.zarr", "v2.zarr"]


def write_input(path, frames=CLIP):
    """Write `frames` in the format that the name of `path` selects from `NAMES`."""
    if path.suffix == ".zarr":
        zarr_format = 2 if path.stem == "v2" else 3
        zarr.create_array(path, data=frames, chunks=(4, 24, 64, 3), zarr_format=zarr_format, overwrite=True)
    elif path.suffix == ".tif":
        tifffile.imwrite(path, frames, compression="zlib" if path.stem == "compressed" else None)
    elif path.suffix == ".png":
        first, *others = map(Image.fromarray, frames)
        first.save(path, save_all=True, append_images=others)
    else:
        path.mkdir(exist_ok=True)
        for t, frame in enumerate(frames):
            Image.fromarray(frame).save(path / f"frame {t}.png")
    return path


@contextmanager
def serve(directory, listing_status=200, query=""):
    """Serve `directory` on loopback without range requests or ETags. A request without `query` is forbidden."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            return super().send_head() if self.path.partition("?")[2] == query else self.send_error(403)

        def list_directory(self, path):
            return super().list_directory(path) if listing_status == 200 else self.send_error(listing_status)

        def log_message(self, *args):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory)) as server:
        server.handle_error = lambda *_: None  # a client may close a connection early
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("query", ["", "sig=DUMMY"])
@pytest.mark.parametrize("name", [*NAMES, "frames/*.png"])
def test_http_input(tmp_path, name, query):
    write_input(tmp_path / name.partition("/")[0])
    with serve(tmp_path, query=query) as url:
        url = f"{url.replace('//', '//user:DUMMY@')}/{name}?{query}" if query else f"{url}/{name}"
        np.testing.assert_array_equal(read_frames(url), CLIP)
        video = open_video(url)
        assert video.get_signature() is None
        assert "DUMMY" not in json.dumps(video.describe()) + repr(video)
        np.testing.assert_array_equal(video.hash_frames(), open_video(tmp_path / name).hash_frames())


@pytest.mark.parametrize("listing_status", [403, 404])
def test_http_without_directory_listings(tmp_path, listing_status):
    for name in NAMES:
        write_input(tmp_path / name)
    with serve(tmp_path, listing_status) as url:
        for source in (f"{url}/video.zarr", f"{url}/v2.zarr", [f"{url}/frames/frame%20{t}.png" for t in range(12)]):
            np.testing.assert_array_equal(read_frames(source), CLIP)
        with pytest.raises((InputError, StorageError), match=r"lists no files|HTTP 403"):
            open_video(f"{url}/frames")


def test_large_file_from_server_without_range_requests(tmp_path):
    frames = np.tile(CLIP, (1, 10, 10, 1))
    tifffile.imwrite(tmp_path / "stack.tif", frames)
    with serve(tmp_path) as url:
        np.testing.assert_array_equal(open_video(f"{url}/stack.tif").frame(-1), frames[-1])


@pytest.mark.parametrize("name", NAMES)
def test_http_403_is_storage_error(tmp_path, name):
    write_input(tmp_path / name)
    with serve(tmp_path, query="sig=DUMMY") as url:
        with pytest.raises(StorageError, match="HTTP 403") as raised:
            open_video(f"{url}/{name}?sig=EXPIRED")
        assert "EXPIRED" not in str(raised.value)
        with pytest.raises(StorageError, match="pass it as `video`"):
            reopen_video(open_video(f"{url}/{name}?sig=DUMMY").describe())


@pytest.mark.parametrize("name", [*NAMES, "frames/*.png"])
def test_zip_chain(tmp_path, monkeypatch, name):
    (tmp_path / "content").mkdir()
    write_input(tmp_path / "content" / name.partition("/")[0])
    shutil.make_archive(tmp_path / "inputs", "zip", tmp_path / "content")
    with serve(tmp_path) as url:
        np.testing.assert_array_equal(read_frames(f"zip://{name}::{url}/inputs.zip"), CLIP)
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        description = open_video(f"zip://{name}::inputs.zip").describe()
    np.testing.assert_array_equal(list(reopen_video(description).read()), CLIP)


@pytest.mark.parametrize("name", ["frames", "video.zarr"])
def test_zip_file_as_input(tmp_path, name):
    archive = shutil.make_archive(tmp_path / "input", "zip", write_input(tmp_path / name))
    np.testing.assert_array_equal(read_frames(archive), CLIP)


@pytest.mark.parametrize("name", [*NAMES, "frames/*.png"])
def test_fsspec_url(tmp_path, name):
    write_input(tmp_path / name.partition("/")[0])
    fsspec.filesystem("memory").put(str(tmp_path), f"/{tmp_path.name}", recursive=True)
    np.testing.assert_array_equal(read_frames(f"memory://{tmp_path.name}/{name}"), CLIP)


@pytest.mark.parametrize("name", NAMES)
def test_io_error_is_retried_and_then_storage_error(tmp_path, monkeypatch, name):
    video = open_video(write_input(tmp_path / name))
    errors = []

    def inject_errors(function):
        def wrapper(*args):
            if errors:
                raise errors.pop()
            return function(*args)

        return wrapper

    class FailingFile(locations.io.FileIO):
        readinto = inject_errors(locations.io.FileIO.readinto)

    monkeypatch.setattr(locations.DISK_RETRIES, "sleep", lambda seconds: None)
    monkeypatch.setattr(Path, "read_bytes", inject_errors(Path.read_bytes))
    monkeypatch.setattr(locations.io, "FileIO", FailingFile)
    errors += [OSError(errno.EIO, "Input/output error")] * 2
    np.testing.assert_array_equal(list(video.read()), CLIP)
    assert not errors
    errors += [OSError(errno.EIO, "Input/output error")] * 1000
    for action in (lambda: list(video.read()), video.hash_frames, lambda: open_video(tmp_path / name)):
        with pytest.raises(StorageError, match=r"Input/output error$"):
            action()


@pytest.mark.parametrize("name", NAMES)
def test_vanished_input_is_storage_error(tmp_path, name):
    video = open_video(write_input(tmp_path / name))
    (tmp_path / name).rename(tmp_path / "moved")
    for action in (lambda: list(video.read()), video.hash_frames):
        with pytest.raises(StorageError, match="exist"):
            action()


@pytest.mark.parametrize("name", NAMES)
def test_signature_and_hashes_follow_content(tmp_path, name):
    path = write_input(tmp_path / name)
    video = open_video(path)
    signature = video.get_signature()
    hashes = video.hash_frames()
    assert signature is not None
    assert len(set(hashes)) == 12
    assert open_video(path).get_signature() == signature

    frames = CLIP.copy()
    frames[9, 30, 30] ^= 1
    stat = path.stat()
    write_input(path, frames)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert video.get_signature() != signature
    is_changed = open_video(path).hash_frames() != hashes
    assert is_changed[9]
    assert name == "clip.png" or not is_changed[:8].any()


def test_appending_frames_keeps_signature_of_earlier_frames(tmp_path):
    write_input(tmp_path / "frames", CLIP[:8])
    write_input(tmp_path / "video.zarr", CLIP[:8])
    signatures = {name: open_video(tmp_path / name).get_signature() for name in ("frames", "video.zarr")}
    Image.fromarray(CLIP[8]).save(tmp_path / "frames/frame 8.png")
    zarr.open_array(tmp_path / "video.zarr").append(CLIP[8:])
    for name, signature in signatures.items():
        assert open_video(tmp_path / name, frames="0:8").get_signature() == signature
        assert open_video(tmp_path / name).get_signature() != signature


def test_dask_array_is_identified_by_its_pixels(tmp_path):
    video = open_video(da.from_zarr(write_input(tmp_path / "video.zarr")))
    hashes = video.hash_frames()
    zarr.open_array(tmp_path / "video.zarr")[5] = 0
    assert video.get_signature() is None
    assert np.flatnonzero(video.hash_frames() != hashes).tolist() == [5]
