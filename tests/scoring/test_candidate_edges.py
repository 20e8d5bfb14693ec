import numpy as np
import pytest

from streamseg.features.schema import EDGE_LENGTH, N_EDGE_COLUMNS, N_REGION_COLUMNS, REGION_HISTOGRAMS
from streamseg.graph.region_graph import REGION_ID, REGION_LAST_FRAME, REGION_SIZE, RegionGraph, make_edges
from streamseg.scoring import candidate_edges

FRAME_AREA = 10_000


def make_star_graph(rows):
    """Return a graph of regions (first frame, last frame, area, color bin) that are all adjacent to the first."""
    regions = np.zeros((len(rows), N_REGION_COLUMNS), np.int64)
    for index, (first, last, area, color) in enumerate(rows):
        size = area * (last - first + 1)
        regions[index, [REGION_ID, REGION_LAST_FRAME, REGION_SIZE]] = (first << 32 | index, last, size)
        regions[index, REGION_HISTOGRAMS + color + np.array([0, 16, 32])] = size
    edges = make_edges(regions[[0] * (len(rows) - 1), REGION_ID], regions[1:, REGION_ID], N_EDGE_COLUMNS)
    edges[:, EDGE_LENGTH] = 500
    return RegionGraph(regions, edges)


@pytest.mark.parametrize(("first", "color", "expected"), [(15, 1, [[1, 2]]), (15, 2, []), (40, 1, [])])
def test_successor_is_similar_and_starts_soon_after(first, color, expected):
    graph = make_star_graph([(0, 60, 9000, 0), (0, 9, 100, 1), (first, 60, 100, color)])
    assert candidate_edges.find_successor_candidates(graph, FRAME_AREA).tolist() == expected


@pytest.mark.parametrize(("occluder_area", "color", "expected"), [(200, 1, [[1, 2]]), (200, 2, []), (5000, 1, [])])
def test_fragments_are_similar_and_border_a_thin_region(occluder_area, color, expected):
    graph = make_star_graph([(0, 9, occluder_area, 0), (0, 9, 2000, 1), (0, 9, 2000, color)])
    assert candidate_edges.find_fragment_candidates(graph, FRAME_AREA).tolist() == expected


@pytest.mark.parametrize("seed", range(10))
def test_overlapping_discs_of_a_group_share_a_bucket(seed):
    rng = np.random.default_rng(seed)
    count = 30 * seed
    groups = rng.integers(0, 3, count)
    centers = rng.uniform(0, 300, (2, count))
    radii = rng.lognormal(2, 1, count)
    buckets, indices = candidate_edges._assign_grid_buckets(groups, centers, radii)
    membership = np.zeros((count, len(buckets)))
    membership[indices, buckets] = 1
    is_paired = membership @ membership.T > 0
    is_same_group = groups == groups[:, None]
    is_overlapping = np.hypot(*(centers[:, None] - centers[:, :, None])) < radii + radii[:, None]
    assert is_paired[is_same_group & is_overlapping].all()
    assert not is_paired[~is_same_group].any()
    assert (np.diff(buckets * count + indices) > 0).all()


def test_bucket_size_is_independent_of_the_disc_count():
    centers = 10.0 * np.mgrid[:70, :70].reshape(2, -1)
    buckets, _ = candidate_edges._assign_grid_buckets(np.zeros(4900, int), centers, np.full(4900, 20.0))
    assert np.bincount(buckets).max() <= 81


@pytest.mark.parametrize("seed", range(20))
def test_iter_range_pairs_yields_ordered_bounded_batches(seed, monkeypatch):
    monkeypatch.setattr(candidate_edges, "_PAIR_BATCH_SIZE", 16)
    rng = np.random.default_rng(seed)
    starts = rng.integers(0, 50, seed)
    stops = starts + rng.integers(0, 9, seed)
    batches = [list(zip(*batch, strict=True)) for batch in candidate_edges.iter_range_pairs(starts, stops)]
    expected = [(index, value) for index in range(seed) for value in range(starts[index], stops[index])]
    assert [pair for batch in batches for pair in batch] == expected
    assert max(map(len, batches)) < 16 + 9
