"""Task mapping over a run's volumes and tiles. `Run` is the driver's state, and `Job` is one task's input."""

import logging
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from streamseg.chunking import Halo, Size, Volume, Window, build_ancestor_paths
from streamseg.compute.cluster import get_versions
from streamseg.compute.executors import Workers
from streamseg.features.downsampling import downsample_image
from streamseg.pipeline.frame_hashes import FrameHashes, HashingVideo
from streamseg.pipeline.journal import Journal, ObsoleteKeys
from streamseg.pipeline.progress import ProgressBar
from streamseg.postprocessing.temporal_filter import TEMPORAL_RADIUS
from streamseg.settings import Progress
from streamseg.store import Store
from streamseg.video import Video

log = logging.getLogger(__name__)

# Smoothing a frame needs both adjacent frames, after each of those has been filtered in time.
_LABEL_HALO = (TEMPORAL_RADIUS + 1,) * 2


def get_label_range(volume: Volume, frame_count: int) -> Volume:
    """Return the range of frames whose labels are required to postprocess `volume`."""
    return volume.extend_to_reference_frame().pad(_LABEL_HALO, frame_count)


@dataclass(frozen=True)
class Job:
    """The picklable input of one task: a volume or a tile of it, and references to the video and the storage."""

    store: Store
    ancestor_path: list[Volume]  # the volume, then its ancestors in the stitching tree
    size: Size  # the working height and width
    tile: Window  # at the working size; the whole frame unless the run has tiles
    padded: Volume  # the volume with its halo
    subclip: Video  # the frames of `padded`
    on_frame: Callable[[], None] | None = None  # reports progress, if the task runs in the driver's process
    previous_ancestor_paths: Sequence[list[Volume]] = ()  # of the volumes that `label_range` overlaps, in order
    next_ancestor_paths: Sequence[list[Volume]] = ()
    payload: Any = None  # from `Step.get_payload`

    @property
    def volume(self) -> Volume:
        return self.ancestor_path[0]

    @property
    def root(self) -> Volume:
        """The root of the stitching tree: the volume that spans all frames."""
        return self.ancestor_path[-1]

    @property
    def label_range(self) -> Volume:
        return get_label_range(self.volume, self.root.stop)

    @property
    def full_size(self) -> Size:
        return self.subclip.height, self.subclip.width

    def read_frames(self) -> Iterator[np.ndarray]:
        """Yield the uint8 RGB frames of `padded` at full size."""
        return self.report_progress(self.subclip.read())

    def read_working_frames(self) -> Iterator[np.ndarray]:
        """Yield the uint8 RGB frames of `padded` at the working size."""
        return (downsample_image(frame, self.size) for frame in self.report_progress(self.subclip.read_lazily()))

    def report_progress[Item](self, frames: Iterable[Item]) -> Iterator[Item]:
        """Yield `frames`, and advance the progress bar for each."""
        for frame in frames:
            if self.on_frame:
                self.on_frame()
            yield frame


class Step(NamedTuple):
    """One of the tasks that a stage runs for each volume."""

    name: str
    task: Callable[[Job], Any]
    time_fraction: float = 1  # of the stage, roughly
    tiles: Sequence[Window] = ()  # one task runs for each, or else one for the whole frame
    get_payload: Callable[[Volume], Any] | None = None  # the part of a large argument that one volume needs


@dataclass(frozen=True)
class Run:
    """A run in progress. Each stage has a unique name, by which a resumed run finds its finished tasks."""

    video: Video
    store: Store
    volumes: list[Volume]
    size: Size
    workers: Workers
    progress: Progress
    frame_hashes: FrameHashes
    tile_size: Size | None = None  # if frames are processed cell by cell

    @property
    def tiles(self) -> list[Window]:
        return Window.from_size(self.size).split(self.tile_size or self.size)

    @property
    def writes_tiles(self) -> bool:
        """Whether labels are written in tiles, which requires that they need no upsampling to the full size."""
        return self.tile_size is not None and self.size == self.video.shape[1:]

    @property
    def written_tiles(self) -> list[Window]:
        return self.tiles if self.writes_tiles else [Window.from_size(self.size)]

    def map_volumes[Value](self, stage: str, task: Callable[[Job], Value], halo: Halo = (0, 0)) -> Iterator[Value]:
        """Run one task for each volume, and yield the values in order."""
        return self._map_steps(stage, [Step(stage, task)], halo)

    def process_volumes(self, stage: str, task: Callable[[Job], ObsoleteKeys | None], halo: Halo = (0, 0)) -> None:
        """Run one task for each volume. Each task writes its result to the store or to scratch."""
        self.process_in_steps(stage, [Step(stage, task)], halo)

    def process_in_steps(self, stage: str, steps: Sequence[Step], halo: Halo = (0, 0)) -> None:
        """Run all `steps` on one batch of volumes at a time, which bounds the intermediate scratch data."""
        deque(self._map_steps(stage, steps, halo), maxlen=0)

    def map_jobs[Value](
        self, stage: str, task: Callable[[Any], Value], jobs: Mapping[str, Callable[[], Any]]
    ) -> Iterator[Value]:
        """Run one task for each named job factory, and yield the values in order."""
        log.debug("%s begins.", stage)
        for result in self._get_journal(stage).run(self.workers, task, jobs):
            self.frame_hashes.add(result.frame_hashes)
            yield result.value
        log.debug("%s ends.", stage)

    def _map_steps(self, stage: str, steps: Sequence[Step], halo: Halo) -> Iterator[Any]:
        frame = Window.from_size(self.size)

        def list_blocks(step: Step, volumes: list[Volume]) -> dict[str, tuple[Volume, Window]]:
            return {volume.name + tile.suffix: (volume, tile) for volume in volumes for tile in step.tiles or [frame]}

        tasks = {
            f"{step.name}/{name}": (volume, step.time_fraction * tile.area / frame.area)
            for step in steps
            for name, (volume, tile) in list_blocks(step, self.volumes).items()
        }
        finished = {
            f"{step.name}/{name}" for step in steps for name in self._get_journal(step.name).list_finished_jobs()
        }
        batches = self._batch_volumes() if len(steps) > 1 else [self.volumes]
        with ProgressBar(stage, tasks, finished, self.progress) as bar:
            for batch, step in ((batch, step) for batch in batches for step in steps):
                jobs = {
                    name: partial(self._make_job, step, volume, tile, halo, partial(bar.advance, f"{step.name}/{name}"))
                    for name, (volume, tile) in list_blocks(step, batch).items()
                }
                for name, value in zip(jobs, self.map_jobs(step.name, step.task, jobs), strict=True):
                    bar.complete(f"{step.name}/{name}")
                    yield value

    def _batch_volumes(self) -> Iterator[list[Volume]]:
        """Yield batches of one volume per worker. The worker count is queried again for each batch."""
        volumes = iter(self.volumes)
        cluster = self.workers.cluster
        while batch := list(islice(volumes, cluster.count_threads() if cluster else self.workers.count)):
            yield batch

    def _get_journal(self, stage: str) -> Journal:
        return Journal(self.store.scratch, stage, get_versions())

    @cached_property
    def _ancestor_paths(self) -> dict[Volume, list[Volume]]:
        return build_ancestor_paths(self.volumes)

    def find_ancestor_paths(self, start: int, stop: int) -> list[list[Volume]]:
        """Return the ancestor paths of the volumes that overlap the frame range [`start`, `stop`)."""
        first = bisect_right(self.volumes, start, key=attrgetter("stop"))
        last = bisect_left(self.volumes, stop, key=attrgetter("start"))
        return [self._ancestor_paths[volume] for volume in self.volumes[first:last]]

    def _make_job(self, step: Step, volume: Volume, tile: Window, halo: Halo, on_frame: Callable[[], None]) -> Job:
        padded = volume.pad(halo, self.video.n_frames)
        label_range = get_label_range(volume, self.video.n_frames)
        return Job(
            self.store,
            self._ancestor_paths[volume],
            self.size,
            tile,
            padded,
            HashingVideo.wrap(self.video.subclip(padded.start, padded.stop, overlap=sum(halo))),
            None if self.workers.cluster else on_frame,
            self.find_ancestor_paths(label_range.start, volume.start),
            self.find_ancestor_paths(volume.stop, label_range.stop),
            step.get_payload(volume) if step.get_payload else None,
        )
