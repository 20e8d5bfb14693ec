"""Rounds of edge scoring and merging on a subgraph, limited by its chunk boundaries.

A volume, a stitch of volumes and the whole video all call `agglomerate`. They differ only in their chunk boundaries.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamseg.agglomeration.greedy_merge import (
    ACTIVE,
    FROZEN,
    INACTIVE,
    MERGE_ROUND,
    MERGED,
    MergeCriterion,
    compute_edge_key,
    run_greedy_merge,
)
from streamseg.agglomeration.priority_queue import NONE
from streamseg.compute.jit import kernel
from streamseg.graph.region_graph import (
    EDGE_A,
    EDGE_B,
    EDGE_CONTACT,
    EDGE_FIRST_FRAME,
    EDGE_KEY,
    EDGE_LAST_FRAME,
    EDGE_ROUND,
    EDGE_SCORE,
    EDGE_SEPARATION,
    MIN_SCORE,
    N_BASE_EDGE_COLUMNS,
    N_BASE_REGION_COLUMNS,
    NO_IDS,
    REGION_ID,
    REGION_ROUND,
    SCORE_UNIT,
    RegionGraph,
    count_contact_frames,
    count_shared_frames,
    find_edges,
    find_indices,
    make_edges,
)

_NO_FRAME = -(1 << 40)  # the identity of the maximum, for a frame or a negated frame
_EDGE_BATCH_SIZE = 1024  # a batch's features fit in the CPU cache
_DANGLING = NONE - 1  # replaces both endpoints of an edge to a region outside the graph

# Batches of the edges to score: (edge rows, endpoints (n, 2) as region rows).
EdgeBatches = Iterator[tuple[np.ndarray, np.ndarray]]
# Takes the region table and the batches, and yields 1 − p_same for the edges of each batch.
Scorer = Callable[[np.ndarray, EdgeBatches], Iterator[np.ndarray]]
# Takes a graph of whole shots, and returns distinct pairs (n, 2) of region rows to score even if not adjacent.
CandidateFinder = Callable[[RegionGraph], np.ndarray]


@dataclass(frozen=True)
class Round:
    """One round of agglomeration: a function that scores edges, and a criterion for merging them."""

    number: int
    score: Scorer
    criterion: MergeCriterion
    needs_whole_shots: bool = False  # required if there are candidate finders, or a score depends on other edges
    candidate_finders: Sequence[CandidateFinder] = ()
    get_groups: Callable[[np.ndarray], np.ndarray] | None = None  # from region IDs to `run_greedy_merge`'s `groups`

    def with_cost_threshold(self, cost_threshold: float) -> Round:
        """Return a copy that stops merging at `cost_threshold`."""
        return replace(self, criterion=self.criterion._replace(cost_threshold=float(cost_threshold)))


class RoundResult(NamedTuple):
    """The output of one round."""

    merges: np.ndarray  # int64 (n_merges, 4): the merge table of `greedy_merge`
    scored_edges: np.ndarray  # int64 rows (a, b, contact, score) of the edges that it scored, before merging


def agglomerate(graph: RegionGraph, rounds: Sequence[Round], boundary_ids: np.ndarray = NO_IDS) -> list[RoundResult]:
    """Make all merges that do not depend on anything outside `graph`.

    Parameters
    ----------
    graph : RegionGraph
        Modified in place. Regions with an edge to an ID outside the graph are on the chunk boundary.
    rounds : sequence of Round
    boundary_ids : int64 (n,)
        Further regions on the chunk boundary, whose outside edges are stored in another graph.

    Returns
    -------
    list of RoundResult
        One for each round. If there is a chunk boundary, it ends before the first round that needs whole shots.
    """
    endpoints = graph.find_endpoints()
    dangling = np.flatnonzero((endpoints[:, 0] < 0) | (endpoints[:, 1] < 0))
    on_boundary = np.zeros(len(graph.regions) + 1, bool)  # the extra entry absorbs the index -1
    on_boundary[endpoints[dangling]] = on_boundary[find_indices(graph.copy_ids(), boundary_ids)] = True
    on_boundary = on_boundary[:-1]
    endpoints[dangling] = _DANGLING
    results = []
    n_merged = 0
    for round_ in rounds:
        if round_.needs_whole_shots and on_boundary.any():
            break
        # Compaction copies both tables, so it is deferred until half the rows are unused.
        if round_.candidate_finders or 2 * n_merged > len(graph.regions):
            endpoints, on_boundary = _compact_graph(graph, endpoints, on_boundary)
            n_merged = 0
        if round_.candidate_finders:
            add_candidate_edges(graph, round_)
            endpoints = graph.find_endpoints()
        states, unscored = _begin_round(graph.regions, graph.edges, endpoints, on_boundary, round_.number)
        scored_edges = _score_edges(graph, endpoints, unscored, round_)
        results.append(RoundResult(_merge_regions(graph, endpoints, states, round_), scored_edges))
        n_merged += len(results[-1].merges)
    if n_merged:
        _compact_graph(graph, endpoints, on_boundary)
    return results


def simulate_round(graph: RegionGraph, round_: Round) -> np.ndarray:
    """Return the merge table of `round_` on a graph with no chunk boundary. Only edge scores are modified."""
    endpoints = graph.find_endpoints()
    _score_edges(graph, endpoints, np.flatnonzero(graph.edges[:, EDGE_ROUND] < round_.number), round_)
    copy = RegionGraph(graph.regions[:, :N_BASE_REGION_COLUMNS].copy(), graph.edges[:, :N_BASE_EDGE_COLUMNS].copy())
    return _merge_regions(copy, endpoints, np.full(len(copy.regions), ACTIVE, np.uint8), round_)


def add_candidate_edges(graph: RegionGraph, round_: Round) -> None:
    """Add an edge with no boundary and no overlap for each candidate pair of `round_` that has none."""
    for find_pairs in round_.candidate_finders:
        pairs = find_pairs(graph)
        first_ids, second_ids = graph.regions[pairs[find_edges(graph.find_endpoints(), pairs) < 0], REGION_ID].T
        edges = make_edges(first_ids, second_ids, graph.edges.shape[1])
        edges[:, [EDGE_FIRST_FRAME, EDGE_LAST_FRAME]] = _NO_FRAME
        edges[:, EDGE_CONTACT] = 1
        graph.edges = np.concatenate([graph.edges, edges])


def _score_edges(graph: RegionGraph, endpoints: np.ndarray, rows: np.ndarray, round_: Round) -> np.ndarray:
    scored_edges = np.empty((len(rows), 4), np.int64)
    batches = {start: rows[start : start + _EDGE_BATCH_SIZE] for start in range(0, len(rows), _EDGE_BATCH_SIZE)}
    inputs = ((graph.edges.take(batch, axis=0), endpoints.take(batch, axis=0)) for batch in batches.values())
    for (start, batch), scores in zip(batches.items(), round_.score(graph.regions, inputs), strict=True):
        _store_scores(graph.regions, graph.edges, endpoints, batch, scores, round_.number, scored_edges[start:])
    return scored_edges


def _merge_regions(graph: RegionGraph, endpoints: np.ndarray, states: np.ndarray, round_: Round) -> np.ndarray:
    groups = round_.get_groups(graph.copy_ids()) if round_.get_groups else np.zeros(len(states), np.uint32)
    merges = run_greedy_merge(graph.regions, graph.edges, endpoints, states, groups, round_.criterion)
    merges[:, MERGE_ROUND] = round_.number
    return merges


@kernel
def _begin_round(
    regions: np.ndarray, edges: np.ndarray, endpoints: np.ndarray, on_boundary: np.ndarray, number: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the uint8 state of each region in round `number`, and the int64 rows of the edges to score.

    An edge is scored once, when both endpoints are in the round. A region with a deferred edge is frozen.
    """
    rounds = np.empty(len(regions), np.int16)
    states = np.empty(len(regions), np.uint8)
    for region in range(len(regions)):
        rounds[region] = regions[region, REGION_ROUND]
        states[region] = INACTIVE if rounds[region] != number else FROZEN if on_boundary[region] else ACTIVE
    unscored = np.empty(len(edges), np.int64)
    count = 0
    for edge in range(len(edges)):
        a, b = endpoints[edge, 0], endpoints[edge, 1]
        if a >= 0 and max(rounds[a], rounds[b]) == number:
            if rounds[a] != rounds[b]:
                states[a if rounds[a] == number else b] = FROZEN
            elif edges[edge, EDGE_ROUND] < number:
                unscored[count] = edge
                count += 1
    return states, unscored[:count]


@kernel
def _store_scores(
    regions: np.ndarray,
    edges: np.ndarray,
    endpoints: np.ndarray,
    batch: np.ndarray,
    scores: np.ndarray,
    number: int,
    output: np.ndarray,
) -> None:
    """Quantize float `scores` (n,) into the rows `batch` (n,) of `edges`, and into the first n rows of `output`."""
    for row, edge in enumerate(batch):
        a, b = regions[endpoints[edge, 0], REGION_ID], regions[endpoints[edge, 1], REGION_ID]
        contact = edges[edge, EDGE_CONTACT]
        score = contact * min(max(int(np.rint(scores[row] * SCORE_UNIT)), MIN_SCORE), SCORE_UNIT)
        edges[edge, EDGE_SCORE] = score
        shared_frames = count_shared_frames(regions, endpoints[edge, 0], endpoints[edge, 1])
        edges[edge, EDGE_SEPARATION] = max(shared_frames - count_contact_frames(edges, edge), 0)
        edges[edge, EDGE_ROUND] = number
        edges[edge, EDGE_KEY] = compute_edge_key(a, b)
        output[row, 0], output[row, 1], output[row, 2], output[row, 3] = a, b, contact, score


def _compact_graph(graph: RegionGraph, endpoints: np.ndarray, on_boundary: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Delete merged regions and removed edges, and return `endpoints` and `on_boundary` for the remaining rows."""
    region_rows = np.flatnonzero(graph.regions[:, REGION_ROUND] != MERGED)
    region_rows = region_rows[np.argsort(graph.regions[region_rows, REGION_ID], kind="stable")]
    edge_rows = np.flatnonzero(endpoints[:, 0] != NONE)
    new_rows = np.empty(len(graph.regions), np.int32)
    new_rows[region_rows] = np.arange(len(region_rows))
    graph.regions = graph.regions.take(region_rows, axis=0)
    graph.edges = graph.edges.take(edge_rows, axis=0)
    endpoints = endpoints.take(edge_rows, axis=0)
    _remap_endpoints(graph.regions, graph.edges, endpoints, new_rows)
    return endpoints, on_boundary[region_rows]


@kernel
def _remap_endpoints(regions: np.ndarray, edges: np.ndarray, endpoints: np.ndarray, new_rows: np.ndarray) -> None:
    """Map int32 (n_edges, 2) `endpoints` through `new_rows`, and update the region IDs in `edges`."""
    for edge in range(len(edges)):
        if endpoints[edge, 0] != _DANGLING:
            for side in (EDGE_A, EDGE_B):
                endpoints[edge, side] = new_rows[endpoints[edge, side]]
                edges[edge, side] = regions[endpoints[edge, side], REGION_ID]
