"""The `demo` command."""

import shlex
from typing import Annotated

import typer

import streamseg
from streamseg.cli.app import Command, app, print_line


@app.command(cls=Command)
def demo(
    directory: Annotated[str | None, typer.Argument(help="A new or empty directory [default: streamseg-demo].")] = None,
) -> None:
    """Make a short clip, segment it, track its objects and render the results. Needs no download.

    \b
    streamseg demo
    """
    clip, regions, overlay, clusters, clusters_overlay, objects, objects_overlay = streamseg.demo(
        directory, progress=True
    )
    print_line(f"Made {clip}, and segmented it into {regions} and, with --n-clusters, {clusters}.")
    print_line(f"Tracked its fish from one point each, into {objects}.")
    print_line(f"Play {overlay}, {clusters_overlay} and {objects_overlay}.")
    print_line(f"To explore the regions: streamseg view {shlex.quote(str(regions))}")
