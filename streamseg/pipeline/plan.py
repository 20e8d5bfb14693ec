"""Planning of a run's volumes and tiles within memory and disk limits. It reads no frames and writes nothing."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from streamseg.chunking import DEFAULT_VOLUME_FRAMES, Size, Volume, Window, get_cell_size, list_tile_sizes, plan_volumes
from streamseg.compute.cluster import Cluster
from streamseg.compute.resources import get_local_resources
from streamseg.errors import OptionError, StoreError
from streamseg.pipeline.method import TaskSpec
from streamseg.pipeline.resource_estimates import BASE_MEMORY
from streamseg.settings import Settings
from streamseg.store.directory import Directory
from streamseg.video import Video

MAX_FRAME_PIXELS = 1 << 27  # a little more than 16K
MAX_VOXELS = 1 << 41  # at the working size; with more, a region's sums could overflow
_MIN_VOLUME_FRAMES = 8  # to which a memory limit may shorten volumes
_TILED_VOLUME_FRAMES = 64  # each of which has a downsampled frame and cell graphs in scratch
_MAX_CACHED_BYTES = 128 * 10**6  # of decoded frames


class TaskLayout(NamedTuple):
    """The volumes and tile size of a run, which are reused on resume."""

    volumes: list[Volume]
    tile_size: Size | None


@dataclass(frozen=True)
class Plan:
    """The execution plan of `segment`, with memory and disk estimates in bytes."""

    shape: tuple[int, int, int]
    working_size: tuple[int, int]
    volumes: list[Volume]
    tile_size: Size | None  # height and width, at the working size; None unless frames are processed cell by cell
    workers: int
    task_memory: int  # of a worker that processes a volume or a stitch
    root_memory: int  # of the one worker that finishes the hierarchy
    disk: int
    caches_frames: bool = False  # in memory, between the analysis and the writing

    @property
    def memory(self) -> int:
        """The estimated peak memory of one worker, in bytes."""
        return max(self.task_memory, self.root_memory)

    @property
    def layout(self) -> TaskLayout:
        return TaskLayout(self.volumes, self.tile_size)

    def __str__(self) -> str:
        frame_count, height, width = self.shape
        lines = [
            f"Frames:   {frame_count} of {width}x{height}, analysed at {self.working_size[1]}x{self.working_size[0]}",
            f"Volumes:  {len(self.volumes)}, of up to {max(map(len, self.volumes))} frames",
            f"Workers:  {self.workers}",
            f"Memory:   up to {format_bytes(self.task_memory)} for each worker, "
            f"{format_bytes(self.root_memory)} for the root",
            f"Disk:     about {format_bytes(self.disk)}, with scratch",
        ]
        if self.tile_size:
            tile_count = _count_tiles(self.tile_size, self.working_size)
            lines.insert(2, f"Tiles:    {tile_count} in a frame, of up to {self.tile_size[1]}x{self.tile_size[0]}")
        return "\n".join(lines)


def estimate_layout_memory(video: Video, settings: Settings, spec: TaskSpec, layout: TaskLayout) -> int:
    """Return the bytes that a worker needs for the largest task of `layout`."""
    return _estimate_task_memory(video, settings, spec, max(map(len, layout.volumes)), layout.tile_size)


def _estimate_task_memory(
    video: Video, settings: Settings, spec: TaskSpec, volume_frames: int, tile_size: Size | None
) -> int:
    size = settings.get_working_size(video.height, video.width)
    volume_frames = min(volume_frames, video.n_frames)
    return BASE_MEMORY + spec.resources.estimate_task_memory(video, size, spec.get_halo(size), volume_frames, tile_size)


def make_plan(
    video: Video, settings: Settings, spec: TaskSpec, cluster: Cluster | None, resumed: TaskLayout | None
) -> Plan:
    """Return a plan that fits in memory, or raise `OptionError`. Reuse the `resumed` layout if it fits."""
    size = settings.get_working_size(video.height, video.width)
    core_count, local_memory = get_local_resources()
    limit, limit_description = _get_memory_limit(settings, cluster, local_memory)
    estimate_memory = partial(_estimate_task_memory, video, settings, spec)
    if resumed and estimate_layout_memory(video, settings, spec, resumed) > limit:
        resumed = None

    length = DEFAULT_VOLUME_FRAMES
    tile_sizes: Sequence[Size | None] = [None]
    if spec.resources.uses_cells(size):
        length = _TILED_VOLUME_FRAMES
        tile_sizes = [resumed.tile_size] if resumed else _list_allowed_tile_sizes(size, settings.tile_size)
    # Aligning a volume to key frames may double its length.
    while length > _MIN_VOLUME_FRAMES and estimate_memory(2 * length, tile_sizes[-1]) > limit:
        length //= 2
    min_task_memory = estimate_memory(settings.volume_frames or 2 * length, tile_sizes[-1])
    max_threads = max(1, (local_memory - BASE_MEMORY) // (min_task_memory - BASE_MEMORY))  # they share the base
    worker_count = settings.workers or (cluster.count_threads() if cluster else min(core_count, max_threads))
    if resumed:
        volumes = resumed.volumes
    elif settings.volume_frames:
        volumes = Volume(0, video.n_frames).split(settings.volume_frames)
    else:  # a volume is cheapest to decode if its halo starts at a key frame
        preferred_starts = None if video.keyframes is None else video.keyframes + spec.get_halo(size)[0]
        volumes = plan_volumes(video.n_frames, worker_count, preferred_starts, length)
    max_length = max(map(len, volumes))

    # Each tile decodes whole frames of a video file, so choose the fewest tiles that fit and keep the workers busy.
    for tile_size in tile_sizes:
        task_memory = estimate_memory(max_length, tile_size)
        task_count = len(volumes) * _count_tiles(tile_size, size)
        total_memory = BASE_MEMORY + min(worker_count, task_count) * (task_memory - BASE_MEMORY)
        if task_memory <= limit and task_count >= worker_count and (cluster or total_memory <= local_memory):
            break
    worker_count = min(worker_count, task_count)
    root_memory = BASE_MEMORY + spec.resources.estimate_root_memory(video, size)
    peak_memory = max(task_memory, root_memory)
    if peak_memory > limit:
        step = "a volume" if task_memory >= root_memory else "the root"
        if root_memory <= limit and tile_size and estimate_memory(max_length, get_cell_size(size)) <= limit:
            step = "a tile"
        advice = {"a volume": "a smaller `scale`", "the root": "fewer `frames`", "a tile": "a smaller `tile_size`"}[
            step
        ]
        raise OptionError(
            f"{step} needs about {format_bytes(peak_memory)} of memory, and {limit_description} {format_bytes(limit)}; "
            f"give it more{f', or choose {advice}' if limit > BASE_MEMORY else ''}"
        )
    if not cluster and total_memory > local_memory:
        raise OptionError(
            f"{worker_count} workers need about {format_bytes(total_memory)} of memory, and there is "
            f"{format_bytes(local_memory)}; choose fewer `workers` or a smaller `scale`"
        )

    spare_memory = min(_MAX_CACHED_BYTES, limit - peak_memory, local_memory - total_memory)
    caches_frames = not cluster and bool(video.locations) and video.decoded_bytes <= spare_memory
    cache_bytes = video.decoded_bytes if caches_frames else 0
    largest_batch = sorted(volumes, key=len)[-max(worker_count, cluster.count_threads() if cluster else 1) :]
    disk = spec.resources.estimate_disk(video, size, volumes, sum(len(volume) + 1 for volume in largest_batch))
    memory = (task_memory + cache_bytes, root_memory + cache_bytes)
    return Plan(video.shape, size, volumes, tile_size, worker_count, *memory, disk, caches_frames)


def check_disk(plan: Plan, staging: Directory) -> None:
    """Raise `StoreError` if the disk estimate exceeds the free space plus the size of `staging`."""
    if not staging.is_local:
        return
    parent = next(path for path in Path(staging.location).parents if path.exists())
    free = shutil.disk_usage(parent).free
    needed = plan.disk - sum(staging.list_file_sizes().values()) if plan.disk > free else plan.disk
    if needed > free:
        raise StoreError(
            f"the run needs about {format_bytes(needed)} of disk, and {parent} has {format_bytes(free)} free"
        )


def check_limits(video: Video, settings: Settings) -> None:
    """Raise `OptionError` if the video exceeds a documented limit."""
    height, width = settings.get_working_size(video.height, video.width)
    for count, maximum, unit, option in (
        (video.height * video.width, MAX_FRAME_PIXELS, "pixels in a frame", "`crop`"),
        (video.n_frames * height * width, MAX_VOXELS, "voxels at the working size", "`frames` or `scale`"),
    ):
        if count > maximum:
            raise OptionError(f"the video has {count:,} {unit}, and the limit is {maximum:,}; take less with {option}")


def format_bytes(byte_count: int) -> str:
    """Format a byte count in the decimal units that `memory_limit` accepts."""
    if byte_count < 10_000:
        return f"{byte_count} bytes"
    return f"{byte_count / 1e9:,.2f} GB" if byte_count >= 999.5e6 else f"{byte_count / 1e6:.3g} MB"


def _list_allowed_tile_sizes(size: Size, max_side: int | None) -> Sequence[Size]:
    """List the allowed tile sizes in decreasing order."""
    if not max_side:
        return list_tile_sizes(size)
    sides = zip(size, get_cell_size(size), strict=True)
    height, width = (side if side <= max_side else max(1, max_side // cell) * cell for side, cell in sides)
    return [(height, width)]


def _count_tiles(tile_size: Size | None, size: Size) -> int:
    return len(Window.from_size(size).split(tile_size or size))


def _get_memory_limit(settings: Settings, cluster: Cluster | None, local_memory: int) -> tuple[int, str]:
    """Return the memory limit per worker in bytes, and a description of its source for error messages."""
    limits = [(int(settings.memory_limit), "`memory_limit` is")] if settings.memory_limit else []
    if not cluster:
        limits.append((local_memory, "this machine has"))
    elif worker_limit := cluster.get_task_memory_limit(BASE_MEMORY):
        limits.append((worker_limit, "the cluster's smallest worker can give it"))
    return min(limits, default=(1 << 62, ""))
