"""The `train` command."""

import shlex
from typing import Annotated

import typer
from typer import Argument, Option

import streamseg
from streamseg.cli.app import Command, app, print_line


@app.command(cls=Command)
def train(
    context: typer.Context,
    clips: Annotated[
        str, Argument(metavar="CLIPS", help="A directory of clips, each with video.mp4 and labels/*.png.")
    ],
    model: Annotated[str, Argument(metavar="MODEL", help="The file to write, such as model.npz.")],
    method: Annotated[str, Option(help="hierarchical or learnt.")] = "hierarchical",
    search_features: Annotated[
        bool, Option("--search-features", help="learnt: try every subset of the features, which is slow.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace MODEL.")] = False,
    progress: Annotated[bool, Option(help="Show progress.")] = True,
) -> None:
    """Train a model on your own labelled clips.

    \b
    streamseg train clips/ model.npz
    streamseg train clips/ model.npz --method learnt
    """
    streamseg.train(**context.params)
    print_line(
        f"Wrote {model}.\nTo use it: streamseg segment VIDEO out.zarr --method {method} --model {shlex.quote(model)}"
    )
