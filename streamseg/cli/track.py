"""The `track` command."""

import shlex
from typing import Annotated

import typer
from typer import Argument, Option

import streamseg
from streamseg.cli import options
from streamseg.cli.app import Command, app, print_line


@app.command(cls=Command)
def track(
    context: typer.Context,
    source: Annotated[str, Argument(metavar="INPUT", help="A video, its segmentation, or objects to edit.")],
    store: Annotated[str, Argument(metavar="OBJECTS.zarr", help="The directory or URL for the objects.")],
    detector: Annotated[
        str | None, Option(metavar="NAME", help="motion (a fixed camera), objects, or a model's name or directory.")
    ] = None,
    masks: Annotated[str | None, Option(metavar="PATH", help="A directory of label images, or an array.")] = None,
    prompts: Annotated[str | None, Option(metavar="FILE", help="A JSON file of points, boxes and edits.")] = None,
    every: Annotated[int | None, Option(metavar="N", help="Frames between key frames [default: a second].")] = None,
    classes: Annotated[str | None, Option(metavar="A,B,…", help="Only these classes of the model.")] = None,
    keep_ids: Annotated[bool, Option("--keep-ids", help="The ids of --masks agree between frames.")] = False,
    device: Annotated[str | None, Option(help="torch's device for the model [default: cpu].")] = None,
    video: options.Source = None,
    append: options.Append = False,
    frames: options.Frames = None,
    crop: options.Crop = None,
    axes: options.Axes = None,
    channels: options.Channels = None,
    z: options.Z = None,
    intensity_range: options.IntensityRange = None,
    scale: options.Scale = None,
    volume_frames: options.VolumeFrames = None,
    workers: options.Workers = None,
    memory_limit: options.MemoryLimit = None,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    progress: options.Progress = True,
) -> None:
    """Give each object one id, from motion, a detector, masks or prompts.

    After an interruption, the same command resumes from where it stopped.

    \b
    streamseg track highway.mp4 cars.zarr --detector motion
    streamseg track next-hour.mp4 cars.zarr --detector motion --append
    streamseg track clip.mp4 objects.zarr --detector objects --classes car,bus
    streamseg track out.zarr objects.zarr --masks labels/
    streamseg track out.zarr objects.zarr --prompts prompts.json
    """
    objects = streamseg.track(**{name: value for name, value in context.params.items() if value not in (None, ())})
    count = len(objects.table())
    print_line(f"{store} has {count} object{'' if count == 1 else 's'}.")
    print_line(f"To see them: streamseg render {shlex.quote(store)} overlay.mp4 --show-ids")
    print_line(f"To measure them: streamseg export {shlex.quote(store)} tracks.csv")
