"""Transactional writing of output files and directories, with checks against overwriting inputs or unrelated files."""

import glob
import os
import re
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import xxhash

from streamseg.errors import StoreError
from streamseg.locations import (
    STAGING_DIRECTORY,
    call_storage,
    get_file_info,
    get_filesystem,
    get_location_path,
    is_inside,
    is_url,
    normalize_location,
)
from streamseg.store.directory import Directory, sync_path
from streamseg.store.transaction import CHECKPOINT_FILE, is_ignored_file, list_content, open_transaction


@contextmanager
def stage_directory(
    destination: str | os.PathLike, member_pattern: str, overwrite: bool, inputs: Iterable[str] = ()
) -> Iterator[Directory]:
    """Yield a directory whose files replace those of `destination` if the block succeeds.

    Parameters
    ----------
    destination : path or URL
    member_pattern : str
        A regular expression for the entries and relative file paths that this kind of output has.
        A directory with any other is refused.
    overwrite : bool
        Whether to replace an earlier output.
    inputs : iterable of str
        Locations that `destination` must neither contain nor be inside.
    """
    output = _resolve_output(destination, inputs)
    if output.is_file():
        raise StoreError(f"{destination} is a file, and this output is a directory")
    _check_members(output, member_pattern, overwrite=True)  # before a lock file is put among the user's own
    with open_transaction(output) as transaction:
        _check_members(output, member_pattern, overwrite)
        run_id = transaction.start_run()
        yield transaction.get_staged_output(run_id)
        transaction.commit(run_id, member_pattern)


@contextmanager
def stage_file(destination: str | os.PathLike, overwrite: bool, inputs: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a local path whose file replaces `destination` if the block succeeds. See `stage_directory`."""
    output = _resolve_output(destination, inputs)
    _check_file(output.location, overwrite)
    name = Path(get_location_path(output.location)).name
    with ExitStack() as cleanup:
        if output.is_local:
            # Beside the destination, so that the swap is a rename. The name is fixed, so that the next run removes
            # what a killed one left.
            holder = Directory(str(Path(output.location).with_name(f".streamseg-{_hash_name(name)}")))
            cleanup.callback(holder.prune)
        else:
            holder = Directory(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="streamseg-")))
        transaction = cleanup.enter_context(open_transaction(holder))
        path = Path(transaction.get_staged_output(transaction.start_run()).location, name)  # writers use the suffix
        path.parent.mkdir(parents=True)
        yield path
        _check_file(output.location, overwrite)  # one may have appeared meanwhile
        call_storage(output.location, _publish_file, path, output)


def _hash_name(name: str) -> str:
    return xxhash.xxh3_64_hexdigest(os.fsencode(name))


def _publish_file(path: Path, output: Directory) -> None:
    if output.is_local:
        sync_path(path)
        path.replace(output.location)
        sync_path(Path(output.location).parent)
    else:  # an object appears only when its upload is complete
        filesystem, remote_path = get_filesystem(output.location)
        filesystem.put_file(str(path), remote_path)


def _resolve_output(destination: str | os.PathLike, inputs: Iterable[str]) -> Directory:
    output = Directory.from_location(destination)
    exists = output.exists()
    for location in _skip_sibling_files(inputs, output):
        overlaps = is_inside(output.location, location) or is_inside(location, output.location)
        if overlaps or (exists and _contains_input_file(output, location)):
            raise StoreError(f"{destination} would write into or over the input {location}; choose another output")
    return output


def _skip_sibling_files(locations: Iterable[str], output: Directory) -> Iterator[str]:
    """Yield `locations` with one regular file for each directory, since an output that contains one contains all.

    A list of frames or masks has thousands of files, and comparing each with `output` would outlast an export.
    """
    output_status = _read_link_status(output.location)
    directories = set()
    for location in locations:
        status = _read_link_status(location)
        if status and stat.S_ISREG(status.st_mode) and not (output_status and os.path.samestat(status, output_status)):
            directory = os.path.dirname(location)  # noqa: PTH120
            if directory in directories:
                continue
            directories.add(directory)
        yield location


def _read_link_status(location: str) -> os.stat_result | None:
    try:
        return os.lstat(location)
    except OSError:  # also for a URL or a glob
        return None


def _contains_input_file(output: Directory, location: str) -> bool:
    """Return whether `output` contains a match of the glob `location`, or the target of a symlink in `location`."""
    location = normalize_location(location)
    if is_url(location):
        if output.is_local or not glob.has_magic(location) or location.startswith("http"):
            return False
        filesystem, pattern = get_filesystem(location)
        matches = call_storage(location, filesystem.glob, pattern)
        return any(is_inside(filesystem.unstrip_protocol(match), output.location) for match in matches)
    members = Path(location).iterdir() if Path(location).is_dir() else map(Path, glob.iglob(location, recursive=True))  # noqa: PTH207
    return any(member.resolve().is_relative_to(output.location) for member in members)


def _check_file(location: str, overwrite: bool) -> None:
    info = get_file_info(location)
    if info and info["type"] != "file":
        raise StoreError(f"{location} is not a file, and this output is one")
    if info and info["size"] and not overwrite:
        raise StoreError(f"{location} exists; pass `overwrite=True` to replace it")


def _check_members(output: Directory, member_pattern: str, overwrite: bool) -> None:
    entries = list_content(output)
    foreign_files = [entry for entry in entries if not re.fullmatch(member_pattern, entry)]
    if entries and not foreign_files:  # only now, since listing an unrelated tree could take long
        paths = (path for path in output.list_file_sizes() if not any(map(is_ignored_file, path.split("/"))))
        foreign_files = [path for path in paths if not re.fullmatch(member_pattern, path)]
    if (output / STAGING_DIRECTORY).exists(CHECKPOINT_FILE):
        foreign_files.append(STAGING_DIRECTORY)
    if foreign_files:
        raise StoreError(
            f"{output.location} holds other files, such as {min(foreign_files)}; choose a new or empty directory"
        )
    if entries and not overwrite:
        raise StoreError(f"{output.location} exists; pass `overwrite=True` to replace it")
