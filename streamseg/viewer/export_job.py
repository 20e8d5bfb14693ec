"""An export that runs in the background, and reports its progress to the page."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

from streamseg.errors import StreamsegError
from streamseg.settings import Progress

log = logging.getLogger(__name__)


class ExportJob:
    """A thread that calls `run_export` with a progress callback.

    Attributes
    ----------
    status : dict
        `description`, the "stage" with its "completed" and "total" frames, and the "state": "running", "finished",
        "cancelled", or "failed" with an "error".
    """

    def __init__(self, run_export: Callable[[Progress], None], description: dict[str, Any]) -> None:
        self.status = {**description, "state": "running", "stage": "Starting", "completed": 0, "total": None}
        self._is_cancelled = False
        self._thread = threading.Thread(target=self._run_export, args=[run_export])
        self._thread.start()

    def cancel(self) -> None:
        """Stop at the next report of progress. An output appears whole or not at all."""
        self._is_cancelled = True

    def wait(self) -> None:
        """Block until the export has ended."""
        self._thread.join()

    def _run_export(self, run_export: Callable[[Progress], None]) -> None:
        try:
            run_export(self._report_progress)
            self.status |= {"state": "finished"}
        except CancelledError:
            self.status |= {"state": "cancelled"}
        except Exception as error:  # the page would otherwise wait forever
            if not isinstance(error, StreamsegError | OSError):
                log.exception("The export failed.")
            self.status |= {"state": "failed", "error": str(error)}

    def _report_progress(self, stage: str, completed: int, total: int | None) -> None:
        if self._is_cancelled:
            raise CancelledError
        self.status |= {"stage": stage, "completed": completed, "total": total}
