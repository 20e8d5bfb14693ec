"""The OME metadata of the TIFF export."""

from typing import Any

import numpy as np

from streamseg.exports.export_source import ExportSource
from streamseg.video.calibration import LENGTH_UNITS, round_step

_TIME_SYMBOLS = {
    "picosecond": "ps",
    "nanosecond": "ns",
    "microsecond": "µs",
    "millisecond": "ms",
    "second": "s",
    "minute": "min",
    "hour": "h",
    "day": "d",
}


def make_ome_tiff_metadata(source: ExportSource) -> dict[str, Any]:
    """Return tifffile's OME metadata for the source's pixel size and times.

    Planes are listed only if uniform steps from zero do not describe them, since the list grows with the frames.
    """
    calibration = source.result.calibration
    frame_count = source.shape[0]
    metadata: dict[str, Any] = {}
    planes: dict[str, Any] = {}
    for letter, axis, start in zip("XY", (calibration.x, calibration.y), source.result.origin, strict=True):
        if axis.unit:
            symbol = LENGTH_UNITS[axis.unit].symbol
            metadata |= {f"PhysicalSize{letter}": abs(axis.scale), f"PhysicalSize{letter}Unit": symbol}
            if position := round_step(axis.get_coordinates(start)):
                planes[f"Position{letter}"] = [position] * frame_count
                planes[f"Position{letter}Unit"] = [symbol] * frame_count
    if calibration.t.unit:
        symbol = _TIME_SYMBOLS[calibration.t.unit]
        metadata |= {"TimeIncrement": calibration.t.scale, "TimeIncrementUnit": symbol}
        times = calibration.get_time_coordinates(source.frame_numbers.start, source.timestamps)
        if not np.allclose(times, calibration.t.scale * np.arange(frame_count), rtol=1e-9, atol=0):
            planes["DeltaT"] = [round_step(time, 15) for time in times]
            planes["DeltaTUnit"] = [symbol] * frame_count
    return metadata | ({"Plane": planes} if planes else {})
