"""The result type of `track`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
lazy import dask.array as da
lazy import pandas as pd
lazy import xarray

from streamseg.errors import OptionError
from streamseg.result.cut import Cut
from streamseg.result.labeled_video import LabeledVideo
from streamseg.store import Store
from streamseg.store.schema import NO_NAME, TRACK_FIELDS
from streamseg.video import Video
lazy from streamseg.result.contact_sheet import format_html
lazy from streamseg.result.drawing import draw_objects
lazy from streamseg.result.measurements import MeasurementPass
lazy from streamseg.result.physical_coordinates import (
    add_physical_columns,
    convert_to_xarray,
    get_pixel_size,
    get_unit_suffix,
)

DEFAULT_NAME = "object"
_CENTROID = ["centroid_x", "centroid_y"]


class Objects(LabeledVideo):
    """Tracked objects with persistent ids, returned by `streamseg.track` or `streamseg.open`.

    Attributes
    ----------
    max_id : int
        The highest id. It is the number of objects, unless `keep_ids=True`.
    """

    def __init__(self, store: Store, video: Video | None = None) -> None:
        super().__init__(store, video)
        self.max_id = self.region_counts[0]

    def __repr__(self) -> str:
        frame_count, height, width = self.shape
        return f"<streamseg.Objects {self.store.name}: {frame_count} frames of {width}x{height}, ids to {self.max_id}>"

    def _repr_html_(self) -> str:
        return format_html(self, self.cut(), draw_objects, "streamseg objects", {"Objects": f"{len(self.table()):,}"})

    def labels(self) -> da.Array:
        """Return a lazy uint32 array (t, y, x) at the video's size. 0 is the background, and ids run from 1."""
        return self.cut().to_dask()

    def cut(self, level: int | None = None, n_regions: int | None = None) -> Cut:
        """Return the labels as a `Cut`, which reads eagerly on indexing, without dask. `level` must be None or 0."""
        if level not in (None, 0) or n_regions is not None:
            raise OptionError(f"{self.store.name} holds objects, which have neither `level` nor `n_regions`")
        return Cut(self.store, self.max_id, None, None)

    def to_xarray(self) -> xarray.DataArray:
        """Return `labels` with the source's coordinates and units. It needs xarray."""
        return convert_to_xarray(self, self.cut())

    def table(self, *, intensity: Any = None) -> pd.DataFrame:
        """Return a row for each object: id, name, first and last frame, frame count, mean area and path length.

        `intensity` is as for `Result.regions`.
        """
        pixel_sizes = {"path_length": (1.0, 1.0)}
        if self.calibration.has_pixel_size:
            pixel_sizes[f"path_length_{get_unit_suffix(self.calibration)}"] = get_pixel_size(self.calibration)
        parts = pd.concat(_summarize_rows(rows, pixel_sizes) for rows in self._iter_rows())
        # Add the distance from the object's last centroid in an earlier batch.
        previous = parts.groupby("id")[["last_x", "last_y"]].shift().to_numpy()
        steps = parts[["first_x", "first_y"]].to_numpy() - previous
        for name, pixel_size in pixel_sizes.items():
            parts[name] += np.nan_to_num(np.hypot(*(steps * pixel_size).T))
        sums = dict.fromkeys(("frame_count", "area", *pixel_sizes), "sum")
        table = parts.groupby("id").agg({"first_frame": "min", "last_frame": "max", **sums})
        table[["first_frame", "last_frame"]] += self.first_frame
        table.insert(0, "name", self._read_names().reindex(table.index, fill_value=DEFAULT_NAME))
        table.insert(4, "mean_area", table.pop("area") / table["frame_count"])
        table = add_physical_columns(self, table.reset_index())
        return table if intensity is None else MeasurementPass(self, self.cut(), intensity).add_totals(table)

    def tracks(self, *, intensity: Any = None) -> pd.DataFrame:
        """Return a row for each object in each frame where it is visible: seconds, area, box, centroid and velocity."""
        return pd.concat(self.iter_tracks(intensity=intensity), ignore_index=True)

    def iter_tracks(self, *, intensity: Any = None) -> Iterator[pd.DataFrame]:
        """Yield the rows of `tracks` in batches, for a video whose table does not fit in memory."""
        tables = self._iter_track_tables()
        return tables if intensity is None else MeasurementPass(self, self.cut(), intensity).add_intensity(tables)

    def _iter_track_tables(self) -> Iterator[pd.DataFrame]:
        names = self._read_names()
        previous_rows = None  # the rows of the last two frames so far: a batch may end within a frame
        for rows in self._iter_rows():
            window_rows = pd.concat([previous_rows, rows])
            keys = pd.MultiIndex.from_arrays([rows["frame"] - 1, rows["id"]])
            displacement = rows[_CENTROID].to_numpy() - window_rows.set_index(["frame", "id"])[_CENTROID].reindex(keys)
            previous_rows = window_rows[window_rows["frame"] >= window_rows["frame"].max() - 1]
            frames = rows["frame"].to_numpy()
            start = max(0, frames.min(initial=self.shape[0]) - 1)
            timestamps = self.read_timestamps(start, frames.max(initial=0) + 1)
            seconds = timestamps[frames - start]
            interval = seconds - timestamps[frames - start - 1]
            table = rows[["frame", "id", "area", "x", "y", "width", "height", *_CENTROID]].copy()
            table.insert(1, "seconds", seconds)
            table.insert(3, "name", names.reindex(rows["id"], fill_value=DEFAULT_NAME).to_numpy())
            table[["velocity_x", "velocity_y"]] = (
                displacement.to_numpy() / np.where(interval > 0, interval, np.nan)[:, None]
            )
            table["frame"] += self.first_frame
            table[["x", "y"]] += np.array(self.origin)
            table[_CENTROID] += np.array(self.origin)
            yield add_physical_columns(self, table)

    def _iter_rows(self) -> Iterator[pd.DataFrame]:
        for batch in self.store.read_table("tracks"):
            rows = pd.DataFrame(batch, columns=TRACK_FIELDS)
            yield rows.assign(centroid_x=rows["sum_x"] / rows["area"], centroid_y=rows["sum_y"] / rows["area"])

    def _read_names(self) -> pd.Series:
        return pd.Series(read_object_names(self.store), dtype=str)


def read_object_names(store: Store) -> dict[int, str]:
    """Return each object's most frequent name over its key frames, by id. It is empty if no object has a name."""
    names = store.read_state()["names"]
    counts: Counter[tuple[int, int]] = Counter()
    columns = [TRACK_FIELDS.index("id"), TRACK_FIELDS.index("name_index")]
    for batch in store.read_table("tracks") if names else ():
        counts.update(zip(*batch[:, columns].T.tolist(), strict=True))
    # The last entry of an id is kept. Of equally frequent names, that is the one with the lowest index.
    pairs = sorted(counts, key=lambda pair: (pair[0], pair[1] != NO_NAME, counts[pair], -pair[1]))
    return {object_id: DEFAULT_NAME if index == NO_NAME else names[index] for object_id, index in pairs}


def _summarize_rows(rows: pd.DataFrame, pixel_sizes: dict[str, tuple[float, float]]) -> pd.DataFrame:
    """Summarize a batch by id. `pixel_sizes` has the steps in x and y for each column of path lengths."""
    steps = rows.groupby("id")[_CENTROID].diff().to_numpy()
    return (
        rows.assign(**{name: np.hypot(*(steps * pixel_size).T) for name, pixel_size in pixel_sizes.items()})
        .groupby("id")
        .agg(
            first_frame=("frame", "min"),
            last_frame=("frame", "max"),
            frame_count=("frame", "size"),
            area=("area", "sum"),
            **{name: (name, "sum") for name in pixel_sizes},
            first_x=("centroid_x", "first"),
            first_y=("centroid_y", "first"),
            last_x=("centroid_x", "last"),
            last_y=("centroid_y", "last"),
        )
    )
