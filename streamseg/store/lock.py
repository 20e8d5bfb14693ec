"""An exclusive writer lock for each output, which is released when its process exits."""

import logging
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from streamseg.errors import StorageError, StoreError
from streamseg.store.directory import Directory

log = logging.getLogger(__name__)

LOCK_FILE = "streamseg.lock"
LOCK_PATTERN = re.compile(r"streamseg\.lock(?:\.(\d+))?")
HEARTBEAT_INTERVAL = 2.0  # seconds
LEASE_TIMEOUT = 20.0  # seconds without a heartbeat, after which the holder counts as dead


def acquire_lock(directory: Directory) -> AbstractContextManager[Callable[[], None]]:
    """Lock `directory`, or raise `StoreError` if it is locked. Yield a function that raises if the lock is lost."""
    return _acquire_file_lock(directory) if directory.is_local else _Lease(directory).acquire()


@contextmanager
def _acquire_file_lock(directory: Directory) -> Iterator[Callable[[], None]]:
    """Acquire an OS file lock, which is released on any process exit, including a crash."""
    path = Path(directory.location, LOCK_FILE)
    try:
        lock = FileLock(path).acquire(blocking=False)
    except Timeout:
        raise _make_busy_error(directory) from None
    with lock:
        try:
            yield lambda: None
        finally:
            with suppress(OSError):  # Windows cannot remove an open file
                path.unlink()


class _Lease:
    """A lock on object storage: a file that is created by a conditional write, and rewritten as a heartbeat.

    Other runs poll the file for changes, so no clocks are compared. To acquire an expired lease, a run creates the
    file of the next generation, which again only one run can. The highest generation holds the lock.
    """

    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._token = uuid.uuid4().bytes
        self._name = LOCK_FILE
        self._released = threading.Event()

    @contextmanager
    def acquire(self) -> Iterator[Callable[[], None]]:
        expired = self._wait_for_expiry()
        if expired:
            self._name = f"{LOCK_FILE}.{max(map(_get_generation, expired)) + 1}"
        with suppress(FileExistsError):  # the file may be ours, from a request that was retried
            self._directory.create_object(self._name, self._token)
        heartbeat = threading.Thread(target=self._send_heartbeats, daemon=True)
        heartbeat.start()
        try:
            # If the write was slow, a run may have started at another generation meanwhile.
            others = self._read_files()
            is_ours = others.pop(self._name, b"").startswith(self._token)
            if not (is_ours and others.items() <= expired.items()):
                raise _make_busy_error(self._directory)
            self._directory.delete(expired)
            yield self._check_lease
        finally:
            self._released.set()
            heartbeat.join()
            with suppress(StorageError):  # the lease then expires
                if self._read_files().get(self._name, b"").startswith(self._token):
                    self._directory.delete([self._name])

    def _wait_for_expiry(self) -> dict[str, bytes]:
        """Wait for the existing leases to expire and return their files, or raise if one is renewed."""
        initial = self._read_files()
        if initial:
            log.info("The output is locked. Waiting up to %g seconds to see whether its run is alive.", LEASE_TIMEOUT)
        deadline = time.monotonic() + LEASE_TIMEOUT
        current = initial
        while current and time.monotonic() < deadline:
            time.sleep(HEARTBEAT_INTERVAL / 2)
            current = self._read_files()
            if not current.items() <= initial.items():
                raise _make_busy_error(self._directory)
        return current

    def _send_heartbeats(self) -> None:
        while not self._released.wait(HEARTBEAT_INTERVAL):
            with suppress(StorageError):  # the next heartbeat may succeed
                if not self._is_held():
                    return
                self._directory.write(self._name, self._token + uuid.uuid4().bytes)

    def _check_lease(self) -> None:
        if not self._is_held():
            raise StoreError(f"another run has taken over {self._directory.location}, since this run's lease expired")

    def _is_held(self) -> bool:
        files = self._read_files()
        return bool(files) and files[max(files, key=_get_generation)].startswith(self._token)

    def _read_files(self) -> dict[str, bytes]:
        files = {}
        for name in filter(LOCK_PATTERN.fullmatch, self._directory.list_entries()):
            with suppress(FileNotFoundError):
                files[name] = self._directory.read(name)
        return files


def _get_generation(name: str) -> int:
    return int(name.removeprefix(LOCK_FILE).lstrip(".") or 0)


def _make_busy_error(directory: Directory) -> StoreError:
    return StoreError(f"another run is writing {directory.location}; wait for it to end, or choose another output")
