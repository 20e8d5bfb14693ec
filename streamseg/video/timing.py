"""Conversion of the time units and time coordinates of array formats to seconds."""

import math
import re
from typing import Any

import numpy as np
lazy import pandas as pd

_SECOND_PREFIXES = {
    1e3: ("k", "kilo"),
    1.0: ("",),
    1e-1: ("d", "deci"),
    1e-2: ("c", "centi"),
    1e-3: ("m", "milli"),
    1e-6: ("u", "μ", "micro"),
    1e-9: ("n", "nano"),
    1e-12: ("p", "pico"),
    1e-15: ("f", "femto"),
}
_UNIT_NAMES = {
    60.0: ("m", "min", "mins", "minute", "minutes"),
    3600.0: ("h", "hr", "hrs", "hour", "hours"),
    86_400.0: ("d", "day", "days"),
    604_800.0: ("wk", "week", "weeks"),
} | {
    seconds: tuple(prefix + name for prefix in prefixes for name in ("s", "sec", "secs", "second", "seconds"))
    for seconds, prefixes in _SECOND_PREFIXES.items()
}
_SECONDS_PER_UNIT = {name: seconds for seconds, names in _UNIT_NAMES.items() for name in names}


def get_unit_seconds(unit: object) -> float:
    """Return the seconds in a unit such as "ms" or "hours since 2020-01-01", or NaN if it is not a time unit."""
    name = re.sub(r"\\u00b5", "μ", str(unit).casefold())  # ImageJ escapes the micro sign; casefold makes it a mu
    return _SECONDS_PER_UNIT.get(name.partition(" since ")[0].strip(), math.nan)


def decode_dates(values: np.ndarray, unit: Any) -> np.ndarray:
    """Convert numbers of a `unit` such as "hours since 2020-01-01" to dates. Return other `values` unchanged."""
    _, _, epoch = str(unit).partition(" since ")
    nanoseconds = get_unit_seconds(unit) * 1e9
    if not epoch or values.dtype.kind not in "iuf" or not nanoseconds >= 1:
        return values
    try:
        return (pd.Timestamp(epoch).tz_localize(None) + pd.Timedelta(round(nanoseconds)) * pd.Index(values)).to_numpy()
    except ValueError, OverflowError:  # another calendar, or beyond the range of datetime64
        return values


def convert_time_coordinate(values: np.ndarray, unit: Any = None) -> np.ndarray | None:
    """Convert dates, durations or numbers of `unit` to float64 seconds after the first.

    Return None unless they are times that increase.
    """
    if values.dtype.kind == "O" and hasattr(values[0], "year"):  # dates with a time zone or another calendar
        values = (values - values[0]).astype("timedelta64[us]")
    if values.dtype.kind in "mM":
        seconds = (values - values[0]) / np.timedelta64(1, "s")
    elif values.dtype.kind in "iuf" and values[-1] > values[0]:
        seconds = (values - values[0]).astype(float) * get_unit_seconds(unit)
    else:
        return None
    return seconds if (np.diff(seconds) >= 0).all() and 0 < seconds[-1] < np.inf else None
