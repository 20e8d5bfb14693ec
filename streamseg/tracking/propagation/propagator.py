"""The propagator: labels for any frame, from the key frames around it.

Each object is tracked forward and backward from each of its key frames. Up to PIXEL_HORIZON frames from the key
frame, the pixel step updates it frame by frame. Further away, or without the video, the region step updates it between
checkpoints whose spacing grows with the distance. Frames midway between two key frames blend both directions. Each
estimate is a function of the key frames and the frame index alone, so labels do not depend on the order of requests.
"""

import weakref
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamseg.tracking.propagation.frames import Frame, FrameCache, index_labels
from streamseg.tracking.propagation.observations import Observation
from streamseg.tracking.propagation.patches import Patch, make_patch, rasterize_patch, resample_patches
from streamseg.tracking.propagation.pixel_step import advance_pixels, fit_key_colors
from streamseg.tracking.propagation.region_step import advance_regions
from streamseg.tracking.shots import find_shot_span, is_same_shot
lazy from streamseg import Result
lazy from streamseg.video import Video

PIXEL_HORIZON = 32  # frames
MAX_OCCLUDED_FRAMES = 48  # an object that is invisible for longer has ended
MAX_DISTANCE_RATIO = 2  # of a frame's distances to two key frames, for both estimates to be blended
MIN_CHECKPOINT_STRIDE = 4
CHECKPOINT_DIVISOR = 10  # the stride is the distance from the key frame divided by this
MIN_REGION_FIT = 0.3  # the region step cannot follow an object that whole regions represent worse than this
EXIT_WINDOW = 8  # estimates
MAX_EXIT_AREA_RATIO = 0.25  # to the largest area in that window, below which an object at the border has left
MAX_RESIDUAL_AREA_RATIO = 0.5  # likewise, for a mask that no longer touches the border
MAX_READ_AHEAD = 8  # frames
MIN_AREA_RATIO = 0.4  # to the key masks, below which the region step searches for the rest of an object
CACHED_FRAME_COUNT = PIXEL_HORIZON + 4
_NO_IMAGE = np.empty((0, 0, 3), np.uint8)


class KeyFrame(NamedTuple):
    """The given masks of one frame."""

    frame: int
    labels: np.ndarray  # uint32 (y, x): global object ids, and 0 for the background
    object_ids: np.ndarray | None = None  # the only objects that it describes, present or not; None for all objects


class Propagator:
    """A cache of tracks, from which labels are computed on demand. Not thread-safe.

    Parameters
    ----------
    result : Result
    key_frames : sequence of KeyFrame
        At most one for each frame, in any order. For each object, they must include the nearest ones that describe
        it on both sides of every frame that is requested; more change nothing.
    video : Video or None
        The segmented frames. Without it, masks away from key frames are unions of finest regions.
    frames : FrameCache, optional
        Another propagator's cache of `result` and `video`, to share its decoding and optical flow.
    """

    def __init__(
        self, result: Result, key_frames: Sequence[KeyFrame], video: Video | None, frames: FrameCache | None = None
    ) -> None:
        self.frames = frames or FrameCache(result, video, CACHED_FRAME_COUNT)
        self._tracks: dict[tuple[int, int, int], _Track] = {}  # by object id, key frame index and direction
        self.is_same_shot = lru_cache(1024)(partial(is_same_shot, result))
        self.get_pixel_span = cache(partial(_find_pixel_span, self.frames))
        self._keys: list[KeyFrame] = []
        self.set_key_frames(key_frames)

    def set_key_frames(self, key_frames: Sequence[KeyFrame]) -> None:
        """Replace the key frames, and keep the tracks of the objects whose key masks are unchanged."""
        changed_ids = _find_changed_ids(self._keys, key_frames, {name[0] for name in self._tracks})
        self._tracks = {name: track for name, track in self._tracks.items() if name[0] not in changed_ids}
        self._keys = sorted(key_frames, key=lambda key: key.frame)
        self._key_indices = [key.frame for key in self._keys]
        # Nothing refers back to `self`: in a reference cycle, the frames would stay until a garbage collection.
        self._get_observations = cache(partial(_extract_key_observations, self.frames, self._keys))

    def iter_labels(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """Yield the uint32 labels (y, x) of the frames from `start` up to `stop`."""
        for index in range(start, stop):
            yield self.compute_labels(index, read_ahead=min(stop - index - 1, MAX_READ_AHEAD))
            self.frames.discard_frame(index - 1)

    def compute_labels(self, index: int, read_ahead: int = 0) -> np.ndarray:
        """Compute the uint32 labels (y, x) of frame `index`. Decoding prefetches up to `read_ahead` frames."""
        position = bisect_left(self._key_indices, index)
        key = self._keys[position] if self._key_indices[position : position + 1] == [index] else None
        if key is not None and key.object_ids is None:
            return key.labels.astype(np.uint32)

        # An object's farther track is used only within MAX_DISTANCE_RATIO, or if the nearer one has no estimate.
        near_tracks = []
        far_tracks = []
        for pair in self._find_tracks(index, position, key).values():
            max_distance = MAX_DISTANCE_RATIO * min(track.get_distance(index) for track in pair)
            near_tracks += [track for track in pair if track.get_distance(index) <= max_distance]
            far_tracks += [track for track in pair if track.get_distance(index) > max_distance]
        estimates = self._estimate_objects(near_tracks, index, read_ahead)
        far_tracks = [track for track in far_tracks if track.object_id not in estimates]
        estimates |= self._estimate_objects(far_tracks, index, read_ahead)

        labels = np.zeros(self.frames.result.shape[1:], np.uint32)
        scores = np.zeros(labels.shape, np.float32)
        for object_id, pairs in sorted(estimates.items()):
            patch = _blend_patches(pairs)
            rasterize_patch(*patch, self._load_guide_image(patch, index), object_id, labels, scores)
        if key is not None:
            np.copyto(labels, key.labels, where=key.labels > 0)
        return labels

    def _find_tracks(self, index: int, position: int, key: KeyFrame | None) -> dict[int, list[_Track]]:
        """For each object that `key` does not describe, find the tracks that lead to frame `index`."""
        earlier = range(position - 1, -1, -1)
        later = range(position + (key is not None), len(self._keys))
        before, after = (self._find_nearest_masks(positions, key) for positions in (earlier, later))
        tracks: dict[int, list[_Track]] = {}
        for direction, origins, ends in ((1, before, after), (-1, after, before)):
            for object_id, origin in origins.items():
                name = (object_id, origin.index, direction)
                if name not in self._tracks:
                    self._tracks[name] = _Track(self, object_id, direction, origin, ends.get(object_id))
                tracks.setdefault(object_id, []).append(self._tracks[name])
        return tracks

    def _find_nearest_masks(self, positions: range, current: KeyFrame | None) -> dict[int, Observation]:
        """Find each object's mask on the first of the key frames at `positions` that describes it."""
        described = set() if current is None or current.object_ids is None else set(current.object_ids.tolist())
        masks: dict[int, Observation] = {}
        for position in positions:
            object_ids = self._keys[position].object_ids
            if object_ids is not None and described.issuperset(object_ids.tolist()):
                continue
            masks |= {name: mask for name, mask in self._get_observations(position).items() if name not in described}
            if object_ids is None:
                break
            described.update(object_ids.tolist())
        return masks

    def _estimate_objects(
        self, tracks: list[_Track], index: int, read_ahead: int
    ) -> dict[int, list[tuple[Patch, int]]]:
        """List the masks that `tracks` find on frame `index` by object, with their distances from the key frames."""
        self._advance_tracks(tracks, index, read_ahead)
        estimates: dict[int, list[tuple[Patch, int]]] = {}
        for track in tracks:
            estimate = track.estimate_frame(index)
            if estimate is not None:
                estimates.setdefault(track.object_id, []).append((estimate.patch, track.get_distance(index)))
        return estimates

    def _advance_tracks(self, all_tracks: list[_Track], index: int, read_ahead: int) -> None:
        """Advance `all_tracks` to frame `index`, grouped by key frame so that they share decoding and optical flow."""
        groups: dict[tuple[int, int], list[_Track]] = {}
        for track in all_tracks:
            groups.setdefault((track.key.index, track.direction), []).append(track)
        for (key_index, direction), tracks in groups.items():
            span = self.get_pixel_span(key_index)
            target = min(max(index, span[0]), span[-1])
            pending = [track for track in tracks if not track.has_ended and (target - track.position) * direction > 0]
            if not pending:
                continue
            origin = direction * min(direction * track.position for track in pending)
            first, last = sorted((origin, target))
            if not all(self.frames.get_frame(frame).pyramid for frame in range(first, last + 1)):
                self.frames.load_images(first, min(last + read_ahead, span[-1]) if direction > 0 else last)
            for source, destination in pairwise(range(origin, target + direction, direction)):
                previous = self.frames.get_frame(source)
                frame = self.frames.get_frame(destination)
                for track in pending:
                    if track.position == source and not track.has_ended:
                        track.advance_frame(previous, frame)

    def _load_guide_image(self, patch: Patch, index: int) -> np.ndarray:
        """Load the image of frame `index` that guides the upsampling of `patch`, or an empty one at level 0."""
        if patch.level == 0:
            return _NO_IMAGE
        self.frames.load_images(index, index)
        return self.frames.get_frame(index).get_image(0)


def _find_changed_ids(old_keys: Sequence[KeyFrame], new_keys: Sequence[KeyFrame], object_ids: set[int]) -> set[int]:
    """Return those of `object_ids` that the two sequences describe on different frames, or with different masks."""

    def has_changed(object_id: int) -> bool:
        old, new = (
            {key.frame: key.labels for key in keys if key.object_ids is None or object_id in key.object_ids}
            for keys in (old_keys, new_keys)
        )
        return old.keys() != new.keys() or any(
            not np.array_equal(old[index] == object_id, new[index] == object_id) for index in old
        )

    return set(filter(has_changed, object_ids))


def _extract_key_observations(frames: FrameCache, keys: list[KeyFrame], position: int) -> dict[int, Observation]:
    key = keys[position]
    frame = frames.get_frame(key.frame)
    objects = index_labels(key.labels)
    return {
        int(object_id): Observation(frame, make_patch(objects.labels[top:bottom, left:right] == index, top, left))
        for index, (object_id, (top, left, bottom, right)) in enumerate(zip(objects.ids, objects.boxes, strict=True))
        if object_id
    }


def _find_pixel_span(frames: FrameCache, key_index: int) -> range:
    """Find the frames within PIXEL_HORIZON of frame `key_index` and in its shot. They use the pixel step."""
    horizon = 0 if frames.video is None else PIXEL_HORIZON
    return find_shot_span(frames.result, key_index, key_index - horizon, key_index + horizon + 1)


class _Track:
    """One object, tracked in one direction from one key frame."""

    def __init__(
        self, propagator: Propagator, object_id: int, direction: int, key: Observation, next_key: Observation | None
    ) -> None:
        self.object_id = object_id
        self.direction = direction  # 1 or -1
        self.key = key
        self.position = key.index  # the last frame that the pixel step or a checkpoint has reached
        self.has_ended = False
        self._propagator: Propagator = weakref.proxy(propagator)
        self._next_key = next_key
        self._key_colors: np.ndarray | None = None
        self._states = [key]  # where the object was visible, by distance from the key frame

    def advance_frame(self, previous: Frame, frame: Frame) -> None:
        """Apply the pixel step from `previous` to `frame`, or the region step if the object is occluded."""
        state = self._states[-1]
        estimate = None
        if state.index == previous.index:
            estimate = advance_pixels(state, previous, frame, self.key, self._get_key_colors, self._next_key)
        area = 0 if estimate is None else estimate.area
        min_area = MIN_AREA_RATIO * min(self.key.area, (self._next_key or self.key).area)
        if area < min_area and not (estimate or state).touches_border:
            whole = next(state for state in reversed(self._states) if state.area >= min_area)
            recovered = self._search_regions(whole, frame.index)
            if recovered is not None and recovered.area > 1.5 * area:
                estimate = recovered
        self._record_estimate(frame.index, estimate)

    def estimate_frame(self, index: int) -> Observation | None:
        """Estimate the object on frame `index`, after the pixel step has reached it or the end of its span."""
        if index in self._propagator.get_pixel_span(self.key.index):
            return next((state for state in self._states if state.index == index), None)
        distance = self.get_distance(index)
        while not self.has_ended:
            stride = max(MIN_CHECKPOINT_STRIDE, self.get_distance(self.position) // CHECKPOINT_DIVISOR)
            if self.get_distance(self.position) + stride >= distance:
                break
            checkpoint = self.position + stride * self.direction
            estimate = self._search_regions(self._states[-1], checkpoint)
            if estimate is not None:
                estimate.discard_pixels()
            self._record_estimate(checkpoint, estimate)
        if self.has_ended and distance > self.get_distance(self.position):
            return None
        state = next(state for state in reversed(self._states) if self.get_distance(state.index) < distance)
        return self._search_regions(state, index)

    def _search_regions(self, state: Observation, index: int) -> Observation | None:
        if self.key.region_fit < MIN_REGION_FIT or not self._propagator.is_same_shot(state.index, index):
            return None
        return advance_regions(state, self._propagator.frames.get_frame(index), self.key)

    def _record_estimate(self, index: int, estimate: Observation | None) -> None:
        self.position = index
        # A track ends when its mask shrinks or becomes empty at the border, so that a later object gets no stale id.
        if estimate is None:
            last = self._states[-1]
            self.has_ended = last.touches_border or abs(index - last.index) > MAX_OCCLUDED_FRAMES
        else:
            recent_area = max(state.area for state in self._states[-EXIT_WINDOW:])
            # What remains inside the frame after most of the mask has crossed the border is background.
            if self._states[-1].touches_border and not estimate.touches_border:
                self.has_ended = estimate.area < MAX_RESIDUAL_AREA_RATIO * recent_area
                if self.has_ended:
                    return
            self.has_ended = estimate.touches_border and estimate.area < MAX_EXIT_AREA_RATIO * recent_area
            self._states.append(estimate)

    def get_distance(self, index: int) -> int:
        """Return the number of frames between the key frame and frame `index`."""
        return abs(index - self.key.index)

    def _get_key_colors(self) -> np.ndarray:
        if self._key_colors is None:
            frames = self._propagator.frames
            frames.load_images(self.key.index, self.key.index)
            self._key_colors = fit_key_colors(self.key, frames.get_frame(self.key.index))
        return self._key_colors


def _blend_patches(estimates: list[tuple[Patch, int]]) -> Patch:
    """Average the patches of `estimates`, each weighted by the inverse of its distance from its key frame."""
    patches = [patch for patch, _ in estimates]
    if len(patches) == 1:
        return patches[0]
    weights = [1 / distance for _, distance in estimates]
    level = max(patch.level for patch in patches)
    return resample_patches(patches, [weight / sum(weights) for weight in weights], level)
