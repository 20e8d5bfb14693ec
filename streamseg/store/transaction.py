"""Output transactions: locking, staging, syncing and replacing the previous output.

All uncommitted data is in the output's subdirectory `streamseg-staging`:

    writer            the token of the run that may write; writes by other runs are rejected
    checkpoint.json   present if a later run can resume this one
    RUN_ID/output/    the new files
    RUN_ID/scratch/   intermediate task results
    commit.json       present once the new files are complete and durable

Tasks write only below their own run's id, so a task that outlives its run cannot alter any other output. From the
moment that `commit.json` exists, the swap is completed: by this process, or by the next one that opens the output.
"""

import re
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from streamseg.errors import StorageError, StoreError
from streamseg.locations import STAGING_DIRECTORY
from streamseg.store.directory import PARTIAL_FILE_PATTERN, Directory, sync_path
from streamseg.store.lock import LOCK_PATTERN, acquire_lock
from streamseg.store.schema import METADATA_FILE

CHECKPOINT_FILE = "checkpoint.json"
_WRITER_TOKEN_FILE = "writer"
_COMMIT_FILE = "commit.json"
_IGNORED_FILES = re.compile(rf"\.DS_Store|Thumbs\.db|{STAGING_DIRECTORY}|{LOCK_PATTERN.pattern}|{PARTIAL_FILE_PATTERN}")
_REMOTE_TOKEN_CHECK_INTERVAL = 1.0  # seconds; a check before each write would double the requests


@dataclass(frozen=True)
class Transaction:
    """Exclusive access to an output directory, from `open_transaction`."""

    output: Directory
    staging: Directory
    check_lock: Callable[[], None]
    has_recovered: bool  # whether opening completed the commit of an interrupted run

    def start_run(self) -> str:
        """Delete the staged data of earlier runs, and return a new run id."""
        self.discard()
        return uuid.uuid4().hex

    def get_staged_output(self, run_id: str) -> Directory:
        return self.staging / f"{run_id}/output"

    def get_scratch(self, run_id: str) -> Directory:
        return self.staging / f"{run_id}/scratch"

    def discard(self) -> None:
        """Delete all staged work."""
        self.staging.delete([CHECKPOINT_FILE])  # first, since nothing else is trusted without it
        self.staging.delete(
            name for name in self.staging.list_file_sizes() if name not in (_WRITER_TOKEN_FILE, _COMMIT_FILE)
        )
        self.staging.prune()

    def commit(self, run_id: str, replaced_files: str, durable: bool = True) -> None:
        """Replace the files whose relative paths match the pattern `replaced_files` with the run's staged output."""
        staged = self.get_staged_output(run_id)
        staged.delete(name for name in staged.list_file_sizes() if name.endswith(".partial"))
        if durable:
            staged.sync()
            for directory in (self.staging / run_id, self.output) if self.output.is_local else ():
                sync_path(directory.location)
        self.check_lock()
        try:
            record = {"run": run_id, "replaced_files": replaced_files, "phase": "deleting"}
            self.staging.write_json(_COMMIT_FILE, record, durable)
            self.complete_commit()
        except KeyboardInterrupt, SystemExit:
            while True:  # the output is not whole until the swap ends, and every step can be repeated
                with suppress(KeyboardInterrupt, SystemExit):
                    self.complete_commit()
                    break
            raise

    def complete_commit(self) -> None:
        """Perform the remaining steps of the commit in `commit.json`, if there is one."""
        record = self.staging.read_json(_COMMIT_FILE)
        if record is None:
            return
        if record["phase"] == "deleting":
            self._delete_replaced_files(re.compile(record["replaced_files"]))
            self.staging.write_json(_COMMIT_FILE, {**record, "phase": "moving"}, durable=True)
        staged = self.get_staged_output(record["run"])
        staged.move_into(self.output, staged.list_entries() - {METADATA_FILE})
        staged.move_into(self.output, [METADATA_FILE])  # last, since it makes a zarr node readable
        self.discard()
        self.staging.delete([_COMMIT_FILE])

    def _delete_replaced_files(self, pattern: re.Pattern) -> None:
        names = [name for name in self.output.list_file_sizes() if pattern.fullmatch(name)]
        if METADATA_FILE in names:  # first, so that no reader sees a part of the old output
            self.output.delete([METADATA_FILE])
        self.output.delete(names)
        for entry in {name.partition("/")[0] for name in names if "/" in name}:
            (self.output / entry).prune()
        if self.output.is_local:
            sync_path(self.output.location)


@contextmanager
def open_transaction(output: Directory) -> Iterator[Transaction]:
    """Lock `output`, and complete any interrupted commit.

    On exit, including by exception or SIGTERM, staged work is deleted unless it has a checkpoint.
    """
    with _handle_termination_signals(), _remove_new_directories_if_empty(output), acquire_lock(output) as check_lock:
        staging = output / STAGING_DIRECTORY
        token = _WriterToken(staging)
        guarded_output = Directory(output.location, token.check)
        transaction = Transaction(
            guarded_output, guarded_output / STAGING_DIRECTORY, check_lock, staging.exists(_COMMIT_FILE)
        )
        try:
            staging.write(_WRITER_TOKEN_FILE, token.value)
            transaction.complete_commit()
            yield transaction
        finally:
            with suppress(StorageError):  # the next run cleans up instead, and the first error is the one to report
                if token.is_current():
                    staging.delete([_WRITER_TOKEN_FILE])
                    if not {CHECKPOINT_FILE, _COMMIT_FILE} & staging.list_entries():
                        staging.remove()


def is_ignored_file(name: str) -> bool:
    """Return whether `name` is that of a transaction's file or of file manager metadata."""
    return bool(_IGNORED_FILES.fullmatch(name))


def list_content(output: Directory) -> set[str]:
    """Return the entries of `output`, excluding transaction files and file manager metadata."""
    return {entry for entry in output.list_entries() if not is_ignored_file(entry)}


def has_pending_commit(output: Directory) -> bool:
    """Return whether `output` has an incomplete commit."""
    return (output / STAGING_DIRECTORY).exists(_COMMIT_FILE)


class _WriterToken:
    """A picklable token with which a task checks that its run is still the output's writer."""

    def __init__(self, staging: Directory) -> None:
        self.value = uuid.uuid4().hex.encode()
        self._staging = staging
        self._valid_until = 0.0

    def __getstate__(self) -> dict:
        return {**vars(self), "_valid_until": 0.0}  # monotonic clocks differ between machines

    def is_current(self) -> bool:
        try:
            return self._staging.read(_WRITER_TOKEN_FILE) == self.value
        except FileNotFoundError, NotADirectoryError:
            return False

    def check(self) -> None:
        if time.monotonic() < self._valid_until:
            return
        if not self.is_current():
            raise StoreError(f"{self._staging.location} is not visible here, or no longer belongs to this run")
        if not self._staging.is_local:
            self._valid_until = time.monotonic() + _REMOTE_TOKEN_CHECK_INTERVAL


@contextmanager
def _handle_termination_signals() -> Iterator[None]:
    """Convert termination signals to `SystemExit`, so that cleanup handlers run."""

    def raise_exit(number: int, _frame: object) -> None:
        raise SystemExit(128 + number)

    numbers = []
    if threading.current_thread() is threading.main_thread():
        numbers = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
        numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, raise_exit)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def _remove_new_directories_if_empty(directory: Directory) -> Iterator[None]:
    path = Path(directory.location)
    ancestors = (path, *path.parents) if directory.is_local else ()
    new_directories = list(takewhile(lambda ancestor: not ancestor.exists(), ancestors))
    try:
        yield
    finally:
        for new_directory in new_directories:
            with suppress(OSError):
                new_directory.rmdir()
