"""Graph reduction for the learnt method: rounds of average linkage on fixed weights, which build one merge tree."""

from collections.abc import Iterator

import numpy as np

from streamseg.agglomeration.greedy_merge import UNLIMITED, MergeCriterion
from streamseg.agglomeration.rounds import EdgeBatches, Round
from streamseg.graph import region_graph
from streamseg.graph.region_graph import EDGE_CONTACT, EDGE_SCORE, REGION_SIZE, SCORE_UNIT, RegionGraph
from streamseg.methods.learnt.candidate_edges import ABA, STA_CHI2, CandidateEdges

MAX_DURATIONS = (4, 16, 64, 256)  # of a region, in frames, for each round but the last
FINE_ROUND_COUNT = 2  # the regions after these rounds are the finest stored level
_COLOR_WEIGHT = 0.08
_CONTOUR_WEIGHT = 0.15


def make_reduction_rounds(cost_thresholds: np.ndarray, frame_area: int) -> list[Round]:
    """Return one round for each of `cost_thresholds`, and a last round without limits that completes the tree."""
    limits = zip([*cost_thresholds, 1.0], [*MAX_DURATIONS, UNLIMITED], strict=True)
    criteria = (MergeCriterion(float(cost), float(frame_area), max_duration=duration) for cost, duration in limits)
    return [Round(index, _compute_mean_scores, criterion) for index, criterion in enumerate(criteria)]


def compute_dissimilarities(edges: CandidateEdges, weights: np.ndarray) -> np.ndarray:
    """Convert edge `weights` (m,) to the dissimilarities that the reduction averages, from 0 to 1.

    In a static scene all weights are close to 1, so a small contrast term determines the merge order.
    """
    contrast = _COLOR_WEIGHT * edges.features[:, STA_CHI2] + _CONTOUR_WEIGHT * edges.features[:, ABA]
    return 1 - weights * (1 - contrast)


def build_frame_graph(
    frame_index: int, sizes: np.ndarray, endpoints: np.ndarray, dissimilarities: np.ndarray
) -> RegionGraph:
    """Build the region graph of one frame's superpixels.

    Parameters
    ----------
    frame_index : int
    sizes : (n,) int array
        The area of each superpixel.
    endpoints : (m, 2) int64 array
        The stable IDs of all candidate edges. Unselected edges are needed too: only they raise the cost of a merge.
    dissimilarities : (m,) float array
    """
    regions = region_graph.make_regions(frame_index, len(sizes), region_graph.N_BASE_REGION_COLUMNS)
    regions[:, REGION_SIZE] = sizes
    edges = region_graph.make_edges(endpoints[:, 0], endpoints[:, 1], region_graph.N_BASE_EDGE_COLUMNS)
    edges[:, EDGE_CONTACT] = 1
    edges[:, EDGE_SCORE] = np.rint(dissimilarities * SCORE_UNIT).clip(1, SCORE_UNIT - 1)
    return RegionGraph(regions, edges)


def quantize_edges(endpoints: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return int64 rows (a, b, weight) with fixed-point weights, whose sum does not depend on the order."""
    return np.column_stack([endpoints, np.rint(weights * SCORE_UNIT).astype(np.int64).clip(min=1)])


def _compute_mean_scores(regions: np.ndarray, batches: EdgeBatches) -> Iterator[np.ndarray]:
    return (edges[:, EDGE_SCORE] / edges[:, EDGE_CONTACT] / SCORE_UNIT for edges, _ in batches)
