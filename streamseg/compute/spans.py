"""Parallel processing of a video or a result in short frame ranges (spans)."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from streamseg.chunking import Volume
from streamseg.compute.cluster import connect_cluster
from streamseg.compute.executors import Workers, start_workers
from streamseg.compute.progress import NO_PROGRESS, ProgressReporter
from streamseg.settings import validate_integer

_PIXELS_PER_SPAN = 1 << 22
_MAX_SPAN_FRAMES = 256


def split_into_spans(shape: tuple[int, ...], start: int = 0) -> list[Volume]:
    """Split the frames of a (t, y, x) array into spans of a few megapixels, numbered from `start`."""
    frame_count, height, width = shape
    span_frames = min(max(1, _PIXELS_PER_SPAN // (height * width)), _MAX_SPAN_FRAMES)
    return Volume(start, start + frame_count).split(span_frames)


@contextmanager
def start_current_workers(thread_count: int | None = None) -> Iterator[Workers]:
    """Yield the workers of the current dask `Client`, or else `thread_count` threads."""
    if thread_count is not None:
        thread_count = validate_integer("workers", thread_count, minimum=1)
    with connect_cluster() as cluster, start_workers(thread_count, cluster) as workers:
        yield workers


def map_spans[Job, Value](
    workers: Workers,
    task: Callable[[Job], Value],
    jobs: Iterable[Job],
    spans: list[Volume],
    reporter: ProgressReporter = NO_PROGRESS,
) -> Iterator[Value]:
    """Yield the value of one job for each of `spans`, and report the completed frames."""
    with reporter.start(spans[-1].stop - spans[0].start) as set_count:
        for span, value in zip(spans, workers.map(task, jobs), strict=True):
            yield value
            set_count(span.stop - spans[0].start)
