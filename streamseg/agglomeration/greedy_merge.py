"""One round of greedy merging, restricted to the merges that a run on the whole video would also make.

The cost is reducible: a merge never lowers the cost of merging a third region. So a merge that is the cheapest for both
its regions is correct regardless of the rest of the graph (Lu, Zlateski and Seung, 2021).
"""

from typing import NamedTuple

import numpy as np

from streamseg.agglomeration.priority_queue import NONE, make_queue, pop_item, push_item, remove_item
from streamseg.compute.jit import inline, kernel
from streamseg.graph.region_graph import (
    BASE_EDGE_SCHEMA,
    BASE_REGION_SCHEMA,
    EDGE_CONTACT,
    EDGE_KEY,
    EDGE_SCORE,
    EDGE_SEPARATION,
    FRAME_SHIFT,
    REGION_ID,
    REGION_LAST_FRAME,
    REGION_ROUND,
    REGION_SIZE,
    SCORE_UNIT,
    count_contact_frames,
    count_shared_frames,
)

# A region's state in a round. An inactive region is in another round; a frozen one depends on an adjacent volume.
INACTIVE, FROZEN, ACTIVE = range(3)

# An edge's priority is cost × COST_UNIT << KEY_BITS | key.
COST_UNIT = 1 << 19
KEY_BITS = 43
_HASH_MULTIPLIERS = (np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB))

# The columns of a merge table: the region ID that is removed, the smaller ID that remains, the round and the priority.
MERGE_CHILD, MERGE_PARENT, MERGE_ROUND, MERGE_PRIORITY = range(4)

MERGED = 1 << 14  # the REGION_ROUND of a row that has been merged into another
UNLIMITED = 1 << 60
_SEPARATION_MARGIN = 1  # frames
_DEFERRED = -(1 << 36)  # an EDGE_SEPARATION that stays negative when parallel edges are added to it

# The index of the first "max" column and of the first "sum" column.
_REGION_OPERATORS = tuple(map(BASE_REGION_SCHEMA.find_first_column, ("max", "sum")))
_EDGE_OPERATORS = tuple(map(BASE_EDGE_SCHEMA.find_first_column, ("max", "sum")))


class MergeCriterion(NamedTuple):
    """The merge limits.

    An edge's size factor is min(smaller size / full_size, 1) ** size_exponent. Its cost is its mean score, with either
    the score or the score's odds multiplied by that factor.
    """

    cost_threshold: float  # merging stops at this cost, in [0, 1]
    full_size: float  # in voxels
    size_exponent: float = 5 / 16  # a multiple of 1/16 below 1
    max_duration: int = UNLIMITED  # of a merged region, in frames
    max_size: int = UNLIMITED  # of a merged region, in voxels
    scale_odds: bool = False  # a confident boundary then stays expensive, however small its regions are
    max_separation_growth: float = np.inf  # see `_must_defer`


class _EdgeIndex(NamedTuple):
    """A chained hash table from unordered endpoints to an edge."""

    endpoints: np.ndarray  # int32 (n_edges, 2)
    buckets: np.ndarray  # int32 (a power of two,): the first edge in each bucket
    links: np.ndarray  # int32 (n_edges,): the next edge in the same bucket


@inline
def compute_edge_key(a: int, b: int) -> np.int64:
    """Hash two region IDs to a tie-breaking key, so that equal costs form no long chains of frozen regions."""
    key = np.uint64(0)
    for region_id in (min(a, b), max(a, b)):
        key += np.uint64(region_id)
        for multiplier in _HASH_MULTIPLIERS:
            key = (key ^ (key >> np.uint64(31))) * multiplier
    return np.int64(key >> np.uint64(64 - KEY_BITS))


@kernel
def compute_edge_keys(first_ids: np.ndarray, second_ids: np.ndarray) -> np.ndarray:
    """Apply `compute_edge_key` to two arrays (n_edges,) of region IDs, and return int64 (n_edges,)."""
    keys = np.empty(len(first_ids), np.int64)
    for edge in range(len(keys)):
        keys[edge] = compute_edge_key(first_ids[edge], second_ids[edge])
    return keys


def get_merge_costs(merges: np.ndarray) -> np.ndarray:
    """Return each merge's cost, in [0, 1]. A round makes a merge if its `cost_threshold` is strictly greater."""
    return (merges[:, MERGE_PRIORITY] >> KEY_BITS) / COST_UNIT


@inline
def _compute_size_factor(size: int, criterion: MergeCriterion) -> float:
    """Raise the relative size to `size_exponent` by square roots, which unlike `pow` round alike on all platforms."""
    factor = 1.0
    root = min(size / criterion.full_size, 1.0)
    bits = int(criterion.size_exponent * 16) & 15
    while bits:
        root = np.sqrt(root)
        factor = factor * root if bits & 8 else factor
        bits = (2 * bits) & 15
    return factor


@inline
def _compute_priority(edges: np.ndarray, edge: int, size_factor: float, criterion: MergeCriterion) -> int:
    score = edges[edge, EDGE_SCORE] / edges[edge, EDGE_CONTACT]
    cost = score * size_factor * (COST_UNIT / SCORE_UNIT)
    if criterion.scale_odds:
        cost /= 1 - score * (1 - size_factor) / SCORE_UNIT
    return np.int64(cost) << KEY_BITS | edges[edge, EDGE_KEY]


@inline
def _must_defer(regions: np.ndarray, edges: np.ndarray, edge: int, a: int, b: int, criterion: MergeCriterion) -> bool:
    """Return whether the regions `a` and `b` are apart for most of their shared frames, and so must not merge yet.

    Two objects that touch once both flow into the region in which they touch, and would be chained through it. The
    separation that the classifier has seen is discounted, `max_separation_growth` times.
    """
    contact_frames = count_contact_frames(edges, edge)
    excess = count_shared_frames(regions, a, b) - 2 * contact_frames - _SEPARATION_MARGIN
    scored_separation = edges[edge, EDGE_SEPARATION]
    growth = criterion.max_separation_growth
    return scored_separation < 0 or (growth < np.inf and excess > growth * scored_separation)


@inline
def _compute_bucket(index: _EdgeIndex, a: int, b: int) -> int:
    return ((min(a, b) * 0x9E3779B1 + max(a, b)) * 0x2545F491 >> 20) & (len(index.buckets) - 1)


@inline
def _find_edge(index: _EdgeIndex, a: int, b: int) -> int:
    edge = index.buckets[_compute_bucket(index, a, b)]
    while edge != NONE:
        first, second = index.endpoints[edge, 0], index.endpoints[edge, 1]
        if min(first, second) == min(a, b) and max(first, second) == max(a, b):
            break
        edge = index.links[edge]
    return edge


@inline
def _insert_edge(index: _EdgeIndex, edge: int) -> None:
    bucket = _compute_bucket(index, index.endpoints[edge, 0], index.endpoints[edge, 1])
    index.links[edge] = index.buckets[bucket]
    index.buckets[bucket] = edge


@inline
def _remove_edge(index: _EdgeIndex, edge: int) -> None:
    bucket = _compute_bucket(index, index.endpoints[edge, 0], index.endpoints[edge, 1])
    previous = index.buckets[bucket]
    if previous == edge:
        index.buckets[bucket] = index.links[edge]
    else:
        while index.links[previous] != edge:
            previous = index.links[previous]
        index.links[previous] = index.links[edge]


@inline
def _merge_rows(table: np.ndarray, source: int, target: int, operators: tuple[int, int]) -> None:
    first_max, first_sum = operators
    for column in range(first_max, first_sum):
        table[target, column] = max(table[target, column], table[source, column])
    for column in range(first_sum, table.shape[1]):
        table[target, np.uint64(column)] += table[source, np.uint64(column)]


@kernel
def run_greedy_merge(
    regions: np.ndarray,
    edges: np.ndarray,
    endpoints: np.ndarray,
    states: np.ndarray,
    groups: np.ndarray,
    criterion: MergeCriterion,
) -> np.ndarray:
    """Contract edges in order of priority while `criterion` allows it. All arrays are modified in place.

    An edge with one frozen endpoint freezes the other. Regions that stay active advance to the next round.

    Parameters
    ----------
    regions, edges : int64 tables
        See `graph.region_graph`.
    endpoints : int32 (n_edges, 2)
        Row indices in `regions`. Edges with negative entries are ignored, and removed edges are set to NONE.
    states : uint8 (n_regions,)
        INACTIVE, FROZEN or ACTIVE.
    groups : uint32 (n_regions,)
        Cannot-link constraints: regions with different nonzero values never merge. A merged region keeps the value.
        Such a region stands for a larger one outside the graph, so its size does not lower any cost.
    criterion : MergeCriterion

    Returns
    -------
    int64 (n_merges, 4)
        The merge table. The caller fills in MERGE_ROUND.
    """
    size_factors = np.zeros(len(regions))
    for region in range(len(regions)):
        if states[region] != INACTIVE:
            size_factor = _compute_size_factor(regions[region, REGION_SIZE], criterion)
            size_factors[region] = 1.0 if groups[region] else size_factor
    # Each region's adjacency list is a linked list of half-edges, numbered 2 × edge + side.
    heads = np.full(len(regions), NONE, np.int32)
    links = np.empty(2 * len(edges), np.int32)
    degrees = np.zeros(len(regions), np.int32)
    buckets = np.full(2 << int(np.log2(len(edges) + 1)), NONE, np.int32)
    index = _EdgeIndex(endpoints, buckets, np.empty(len(edges), np.int32))
    queue = make_queue(len(edges), round(criterion.cost_threshold * COST_UNIT) << KEY_BITS)
    for edge in range(len(edges)):
        a, b = endpoints[edge, 0], endpoints[edge, 1]
        if a < 0 or max(states[a], states[b]) != ACTIVE:
            continue
        _insert_edge(index, edge)
        links[2 * edge], links[2 * edge + 1] = heads[a], heads[b]
        heads[a], heads[b] = 2 * edge, 2 * edge + 1
        degrees[a] += 1
        degrees[b] += 1
        if min(states[a], states[b]) != INACTIVE:
            push_item(queue, edge, _compute_priority(edges, edge, min(size_factors[a], size_factors[b]), criterion))

    merges = np.empty((len(regions), 4), np.int64)
    n_merges = 0
    while True:
        edge, queued_priority = pop_item(queue)
        if edge == NONE:
            break
        target, source = endpoints[edge, 0], endpoints[edge, 1]
        parent_id = min(regions[target, REGION_ID], regions[source, REGION_ID])
        child_id = max(regions[target, REGION_ID], regions[source, REGION_ID])
        last_frame = max(regions[target, REGION_LAST_FRAME], regions[source, REGION_LAST_FRAME])
        size = regions[target, REGION_SIZE] + regions[source, REGION_SIZE]
        if last_frame - (parent_id >> FRAME_SHIFT) + 1 > criterion.max_duration or size > criterion.max_size:
            continue
        if groups[target] != groups[source] and min(groups[target], groups[source]) > 0:
            continue
        priority = _compute_priority(edges, edge, min(size_factors[target], size_factors[source]), criterion)
        if priority > queued_priority:  # an endpoint has grown since the edge was queued
            push_item(queue, edge, priority)
            continue
        if min(states[target], states[source]) == FROZEN:
            states[target] = states[source] = FROZEN
            continue
        if _must_defer(regions, edges, edge, target, source, criterion):
            edges[edge, EDGE_SEPARATION] = _DEFERRED  # it outlasts merges, so no cost falls, as stitching requires
            continue

        merges[n_merges, MERGE_CHILD], merges[n_merges, MERGE_PARENT] = child_id, parent_id
        merges[n_merges, MERGE_PRIORITY] = priority
        n_merges += 1
        if degrees[target] < degrees[source]:  # move the shorter adjacency list, since a background's is very long
            target, source = source, target
        _merge_rows(regions, source, target, _REGION_OPERATORS)
        regions[target, REGION_ID] = parent_id
        groups[target] = max(groups[target], groups[source])
        regions[source, REGION_ROUND] = MERGED
        states[source] = INACTIVE
        size_factors[target] = 1.0 if groups[target] else _compute_size_factor(size, criterion)
        next_half_edge = heads[source]
        while next_half_edge != NONE:
            half_edge, next_half_edge = next_half_edge, links[next_half_edge]
            moved, side = half_edge >> 1, half_edge & 1
            neighbor = endpoints[moved, 1 - side]
            if neighbor == NONE:
                continue
            _remove_edge(index, moved)
            parallel = _find_edge(index, target, neighbor)
            if parallel == NONE and neighbor != target:
                endpoints[moved, side] = target
                _insert_edge(index, moved)
                links[half_edge] = heads[target]
                heads[target] = half_edge
                degrees[target] += 1
                continue
            endpoints[moved, 0] = endpoints[moved, 1] = NONE
            remove_item(queue, moved)
            if parallel != NONE:
                _merge_rows(edges, moved, parallel, _EDGE_OPERATORS)
                if states[neighbor] != INACTIVE:
                    size_factor = min(size_factors[target], size_factors[neighbor])
                    push_item(queue, parallel, _compute_priority(edges, parallel, size_factor, criterion))
    for region in range(len(regions)):
        if states[region] == ACTIVE:
            regions[region, REGION_ROUND] += 1
    return merges[:n_merges]
