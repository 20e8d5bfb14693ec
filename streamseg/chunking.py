"""Partitioning of a video into volumes and of a large frame into cells, and the stitching tree of the volumes."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, sqrt
from typing import NamedTuple

import numpy as np

MIN_WORKER_FRAMES = 48  # a worker that would get fewer frames is not used
DEFAULT_VOLUME_FRAMES = 256  # aligning volumes to key frames may halve or double it
MAX_UNTILED_AREA = 2_250_000  # pixels; the hierarchical method processes a larger frame cell by cell
MAX_CELL_SIDE = 1024
STITCH_FAN_IN = 4
REFERENCE_INTERVAL = 8  # a frame whose index is a multiple of this reuses no results of an earlier frame

Size = tuple[int, int]  # height and width
Halo = tuple[int, int]  # the frames before and after a volume that its task also reads


@dataclass(frozen=True)
class Volume:
    """The half-open frame range [`start`, `stop`) of one volume, or of a stitch of several volumes."""

    start: int
    stop: int

    @property
    def name(self) -> str:
        return f"{self.start}-{self.stop}"

    def __len__(self) -> int:
        return self.stop - self.start

    def pad(self, halo: Halo, frame_count: int) -> Volume:
        """Extend the volume by `halo`, within a video of `frame_count` frames."""
        return Volume(max(0, self.start - halo[0]), min(frame_count, self.stop + halo[1]))

    def extend_to_reference_frame(self) -> Volume:
        """Move the start back to a multiple of REFERENCE_INTERVAL."""
        return Volume(self.start - self.start % REFERENCE_INTERVAL, self.stop)

    def split(self, length: int) -> list[Volume]:
        """Split this volume into volumes of `length` frames. The last may be shorter."""
        return [Volume(start, min(start + length, self.stop)) for start in range(self.start, self.stop, length)]


class Window(NamedTuple):
    """A rectangle of a frame's pixels, such as a cell. A tile is a window of whole cells."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def from_size(cls, size: Size) -> Window:
        return cls(0, 0, *size)

    @property
    def size(self) -> Size:
        return self.bottom - self.top, self.right - self.left

    @property
    def area(self) -> int:
        return self.size[0] * self.size[1]

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def suffix(self) -> str:
        """A suffix for scratch keys, which is unique among the windows of one split."""
        return f"+{self.left}+{self.top}" if self.left or self.top else ""

    def split(self, size: Size) -> list[Window]:
        """Split this window into windows of `size`, in raster order. The last row and column may be smaller."""
        return [
            Window(top, left, min(top + size[0], self.bottom), min(left + size[1], self.right))
            for top in range(self.top, self.bottom, size[0])
            for left in range(self.left, self.right, size[1])
        ]

    def pad(self, halo: int, frame_size: Size) -> Window:
        """Extend the window by `halo` pixels on each side, within the frame."""
        top, left, bottom, right = self
        height, width = frame_size
        return Window(max(0, top - halo), max(0, left - halo), min(height, bottom + halo), min(width, right + halo))

    def rescale(self, old_size: Size, new_size: Size) -> Window:
        """Return this window scaled from a frame of `old_size` to a frame of `new_size`."""
        return Window(*(round(edge * new_size[axis % 2] / old_size[axis % 2]) for axis, edge in enumerate(self)))

    def relative_to(self, outer: Window) -> Window:
        """Return the window in the coordinates of the window `outer`."""
        return Window(self.top - outer.top, self.left - outer.left, self.bottom - outer.top, self.right - outer.left)


def needs_cells(size: Size) -> bool:
    """Return whether a frame of this working size exceeds the size limit for processing without cells."""
    return size[0] * size[1] > MAX_UNTILED_AREA


def get_cell_size(size: Size) -> Size:
    """Return the size of a frame's cells, which are nearly equal and start at multiples of 16 pixels."""
    height, width = (min(side, 16 * ceil(side / ceil(side / MAX_CELL_SIDE) / 16)) for side in size)
    return height, width


def list_tile_sizes(size: Size) -> list[Size]:
    """List tile sizes from the whole frame down to one cell. Each step shortens the longer side."""
    cell = get_cell_size(size)
    sizes = [size]
    while sizes[-1] != cell:
        tile = list(sizes[-1])
        axis = max((axis for axis in (0, 1) if tile[axis] > cell[axis]), key=tile.__getitem__)
        cell_count = ceil(size[axis] / cell[axis])
        tile_count = ceil(cell_count / (ceil(tile[axis] / cell[axis]) - 1))
        tile[axis] = ceil(cell_count / tile_count) * cell[axis]
        sizes.append((tile[0], tile[1]))
    return sizes


def get_downsampled_size(size: Size) -> Size:
    """Divide `size` by the smallest integer factor after which the frame needs no cells."""
    factor = ceil(sqrt(size[0] * size[1] / MAX_UNTILED_AREA))
    return ceil(size[0] / factor), ceil(size[1] / factor)


def plan_volumes(
    frame_count: int, worker_count: int, preferred_starts: np.ndarray | None, length: int = DEFAULT_VOLUME_FRAMES
) -> list[Volume]:
    """Split `frame_count` frames into volumes that balance the load across `worker_count` workers.

    The cost per frame varies, so the last volumes are shorter, which reduces the workers' idle time.

    Parameters
    ----------
    frame_count, worker_count : int
    preferred_starts : sorted int array or None
        Frames at which decoding starts cheaply. A volume starts at one if it is near.
    length : int
        The typical number of frames in a volume.
    """
    min_worker_frames = min(MIN_WORKER_FRAMES, length // 4)
    min_length = ceil(min_worker_frames / 3)
    max_length = 4 * length // 3
    worker_count = max(1, min(worker_count, frame_count // min_worker_frames))
    is_one_batch = worker_count == 1 or frame_count <= worker_count * max_length
    last_batch_frames = worker_count * (max_length if is_one_batch else length // 4)
    volumes: list[Volume] = []
    loads = [0] * worker_count  # a heap of the frames assigned to each worker
    start = 0
    while start < frame_count:
        remaining = frame_count - start
        # The remainder is shared among the workers that have capacity, so that it does not form a batch of its own.
        open_loads = [load for load in loads if load + min_length <= frame_count / worker_count] or loads[:1]
        quota = max(min_length, ceil((remaining + sum(open_loads)) / len(open_loads)) - loads[0])
        if remaining > last_batch_frames:
            target = min(length, ceil(remaining / worker_count), quota)
            tolerance = 0.8
        else:  # finishing together saves more time than starting at a key frame
            target = min(max_length, quota)
            tolerance = 1 / 8
        min_stop = start + max(min_length, target * (1 - tolerance))
        max_stop = start + min(target * (1 + tolerance), quota * 9 / 8)
        stop = _find_nearest_value(start + target, preferred_starts, min_stop, max_stop)
        if frame_count - stop < min_length:
            stop = frame_count
        volumes.append(Volume(start, stop))
        heapq.heapreplace(loads, loads[0] + stop - start)
        start = stop
    return volumes


def _find_nearest_value(target: int, values: np.ndarray | None, minimum: float, maximum: float) -> int:
    """Return the nearest of the sorted `values` within the bounds, or `target` if there is none."""
    if values is None:
        return target
    index = int(np.searchsorted(values, target))
    candidates = [value for value in values[max(0, index - 1) : index + 1].tolist() if minimum <= value <= maximum]
    return min(candidates, key=lambda value: abs(value - target), default=target)


def build_stitching_tiers(volumes: Sequence[Volume]) -> list[dict[Volume, Sequence[Volume]]]:
    """Build the stitching tree from the leaves up. Each tier maps stitches to their children; the last has the root."""
    tiers = []
    while len(volumes) > 1:
        # Groups of equal size, so that none has a single child.
        bounds = np.linspace(0, len(volumes), ceil(len(volumes) / STITCH_FAN_IN) + 1).astype(int)
        groups = [volumes[first:last] for first, last in pairwise(bounds)]
        tiers.append({Volume(group[0].start, group[-1].stop): group for group in groups})
        volumes = list(tiers[-1])
    return tiers


def build_ancestor_paths(volumes: Sequence[Volume]) -> dict[Volume, list[Volume]]:
    """Map each node of the stitching tree to its ancestor path: the node, then its ancestors up to the root."""
    root = Volume(volumes[0].start, volumes[-1].stop)
    ancestor_paths = {root: [root]}
    for tier in reversed(build_stitching_tiers(volumes)):
        ancestor_paths |= {
            child: [child, *ancestor_paths[stitch]] for stitch, children in tier.items() for child in children
        }
    return ancestor_paths
