"""The `evaluate` command."""

import json
from typing import Annotated

from typer import Argument, Option

import streamseg
from streamseg.cli.app import Command, app, print_line


@app.command(cls=Command)
def evaluate(
    result: Annotated[str, Argument(metavar="RESULT", help="A result, or a directory of NAME.zarr results.")],
    truth: Annotated[
        str, Argument(metavar="TRUTH", help="A directory of label images, or a directory of NAME directories.")
    ],
    as_json: Annotated[bool, Option("--json", help="Print JSON, for programs.")] = False,
    plot: Annotated[str | None, Option(metavar="FILE", help="Draw the precision-recall curves.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the plot's FILE.")] = False,
) -> None:
    """Score results against true labels: object IoU at the default level, and the VSB100 measures.

    \b
    streamseg evaluate out.zarr clip/labels
    streamseg evaluate results/ clips/ --plot curves.png
    """
    scores = streamseg.evaluate(result, truth, plot=plot, overwrite=overwrite)
    print_line(json.dumps(scores.to_dict(), indent=2) if as_json else str(scores))
