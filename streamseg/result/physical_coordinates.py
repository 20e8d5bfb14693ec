"""The source's physical coordinates, applied to a result's tables and labels."""

from typing import Any

import numpy as np
lazy import pandas as pd
lazy import xarray

from streamseg.result.cut import Cut
from streamseg.result.labeled_video import LabeledVideo
from streamseg.video.calibration import LENGTH_UNITS, Calibration


def get_pixel_size(calibration: Calibration) -> tuple[float, float]:
    """Return the signed steps in x and y, both in the unit of x."""
    return calibration.x.scale, calibration.y.scale * _get_y_unit_ratio(calibration)


def _get_y_unit_ratio(calibration: Calibration) -> float:
    if not calibration.has_pixel_size:
        return 1.0
    return LENGTH_UNITS[str(calibration.y.unit)].meters / LENGTH_UNITS[str(calibration.x.unit)].meters


def get_unit_suffix(calibration: Calibration) -> str:
    return LENGTH_UNITS[str(calibration.x.unit)].suffix


def add_physical_columns(result: LabeledVideo, table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with its times, areas and lengths in the source's units too, if the source has any."""
    calibration = result.calibration
    columns: dict[str, Any] = {}
    if "frame" in table and "t" in result.stored_coordinates:
        columns["time"] = result.stored_coordinates["t"][table["frame"] - result.first_frame]
    if "first_frame" in table and calibration.t.unit:
        for end in ("first", "last"):
            columns[f"{end}_seconds"] = result.timestamps[table[f"{end}_frame"] - result.first_frame]
    if calibration.has_pixel_size:
        x_step, y_step = get_pixel_size(calibration)
        suffix = get_unit_suffix(calibration)
        for name in table.columns.intersection(["area", "mean_area"]):
            columns[f"{name}_{suffix}2"] = table[name] * abs(x_step * y_step)
        y_offset = calibration.y.offset * _get_y_unit_ratio(calibration)
        transforms = {
            "width": (abs(x_step), 0),
            "height": (abs(y_step), 0),
            "centroid_x": (x_step, calibration.x.offset),
            "centroid_y": (y_step, y_offset),
            **dict.fromkeys(("motion_x", "velocity_x"), (x_step, 0)),
            **dict.fromkeys(("motion_y", "velocity_y"), (y_step, 0)),
        }
        for name in table.columns.intersection(list(transforms)):
            scale, offset = transforms[name]
            columns[f"{name}_{suffix}"] = table[name].astype(float) * scale + offset
    return table.assign(**columns)


def convert_to_xarray(result: LabeledVideo, cut: Cut) -> xarray.DataArray:
    """Return the lazy labels with the source's dimension names and coordinates."""
    calibration = result.calibration
    frame_count, height, width = result.shape
    left, top = result.origin
    times = calibration.get_time_coordinates(result.first_frame, result.timestamps)
    is_timed = calibration.t.unit is not None or "t" in result.stored_coordinates
    computed = {
        "t": (times, calibration.t.unit) if is_timed else (result.timestamps, "second"),
        "y": (calibration.y.get_coordinates(np.arange(top, top + height)), calibration.y.unit),
        "x": (calibration.x.get_coordinates(np.arange(left, left + width)), calibration.x.unit),
    }
    coordinates: dict[str, Any] = {}
    for letter, (values, unit) in computed.items():
        name = getattr(calibration, letter).name or letter
        values = result.stored_coordinates.get(letter, values)
        coordinates[name] = (name, values, {"units": unit} if unit and values.dtype.kind not in "mM" else {})
    dimensions = list(coordinates)
    coordinates.setdefault("frame", (dimensions[0], np.arange(frame_count) + result.first_frame))
    return xarray.DataArray(cut.to_dask(), coordinates, dimensions, name="labels")
