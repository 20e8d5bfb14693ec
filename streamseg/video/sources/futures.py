"""Access to a dask array that is persisted on a cluster, from the driver or from a task."""

from typing import Any

import dask.array
from dask.base import optimize
from dask.core import flatten
from dask.task_spec import DataNode, TaskRef
lazy import distributed


class PersistedChunks:
    """The driver's references to a persisted array's futures. A pickled copy fetches their data by key."""

    def __init__(self, futures: list[Any]) -> None:
        distributed.wait(futures)  # a task that waited instead could hold the only thread that can compute them
        self._futures = futures
        self._scheduler_address = futures[0].client.scheduler.address

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_futures": []}

    def fetch(self, array: Any) -> Any:
        """Return `array` with the data of its futures in its graph, so that it computes without a scheduler."""
        (array,) = optimize(array)
        graph = {key: task for key, task in array.dask.items() if not isinstance(task, TaskRef)}
        required_keys = set(flatten(array.__dask_keys__())).union(*(task.dependencies for task in graph.values()))
        keys = list(required_keys - graph.keys())
        client = self._get_client()
        futures: Any = [distributed.Future(key, client, state="memory") for key in keys]  # type: ignore[arg-type]
        graph |= {key: DataNode(key, data) for key, data in zip(keys, client.gather(futures), strict=True)}
        return dask.array.Array(graph, array.name, array.chunks, array.dtype)

    def _get_client(self) -> Any:
        if self._futures:
            return self._futures[0].client
        try:
            return distributed.get_client()  # a worker may know its scheduler under another address
        except ValueError:
            return distributed.get_client(self._scheduler_address)


def find_persisted_chunks(array: Any) -> PersistedChunks | None:
    futures = [task for task in array.dask.values() if isinstance(task, TaskRef) and hasattr(task, "client")]
    return PersistedChunks(futures) if futures else None
