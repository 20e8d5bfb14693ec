"""The physical coordinates of an input's frames and pixels."""

import math
import re
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from streamseg.video.timing import get_unit_seconds

MAX_SPACING_ERROR = 0.01  # in steps: coordinates further than this from a uniform grid give no pixel size


class LengthUnit(NamedTuple):
    meters: float
    symbol: str  # as in OME-XML
    suffix: str  # for column names


# By OME-Zarr name.
LENGTH_UNITS = {
    "picometer": LengthUnit(1e-12, "pm", "pm"),
    "angstrom": LengthUnit(1e-10, "Å", "angstrom"),
    "nanometer": LengthUnit(1e-9, "nm", "nm"),
    "micrometer": LengthUnit(1e-6, "µm", "um"),
    "millimeter": LengthUnit(1e-3, "mm", "mm"),
    "centimeter": LengthUnit(1e-2, "cm", "cm"),
    "inch": LengthUnit(0.0254, "in", "in"),
    "foot": LengthUnit(0.3048, "ft", "ft"),
    "meter": LengthUnit(1.0, "m", "m"),
    "kilometer": LengthUnit(1e3, "km", "km"),
}
_LENGTH_UNIT_NAMES = {"micron": "micrometer", "microns": "micrometer", "inches": "inch", "feet": "foot"} | {
    alias.casefold(): name
    for name, unit in LENGTH_UNITS.items()
    for alias in (name, f"{name}s", unit.symbol, unit.suffix)
}
_TIME_UNIT_NAMES = {
    get_unit_seconds(name): name
    for name in ("picosecond", "nanosecond", "microsecond", "millisecond", "second", "minute", "hour", "day")
}


@dataclass(frozen=True)
class AxisCalibration:
    """The coordinate of the input's index i on one axis is `offset + scale * i`, at the center of a pixel."""

    scale: float = 1.0  # for uneven times, the mean interval
    offset: float = 0.0
    unit: str | None = None  # an OME-Zarr name
    name: str | None = None  # the dimension's name in an xarray

    def get_coordinates(self, indices: Any) -> Any:
        return self.offset + self.scale * indices


@dataclass(frozen=True)
class Calibration:
    """The calibration of each axis. Field names are stored keys."""

    t: AxisCalibration = AxisCalibration()
    y: AxisCalibration = AxisCalibration()
    x: AxisCalibration = AxisCalibration()

    @classmethod
    def from_json(cls, fields: dict[str, Any] | None) -> Calibration:
        return cls(**{letter: AxisCalibration(**axis) for letter, axis in (fields or {}).items()})

    def to_json(self) -> dict[str, Any] | None:
        return None if self == Calibration() else asdict(self)

    @property
    def has_pixel_size(self) -> bool:
        return bool(self.y.unit and self.x.unit)

    def get_time_coordinates(self, first_frame: int, timestamps: np.ndarray) -> np.ndarray:
        """Return the coordinates of the frames from `first_frame` on, which are shown at `timestamps`."""
        if self.t.unit is None:
            return self.t.get_coordinates(np.arange(first_frame, first_frame + len(timestamps)))
        return self.t.offset + timestamps / get_unit_seconds(self.t.unit)


def calibrate_space(scale: Any, unit: object, offset: Any = 0.0) -> AxisCalibration:
    """Return the calibration of y or x. An invalid `scale` gives none, and an unknown `unit` is dropped."""
    if not _is_valid(scale, offset):
        return AxisCalibration()
    # ImageJ escapes characters beyond ASCII.
    name = re.sub(r"\\u([0-9A-Fa-f]{4})", lambda match: chr(int(match[1], 16)), str(unit))
    unit_name = _LENGTH_UNIT_NAMES.get(name.strip().casefold().replace("metre", "meter"))
    return AxisCalibration(float(scale), float(offset), unit_name)


def calibrate_time(scale: Any, unit: object, offset: Any = 0.0) -> AxisCalibration:
    """Return the calibration of t, in `unit` if it is a common one, and otherwise in seconds."""
    if not _is_valid(scale, offset) or scale < 0:
        return AxisCalibration()
    seconds = get_unit_seconds(unit)
    if math.isnan(seconds) or seconds in _TIME_UNIT_NAMES:
        return AxisCalibration(float(scale), float(offset), _TIME_UNIT_NAMES.get(seconds))
    return AxisCalibration(float(scale * seconds), float(offset * seconds), "second")


def calibrate_timestamps(timestamps: np.ndarray, unit: object = "s", offset: Any = 0.0) -> AxisCalibration:
    """Return the calibration of t in `unit`, from the seconds after the first of at least two frames."""
    return calibrate_time(round_step(timestamps[-1] / (len(timestamps) - 1) / get_unit_seconds(unit)), unit, offset)


def calibrate_space_coordinate(values: np.ndarray, unit: object) -> AxisCalibration:
    """Return the calibration of y or x from the coordinate of each pixel, if they are evenly spaced."""
    if values.dtype.kind not in "iuf" or len(values) < 2:
        return AxisCalibration()
    first = float(values[0])
    step = (float(values[-1]) - first) / (len(values) - 1)
    if not np.allclose(values, first + step * np.arange(len(values)), rtol=0, atol=MAX_SPACING_ERROR * abs(step)):
        return AxisCalibration()
    return calibrate_space(round_step(step, 6 if values.dtype == np.float32 else 12), unit, first)


def round_step(step: float, digit_count: int = 12) -> float:
    """Round to significant digits, which removes the error of a division: 0.6500000000000001 becomes 0.65."""
    return float(f"{step:.{digit_count}g}")


def _is_valid(scale: Any, offset: Any) -> bool:
    return scale != 0 and all(isinstance(value, Real) and math.isfinite(value) for value in (scale, offset))
