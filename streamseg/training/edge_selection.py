"""Tuning of the learnt method's thresholds by reducing, partitioning and scoring held-out subclips."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from streamseg.agglomeration.greedy_merge import COST_UNIT, KEY_BITS, MERGE_PRIORITY
from streamseg.agglomeration.linkage import run_average_linkage
from streamseg.agglomeration.merge_tree import MergeTree, resolve_ids
from streamseg.agglomeration.rounds import agglomerate
from streamseg.evaluation.counts import ClipCounts, count_clip
from streamseg.evaluation.scores import Scores
from streamseg.graph.region_graph import FRAME_SHIFT, REGION_ID, REGION_LAST_FRAME
from streamseg.methods.learnt import reduction
from streamseg.methods.learnt.candidate_edges import EDGE_KINDS
from streamseg.methods.learnt.reduced_graph import ReducedGraph
from streamseg.methods.learnt.reduction import FINE_ROUND_COUNT
from streamseg.training.subclips import LabeledSubclip

THRESHOLD_GRID = (0.5, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 1.0)
OBJECTIVE_MEASURES = ("bpr_ods", "bpr_oss", "bpr_ap", "vpr_ods", "vpr_oss", "vpr_ap")
_MIN_GAIN = 0.01  # about the noise that k-means adds to the objective
# Each round's cost threshold is the cost at which unconstrained merging leaves this fraction of the superpixels.
_REMAINING_FRACTIONS = np.array([0.25, 0.06, 0.025, 0.01])


@dataclass(frozen=True)
class ReducedSubclip:
    """A subclip after the reduction that `segment` would apply with these edge weights."""

    subclip: LabeledSubclip
    weights: np.ndarray  # one for each candidate edge
    finest_ids: np.ndarray  # one for each superpixel
    tree: MergeTree
    edge_table: np.ndarray  # rows (a, b, contact, score) between finest ids

    @classmethod
    def from_weights(cls, subclip: LabeledSubclip, weights: np.ndarray, cost_thresholds: np.ndarray) -> ReducedSubclip:
        """Run the reduction rounds on `subclip` in memory."""
        dissimilarities = reduction.compute_dissimilarities(subclip.edges, weights)
        graph = reduction.build_frame_graph(0, subclip.sizes, subclip.ids[subclip.edges.endpoints], dissimilarities)
        graph.regions[:, REGION_ID] = subclip.ids
        graph.regions[:, REGION_LAST_FRAME] = subclip.ids >> FRAME_SHIFT
        results = agglomerate(graph, reduction.make_reduction_rounds(cost_thresholds, subclip.labels[0].size))
        merges = [result.merges for result in results]
        merged_ids = resolve_ids(subclip.ids, np.concatenate(merges[:FINE_ROUND_COUNT]))
        ids, finest_indices = np.unique(merged_ids, return_inverse=True)
        edge_table = results[FINE_ROUND_COUNT].scored_edges
        edge_table[:, :2] = np.searchsorted(ids, edge_table[:, :2]) + 1
        tree = MergeTree.from_merges(ids, np.concatenate(merges[FINE_ROUND_COUNT:]))
        return cls(subclip, weights, finest_indices + 1, tree, edge_table)

    def select_edges(self, thresholds: np.ndarray) -> np.ndarray:
        """Return a mask of the candidate edges whose weight reaches the threshold of their kind."""
        return self.weights >= thresholds[self.subclip.edges.kinds]

    def build_graph(self, thresholds: np.ndarray) -> ReducedGraph:
        """Build the reduced graph from the edges that `thresholds` selects."""
        mask = self.select_edges(thresholds)
        edges = reduction.quantize_edges(self.finest_ids[self.subclip.edges.endpoints[mask]], self.weights[mask])
        return ReducedGraph.from_edges(self.tree, [edges], [self.edge_table], np.bincount(self.finest_ids))

    def count_levels(self, levels: list[np.ndarray]) -> ClipCounts:
        """Compare the finest level, and each lookup table in `levels`, with the ground truth."""
        lookups = [self.finest_ids, *(lookup[self.finest_ids] for lookup in levels)]
        return count_clip(self.subclip.labels, self.subclip.truth, lookups)


def fit_cost_thresholds(subclips: Sequence[LabeledSubclip], weights: Sequence[np.ndarray]) -> np.ndarray:
    """Return the cost threshold of each reduction round, given one array of edge `weights` for each subclip."""
    priorities = []
    for subclip, edge_weights in zip(subclips, weights, strict=True):
        dissimilarities = reduction.compute_dissimilarities(subclip.edges, edge_weights)
        edges = subclip.edges.endpoints, np.ones(len(edge_weights)), dissimilarities
        merges = run_average_linkage(subclip.sizes, *edges, full_size=subclip.labels[0].size)
        priorities.append(merges[:, MERGE_PRIORITY])
    return np.quantile(np.concatenate([[0], *priorities]) >> KEY_BITS, 1 - _REMAINING_FRACTIONS) / COST_UNIT


def compute_mean_score(scores: Scores) -> float:
    """Return the mean of `OBJECTIVE_MEASURES`."""
    return float(np.mean([scores.summary[name] for name in OBJECTIVE_MEASURES]))


def search_thresholds(objective: Callable[[np.ndarray], float]) -> np.ndarray:
    """Maximize `objective` over `THRESHOLD_GRID`: first one value for all edge kinds, then by coordinate ascent."""

    @cache
    def evaluate_indices(indices: tuple[int, ...]) -> float:
        return objective(np.take(THRESHOLD_GRID, indices))

    best = max(((index,) * len(EDGE_KINDS) for index in range(len(THRESHOLD_GRID))), key=evaluate_indices)
    for kind in range(len(EDGE_KINDS)):
        for direction in (1, -1):
            while 0 <= best[kind] + direction < len(THRESHOLD_GRID):
                candidate = (*best[:kind], best[kind] + direction, *best[kind + 1 :])
                if evaluate_indices(candidate) < evaluate_indices(best) + _MIN_GAIN:
                    break
                best = candidate
    return np.take(THRESHOLD_GRID, best)
