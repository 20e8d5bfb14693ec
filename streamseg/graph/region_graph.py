"""The region adjacency graph: an int64 table of regions and an int64 table of edges.

The columns defined here are common to all methods. `features.schema` appends those of the hierarchical method.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamseg.compute.jit import inline, kernel
from streamseg.graph.column_schema import ColumnSchema

BASE_REGION_SCHEMA = ColumnSchema()
# first_frame << FRAME_SHIFT | superpixel label. IDs do not depend on the volume, and sort by first appearance.
REGION_ID = BASE_REGION_SCHEMA.add_column("id", "min")
REGION_ROUND = BASE_REGION_SCHEMA.add_column("round", "max")  # the next round that the region takes part in
REGION_LAST_FRAME = BASE_REGION_SCHEMA.add_column("last_frame", "max")
REGION_EXIT = BASE_REGION_SCHEMA.add_column("exit", "max")  # optional: packed (frame, x, y) of the last centroid
REGION_ENTRY = BASE_REGION_SCHEMA.add_column("entry", "max")  # the same for the first, negated to take the minimum
REGION_SIZE = BASE_REGION_SCHEMA.add_column("size")  # in voxels
N_BASE_REGION_COLUMNS = len(BASE_REGION_SCHEMA)

BASE_EDGE_SCHEMA = ColumnSchema()
EDGE_A = BASE_EDGE_SCHEMA.add_column("a", "keep")  # the region IDs of the endpoints
EDGE_B = BASE_EDGE_SCHEMA.add_column("b", "keep")
EDGE_ROUND = BASE_EDGE_SCHEMA.add_column("round", "keep")  # the last round that scored the edge, or -1
EDGE_KEY = BASE_EDGE_SCHEMA.add_column("key", "max")  # breaks ties between equal costs
EDGE_LAST_FRAME = BASE_EDGE_SCHEMA.add_column("last_frame", "max")  # of the contact
EDGE_FIRST_FRAME = BASE_EDGE_SCHEMA.add_column("first_frame", "max")  # negated, to take the minimum
EDGE_CONTACT = BASE_EDGE_SCHEMA.add_column("contact")  # the contact area, which weights the score
EDGE_SCORE = BASE_EDGE_SCHEMA.add_column("score")  # contact × (1 − p_same) × SCORE_UNIT
# The endpoints' shared frames without contact when the edge was scored. It is negative once a merge is deferred.
EDGE_SEPARATION = BASE_EDGE_SCHEMA.add_column("separation")
N_BASE_EDGE_COLUMNS = len(BASE_EDGE_SCHEMA)
EDGE_ENDPOINTS = slice(EDGE_A, EDGE_B + 1)

SCORE_UNIT = 1 << 12
MIN_SCORE = 1
FRAME_SHIFT = 32
NO_IDS = np.empty(0, np.int64)


@dataclass
class RegionGraph:
    """A table of regions sorted by ID, and a table of edges, whose endpoints may belong to another volume."""

    regions: np.ndarray
    edges: np.ndarray

    @classmethod
    def concatenate(cls, graphs: Sequence[RegionGraph]) -> RegionGraph:
        """Concatenate the graphs of consecutive frame ranges."""
        return cls(np.concatenate([each.regions for each in graphs]), np.concatenate([each.edges for each in graphs]))

    def copy_ids(self) -> np.ndarray:
        """Return a contiguous copy of the region IDs."""
        return self.regions[:, REGION_ID].copy()

    def find_endpoints(self) -> np.ndarray:
        """Return the int32 (n_edges, 2) region rows of each edge, with -1 for a region that is not in the graph."""
        return find_indices(self.copy_ids(), self.edges[:, EDGE_ENDPOINTS].ravel()).reshape(-1, 2)


def make_regions(frame: int, count: int, n_columns: int) -> np.ndarray:
    """Return an int64 (count, n_columns) region table for the superpixels of `frame`, with all sums zero."""
    regions = np.zeros((count, n_columns), np.int64)
    regions[:, REGION_ID] = (frame << FRAME_SHIFT) + np.arange(count)
    regions[:, REGION_LAST_FRAME] = frame
    return regions


def make_edges(first_ids: np.ndarray, second_ids: np.ndarray, n_columns: int) -> np.ndarray:
    """Return an int64 (n_edges, n_columns) table of unscored edges, with all sums zero."""
    edges = np.zeros((len(first_ids), n_columns), np.int64)
    edges[:, EDGE_A], edges[:, EDGE_B] = first_ids, second_ids
    edges[:, EDGE_ROUND] = -1
    return edges


def find_edges(endpoints: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the row of `endpoints` (n_edges, 2) that equals each of the unordered `pairs` (n_pairs, 2), or -1."""
    keys, queries = (rows.min(axis=1).astype(np.int64) << 32 | rows.max(axis=1) for rows in (endpoints, pairs))
    return find_indices(keys, queries)


@inline
def count_shared_frames(regions: np.ndarray, a: int, b: int) -> int:
    """Return the length of the intersection of two rows' frame ranges. It is negative if there is a gap."""
    first = max(regions[a, REGION_ID], regions[b, REGION_ID]) >> FRAME_SHIFT
    return min(regions[a, REGION_LAST_FRAME], regions[b, REGION_LAST_FRAME]) - first + 1


@inline
def count_contact_frames(edges: np.ndarray, edge: int) -> int:
    """Return the length of the frame range from an edge's first contact to its last, or 0 if it has none."""
    return max(edges[edge, EDGE_LAST_FRAME] + edges[edge, EDGE_FIRST_FRAME] + 1, 0)


@kernel
def find_indices(keys: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the int32 index in the int64 `keys` of each of the `queries`, or -1.

    A hash table is several times as fast as a binary search.
    """
    slots = np.full(4 << int(np.log2(len(keys) + 1)), -1, np.int32)
    for index in range(len(keys)):
        slots[find_slot(keys[index], keys, slots)] = index
    indices = np.empty(len(queries), np.int32)
    for query in range(len(queries)):
        indices[query] = slots[find_slot(queries[query], keys, slots)]
    return indices


@inline
def find_slot(key: int, keys: np.ndarray, slots: np.ndarray) -> int:
    """Return the slot of `key`, or the free slot to insert it, in an open-addressing table of indices into `keys`."""
    slot = ((key + (key >> FRAME_SHIFT) * 40503) * 0x9E3779B1 >> 12) & (len(slots) - 1)
    while slots[slot] >= 0 and keys[slots[slot]] != key:
        slot = (slot + 1) & (len(slots) - 1)
    return slot
