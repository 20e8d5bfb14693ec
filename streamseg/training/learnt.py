"""Training of the learnt method: forests on most clips, then calibration and edge selection on held-out clips."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, count

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import average_precision_score

from streamseg.compute.executors import Workers
from streamseg.compute.progress import ProgressReporter
from streamseg.errors import InputError
from streamseg.evaluation.counts import ClipCounts
from streamseg.evaluation.scores import compute_scores
from streamseg.methods.learnt.candidate_edges import EDGE_KINDS, FEATURE_NAMES
from streamseg.methods.learnt.model import CALIBRATION_SCORES, LearntModel
from streamseg.scoring.forest import Forest
from streamseg.settings import Progress
from streamseg.training.clips import Clip
from streamseg.training.edge_selection import ReducedSubclip, compute_mean_score, fit_cost_thresholds, search_thresholds
from streamseg.training.foreground import link_foreground
from streamseg.training.subclips import EdgeExamples, LabeledSubclip, find_labeled_ranges
from streamseg.training.tree_conversion import TreeNodes, convert_trees

log = logging.getLogger(__name__)

# For each edge kind: the paper's features, plus color and motion for the long-range edges.
ALLOWED_FEATURES = (
    "aba sta sta_chi2 text text_chi2 size abm stm stm_chi2 sd",
    "aba sta sta_chi2 text text_chi2 size stm stm_chi2 sd",
    "sta sta_chi2 text text_chi2 size stm stm_chi2 sd stt",
    "sta sta_chi2 text text_chi2 size stm stm_chi2 sd stt",
    "sta sta_chi2 text text_chi2 size stm sd stt ltt cit",
    "sta sta_chi2 text_chi2 size stm sd ltt cit td",
)
TREE_COUNT = 16
MAX_DEPTH = 10
MIN_LEAF_SAMPLES = 15
EXAMPLES_PER_CLIP = 1200  # for each edge kind and class
DENSE_CLIP_FACTOR = 6  # only densely labeled clips have negative examples within the background
_MIN_EXAMPLES = 20  # for each edge kind and class, over all clips
_SEARCH_TREE_COUNT = 8
_MAX_SEARCH_EXAMPLES = 6000
_MAX_HELD_OUT_CLIPS = 10  # their whole graphs are kept in memory


def train_learnt(clips: Sequence[Clip], workers: Workers, progress: Progress, search_features: bool) -> LearntModel:
    """Fit a complete model to `clips`. With `search_features`, each forest uses its best subset of features."""
    examples, held_out = collect_training_data(list(workers.map(link_foreground, clips)), workers, progress)
    model = fit_edge_weights(examples, held_out, workers, search_features)
    return replace(model, thresholds=fit_selection_thresholds(model, held_out, workers, progress))


def collect_training_data(
    clips: Sequence[Clip], workers: Workers, progress: Progress
) -> tuple[EdgeExamples, list[LabeledSubclip]]:
    """Hold out one subclip of every third clip. Returns the examples of the other clips, and those subclips."""
    held_out = list(clips[1 :: max(3, math.ceil(len(clips) / _MAX_HELD_OUT_CLIPS))] or clips)
    training = [clip for clip in clips if all(clip is not other for other in held_out)]
    if not training:
        log.warning("With one clip none can be held out, so the model's calibration will be overconfident.")
    tasks = [(clip, frames) for clip in training or clips for frames in find_labeled_ranges(clip)]
    reporter = ProgressReporter("Sampling examples", progress, "subclips")
    examples = list(reporter.iterate(workers.map(_sample_examples, tasks), len(tasks)))
    reporter = ProgressReporter("Held-out clips", progress, "subclips")
    subclips = reporter.iterate(workers.map(_load_longest_subclip, held_out), len(held_out))
    return EdgeExamples.concatenate(examples), [subclip for subclip in subclips if subclip.truth.frames]


def _sample_examples(task: tuple[Clip, range]) -> EdgeExamples:
    clip, frames = task
    fraction = np.isin(clip.truth.frames, frames).mean() * (DENSE_CLIP_FACTOR if clip.is_dense else 1)
    return LabeledSubclip.from_clip(clip, frames).sample_examples(math.ceil(EXAMPLES_PER_CLIP * fraction))


def _load_longest_subclip(clip: Clip) -> LabeledSubclip:
    return LabeledSubclip.from_clip(clip, max(find_labeled_ranges(clip), key=len))


def fit_edge_weights(
    examples: EdgeExamples, held_out: Sequence[LabeledSubclip], workers: Workers, search_features: bool = False
) -> LearntModel:
    """Fit the forests, their calibration and the cost thresholds. The returned model selects every edge.

    An edge kind with too few examples keeps the default model's forest.
    """
    training_sets = [examples.select_rows(examples.kinds == kind) for kind in range(len(EDGE_KINDS))]
    if not held_out or not any(map(_has_enough_examples, training_sets)):
        raise InputError("the labels must mark at least two adjacent segments, such as an object and its background")
    held_out_examples = EdgeExamples.concatenate([subclip.sample_examples(EXAMPLES_PER_CLIP) for subclip in held_out])
    forests, precisions = [], []
    for kind, (kind_name, training) in enumerate(zip(EDGE_KINDS, training_sets, strict=True)):
        if not _has_enough_examples(training):
            log.warning('The labels give too few examples of "%s" edges, which keep the default forest.', kind_name)
            default_model = LearntModel.load()
            forests.append(default_model.forests[kind])
            precisions.append(default_model.precisions[kind])
            continue
        validation = held_out_examples.select_rows(held_out_examples.kinds == kind)
        validation = validation if _has_enough_examples(validation) else training
        columns = [FEATURE_NAMES.index(name) for name in ALLOWED_FEATURES[kind].split()]
        if search_features:
            columns = search_feature_subsets(training, validation, columns, workers)
            log.info('The "%s" edges use %s.', kind_name, ", ".join(FEATURE_NAMES[column] for column in columns))
        forests.append(fit_forest(training, columns))
        precisions.append(calibrate_scores(forests[-1].predict(validation.features), validation.is_same))
    model = LearntModel(forests, np.array(precisions), np.zeros(len(EDGE_KINDS)), cost_thresholds=np.empty(0))
    weights = [model.predict_weights(subclip.edges) for subclip in held_out]
    return replace(model, cost_thresholds=fit_cost_thresholds(held_out, weights))


def _has_enough_examples(examples: EdgeExamples) -> bool:
    return bool(np.bincount(examples.is_same, minlength=2).min() >= _MIN_EXAMPLES)


def fit_forest(examples: EdgeExamples, columns: Sequence[int], tree_count: int = TREE_COUNT) -> Forest:
    """Fit a class-balanced random forest to the feature `columns`. The returned forest takes rows of all features."""
    forest = RandomForestClassifier(
        tree_count, max_depth=MAX_DEPTH, min_samples_leaf=MIN_LEAF_SAMPLES, class_weight="balanced", random_state=0
    ).fit(examples.features[:, columns], examples.is_same)
    trees = []
    for tree in (estimator.tree_ for estimator in forest.estimators_):
        features = np.take(columns, tree.feature.clip(0))
        values = tree.value[:, 0, 1] / tree_count
        trees.append(TreeNodes(tree.children_left, tree.children_right, features, tree.threshold, values))
    return convert_trees(trees, MAX_DEPTH)


def search_feature_subsets(
    training: EdgeExamples, validation: EdgeExamples, columns: Sequence[int], workers: Workers
) -> list[int]:
    """Fit a small forest to every subset of `columns`. Returns the smallest subset with the best average precision."""
    subsets = [list(subset) for size in range(len(columns)) for subset in combinations(columns, size + 1)]
    sample = training.select_rows(np.random.default_rng(0).permutation(len(training.kinds))[:_MAX_SEARCH_EXAMPLES])
    return subsets[np.argmax(list(workers.map(partial(_score_feature_subset, sample, validation), subsets)))]


def _score_feature_subset(training: EdgeExamples, validation: EdgeExamples, columns: list[int]) -> float:
    forest = fit_forest(training, columns, _SEARCH_TREE_COUNT)
    return average_precision_score(validation.is_same, forest.predict(validation.features))


def calibrate_scores(scores: np.ndarray, is_same: np.ndarray) -> np.ndarray:
    """Return the class-balanced precision of the edges whose score reaches each of `CALIBRATION_SCORES`.

    Almost all edges are positive, so without balancing every precision would be close to 1.
    """
    tpr, fpr = ((scores[mask, None] >= CALIBRATION_SCORES).mean(axis=0) for mask in (is_same, ~is_same))
    precisions = np.maximum.accumulate(np.divide(tpr, tpr + fpr, out=np.zeros_like(tpr), where=tpr > 0))
    # A small linear term makes the mapping strictly increasing, which preserves the order of the edges.
    return 0.98 * precisions + 0.02 * (1 + CALIBRATION_SCORES) / 2


def fit_selection_thresholds(
    model: LearntModel, held_out: Sequence[LabeledSubclip], workers: Workers, progress: Progress
) -> np.ndarray:
    """Return the threshold for each edge kind that maximizes the normalized cut's BPR and VPR on `held_out`."""
    reduced = [
        ReducedSubclip.from_weights(subclip, model.predict_weights(subclip.edges), model.cost_thresholds)
        for subclip in held_out
    ]
    evaluation_numbers = count(1)
    with ProgressReporter("Selecting edges", progress, "settings").start(None) as set_count:

        def evaluate_thresholds(thresholds: np.ndarray) -> float:
            counts = list(workers.map(partial(_count_ncut_levels, thresholds), reduced))
            set_count(next(evaluation_numbers))
            return compute_mean_score(compute_scores({str(index): clip for index, clip in enumerate(counts)}))

        return search_thresholds(evaluate_thresholds)


def _count_ncut_levels(thresholds: np.ndarray, subclip: ReducedSubclip) -> ClipCounts:
    return subclip.count_levels(subclip.build_graph(thresholds).compute_levels("ncut"))
