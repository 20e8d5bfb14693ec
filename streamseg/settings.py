"""The options of a run, validated before any work starts."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, fields
from math import inf
from numbers import Integral, Real
from os import PathLike
from typing import Any

lazy from dask.utils import parse_bytes  # `--help` should not wait for dask

from streamseg.errors import OptionError

WORKING_AREA = 115_000  # pixels; by default a frame is downsampled by the integer factor that comes nearest to this
METHODS = ("hierarchical", "multilayer", "learnt")
MAX_LAYERS = 8
MAX_MULTILAYER_CLUSTERS = 1000
# The labels do not depend on these.
EXECUTION_OPTIONS = ("volume_frames", "tile_size", "workers", "memory_limit", "overwrite", "progress")

# A callback takes the stage's name, its completed count, and its total or None.
type Progress = bool | Callable[[str, int, int | None], object]

# The options that only some methods have. The others refuse them rather than ignore them.
_METHODS_BY_OPTION = {
    "model": ("hierarchical", "learnt"),
    "partition": ("learnt",),
    "tile_size": ("hierarchical",),
    **dict.fromkeys(("as_published", "layers", "theta", "t1", "t2", "t3"), ("multilayer",)),
}


@dataclass(frozen=True)
class Settings:
    """The keyword options of `streamseg.segment`, which docs/usage.md describes. Field names are stored keys."""

    method: str = "hierarchical"
    n_clusters: int | None = None
    partition: str | None = None
    model: str | PathLike | None = None
    scale: float | None = None
    as_published: bool = False
    layers: int = 3
    theta: float = 3.0
    t1: float = 1 / 3
    t2: float = 1 / 3
    t3: float = 1 / 3
    volume_frames: int | None = None
    tile_size: int | None = None
    workers: int | None = None
    memory_limit: int | str | None = None
    overwrite: bool = False
    progress: Progress = False

    def __post_init__(self) -> None:
        for name in ("n_clusters", "volume_frames", "tile_size", "workers"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, validate_integer(name, getattr(self, name), minimum=1))
        if self.scale is not None and not (isinstance(self.scale, Real) and 0 < self.scale <= 1):
            raise OptionError(f"`scale` must be above 0 and at most 1, not {self.scale!r}")
        if self.memory_limit is not None:
            object.__setattr__(self, "memory_limit", _parse_memory_limit(self.memory_limit))
        validate_progress(self.progress)
        self._check_method_options()

    def _check_method_options(self) -> None:
        if self.method not in METHODS:
            raise OptionError(f"`method` must be one of {', '.join(METHODS)}, not {self.method!r}")
        if self.method == "multilayer" and self.n_clusters:
            validate_integer("n_clusters", self.n_clusters, 1, MAX_MULTILAYER_CLUSTERS)
        for name, methods in _METHODS_BY_OPTION.items():
            if self.method not in methods and getattr(self, name) != getattr(Settings, name):
                raise OptionError(f"`{name}` needs `method` {' or '.join(methods)}")
        object.__setattr__(self, "layers", validate_integer("layers", self.layers, 1, MAX_LAYERS))
        for name in ("theta", "t1", "t2", "t3"):
            value = getattr(self, name)
            if not (isinstance(value, Real) and 0 <= float(value) < inf):
                raise OptionError(f"`{name}` must be a number of at least 0, not {value!r}")
        if not (self.t1 or self.t2 or self.t3):
            raise OptionError("`t1`, `t2` and `t3` cannot all be 0")

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> Settings:
        """Build `Settings` from keyword options, and reject unknown or invalid ones."""
        if unknown := options.keys() - {field.name for field in fields(cls)}:
            raise OptionError(f"there is no option {min(unknown)!r}")
        return cls(**options)

    def get_label_options(self) -> dict[str, Any]:
        """Return the options that determine the labels, as JSON values."""
        options = {name: value for name, value in vars(self).items() if name not in EXECUTION_OPTIONS}
        return json.loads(json.dumps({**options, "model": self.model and str(self.model)}, default=float))

    def get_working_size(self, height: int, width: int) -> tuple[int, int]:
        """Return the height and width at which frames of this size are analyzed."""
        scale = self.scale or 1 / max(1, round((height * width / WORKING_AREA) ** 0.5))
        return max(1, round(height * scale)), max(1, round(width * scale))


def _parse_memory_limit(size: int | str) -> int:
    try:
        return validate_integer("memory_limit", parse_bytes(size), minimum=1)
    except ValueError, AttributeError, OverflowError:
        raise OptionError(f"`memory_limit` takes a size such as 2GB, not {size!r}") from None


def validate_progress(progress: Any) -> None:
    """Raise `OptionError` unless `progress` is a boolean, or a callback that accepts three arguments."""
    if callable(progress):
        try:
            inspect.signature(progress).bind("", 0, 0)
        except TypeError:
            raise OptionError("a `progress` callback must take three arguments: stage, completed and total") from None
        except ValueError:  # a built-in function without a signature
            pass
    elif progress not in (True, False, None):
        raise OptionError(f"`progress` must be True, False or a callback, not {progress!r}")


def validate_integer(name: str, value: object, minimum: int, maximum: int | None = None) -> int:
    """Return `value` as an int, or raise `OptionError` with the argument's `name` and its range."""
    if isinstance(value, Integral) and minimum <= int(value) and (maximum is None or int(value) <= maximum):
        return int(value)
    allowed = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum}"
    raise OptionError(f"`{name}` must be an integer {allowed}, not {value!r}")
