"""1-spectral clustering: repeated bisection by eigenvectors of the graph's 1-Laplacian.

The eigenvectors come from the inverse power method of Hein and Bühler (2010), with the balancing term of Hein and
Setzer (2011), for which the eigenvalue is the normalized cut itself.

The kernels take an edge list: int32 (m,) `tails` and `heads`, and float64 (m,) `weights`. Node values are float64 (n,).
"""

import heapq
from collections.abc import Sequence

import numpy as np
from scipy.sparse import triu
from scipy.sparse.csgraph import connected_components

from streamseg.compute.jit import kernel
from streamseg.partition.cut_graph import CutGraph
from streamseg.partition.ncut import compute_smallest_eigenvectors

_MAX_POWER_STEPS = 20
_FISTA_STEPS = 50
_MIN_RELATIVE_DECREASE = 1e-3


def partition_one_spectral(graph: CutGraph, counts: Sequence[int]) -> list[np.ndarray]:
    """Repeatedly apply the bisection that adds least to the normalized cut of the whole graph.

    Returns one (n,) array of cluster labels for each of `counts`. The clusterings are nested.
    """
    degrees = graph.edges.sum(axis=1)
    clusters = np.zeros(len(graph), np.int64)
    levels = {1: clusters.copy()}
    split_queue: list[tuple[float, int, np.ndarray, np.ndarray]] = []

    def compute_cost(nodes: np.ndarray, inner_weight: float) -> float:
        return (degrees[nodes].sum() - inner_weight) / graph.volumes[nodes].sum()

    def enqueue_split(nodes: np.ndarray) -> None:
        if len(nodes) > 1:
            subgraph = graph.extract_subgraph(nodes)
            side = bisect_graph(subgraph)
            split_cost = sum(compute_cost(nodes[half], half @ (subgraph.edges @ half)) for half in (side, ~side))
            increase = split_cost - compute_cost(nodes, subgraph.edges.sum())
            heapq.heappush(split_queue, (increase, nodes[0], nodes[side], nodes[~side]))

    halves = [np.arange(len(graph))]
    for count in range(2, max(counts) + 1):
        for nodes in halves:
            enqueue_split(nodes)
        _, _, *halves = heapq.heappop(split_queue)
        clusters[halves[0]] = count - 1
        if count in counts:
            levels[count] = clusters.copy()
    return [levels[count] for count in counts]


def bisect_graph(graph: CutGraph) -> np.ndarray:
    """Return a boolean (n,) mask whose normalized cut is at most that of any threshold on the Fiedler vector."""
    component_count, components = connected_components(graph.edges, directed=False)
    if component_count > 1:
        return components == np.bincount(components, graph.volumes).argmax()
    upper = triu(graph.edges, format="coo")
    tails, heads = np.array(upper.coords, np.int32)
    fiedler_vector = np.ascontiguousarray(compute_smallest_eigenvectors(graph, 2)[:, 1])
    return _run_inverse_power_method(tails, heads, upper.data, graph.volumes, fiedler_vector)


@kernel
def _run_inverse_power_method(
    tails: np.ndarray, heads: np.ndarray, weights: np.ndarray, volumes: np.ndarray, vector: np.ndarray
) -> np.ndarray:
    """Minimize Σ w |f(i) − f(j)| / Σ d |f − mean f| from f = `vector`. Returns the best thresholded iterate."""
    best_cut, best_side = _find_best_threshold(tails, heads, weights, volumes, vector)
    duals = np.zeros(len(weights))
    previous_eigenvalue = np.inf
    for _ in range(_MAX_POWER_STEPS):
        centered = vector - (volumes * vector).sum() / volumes.sum()
        eigenvalue = (weights * np.abs(vector[tails] - vector[heads])).sum() / (volumes * np.abs(centered)).sum()
        if not eigenvalue < previous_eigenvalue * (1 - _MIN_RELATIVE_DECREASE):
            break
        previous_eigenvalue = eigenvalue
        signs = np.sign(centered)
        subgradient = volumes * (signs - (volumes * signs).sum() / volumes.sum())
        vector = _solve_inner_problem(tails, heads, weights, eigenvalue * subgradient, duals)
        cut, side = _find_best_threshold(tails, heads, weights, volumes, vector)
        if cut < best_cut:
            best_cut, best_side = cut, side
    return best_side


@kernel
def _solve_inner_problem(
    tails: np.ndarray, heads: np.ndarray, weights: np.ndarray, target: np.ndarray, duals: np.ndarray
) -> np.ndarray:
    """Minimize Σ w |u(i) − u(j)| − ⟨u, target⟩ over a ball, by FISTA on the dual: a flow within ±w on each edge.

    The ball and the steps are scaled by the degrees; otherwise the maximum weight would limit every step size.
    `duals` (m,) is the initial flow, and is updated in place. Returns u (n,).
    """
    degrees = np.bincount(tails, weights, len(target)) + np.bincount(heads, weights, len(target))
    extrapolated = duals.copy()
    t = 1.0  # FISTA's momentum sequence
    for _ in range(_FISTA_STEPS):
        vector = _compute_residual(tails, heads, extrapolated, target) / degrees
        next_t = (1 + np.sqrt(1 + 4 * t * t)) / 2
        momentum = (t - 1) / next_t
        t = next_t
        for edge, weight in enumerate(weights):
            step = weight * (vector[tails[edge]] - vector[heads[edge]]) / 2
            flow = min(max(extrapolated[edge] + step, -weight), weight)
            extrapolated[edge] = flow + momentum * (flow - duals[edge])
            duals[edge] = flow
    return _compute_residual(tails, heads, duals, target) / degrees


@kernel
def _compute_residual(tails: np.ndarray, heads: np.ndarray, flows: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Subtract the divergence of `flows` (m,) from `target` (n,)."""
    residual = target.copy()
    for edge, flow in enumerate(flows):
        residual[tails[edge]] -= flow
        residual[heads[edge]] += flow
    return residual


@kernel
def _find_best_threshold(
    tails: np.ndarray, heads: np.ndarray, weights: np.ndarray, volumes: np.ndarray, vector: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the minimum normalized cut over all thresholds on `vector`, and its boolean (n,) mask."""
    order = np.argsort(vector, kind="mergesort")
    ranks = np.argsort(order)
    cut_deltas = np.zeros(len(vector))
    for edge, weight in enumerate(weights):
        cut_deltas[min(ranks[tails[edge]], ranks[heads[edge]])] += weight
        cut_deltas[max(ranks[tails[edge]], ranks[heads[edge]])] -= weight
    volume_below = np.cumsum(volumes[order])[:-1]
    volume_above = np.cumsum(volumes[order[::-1]])[::-1][1:]
    cuts = np.cumsum(cut_deltas)[:-1] * (1 / volume_below + 1 / volume_above)
    return cuts.min(), ranks <= cuts.argmin()
