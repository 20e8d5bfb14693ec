"""Identification of the time, channel, y and x axes of an array, and selection of channels and a z plane."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamseg.errors import InputError, OptionError
from streamseg.settings import validate_integer

MAX_CHANNEL_COUNT = 3
CHANNEL_COUNTS = (1, 3, 4)
_AXIS_NAMES = {
    "t": ("t", "time", "frame"),
    "z": ("z",),
    "c": ("c", "channel", "ch", "rgb", "band", "colour", "color", "s"),
    "y": ("y", "row", "height"),
    "x": ("x", "col", "column", "width"),
}
_AXIS_LETTERS = {name: letter for letter, names in _AXIS_NAMES.items() for name in names}


@dataclass(frozen=True)
class AxisOptions:
    """The user's names for an input's axes, and the channels and the z plane to read."""

    axes: str | None = None
    channels: tuple[int, ...] | None = None
    z: int | None = None
    is_raw: bool = False  # read any number of channels, without a display palette: for measurement, not for display

    @classmethod
    def parse(cls, axes: str | None, channels: Any, z: Any) -> AxisOptions:
        """Validate the arguments. `channels` is "A,B", an integer or a sequence of integers."""
        z = None if z is None else validate_integer("z", z, minimum=0)
        return cls(axes, None if channels is None else _parse_channels(channels), z)

    def to_json(self) -> dict[str, Any]:
        """Return the options as keyword arguments of `open_video`."""
        return {"axes": self.axes, "channels": self.channels and list(self.channels), "z": self.z}


def _parse_channels(argument: Any) -> tuple[int, ...]:
    try:
        is_text = isinstance(argument, str)
        channels = tuple(map(int, argument.split(",")) if is_text else map(operator.index, np.ravel(argument)))
    except TypeError, ValueError:
        channels = ()
    if not 1 <= len(channels) <= MAX_CHANNEL_COUNT or min(channels) < 0:
        raise OptionError(f"`channels` takes one to three indices from 0, such as 0,3, not {argument!r}")
    return channels


def check_channels(channels: tuple[int, ...], channel_count: int) -> None:
    if max(channels) >= channel_count:
        raise OptionError(f"`channels` has {max(channels)}, but the input's channels are 0 to {channel_count - 1}")


def check_z(z: int | None, plane_count: int) -> None:
    if z is not None and z >= plane_count:
        raise OptionError(f"`z` is {z}, but the input's z planes are 0 to {plane_count - 1}")


def resolve_axes(shape: tuple[int, ...], options: AxisOptions, stored_axes: str | None) -> str:
    """Return one letter for each axis: t, y, x, c, z if a plane is selected, or "-" for an unused axis of length 1.

    `options.axes` take precedence over the input's `stored_axes`, and those over a guess from `shape`.
    """
    if 0 in shape or len(shape) < 2:
        raise InputError(f"an array of shape {shape} holds no frames")
    user_axes = options.axes
    if user_axes is not None:
        user_axes = user_axes.lower()
        letters = set(user_axes)
        if not len(user_axes) == len(letters) == len(shape) or not set("yx") <= letters <= set("tzcyx"):
            raise OptionError(f"`axes={user_axes}` must name each axis of shape {shape} once, from t, z, c, y and x")
    axes = user_axes or stored_axes or _guess_axes(shape)
    sizes = dict(zip(axes, shape, strict=True))

    kept_axes = "cyx" if options.z is None else "zcyx"
    sequence_axes = [index for index, axis in enumerate(axes) if axis not in kept_axes and shape[index] > 1]
    if len(sequence_axes) > 1:
        has_planes = "z" in (axes[index] for index in sequence_axes)
        advice = f"select one with `z`, from 0 to {sizes['z'] - 1}" if has_planes else "name the axes with `axes`"
        raise InputError(f"the axes {axes} of shape {shape} give several stacks of frames: {advice}")
    check_z(options.z, sizes.get("z", 1))
    axes = "".join(
        axis if axis in kept_axes else "t" if index in sequence_axes else "-" for index, axis in enumerate(axes)
    )
    channel_count = sizes.get("c", 1)
    if options.channels:
        check_channels(options.channels, channel_count)
    # A fourth channel is surely alpha only on the last axis.
    elif channel_count > MAX_CHANNEL_COUNT + axes.endswith("c") and not options.is_raw:
        raise InputError(
            f"shape {shape} read as {axes} has {channel_count} channels: "
            "select up to three with `channels`, or name the axes with `axes`"
        )
    return axes


def _guess_axes(shape: tuple[int, ...]) -> str:
    match shape:
        case (_, _):
            return "yx"
        case (_, _, 3 | 4):
            choices = "yxc (one color image) or tyx (a grayscale video)"
        case (_, _, _):
            return "tyx"
        case (_, _, _, channel_count) if channel_count in CHANNEL_COUNTS:
            return "tyxc"
        case (3, 3, _, _):
            choices = "tcyx or ctyx"
        case (_, 1 | 3, _, _):
            return "tcyx"
        case _:
            choices = "one letter for each axis, from t, z, c, y and x"
    raise InputError(f"the axes of shape {shape} are ambiguous: set `axes` to {choices}")


def parse_dimension_names(names: object) -> str | None:
    """Convert names such as ("time", "y", "x", "band") to letters, or return None unless they identify y and x."""
    if not isinstance(names, (list, tuple, str)):
        return None
    axes = "".join(_AXIS_LETTERS.get(str(name).lower(), "?") for name in names)
    return axes if axes.count("y") == axes.count("x") == 1 and axes.count("c") <= 1 else None
