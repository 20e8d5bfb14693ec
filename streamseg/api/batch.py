"""Batch processing of several inputs, with one result per input."""

import logging
import os
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Any

from streamseg.errors import BatchError, OptionError, StoreError, StreamsegError
from streamseg.locations import get_location_path, join_location, normalize_location
from streamseg.redaction import redact_location, redact_secrets
from streamseg.store import Store
from streamseg.store.schema import METADATA_FILE
from streamseg.video.formats import IMAGE_SUFFIXES, TIFF_SUFFIXES, get_suffix

log = logging.getLogger(__name__)


def is_path(source: Any) -> bool:
    return isinstance(source, (str, os.PathLike))


def is_batch(source: Any, store: str | os.PathLike | None) -> bool:
    """Return whether `source` is a list of separate videos. A list of image files is one video.

    A glob may match a single file, so a list of one is a batch too, unless `store` names one result.
    """
    if not isinstance(source, (list, tuple)) or not all(map(is_path, source)):
        return False
    if len(source) == 1 and (store is None or _is_single_result(Store(store))):
        return False
    return not all(get_suffix(os.fspath(part)) in IMAGE_SUFFIXES - TIFF_SUFFIXES for part in source)


def run_batch[Value](
    sources: Sequence[str | os.PathLike],
    output_directory: str | os.PathLike | None,
    process: Callable[[str, Store], tuple[Value, str]],
) -> dict[str, Value]:
    """Call `process` with each input and its store. `process` returns a value and a status string."""
    if output_directory is None:
        raise OptionError("several inputs need a directory for their results, or else `concat=True`")
    parent = Store(output_directory)
    if parent.directory.is_file() or _is_single_result(parent):
        raise StoreError(
            f"{parent.name} cannot hold a result for each input: give a directory, or join them with `concat=True`"
        )
    names = _choose_output_names([os.fspath(source) for source in sources])
    values = {}
    failures = {}
    status_counts = Counter[str]()
    for number, (source, name) in enumerate(names.items(), 1):
        store = Store(join_location(os.fspath(output_directory).rstrip("/"), f"{name}.zarr"))
        log.info("[%d/%d] %s -> %s", number, len(names), redact_location(source), store.name)
        try:
            values[source], status = process(source, store)
        except Exception as error:  # no failure of one input stops the others
            is_expected = isinstance(error, (StreamsegError, OSError))
            log.error("Failed: %s", redact_secrets(str(error) if is_expected else traceback.format_exc()))
            failures[source] = error
            status = "failed"
        status_counts[status] += 1
    log.info("Of %d inputs: %s.", len(names), ", ".join(f"{count} {name}" for name, count in status_counts.items()))
    if failures:
        raise BatchError(failures, values)
    return values


def _is_single_result(store: Store) -> bool:
    return store.name.rstrip("/").lower().endswith(".zarr") or store.directory.exists(METADATA_FILE)


def _choose_output_names(sources: list[str]) -> dict[str, str]:
    """Return each input's stem or, if stems collide, the shortest suffix of its path that is unique."""
    unique_sources = {normalize_location(source): source for source in sources}
    paths = {source: PurePosixPath(get_location_path(location)) for location, source in unique_sources.items()}
    stem_counts = Counter(path.stem.casefold() for path in paths.values())
    names = {source: path.stem for source, path in paths.items()}
    for source, path in paths.items():
        if stem_counts[path.stem.casefold()] > 1:
            colliding = [other for other in paths.values() if other.stem.casefold() == path.stem.casefold()]
            common = (parent for parent in path.parents if all(other.is_relative_to(parent) for other in colliding))
            names[source] = "-".join(path.parts[len(next(common, PurePosixPath()).parts) :]).lstrip("/-")
    # URLs that differ only in their queries, which may be secret, are numbered in the order given.
    name_counts = Counter(names.values())
    numbered = enumerate(names.items(), 1)
    return {source: f"{name}-{number}" if name_counts[name] > 1 else name for number, (source, name) in numbered}
