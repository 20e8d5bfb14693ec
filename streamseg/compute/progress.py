"""Progress reports: a bar on a terminal, periodic lines in a log, or calls of the user's callback."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from tqdm import tqdm

from streamseg.settings import Progress, validate_progress

LOG_INTERVAL_SECONDS = 30.0
MIN_REPORTED_SECONDS = 0.5  # a shorter stage prints nothing

type SetCount = Callable[[int], object]


@dataclass(frozen=True)
class ProgressReporter:
    """The name of one stage, and the user's `progress` argument, which selects how the stage is reported."""

    stage: str = ""
    progress: Progress = False
    unit: str = "frames"

    def __post_init__(self) -> None:
        validate_progress(self.progress)

    def start(self, total: int | None, initial: int = 0) -> AbstractContextManager[SetCount]:
        """Return a context that yields a function, which takes the number of completed units."""
        if callable(callback := self.progress):
            callback(self.stage, initial, total)
            return nullcontext(lambda completed: callback(self.stage, completed, total))
        if not self.progress or sys.stderr is None:
            return nullcontext(lambda _: None)
        # A notebook redraws a bar, although its stderr is not a terminal.
        is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
        return self._show_bar(total, initial) if is_interactive else self._log_lines(total, initial)

    def iterate[Item](self, items: Iterable[Item], total: int) -> Iterator[Item]:
        """Yield `items`, and count each as completed when the next is requested."""
        with self.start(total) as set_count:
            for completed, item in enumerate(items, 1):
                yield item
                set_count(completed)

    @contextmanager
    def _show_bar(self, total: int | None, initial: int) -> Iterator[SetCount]:
        unit = f" {self.unit}"
        with tqdm(
            desc=self.stage, total=total, initial=initial, unit=unit, smoothing=0, delay=MIN_REPORTED_SECONDS
        ) as bar:
            yield lambda completed: bar.update(completed - bar.n)

    @contextmanager
    def _log_lines(self, total: int | None, initial: int) -> Iterator[SetCount]:
        """Print from a timer thread, so that the lines continue while one long task runs."""
        start_time = time.monotonic()
        count = initial
        is_finished = threading.Event()

        def set_count(completed: int) -> None:
            nonlocal count
            count = completed

        def print_line() -> None:
            line = self._format_line(count, total, count - initial, time.monotonic() - start_time)
            print(line, file=sys.stderr, flush=True)

        def print_periodically() -> None:
            while not is_finished.wait(LOG_INTERVAL_SECONDS):
                print_line()

        timer = threading.Thread(target=print_periodically, daemon=True)
        timer.start()
        try:
            yield set_count
        finally:
            is_finished.set()
            timer.join()
        if time.monotonic() - start_time >= MIN_REPORTED_SECONDS:
            print_line()

    def _format_line(self, count: int, total: int | None, new_count: int, elapsed: float) -> str:
        """Return a log line. `new_count` excludes the units that a resumed run found completed."""
        rate = new_count / elapsed if elapsed else 0
        parts = [
            f"{count}{'' if total is None else f'/{total}'} {self.unit}",
            f"{rate:.{1 if rate >= 1 else 3}f} {self.unit}/s",
            f"{tqdm.format_interval(elapsed)} elapsed",
        ]
        if rate and total is not None and count < total:
            parts.append(f"{tqdm.format_interval((total - count) / rate)} left")
        return f"{self.stage}: {', '.join(parts)}"


NO_PROGRESS = ProgressReporter()
