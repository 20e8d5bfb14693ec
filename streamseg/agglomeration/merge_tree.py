"""The merge tree over a video's finest regions, and its cuts."""

from dataclasses import dataclass

import numpy as np

from streamseg.agglomeration.greedy_merge import MERGE_CHILD, MERGE_PARENT, MERGE_PRIORITY, MERGE_ROUND
from streamseg.compute.jit import kernel
from streamseg.graph.region_graph import RegionGraph, find_indices


@dataclass(frozen=True)
class MergeTree:
    """A dendrogram as two uint32 arrays indexed by finest label. Labels start at 1, and entry 0 is unused."""

    parent: np.ndarray  # the smaller label that the region merges into
    rank: np.ndarray  # the region is separate from its parent in every cut with at least this many regions

    @classmethod
    def from_merges(cls, ids: np.ndarray, merges: np.ndarray) -> MergeTree:
        """Build the tree from sorted region `ids` and a merge table. Separate components (shots) merge last."""
        children = np.searchsorted(ids, merges[:, MERGE_CHILD]) + 1
        parent = np.arange(-1, len(ids)).clip(0).astype(np.uint32)
        parent[children] = np.searchsorted(ids, merges[:, MERGE_PARENT]) + 1
        roots = np.setdiff1d(np.arange(len(parent)), children, assume_unique=True)
        parent[roots[1:]] = roots[:-1]
        latest_first = children[np.lexsort((children, merges[:, MERGE_PRIORITY], merges[:, MERGE_ROUND]))[::-1]]
        rank = np.empty(len(parent), np.uint32)
        rank[np.concatenate([roots, latest_first])] = np.arange(len(parent))
        return cls(parent, rank)

    def cut(self, n_regions: int) -> np.ndarray:
        """Return a uint32 lookup table from finest labels to labels 1 to `n_regions`, in order of first appearance."""
        return _cut_tree(self.parent, self.rank, n_regions)


@kernel
def _cut_tree(parent: np.ndarray, rank: np.ndarray, n_regions: int) -> np.ndarray:
    lookup = np.zeros(len(parent), np.uint32)
    count = 0
    for region in range(1, len(parent)):
        is_root = rank[region] <= n_regions
        count += is_root
        lookup[region] = count if is_root else lookup[parent[region]]
    return lookup


def resolve_ids(ids: np.ndarray, merges: np.ndarray) -> np.ndarray:
    """Return the region ID that each of the int64 `ids` has after `merges`, whose rows may be in any order."""
    children, parents = merges[:, MERGE_CHILD].copy(), merges[:, MERGE_PARENT].copy()
    return _resolve_merge_chains(ids, find_indices(children, ids), parents, find_indices(children, parents))


def find_merged_rows(graph: RegionGraph, ids: np.ndarray, merges: np.ndarray) -> np.ndarray:
    """Return the int32 row of `graph` that contains each of the former region `ids`, after `merges` were applied."""
    return find_indices(graph.copy_ids(), resolve_ids(ids, merges))


@kernel
def _resolve_merge_chains(
    ids: np.ndarray, first_merges: np.ndarray, parents: np.ndarray, next_merges: np.ndarray
) -> np.ndarray:
    """Replace each ID by the parent in its last merge. `first_merges` and `next_merges` are merge indices, or -1."""
    resolved = ids.copy()
    for index, merge in enumerate(first_merges):
        if merge >= 0:
            last = merge
            while next_merges[last] >= 0:
                last = next_merges[last]
            resolved[index] = parents[last]
            while merge != last:  # path compression
                next_merges[merge], merge = last, next_merges[merge]
    return resolved


def relabel_by_first_appearance(lookup: np.ndarray) -> np.ndarray:
    """Renumber the values of a lookup table consecutively from 1, as uint32. Entry 0 stays 0."""
    _, first_indices, inverse = np.unique(lookup[1:], return_index=True, return_inverse=True)
    return np.concatenate([[0], np.argsort(np.argsort(first_indices))[inverse] + 1]).astype(np.uint32)
