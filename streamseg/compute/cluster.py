"""Connection to a dask cluster, and checks of its workers' package versions and storage access."""

import asyncio
import logging
import pkgutil
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

lazy import distributed

from streamseg.errors import ClusterError, WorkerCheckError

log = logging.getLogger(__name__)

_CONNECT_TIMEOUT = 10
# Neighboring volumes must agree to the bit on the frames that they share.
_VERSION_ATTRIBUTES = {"streamseg": "streamseg:__version__", "OpenCV": "cv2:__version__", "PyAV": "av:__version__"}


def get_versions() -> dict[str, str]:
    """Return the version of each package on which the labels depend."""
    return {package: pkgutil.resolve_name(attribute) for package, attribute in _VERSION_ATTRIBUTES.items()}


@dataclass(frozen=True)
class Cluster:
    """A wrapper of `distributed.Client` that reports the workers' threads, memory, versions and storage access."""

    client: Any

    def count_threads(self) -> int:
        """Return the current number of worker threads, at least 1, since an adaptive cluster scales on demand."""
        return max(1, sum(self.client.nthreads().values()))

    def get_task_memory_limit(self, shared_bytes: int) -> int | None:
        """Return the memory limit per task in bytes on the smallest worker, excluding `shared_bytes`."""
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [
            shared_bytes + (worker["memory_limit"] - shared_bytes) // worker["nthreads"]
            for worker in workers
            if worker["memory_limit"]
        ]
        return min(limits, default=None)

    def check_versions(self) -> None:
        """Raise `WorkerCheckError` unless every worker has the driver's versions."""
        for package, expected in get_versions().items():
            # A function of the standard library, which a worker without streamseg can run too.
            versions = self.client.run(pkgutil.resolve_name, _VERSION_ATTRIBUTES[package], on_error="return")
            for worker, actual in versions.items():
                if actual != expected and not isinstance(actual, OSError):  # OSError: the worker has just left
                    has = f"cannot import {package}" if isinstance(actual, Exception) else f"has {package} {actual}"
                    raise WorkerCheckError(f"worker {worker} {has}; the driver has {package} {expected}")

    def check_access(self, description: str, access: Callable[[], object]) -> None:
        """Call `access` on every worker, and raise `WorkerCheckError` if it raises on any."""
        for worker, cause in self.client.run(_describe_failure, access, on_error="return").items():
            if cause and not isinstance(cause, OSError):
                raise WorkerCheckError(
                    f"worker {worker} cannot access {description} ({cause}); "
                    "use a shared directory or a URL such as s3://"
                )


async def _describe_failure(access: Callable[[], object]) -> str | None:
    try:
        await asyncio.to_thread(access)  # `Client.run` uses the worker's event loop, which must not block
    except Exception as error:  # each storage library has its own exception types
        return str(error) or type(error).__name__
    return None


@contextmanager
def connect_cluster(scheduler: Any = None) -> Iterator[Cluster | None]:
    """Connect to a cluster, and wait until it has a worker with the driver's versions.

    Parameters
    ----------
    scheduler : str, distributed.Client, cluster or None
        By default the caller's current `Client`, unless the caller is itself a task on a worker.

    Yields
    ------
    Cluster or None
        None if tasks are to run on local threads.
    """
    if scheduler is None:
        scheduler = None if _is_worker_task() else _get_current_client()
    if scheduler is None:
        yield None
        return
    with ExitStack() as cleanup:
        cluster = Cluster(_open_client(scheduler, cleanup))
        if _is_worker_task():  # the caller's thread may be the only one that can run the tasks
            distributed.secede()
            cleanup.callback(distributed.rejoin)
        try:
            if not cluster.client.nthreads():
                log.info("Waiting for the cluster's first worker.")
                cluster.client.submit(int, pure=False).result()  # an adaptive cluster scales only for queued tasks
            cluster.check_versions()
            yield cluster
        except distributed.KilledWorker:
            raise ClusterError("one task repeatedly killed its worker, most likely by exhausting its memory") from None
        except CancelledError:
            raise ClusterError("the connection to the cluster was lost; run the same command again") from None


def _open_client(scheduler: Any, cleanup: ExitStack) -> Any:
    if isinstance(scheduler, distributed.Client):
        return scheduler
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_TIMEOUT, set_as_default=False)
    except OSError, ValueError, TypeError:
        raise ClusterError(f"no dask scheduler answers at {scheduler}") from None
    cleanup.callback(client.close)
    return client


def _get_current_client() -> Any:
    if "distributed" in sys.modules:  # it is slow to import, and a process with a Client has imported it
        with suppress(ValueError):
            return distributed.default_client()
    return None


def _is_worker_task() -> bool:
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return distributed.get_worker() is not None
    return False
