"""MOTChallenge: a line for each box, with frames and pixels counted from 1."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from streamseg.exports.datasets import open_text, write_frame_images
from streamseg.exports.export_source import ExportSource
from streamseg.postprocessing.run_lengths import RunLengths
from streamseg.store.directory import Directory
from streamseg.store.schema import TRACK_FIELDS
from streamseg.video.sources.base import get_median_interval

_SEQUENCE_INFO = """\
[Sequence]
name={name}
imDir=img1
frameRate={rate}
seqLength={length}
imWidth={width}
imHeight={height}
imExt=.jpg
"""
_BOX_FIELDS = ("id", "x", "y", "width", "height")
_RESULT_LINE = "%d,%d,%d,%d,%d,%d,1,-1,-1,-1\n"  # ends in the confidence and the unused world coordinates
_GROUND_TRUTH_LINE = "%d,%d,%d,%d,%d,%d,1,%d,1\n"  # ends in whether it is evaluated, the class and the visibility


def write_mot(source: ExportSource, output: Path | Directory) -> None:
    """Write a tracker's result file in the source's frames and pixels, or a sequence with images and ground truth."""
    offset = np.array([1, 0, 1, 1, 0, 0])
    if isinstance(output, Directory):
        _write_sequence(source, output)
        offset[0] -= source.span.start
    else:
        offset += (source.result.first_frame, 0, *source.result.origin, 0, 0)
    with open_text(output, "gt/gt.txt") as file:
        for boxes in _iter_boxes(source):
            line = _RESULT_LINE
            rows = boxes + offset
            if isinstance(output, Directory):
                line = _GROUND_TRUTH_LINE
                rows = np.c_[rows, np.fromiter(map(source.categories.get_index, boxes[:, 1].tolist()), int) + 1]
            file.write(line * len(rows) % tuple(rows.ravel().tolist()))


def _iter_boxes(source: ExportSource) -> Iterator[np.ndarray]:
    """Yield rows of (frame, id, x, y, width, height), counted from the result's first frame and top left pixel."""
    if source.objects is None:
        for frame, boxes in enumerate(source.map_instances(_measure_boxes), source.span.start):
            yield np.insert(boxes, 0, frame, axis=1)
        return
    is_selected = source.instances.read_lookup(0, source.objects.max_id + 1) > 0
    for batch in source.objects.store.read_table("tracks"):
        rows = batch[:, [TRACK_FIELDS.index(name) for name in ("frame", *_BOX_FIELDS)]]
        yield rows[(rows[:, 0] >= source.span.start) & (rows[:, 0] < source.span.stop) & is_selected[rows[:, 1]]]


def _measure_boxes(labels: np.ndarray) -> np.ndarray:
    properties = RunLengths.from_labels(labels).measure_regions()
    return np.column_stack([properties[name] for name in _BOX_FIELDS])


def _write_sequence(source: ExportSource, directory: Directory) -> None:
    length, height, width = source.shape
    write_frame_images(source, directory / "img1", (f"{number:06}.jpg" for number in range(1, length + 1)))
    rate = max(1, round(1 / get_median_interval(source.result.timestamps)))  # readers require an integer
    info = _SEQUENCE_INFO.format(name=source.sequence_name, rate=rate, length=length, width=width, height=height)
    directory.write("seqinfo.ini", info.encode())
    directory.write("gt/labels.txt", "".join(f"{name}\n" for name in source.categories.list_printable_names()).encode())
