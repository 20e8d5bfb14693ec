"""The `render`, `export` and `view` commands."""

import shlex
from typing import Annotated

import typer
from typer import Argument, Option

import streamseg
from streamseg.cli import options
from streamseg.cli.app import Command, app, print_line

Fps = Annotated[float | None, Option(help="The frame rate of a video [default: the source's, if it is watchable].")]


@app.command(cls=Command)
def render(
    context: typer.Context,
    result: options.ResultPath,
    destination: Annotated[
        str, Argument(metavar="OUTPUT", help="A video (.mp4 .mov .mkv .webm), or .png for a contact sheet.")
    ],
    level: options.Level = None,
    n_regions: options.NRegions = None,
    frames: options.Frames = None,
    style: Annotated[str, Option(help="overlay, boundaries, mean (colour) or side-by-side.")] = "overlay",
    show_ids: Annotated[bool, Option("--show-ids", help="Write each region's id in it.")] = False,
    ids: options.Ids = None,
    frame: options.Frame = None,
    points: options.Points = None,
    exclude: options.Exclude = None,
    box: options.Box = None,
    mask: options.Mask = None,
    fps: Fps = None,
    video: options.Source = None,
    workers: options.Workers = None,
    overwrite: options.Overwrite = False,
    progress: options.Progress = True,
) -> None:
    """Draw the regions, or a selection, on the video.

    \b
    streamseg render out.zarr overlay.mp4
    streamseg render out.zarr sheet.png --n-regions 20 --show-ids
    streamseg render out.zarr check.mp4 --frame 0 --box 120,40,300,200
    """
    streamseg.render(**_get_arguments(context))
    print_line(f"Wrote {destination}. To mark or edit objects: streamseg view {shlex.quote(result)}")


@app.command(cls=Command)
def export(
    context: typer.Context,
    result: options.ResultPath,
    destination: Annotated[str, Argument(metavar="DEST", help="The file or directory to write.")],
    format: Annotated[
        str | None,
        Option(
            help="png, tiff, zarr, ome-zarr, coco, mot, yolo, cvat, ytvis, csv, summary, graph or cutout "
            "[default: by DEST's suffix]."
        ),
    ] = None,
    level: options.Level = None,
    n_regions: options.NRegions = None,
    frames: options.Frames = None,
    ids: options.Ids = None,
    frame: options.Frame = None,
    points: options.Points = None,
    exclude: options.Exclude = None,
    box: options.Box = None,
    mask: options.Mask = None,
    fps: Fps = None,
    feather: Annotated[
        float | None,
        Option(metavar="PIXELS", help="Fade a cut-out over this far on each side of its edge [default: 1]."),
    ] = None,
    grow: Annotated[
        float | None, Option(metavar="PIXELS", help="Move a cut-out's edge outwards, or inwards if negative.")
    ] = None,
    intensity: Annotated[
        str | None, Option(metavar="INPUT", help="For csv and summary: measure this image's channels in each region.")
    ] = None,
    video: options.Source = None,
    workers: options.Workers = None,
    overwrite: options.Overwrite = False,
    progress: options.Progress = True,
) -> None:
    """Write the labels, or the mask of one object, for other programs.

    \b
    streamseg export out.zarr masks --format png --frame 0 --point 640,360
    streamseg export out.zarr bird.webm --format cutout --frame 0 --box 120,40,300,200
    streamseg export out.zarr track.csv --level 9 --ids 4,11
    streamseg export out.zarr cells.csv --format summary --intensity cells.ome.tif
    streamseg export out.zarr labels.tif --n-regions 20
    streamseg export cars.zarr dataset --format yolo --frames 100:400
    """
    streamseg.export(**_get_arguments(context))
    print_line(f"Wrote {destination}.")


@app.command(cls=Command)
def view(
    context: typer.Context,
    result: options.ResultPath,
    prompts: Annotated[
        str | None, Option(metavar="FILE", help="Where edits are saved [default: NAME.prompts.json beside RESULT].")
    ] = None,
    video: options.Source = None,
    port: Annotated[
        int, Option(min=0, max=65535, help="The port on 127.0.0.1 [default: a free one].", show_default=False)
    ] = 0,
    browser: Annotated[bool, Option(help="Open the page in a browser.")] = True,
) -> None:
    """Play a result in the browser, click objects to track them, edit them, and export them.

    \b
    streamseg view out.zarr
    streamseg view out.zarr --no-browser --port 8123
    """
    with streamseg.view(**context.params) as viewer:
        print_line(f"Showing {result} at {viewer.url} until you press Ctrl-C.")
        print_line(f"Edits are saved in {viewer.prompts_path}.")
        viewer.wait()


def _get_arguments(context: typer.Context) -> dict:
    """Return the options that were specified. An omitted repeatable option is parsed as an empty tuple."""
    return {name: value for name, value in context.params.items() if value not in (None, ())}
