"""Ultralytics YOLO segmentation: an image for each frame, and a text file with a polygon for each object."""

import csv
from functools import lru_cache, partial

import numpy as np
import yaml

from streamseg.chunking import Volume
from streamseg.exports.categories import Categories
from streamseg.exports.datasets import open_text, write_frame_images
from streamseg.exports.export_source import ExportSource
from streamseg.exports.polygons import trace_polygons
from streamseg.result.cut import Cut
from streamseg.store.directory import Directory

_IMAGE_DIRECTORY = "images/train"
_LABEL_DIRECTORY = "labels/train"
# Some readers round a scaled coordinate and others truncate it. A vertex this far into its pixel suits both.
_VERTEX_OFFSET = 0.25


def write_yolo(source: ExportSource, directory: Directory) -> None:
    """Write the images, the label files and `data.yaml`. A label has no field for an id, so `ids.csv` lists them."""
    write_frame_images(source, directory / _IMAGE_DIRECTORY, (f"{stem}.jpg" for stem in source.iter_frame_stems()))
    label_files = (f"{_LABEL_DIRECTORY}/{stem}.txt" for stem in source.iter_frame_stems())
    with open_text(directory, "ids.csv") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["file", "line", "id"])
        task = partial(_write_label_span, source.instances, source.categories, directory)
        for rows in source.map_spans(task, label_files):
            writer.writerows(rows)
    # Ultralytics requires `val`. Without `path`, it resolves both relative to this file.
    config = {"train": _IMAGE_DIRECTORY, "val": _IMAGE_DIRECTORY, "names": dict(enumerate(source.categories.names))}
    directory.write("data.yaml", yaml.safe_dump(config, allow_unicode=True, sort_keys=False).encode())


def _write_label_span(
    cut: Cut, categories: Categories, directory: Directory, span: Volume, file_names: list[str]
) -> list[tuple[str, int, int]]:
    """Write the label files of `span`, and return the rows of `ids.csv`."""
    _, height, width = cut.shape
    coordinate_texts = _format_coordinates(width, height)
    rows = []
    for file_name, labels in zip(file_names, cut.iter_frames(span, use_min_dtype=True), strict=True):
        lines = []
        for object_id, polygon in trace_polygons(labels):
            coordinates = coordinate_texts.take(polygon + np.array([0, width])).ravel().tolist()
            lines.append(f"{categories.get_index(object_id)} {' '.join(coordinates)}\n")
            rows.append((file_name, len(lines), object_id))
        directory.write(file_name, "".join(lines).encode())
    return rows


@lru_cache(maxsize=1)
def _format_coordinates(width: int, height: int) -> np.ndarray:
    """Return the normalized coordinate of each column and then each row. A lookup is far faster than formatting."""
    texts = [f"{(index + _VERTEX_OFFSET) / side:.6f}" for side in (width, height) for index in range(side)]
    return np.array(texts, object)
