"""A downsampled copy of a large frame, which provides its motion and the features that depend on the whole frame."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streamseg.chunking import Size, Window, get_downsampled_size
from streamseg.features.downsampling import downsample_image
from streamseg.motion.half_resolution import HalfResolutionFrame, iter_half_resolution_frames
from streamseg.motion.optical_flow import Motion


@dataclass(frozen=True)
class DownsampledFrame:
    """A downsampled frame with its motion, and the working size of the large frame that it represents."""

    frame: HalfResolutionFrame
    size: Size

    def sample_window(self, array: np.ndarray, window: Window, stride: int = 1) -> np.ndarray:
        """Sample `array`, which covers the whole frame, by nearest neighbor at every `stride`th pixel of `window`."""
        for axis, (span, length) in enumerate(zip(window.slices, self.size, strict=True)):
            centers = np.arange(length)[span][::stride] + 0.5
            array = array.take((centers * array.shape[axis] / length).astype(int), axis)
        return array

    def sample_velocity(self, window: Window) -> np.ndarray:
        """Return the float32 (height, width, 2) velocity in `window`, in the large frame's pixels per frame."""
        return self.sample_window(self._scaled_velocity, window)

    @cached_property
    def _scaled_velocity(self) -> np.ndarray:
        return self.frame.velocity * np.divide(self.size, get_downsampled_size(self.size), dtype=np.float32)[::-1]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the fields of `frame` by name. Those of a motion have keys such as `forward.flow`."""
        arrays: dict[str, np.ndarray] = {}
        for name, value in vars(self.frame).items():
            if isinstance(value, Motion):
                arrays |= {f"{name}.{field}": np.asarray(array) for field, array in vars(value).items()}
            elif value is not None:
                arrays[name] = np.asarray(value)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], size: Size) -> DownsampledFrame:
        """Build a frame from the named arrays that `to_arrays` returns."""
        values: dict[str, Any] = {name: array if array.ndim else array.item() for name, array in arrays.items()}
        for direction in ("backward", "forward"):
            prefix = f"{direction}."
            fields = {name.removeprefix(prefix): values.pop(name) for name in arrays if name.startswith(prefix)}
            values[direction] = Motion(**fields) if fields else None
        return cls(HalfResolutionFrame(**values), size)


def iter_downsampled_frames(images: Iterable[np.ndarray], size: Size, halo: int = 0) -> Iterator[DownsampledFrame]:
    """Yield a frame for each RGB image after the first `halo`, for the working size `size`."""
    small_images = (downsample_image(image, get_downsampled_size(size)) for image in images)
    return (DownsampledFrame(frame, size) for frame in iter_half_resolution_frames(small_images, halo))
