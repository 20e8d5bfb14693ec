"""Tables with a row for each region in each frame."""

from collections.abc import Iterator
from itertools import batched

import numpy as np
import pandas as pd

from streamseg.result.labeled_video import LabeledVideo
from streamseg.result.measurements import (
    FRAMES_PER_TABLE,
    FrameMeasurements,
    MeasurementPass,
    get_intensity_columns,
    join_columns,
)
from streamseg.result.physical_coordinates import add_physical_columns

_BOX_COLUMNS = ["x", "y", "width", "height"]


def compute_track_table(measurement: MeasurementPass, is_selection: bool) -> pd.DataFrame:
    """Return the concatenated tables of `iter_track_tables`."""
    return pd.concat(iter_track_tables(measurement, is_selection), ignore_index=True)


def iter_track_tables(measurement: MeasurementPass, is_selection: bool) -> Iterator[pd.DataFrame]:
    """Yield a row for each region in each frame, in the source's frames and pixels. A selection has every frame."""
    start = measurement.span.start if measurement.span else 0
    previous: tuple[FrameMeasurements, ...] = ()  # a displacement needs the last frame of the previous table
    for batch in batched(measurement.iter_frames(), FRAMES_PER_TABLE, strict=False):
        table = _build_table([*previous, *batch], range(start - len(previous), start + len(batch)), is_selection)
        yield _convert_to_source_coordinates(measurement.result, table.loc[start:].reset_index())
        previous = batch[-1:]
        start += len(batch)


def _build_table(frames: list[FrameMeasurements], indices: range, is_selection: bool) -> pd.DataFrame:
    properties = [frame.properties for frame in frames]
    table = pd.DataFrame({name: np.concatenate([each[name] for each in properties]) for name in properties[0]})
    frame_column = np.repeat(indices, [len(each["id"]) for each in properties])
    table.index = pd.MultiIndex.from_arrays([frame_column, table.pop("id")], names=["frame", "id"])
    centroids = table[["centroid_x", "centroid_y"]]
    previous_keys = [table.index.get_level_values("frame") - 1, table.index.get_level_values("id")]
    previous_centroids = centroids.reindex(pd.MultiIndex.from_arrays(previous_keys))
    table[["motion_x", "motion_y"]] = centroids.to_numpy() - previous_centroids.to_numpy()
    table = join_columns(table, get_intensity_columns(frames))
    if is_selection:
        table = table.reindex(pd.MultiIndex.from_product([indices, [1]], names=table.index.names))
    table["area"] = table["area"].fillna(0).astype(np.int64)
    return table.astype(dict.fromkeys(_BOX_COLUMNS, "Int64"))


def _convert_to_source_coordinates(result: LabeledVideo, table: pd.DataFrame) -> pd.DataFrame:
    table.insert(1, "seconds", result.timestamps[table["frame"]])
    table["frame"] += result.first_frame
    for axis, offset in zip("xy", result.origin, strict=True):
        table[axis] += offset
        table[f"centroid_{axis}"] += offset
    return add_physical_columns(result, table)
