"""The `ingest` command."""

import shlex
from typing import Annotated

from typer import Argument, Option

import streamseg
from streamseg.cli import options
from streamseg.cli.app import Command, app, print_line
from streamseg.errors import OptionError


@app.command(cls=Command)
def ingest(
    sources: Annotated[
        list[str], Argument(metavar="INPUT...", help="A video file, a TIFF stack or a directory of frames.")
    ],
    destination: Annotated[str, Argument(metavar="VIDEO.zarr", help="The directory or URL for the array.")],
    concat: Annotated[bool, Option("--concat", help="Join several inputs, in the order given.")] = False,
    frames: options.Frames = None,
    crop: options.Crop = None,
    axes: options.Axes = None,
    channels: options.Channels = None,
    z: options.Z = None,
    intensity_range: options.IntensityRange = None,
    workers: options.Workers = None,
    overwrite: options.Overwrite = False,
    progress: options.Progress = True,
) -> None:
    """Store a video as a chunked zarr array, for reading many times or from many machines.

    \b
    streamseg ingest clip.mp4 clip.zarr
    streamseg ingest part1.mp4 part2.mp4 whole.zarr --concat
    """
    if len(sources) > 1 and not concat:
        raise OptionError(
            "several inputs make one video only with --concat; for frames, give their directory or a quoted glob"
        )
    source = sources if concat else sources[0]
    streamseg.ingest(
        source,
        destination,
        frames=frames,
        crop=crop,
        axes=axes,
        channels=channels,
        z=z,
        intensity_range=intensity_range,
        workers=workers,
        overwrite=overwrite,
        progress=progress,
    )
    print_line(f"Wrote {destination}. To segment it: streamseg segment {shlex.quote(destination)} out.zarr")
