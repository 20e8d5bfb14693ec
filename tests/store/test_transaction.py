"""Every output is whole or unchanged, whatever interrupts its writer."""

import itertools
import os
import signal
import subprocess
import sys
import uuid

import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import streamseg
from streamseg.errors import InputError, StoreError
from streamseg.locations import STAGING_DIRECTORY
from streamseg.store import directory as directory_module
from streamseg.store.directory import Directory
from streamseg.store.outputs import stage_directory, stage_file
from streamseg.store.schema import LABELS_PATH
from streamseg.store.transaction import Transaction, open_transaction
from tests.helpers.counting_clips import write_clip
from tests.helpers.scenes import make_moving_discs
from tests.helpers.snapshots import snapshot_directory

VIDEO = make_moving_discs(2, frames=6, height=32, width=40)[0]
MEMBERS = r"\d\.png|zarr\.json"
OLD_FILES = {"0.png": b"old", "1.png": b"old", "5.png": b"old", "zarr.json": b"old"}
NEW_FILES = {"0.png": b"new!", "1.png": b"new!", "2.png": b"new!", "zarr.json": b"new!"}


@pytest.fixture(params=["disk", "object storage"])
def output(request, tmp_path):
    return Directory(str(tmp_path / "out") if request.param == "disk" else f"memory://{uuid.uuid4().hex}/out")


def write_output(output, files):
    with stage_directory(output.location, MEMBERS, overwrite=True) as staged:
        staged.write_files(files.items())


def read_output(output):
    return {name: output.read(name) for name in output.list_file_sizes()}


def fail_at_change(patch, index, error):
    """Raise `error` in place of the change with this index. Returns a list that is then not empty."""
    counter = itertools.count()
    failures = []

    def wrap_change(change):
        def change_or_fail(*args, **kwargs):
            if next(counter) == index:
                failures.append(error)
                raise error
            return change(*args, **kwargs)

        return change_or_fail

    for owner, name in ((os, "replace"), (os, "remove"), (MemoryFileSystem, "cp_file"), (MemoryFileSystem, "rm_file")):
        patch.setattr(owner, name, wrap_change(getattr(owner, name)))
    return failures


def test_keyboard_interrupt_at_any_change_leaves_a_whole_output(output, monkeypatch):
    monkeypatch.setattr("streamseg.store.lock.LEASE_TIMEOUT", 0)
    outcomes = []
    for index in itertools.count():
        write_output(output, OLD_FILES)
        with monkeypatch.context() as patch:
            failures = fail_at_change(patch, index, KeyboardInterrupt())
            try:
                write_output(output, NEW_FILES)
            except KeyboardInterrupt:
                outcomes.append({name: data for name, data in read_output(output).items() if "streamseg" not in name})
        if not failures:
            break
    assert all(outcome in (OLD_FILES, NEW_FILES) for outcome in outcomes)
    assert outcomes.count(NEW_FILES) > len(OLD_FILES) + len(NEW_FILES) - 1
    assert read_output(output) == NEW_FILES


def test_next_run_completes_a_commit_that_crashed(output, monkeypatch):
    write_output(output, OLD_FILES)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Directory, "move_into", lambda *_: 1 / 0)
        write_output(output, NEW_FILES)
    assert not output.exists("zarr.json")
    with open_transaction(output) as transaction:
        assert transaction.has_recovered
    assert read_output(output) == NEW_FILES


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("kind", ["result", "ingest", "png", "file"])
def test_new_files_are_synced_before_old_ones_are_touched(tmp_path, monkeypatch, kind):
    result = streamseg.segment(VIDEO)
    path = tmp_path / ("out.csv" if kind == "file" else "out")
    write = {"result": streamseg.segment, "ingest": streamseg.ingest}.get(kind, streamseg.export)
    source = result if write is streamseg.export else VIDEO
    write(source, path)
    synced_inodes = set()
    synced_before_swap = []

    def wrap_change(change):
        def record_change(*paths):
            if STAGING_DIRECTORY not in str(paths[-1]) and not synced_before_swap:
                synced_before_swap.append(synced_inodes.copy())
            change(*paths)

        return record_change

    monkeypatch.setattr(os, "fsync", lambda descriptor: synced_inodes.add(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "remove", wrap_change(os.remove))
    monkeypatch.setattr(os, "replace", wrap_change(os.replace))
    write(source, path, overwrite=True)
    new_inodes = {file.stat().st_ino for file in (path, *path.rglob("*")) if file.is_file()}
    assert new_inodes and new_inodes <= synced_before_swap[0]


def test_asynchronous_copies_are_confirmed_before_their_sources_are_deleted(monkeypatch):
    output = Directory(f"memory://{uuid.uuid4().hex}/out")
    pending = []

    def start_copy(filesystem, source, destination):
        filesystem.pipe_file(destination, b"")
        pending.append((source, destination))

    def finish_copies(_seconds):
        while pending:
            source, destination = pending.pop()
            MemoryFileSystem().pipe_file(destination, MemoryFileSystem().cat_file(source))

    monkeypatch.setattr(MemoryFileSystem, "cp_file", start_copy)
    monkeypatch.setattr(directory_module.time, "sleep", finish_copies)
    write_output(output, NEW_FILES)
    assert read_output(output) == NEW_FILES


def test_failed_ingest_keeps_the_old_copy(output, monkeypatch):
    streamseg.ingest(VIDEO, output.location)
    before = read_output(output)
    monkeypatch.setattr("streamseg.api.ingest._write_subclip", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        streamseg.ingest(VIDEO[::-1], output.location, overwrite=True)
    assert read_output(output) == before


@pytest.mark.parametrize("name", ["masks", "labels.zarr", "labels.tif", "track.csv"])
def test_export_to_object_storage_equals_local_export(tmp_path, name):
    result = streamseg.segment(VIDEO)
    remote = Directory(f"memory://{tmp_path.name}")
    for destination in (tmp_path / name, f"{remote.location}/{name}"):
        streamseg.export(result, destination)
    assert read_output(remote) == read_output(Directory(str(tmp_path)))


def test_directory_of_an_ended_run_rejects_writes(output, monkeypatch):
    monkeypatch.setattr("streamseg.store.transaction._REMOTE_TOKEN_CHECK_INTERVAL", 0)
    with pytest.raises(KeyboardInterrupt), stage_directory(output.location, MEMBERS, overwrite=False) as stale:
        raise KeyboardInterrupt
    write_output(output, NEW_FILES)
    with pytest.raises(StoreError, match="no longer belongs to this run"):
        stale.write("0.png", b"stale")
    assert read_output(output) == NEW_FILES


def test_commit_checks_the_lock(tmp_path):
    output = Directory(str(tmp_path))
    transaction = Transaction(output, output / STAGING_DIRECTORY, lambda: 1 / 0, has_recovered=False)
    transaction.get_staged_output("run").write("0.png", b"new")
    with pytest.raises(ZeroDivisionError):
        transaction.commit("run", MEMBERS)
    assert not output.exists("0.png")


SIGNALLED_EXPORT = """
import os, sys
from streamseg.store.outputs import stage_directory, stage_file
with stage_directory("new/masks", ".*", True) as directory, stage_file("out.csv", True) as path:
    directory.write("0.png", b"new")
    path.write_text("new")
    os.kill(os.getpid(), int(sys.argv[1]))
    sys.stdin.read()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
@pytest.mark.slow
def test_termination_leaves_no_staging_and_the_next_run_cleans_up_after_a_kill(tmp_path):
    (tmp_path / "out.csv").write_text("old")
    command = [sys.executable, "-c", SIGNALLED_EXPORT]
    assert subprocess.run([*command, str(signal.SIGTERM)], cwd=tmp_path).returncode == 128 + signal.SIGTERM
    assert snapshot_directory(tmp_path) == {"out.csv": b"old"}
    assert subprocess.run([*command, str(signal.SIGKILL)], cwd=tmp_path).returncode == -signal.SIGKILL
    with stage_file(tmp_path / "out.csv", overwrite=True) as path:
        path.write_text("next")
    write_output(Directory(str(tmp_path / "new/masks")), {"1.png": b"next"})
    expected = {"out.csv": b"next", "new": False, "new/masks": False, "new/masks/1.png": b"next"}
    assert snapshot_directory(tmp_path) == expected
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.slow
def test_overwrite_removes_only_the_old_result(tmp_path):
    store = tmp_path / "out[1].zarr"
    streamseg.segment(VIDEO, store, n_clusters=2)
    (store / LABELS_PATH / "c.4.0.0").touch()  # as a longer video would have
    user_files = [store / name for name in ("notes.txt", "labels/mine/zarr.json", "levels/1/c.txt", "scratch/c.0")]
    for path in user_files:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    result = streamseg.segment(VIDEO[:4], store, overwrite=True)
    assert np.array_equal(result.cut(1)[:], streamseg.segment(VIDEO[:4]).cut(1)[:])
    assert [path.read_text() for path in user_files] == ["mine"] * 4
    assert not (store / "clusters").exists()
    assert not (store / LABELS_PATH / "c.4.0.0").exists()
    assert not list(store.glob("streamseg*"))


@pytest.mark.parametrize("name", ["clip.mp4", ".", "directory"])
def test_overwrite_rejects_the_input_and_foreign_directories(tmp_path, name):
    clip = write_clip(tmp_path / "clip.mp4", 3)
    (tmp_path / "directory/labels").mkdir(parents=True)
    before = snapshot_directory(tmp_path)
    with pytest.raises(StoreError, match=r"over the input|holds other files"):
        streamseg.segment(clip, tmp_path / name, overwrite=True)
    assert snapshot_directory(tmp_path) == before


@pytest.mark.parametrize("name", ["new/deep/out.zarr", "empty", "old.zarr"])
def test_corrupt_input_found_halfway_changes_nothing(tmp_path, name):
    (tmp_path / "empty").mkdir()
    streamseg.export(streamseg.segment(VIDEO, tmp_path / "old.zarr"), tmp_path / "frames", format="png")
    max((tmp_path / "frames").glob("*.png")).write_bytes(b"not an image")
    before = snapshot_directory(tmp_path)
    with pytest.raises(InputError):
        streamseg.segment(tmp_path / "frames", tmp_path / name, overwrite=True, volume_frames=2)
    assert snapshot_directory(tmp_path) == before
