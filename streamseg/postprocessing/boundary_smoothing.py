"""Boundary smoothing by a bilateral weighted mode filter on the parent labels of boundary pixels.

Parent labels have few boundaries, which persist over time, so the filter window includes the adjacent frames.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np

from streamseg.compute.jit import inline, kernel
from streamseg.compute.simd import absolute, convert, load, reduce_sum, select
from streamseg.compute.sparse import MASK_PADDING, find_nonzero
from streamseg.postprocessing.labels import LabeledImage, map_labels

# The L1 distances in RGB at which a vote has a quarter of its weight.
WORKING_TOLERANCE = 45.0
UPSAMPLED_TOLERANCE = 150.0  # upsampled boundaries already follow the image edges, but are jagged
_RADIUS = 3  # pixels
_ADJACENT_FRAME_RADIUS = 1
_LANES = 8  # one row of the window is one SIMD vector
_RIGHT_RADIUS = _LANES - 1 - _RADIUS  # the last lane has zero weight, but is loaded
_SIGMA = 3.0


def _make_spatial_weights(radius: int) -> np.ndarray:
    dy, dx = np.ogrid[-radius : radius + 1, -_RADIUS : _LANES - _RADIUS]
    gaussian = np.exp(-(dy**2 + dx**2) / (2 * _SIGMA**2)) * (abs(dx) <= radius)
    return (np.rint(gaussian * 1024) * 256).astype(np.float32)


_WEIGHTS = _make_spatial_weights(_RADIUS)
# With the factor of 2, two adjacent frames that agree narrowly outweigh the frame between them.
_ADJACENT_FRAME_WEIGHTS = 2 * _make_spatial_weights(_ADJACENT_FRAME_RADIUS)


class PlanarFrame(NamedTuple):
    """A frame as separate (height, width) arrays, from which a row of the window loads without shuffles."""

    parents: np.ndarray  # uint32: each pixel's parent label
    red: np.ndarray
    green: np.ndarray
    blue: np.ndarray

    @classmethod
    def from_image(cls, frame: LabeledImage, parent_labels: np.ndarray) -> PlanarFrame:
        return cls(map_labels(frame.labels, parent_labels), *cv2.split(frame.image))

    @property
    def channels(self) -> tuple[np.ndarray, ...]:
        return self.red, self.green, self.blue


class AdjacentFrames(NamedTuple):
    """The previous and next frames, or NO_FRAME, and the motion of the frame between them."""

    previous: PlanarFrame
    next: PlanarFrame
    superpixels: np.ndarray  # unsigned (height, width): each pixel's row of `velocities`
    velocities: np.ndarray  # intp (n_superpixels, 2): x and y, in pixels per frame


NO_FRAME = PlanarFrame(np.empty((0, 0), np.uint32), *np.empty((3, 0, 0), np.uint8))
NO_ADJACENT_FRAMES = AdjacentFrames(NO_FRAME, NO_FRAME, np.empty((0, 0), np.uint16), np.empty((0, 2), np.intp))


class BoundarySmoother:
    """A filter for consecutive frames. `tolerance` is WORKING_TOLERANCE or UPSAMPLED_TOLERANCE."""

    def __init__(self, tolerance: float) -> None:
        self._tolerance = np.float32(tolerance)
        self._weights = (_WEIGHTS * self._tolerance**2, _ADJACENT_FRAME_WEIGHTS * self._tolerance**2)
        self._pixels = np.empty(0, np.uint32)  # those that were relabeled in the previous frame
        self._sources = self._pixels

    def smooth_labels(
        self,
        labels: np.ndarray,
        frame: PlanarFrame,
        is_changed: np.ndarray,
        adjacent: AdjacentFrames = NO_ADJACENT_FRAMES,
    ) -> None:
        """Smooth the boundaries between `frame.parents` in their (height, width) `labels`, in place.

        Outside the bool (height, width) `is_changed`, a pixel copies the same neighbor as in the previous frame, if
        any. Pixels whose window would cross the frame's border keep their labels.
        """
        parents = frame.parents.ravel()
        pixels, sources = _find_changes(frame, parents, is_changed.ravel(), self._weights, self._tolerance, adjacent)
        is_reused = ~is_changed.take(self._pixels)
        self._pixels = np.concatenate([self._pixels[is_reused], pixels])
        self._sources = np.concatenate([self._sources[is_reused], sources])
        labels.put(self._pixels, labels.take(self._sources))


@kernel
def _find_changes(
    frame: PlanarFrame,
    parents: np.ndarray,
    is_selected: np.ndarray,
    weights: Any,
    tolerance: Any,
    adjacent: AdjacentFrames,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the uint32 flat indices of the selected pixels to relabel, and of the neighbor that each one copies."""
    height, width = frame.parents.shape
    length = width - _RADIUS - _RIGHT_RADIUS
    pixels, sources = np.empty(len(parents), np.uint32), np.empty(len(parents), np.uint32)
    mask = np.empty(width + MASK_PADDING, np.uint8)
    offsets = np.empty(width + MASK_PADDING, np.uint32)
    count = 0
    for y in range(_RADIUS, height - _RADIUS):
        _mark_boundaries(parents, is_selected, y * width + _RADIUS, length, width, mask)
        for index in range(find_nonzero(mask, length, offsets)):
            x = _RADIUS + offsets[index]
            pixel = y * width + x
            horizontal, vertical = _select_neighbor(parents, pixel, 1), _select_neighbor(parents, pixel, width)
            candidates = (parents[np.uint64(pixel)], parents[horizontal], parents[vertical])
            horizontal_margin, vertical_margin = _compute_margins(frame, adjacent, y, x, candidates, weights, tolerance)
            pixels[count] = pixel
            sources[count] = horizontal if horizontal_margin >= vertical_margin else vertical
            count += max(horizontal_margin, vertical_margin) > 0
    return pixels[:count], sources[:count]


@inline
def _mark_boundaries(
    labels: np.ndarray, is_selected: np.ndarray, start: int, length: int, width: int, mask: np.ndarray
) -> None:
    one = np.uint64(1)
    stride = np.uint64(width)
    for x in range(length):
        pixel = np.uint64(start + x)
        own, left, right = labels[pixel], labels[pixel - one], labels[pixel + one]
        above, below = labels[pixel - stride], labels[pixel + stride]
        mask[x] = ((own != left) | (own != right) | (own != above) | (own != below)) & is_selected[pixel]


@inline
def _warp_position(adjacent: AdjacentFrames, y: int, x: int, direction: int) -> tuple[Any, Any]:
    """Return a pixel's position in the previous or next frame, clamped so that its window is inside the frame."""
    height, width = adjacent.superpixels.shape
    row = adjacent.superpixels[y, x]
    warped_y = min(max(y + direction * adjacent.velocities[row, 1], _RADIUS), height - 1 - _RADIUS)
    warped_x = min(max(np.int64(x) + direction * adjacent.velocities[row, 0], _RADIUS), width - 1 - _RIGHT_RADIUS)
    return np.uint32(warped_y), np.uint32(warped_x)


@inline
def _select_neighbor(labels: np.ndarray, pixel: int, offset: int) -> np.uint64:
    """Return `pixel - offset` if its label differs from that of `pixel`, and otherwise `pixel + offset`."""
    before = np.uint64(pixel - offset)
    return before if labels[before] != labels[np.uint64(pixel)] else np.uint64(pixel + offset)


@inline
def _compute_margins(
    frame: PlanarFrame, adjacent: AdjacentFrames, y: int, x: int, candidates: Any, weights: Any, tolerance: Any
) -> Any:
    """Return the summed weights of `candidates[1]` and `candidates[2]`, each minus that of `candidates[0]`."""
    width = frame.parents.shape[1]
    color = (np.float32(frame.red[y, x]), np.float32(frame.green[y, x]), np.float32(frame.blue[y, x]))
    second, third = _sum_window(frame, y * width + x, weights[0], candidates, color, tolerance)
    for direction, other in ((-1, adjacent.previous), (1, adjacent.next)):
        if other.parents.size:
            warped_y, warped_x = _warp_position(adjacent, y, x, direction)
            margins = _sum_window(other, warped_y * width + warped_x, weights[1], candidates, color, tolerance)
            second, third = second + margins[0], third + margins[1]
    return reduce_sum(convert(second, np.int32)), reduce_sum(convert(third, np.int32))


@inline
def _sum_window(frame: PlanarFrame, center: int, weights: Any, candidates: Any, color: Any, tolerance: Any) -> Any:
    """Return the two margins in one frame, as vectors with a lane for each column of the window."""
    first = second = third = load(weights, 0, _LANES) * 0
    for row in range(len(weights)):
        start = center + (row - len(weights) // 2) * frame.parents.shape[1] - _RADIUS
        distance = _load_distances(frame.red, start, color[0]) + _load_distances(frame.green, start, color[1])
        distance = distance + _load_distances(frame.blue, start, color[2]) + tolerance
        votes = load(weights, row * _LANES, _LANES) / (distance * distance)
        parents = load(frame.parents, start, _LANES)
        first += select(parents == candidates[0], votes, 0)
        second += select(parents == candidates[1], votes, 0)
        third += select(parents == candidates[2], votes, 0)
    return second - first, third - first


@inline
def _load_distances(channel: np.ndarray, start: int, value: Any) -> Any:
    return absolute(convert(load(channel, start, _LANES), np.float32) - value)
