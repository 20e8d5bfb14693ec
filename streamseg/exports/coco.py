"""COCO JSON: an image for each frame, and a run-length encoded mask for each region or object in it."""

from pathlib import Path
from typing import Any

import numpy as np

from streamseg.exports.datasets import write_json_list
from streamseg.exports.export_source import ExportSource
from streamseg.exports.run_counts import find_column_runs
from streamseg.exports.run_length_encoding import encode_masks
from streamseg.postprocessing.run_lengths import RunLengths


def write_coco(source: ExportSource, path: Path) -> None:
    """Write `source` as COCO JSON incrementally, so that memory use is independent of the frame count."""
    _, height, width = source.shape
    categories = source.categories
    file_names = source.frame_files or (f"{stem}.png" for stem in source.iter_frame_stems())
    images = (
        {"id": frame, "file_name": file_name, "width": width, "height": height, "seconds": float(seconds)}
        for frame, file_name, seconds in zip(source.frame_numbers, file_names, source.timestamps, strict=True)
    )
    annotations = (
        {"image_id": frame, "category_id": categories.get_index(fields["track_id"]) + 1, **fields}
        for frame, frame_fields in enumerate(source.map_instances(_annotate_frame), source.frame_numbers.start)
        for fields in frame_fields
    )
    with path.open("w", encoding="ascii") as file:
        file.write('{"info": {"description": "Regions found by streamseg"}, "licenses": []')
        write_json_list(file, "categories", categories.list_coco_entries())
        write_json_list(file, "images", images)
        write_json_list(file, "annotations", ({"id": number, **fields} for number, fields in enumerate(annotations, 1)))
        file.write("}\n")


def _annotate_frame(labels: np.ndarray) -> list[dict[str, Any]]:
    runs, rows = find_column_runs(labels)
    return [
        {
            "track_id": object_id,
            "segmentation": {"size": labels.shape, "counts": counts},
            "area": area,
            "bbox": box,
            "iscrowd": 0,
        }
        for (object_id, area, *box), counts in zip(rows, _encode_counts(runs, labels.size), strict=True)
    ]


def _encode_counts(runs: RunLengths, pixel_count: int) -> list[str]:
    return encode_masks(runs.starts, runs.lengths, runs.offsets, pixel_count).tobytes().decode().splitlines()
