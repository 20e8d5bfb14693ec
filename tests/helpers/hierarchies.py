"""Checks of a stored hierarchy against docs/format.md."""

from itertools import pairwise

import numpy as np

from streamseg.agglomeration.merge_tree import MergeTree


def read_hierarchy(result):
    """Return the finest labels, the merge tree, the edges and each level's lookup."""
    tree = [result.store.open_array(name)[:] for name in ("tree/parent", "tree/rank")]
    lookups = [result.lookup(level) for level in range(len(result.region_counts))]
    return [result.cut(0)[:], *tree, result.graph(0).edges.to_numpy(), *lookups]


def assert_valid_hierarchy(result):
    labels, parent, rank, edges, *lookups = read_hierarchy(result)
    assert np.array_equal(np.sort(rank), np.arange(len(rank)))
    assert (parent[1:] < np.arange(1, len(parent))).all()
    assert 1 <= edges[:, :2].min() <= edges[:, :2].max() < len(rank)
    for count, lookup in zip(result.region_counts, lookups, strict=True):
        np.testing.assert_array_equal(MergeTree(parent, rank).cut(count), lookup)
    for finer, coarser in pairwise(lookups):
        assert np.unique(np.stack([finer, coarser]), axis=1).shape[1] == finer.max() + 1
    ids, first_indices, sizes = np.unique(labels, return_index=True, return_counts=True)
    first_frames = first_indices // labels[0].size
    assert np.array_equal(ids, np.arange(1, len(rank)))
    assert (np.diff(first_frames) >= 0).all()
    regions = result.regions(0)
    np.testing.assert_array_equal(regions["voxels"], sizes)
    np.testing.assert_array_equal(regions["first_frame"], result.first_frame + first_frames)
