"""Repeat the ablation and Table 2 of Khoreva et al. (2015).

usage: python benchmarks/learnt_graph.py TRAINING_CLIPS VALIDATION_CLIPS [CURVES.png]

Forests, calibrations and thresholds all come from the training clips. Each graph is reduced under its own weights
and then partitioned, and is scored at the working size on every 20th frame.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from streamseg.compute.executors import start_workers
from streamseg.evaluation.plots import plot_curves
from streamseg.evaluation.scores import compute_scores
from streamseg.methods.learnt import candidate_edges as edge
from streamseg.methods.learnt.model import CALIBRATION_SCORES, LearntModel
from streamseg.partition.partitioners import PARTITIONERS
from streamseg.training.clips import find_clips
from streamseg.training.edge_selection import (
    OBJECTIVE_MEASURES,
    ReducedSubclip,
    compute_mean_score,
    fit_cost_thresholds,
)
from streamseg.training.learnt import collect_training_data, fit_edge_weights
from streamseg.training.subclips import LabeledSubclip

ZERO_THRESHOLDS = np.zeros(len(edge.EDGE_KINDS))
# The typical value of each distance between adjacent superpixels, for normalization.
SCALES = {edge.ABA: 0.3, edge.STA: 60, edge.STA_CHI2: 1, edge.ABM: 4, edge.STM: 1.5, edge.STM_CHI2: 2}


@dataclass(frozen=True)
class GraphConfig:
    predict_weights: Callable
    cost_thresholds: np.ndarray
    thresholds: np.ndarray


def compute_manual_weights(edges):
    """Return a product of appearance and motion similarities, and of temporal overlap, after Galasso et al."""
    features = edges.features
    overlap = np.where(features[:, edge.TD] > 0, np.maximum(features[:, edge.STT], features[:, edge.LTT]), 1)
    return np.exp(-sum(features[:, column] / scale for column, scale in SCALES.items())) * (1 + overlap.clip(0, 1)) / 2


def share_layer_examples(examples):
    """Give the two layers of neighbors the same examples, and so the same forest."""
    other_layer = np.array([edge.WITHIN_LAYER_2, edge.WITHIN, edge.ACROSS_1_LAYER_2, edge.ACROSS_1], np.uint8)
    short_range = examples.select_rows(examples.kinds < edge.ACROSS_2)
    return examples.concatenate([examples, short_range._replace(kinds=other_layer[short_range.kinds])])


def build_graphs(examples, held_out, workers):
    def make_config(predict_weights):
        return GraphConfig(
            predict_weights,
            fit_cost_thresholds(held_out, [predict_weights(subclip.edges) for subclip in held_out]),
            ZERO_THRESHOLDS,
        )

    def merge_layers(edges):
        return edges._replace(kinds=np.where(edges.kinds < edge.ACROSS_2, edges.kinds & ~np.uint8(1), edges.kinds))

    four_forests = fit_edge_weights(
        share_layer_examples(examples),
        [replace(subclip, edges=merge_layers(subclip.edges)) for subclip in held_out],
        workers,
    )
    uncalibrated = replace(four_forests, precisions=np.tile(CALIBRATION_SCORES, (len(edge.EDGE_KINDS), 1)))
    default_model = LearntModel.load()
    return {
        "hand-weighted": make_config(compute_manual_weights),
        "learnt weights": make_config(lambda edges: uncalibrated.predict_weights(merge_layers(edges))),
        "+ calibration": make_config(lambda edges: four_forests.predict_weights(merge_layers(edges))),
        "+ topology": GraphConfig(default_model.predict_weights, default_model.cost_thresholds, ZERO_THRESHOLDS),
        "+ edge selection": GraphConfig(
            default_model.predict_weights, default_model.cost_thresholds, default_model.thresholds
        ),
    }


def time_call(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def iter_records(graphs, clips):
    """Yield a record for each clip, graph and partitioner."""
    for clip in clips:
        subclip = LabeledSubclip.from_clip(clip, range(clip.video.n_frames))
        for name, graph in graphs.items():
            reduced_subclip, reduce_seconds = time_call(
                ReducedSubclip.from_weights, subclip, graph.predict_weights(subclip.edges), graph.cost_thresholds
            )
            reduced, contract_seconds = time_call(reduced_subclip.build_graph, graph.thresholds)
            for method in PARTITIONERS if name in ("hand-weighted", "+ edge selection") else ["ncut"]:
                levels, partition_seconds = time_call(reduced.compute_levels, method)
                yield {
                    "graph": name,
                    "partitioner": method,
                    "clip": clip.name,
                    "counts": reduced_subclip.count_levels(levels),
                    "candidates": len(reduced_subclip.weights),
                    "edges": reduced_subclip.select_edges(graph.thresholds).sum(),
                    "reduce_s": reduce_seconds + contract_seconds,
                    "partition_s": partition_seconds,
                }


def print_report(records, plot=None):
    rows = {}
    curves = {}
    for key, group in pd.DataFrame(records).groupby(["partitioner", "graph"], sort=False):
        scores = compute_scores(dict(zip(group["clip"], group["counts"], strict=True)))
        curves[key] = scores
        rows[key] = {
            **{name: scores.summary[name] for name in OBJECTIVE_MEASURES},
            "mean": compute_mean_score(scores),
            **{name: scores.summary[name] for name in ("length_mean", "length_std", "clusters")},
            "edges_kept": group.edges.sum() / group.candidates.sum(),
            **group[["reduce_s", "partition_s"]].sum(),
        }
    table = pd.DataFrame(rows).T.sort_index(level=0, sort_remaining=False, kind="stable")
    print(table.to_string(float_format="{:.3f}".format))
    manual = table.loc["ncut", "hand-weighted"]
    learnt = table.loc["ncut", "+ edge selection"]
    print(f"Mean of the six measures: {learnt['mean'] - manual['mean']:+.3f} (the paper: +0.06)")
    print(f"Edges kept: {learnt.edges_kept:.0%} (the paper: 15%)")
    print(f"Time to partition: {learnt.partition_s / manual.partition_s:.0%} (the paper: 45%)")
    if plot:
        plot_curves({graph: scores for (method, graph), scores in curves.items() if method == "ncut"}, plot)


def main(training, validation, plot=None):
    with start_workers(1) as workers:
        graphs = build_graphs(*collect_training_data(find_clips(Path(training)), workers, progress=True), workers)
        clips = find_clips(Path(validation))
        smallest_clip = min(clips, key=lambda clip: np.prod(clip.video.shape))
        workers.call(lambda clip: list(iter_records(graphs, [clip])), smallest_clip)  # warm-up
        print_report(workers.call(lambda clips: list(iter_records(graphs, clips)), clips), plot)


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
