"""Convert the prompts of objects to key frames."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import cv2
import numpy as np
import xxhash

from streamseg.errors import OptionError
from streamseg.tracking.clicks import MAX_PART_FRACTION, Box, Point, PromptFrame, extract_component, is_central
from streamseg.tracking.propagation.propagator import KeyFrame, Propagator
lazy from streamseg import Result
lazy from streamseg.tracking.pretrained.sam_clicks import SamPromptFrame
lazy from streamseg.video import Video

MAX_SEPARATE_FRACTION = 0.7  # of a mask, for a disconnected component that one point adds or removes whole
MAX_OBJECT_ID = 2**25 - 1  # exports allocate tables by id; the ids of colors are below this


@dataclass(frozen=True, eq=False)
class Prompt:
    """One mark on one frame, in the result's own frame indices and pixels."""

    object_id: int
    frame: int
    mark: Point | Box | np.ndarray  # the array is a boolean mask (y, x) of the labels' size
    include: bool = True
    uses_sam: bool = False


class KeyFrameBuilder:
    """A converter of prompts to masks. It caches each mask by its inputs, so an edit recomputes only what it affects.

    Attributes
    ----------
    frames : FrameCache
        For other propagators of the same thread to share.
    """

    def __init__(self, result: Result, video: Video | None) -> None:
        self._result = result
        self._propagator = Propagator(result, [], video)
        self.frames = self._propagator.frames
        self._get_prompt_frame = lru_cache(2)(partial(_make_prompt_frame, result, video))
        self._compressed_masks: dict[bytes, bytes] = {}

    def build_key_frames(self, prompts: Sequence[Prompt], names: Mapping[int, str]) -> list[KeyFrame]:
        """Convert `prompts` to key frames, in frame order. Each describes only the objects that have a prompt on it.

        The prompts of one object on one frame are applied together, and these groups in order of first appearance. A
        group corrects the mask that the object's earlier groups propagate to its frame. Where two objects overlap, a
        given mask has precedence over a point or a box, and otherwise the later group has. `names` are for errors.
        """
        labels: dict[int, np.ndarray] = {}
        described: dict[int, list[int]] = {}
        for (object_id, index), group in group_prompts(prompts).items():
            earlier_indices = [other for other in labels if object_id in described[other]]
            earlier_masks = {other: labels[other] == object_id for other in find_neighbors(earlier_indices, index)}
            others = [prompt for prompt in prompts if prompt.frame == index and prompt.object_id != object_id]
            mask = self.compute_mask(group, others, earlier_masks)
            if not earlier_masks and not mask.any():
                raise OptionError(
                    f"the first prompts for {names.get(object_id, object_id)!r}, on frame "
                    f"{self._result.first_frame + index}, select nothing; "
                    "include a point, a box or a mask that is not also excluded"
                )
            labels.setdefault(index, np.zeros(mask.shape, np.uint32))[mask] = object_id
            described.setdefault(index, []).append(object_id)
        for object_id in dict.fromkeys(prompt.object_id for prompt in prompts):
            if not any(object_id in labels[index] for index in labels if object_id in described[index]):
                raise OptionError(
                    f"another object's prompts take all of {names.get(object_id, object_id)!r}; "
                    "move its points apart, or give a box"
                )
        return [KeyFrame(index, labels[index], np.array(described[index])) for index in sorted(labels)]

    def compute_mask(
        self, group: list[Prompt], others: list[Prompt], earlier_masks: Mapping[int, np.ndarray]
    ) -> np.ndarray:
        """Apply `group`, one object's prompts on one frame, to its boolean `earlier_masks` (y, x) by frame index.

        `others` are the prompts of other objects on that frame.
        """
        shape = self._result.shape[1:]
        digest = _hash_inputs(group, others, earlier_masks)
        if digest not in self._compressed_masks:
            index = group[0].frame
            estimate = np.zeros(shape, bool)
            if earlier_masks and not _filter_marks(group, np.ndarray, include=True):
                self._propagator.set_key_frames(make_key_frames(1, earlier_masks))
                estimate = self._propagator.compute_labels(index) > 0
            frame = self._get_prompt_frame(index, any(prompt.uses_sam for prompt in group))
            mask = _apply_prompts(frame, group, others, estimate)
            self._compressed_masks[digest] = zlib.compress(np.packbits(mask).data, 1)
        bits = np.frombuffer(zlib.decompress(self._compressed_masks[digest]), np.uint8)
        return np.unpackbits(bits, count=shape[0] * shape[1]).reshape(shape).view(bool)


def group_prompts(prompts: Sequence[Prompt]) -> dict[tuple[int, int], list[Prompt]]:
    """Group `prompts` by object id and frame index, in order of first appearance."""
    groups: dict[tuple[int, int], list[Prompt]] = {}
    for prompt in prompts:
        groups.setdefault((prompt.object_id, prompt.frame), []).append(prompt)
    return groups


def find_neighbors(indices: Sequence[int], index: int) -> list[int]:
    """Return the nearest of `indices` on each side of `index`. Propagation to `index` depends on no others."""
    ordered = sorted(indices)
    return [other for other in ordered if other < index][-1:] + [other for other in ordered if other > index][:1]


def make_key_frames(object_id: int, masks: Mapping[int, np.ndarray]) -> list[KeyFrame]:
    """Convert the boolean `masks` (y, x) of one object, by frame index, to key frames."""
    return [KeyFrame(index, mask * np.uint32(object_id), np.array([object_id])) for index, mask in masks.items()]


def _make_prompt_frame(result: Result, video: Video | None, index: int, uses_sam: bool) -> PromptFrame:
    if not uses_sam:
        return PromptFrame(result, index)
    if video is None:
        raise OptionError('a prompt with "sam" needs the video; name it with `video`')
    return SamPromptFrame(result, index, video.frame(index))


def _hash_inputs(group: list[Prompt], others: list[Prompt], earlier_masks: Mapping[int, np.ndarray]) -> bytes:
    def describe_mark(mark: Point | Box | np.ndarray) -> object:
        return xxhash.xxh3_128_digest(np.packbits(mark).data) if isinstance(mark, np.ndarray) else mark

    prompts = [
        [(prompt.frame, describe_mark(prompt.mark), prompt.include, prompt.uses_sam) for prompt in part]
        for part in (group, others)
    ]
    masks = [(index, describe_mark(mask)) for index, mask in earlier_masks.items()]
    return xxhash.xxh3_128_digest(repr((prompts, masks)).encode())


def _apply_prompts(frame: PromptFrame, group: list[Prompt], others: list[Prompt], estimate: np.ndarray) -> np.ndarray:
    """Compute one object's mask from its prompts `group`, the prompts of `others`, and its propagated `estimate`."""
    points = _filter_marks(group, Point, include=True)
    given_masks = _filter_marks(group, np.ndarray, include=True)
    boxes = _filter_marks(group, Box, include=True)
    other_object_points = _filter_marks(others, Point, include=True)
    excluded_points = _filter_marks(group, Point, include=False)

    mask = np.zeros_like(estimate) if given_masks or boxes else estimate.copy()
    for box in boxes:
        mask |= _fit_box(frame, box, estimate)
    given = np.any([np.zeros_like(mask), *given_masks], axis=0)
    base = mask | given
    for point in points:
        if not (mask[point.y, point.x] or given[point.y, point.x]):
            mask |= _find_mask_at_point(frame, base, point, excluded_points + other_object_points)
    for other_object_mask in _filter_marks(others, np.ndarray, include=True):
        mask &= ~other_object_mask
    _remove_points(frame, mask, other_object_points, points)
    mask |= given
    _remove_points(frame, mask, excluded_points, points)
    for box in _filter_marks(group, Box, include=False):
        mask &= ~box.to_mask(mask.shape)
    for excluded_mask in _filter_marks(group, np.ndarray, include=False):
        mask &= ~excluded_mask
    return mask


def _fit_box(frame: PromptFrame, box: Box, estimate: np.ndarray) -> np.ndarray:
    """Choose between the regions in `box` and the part of `estimate` in it, by which one spans more of the box."""
    masks = [estimate & box.to_mask(estimate.shape), frame.find_mask_in_box(box)]
    return max(masks, key=lambda mask: np.prod(cv2.boundingRect(mask.view(np.uint8))[2:]))


def _find_mask_at_point(frame: PromptFrame, base: np.ndarray, point: Point, excluded: list[Point]) -> np.ndarray:
    """Find what `point` adds to the mask `base`: a whole object if that is separate from it, and otherwise a part."""
    addition = frame.find_object(point, excluded)
    area = int(base.sum())
    if area == 0:
        return addition
    is_adjacent = cv2.dilate(base.view(np.uint8), np.ones((5, 5), np.uint8))[addition].any()
    if not is_adjacent and addition.sum() <= MAX_SEPARATE_FRACTION * (area + addition.sum()):
        return addition
    return frame.find_part(point, ~base, area, excluded)


def _remove_points(frame: PromptFrame, mask: np.ndarray, excluded: list[Point], included: list[Point]) -> None:
    """Clear the part of `mask` at each `excluded` point. A part with an `included` point too is divided."""
    for point in excluded:
        if not mask[point.y, point.x]:
            continue
        area = int(mask.sum())
        part = extract_component(mask, point)
        has_included_point = any(part[kept.y, kept.x] for kept in included)
        region = frame.regions.labels == frame.get_region(point)
        # The center of a component that is mostly one region can only mean the whole component.
        is_whole = (part & region).sum() > MAX_PART_FRACTION * part.sum() and is_central(part, point)
        if has_included_point or (part.sum() > MAX_SEPARATE_FRACTION * area and not is_whole):
            part = frame.find_part(point, mask, area, included)
        y, x = np.ogrid[: mask.shape[0], : mask.shape[1]]
        for kept in included:
            if part[kept.y, kept.x]:
                part &= np.hypot(x - point.x, y - point.y) <= np.hypot(x - kept.x, y - kept.y)
        mask &= ~part


def _filter_marks[Mark](prompts: list[Prompt], kind: type[Mark], include: bool) -> list[Mark]:
    return [prompt.mark for prompt in prompts if isinstance(prompt.mark, kind) and prompt.include == include]
