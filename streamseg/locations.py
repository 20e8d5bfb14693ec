"""Paths and fsspec URLs: normalization, comparison, and storage access with retries.

A location is an absolute path or a URL. It may contain credentials, so pass it through `redact_secrets` before
storing, logging or hashing it. Error messages are redacted by `StreamsegError`.
"""

import atexit
import errno
import io
import logging
import os
import tempfile
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import fsspec
from fsspec.config import conf as fsspec_config
from fsspec.implementations.local import LocalFileSystem
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from streamseg.errors import StorageError, StreamsegError
from streamseg.redaction import escape_spaces, redact_location, redact_secrets

STAGING_DIRECTORY = "streamseg-staging"  # the subdirectory of an output that is being written
_HTTP_RETRIES = {"retries": 7, "retry_wait": 1.0}
# Each library's own settings, chosen so that the waits add up to over a minute. gcsfs and adlfs do that by default.
RETRY_OPTIONS: dict[str, dict[str, Any]] = {
    "s3": {"config_kwargs": {"retries": {"mode": "standard", "max_attempts": 16}}},
    "http": _HTTP_RETRIES,
    "https": _HTTP_RETRIES,
}
_TRANSIENT_ERRNOS = {errno.EIO, errno.ESTALE, errno.EAGAIN, errno.ETIMEDOUT}
# The operating system has no retry setting, and a network file system may fail a single call.
DISK_RETRIES = Retrying(
    retry=retry_if_exception(lambda error: getattr(error, "errno", None) in _TRANSIENT_ERRNOS),
    stop=stop_after_attempt(6),
    wait=wait_exponential(0.1),
    reraise=True,
)
# These describe the path or the data, and are the caller's to interpret.
_PATH_ERRORS = (FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError)
_DATA_ERRORS = (StreamsegError, ValueError, RuntimeError, LookupError, MemoryError)
_LOCAL_FILESYSTEM = LocalFileSystem()


def is_url(location: str) -> bool:
    return "://" in location


def normalize_location(location: str | os.PathLike) -> str:
    """Convert a path or a file URI to an absolute path, and remove the trailing slash of any other URL."""
    text = escape_spaces(os.fspath(location))
    head, chain_separator, archive = text.rpartition("::")
    if chain_separator and is_url(head) and "[" not in head:  # "::" also occurs in an IPv6 address
        return f"{head}::{normalize_location(archive)}"
    scheme, separator, rest = text.partition("://")
    if separator and scheme.lower() in ("file", "local"):
        path_text = rest.removeprefix("localhost") if rest.startswith("localhost/") else rest
        # fsspec users do not percent-encode.
        text = path_text if Path(path_text).exists() else unquote(path_text)
    elif separator:
        return text if text.endswith("://") or "?" in text else text.rstrip("/")
    path = Path(text).expanduser().absolute()
    # The directory before a ".." may be deleted later. Symbolic links after it stay, since users name files by them.
    last_parent = next((part for part in (path, *path.parents) if part.name == ".."), None)
    return str(path if last_parent is None else last_parent.resolve() / path.relative_to(last_parent))


def join_location(directory: str, name: str) -> str:
    """Append `name` to the path of `directory`, before any HTTP query and before the rest of a "::" chain."""
    if not is_url(directory):
        return f"{directory}/{name}"
    links = directory.split("::")
    index = next(
        index for index, link in enumerate(links) if is_url(link)
    )  # a cache, as in "simplecache::", has no path
    path, separator, query = links[index].partition("?") if links[index].startswith("http") else (links[index], "", "")
    links[index] = f"{path}{'' if path.endswith('/') else '/'}{name}{separator}{query}"
    return "::".join(links)


def get_location_path(location: str) -> str:
    """Return the part of `location` that ends in its file name: no HTTP query, credentials or outer "::" chain."""
    if not is_url(location):
        return location
    return redact_location(next(link for link in location.split("::") if is_url(link)))


def is_inside(location: str | os.PathLike, directory: str | os.PathLike) -> bool:
    """Return whether `location` is `directory` or a descendant of it, after canonicalizing both."""
    inner, outer = (normalize_location(os.fspath(each).rpartition("::")[2]) for each in (location, directory))
    if is_url(inner) or is_url(outer):
        return is_url(inner) and is_url(outer) and _canonicalize_url(inner).startswith(_canonicalize_url(outer))
    inner_path = Path(inner).resolve()
    outer_path = Path(outer).resolve()
    if not outer_path.exists():
        return inner_path.is_relative_to(outer_path)
    # Comparing inodes covers bind mounts, hard links and case-insensitive file systems.
    return any(path.exists() and path.samefile(outer_path) for path in (inner_path, *inner_path.parents))


def _canonicalize_url(location: str) -> str:
    filesystem, path = get_filesystem(redact_secrets(location))
    segments = [segment for segment in path.split("/") if segment not in ("", ".")]
    return f"{type(filesystem).__name__}/{'/'.join(segments)}/"


def get_storage_options(location: str, retry: bool = True) -> dict[str, Any]:
    """Return the fsspec options for a URL, by protocol. The user's own fsspec configuration takes precedence."""
    options = {}
    for link in location.split("::"):
        protocol = link.partition("://")[0]
        defaults = RETRY_OPTIONS.get("s3" if protocol == "s3a" else protocol, {}) if retry else {}
        configured = fsspec_config.get(protocol, {})
        options[protocol] = {
            name: value | configured.get(name, {}) if isinstance(value, dict) else configured.get(name, value)
            for name, value in defaults.items()
        }
    # A cached listing would hide what other processes write.
    options[protocol]["use_listings_cache"] = False
    return options if "::" in location else options[protocol]


def get_filesystem(location: str, retry: bool = True) -> tuple[Any, str]:
    """Return the fsspec file system of a normalized location, and the path within it."""
    if not is_url(location):
        return _LOCAL_FILESYSTEM, location
    logging.getLogger("fsspec.http").addFilter(_redact_log_record)  # it logs the whole URL with each retry
    if location.startswith("zip://") and "::" in location:
        member, _, archive = location.removeprefix("zip://").partition("::")
        # An archive without a signature may have changed, so its key matches no cached one.
        return _open_zip_archive(archive, get_file_signature(archive) or object()), member.strip("/")
    try:
        return fsspec.url_to_fs(location, **get_storage_options(location, retry))
    except Exception as error:  # an unknown protocol, a missing package, or an unreadable archive
        raise _make_storage_error(location, error) from None


@lru_cache(maxsize=4)
def _open_zip_archive(location: str, signature: object) -> Any:
    """Open a ZIP archive with caching. fsspec would parse its central directory again for each member."""
    return call_storage(location, fsspec.filesystem, "zip", fo=open_binary(location))


atexit.register(_open_zip_archive.cache_clear)  # an archive cannot close once fsspec's module is unloaded


def _redact_log_record(record: logging.LogRecord) -> bool:
    record.msg = redact_secrets(record.getMessage())
    record.args = None
    return True


def call_storage[Value](location: str, function: Callable[..., Value], *args: Any, **kwargs: Any) -> Value:
    """Call a `function` that accesses `location`, and report a failure of the storage as `StorageError`.

    Errors about the path, such as FileNotFoundError, and about the data, such as a codec's ValueError, propagate.
    """
    try:
        if is_url(location):
            return function(*args, **kwargs)
        return DISK_RETRIES(function, *args, **kwargs)
    except _PATH_ERRORS as error:
        # fsspec reports any failed HTTP request, even a 403 or a refused connection, as a missing file.
        if location.startswith("http") and error.__cause__ and getattr(error.__cause__, "status", None) != 404:
            raise _make_storage_error(location, error.__cause__) from None
        raise type(error)(error.errno, error.strerror or "No such file", redact_secrets(location)) from None
    except Exception as error:  # each storage library has its own exception types
        if isinstance(error, _DATA_ERRORS) and not isinstance(error, OSError):
            raise
        raise _make_storage_error(location, error) from None


def _make_storage_error(location: str, error: BaseException) -> StorageError:
    if hasattr(error, "status") and hasattr(error, "message"):
        cause = f"HTTP {error.status} {error.message}"
    else:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return StorageError(f"cannot access {location}: {' '.join(cause.split())}")


def get_file_info(location: str, retry: bool = True) -> dict[str, Any] | None:
    """Return fsspec's details of a file or directory, or None if it does not exist.

    Unlike fsspec's `exists` and `isfile`, it does not report a failed request as a missing file.
    """
    try:
        filesystem, path = get_filesystem(location, retry)
        return call_storage(location, filesystem.info, path)
    except FileNotFoundError, NotADirectoryError:
        return None
    except ValueError as error:  # a malformed URL
        raise _make_storage_error(location, error) from None


def check_storage_reachable(location: str) -> None:
    """Raise `StorageError` if the storage does not respond. Retries are few, since the URL may be mistyped."""
    get_file_info(location, retry=False)


def get_file_signature(location: str, info: dict[str, Any] | None = None) -> tuple[str, ...] | None:
    """Return metadata that changes whenever the file's content does, or None if the storage has none.

    `info` is the file's entry in a detailed fsspec listing, which saves a request.
    """
    info = info or get_file_info(location) or {}
    # "created" is st_ctime on POSIX, which `cp -p` and `touch` cannot set back. HTTP's Last-Modified is too coarse.
    keys = ("ETag", "etag", "generation", "CRC") if is_url(location) else ("mtime", "created", "ino")
    values = [str(info[key]) for key in keys if info.get(key) is not None]
    return (str(info["size"]), *values) if values else None


def read_bytes(location: str, start: int | None = None, stop: int | None = None) -> bytes:
    """Read a whole file, or the bytes `[start:stop]` of it."""
    if not is_url(location) and start is None and stop is None:
        return call_storage(location, Path(location).read_bytes)
    filesystem, path = get_filesystem(location)
    return call_storage(location, filesystem.cat_file, path, start=start, end=stop)


def open_binary(location: str) -> io.BufferedReader:
    """Open a file for random access. A failed read raises `StorageError`, which decoders propagate."""
    return io.BufferedReader(_StorageFile(location))


class _StorageFile(io.RawIOBase):
    _file: Any = None

    def __init__(self, location: str) -> None:
        self.name = get_location_path(location)
        self._location = location
        if is_url(location):
            filesystem, path = get_filesystem(location)
            self._file = call_storage(location, filesystem.open, path, "rb")
            if location.startswith("http") and not self._file.seekable():
                self._download_file()
        else:
            self._file = call_storage(location, io.FileIO, location)

    def readinto(self, buffer: Any) -> int:
        try:
            return call_storage(self._location, self._file.readinto, buffer)
        except (ValueError, FileNotFoundError) as error:
            if isinstance(error, FileNotFoundError) or not self._location.startswith("http"):
                raise _make_storage_error(self._location, error) from None
        self._download_file()  # fsspec raises ValueError if the server ignores a range request
        return self._file.readinto(buffer)

    def _download_file(self) -> None:
        """Download the file and read from the temporary copy, for a server without range requests."""
        filesystem, path = get_filesystem(self._location)
        remote_file = self._file
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  (closed by `close`)
        with remote_file:
            call_storage(self._location, filesystem.get_file, path, self._file)
            self._file.seek(remote_file.tell())

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        super().close()
