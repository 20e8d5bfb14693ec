"""Rendering of a result as a video or a contact sheet."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from streamseg.compute.progress import ProgressReporter
from streamseg.compute.spans import start_current_workers
from streamseg.errors import OptionError
from streamseg.exports.export_source import Exportable, ExportSource
from streamseg.result import drawing
from streamseg.result.contact_sheet import draw_contact_sheet
from streamseg.settings import Progress
from streamseg.video.opening import Frames
from streamseg.video.writer import OPAQUE_CODECS

STYLES = ("overlay", "boundaries", "mean", "side-by-side")
SHEET_SUFFIXES = (".png", ".jpg", ".jpeg")


def render(
    result: Exportable,
    destination: str | os.PathLike,
    *,
    level: int | None = None,
    n_regions: int | None = None,
    frames: Frames = None,
    style: str = "overlay",
    show_ids: bool = False,
    fps: float | None = None,
    video: Any = None,
    workers: int | None = None,
    overwrite: bool = False,
    progress: Progress = False,
    **prompt: Any,
) -> None:
    """Draw a result or a selection on its video.

    Parameters
    ----------
    result : Result, Selection or path
    destination : path or URL
        A video (.mp4, .mov, .mkv, .webm), or an image (.png, .jpg) for a contact sheet.
    style : {"overlay", "boundaries", "mean", "side-by-side"}
        "mean" fills each region with its mean color.
    show_ids : bool
        Whether to write each id in its region.
    fps : float, optional
        A constant frame rate. By default only a time-lapse or a high-speed recording is retimed.
    level, n_regions, frames, video, workers, overwrite, progress, **prompt
        As for `export`.

    Examples
    --------
    >>> streamseg.render("clip.zarr", "overlay.mp4", n_regions=20)
    """
    suffix = Path(destination).suffix.lower()
    if suffix not in (*OPAQUE_CODECS, *SHEET_SUFFIXES):
        raise OptionError(
            f"{destination} must end in {', '.join(OPAQUE_CODECS)} for a video, or .png for a contact sheet"
        )
    if style not in STYLES:
        raise OptionError(f"`style` must be one of {', '.join(STYLES)}, not {style!r}")
    if fps is not None and suffix in SHEET_SUFFIXES:
        raise OptionError("`fps` applies to a video, not to a contact sheet")
    cut_options = {"level": level, "n_regions": n_regions}
    with start_current_workers(workers) as pool:
        reporter = ProgressReporter("Rendering", progress)
        source = ExportSource(result, destination, cut_options, prompt, frames, video, pool, reporter)
        mean_colors = _compute_mean_colors(source) if style == "mean" else None
        draw = _FrameRenderer(style, show_ids, source.is_mask, source.has_background, mean_colors)
        with source.stage_file(overwrite) as path:
            if suffix in SHEET_SUFFIXES:
                columns = 2 if style == "side-by-side" else 3
                draw_contact_sheet(source.result, source.cut, source.video, draw, 4 * columns, columns, 640).save(path)
            else:
                source.write_video(path, draw, fps)


@dataclass(frozen=True)
class _FrameRenderer:
    style: str
    show_ids: bool
    is_selection: bool
    has_background: bool
    packed_colors: np.ndarray | None

    def __call__(self, image: np.ndarray, labels: np.ndarray) -> np.ndarray:
        match self.style:
            case "boundaries":
                output = drawing.draw_boundaries(image, labels, drawing.HIGHLIGHT_COLOR)
            case "mean":
                output = drawing.colorize_labels(labels, self.packed_colors)
            case _ if self.is_selection:
                output = drawing.draw_highlight(image, labels)
            case "overlay":
                output = (drawing.draw_objects if self.has_background else drawing.draw_overlay)(image, labels)
            case _ if self.has_background:
                output = drawing.draw_objects(np.zeros_like(image), labels, opacity=1)
            case _:
                output = drawing.colorize_labels(labels)
        if self.show_ids and not self.is_selection:
            drawing.draw_ids(output, labels)
        return np.hstack([image, output]) if self.style == "side-by-side" else output


def _compute_mean_colors(source: ExportSource) -> np.ndarray:
    """Return each id's packed color, averaged over all frames so that it does not flicker."""
    regions = source.get_hierarchy("`style='mean'`").regions(
        **({"level": 0} if source.selection else source.cut_options)
    )
    colors = regions[["red", "green", "blue"]].to_numpy()
    if source.selection:
        weights = regions["voxels"].to_numpy() * source.selection.lazy_mask.region_flags[1:]
        colors = weights[np.newaxis] @ colors / max(1, weights.sum())
    return drawing.pack_colors(np.vstack([np.zeros(3), colors.round()]))
