"""Flicker reduction by a weighted mode filter on the parent labels along each pixel's trajectory.

Superpixels differ between frames, so where two objects look similar, patches at their boundary change their label for
one or two frames.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamseg.compute.jit import inline, kernel
from streamseg.compute.simd import absolute, load, maximum, select, store
from streamseg.postprocessing.labels import Superpixels, map_labels
from streamseg.store.schema import FLOW_UNIT

TEMPORAL_RADIUS = 4  # frames
_MIN_CHANGE_PRODUCT = TEMPORAL_RADIUS  # a pixel is tracked if its label changes before, times those after, reach this
_BATCH_SIZE = 4000  # trajectories; their votes fit in the processor's cache
# A vote's weight falls with the excess of its superpixel's color distance over that of the pixel's own superpixel. It
# falls steeply, because otherwise the background would win on any object that moves too fast for the flow.
_COLOR_TOLERANCE = 9
_MAX_WEIGHT = 1 << 12
_WEIGHTS = np.rint(_MAX_WEIGHT * np.exp(-((np.arange(3 * 255 + 1) / _COLOR_TOLERANCE) ** 2))).astype(np.int32)

_LANES = 8
_FLOW_BITS = FLOW_UNIT.bit_length() - 1
_OUTSIDE = -(1 << 30)  # the position of a trajectory that has left the image
# The rows of the trajectories. Positions and velocities are in FLOW_UNITs, and colors are packed RGB.
_X, _Y, _DX, _DY, _OWN_COLOR, _OWN_DISTANCE, _PIXEL, _VOTE_COLOR = range(8)
_LABEL, _PARENT, _VELOCITY_X, _VELOCITY_Y, _COLOR = range(5)  # the columns of a superpixel
_WEIGHT = 2  # a vote consists of _LABEL, _PARENT and _WEIGHT


class FrameLabels(NamedTuple):
    """The labels and motion of a frame, without its image, to reduce memory use."""

    superpixels: np.ndarray  # uint16 or wider (height, width): each pixel's row of `table`
    table: np.ndarray  # int32 (n_superpixels, 5)
    parents: np.ndarray  # (height × width,): each pixel's parent label, in the narrowest unsigned dtype
    mean_velocity: np.ndarray  # (x, y), in pixels per frame

    @classmethod
    def from_superpixels(cls, superpixels: Superpixels, labels: np.ndarray, parents: np.ndarray) -> FrameLabels:
        """Combine `superpixels` with their `labels` and parent labels, both (n_superpixels,)."""
        rows = superpixels.labels.astype(np.promote_types(superpixels.labels.dtype, np.uint16), copy=False)
        flows = superpixels.flows
        table = np.empty((len(labels), 5), np.int32)
        table[:, _LABEL] = labels
        table[:, _PARENT] = parents
        table[:, _VELOCITY_X : _VELOCITY_Y + 1] = np.rint(flows[:, :2] / flows[:, 2:])
        table[:, _COLOR] = superpixels.colors @ np.array([1, 1 << 8, 1 << 16])
        mean_velocity = flows[:, :2].sum(axis=0) / rows.size / FLOW_UNIT
        parent_image = map_labels(rows, parents.astype(np.uint32)).astype(np.min_scalar_type(parents.max()))
        return cls(rows, table, parent_image.ravel(), mean_velocity)

    def make_label_image(self) -> np.ndarray:
        """Return the unfiltered uint32 (height, width) labels."""
        return map_labels(self.superpixels, self.table[:, _LABEL].astype(np.uint32))

    def get_velocities(self) -> np.ndarray:
        """Return each superpixel's velocity (x, y) in whole pixels per frame, as intp (n_superpixels, 2)."""
        return np.rint(self.table[:, _VELOCITY_X : _VELOCITY_Y + 1] / FLOW_UNIT).astype(np.intp)


def filter_labels_temporally(
    frame: FrameLabels, image: np.ndarray, previous_frames: Sequence[FrameLabels], next_frames: Sequence[FrameLabels]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the filtered labels of `frame`, and their parent labels.

    A parent label needs votes from both directions, so none crosses a shot cut. A pixel never takes a label from
    `next_frames`, so no region starts early.

    Parameters
    ----------
    image : uint8 (height, width, 3)
        The frame in RGB.
    previous_frames, next_frames
        Up to TEMPORAL_RADIUS frames each, nearest first.

    Returns
    -------
    labels, parents : uint32 (height, width)
    """
    change_products = _count_changes(frame, previous_frames, -1) * _count_changes(frame, next_frames, 1)
    candidates = np.flatnonzero(change_products >= _MIN_CHANGE_PRODUCT)
    labels = frame.make_label_image()
    parents = frame.parents.astype(np.uint32)
    for start in range(0, len(candidates), _BATCH_SIZE):
        pixels = candidates[start : start + _BATCH_SIZE]
        padded_count = len(pixels) + -len(pixels) % _LANES
        votes = np.zeros((2, TEMPORAL_RADIUS, 3, padded_count), np.int32)
        origins = np.zeros((_VOTE_COLOR + 1, padded_count), np.int32)
        _start_trajectories(frame.superpixels, frame.table, image, pixels, origins)
        for direction, others, direction_votes in zip((-1, 1), (previous_frames, next_frames), votes, strict=True):
            trajectories = origins.copy()
            for other, frame_votes in zip(others, direction_votes, strict=False):
                rows = other.superpixels
                _advance_trajectories(rows.ravel(), rows.shape, other.table, direction, trajectories, frame_votes)
        best_frames = _find_best_votes(parents.take(pixels), *votes)
        _assign_labels(pixels, best_frames, votes[0], labels.shape[1], parents, labels.ravel())
    return labels, parents.reshape(labels.shape)


def _count_changes(frame: FrameLabels, others: Sequence[FrameLabels], direction: int) -> np.ndarray:
    """Count for each pixel the `others` in which it has another parent label, assuming the frame's mean velocity."""
    counts = np.zeros(frame.parents.size, np.uint8)
    for distance, other in enumerate(others, 1):
        dx, dy = (round(direction * distance * velocity) for velocity in frame.mean_velocity.tolist())
        offset = dy * frame.superpixels.shape[1] + dx
        length = max(len(counts) - abs(offset), 0)
        own, shifted = (slice(start, start + length) for start in (max(-offset, 0), max(offset, 0)))
        counts[own] += (frame.parents[own] != other.parents[shifted]).view(np.uint8)
    return counts


@kernel
def _start_trajectories(
    rows: np.ndarray, table: np.ndarray, image: np.ndarray, pixels: np.ndarray, trajectories: np.ndarray
) -> None:
    """Fill the first columns of int32 `trajectories` for the flat indices `pixels` of the RGB `image`."""
    count = trajectories.shape[1]
    for i in range(len(pixels)):
        y = np.uint32(pixels[i]) // np.uint32(rows.shape[1])
        x = np.uint32(pixels[i] - np.int64(y) * rows.shape[1])
        row = rows[y, x]
        trajectories[_X, i], trajectories[_Y, i] = x * FLOW_UNIT + FLOW_UNIT // 2, y * FLOW_UNIT + FLOW_UNIT // 2
        trajectories[_DX, i], trajectories[_DY, i] = table[row, _VELOCITY_X], table[row, _VELOCITY_Y]
        trajectories[_OWN_COLOR, i] = image[y, x, 0] | image[y, x, 1] << 8 | image[y, x, 2] << 16
        trajectories[_VOTE_COLOR, i] = table[row, _COLOR]
    for i in range(0, count, _LANES):
        store(trajectories, _OWN_DISTANCE * count + i, _compute_color_distances(trajectories, i))


@inline
def _compute_color_distances(trajectories: np.ndarray, start: int) -> Any:
    """Return the L1 distances in RGB between _OWN_COLOR and _VOTE_COLOR, for one vector of `trajectories`."""
    own = load(trajectories, _OWN_COLOR * trajectories.shape[1] + start, _LANES)
    other = load(trajectories, _VOTE_COLOR * trajectories.shape[1] + start, _LANES)
    distances = absolute((own & 255) - (other & 255)) + absolute((own >> 16) - (other >> 16))
    return distances + absolute((own >> 8 & 255) - (other >> 8 & 255))


@kernel
def _advance_trajectories(
    rows: np.ndarray,
    size: tuple[int, int],
    table: np.ndarray,
    direction: int,
    trajectories: np.ndarray,
    votes: np.ndarray,
) -> None:
    """Move `trajectories` into the frame of the flat `rows` and `table`, and fill that frame's int32 (3, n) `votes`.

    A trajectory that leaves the image gets no further votes. Table lookups have their own loops, since they are scalar.
    """
    height, width = size
    count = trajectories.shape[1]
    for i in range(0, count, _LANES):
        x = load(trajectories, _X * count + i, _LANES) + load(trajectories, _DX * count + i, _LANES) * direction
        y = load(trajectories, _Y * count + i, _LANES) + load(trajectories, _DY * count + i, _LANES) * direction
        is_inside = (x >= 0) & (x < width * FLOW_UNIT) & (y >= 0) & (y < height * FLOW_UNIT)
        store(trajectories, _X * count + i, select(is_inside, x, _OUTSIDE))
        store(trajectories, _Y * count + i, y)
        store(trajectories, _PIXEL * count + i, select(is_inside, (y >> _FLOW_BITS) * width + (x >> _FLOW_BITS), 0))
    for i in range(count):
        row = rows[np.uint32(trajectories[_PIXEL, i])]
        trajectories[_DX, i], trajectories[_DY, i] = table[row, _VELOCITY_X], table[row, _VELOCITY_Y]
        trajectories[_VOTE_COLOR, i] = table[row, _COLOR]
        votes[_LABEL, i], votes[_PARENT, i] = table[row, _LABEL], table[row, _PARENT]
    for i in range(0, count, _LANES):
        excess = _compute_color_distances(trajectories, i) - load(trajectories, _OWN_DISTANCE * count + i, _LANES)
        is_inside = load(trajectories, _X * count + i, _LANES) >= 0
        store(votes, _WEIGHT * count + i, select(is_inside, maximum(excess, 0), len(_WEIGHTS) - 1))
    for i in range(count):
        votes[_WEIGHT, i] = _WEIGHTS[np.uint32(votes[_WEIGHT, i])]


@kernel
def _find_best_votes(parents: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return each pixel's index in `before` of the highest-weight label, or −1 if that is its label in `parents`.

    `before` and `after` are int32 (TEMPORAL_RADIUS, 3, n) votes. The loop has no branches, so that it vectorizes.
    """
    best_frames = np.empty(len(parents), np.int32)
    for i in range(len(parents)):
        own = np.int32(parents[i])
        best_frame = -1
        best_weight = np.int32(_MAX_WEIGHT + _sum_votes(own, before, i) + _sum_votes(own, after, i))
        for frame in range(TEMPORAL_RADIUS):
            parent = before[frame, _PARENT, i]
            weight_before, weight_after = _sum_votes(parent, before, i), _sum_votes(parent, after, i)
            weight = np.int32((weight_before + weight_after) * ((before[frame, _WEIGHT, i] > 0) & (weight_after > 0)))
            best_frame = frame if weight > best_weight else best_frame
            best_weight = max(best_weight, weight)
        best_frames[i] = best_frame
    return best_frames


@inline
def _sum_votes(parent: int, votes: np.ndarray, index: int) -> np.int32:
    total = np.int32(0)
    for frame in range(TEMPORAL_RADIUS):
        total = np.int32(total + votes[frame, _WEIGHT, index] * (votes[frame, _PARENT, index] == parent))
    return total


@kernel
def _assign_labels(
    pixels: np.ndarray, best_frames: np.ndarray, votes: np.ndarray, width: int, parents: np.ndarray, labels: np.ndarray
) -> None:
    """Write the selected `votes` of `pixels` to the flat uint32 `parents` and `labels`.

    A pixel takes the label of its left or upper neighbor if that has the same parent, to avoid isolated pixels.
    """
    for i in range(len(pixels)):
        if best_frames[i] >= 0:
            pixel = pixels[i]
            labels[pixel], parents[pixel] = votes[best_frames[i], _LABEL, i], votes[best_frames[i], _PARENT, i]
            if pixel % width and parents[pixel - 1] == parents[pixel]:
                labels[pixel] = labels[pixel - 1]
            elif pixel >= width and parents[pixel - width] == parents[pixel]:
                labels[pixel] = labels[pixel - width]
