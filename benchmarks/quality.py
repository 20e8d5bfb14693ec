"""Score a method on labeled clips. For the default method, also compare PIC's K clusters with the tree's cut at K.

usage: quality.py [METHOD] CLIP...

Each CLIP is a directory as for `streamseg train`. docs/benchmarks.md defines the scores.
"""

import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import streamseg
from streamseg.agglomeration.merge_tree import MergeTree
from streamseg.partition.refinement import refine_tree_cut
from streamseg.training.clips import find_clips

REGION_COUNTS = (20, 100, 500)
CLUSTER_COUNTS = (5, 20, 100)
MAX_SEGMENT_COUNT = 256


class CutScores(NamedTuple):
    region_count: int
    achievable_iou: float  # the mean over segments, when each region joins the segment that it overlaps most
    best_ious: np.ndarray  # of each segment with a single region
    volume_f: float


def count_overlaps(finest, clip):
    """Return the contingency table in voxels, with a row per finest id and a column per ground-truth segment."""
    counts = np.zeros((finest.n_regions + 1) * MAX_SEGMENT_COUNT, np.int64)
    for frame_index in clip.truth.frames:
        truth = clip.truth.read(frame_index)[0]
        pairs = finest[frame_index].astype(np.int64) * MAX_SEGMENT_COUNT + truth
        counts += np.bincount(pairs[truth >= 0], minlength=len(counts))
    table = counts.reshape(-1, MAX_SEGMENT_COUNT)
    return table[:, table.any(axis=0)]


def score_cut(overlaps, lookup, is_dense):
    """Score the cut that `lookup` makes of the finest regions. Background is a segment only if `is_dense`."""
    table = pd.DataFrame(overlaps).groupby(lookup).sum().to_numpy()
    table = table[table.any(axis=1)]
    segment_sizes = table.sum(axis=0)
    region_sizes = table.sum(axis=1, keepdims=True)
    segment_count = len(segment_sizes)
    confusion = np.eye(segment_count, dtype=np.int64)[table.argmax(axis=1)].T @ table
    achievable_ious = confusion.diagonal() / (confusion.sum(axis=1) + segment_sizes - confusion.diagonal())
    best_ious = (table / (region_sizes + segment_sizes - table)).max(axis=0)
    precision = (table.max(axis=1).sum() - segment_sizes.max()) / (segment_sizes.sum() - segment_sizes.max())
    recall = (table.max(axis=0).sum() - segment_count) / (segment_sizes.sum() - segment_count)
    volume_f = 2 * precision * recall / (precision + recall)
    first_segment = 0 if is_dense else 1
    return CutScores(len(table), achievable_ious[first_segment:].mean(), best_ious[first_segment:], volume_f)


def score_clip(clip, method="hierarchical", **options):
    """Segment `clip` with `options`, and return its scores by name."""
    start = time.process_time()
    result = streamseg.segment(clip.video, method=method, **options)
    row = {"CPU ms per frame": (time.process_time() - start) / clip.video.n_frames * 1000}
    overlaps = count_overlaps(result.cut(level=0), clip)
    row |= score_hierarchy(result, overlaps, clip)
    return row | (compute_pic_gains(result, overlaps, clip) if method == "hierarchical" else {})


def score_hierarchy(result, overlaps, clip):
    """Return the scores of the levels of `result` by name, from the `overlaps` of its finest regions."""
    row = {}
    lookups = [result.lookup(level) for level in np.argsort(result.region_counts)]
    lookups.insert(0, np.ones_like(lookups[0]))
    cuts = [score_cut(overlaps, lookup, clip.is_dense) for lookup in lookups]
    region_counts, achievable_ious, best_ious, volume_fs = zip(*cuts, strict=True)
    for count in REGION_COUNTS:
        row[f"iou{count}"] = np.interp(np.log(count), np.log(region_counts), achievable_ious)
    row["covering"] = np.max(best_ious, axis=0).mean()
    row["vpr"] = max(volume_fs)
    row["default_iou"] = score_cut(overlaps, result.lookup(result.default_level), clip.is_dense).best_ious.mean()
    return row


def compute_pic_gains(result, overlaps, clip):
    """Return the scores of PIC's clusters minus those of the tree's cut, for each of `CLUSTER_COUNTS`."""
    tree = MergeTree(result.store.open_array("tree/parent")[:], result.store.open_array("tree/rank")[:])
    gains = {}
    for requested_count in CLUSTER_COUNTS:
        count = min(requested_count, result.region_counts[0])
        cut = score_cut(overlaps, tree.cut(count), clip.is_dense)
        pic = score_cut(overlaps, refine_tree_cut(tree, result.store.read_table("edges"), count), clip.is_dense)
        gains[f"PIC{requested_count} iou"] = pic.achievable_iou - cut.achievable_iou
        gains[f"PIC{requested_count} cov"] = (pic.best_ious - cut.best_ious).mean()
        gains[f"PIC{requested_count} vpr"] = pic.volume_f - cut.volume_f
    return gains


def main(arguments):
    method, *directories = ["hierarchical", *arguments] if Path(arguments[0]).exists() else arguments
    clips = [clip for directory in directories for clip in find_clips(Path(directory))]
    streamseg.segment(clips[0].video.subclip(0, 8), method=method)  # warm-up, so that loading kernels is not timed
    table = pd.DataFrame({clip.name: score_clip(clip, method) for clip in clips}).T
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if len(sys.argv) > 1 else __doc__)
