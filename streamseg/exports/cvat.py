"""CVAT for images 1.1: an element for each frame, with a run-length encoded mask for each object.

CVAT has no tracks of masks: its importer keeps only the first mask of a `<track>`. So the id is a group and an
attribute.
"""

from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

import numpy as np

from streamseg.exports.datasets import open_text, write_frame_images
from streamseg.exports.export_source import ExportSource
from streamseg.exports.run_counts import format_counts
from streamseg.postprocessing.run_lengths import RunLengths
from streamseg.store.directory import Directory
from streamseg.video.file_listing import get_stem

_HEADER = """\
<?xml version="1.0" encoding="utf-8"?>
<annotations>
  <version>1.1</version>
  <meta>
    <task>
      <name>{name}</name>
      <size>{size}</size>
      <mode>annotation</mode>
      <labels>
{labels}      </labels>
    </task>
  </meta>
"""
_LABEL = """\
        <label>
          <name>{name}</name>
          <type>any</type>
          <attributes>
            <attribute>
              <name>object_id</name>
              <mutable>False</mutable>
              <input_type>text</input_type>
              <default_value></default_value>
              <values></values>
            </attribute>
          </attributes>
        </label>
"""


def write_cvat(source: ExportSource, output: Path | Directory) -> None:
    """Write the XML file in the source's frames and pixels, or a directory with the XML file and its own images."""
    _, height, width = source.shape
    left = top = first_id = 0
    if isinstance(output, Directory):
        write_frame_images(source, output / "images", _iter_image_names(source))
        image_names = _iter_image_names(source)
    else:
        width, height = source.result.manifest.source["size"]
        left, top = source.result.origin
        first_id = source.frame_numbers.start
        image_names = iter(source.frame_files or _iter_image_names(source))
    categories = source.categories
    names = categories.list_printable_names()
    quoted_names = list(map(quoteattr, names))
    labels = "".join(_LABEL.format(name=escape(name)) for name in names)
    with open_text(output, "annotations.xml") as file:
        file.write(_HEADER.format(name=source.sequence_name, size=len(source.span), labels=labels))
        frames = zip(image_names, source.map_instances(_encode_masks), strict=True)
        for image_id, (image_name, masks) in enumerate(frames, first_id):
            file.write(f'  <image id="{image_id}" name={quoteattr(image_name)} width="{width}" height="{height}">\n')
            file.writelines(
                f'    <mask label={quoted_names[categories.get_index(object_id)]} source="auto" occluded="0" '
                f'rle="{counts}" left="{left + x}" top="{top + y}" width="{box_width}" height="{box_height}" '
                f'z_order="0" group_id="{object_id}"><attribute name="object_id">{object_id}</attribute></mask>\n'
                for counts, (object_id, x, y, box_width, box_height) in masks
            )
            file.write("  </image>\n")
        file.write("</annotations>\n")


def _iter_image_names(source: ExportSource) -> Iterator[str]:
    """Yield the names by which CVAT matches images to a task's frames: their files', or its own for a video."""
    if frame_files := source.frame_files:
        return (f"{get_stem(name)}.jpg" for name in frame_files)
    return (f"frame_{number:06}.jpg" for number in source.frame_numbers)


def _encode_masks(labels: np.ndarray) -> list[tuple[str, list[int]]]:
    """Return each mask's counts in row-major order within its box, and [id, x, y, width, height]."""
    runs = RunLengths.from_labels(labels)
    properties = runs.measure_regions()
    rows = np.column_stack([properties[name] for name in ("id", "x", "y", "width", "height")])
    _, left, top, width, _ = rows.repeat(np.diff(runs.offsets, append=len(runs.starts)), axis=0).T
    y, x = np.divmod(runs.starts, runs.row_length)
    counts = format_counts(runs, (y - top) * width + x - left, properties["width"] * properties["height"])
    return list(zip(counts, rows.tolist(), strict=True))
