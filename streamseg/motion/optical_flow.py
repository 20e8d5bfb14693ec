"""Dense optical flow between two frames, by OpenCV's dense inverse search (DIS)."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from streamseg.errors import OptionError

MIN_SIDE = 64  # DIS crashes the process on smaller images
MAX_SIDE = 32_766  # the limit of cv2.remap


class FlowParameters(NamedTuple):
    """The parameters of DIS that trade accuracy for speed."""

    finest_scale: int = 1  # the last pyramid level that is computed; 0 is the input's resolution
    descent_iterations: int = 12
    refinement_iterations: int = 2
    patch_stride: int = 4


@dataclass(frozen=True)
class Motion:
    """The motion from one frame to the previous or the next one."""

    flow: np.ndarray  # float32 (height, width, 2)
    camera: np.ndarray  # float64 (2, 3): the dominant affine transform
    photometric_error: np.ndarray  # uint8 (height, width): the absolute difference that remains after warping
    gain: float  # the factor that matches the other frame's exposure to this one's

    @classmethod
    def from_flow(
        cls, flow: np.ndarray, camera: np.ndarray, gray: np.ndarray, other: np.ndarray, gain: float
    ) -> Motion:
        """Compute the photometric error of `flow` from `gray` to `other`, which is already multiplied by `gain`."""
        return cls(flow, camera, cv2.absdiff(gray, warp_image(flow, other)), gain)

    @classmethod
    def make_static(cls, gray: np.ndarray) -> Motion:
        """Return zero motion for an image of the shape of `gray`."""
        return cls(np.zeros((*gray.shape, 2), np.float32), np.eye(2, 3), np.zeros_like(gray), 1.0)

    @property
    def camera_flow(self) -> np.ndarray:
        """The float64 (2, 3) matrix that maps (x, y, 1) to the flow that the camera alone causes."""
        return self.camera - np.eye(2, 3)


def check_flow_size(gray: np.ndarray) -> None:
    """Raise `OptionError` if a side of `gray` exceeds OpenCV's limit."""
    if max(gray.shape) > MAX_SIDE:
        raise OptionError(
            f"the frames are too long on one side (over {MAX_SIDE} pixels); reduce them with `crop` or `scale`"
        )


def compute_optical_flow(gray: np.ndarray, other: np.ndarray, parameters: FlowParameters) -> np.ndarray:
    """Return the float32 (height, width, 2) displacement (x, y) of each pixel from uint8 `gray` to `other`."""
    check_flow_size(gray)
    height, width = gray.shape
    padding = (0, max(0, MIN_SIDE - height), 0, max(0, MIN_SIDE - width), cv2.BORDER_REPLICATE)
    # An instance keeps state between calls, which would make a frame's flow depend on the volume that contains it.
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    solver.setFinestScale(parameters.finest_scale)
    solver.setGradientDescentIterations(parameters.descent_iterations)
    solver.setVariationalRefinementIterations(parameters.refinement_iterations)
    solver.setPatchStride(parameters.patch_stride)
    flow = solver.calc(cv2.copyMakeBorder(gray, *padding), cv2.copyMakeBorder(other, *padding), None)  # type: ignore[call-overload]
    return np.ascontiguousarray(flow[:height, :width])


def warp_image(flow: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Sample `image` bilinearly at each pixel's position plus its `flow`, replicating the border."""
    interpolation = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    return cv2.remap(image, flow, None, interpolation, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
