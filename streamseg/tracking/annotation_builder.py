"""Resolve the entries of a prompts file to an `Annotation`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamseg.errors import InputError
from streamseg.tracking.annotation import (
    Annotation,
    Compositor,
    Correction,
    Relabeling,
    compose_relabelings,
    merge_spans,
)
from streamseg.tracking.prompt_file import parse_prompt_entries
from streamseg.tracking.prompts import KeyFrameBuilder, Prompt, find_neighbors, group_prompts, make_key_frames
from streamseg.tracking.propagation.propagator import Propagator
from streamseg.tracking.shots import find_shot_span
lazy from streamseg import Objects, Result
lazy from streamseg.video import Video

CORRECTION_RADIUS = 12  # frames


class AnnotationBuilder:
    """A resolver of entries, which caches its work for the next, similar list. Not thread-safe.

    Parameters
    ----------
    source : Result or Objects
        What the entries apply to.
    stored : Objects or None
        `source`, if it holds objects.
    result : Result or None
        The segmentation of `source`. Without it, entries may only rename and relabel.
    video : Video or None
    """

    def __init__(
        self, source: Result | Objects, stored: Objects | None, result: Result | None, video: Video | None
    ) -> None:
        self._source = source
        self._stored = stored
        self._key_frame_builder = KeyFrameBuilder(result, video) if result else None
        self._propagator = self.make_propagator()

    def make_propagator(self) -> Propagator | None:
        """Return a propagator for a `Compositor` on this thread, which shares the builder's cache of frames."""
        if self._key_frame_builder is None:
            return None
        frames = self._key_frame_builder.frames
        return Propagator(frames.result, [], frames.video, frames)

    def build_annotation(self, entries: Sequence[Mapping[str, Any]]) -> Annotation:
        """Resolve the `entries` of `load_prompt_entries`."""
        steps, names = parse_prompt_entries(self._source, self._stored, entries)
        relabelings = [step for step in steps if isinstance(step, Relabeling)]
        annotation = Annotation(self._stored, relabelings=relabelings, names=names)
        if len(relabelings) == len(steps):
            return annotation
        if self._key_frame_builder is None:
            raise InputError(
                f"points, boxes and masks need the segmentation that {self._source.store.name} was tracked from, "
                "which has moved or was temporary; track the objects again from a stored result"
            )
        prompts, corrective_prompts = _separate_corrections(steps, self._stored.max_id if self._stored else 0)
        annotation = replace(annotation, key_frames=self._key_frame_builder.build_key_frames(prompts, names))
        corrections = self._build_corrections(self._key_frame_builder, annotation, corrective_prompts)
        return replace(annotation, corrections=list(corrections))

    def _build_corrections(
        self, builder: KeyFrameBuilder, annotation: Annotation, prompts: list[Prompt]
    ) -> Iterator[Correction]:
        compositor = Compositor(self._propagator, annotation)
        result = builder.frames.result
        # A correction never crosses a frame at which its object is relabeled, so each interval is independent.
        intervals: dict[tuple[int, range], tuple[dict[int, np.ndarray], dict[int, range]]] = {}
        for (object_id, index), group in group_prompts(prompts).items():
            interval = _find_interval(annotation.relabelings, object_id, index, result.shape[0])
            masks, spans = intervals.setdefault((object_id, interval), ({}, {}))
            if any(index in span for span in spans.values()):
                earlier_masks = {other: masks[other] for other in find_neighbors(list(masks), index)}
            else:
                earlier_masks = {index: compositor.compute_labels(index) == object_id}
            masks[index] = builder.compute_mask(group, [], earlier_masks)
            start = max(index - CORRECTION_RADIUS, interval.start)
            spans[index] = find_shot_span(result, index, start, min(index + CORRECTION_RADIUS + 1, interval.stop))
        for (object_id, _), (masks, spans) in intervals.items():
            for span in merge_spans(spans.values()):
                key_masks = {index: mask for index, mask in masks.items() if index in span}
                yield Correction(object_id, span, make_key_frames(object_id, key_masks))


def _separate_corrections(steps: list[Prompt | Relabeling], max_stored_id: int) -> tuple[list[Prompt], list[Prompt]]:
    """Split the prompts of `steps` into those that define objects, and those that correct stored or relabeled ones.

    The latter get the ids that later relabelings give their objects.
    """
    relabelings = [step for step in steps if isinstance(step, Relabeling)]
    prompts = []
    corrective_prompts = []
    earlier_count = 0
    for step in steps:
        if isinstance(step, Relabeling):
            earlier_count += 1
        elif step.object_id > max_stored_id and not any(
            step.object_id == new_id or (step.object_id == object_id and start <= step.frame)
            for object_id, new_id, start in relabelings[:earlier_count]
        ):
            prompts.append(step)
        elif final_id := compose_relabelings(relabelings[earlier_count:], step.frame).get(
            step.object_id, step.object_id
        ):
            corrective_prompts.append(replace(step, object_id=final_id))
    return prompts, corrective_prompts


def _find_interval(relabelings: Sequence[Relabeling], object_id: int, index: int, frame_count: int) -> range:
    """Return the frame indices around `index` within which no relabeling from or to `object_id` starts."""
    starts = [each.start for each in relabelings if object_id in (each.object_id, each.new_id)]
    first = max((start for start in starts if start <= index), default=0)
    return range(first, min((start for start in starts if start > index), default=frame_count))
