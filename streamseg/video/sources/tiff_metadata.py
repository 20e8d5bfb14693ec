"""The timestamps and the calibration in the metadata of a TIFF file."""

from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from streamseg.video.calibration import (
    AxisCalibration,
    calibrate_space,
    calibrate_time,
    calibrate_timestamps,
    round_step,
)
from streamseg.video.ome import get_plane_times, parse_pixel_size
from streamseg.video.timing import convert_time_coordinate, get_unit_seconds


def read_pixel_size(tiff: Any, pixels: Element | None) -> tuple[AxisCalibration, AxisCalibration]:
    """Return the calibration of y and x from the OME `pixels` element, or else from ImageJ's metadata.

    The resolution tags of any other file are ignored: most programs write a print size there, such as 72 dpi.
    """
    if pixels is not None:
        y, x = parse_pixel_size(pixels)
        if y.unit and x.unit:
            return y, x
    metadata = tiff.imagej_metadata or {}

    def calibrate_axis(letter: str) -> AxisCalibration:
        pixel_count, length = tiff.pages.first.tags.valueof(f"{letter.upper()}Resolution", (0, 0))
        scale = round_step(length / pixel_count, 6) if pixel_count else 0  # ImageJ stores six decimals of the inverse
        origin = metadata.get(f"{letter}origin", 0)  # in pixels
        offset = 0.0 - origin * scale if isinstance(origin, int | float) else 0.0
        axis = calibrate_space(scale, metadata.get(f"{letter}unit", metadata.get("unit")), offset)
        return axis if axis.unit else AxisCalibration()

    return calibrate_axis("y"), calibrate_axis("x")


def read_timing(tiff: Any, pixels: Element | None, series: Any) -> tuple[np.ndarray | None, AxisCalibration]:
    """Return each frame's time in seconds, if the metadata lists them, and the calibration of t."""
    timestamps, unit = (None, None) if pixels is None else get_plane_times(pixels)
    if timestamps is None and series is not None and not tiff.is_imagej and "T" in series.coord_units:
        unit = series.coord_units["T"]
        timestamps = convert_time_coordinate(series.coords.get("T", np.zeros(1)), unit)
    if timestamps is not None:
        return timestamps, calibrate_timestamps(timestamps, unit)
    metadata = tiff.imagej_metadata or {}
    unit = metadata.get("tunit", "sec")
    is_timed = metadata.get("finterval", 0) * get_unit_seconds(unit) > 0
    return None, calibrate_time(metadata["finterval"], unit) if is_timed else AxisCalibration()
