"""Scores from counts, as VSB100 (Galasso et al., 2013) and BSDS (Arbeláez et al., 2011) define them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from streamseg.evaluation.counts import ClipCounts

MEASURES = {"bpr": "boundary", "vpr": "volume"}


@dataclass(frozen=True)
class Scores:
    """The scores of a clip or a data set.

    Attributes
    ----------
    summary : dict
        The object IoU of the default labels, if there are such labels and true objects. Then scores for which the
        ground truth chooses the level: ODS, OSS and AP of BPR and VPR; the covering at ODS, at OSS and with the best
        region from any level; and the region length and number of clusters at the level with the best VPR.
    levels : DataFrame
        Precision, recall, F, covering, length and clusters at each level, over all clips.
    clips : DataFrame
        Each clip's object IoU, and its best F and covering.
    at_n_clusters : dict or None
        The columns of `levels` for the clusters, if every result was made with `n_clusters`.
    """

    summary: dict[str, float]
    levels: pd.DataFrame
    clips: pd.DataFrame
    at_n_clusters: dict[str, float] | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes in a JSON-serializable form, with each table as a list of records."""
        return {
            "summary": self.summary,
            "levels": self.levels.reset_index().to_dict("records"),
            "clips": self.clips.replace(np.nan, None).reset_index().to_dict("records"),
            "at_n_clusters": self.at_n_clusters,
        }

    def __str__(self) -> str:
        levels = self.levels
        if self.at_n_clusters:
            levels = pd.concat([levels, pd.DataFrame(self.at_n_clusters, ["K"])]).rename_axis("level")
        tables = [levels, self.clips] if len(self.clips) > 1 else [levels]
        summary = dict(self.summary)
        headline = [f"object_iou  {summary.pop('object_iou'):.3f}  (default level)"] if "object_iou" in summary else []
        *texts, last = (table.to_string(float_format="{:.3f}".format) for table in (*tables, pd.Series(summary)))
        return "\n\n".join([*headline, *texts, f"With the level chosen by the ground truth:\n{last}"])


def compute_scores(clips: Mapping[str, ClipCounts]) -> Scores:
    """Sum the counts of `clips` level by level, and compute the scores.

    Levels are aligned at the coarsest. A clip with fewer levels repeats its finest level.
    """
    level_count = max(len(clip.totals) for clip in clips.values())
    totals = {
        name: clip.totals.assign(covered=clip.covering.sum(axis=1))
        .iloc[np.maximum(np.arange(-level_count, 0) + len(clip.totals), 0)]
        .reset_index(drop=True)
        for name, clip in clips.items()
    }
    metrics = {name: _compute_metrics(table) for name, table in totals.items()}
    pooled = pd.concat(totals.values()).groupby(level=0).sum()
    levels = _compute_metrics(pooled).assign(clusters=pooled.regions / len(totals)).rename_axis("level")

    def compute_oss(column: str) -> float:
        best_rows = [totals[name].loc[metrics[name][column].idxmax()] for name in totals]
        return _compute_metrics(pd.DataFrame([sum(best_rows)]))[column].item()

    object_ious = pd.Series({name: clip.object_iou for name, clip in clips.items()})
    summary = {"object_iou": object_ious.mean()} if object_ious.notna().any() else {}
    for measure in MEASURES:
        precision, recall = levels[f"{measure}_precision"].to_numpy(), levels[f"{measure}_recall"].to_numpy()
        summary[f"{measure}_ods"] = _compute_max_f_measure(precision, recall)
        summary[f"{measure}_oss"] = compute_oss(f"{measure}_f")
        summary[f"{measure}_ap"] = _compute_average_precision(precision, recall)
    summary["covering_ods"] = levels.covering.max()
    summary["covering_oss"] = compute_oss("covering")
    summary["covering_best"] = sum(clip.covering.max().sum() for clip in clips.values()) / pooled.voxels[0]
    summary |= levels.loc[levels.vpr_f.idxmax(), ["length_mean", "length_std", "clusters"]].to_dict()
    clip_maxima = pd.DataFrame({name: table[["bpr_f", "vpr_f", "covering"]].max() for name, table in metrics.items()})
    clip_scores = pd.concat([object_ious.rename("object_iou"), clip_maxima.T], axis=1).rename_axis("clip")
    return Scores({name: float(value) for name, value in summary.items()}, levels, clip_scores)


def _compute_metrics(totals: pd.DataFrame) -> pd.DataFrame:
    metrics: dict[str, pd.Series] = {}
    for measure, kind in MEASURES.items():
        precision = _compute_ratio(totals[f"{kind}_correct"], totals[f"{kind}_predicted"])
        recall = _compute_ratio(totals[f"{kind}_recalled"], totals[f"{kind}_true"])
        metrics |= {f"{measure}_precision": precision, f"{measure}_recall": recall}
        metrics[f"{measure}_f"] = _compute_f_measure(precision, recall)
    mean = totals.lengths / totals.regions
    std = np.sqrt(np.maximum(totals.squared_lengths / totals.regions - mean**2, 0))
    return pd.DataFrame(metrics).assign(covering=totals.covered / totals.voxels, length_mean=mean, length_std=std)


def _compute_ratio(numerator: Any, denominator: Any) -> Any:
    """Divide, with 0 / 0 = 0 as in the benchmarks."""
    return numerator / (denominator + (denominator == 0))


def _compute_f_measure(precision: Any, recall: Any) -> Any:
    return _compute_ratio(2 * precision * recall, precision + recall)


def _compute_max_f_measure(precision: np.ndarray, recall: np.ndarray) -> float:
    """Return the maximum F-measure on the precision-recall curve, interpolated linearly between levels."""
    levels = np.arange(len(recall))
    samples = np.linspace(0, levels[-1], 99 * levels[-1] + 1)
    return _compute_f_measure(np.interp(samples, levels, precision), np.interp(samples, levels, recall)).max()


def _compute_average_precision(precision: np.ndarray, recall: np.ndarray) -> float:
    """Return the area under the curve between its minimum and maximum recall; for one point, precision × recall."""
    recall, indices = np.unique(recall, return_index=True)
    if len(recall) == 1:
        return recall[0] * precision.max()
    return 0.01 * np.interp(np.linspace(0, 1, 101), recall, precision[indices], left=0, right=0).sum()
