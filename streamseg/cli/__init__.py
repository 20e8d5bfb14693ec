"""The `streamseg` command: argument parsing and display only."""

import atexit
import gc
import logging
import sys

from typer import TyperException
lazy from tqdm import tqdm  # which `--help` should not wait for

from streamseg.cli import demo, evaluate, ingest, outputs, segment, track, train  # noqa: F401  (each adds its commands)
from streamseg.cli.app import app, redact_output, translate_arguments
from streamseg.errors import StreamsegError


class _LogHandler(logging.StreamHandler):
    """A log handler that prints above progress bars, and replaces Python argument names with flags."""

    def format(self, record: logging.LogRecord) -> str:
        message = super().format(record)
        return translate_arguments(message) if "`" in message else message

    def emit(self, record: logging.LogRecord) -> None:
        with tqdm.external_write_mode(self.stream):
            super().emit(record)


def main() -> None:
    """Run the command line in `sys.argv`, and exit with one line on any expected error."""
    # Libraries' modules hold no garbage, and searching them, as they load and at exit, takes a fifth of a short run.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)
    log = logging.getLogger("streamseg")
    log.addHandler(_LogHandler())
    log.setLevel(logging.INFO)
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="streamseg", standalone_mode=False))
    except TyperException as error:  # one line, like any other mistake, in place of the usage text
        sys.exit(redact_output(f"streamseg: {error.format_message()}"))
    except (StreamsegError, OSError) as error:
        sys.exit(redact_output(f"streamseg: {translate_arguments(str(error))}"))
