"""The files that the annotation formats share: frame images, and text that is written incrementally."""

import json
from collections import deque
from collections.abc import Iterable
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, TextIO

import imagecodecs
import numpy as np

from streamseg.chunking import Volume
from streamseg.exports.export_source import ExportSource
from streamseg.locations import get_filesystem
from streamseg.store.directory import Directory

JPEG_QUALITY = 95
_ENTRIES_PER_LINE = 100  # one call of `json.dumps` for each entry would take twice as long


def write_frame_images(source: ExportSource, directory: Directory, names: Iterable[str]) -> None:
    """Write each frame of `source` as a JPEG file, with the pixels and orientation that were segmented."""
    deque(source.map_spans(partial(_write_jpeg_span, directory), names, source.video.read()), maxlen=0)


def _write_jpeg_span(directory: Directory, _span: Volume, names: list[str], images: list[np.ndarray]) -> None:
    contents = (bytes(imagecodecs.jpeg8_encode(image, level=JPEG_QUALITY)) for image in images)
    directory.write_files(zip(names, contents, strict=True))


def open_text(output: Path | Directory, name: str) -> TextIO:
    """Open the file `output` for writing, or else the file `name` in the directory `output`."""
    if isinstance(output, Path):
        return output.open("w", encoding="utf-8", newline="")
    output.write(name, b"")  # creates the parent directories
    filesystem, path = get_filesystem((output / name).location)
    return filesystem.open(path, "w", encoding="utf-8", newline="")


def write_json_list(file: TextIO, key: str, entries: Iterable[Any]) -> None:
    """Append a list to an open JSON object that has a member already."""
    file.write(f',\n"{key}": [')
    for index, batch in enumerate(batched(entries, _ENTRIES_PER_LINE, strict=False)):
        file.write(f"{',' if index else ''}\n{json.dumps(batch)[1:-1]}")
    file.write("]")
