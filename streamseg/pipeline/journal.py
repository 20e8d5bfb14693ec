"""A record in scratch of the tasks that have finished, so that a resumed run skips them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamseg.compute.cluster import get_versions
from streamseg.compute.executors import Workers
from streamseg.errors import ClusterError
from streamseg.pipeline.frame_hashes import HashingVideo
from streamseg.store import Scratch


class ObsoleteKeys(list[str]):
    """An optional task result: the scratch keys to delete after the task is recorded as finished."""


class TaskResult(NamedTuple):
    value: Any
    frame_hashes: np.ndarray  # from `HashingVideo.get_hash_table`


@dataclass(frozen=True)
class Journal:
    """The finished tasks of one stage. Only None and array results are stored; other tasks are rerun on resume."""

    scratch: Scratch
    stage: str
    versions: dict[str, str]

    def list_finished_jobs(self) -> set[str]:
        """Return the names of the finished jobs."""
        return (self.scratch.directory / f"done/{self.stage}").list_entries()

    def run(
        self, workers: Workers, task: Callable[[Any], Any], jobs: Mapping[str, Callable[[], Any]]
    ) -> Iterator[TaskResult]:
        """Yield each job's result in order. `jobs` maps names to factories, which are called for unfinished jobs."""
        finished = self.list_finished_jobs()
        unfinished = ((name, make_job()) for name, make_job in jobs.items() if name not in finished)
        new_results = workers.map(partial(self._run_unfinished_job, task), unfinished)
        for name in jobs:
            yield self._load_result(name) if name in finished else next(new_results)

    def _run_unfinished_job(self, task: Callable[[Any], Any], named_job: tuple[str, Any]) -> TaskResult:
        name, job = named_job
        if get_versions() != self.versions:
            raise ClusterError(f"a worker that joined late has {get_versions()}; the driver has {self.versions}")
        self.scratch.directory.check_guard()
        if self.scratch.directory.exists(self._get_key(name)):  # finished by a worker that died before replying
            return self._load_result(name)
        value = task(job)
        obsolete_keys: list[str] = []
        if isinstance(value, ObsoleteKeys):
            obsolete_keys = value
            value = None
        video = getattr(job, "subclip", None)
        frame_hashes = video.get_hash_table() if isinstance(video, HashingVideo) else np.empty((0, 2), np.uint64)
        if value is None:
            self.scratch.put(self._get_key(name), frame_hashes=frame_hashes)
        elif isinstance(value, np.ndarray):
            self.scratch.put(self._get_key(name), frame_hashes=frame_hashes, value=value)
        self.scratch.delete(*obsolete_keys)
        return TaskResult(value, frame_hashes)

    def _load_result(self, name: str) -> TaskResult:
        arrays = self.scratch.get(self._get_key(name))
        return TaskResult(arrays.get("value"), arrays["frame_hashes"])

    def _get_key(self, name: str) -> str:
        return f"done/{self.stage}/{name}"
