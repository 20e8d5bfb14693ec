"""Several frames of a result in one image, for a PNG file or for Jupyter."""

import base64
import html
import io
from pathlib import Path

import numpy as np
from PIL import Image

from streamseg.errors import InputError, StorageError
from streamseg.result import drawing
from streamseg.result.cut import Cut
from streamseg.result.labeled_video import LabeledVideo
from streamseg.video import Video
lazy from streamseg.result.result import Result


def draw_contact_sheet(
    result: LabeledVideo,
    cut: Cut,
    video: Video | None,
    draw: drawing.DrawFunction,
    frame_count: int,
    column_count: int,
    max_side: int,
) -> Image.Image:
    """Draw evenly spaced frames of `video`, captioned with their source indices.

    `video` may be a subclip of the result's frames. Without it, all are drawn on a gray background.
    """
    tiles = []
    aspect_ratio = float(video.source.sample_aspect_ratio) if video else 1
    start = video.first_frame - result.first_frame if video else 0
    stop = start + (video or result).shape[0]
    for index in np.unique(np.linspace(start, stop - 1, frame_count).round().astype(int)).tolist():
        image = video.frame(index - start) if video else drawing.make_placeholder(result.shape[1:])
        tile = draw(*drawing.resize_for_display(image, cut[index], max_side, aspect_ratio))
        if min(tile.shape[:2]) >= 64:
            drawing.draw_caption(tile, f"frame {result.first_frame + index}", (4, tile.shape[0] - 6), 0.4)
        tiles.append(tile)
    return Image.fromarray(drawing.tile_images(tiles, column_count))


def format_html(result: LabeledVideo, cut: Cut, draw: drawing.DrawFunction, title: str, rows: dict[str, str]) -> str:
    """Return HTML with a `title`, a table of `rows`, and three frames."""
    try:
        sheet = draw_contact_sheet(result, cut, result.open_source().video, draw, 3, 3, max_side=320)
    except (InputError, StorageError) as error:
        sheet = draw_contact_sheet(result, cut, None, draw, 3, 3, max_side=320)
        rows = {**rows, "Drawn without the video": str(error)}
    jpeg = io.BytesIO()
    sheet.save(jpeg, "JPEG", quality=88, subsampling=0)
    style = 'style="text-align:left"'
    table = "".join(
        f"<tr><th {style}>{name}</th><td {style}>{html.escape(text)}</td></tr>" for name, text in rows.items()
    )
    source = "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
    return f'<div><b>{html.escape(title)}</b><table>{table}</table><img alt="Three of its frames" src="{source}"></div>'


def format_result_html(result: Result) -> str:
    """Return the summary that Jupyter shows for a result."""
    frame_count, height, width = result.shape
    cut = result.cut()
    kind = "clusters" if result.manifest.outline.n_clusters else f"regions of level {result.default_level}"
    rows = {
        "Video": f"{frame_count:,} frames of {width} × {height}, {np.ptp(result.timestamps):,.1f} s",
        "Regions by level": ", ".join(map(str, result.region_counts)),
        "Shown": f"{cut.n_regions:,} {kind}",
    }
    return format_html(result, cut, drawing.draw_overlay, f"streamseg result {Path(result.store.url).name}", rows)
