"""The CPU and memory limits of this process, and the process-wide settings for tasks."""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import cv2
import psutil
from dask.system import cpu_count

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_PROCESS_CGROUPS = Path("/proc/self/cgroup")
# From glibc's malloc.h and mallopt(3).
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_DEFAULT_MMAP_THRESHOLD = 128 << 10


def get_cpu_count() -> int:
    """Return the number of cores available to this process, given its CPU affinity and cgroup quota."""
    return cpu_count()


def get_local_resources() -> tuple[int, int]:
    """Return the number of cores and the bytes of memory that this process may use."""
    return get_cpu_count(), min([psutil.virtual_memory().total, *_read_cgroup_memory_limits()])


def _read_cgroup_memory_limits() -> Iterator[int]:
    # distributed.system reads only the root cgroup, whereas SLURM limits a nested one.
    with suppress(OSError):
        for line in _PROCESS_CGROUPS.read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for ancestor in (group, *group.parents):
                for path in (ancestor / "memory.max", "memory" / ancestor / "memory.limit_in_bytes"):
                    with suppress(OSError, ValueError):  # "max" means no limit
                        yield int((_CGROUP_ROOT / path).read_text())


class _TaskSettings:
    """A context manager that applies process-wide settings while at least one task is running."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._task_count = 0
        self._applied = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._task_count == 0:
                self._applied.callback(cv2.setNumThreads, cv2.getNumThreads())
                cv2.setNumThreads(1)
                self._applied.enter_context(_retain_freed_memory())
            self._task_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._task_count -= 1
            if self._task_count == 0:
                self._applied.close()


task_settings = _TaskSettings()


@contextmanager
def _retain_freed_memory() -> Iterator[None]:
    """Raise glibc's trim and mmap thresholds. dask's low trim threshold nearly doubles the time per frame."""
    trim_threshold = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim_threshold.isdigit() or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_THRESHOLD, int(os.environ.get("MALLOC_MMAP_THRESHOLD_", _DEFAULT_MMAP_THRESHOLD)))
        libc.mallopt(_M_TRIM_THRESHOLD, int(trim_threshold))
        libc.malloc_trim(0)
