"""The lazy masks of `Result.select`: a prompted object, and set operations on masks."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from streamseg.errors import InputError
from streamseg.tracking.prompts import KeyFrameBuilder, Prompt
from streamseg.tracking.propagation.propagator import KeyFrame, Propagator
lazy from streamseg import Result
lazy from streamseg.video import Video

type SetOperation = Callable[..., np.ndarray]  # `np.logical_or`, `np.logical_and` or `np.greater` (the difference)


class LazyMask(ABC):
    """A boolean volume (t, y, x) of a result's shape, computed frame by frame."""

    def __init__(self, result: Result) -> None:
        self.result = result

    @abstractmethod
    def iter_frames(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """Yield the boolean images (y, x) of the frames from `start` up to `stop`."""

    @cached_property
    def region_flags(self) -> np.ndarray:
        """Flag each finest id that has most of its voxels in the mask. This reads every frame."""
        finest = self.result.cut(0)
        balance = np.zeros(self.result.region_counts[0] + 1, np.int64)
        for index, mask in enumerate(self.iter_frames(0, self.result.shape[0])):
            first, votes = count_votes(finest[index], mask)
            balance[first : first + len(votes)] += votes
        return balance > 0

    def combine(self, other: LazyMask, operation: SetOperation) -> LazyMask:
        """Apply `operation` to this mask and `other`."""
        return _Combination(self, other, operation)


class PropagatedMask(LazyMask):
    """A mask propagated from key frames. Threads share one propagator, and a copy in another process makes its own."""

    def __init__(self, result: Result, key_frames: Sequence[KeyFrame], video: Video | None) -> None:
        super().__init__(result)
        self._arguments = (result, key_frames, video)
        self._propagator = Propagator(result, key_frames, video)
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def iter_frames(self, start: int, stop: int) -> Iterator[np.ndarray]:
        frames = self._propagator.iter_labels(start, stop)
        for _ in range(start, stop):
            with self._lock:
                labels = next(frames)
            yield labels > 0


class _Combination(LazyMask):
    def __init__(self, first: LazyMask, second: LazyMask, operation: SetOperation) -> None:
        super().__init__(first.result)
        self._operands = (first, second)
        self._operation = operation

    def iter_frames(self, start: int, stop: int) -> Iterator[np.ndarray]:
        return map(self._operation, *(operand.iter_frames(start, stop) for operand in self._operands), strict=True)


def select_object(result: Result, prompts: Sequence[Prompt]) -> LazyMask:
    """Select the one object that `prompts` mark, with the video's pixels if it can still be opened."""
    video = None
    with suppress(InputError):
        video = result.load_video()
    key_frames = KeyFrameBuilder(result, video).build_key_frames(prompts, {prompts[0].object_id: "the selection"})
    return PropagatedMask(result, key_frames, video)


def count_votes(labels: np.ndarray, mask: np.ndarray) -> tuple[int, np.ndarray]:
    """Return the smallest of `labels`, and for each id from it on, its pixels in `mask` minus those outside."""
    first = int(labels.min())
    return first, np.bincount((labels - first).ravel(), np.where(mask, 1.0, -1.0).ravel()).astype(np.int64)
