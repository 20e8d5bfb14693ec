"""A directory on a disk or on object storage, with atomic file writes."""

# A run writes many small files, and constructing a `Path` takes as long as writing one.
# ruff: noqa: PTH103, PTH105, PTH112, PTH120, PTH123

import errno
import json
import os
import re
import secrets
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from typing import Any

from streamseg.errors import StorageError, StoreError
from streamseg.locations import (
    call_storage,
    check_storage_reachable,
    get_file_info,
    get_filesystem,
    is_url,
    join_location,
    normalize_location,
    read_bytes,
)

PARTIAL_FILE_PATTERN = r"[\w.]+\.[0-9a-f]{32}\.partial"  # what an interrupted write leaves; zarr names its own alike
_MAX_CONCURRENT_REQUESTS = 32
_COPY_TIMEOUT = 600.0


@dataclass(frozen=True)
class Directory:
    """A local or remote directory. Only its location is pickled, so each worker uses its own credentials."""

    location: str = field(repr=False)
    guard: Callable[[], None] | None = None  # called before each change; raises if the run has ended

    @classmethod
    def from_location(cls, location: str | os.PathLike) -> Directory:
        """Create a `Directory` from a path or URL, and check that its storage is reachable."""
        location = normalize_location(location)
        if not is_url(location):
            return cls(str(Path(location).resolve()))
        check_storage_reachable(location)
        # Object storage would take "//" for a directory with an empty name.
        return cls(location if location.startswith("http") else re.sub(r"(?<=[^:/])/{2,}", "/", location))

    def __truediv__(self, name: str) -> Directory:
        return Directory(join_location(self.location, name), self.guard)

    @property
    def is_local(self) -> bool:
        return not is_url(self.location)

    def exists(self, name: str = "") -> bool:
        return get_file_info(self._join_path(name)) is not None

    def is_file(self) -> bool:
        """Return whether this directory's location is an existing file."""
        info = get_file_info(self.location)
        return info is not None and info["type"] != "directory"

    def list_entries(self) -> set[str]:
        """Return the names of the files and subdirectories; none if the directory does not exist."""
        filesystem, path = get_filesystem(self.location)
        try:
            paths = call_storage(self.location, filesystem.ls, path, detail=False)
        except FileNotFoundError, NotADirectoryError:
            return set()
        return {entry[len(path) :].strip("/") for entry in paths} - {""}

    def list_file_sizes(self) -> dict[str, int]:
        """Return the size of each file at any depth, by its relative path."""
        filesystem, path = get_filesystem(self.location)
        infos = call_storage(self.location, filesystem.find, path, detail=True)
        return {name[len(path) + 1 :]: info["size"] for name, info in infos.items() if name[len(path) + 1 :]}

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> bytes:
        """Read a file, or its bytes `[start:stop]`."""
        return read_bytes(self._join_path(name), start, stop)

    def read_json(self, name: str) -> Any:
        """Return the parsed file, or None if it does not exist."""
        try:
            return json.loads(self.read(name))
        except FileNotFoundError, NotADirectoryError:
            return None
        except ValueError:
            raise StoreError(f"{self._join_path(name)} is damaged; restore it, or delete its directory") from None

    def write(self, name: str, content: bytes, durable: bool = False) -> None:
        """Create or replace a file atomically. A `durable` file survives a power failure once this returns."""
        self.check_guard()
        if self.is_local:
            call_storage(self._join_path(name), _write_local_file, self._join_path(name), content, durable)
        else:
            self._put_object(name, content)

    def write_json(self, name: str, value: Any, durable: bool = False) -> None:
        self.write(name, json.dumps(value, indent=2).encode(), durable)

    def write_files(self, files: Iterable[tuple[str, bytes]]) -> None:
        """Write each (name, content) pair of an iterable, consuming it lazily."""
        self.run_requests(lambda file: self.write(*file), files)

    def create_object(self, name: str, content: bytes) -> None:
        """Write a file on object storage, or raise FileExistsError, in one conditional request."""
        self._put_object(name, content, mode="create")

    def delete(self, names: Iterable[str]) -> None:
        """Delete the named files, ignoring those that do not exist."""

        def delete_file(name: str) -> None:
            with suppress(FileNotFoundError):
                self._call_storage("rm_file", name)

        self.check_guard()
        self.run_requests(delete_file, names)

    def remove(self) -> None:
        """Delete the directory with all of its content."""
        self.delete(self.list_file_sizes())
        self.prune()

    def prune(self) -> None:
        """Recursively delete the subdirectories that contain no files, and this directory if it becomes empty."""
        for path, _, _ in os.walk(self.location, topdown=False) if self.is_local else ():
            with suppress(OSError):
                Path(path).rmdir()

    def sync(self) -> None:
        """Flush every file and subdirectory to the disk. A write to object storage is durable already."""
        walk = os.walk(self.location) if self.is_local else ()
        paths = (f"{parent}/{name}" for parent, _, names in walk for name in (*names, "."))
        # Concurrent calls share the file system's journal commits.
        _run_concurrent_calls(lambda path: call_storage(path, sync_path, path), paths)

    def move_into(self, destination: Directory, names: Iterable[str]) -> None:
        """Move files or subdirectories into `destination`, merging with its subdirectories.

        Each source is deleted only once its copy is durable, so an interrupted move can be repeated.
        """
        self.check_guard()
        if self.is_local:
            call_storage(self.location, _merge_local_entries, Path(self.location), Path(destination.location), names)
            return
        names = set(names)
        sizes = {name: size for name, size in self.list_file_sizes().items() if name.partition("/")[0] in names}
        _, destination_path = get_filesystem(destination.location)

        def copy_file(name: str) -> None:
            self.check_guard()
            self._call_storage("cp_file", name, f"{destination_path}/{name}")

        self.run_requests(copy_file, sizes)
        deadline = time.monotonic() + _COPY_TIMEOUT
        # Azure copies asynchronously, and lists a pending copy with size 0.
        while not sizes.items() <= destination.list_file_sizes().items():
            if time.monotonic() > deadline:
                raise StorageError(f"copies to {destination.location} are still pending; run the same command again")
            time.sleep(0.5)
        self.delete(sizes)

    def run_requests[Item](self, request: Callable[[Item], None], items: Iterable[Item]) -> None:
        """Call `request` for each item: concurrently on object storage, where each is a round trip."""
        if self.is_local:
            for item in items:
                request(item)
        else:
            _run_concurrent_calls(request, items)

    def _join_path(self, name: str) -> str:
        return join_location(self.location, name) if name else self.location

    def _put_object(self, name: str, content: bytes, **options: Any) -> None:
        try:
            self._call_storage("pipe_file", name, content, **options)
        except FileNotFoundError:
            raise StorageError(f"cannot write to {self.location}: its bucket or container does not exist") from None

    def _call_storage(self, method: str, name: str, *args: Any, **kwargs: Any) -> Any:
        filesystem, path = get_filesystem(self._join_path(name))
        return call_storage(self._join_path(name), getattr(filesystem, method), path, *args, **kwargs)

    def check_guard(self) -> None:
        """Raise `StoreError` if the directory belongs to a transaction for which this process has no write access."""
        if self.guard:
            self.guard()


def sync_path(path: str | os.PathLike) -> None:
    """Flush a local file's content, or a local directory's entries, to the disk."""
    is_directory = os.path.isdir(path)
    if is_directory and os.name == "nt":  # Windows cannot open a directory
        return
    descriptor = os.open(path, os.O_RDONLY if is_directory else os.O_RDWR)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems have no fsync
            raise
    finally:
        os.close(descriptor)


def _run_concurrent_calls[Item](request: Callable[[Item], None], items: Iterable[Item]) -> None:
    with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS) as pool:
        for batch in batched(items, 2 * _MAX_CONCURRENT_REQUESTS, strict=False):
            list(pool.map(request, batch))


def _write_local_file(path: str, content: bytes, durable: bool) -> None:
    parent = os.path.dirname(path)
    if not os.path.isdir(parent):
        os.makedirs(parent, exist_ok=True)
    partial_path = f"{path}.{secrets.token_hex(16)}.partial"
    try:
        with open(partial_path, "wb") as file:
            file.write(content)
        if durable:
            sync_path(partial_path)
        os.replace(partial_path, path)
    except BaseException:
        Path(partial_path).unlink(missing_ok=True)
        raise
    if durable:
        sync_path(parent)


def _merge_local_entries(source: Path, destination: Path, names: Iterable[str]) -> None:
    for name in names:
        if (source / name).is_dir() and (destination / name).is_dir():
            _merge_local_entries(source / name, destination / name, [path.name for path in (source / name).iterdir()])
        elif (source / name).exists():
            (source / name).replace(destination / name)
    sync_path(destination)
