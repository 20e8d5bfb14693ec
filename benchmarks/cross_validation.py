"""Cross-validate the default level, with each part of the scoring switched off in turn.

usage: cross_validation.py CLIPS

CLIPS is a directory as for `streamseg train`. Each clip, and some clips that are generated from its fold, is scored by
late rounds that were fitted without that fold. Scores are at the working size, before postprocessing.
"""

import sys
from copy import deepcopy
from dataclasses import replace
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from streamseg.agglomeration.schedule import find_round
from streamseg.compute.executors import start_workers
from streamseg.evaluation.overlaps import Overlaps
from streamseg.training.clips import DENSE_KINDS, find_clips
from streamseg.training.dataset import FOLD_COUNT, GENERATORS, assign_folds
from streamseg.training.foreground import link_foreground
from streamseg.training.hierarchical import HierarchicalTrainer
from streamseg.training.labeled_graph import LabeledGraph
from streamseg.training.sprites import SourceFrames

GENERATED_CLIPS_PER_FOLD = 3  # for each generator; their seeds are below those of training
STILL_INTERVAL = 8


def remove_finder(config, name):
    return config._replace(candidate_edges=[each for each in config.candidate_edges if each != name])


VARIANTS = {
    "full": lambda config: config,
    "no network": lambda config: config._replace(use_network=False),
    "no odds scaling": lambda config: config._replace(scale_odds=False),
    "no deferral": lambda config: config._replace(max_separation_growth=None),
    "no successors": lambda config: remove_finder(config, "successors"),
    "no fragments": lambda config: remove_finder(config, "fragments"),
}


def compute_object_iou(labeled):
    """Return the mean IoU of the true objects, matched one to one with the regions."""
    counts = labeled.label_counts.tocoo()
    # `match_objects` excludes region 0 and segment 0, but a dense clip has no background.
    ious = Overlaps(counts.row + 1, counts.col + (labeled.kind in DENSE_KINDS), counts.data).match_objects()
    return ious.mean() if ious.size else np.nan


def score_variants(clip, model):
    """Return the object IoU of `clip` for each variant of `model`. Round 0 is shared."""
    frame_area = prod(clip.working_size)
    initial = LabeledGraph.from_clip(clip, clip.labeled_range, model.build_rounds(frame_area)[:1])
    scores = {}
    for name, change in VARIANTS.items():
        variant = replace(model, round_configs=list(map(change, model.round_configs)))
        labeled = deepcopy(initial)
        for round_ in variant.build_rounds(frame_area)[1 : find_round(model.round_configs, "default") + 1]:
            labeled.apply_round(round_)
        scores[name] = compute_object_iou(labeled)
    return scores


def iter_held_out_clips(clips, fold):
    """Yield (data set, clip) for the videos of `fold`, and for clips that are generated from it."""
    clips = [link_foreground(clip) for clip, each in zip(clips, assign_folds(clips), strict=True) if each == fold]
    videos = [clip for clip in clips if not clip.is_still]
    yield from ((clip.name.split("-")[0], clip) for clip in videos)
    stills = [clip for clip in clips if clip.is_still][::STILL_INTERVAL]
    sources = [SourceFrames.from_clip(clip) for clip in videos + stills]
    for generate, *_ in GENERATORS:
        for seed in range(fold, FOLD_COUNT * GENERATED_CLIPS_PER_FOLD, FOLD_COUNT):
            yield generate.__name__.split("_")[1], generate(sources, seed)


def print_scores(clips, models):
    """Print the mean of each data set, and each variant's mean change over all clips with its standard error."""
    rows = [
        {"data": name, **score_variants(clip, model)}
        for fold, model in enumerate(models)
        for name, clip in iter_held_out_clips(clips, fold)
    ]
    table = pd.DataFrame(rows).set_index("data")
    changes = table.sub(table["full"], axis=0).agg(["mean", "sem"])
    print(pd.concat([table.groupby("data").mean(), changes]).round(3).to_string())


def main(clip_directory):
    clips = find_clips(clip_directory)
    with start_workers() as workers, TemporaryDirectory() as scratch_directory:
        trainer = HierarchicalTrainer(workers, Path(scratch_directory), excluded_folds=range(FOLD_COUNT))
        models = trainer.fit(clips, progress=True)
    print_scores(clips, models)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
