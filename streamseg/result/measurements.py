"""A pass over the labels, and optionally an intensity image, that measures each region in each frame."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain, islice, repeat
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from streamseg.chunking import Volume
from streamseg.compute.executors import Workers
from streamseg.compute.progress import NO_PROGRESS, ProgressReporter
from streamseg.compute.spans import map_spans, split_into_spans, start_current_workers
from streamseg.errors import InputError
from streamseg.result.cut import Cut
from streamseg.result.intensity_input import open_intensity
from streamseg.result.labeled_video import LabeledVideo
lazy from streamseg.result.intensity_statistics import IntensityStatistics  # only this needs numba

FRAMES_PER_TABLE = 256  # constructing a table costs as much as measuring ten frames


class FrameMeasurements(NamedTuple):
    """The regions of one frame, in order of id."""

    properties: dict[str, np.ndarray]  # from `RunLengths.measure_regions`
    statistics: Any  # `IntensityStatistics`, or None


@dataclass(frozen=True)
class MeasurementPass:
    """The labels to measure, the user's `intensity` argument, and optionally the workers and the frames to use."""

    result: LabeledVideo
    cut: Cut
    intensity: Any = None
    workers: Workers | None = None
    reporter: ProgressReporter = NO_PROGRESS
    span: Volume | None = None

    def iter_frames(self) -> Iterator[FrameMeasurements]:
        """Yield the measurements of each frame. One reader supplies the intensities, so no chunk is read twice."""
        result = self.result
        span = self.span or Volume(0, result.shape[0])
        images: Iterator[np.ndarray | None] = repeat(None)
        channel_count = 1
        if self.intensity is not None:
            raw_frames = open_intensity(result, self.intensity).read_raw(span.start, span.stop)
            first_image = next(raw_frames)
            channel_count = first_image.shape[2]
            images = _check_channel_counts(chain([first_image], raw_frames), channel_count)
        # Queued jobs hold their images, so spans are shorter with more channels.
        spans = split_into_spans((len(span), result.shape[1], result.shape[2] * channel_count), span.start)
        jobs = ((each, list(islice(images, len(each)))) for each in spans)
        with nullcontext(self.workers) if self.workers else start_current_workers() as workers:
            workers.check_access(f"the result {result.store.name}", result.store.read_manifest)
            for frames in map_spans(workers, partial(_measure_span, self.cut), jobs, spans, self.reporter):
                yield from frames

    def add_totals(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add each region's frame count, mean area and intensity over all frames to `table`, which is sorted by id."""
        ids = table["id"].to_numpy()
        frame_counts = np.zeros(len(ids), np.int64)
        areas = np.zeros(len(ids), np.int64)
        totals = None
        for properties, statistics in self.iter_frames():
            rows = ids.searchsorted(properties["id"])
            frame_counts[rows] += 1
            areas[rows] += properties["area"]
            if statistics:
                channel_count = statistics.minima.shape[1]
                totals = totals or IntensityStatistics.allocate(len(ids), channel_count, statistics.minima.dtype)
                totals.merge(rows, statistics)
        columns = {"frame_count": frame_counts, "mean_area": areas / frame_counts}
        return join_columns(table.assign(**columns), totals.to_columns() if totals else {})

    def add_intensity(self, tables: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """Add intensity columns to `tables`, which together have a row for each region in each frame, in order."""
        batches = batched(self.iter_frames(), FRAMES_PER_TABLE, strict=False)
        measured = (pd.DataFrame(get_intensity_columns(batch)) for batch in batches)
        remaining = next(measured)
        for table in tables:
            parts = [remaining]
            row_count = len(remaining)
            while row_count < len(table):
                parts.append(next(measured))
                row_count += len(parts[-1])
            rows = pd.concat(parts)
            remaining = rows.iloc[len(table) :]
            yield pd.concat([table, rows.iloc[: len(table)].set_axis(table.index)], axis=1)
        deque(measured, maxlen=0)  # frames without objects may remain, and the progress should reach the end


def get_intensity_columns(frames: Iterable[FrameMeasurements]) -> dict[str, np.ndarray]:
    """Return the intensity columns of all regions of `frames`, or none if no intensity was measured."""
    parts = [frame.statistics for frame in frames]
    return IntensityStatistics.concatenate(parts).to_columns() if parts[0] else {}


def join_columns(table: pd.DataFrame, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """Append `columns` in one step, since pandas warns if an image with many channels adds them one by one."""
    return pd.concat([table, pd.DataFrame(columns, table.index)], axis=1) if columns else table


def _check_channel_counts(images: Iterator[np.ndarray], channel_count: int) -> Iterator[np.ndarray]:
    for image in images:
        if image.shape[2] != channel_count:
            raise InputError(f"`intensity` has frames of {channel_count} and of {image.shape[2]} channels")
        yield image


def _measure_span(cut: Cut, job: tuple[Volume, list[np.ndarray | None]]) -> list[FrameMeasurements]:
    span, images = job
    frames = []
    for runs, image in zip(cut.iter_runs(span), images, strict=True):
        statistics = None if image is None else IntensityStatistics.measure(runs, image)
        frames.append(FrameMeasurements(runs.measure_regions(), statistics))
    return frames
