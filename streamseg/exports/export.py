"""The table of export formats, and `export`, which chooses one."""

import os
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from streamseg.compute.progress import ProgressReporter
from streamseg.compute.spans import start_current_workers
from streamseg.errors import OptionError
from streamseg.exports.export_source import Exportable, ExportSource
from streamseg.locations import get_location_path
from streamseg.settings import Progress
from streamseg.store.arrays import ARRAY_FILES
from streamseg.video.opening import Frames
from streamseg.video.writer import ALPHA_CODECS, OPAQUE_CODECS


class ExportFormat(NamedTuple):
    """The writer function, file suffixes and member name pattern of one export format."""

    writer: str  # "module:function", imported only when used; it takes an `ExportSource` and a Path or a `Directory`
    suffixes: tuple[str, ...]  # those that imply the format
    members: str | None = None  # for a directory, a regular expression for the paths in it; STEM is a frame's name
    file_suffix: str | None = None  # with this suffix, a directory format is one file instead


FORMATS = {
    "png": ExportFormat("streamseg.exports.images:write_png", ("",), r"STEM\.png|names\.json"),
    "tiff": ExportFormat("streamseg.exports.images:write_tiff", (".tif", ".tiff")),
    "zarr": ExportFormat("streamseg.exports.images:write_zarr", (".zarr",), ARRAY_FILES),
    "ome-zarr": ExportFormat(
        "streamseg.exports.images:write_ome_zarr", (".ome.zarr",), rf"(labels(/segmentation(/0)?)?/?)?({ARRAY_FILES})?"
    ),
    "cutout": ExportFormat("streamseg.exports.cutout:write_cutout", tuple(ALPHA_CODECS)),
    "coco": ExportFormat("streamseg.exports.coco:write_coco", (".json",)),
    "mot": ExportFormat(
        "streamseg.exports.mot:write_mot", ("",), r"seqinfo\.ini|gt(/(gt|labels)\.txt)?|img1(/\d{6,}\.jpg)?", ".txt"
    ),
    "yolo": ExportFormat(
        "streamseg.exports.yolo:write_yolo",
        ("",),
        r"data\.yaml|ids\.csv|images(/train/STEM\.jpg)?|labels(/train/STEM\.txt|/train\.cache)?",
    ),
    "cvat": ExportFormat(
        "streamseg.exports.cvat:write_cvat", (".xml",), r"annotations\.xml|images(/(frame_)?STEM\.jpg)?", ".xml"
    ),
    "ytvis": ExportFormat(
        "streamseg.exports.ytvis:write_ytvis", ("",), r"instances\.json|JPEGImages(/[\w-]+/STEM\.jpg)?", ".json"
    ),
    "csv": ExportFormat("streamseg.exports.tables:write_csv", (".csv",)),
    "summary": ExportFormat("streamseg.exports.tables:write_summary", (".csv",), None, ".csv"),
    "graph": ExportFormat("streamseg.exports.tables:write_graph", (".npz",), r"(regions|edges)\.csv", ".npz"),
}


def export(
    result: Exportable,
    destination: str | os.PathLike,
    format: str | None = None,
    *,
    level: int | None = None,
    n_regions: int | None = None,
    frames: Frames = None,
    fps: float | None = None,
    feather: float | None = None,
    grow: float | None = None,
    intensity: Any = None,
    video: Any = None,
    workers: int | None = None,
    overwrite: bool = False,
    progress: Progress = False,
    **prompt: Any,
) -> None:
    """Write one cut of `result`, a selection or objects to `destination` in `format`.

    Parameters
    ----------
    result : Result, Objects, Selection or path
    destination : path or URL
    format : {"png", "tiff", "zarr", "ome-zarr", "coco", "mot", "yolo", "cvat", "ytvis", "csv", "summary",
        "graph", "cutout"}, optional
        By default, the one that the suffix of `destination` implies.
    level, n_regions : int, optional
        The cut, as for `Result.labels`.
    frames : "A:B", pair or slice, optional
        Only the source's frames from A up to B.
    fps : float, optional
        A constant frame rate for a cut-out.
    feather : float, optional
        The pixels on each side of a cut-out's edge over which it fades; by default 1. 0 gives a hard edge.
    grow : float, optional
        The pixels by which a cut-out's edge moves outwards, or inwards if negative.
    intensity : array or path, optional
        For "csv" and "summary", the image to measure in each region, as for `Result.regions`.
    video : optional
        The source video, if it has moved or was an array.
    workers, overwrite, progress
        As for `segment`.
    **prompt
        Arguments of `Result.select`, to export that selection.

    Examples
    --------
    >>> streamseg.export("clip.zarr", "labels.tif", n_regions=20)
    >>> streamseg.export("clip.zarr", "bird.webm", frame=0, box=(120, 40, 300, 200))
    """
    suffix = get_format_suffix(destination)
    format = _resolve_format(format, suffix, os.fspath(destination))
    arguments = {"fps": fps, "feather": feather, "grow": grow}
    cutout_options = {name: value for name, value in arguments.items() if value is not None}
    if cutout_options and format != "cutout":
        raise OptionError(f"`{min(cutout_options)}` applies to a cut-out, not to {format}")
    if frames is not None and format in ("graph", "summary"):
        raise OptionError(f"`frames` does not apply to the {format}, which describes the whole video")
    table_options = {} if intensity is None else {"intensity": intensity}
    if table_options and format not in ("csv", "summary"):
        raise OptionError(f"`intensity` applies to csv and summary, not to {format}")
    writer, _, members, file_suffix = FORMATS[format]
    cut_options = {"level": level, "n_regions": n_regions}
    with start_current_workers(workers) as pool:
        reporter = ProgressReporter("Exporting", progress)
        source = ExportSource(result, destination, cut_options, prompt, frames, video, pool, reporter)
        is_file = members is None or suffix == file_suffix
        with source.stage_file(overwrite) if is_file else source.stage_directory(str(members), overwrite) as output:
            resolve_name(writer)(source, output, **cutout_options, **table_options)


def get_format_suffix(destination: str | os.PathLike) -> str:
    """Return the lowercase suffix of `destination`, as `ExportFormat.suffixes` lists it."""
    name = Path(get_location_path(os.fspath(destination)).lower())
    return ".ome.zarr" if name.match("*.ome.zarr") else name.suffix


def _resolve_format(argument: str | None, suffix: str, destination: str) -> str:
    implied = next((name for name, candidate in FORMATS.items() if suffix in candidate.suffixes), None)
    format = argument.lower() if argument else implied
    if format is None and suffix in OPAQUE_CODECS:
        raise OptionError(
            f"{destination} cannot hold transparency: use {', '.join(ALPHA_CODECS)}, or `streamseg render`"
        )
    if format is None and suffix == ".png":
        raise OptionError(
            f"PNGs go into a directory, one for each frame: name one such as {destination[: -len(suffix)]}"
        )
    if format not in FORMATS:
        problem = f"not {argument!r}" if argument else f"since the name {destination} implies none"
        raise OptionError(f"`format` must be one of {', '.join(FORMATS)}, {problem}")
    if suffix == ".zip" and FORMATS[format].members and FORMATS[format].file_suffix:
        raise OptionError(f"{format} is a directory or a {FORMATS[format].file_suffix} file, unlike {destination}")
    if suffix and implied not in (None, format) and suffix != FORMATS[format].file_suffix:
        raise OptionError(f"`format` is {format}, but the name {destination} means {implied}; change one of them")
    if destination.endswith(("/", os.sep)) and FORMATS[format].members is None:
        example = f"out{FORMATS[format].suffixes[0]}"
        raise OptionError(f"{destination} is a directory, and {format} is one file, such as {example}")
    return format
