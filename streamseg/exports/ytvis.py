"""YouTube-VIS: an annotation for each object, with a mask, a box and an area for each frame, or null."""

import json
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TextIO

import numpy as np

from streamseg.errors import OptionError
from streamseg.exports.datasets import open_text, write_frame_images, write_json_list
from streamseg.exports.export_source import ExportSource
from streamseg.exports.run_counts import find_column_runs, format_counts
from streamseg.store.directory import Directory

MAX_ENTRY_COUNT = 100_000_000  # objects × frames; their nulls alone take 1.5 GB
_VIDEO_ID = 1
_COLUMNS = ("segmentations", "bboxes", "areas")


def write_ytvis(source: ExportSource, output: Path | Directory) -> None:
    """Write the JSON file, and in a directory also the frames."""
    frame_count, height, width = source.shape
    size = {"width": width, "height": height}
    # The labels are read by frame and written by object, so a temporary database on disk sorts them.
    with closing(sqlite3.connect("")) as database, open_text(output, "instances.json") as file:
        object_ids = _store_masks(source, database)
        file.write('{"info": {"description": "Objects found by streamseg"}, "licenses": []')
        write_json_list(file, "categories", source.categories.list_coco_entries())
        file.write(f',\n"videos": [{_format_open_object(id=_VIDEO_ID, length=frame_count, **size)}')
        write_json_list(file, "file_names", _iter_file_names(source))
        file.write('}],\n"annotations": [')
        for index, object_id in enumerate(object_ids):
            category_id = source.categories.get_index(object_id) + 1
            file.write(",\n" if index else "\n")
            file.write(
                _format_open_object(
                    id=object_id, video_id=_VIDEO_ID, category_id=category_id, iscrowd=0, length=frame_count, **size
                )
            )
            for column in _COLUMNS:
                rows = database.execute(f"SELECT frame, {column} FROM masks WHERE id = ? ORDER BY frame", [object_id])
                _write_sparse_list(file, column, rows, frame_count)
            file.write("}")
        file.write("]}\n")
    if isinstance(output, Directory):
        write_frame_images(source, output / "JPEGImages", _iter_file_names(source))


def _iter_file_names(source: ExportSource) -> Iterable[str]:
    sequence_name = source.sequence_name
    return (f"{sequence_name}/{stem}.jpg" for stem in source.iter_frame_stems())


def _store_masks(source: ExportSource, database: sqlite3.Connection) -> list[int]:
    """Fill the table `masks` with JSON text by object and frame, and return the ids that occur."""
    database.execute(f"CREATE TABLE masks (frame, id, {', '.join(_COLUMNS)}, PRIMARY KEY (id, frame))")
    object_ids: set[int] = set()
    for frame, rows in enumerate(source.map_instances(_annotate_frame)):
        database.executemany("INSERT INTO masks VALUES (?, ?, ?, ?, ?)", ((frame, *row) for row in rows))
        object_ids.update(row[0] for row in rows)
        if len(object_ids) * len(source.span) > MAX_ENTRY_COUNT:
            raise OptionError(
                f"ytvis has an entry for every object in every frame, which would be over {MAX_ENTRY_COUNT:,}: "
                "select fewer with `frames` or `ids`, or use `format='coco'`"
            )
    return sorted(object_ids)


def _annotate_frame(labels: np.ndarray) -> list[tuple[int, str, str, int]]:
    runs, rows = find_column_runs(labels)
    return [
        (object_id, f'{{"size": {list(labels.shape)}, "counts": [{counts}]}}', str(box), area)
        for (object_id, area, *box), counts in zip(rows, format_counts(runs, runs.starts, labels.size), strict=True)
    ]


def _format_open_object(**members: int) -> str:
    return json.dumps(members).removesuffix("}")


def _write_sparse_list(file: TextIO, key: str, rows: Iterable[tuple[int, object]], length: int) -> None:
    """Append a list to an open JSON object, from (index, JSON text) `rows` in order. Other entries are null."""
    file.write(f', "{key}": [')
    next_index = 0
    for index, text in rows:
        file.write(f"{',' if next_index else ''}{'null,' * (index - next_index)}{text}")
        next_index = index + 1
    file.write(f"{',null' * (length - next_index)}]")
