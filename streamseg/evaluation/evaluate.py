"""The public function `evaluate`: scores for one result or for a data set."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from streamseg.errors import InputError, OptionError
from streamseg.evaluation.counts import ClipCounts, count_clip
from streamseg.evaluation.ground_truth import open_ground_truth
from streamseg.evaluation.pairing import is_data_set, open_aligned_truth, pair_clips
from streamseg.evaluation.scores import Scores, compute_scores
from streamseg.result.objects import Objects
from streamseg.result.result import Result
from streamseg.result.selection import Selection
from streamseg.store.outputs import stage_file
lazy from streamseg.evaluation import plots  # matplotlib is slow to import


def evaluate(result: Any, truth: Any, *, plot: str | PathLike[str] | None = None, overwrite: bool = False) -> Scores:
    """Score the default labels by object IoU, and every level by boundary and volume precision-recall and covering.

    Parameters
    ----------
    result
        For one clip: a `Result`, `Objects`, a path, a `Selection`, a label array (t, y, x), or a list of arrays from
        fine to coarse. Lazy arrays are read a volume at a time. For a data set: a directory of NAME.zarr results, or a
        dict from name to clip.
    truth
        For one clip: a directory of label images, an array (t, [annotator,] y, x) or a dict from frame number to
        labels, with the source's frame numbers and size. For a data set: a dict by name, or a directory whose
        subdirectories are named after the results or their videos.
    plot
        An image file for the precision-recall curves. It must be new, unless `overwrite` is set.

    Examples
    --------
    >>> streamseg.evaluate("clip.zarr", "clip/labels").summary["object_iou"]
    """
    if plot is None:
        return _score_clips(result, truth)[1]
    if Path(plot).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise OptionError(f"cannot plot to {plot}: name a .png, .svg or .pdf file")
    with stage_file(plot, overwrite) as path:
        title, scores = _score_clips(result, truth)
        plots.plot_curves({title: scores}, path)
    return scores


def _score_clips(result: Any, truth: Any) -> tuple[str, Scores]:
    """Return a title for the clips, and their scores."""
    counts = {}
    cluster_counts = {}
    for name, segmentation, labels in pair_clips(result, truth):
        try:
            counts[str(name)], clusters = _count_segmentation(segmentation, labels)
        except InputError as error:
            raise InputError(f"{name}: {error}" if is_data_set(result) else str(error)) from None
        if clusters:
            cluster_counts[str(name)] = clusters
    scores = compute_scores(counts)
    if len(cluster_counts) == len(counts):
        scores = replace(scores, at_n_clusters=compute_scores(cluster_counts).levels.iloc[0].to_dict())
    return next(iter(counts)) if len(counts) == 1 else f"{len(counts)} clips", scores


def _count_segmentation(segmentation: Any, truth: Any) -> tuple[ClipCounts, ClipCounts | None]:
    """Return the counts of the levels, and those of the clusters if the result has any."""
    if isinstance(segmentation, Result):
        n_levels = len(segmentation.region_counts)
        has_clusters = segmentation.manifest.outline.n_clusters
        lookups = [segmentation.lookup(level) for level in [*range(n_levels), *([None] if has_clusters else [])]]
        default_level = n_levels if has_clusters else segmentation.default_level
        all_counts = count_clip(segmentation.cut(0), open_aligned_truth(truth, segmentation), lookups, default_level)
        return all_counts[:n_levels], all_counts[n_levels:] if has_clusters else None
    if isinstance(segmentation, Objects):
        return count_clip(segmentation.cut(), open_aligned_truth(truth, segmentation)), None
    if isinstance(segmentation, Selection):
        return count_clip(segmentation.mask(), open_aligned_truth(truth, segmentation.result)), None
    levels = segmentation if isinstance(segmentation, Sequence) and segmentation else [segmentation]
    ground_truth = open_ground_truth(truth)
    return ClipCounts.stack([count_clip(labels, ground_truth) for labels in levels]), None
