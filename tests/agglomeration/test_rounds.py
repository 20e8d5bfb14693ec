"""Merging and stitching on rng graphs, where ties and long chains are far more common than in video."""

from copy import deepcopy
from itertools import pairwise

import numpy as np
import pytest

from streamseg.agglomeration.greedy_merge import MERGE_CHILD, MERGE_PARENT, UNLIMITED, MergeCriterion, compute_edge_keys
from streamseg.agglomeration.merge_tree import MergeTree, resolve_ids
from streamseg.agglomeration.pinning import apply_merges
from streamseg.agglomeration.rounds import Round, agglomerate, simulate_round
from streamseg.graph.region_graph import (
    EDGE_A,
    EDGE_B,
    EDGE_CONTACT,
    EDGE_FIRST_FRAME,
    EDGE_KEY,
    EDGE_LAST_FRAME,
    EDGE_SCORE,
    FRAME_SHIFT,
    N_BASE_EDGE_COLUMNS,
    N_BASE_REGION_COLUMNS,
    REGION_ID,
    REGION_LAST_FRAME,
    REGION_SIZE,
    SCORE_UNIT,
    RegionGraph,
    make_edges,
    make_regions,
)
from tests.helpers import reference


def make_random_frame_graphs(seed, frames, count=6):
    """Return one graph per frame, with spatial edges and edges to the next frame."""
    rng, frame_graphs = np.random.default_rng(seed), []
    for frame in range(frames):
        regions = make_regions(frame, count, N_BASE_REGION_COLUMNS)
        regions[:, REGION_SIZE] = rng.integers(1, 4, count)
        others = np.concatenate(
            [regions[:, REGION_ID], regions[:, REGION_ID] + (1 << FRAME_SHIFT)]
            if frame + 1 < frames
            else [regions[:, REGION_ID]]
        )
        a, b = np.nonzero(np.triu(rng.random((count, len(others))) < 0.35, 1))
        edges = make_edges(others[a], others[b], N_BASE_EDGE_COLUMNS + 1)
        edges[:, EDGE_CONTACT] = rng.integers(1, 4, len(edges))
        edges[:, [EDGE_FIRST_FRAME, EDGE_LAST_FRAME]] = (-frame, frame)
        edges[:, -1] = edges[:, EDGE_CONTACT] * rng.integers(1, 4, len(edges))
        frame_graphs.append(RegionGraph(regions, edges))
    return frame_graphs


def compute_scores(regions, edges, ends):
    """Use the edge's row and both endpoints' rows, so that scoring at the wrong time changes the result."""
    return edges[:, -1] / edges[:, EDGE_CONTACT] / 8 + regions[ends, REGION_SIZE].sum(axis=1) % 3 / 8


def score_batches(regions, batches):
    return (compute_scores(regions, *batch) for batch in batches)


def sort_merges(results):
    merges = np.concatenate([step.merges for step in results])
    return merges[np.argsort(merges[:, MERGE_CHILD])]


@pytest.mark.parametrize("seed", range(12))
def test_round_matches_reference(seed):
    graph, threshold, max_duration = (
        RegionGraph.concatenate(make_random_frame_graphs(seed, 8)),
        (0.2, 0.3, 1)[seed % 3],
        (2, 3, 5, UNLIMITED)[seed % 4],
    )
    regions, edges = graph.regions.copy(), graph.edges.copy()
    edges[:, EDGE_SCORE] = edges[:, EDGE_CONTACT] * np.rint(
        compute_scores(regions, edges, graph.find_endpoints()) * SCORE_UNIT
    )
    edges[:, EDGE_KEY] = compute_edge_keys(edges[:, EDGE_A], edges[:, EDGE_B])
    step = Round(
        0,
        score_batches,
        MergeCriterion(
            float(threshold), 20.0, (5 / 16, 1 / 2, 0.0)[seed // 4], max_duration, 12 + 3 * seed, seed % 2 == 0
        ),
    )
    simulated = simulate_round(graph, step)
    (results,) = agglomerate(graph, [step])
    np.testing.assert_array_equal(simulated, results.merges)
    assert len(results.merges) > 5
    assert list(map(tuple, results.merges[:, [MERGE_CHILD, MERGE_PARENT]])) == reference.run_greedy_merge(
        regions, edges, *step.criterion[:-1]
    )
    assert graph.regions[:, REGION_SIZE].sum() == regions[:, REGION_SIZE].sum()


@pytest.mark.parametrize(("growth", "expected_counts"), [(np.inf, [1, 1]), (2.0, [2, 1]), (0.0, [2, 2])])
def test_merge_of_regions_that_come_to_coexist_is_deferred(growth, expected_counts):
    """Two regions in frames 0 to 9 both flow into one region in frame 10."""
    regions = np.concatenate([make_regions(frame, count, N_BASE_REGION_COLUMNS) for frame, count in ((0, 2), (10, 1))])
    regions[:, REGION_LAST_FRAME] = (9, 9, 10)
    regions[:, REGION_SIZE] = 3
    edges = make_edges(regions[:2, REGION_ID], regions[[2, 2], REGION_ID], N_BASE_EDGE_COLUMNS + 1)
    edges[:, [EDGE_CONTACT, -1]] = 1
    graph = RegionGraph(regions, edges)
    for number, expected_count in enumerate(expected_counts):
        agglomerate(graph, [Round(number, score_batches, MergeCriterion(0.9, 20.0, max_separation_growth=growth))])
        assert len(graph.regions) == expected_count


@pytest.mark.parametrize("seed", range(4))
def test_regions_of_different_groups_never_merge(seed):
    def get_groups(ids):
        return np.where(ids >> FRAME_SHIFT == 0, ids % 3 + 1, 0).astype(np.uint32)

    graph = RegionGraph.concatenate(make_random_frame_graphs(seed, 8))
    ids = graph.copy_ids()
    (result,) = agglomerate(graph, [Round(0, score_batches, MergeCriterion(1.0, 20.0), get_groups=get_groups)])
    pinned = ids[ids >> FRAME_SHIFT == 0]
    assert len(result.merges) > len(ids) / 2
    np.testing.assert_array_equal(get_groups(resolve_ids(pinned, result.merges)), get_groups(pinned))


def test_small_pinned_region_does_not_lower_the_cost_of_its_edge():
    def count_merges(group):
        regions = make_regions(0, 2, N_BASE_REGION_COLUMNS)
        regions[:, REGION_SIZE] = (1, 1000)
        edges = make_edges(np.array([0]), np.array([1]), N_BASE_EDGE_COLUMNS + 1)
        edges[:, [EDGE_CONTACT, -1]] = (1, 4)
        criterion = MergeCriterion(0.3, 1000.0)
        round_ = Round(0, score_batches, criterion, get_groups=lambda _: np.uint32([group, 0]))
        return len(agglomerate(RegionGraph(regions, edges), [round_])[0].merges)

    assert (count_merges(0), count_merges(1)) == (1, 0)


@pytest.mark.parametrize("seed", range(4))
def test_apply_merges_gives_the_sums_of_a_round(seed):
    expected = RegionGraph.concatenate(make_random_frame_graphs(seed, 8))
    original = deepcopy(expected)
    (result,) = agglomerate(expected, [Round(0, score_batches, MergeCriterion(0.25, 20.0))])
    actual = apply_merges(original, result.merges)
    columns = [REGION_ID, REGION_LAST_FRAME, REGION_SIZE]
    np.testing.assert_array_equal(actual.regions[:, columns], expected.regions[:, columns])
    expected.edges[:, :2].sort()
    columns = [EDGE_A, EDGE_B, EDGE_CONTACT, -1]
    assert actual.edges[:, columns].tolist() == sorted(expected.edges[:, columns].tolist())


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("options", [{}, *({"scale_odds": True, "max_separation_growth": each} for each in (0.0, 2.0))])
def test_any_stitching_tree_gives_the_merges_of_the_whole_graph(seed, options):
    rng, frame_graphs = np.random.default_rng(seed), make_random_frame_graphs(seed, 90)
    steps = [(0.15, 2), (0.2, 4), (0.25, 12), (0.3, UNLIMITED), (0.45, UNLIMITED)]
    rounds = [
        Round(
            number,
            score_batches,
            MergeCriterion(threshold, 30.0, max_duration=max_duration, max_size=6 * min(max_duration, 999), **options),
        )
        for number, (threshold, max_duration) in enumerate(steps)
    ]
    whole = RegionGraph.concatenate(deepcopy(frame_graphs))
    expected, results = sort_merges(agglomerate(whole, rounds)), []

    def agglomerate_range(start, stop):
        if stop - start < 20:
            graph = RegionGraph.concatenate(frame_graphs[start:stop])
        else:
            bounds = sorted({start, *rng.integers(start + 1, stop, 2), stop})
            graph = RegionGraph.concatenate([agglomerate_range(*pair) for pair in pairwise(bounds)])
        ids = graph.regions[:, REGION_ID]
        results.extend(agglomerate(graph, rounds, ids[ids >> FRAME_SHIFT == start] if start else ids[:0]))
        return graph

    np.testing.assert_array_equal(agglomerate_range(0, 90).regions, whole.regions)
    np.testing.assert_array_equal(sort_merges(results), expected)
    assert len(sort_merges(results[-len(rounds) :])) < len(expected) / 2, "the root did most of the work"


@pytest.mark.parametrize("seed", range(4))
def test_tree_cuts_match_prefixes_of_the_merge_sequence(seed):
    graph = RegionGraph.concatenate(make_random_frame_graphs(seed, 10))
    ids = graph.regions[:, REGION_ID].copy()
    rounds = [
        Round(0, score_batches, MergeCriterion(0.2, 20.0, max_duration=3)),
        Round(1, score_batches, MergeCriterion(0.35, 20.0)),
    ]
    merges = np.concatenate([step.merges for step in agglomerate(graph, rounds)])
    tree = MergeTree.from_merges(ids, np.random.default_rng(seed).permutation(merges))
    for n_merges in range(len(merges) + 1):
        expected = np.unique(resolve_ids(ids, merges[:n_merges]), return_inverse=True)[1] + 1
        np.testing.assert_array_equal(tree.cut(len(ids) - n_merges)[1:], expected)
    assert [tree.cut(count).max() for count in range(1, len(ids) + 1)] == list(range(1, len(ids) + 1))
