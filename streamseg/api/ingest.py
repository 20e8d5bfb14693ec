"""Conversion of a video to a chunked zarr array."""

import logging
import math
import os
import shutil
from collections import deque
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from streamseg.chunking import Volume, plan_volumes
from streamseg.compute.executors import Workers
from streamseg.compute.progress import ProgressReporter
from streamseg.compute.spans import map_spans, start_current_workers
from streamseg.errors import StoreError
from streamseg.settings import Progress
from streamseg.store.arrays import ARRAY_FILES, ZSTD, create_sharded_array, get_frame_chunks
from streamseg.store.directory import Directory
from streamseg.store.outputs import stage_directory
from streamseg.store.shards import ShardedArray
from streamseg.video import Video, open_video
from streamseg.video.calibration import Calibration
from streamseg.video.fingerprint import Fingerprint, check_worker_read_access
from streamseg.video.opening import open_video_lazily

log = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 22
_SHARD_FRAMES = 32
_MAX_SHARD_BYTES = 1 << 28  # before compression; a task holds one shard in memory
_SAMPLE_FRAME_COUNT = 5


def ingest(
    source: Any,
    destination: str | os.PathLike,
    *,
    frames: Any = None,
    crop: Any = None,
    axes: str | None = None,
    channels: Any = None,
    z: int | None = None,
    intensity_range: Any = None,
    workers: int | None = None,
    overwrite: bool = False,
    progress: Progress = False,
) -> None:
    """Store a video's frames as a uint8 zarr array (t, y, x, 3), with their timestamps.

    Segmenting the array gives the same labels as segmenting `source`. It is typically over 100 times the size of an
    MP4, so it is worthwhile only where a video is read many times, or from many machines.

    Parameters
    ----------
    source : any input of `segment`
        A list is one recording in several parts.
    destination : path or URL
    frames, crop, axes, channels, z, intensity_range, workers, overwrite, progress
        As for `segment`.
    """
    video = open_video_lazily(
        source, frames=frames, crop=crop, axes=axes, channels=channels, z=z, intensity_range=intensity_range
    )
    fingerprint = Fingerprint(video)
    fingerprint.to_json()  # computes the digest that the final check compares with
    with (
        start_current_workers(workers) as pool,
        stage_directory(destination, ARRAY_FILES, overwrite, video.locations) as directory,
    ):
        check_worker_read_access(video, pool.cluster)
        pool.check_access(f"the output {destination}", directory.check_guard)
        _write_array(open_video(video), directory, pool, ProgressReporter("Ingesting", progress))
        fingerprint.check_unchanged()


def _write_array(video: Video, directory: Directory, workers: Workers, reporter: ProgressReporter) -> None:
    if directory.is_local:
        _check_disk(video, Path(directory.location).parent.parent)
    frame_bytes = 3 * video.height * video.width
    chunk_frames = min(max(1, _CHUNK_BYTES // frame_bytes), video.n_frames)
    shard_chunks = math.ceil(min(_SHARD_FRAMES, max(1, _MAX_SHARD_BYTES // frame_bytes)) / chunk_frames)
    chunks = (chunk_frames, *get_frame_chunks(video.shape[1:]), 3)
    array = ShardedArray(directory, (*video.shape, 3), chunks, shard_chunks * chunk_frames)
    ingest_info = {
        "complete": True,
        "timestamps": (video.timestamps - video.timestamps[0]).tolist(),
        "sample_aspect_ratio": str(video.source.sample_aspect_ratio),
        "calibration": _shift_calibration(video).to_json(),
        "coordinates": {letter: _encode_vector(values) for letter, values in video.coordinates.items()},
    }
    create = partial(create_sharded_array, array, "tyxc", dtype=np.uint8)
    create()  # without the timestamps, which every task would have to parse
    volumes = _plan_shard_aligned_volumes(video, array.shard_frames, workers.count)
    jobs = ((volume.start, video.subclip(volume.start, volume.stop)) for volume in volumes)
    deque(map_spans(workers, partial(_write_subclip, array), jobs, volumes, reporter), maxlen=0)
    create(attributes={"streamseg_video": ingest_info})


def _shift_calibration(video: Video) -> Calibration:
    """Return the calibration of a copy, whose indices start at `video`'s first frame and origin."""
    calibration = video.source.calibration
    if calibration == Calibration():
        return calibration
    left, top = video.origin
    start_time = calibration.get_time_coordinates(video.first_frame, video.timestamps[:1]).item()
    return Calibration(
        replace(calibration.t, offset=start_time),
        replace(calibration.y, offset=calibration.y.get_coordinates(top)),
        replace(calibration.x, offset=calibration.x.get_coordinates(left)),
    )


def _encode_vector(values: np.ndarray) -> tuple[list[Any], str]:
    """Return JSON values from which `np.array` restores `values`."""
    return (values.astype(np.int64) if values.dtype.kind in "mM" else values).tolist(), values.dtype.str


def _check_disk(video: Video, path: Path) -> None:
    seekable = np.arange(video.n_frames) if video.keyframes is None else np.union1d(video.keyframes, [0])
    samples = np.unique(seekable[np.linspace(0, len(seekable) - 1, _SAMPLE_FRAME_COUNT).astype(int)])
    needed = np.mean([len(ZSTD.encode(video.frame(index))) for index in samples]) * video.n_frames
    free = shutil.disk_usage(path).free
    if needed > free:
        raise StoreError(
            f"the copy would take about {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free; "
            "`streamseg segment` reads the video as it is"
        )
    log.info("The copy will take about %s MB.", f"{math.ceil(needed / 1e6):,}")


def _plan_shard_aligned_volumes(video: Video, shard_frames: int, worker_count: int) -> list[Volume]:
    """Return volumes that share no shard, each starting at or just after a key frame."""
    volumes = plan_volumes(video.n_frames, worker_count, video.keyframes)
    starts = {min(math.ceil(volume.start / shard_frames) * shard_frames, video.n_frames) for volume in volumes}
    return [Volume(*bounds) for bounds in pairwise(sorted({*starts, video.n_frames}))]


def _write_subclip(array: ShardedArray, job: tuple[int, Video]) -> None:
    start, subclip = job
    array.write_frames(subclip.read(), start, ZSTD.encode)
