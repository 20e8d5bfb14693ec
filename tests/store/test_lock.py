"""An output has one writer at a time."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

import streamseg
from streamseg.errors import StoreError
from streamseg.pipeline import driver
from streamseg.store import lock
from streamseg.store.directory import Directory
from tests.helpers.scenes import make_moving_discs

VIDEO = make_moving_discs(2, frames=6, height=32, width=40)[0]


@pytest.fixture
def remote(monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_INTERVAL", 0.02)
    return Directory(f"memory://{uuid.uuid4().hex}/out.zarr")


@pytest.mark.parametrize("is_local", [True, False])
def test_second_run_on_one_store_is_refused(tmp_path, remote, monkeypatch, is_local):
    store = tmp_path if is_local else remote.location
    expected = streamseg.segment(VIDEO).cut()[:]
    write_labels = driver.write_labels

    def write_during_second_run(*arguments):
        with ThreadPoolExecutor(1) as pool, pytest.raises(StoreError, match="another run is writing"):
            pool.submit(streamseg.segment, VIDEO, store, overwrite=True).result()
        write_labels(*arguments)

    monkeypatch.setattr(driver, "write_labels", write_during_second_run)
    assert np.array_equal(streamseg.segment(VIDEO, store).cut()[:], expected)


@pytest.mark.parametrize("has_dead_holder", [False, True])
@pytest.mark.parametrize("storage", ["memory", pytest.param("s3", marks=pytest.mark.slow)])
def test_slow_lease_write_does_not_make_a_second_holder(remote, monkeypatch, request, storage, has_dead_holder):
    if storage == "s3":
        request.getfixturevalue("s3")
        remote = Directory(f"s3://films/{uuid.uuid4().hex}")
    if has_dead_holder:
        monkeypatch.setattr(lock, "LEASE_TIMEOUT", 0.01)
        remote.write(lock.LOCK_FILE, b"a dead run")
    create_object = Directory.create_object
    with ExitStack() as fast_run:
        checks = []

        def create_after_fast_run(*arguments):
            monkeypatch.setattr(Directory, "create_object", create_object)
            checks.append(fast_run.enter_context(lock.acquire_lock(remote)))
            create_object(*arguments)

        monkeypatch.setattr(Directory, "create_object", create_after_fast_run)
        with pytest.raises(StoreError, match="another run is writing"), lock.acquire_lock(remote):
            pass
        checks[0]()
    assert not remote.list_entries()


def test_expired_lease_is_taken_over(remote, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_TIMEOUT", 0.1)
    remote.write(lock.LOCK_FILE, b"a dead run")
    result = streamseg.segment(VIDEO, remote.location)
    assert (
        result.store.directory.list_file_sizes().keys()
        == streamseg.segment(VIDEO).store.directory.list_file_sizes().keys()
    )


def test_holder_detects_takeover_and_leaves_the_new_lease(remote):
    with lock.acquire_lock(remote) as check_held:
        check_held()
        remote.write(f"{lock.LOCK_FILE}.1", b"another run")
        with pytest.raises(StoreError, match="taken over"):
            check_held()
    assert remote.read(f"{lock.LOCK_FILE}.1") == b"another run"
