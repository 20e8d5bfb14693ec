"""The raster export formats: PNG, TIFF and zarr."""

import io
import zlib
from collections import deque
from functools import partial
from itertools import chain
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from streamseg.chunking import Volume
from streamseg.compute.spans import split_into_spans
from streamseg.errors import OptionError
from streamseg.exports.export_source import ExportSource
from streamseg.exports.ome import make_ome_tiff_metadata
from streamseg.result.cut import Cut
from streamseg.result.objects import read_object_names
from streamseg.store.arrays import create_array, get_frame_chunks, open_array
from streamseg.store.directory import Directory
from streamseg.store.ome_metadata import get_label_path, write_ome_groups

OME_LABEL_NAME = "segmentation"
MAX_PNG_IDS = 254  # DAVIS's tools read 0 as background and 255 as unlabeled


def _make_davis_palette() -> bytes:
    """Return the PASCAL VOC palette, which interleaves an index's bits over R, G and B, high bit first."""
    index = np.arange(256)[:, np.newaxis]
    return np.uint8(sum(((index >> (3 * turn + np.arange(3))) & 1) << (7 - turn) for turn in range(3))).tobytes()


def write_png(source: ExportSource, directory: Directory) -> None:
    """Write an indexed PNG for each frame, with the names of the objects, or a binary mask PNG for a selection."""
    if source.cut.n_regions > MAX_PNG_IDS:
        alternative = "choose some with `ids`" if source.has_background else "a coarser `level` or `n_regions`"
        raise OptionError(
            f"an indexed PNG holds {MAX_PNG_IDS} ids, and these run to {source.cut.n_regions}: "
            f"use `format='tiff'`, or {alternative}"
        )
    palette = None if source.is_mask else _make_davis_palette()
    task = partial(_write_png_span, source.cut, directory, palette)
    deque(source.map_spans(task, source.iter_frame_stems()), maxlen=0)
    if source.objects and not source.is_mask and (names := read_object_names(source.objects.store)):
        directory.write_json("names.json", names)


def _write_png_span(cut: Cut, directory: Directory, palette: bytes | None, span: Volume, stems: list[str]) -> None:
    for stem, labels in zip(stems, cut.iter_frames(span, use_min_dtype=True), strict=True):
        image = Image.fromarray(labels if palette else labels * 255)
        if palette:
            image.putpalette(palette)
        content = io.BytesIO()
        image.save(content, "PNG", compress_type=zlib.Z_RLE)
        directory.write(f"{stem}.png", content.getvalue())


def write_tiff(source: ExportSource, path: Path) -> None:
    """Write one Deflate-compressed TIFF stack, in the smallest unsigned dtype that can represent the ids.

    It is an OME-TIFF if the source is calibrated, or if its name says so.
    """
    shape = source.shape
    dtype = np.min_scalar_type(source.cut.n_regions)
    ome_metadata = make_ome_tiff_metadata(source)
    tifffile.imwrite(
        path,
        chain.from_iterable(source.map_spans(partial(_deflate_span, source.cut, 255 if source.is_mask else 1))),
        shape=shape,
        dtype=dtype,
        bigtiff=bool(np.prod(shape, dtype=float) * dtype.itemsize + 1024 * shape[0] > 4e9),
        photometric="minisblack",
        compression="zlib",
        rowsperstrip=shape[1],
        ome=bool(ome_metadata) or path.name.lower().endswith((".ome.tif", ".ome.tiff")),
        metadata={"axes": "TYX", **ome_metadata},
    )


def _deflate_span(cut: Cut, gain: int, span: Volume) -> list[bytes]:
    pages = (labels * gain for labels in cut.iter_frames(span, use_min_dtype=True))
    return [bytes(imagecodecs.deflate_encode(page, level=1)) for page in pages]


def write_zarr(source: ExportSource, directory: Directory) -> None:
    """Write a plain zarr array (t, y, x), with one span of frames in each chunk."""
    chunks = (len(split_into_spans(source.shape)[0]), *get_frame_chunks(source.shape[1:]))
    attributes = {"first_frame": source.frame_numbers.start, "origin": source.result.origin}
    create_array(directory, chunks, "tyx", shape=source.shape, dtype=source.cut.dtype, attributes=attributes)
    deque(source.map_spans(partial(_write_zarr_span, source.cut, directory, source.span.start)), maxlen=0)


def write_ome_zarr(source: ExportSource, directory: Directory) -> None:
    """Write the array of `write_zarr` as an OME-Zarr label image, in the source's coordinates."""
    write_zarr(source, directory / get_label_path(OME_LABEL_NAME))
    write_ome_groups(directory, [OME_LABEL_NAME], source.result.manifest, source.frame_numbers.start)


def _write_zarr_span(cut: Cut, directory: Directory, offset: int, span: Volume) -> None:
    open_array(directory)[span.start - offset : span.stop - offset] = cut[span.start : span.stop]
