"""The objects that a prompts file describes, and the computation of their labels on any frame.

The labels have three layers: the stored objects, the prompted objects, and the corrections. Relabelings apply to the
first two.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np
import xxhash

from streamseg.tracking.propagation.propagator import MAX_READ_AHEAD, KeyFrame, Propagator
lazy from streamseg import Objects


class Relabeling(NamedTuple):
    """A merge, a split or a deletion: from frame index `start` on, the pixels of `object_id` become `new_id`."""

    object_id: int
    new_id: int
    start: int


class Correction(NamedTuple):
    """Key frames of one object, whose propagation replaces its mask on the frame indices of `span`."""

    object_id: int
    span: range
    key_frames: list[KeyFrame]


@dataclass(frozen=True, eq=False)
class Annotation:
    """The resolved entries of a prompts file."""

    stored: Objects | None
    key_frames: Sequence[KeyFrame] = ()
    relabelings: Sequence[Relabeling] = ()
    corrections: Sequence[Correction] = ()
    names: Mapping[int, str] = field(default_factory=dict)  # only those that the entries give

    def resolve_names(self, stored_names: Mapping[int, str]) -> dict[int, str]:
        """Return the names by id. An object that is split from another one inherits its name, unless it has its own."""
        names = {**stored_names, **self.names}
        for object_id, new_id, _ in self.relabelings:
            if new_id and object_id in names:
                names.setdefault(new_id, names[object_id])
        return names

    def list_key_indices(self) -> list[int]:
        """Return the sorted indices of the frames that have a prompt."""
        return sorted({key.frame for key in self._list_key_frames()})

    def compute_digest(self) -> str:
        """Return a digest of everything but the stored objects."""
        spans = [correction.span for correction in self.corrections]
        digest = xxhash.xxh3_128(repr((self.names, self.relabelings, spans)).encode())
        for key in self._list_key_frames():
            for array in (np.array([key.frame]), key.labels, np.asarray(key.object_ids)):
                digest.update(array.tobytes())
        return digest.hexdigest()

    def _list_key_frames(self) -> list[KeyFrame]:
        return [*self.key_frames, *(key for correction in self.corrections for key in correction.key_frames)]


def compose_relabelings(relabelings: Sequence[Relabeling], index: int) -> dict[int, int]:
    """Return the final id on frame `index` of each id that `relabelings` change there."""
    final_ids: dict[int, int] = {}
    for object_id, new_id, start in reversed(relabelings):
        if start <= index:
            final_ids[object_id] = final_ids.get(new_id, new_id)
    return final_ids


def merge_spans(spans: Iterable[range], max_gap: int = 0) -> list[range]:
    """Sort `spans` of frame indices, and join those that have at most `max_gap` frames between them."""
    merged: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        if merged and span.start <= merged[-1].stop + max_gap:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, span.stop))
        else:
            merged.append(span)
    return merged


class Compositor:
    """The labels of `annotation`. Only an annotation without key frames may lack a `propagator`. Not thread-safe."""

    def __init__(self, propagator: Propagator | None, annotation: Annotation) -> None:
        self._propagator = propagator
        self._annotation = annotation
        self._stored_cut = annotation.stored.cut() if annotation.stored else None
        self._correction_propagators: dict[int, Propagator] = {}  # by position in `annotation.corrections`
        if propagator:
            propagator.set_key_frames(annotation.key_frames)

    def iter_labels(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """Yield the uint32 labels (y, x) of the frames from `start` up to `stop`."""
        for index in range(start, stop):
            yield self.compute_labels(index, read_ahead=min(stop - index - 1, MAX_READ_AHEAD))
            if self._propagator:
                self._propagator.frames.discard_frame(index - 1)

    def compute_labels(self, index: int, read_ahead: int = 0) -> np.ndarray:
        """Compute the uint32 labels (y, x) of frame `index`. Decoding prefetches up to `read_ahead` frames."""
        final_ids = compose_relabelings(self._annotation.relabelings, index)
        # Each layer is relabeled first, so that a deleted object does not hide the stored objects under it.
        labels = reduce(
            _overlay_labels, (_relabel_ids(layer, final_ids) for layer in self._iter_layers(index, read_ahead))
        )
        self._correction_propagators = {
            position: self._correction_propagators.get(position) or self._make_propagator(correction.key_frames)
            for position, correction in enumerate(self._annotation.corrections)
            if index in correction.span
        }
        for position, propagator in self._correction_propagators.items():
            object_id = self._annotation.corrections[position].object_id
            labels = _overlay_labels(labels * (labels != object_id), propagator.compute_labels(index, read_ahead))
        return labels

    def _iter_layers(self, index: int, read_ahead: int) -> Iterator[np.ndarray]:
        if self._stored_cut is not None:
            yield self._stored_cut[index]
        if self._stored_cut is None or self._annotation.key_frames:
            assert self._propagator is not None
            yield self._propagator.compute_labels(index, read_ahead)

    def _make_propagator(self, key_frames: Sequence[KeyFrame]) -> Propagator:
        assert self._propagator is not None
        frames = self._propagator.frames
        return Propagator(frames.result, key_frames, frames.video, frames)


def _relabel_ids(labels: np.ndarray, final_ids: Mapping[int, int]) -> np.ndarray:
    if not final_ids:
        return labels
    lookup = np.arange(max(int(labels.max()), *final_ids) + 1, dtype=np.uint32)
    lookup[list(final_ids)] = list(final_ids.values())
    return lookup.take(labels)


def _overlay_labels(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    return np.where(upper > 0, upper, lower)
