"""Selections of whole regions, which are evaluated by slices of ids so that no whole lookup is loaded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamseg.result.cut import Cut
from streamseg.result.lookups import LazyLookup, iter_id_slices
from streamseg.tracking.clicks import Box, Point
from streamseg.tracking.prompts import Prompt
from streamseg.tracking.selections import LazyMask, SetOperation, count_votes
lazy from streamseg import Result


class CutRegions(NamedTuple):
    """The finest regions that have one of `ids` in `cut`."""

    cut: Cut
    ids: Sequence[int] | np.ndarray

    def read_flags(self, finest_ids: slice) -> np.ndarray:
        return np.isin(self.cut.read_lookup(finest_ids.start, finest_ids.stop), self.ids)


@dataclass(frozen=True, eq=False)
class RegionSet:
    """The empty set, updated by each of `steps`: an operation and its second operand. A slice of it has uint8 flags."""

    size: int  # the highest finest id, plus 1
    steps: Sequence[tuple[SetOperation, CutRegions | RegionSet]]

    def __getitem__(self, finest_ids: slice) -> np.ndarray:
        return self.read_flags(slice(*finest_ids.indices(self.size))).view(np.uint8)

    def read_flags(self, finest_ids: slice) -> np.ndarray:
        """Return whether each id from `finest_ids.start` up to `finest_ids.stop` is in the set."""
        return self._evaluate_steps(finest_ids, {})

    def _evaluate_steps(self, finest_ids: slice, cache: dict[RegionSet, np.ndarray]) -> np.ndarray:
        # Both sides of `(a | b) - (a & b)` have the steps of `a`, so without `cache` a loop takes exponential time.
        if self not in cache:
            flags = np.zeros(finest_ids.stop - finest_ids.start, bool)
            for operation, operand in self.steps:
                if isinstance(operand, RegionSet):
                    operation(flags, operand._evaluate_steps(finest_ids, cache), out=flags)
                else:
                    operation(flags, operand.read_flags(finest_ids), out=flags)
            cache[self] = flags
        return cache[self]

    def combine(self, other: RegionSet, operation: SetOperation) -> RegionSet:
        # The operand with fewer steps is the nested one, so a long chain of operations does not recurse deeply.
        if len(other.steps) > len(self.steps):
            return other.combine(self, np.less if operation is np.greater else operation)
        return RegionSet(self.size, [*self.steps, (operation, other)])


class RegionUnion(LazyMask):
    """The mask of a set of finest `regions`."""

    def __init__(self, result: Result, regions: RegionSet) -> None:
        super().__init__(result)
        self.regions = regions
        self.cut = Cut(result.store, 1, LazyLookup(regions, np.array([0, 1], np.uint8)), None)

    @cached_property
    def region_flags(self) -> np.ndarray:
        return np.concatenate([self.regions.read_flags(ids) for ids in iter_id_slices(self.regions.size)])

    def iter_frames(self, start: int, stop: int) -> Iterator[np.ndarray]:
        return (self.cut[index].view(bool) for index in range(start, stop))

    def combine(self, other: LazyMask, operation: SetOperation) -> LazyMask:
        if isinstance(other, RegionUnion):
            return RegionUnion(self.result, self.regions.combine(other.regions, operation))
        return super().combine(other, operation)


def select_regions(result: Result, prompts: Sequence[Prompt], cut: Cut, listed: Sequence[CutRegions]) -> RegionUnion:
    """Return the union of the `listed` regions, updated by `prompts`.

    A prompt includes or excludes the region of `cut` at a point, or those mostly in a box or a mask on its frame.
    """
    steps: list[tuple[SetOperation, CutRegions]] = [(np.logical_or, regions) for regions in listed]
    for prompt in sorted(prompts, key=lambda prompt: not prompt.include):
        labels = cut[prompt.frame]
        mark = prompt.mark
        if isinstance(mark, Point):
            ids = np.atleast_1d(labels[mark.y, mark.x])
        else:
            mask = mark.to_mask(labels.shape) if isinstance(mark, Box) else mark
            first, votes = count_votes(labels, mask)
            ids = first + np.flatnonzero(votes > 0)
        steps.append((np.logical_or if prompt.include else np.greater, CutRegions(cut, ids)))
    return RegionUnion(result, RegionSet(result.region_counts[0] + 1, steps))
