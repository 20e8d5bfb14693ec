"""The typer application, and the helpers that all commands use."""

import re
import sys
from collections import Counter
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from streamseg import __version__
from streamseg.errors import OptionError
from streamseg.redaction import redact_location, redact_secrets

_ARGUMENT_REFERENCE = re.compile(r"`(\w+)(?:=([^`]*))?`")

app = typer.Typer(
    help="Segment videos of any length into regions that persist through time.",
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class Command(TyperCommand):
    """A command that rejects a repeated single-valued option, whose earlier values the parser would discard."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, parameters = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(parameters).items():
            if count > 1 and not (parameter.multiple or getattr(parameter, "is_flag", False)):
                raise OptionError(f"{parameter.opts[0]} is given {count} times, and takes one value")
        return super().parse_args(ctx, args)


@app.callback(invoke_without_command=True)
def _print_version(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print_line(f"streamseg {__version__}")


def print_line(text: object) -> None:
    """Print a line to standard output, with URL credentials redacted."""
    typer.echo(redact_output(str(text)))


def redact_output(text: str) -> str:
    """Redact URL credentials in `text`, including those in a command line argument that contains spaces."""
    for argument in sys.argv[1:]:
        text = text.replace(argument, redact_location(argument))
    return redact_secrets(text)


def translate_arguments(message: str) -> str:
    """Replace the Python arguments that a message names in backticks with the command's flags.

    Examples
    --------
    >>> translate_arguments("pass `overwrite=True`, or `frames=0:12`")
    'pass --overwrite, or --frames 0:12'
    """
    group: Any = typer.main.get_command(app)
    options = (option for command in group.commands.values() for option in command.params)
    flags = {option.name: option.opts[0] for option in options if option.opts[0].startswith("--")}

    def translate_reference(reference: re.Match) -> str:
        name, value = reference.groups()
        if name not in flags:
            return reference[0]
        return flags[name] if value in (None, "True") else f"{flags[name]} {value.strip('\'"')}"

    return _ARGUMENT_REFERENCE.sub(translate_reference, message)
