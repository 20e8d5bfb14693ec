"""Regions whose labels are final at every level, and which later regions may join."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamseg.agglomeration.merge_tree import resolve_ids
from streamseg.agglomeration.rounds import Round
from streamseg.graph.column_schema import ColumnSchema
from streamseg.graph.region_graph import (
    BASE_EDGE_SCHEMA,
    BASE_REGION_SCHEMA,
    EDGE_ENDPOINTS,
    FRAME_SHIFT,
    REGION_ID,
    RegionGraph,
    find_indices,
)


@dataclass(frozen=True)
class PinnedRegions:
    """A table from region IDs to labels. The IDs precede those of all regions that are not pinned."""

    ids: np.ndarray  # int64 (n,), sorted
    labels: np.ndarray  # uint32 (n, n_levels), finest level first

    @classmethod
    def create_empty(cls, level_count: int) -> PinnedRegions:
        return cls(np.empty(0, np.int64), np.empty((0, level_count), np.uint32))

    def extend(self, ids: np.ndarray, labels: np.ndarray) -> PinnedRegions:
        """Return a table with further rows, whose `ids` are larger."""
        return PinnedRegions(np.concatenate([self.ids, ids]), np.concatenate([self.labels, labels], dtype=np.uint32))

    def drop_before(self, frame: int) -> PinnedRegions:
        """Return the table without the regions that begin before `frame`."""
        start = np.searchsorted(self.ids, frame << FRAME_SHIFT)
        return PinnedRegions(self.ids[start:], self.labels[start:])

    def find_labels(self, ids: np.ndarray, level: int = 0) -> np.ndarray:
        """Return the uint32 label at `level` of each of `ids`, or 0 for one that is not pinned."""
        return np.append(self.labels[:, level], np.uint32(0))[find_indices(self.ids, ids)]

    def constrain_rounds(self, rounds: Sequence[Round], level_rounds: np.ndarray) -> list[Round]:
        """Return `rounds` with cannot-link constraints between regions whose labels differ at the end of each round.

        `level_rounds` has the number of the round in which each level after the finest ends.
        """
        levels = np.searchsorted(level_rounds, [each.number for each in rounds], side="right")
        return [
            replace(each, get_groups=partial(self.find_labels, level=level))
            for each, level in zip(rounds, levels, strict=True)
        ]


def apply_merges(graph: RegionGraph, merges: np.ndarray) -> RegionGraph:
    """Return `graph` after the int64 `merges` (child ID, parent ID), whose regions need not be adjacent."""
    regions = graph.regions.copy()
    regions[:, REGION_ID] = resolve_ids(graph.copy_ids(), merges)
    edges = graph.edges.copy()
    endpoints = np.sort(resolve_ids(edges[:, EDGE_ENDPOINTS].ravel(), merges).reshape(-1, 2))
    edges[:, EDGE_ENDPOINTS] = endpoints
    edges = edges[endpoints[:, 0] != endpoints[:, 1]]
    return RegionGraph(
        _combine_rows(regions, regions[:, [REGION_ID]], BASE_REGION_SCHEMA),
        _combine_rows(edges, edges[:, EDGE_ENDPOINTS], BASE_EDGE_SCHEMA),
    )


def _combine_rows(table: np.ndarray, keys: np.ndarray, schema: ColumnSchema) -> np.ndarray:
    """Return one row of `table` for each distinct row of `keys`, in sorted order, by the operators of `schema`."""
    _, first_rows, inverse = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    first_max, first_sum = map(schema.find_first_column, ("max", "sum"))
    combined = table[first_rows]
    combined[:, first_sum:] = 0
    np.maximum.at(combined[:, first_max:first_sum], inverse, table[:, first_max:first_sum])
    np.add.at(combined[:, first_sum:], inverse, table[:, first_sum:])
    return combined
