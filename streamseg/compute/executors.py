"""Task execution through dask, on a cluster or on the local threaded scheduler."""

import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.threaded

from streamseg.compute.cluster import Cluster
from streamseg.compute.resources import get_cpu_count, task_settings

_QUEUED_TASKS_PER_WORKER = 4


@dataclass(frozen=True)
class Workers:
    """An executor that submits one dask graph per job, so that graph size is independent of the video's length."""

    submit_graph: Callable[[dict, str], Any]  # returns a future for the key's value
    count: int
    cluster: Cluster | None = None

    def map[Job, Value](self, task: Callable[[Job], Value], jobs: Iterable[Job]) -> Iterator[Value]:
        """Yield `task(job)` for each job in order, or raise the first error. The number of pending jobs is bounded."""
        pending: deque[Any] = deque()
        max_pending = _QUEUED_TASKS_PER_WORKER * self.count
        try:
            for job in jobs:
                key = f"streamseg-{uuid.uuid4().hex}"
                # Binding the job keeps dask from searching it for keys and collections.
                pending.append(self.submit_graph({key: (partial(_run_task, task, job),)}, key))
                if len(pending) >= max_pending:
                    yield pending.popleft().result()
                    if self.cluster:  # it may have grown
                        max_pending = max(max_pending, _QUEUED_TASKS_PER_WORKER * self.cluster.count_threads())
            while pending:
                yield pending.popleft().result()
        except Exception:
            # A cluster cannot stop a running task, which could otherwise write after the caller's cleanup.
            for future in pending if self.cluster else ():
                with suppress(Exception):
                    future.result()
            raise
        finally:
            for future in pending:
                future.cancel()

    def call[Job, Value](self, task: Callable[[Job], Value], job: Job) -> Value:
        """Return `task(job)`, computed by a worker."""
        return next(self.map(task, [job]))

    def check_access(self, description: str, access: Callable[[], object]) -> None:
        """Raise `WorkerCheckError` if `access` fails on a cluster worker. Local threads are not checked."""
        if self.cluster:
            self.cluster.check_access(description, access)


@contextmanager
def start_workers(count: int | None = None, cluster: Cluster | None = None) -> Iterator[Workers]:
    """Yield the workers of `cluster`, or else `count` threads. On exit, wait for the threads' running tasks."""
    if cluster:
        yield Workers(partial(cluster.client.get, sync=False), cluster.count_threads(), cluster)
        return
    count = count or get_cpu_count()
    pool = ThreadPoolExecutor(count, thread_name_prefix="streamseg")
    # The threaded scheduler blocks its caller, so each running graph needs a thread to wait in.
    callers = ThreadPoolExecutor(count, thread_name_prefix="streamseg-scheduler")
    try:
        # dask's global callbacks are not safe to use from several threads at once.
        compute = partial(dask.threaded.get, pool=pool, callbacks=())
        yield Workers(partial(callers.submit, compute), count)
    finally:
        callers.shutdown(cancel_futures=True)
        pool.shutdown()


def _run_task[Job, Value](task: Callable[[Job], Value], job: Job) -> Value:
    with task_settings:
        return task(job)


def prefetch_items[Item](items: Iterator[Item], count: int) -> Iterator[Item]:
    """Yield the next `count` items, prefetched by a thread into an unbounded queue. All must fit in memory."""
    reader = ThreadPoolExecutor(1, thread_name_prefix="streamseg-ahead")
    try:
        for future in [reader.submit(next, items) for _ in range(count)]:
            yield future.result()
    finally:
        reader.shutdown(cancel_futures=True)
