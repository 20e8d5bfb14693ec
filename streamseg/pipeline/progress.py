"""A stage's progress bar, which also cancels the stage's threads once it is closed."""

import threading
from concurrent.futures import CancelledError
from contextlib import ExitStack
from typing import Any

from streamseg.chunking import Volume
from streamseg.compute.progress import ProgressReporter
from streamseg.settings import Progress


class ProgressBar:
    """A progress bar in frames. `tasks` maps each task name to its volume and its fraction of the work per frame."""

    def __init__(
        self, stage: str, tasks: dict[str, tuple[Volume, float]], finished: set[str], progress: Progress
    ) -> None:
        self._fractions = {name: fraction for name, (_, fraction) in tasks.items()}
        self._remaining = {name: 0 if name in finished else len(volume) for name, (volume, _) in tasks.items()}
        self._done = sum(len(volume) * fraction for name, (volume, fraction) in tasks.items() if name in finished)
        self._lock = threading.Lock()
        self._is_closed = False
        self._reported = round(self._done)
        self._exit_stack = ExitStack()
        total = max(volume.stop for volume, _ in tasks.values())
        self._set_count = self._exit_stack.enter_context(ProgressReporter(stage, progress).start(total, self._reported))

    def __enter__(self) -> ProgressBar:
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self._is_closed = True
        self._exit_stack.__exit__(*exception_info)

    def advance(self, task: str, frame_count: int = 1) -> None:
        """Add completed frames to a task's progress, or raise `CancelledError` if the bar is closed."""
        if self._is_closed:
            raise CancelledError
        with self._lock:
            frame_count = min(frame_count, self._remaining[task])
            self._remaining[task] -= frame_count
            self._done += frame_count * self._fractions[task]
            if round(self._done) > self._reported:
                self._reported = round(self._done)
                self._set_count(self._reported)

    def complete(self, task: str) -> None:
        """Mark all remaining frames of a task as completed."""
        self.advance(task, self._remaining[task])
