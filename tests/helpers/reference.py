"""Slow reference implementations of the kernels."""

import numpy as np

from streamseg.agglomeration.greedy_merge import COST_UNIT, KEY_BITS
from streamseg.graph.region_graph import (
    EDGE_A,
    EDGE_B,
    EDGE_CONTACT,
    EDGE_KEY,
    EDGE_SCORE,
    FRAME_SHIFT,
    REGION_ID,
    REGION_LAST_FRAME,
    REGION_SIZE,
    SCORE_UNIT,
)


def compute_chi2(first, second):
    first, second = (counts / (counts.sum() or 1) for counts in (first, second))
    return sum((a - b) ** 2 / (a + b) for a, b in zip(first, second, strict=True) if a + b) / 2


def apply_power_step(affinity, vectors):
    return np.array(
        [row @ vectors / row.sum() if row.any() else own for row, own in zip(affinity, vectors, strict=True)]
    )


def predict_forest(forest, row):
    total = 0
    for features, thresholds, leaves in zip(forest.features, forest.thresholds, forest.leaves, strict=True):
        node = 1
        while node < len(leaves):
            node = 2 * node + int(row[features[node]] > thresholds[node])
        total += leaves[node - len(leaves)]
    return total


def run_greedy_merge(regions, edges, cost_threshold, full_size, size_exponent, max_duration, max_size, scale_odds):
    """Merge the cheapest pair that is allowed, recomputing all costs each time. Return rows (child, parent)."""
    groups = {row[REGION_ID]: [row] for row in regions}
    owner = {name: name for name in groups}
    merges = []
    while True:
        between = {}
        for edge in edges:
            if owner[edge[EDGE_A]] != owner[edge[EDGE_B]]:
                between.setdefault(tuple(sorted((owner[edge[EDGE_A]], owner[edge[EDGE_B]]))), []).append(edge)
        allowed = []
        for (a, b), shared in between.items():
            sizes = [sum(row[REGION_SIZE] for row in groups[end]) for end in (a, b)]
            size = min(*sizes, full_size)
            mean = sum(edge[EDGE_SCORE] for edge in shared) / sum(edge[EDGE_CONTACT] for edge in shared) / SCORE_UNIT
            scaled = mean * (size / full_size) ** size_exponent
            cost = int((scaled / (scaled + 1 - mean) if scale_odds else scaled) * COST_UNIT)
            frames = max(row[REGION_LAST_FRAME] for row in groups[a] + groups[b]) - (a >> FRAME_SHIFT) + 1
            if cost < cost_threshold * COST_UNIT and frames <= max_duration and sum(sizes) <= max_size:
                allowed.append((cost << KEY_BITS | max(edge[EDGE_KEY] for edge in shared), a, b))
        if not allowed:
            return merges
        _, a, b = min(allowed)
        groups[a] += groups.pop(b)
        owner |= {row[REGION_ID]: a for row in groups[a]}
        merges.append((b, a))
