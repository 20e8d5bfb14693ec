"""The `segment` and `info` commands."""

import json
import os
import shlex
from textwrap import fill
from typing import Annotated

import typer
from typer import Argument, Option

import streamseg
from streamseg.cli import options
from streamseg.cli.app import Command, app, print_line
from streamseg.errors import OptionError
from streamseg.settings import Settings


@app.command(cls=Command)
def segment(
    context: typer.Context,
    paths: Annotated[
        list[str],
        Argument(
            metavar="INPUT... OUTPUT",
            help="Video files, directories of frames or zarr arrays; then the result, such as out.zarr, "
            "or a directory/ to hold one for each input.",
        ),
    ],
    method: Annotated[str, Option(help="hierarchical, multilayer or learnt.")] = "hierarchical",
    n_clusters: Annotated[int | None, Option(metavar="K", help="Find exactly K segments too.")] = None,
    partition: Annotated[
        str | None, Option(metavar="NAME", help="learnt: ncut (default), one-spectral, graclus, mcl, pic or linkage.")
    ] = None,
    model: Annotated[str | None, Option(metavar="FILE", help="A model from `streamseg train`.")] = None,
    as_published: Annotated[
        bool, Option("--as-published", help="Follow the method's paper even where that works worse.")
    ] = False,
    layers: Annotated[int, Option(metavar="L", help="multilayer: granularities of mean shift.")] = Settings.layers,
    theta: Annotated[float, Option(help="multilayer: how much a change of colour weakens an edge.")] = Settings.theta,
    t1: Annotated[float, Option(help="multilayer: weight in space [default: 1/3].", show_default=False)] = Settings.t1,
    t2: Annotated[float, Option(help="multilayer: weight between layers, likewise.", show_default=False)] = Settings.t2,
    t3: Annotated[float, Option(help="multilayer: weight in time, likewise.", show_default=False)] = Settings.t3,
    frames: options.Frames = None,
    crop: options.Crop = None,
    axes: options.Axes = None,
    channels: options.Channels = None,
    z: options.Z = None,
    intensity_range: options.IntensityRange = None,
    scale: options.Scale = None,
    concat: Annotated[bool, Option("--concat", help="Join the inputs into one video.")] = False,
    append: options.Append = False,
    volume_frames: options.VolumeFrames = None,
    tile_size: Annotated[
        int | None, Option(metavar="PIXELS", help="The longest side of one task's part of a large frame, likewise.")
    ] = None,
    workers: options.Workers = None,
    memory_limit: options.MemoryLimit = None,
    scheduler: options.Scheduler = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan, and write nothing.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the result in OUTPUT.")] = False,
    progress: Annotated[bool, Option(help="Show progress.")] = True,
) -> None:
    """Segment a video into regions that persist through time.

    After an interruption, the same command resumes from where it stopped.

    \b
    streamseg segment clip.mp4 out.zarr
    streamseg segment clip.mp4 out.zarr --n-clusters 5 --frames 100:400
    streamseg segment next-hour.mp4 out.zarr --append
    streamseg segment clips/*.mp4 results/
    streamseg segment s3://films/long.mp4 s3://films/long.zarr --scheduler tcp://head:8786
    """
    *sources, store = paths
    if not sources:
        raise OptionError(f"say where the result goes, as in: streamseg segment {shlex.quote(store)} out.zarr")
    arguments = {name: value for name, value in context.params.items() if name != "paths"}
    is_list = len(sources) > 1 or store.endswith(("/", os.sep))
    result = streamseg.segment(sources if is_list else sources[0], store, **arguments)
    if isinstance(result, dict):
        for source, plan in result.items() if dry_run else ():
            print_line(f"{source}\n{plan}")
        return
    if dry_run:
        print_line(result)
        return
    counts = result.region_counts
    shown = result.cut().n_regions
    print_line(
        f"{store} has {len(counts)} levels, from {counts[0]} regions to {counts[-1]}, with {shown} shown by default."
    )
    print_line(f"To see it: streamseg render {shlex.quote(store)} overlay.mp4")
    print_line(f"To mark objects in it: streamseg view {shlex.quote(store)}")


@app.command(cls=Command)
def info(
    store: options.ResultPath,
    as_json: Annotated[bool, Option("--json", help="Print JSON, for programs.")] = False,
) -> None:
    """Describe a result.

    \b
    streamseg info out.zarr
    """
    description = streamseg.info(store)
    if as_json:
        print_line(json.dumps(description, indent=2))
        return
    frames, height, width = description["shape"]
    working_height, working_width = description["working_size"]
    print_line(f"{store}: {frames} frames of {width}x{height}, from frame {description['first_frame']}")
    source = description["source"]["source"] or "an array in memory"
    crop = description["source"]["crop"]
    source = source if isinstance(source, str) else f"{source[0]} and {len(source) - 1} more"
    cropped = "" if crop[2:] == description["source"]["size"] else f", cropped to {','.join(map(str, crop))}"
    print_line(f"Input: {source}{cropped}")
    calibration = description["source"].get("calibration") or {}
    for letter, name in (("x", "Pixel width"), ("y", "Pixel height"), ("t", "Time step")):
        if unit := calibration.get(letter, {}).get("unit"):
            print_line(f"{name}: {abs(calibration[letter]['scale']):g} {unit}")
    if shots := description["shots"]:
        ranges = ", ".join(f"{start}:{stop}" for start, stop in shots)
        print_line(fill(f"Shots: {len(shots)}, at frames {ranges}", subsequent_indent="  "))
    if description["settings"]["method"] == "track":
        objects = streamseg.open(store)
        assert isinstance(objects, streamseg.Objects)
        counts = objects.table()["name"].value_counts()
        print_line(f"Objects: {counts.sum()}")
        for name, count in counts.items():
            print_line(f"{count:9}  {name if str(name).isprintable() else repr(name)}")
        return
    print_line(f"Method: {description['settings']['method']}, analysed at {working_width}x{working_height}")
    if description["n_clusters"]:
        print_line(f"Clusters: {description['n_clusters']}, shown by default")
    print_line("Level  Regions")
    for level, count in enumerate(description["region_counts"]):
        print_line(f"{level:5}{count:9}{'  default level' if level == description['default_level'] else ''}")
