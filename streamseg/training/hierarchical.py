"""Training of the hierarchical method. Each round is fitted on the graphs that the previous rounds produce.

In the late rounds, a clip's graph is merged by forests that were fitted without that clip (cross-fitting). Otherwise
later rounds would train on graphs and scores far more accurate than those at inference.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from streamseg.agglomeration.greedy_merge import COST_UNIT, get_merge_costs
from streamseg.agglomeration.rounds import Round, add_candidate_edges, simulate_round
from streamseg.agglomeration.schedule import ROUND_CONFIGS, RoundConfig, find_round, validate_round_configs
from streamseg.compute.executors import Workers
from streamseg.compute.progress import ProgressReporter
from streamseg.errors import InputError
from streamseg.scoring.forest import Forest
from streamseg.scoring.model import EdgeClassifier, HierarchicalModel
from streamseg.settings import Progress
from streamseg.training.augmentations import get_middle_range
from streamseg.training.boosting import fit_forest, reduce_tree_count
from streamseg.training.clips import Clip
from streamseg.training.dataset import FOLD_COUNT, ClipSource, RoundGroup, list_sources
from streamseg.training.examples import EdgeSamples, has_boundaries, label_edges, make_training_graph, sample_edges
from streamseg.training.labeled_graph import LabeledGraph, StoredGraph
from streamseg.training.limits import check_resources
from streamseg.training.network import TrainingGraph, fit_network

NO_FOLD = FOLD_COUNT  # as the fold to exclude, it excludes none
# The lengths of the excerpts in the fine group.
EXCERPT_FRAMES = 12
CALIBRATION_EXCERPT_FRAMES = 24  # of a clip that calibrates the thresholds
MAX_SAMPLES_PER_CLIP = 3000  # in each round
MAX_EARLY_SAMPLES = 150_000
MAX_LATE_SAMPLES = 60_000
MIN_SOURCES_FOR_ALL_TREES = 100  # of labeled, augmented and synthetic clips together


def train_hierarchical(
    clips: Sequence[Clip], workers: Workers, scratch_directory: Path, progress: Progress
) -> HierarchicalModel:
    """Train a model with the rounds of `ROUND_CONFIGS` on labeled `clips`."""
    check_resources(clips, workers.count, scratch_directory)
    if not any(workers.map(lambda clip: has_boundaries(LabeledGraph.from_superpixels(clip)), clips)):
        raise InputError("the labels must mark at least two adjacent regions, such as an object and its background")
    return HierarchicalTrainer(workers, scratch_directory).fit(clips, progress)[0]


class _RoundInput(NamedTuple):
    """A clip's graph at the start of a round, and the training data from it."""

    graph: StoredGraph | None  # None if nothing reads it
    samples: EdgeSamples | None = None
    training_graph: TrainingGraph | None = None


@dataclass
class HierarchicalTrainer:
    """The state of one training run, which fits a model for each of `excluded_folds`, without it in the late rounds."""

    workers: Workers
    scratch_directory: Path
    configs: Sequence[RoundConfig] = ROUND_CONFIGS
    excluded_folds: Sequence[int] = (NO_FOLD,)
    graphs: dict[ClipSource, StoredGraph] = field(default_factory=dict)  # at the start of the current round
    forests: dict[int, dict[int, Forest]] = field(default_factory=dict)  # by round, then by excluded fold
    level_costs: dict[int, np.ndarray] = field(default_factory=dict)  # by round; the last cost is its threshold
    samples: list[tuple[int, EdgeSamples]] = field(default_factory=list)  # (fold, samples)
    training_graphs: list[tuple[int, TrainingGraph]] = field(default_factory=list)  # (fold, graph), for the network

    def __post_init__(self) -> None:
        validate_round_configs(self.configs)

    def fit(self, clips: Sequence[Clip], progress: Progress) -> list[HierarchicalModel]:
        """Return the models, in the order of `excluded_folds`."""
        with (
            threadpool_limits(1, "blas"),  # the workers are the threads, and the rounding depends on their number
            ProgressReporter("Training", progress, "steps").start(len(self.configs) + 1) as set_count,
        ):
            sources = list_sources(clips, self.workers, self.scratch_directory)
            tree_fraction = len(sources) / MIN_SOURCES_FOR_ALL_TREES
            self.configs = [reduce_tree_count(config, tree_fraction) for config in self.configs]
            for number in range(len(self.configs)):
                self._fit_round(number, sources)
                set_count(number + 1)
            models = list(self.workers.map(self._build_model, self.excluded_folds))
            set_count(len(self.configs) + 1)
        return models

    @property
    def _finest_round(self) -> int:
        return find_round(self.configs, "finest")

    @property
    def _last_sampled_round(self) -> int:
        """The last round whose graphs are needed. The network is fitted up to the default level."""
        return max(
            number
            for number, config in enumerate(self.configs)
            if config.fit_forest or config.reduction is not None or config.output_level == "default"
        )

    def _fit_round(self, number: int, sources: Sequence[ClipSource]) -> None:
        config = self.configs[number]
        if number <= self._last_sampled_round:
            self._collect_inputs(number, sources)
        if config.fit_forest:
            self._fit_forests(number)
        if config.cost_threshold is not None:
            start = min(self.level_costs[number - 1][-1], 0.9 * config.cost_threshold)  # the levels must ascend
            self.level_costs[number] = np.linspace(start, config.cost_threshold, config.n_levels + 1)[1:]
        elif config.reduction is not None:
            self._calibrate_round(number, config.reduction ** np.linspace(0, 1, config.n_levels + 1)[1:])

    def _collect_inputs(self, number: int, sources: Sequence[ClipSource]) -> None:
        """Advance the graphs to the start of round `number`, and add their edges to the training data."""
        config = self.configs[number]
        group = (
            RoundGroup.LATE
            if config.is_late
            else RoundGroup.FINE
            if number <= self._finest_round
            else RoundGroup.MIDDLE
        )
        sampled = [source for source in sources if source.config.first_group <= group]
        total_weight = sum(source.config.weight for source in sampled)
        count = min((MAX_LATE_SAMPLES if config.is_late else MAX_EARLY_SAMPLES) / total_weight, MAX_SAMPLES_PER_CLIP)
        if config.reset_samples or number == self._finest_round + 1:
            self.samples = []

        def make_input(source: ClipSource) -> _RoundInput:
            usage = source.config
            labeled = self._build_graph(number, source)
            is_read_again = usage.calibrates_thresholds or not self._rebuilds_graphs(number + 1)
            stored = StoredGraph(labeled, self.scratch_directory) if is_read_again else None
            if usage.first_group > group:
                return _RoundInput(stored)
            if config.candidate_edges:  # not to the stored graph, to which `agglomerate` adds them
                add_candidate_edges(labeled.graph, self._build_round(number, usage.fold, labeled.frame_area))
            labels = label_edges(labeled, config)
            samples = sample_edges(labeled, labels, config, usage.weight, count * usage.weight)
            training_graph = make_training_graph(labeled, labels, config, usage.weight) if config.use_network else None
            return _RoundInput(stored, samples, training_graph)

        if self._rebuilds_graphs(number):
            self.graphs = {}
        active = sampled if group == RoundGroup.FINE else sources
        for source, (stored, samples, training_graph) in zip(active, self.workers.map(make_input, active), strict=True):
            if stored:
                self.graphs[source] = stored
            if samples:
                self.samples.append((source.config.fold, samples))
            if training_graph and training_graph.weights.any():
                self.training_graphs.append((source.config.fold, training_graph))

    def _rebuilds_graphs(self, number: int) -> bool:
        """Return whether the graphs of round `number` are built from the frames, and not from the previous round's."""
        return number in (0, 1, self._finest_round + 1)

    def _build_graph(self, number: int, source: ClipSource) -> LabeledGraph:
        """Return the input of round `number`. The fine group uses excerpts, since its graphs are large."""
        usage = source.config
        if not self._rebuilds_graphs(number):
            labeled = self.graphs[source].load()
            labeled.apply_round(self._build_round(number - 1, usage.fold, labeled.frame_area))
            return labeled
        clip = source.make_clip()
        if number == 0:
            return LabeledGraph.from_superpixels(clip)
        excerpt = get_middle_range(clip, CALIBRATION_EXCERPT_FRAMES if usage.calibrates_thresholds else EXCERPT_FRAMES)
        rounds = [self._build_round(earlier, NO_FOLD, prod(clip.working_size)) for earlier in range(number)]
        return LabeledGraph.from_clip(clip, excerpt if number <= self._finest_round else clip.labeled_range, rounds)

    def _fit_forests(self, number: int) -> None:
        config = self.configs[number]
        folds = set(self.excluded_folds if config.is_late else [NO_FOLD])
        if config.is_late and (number < self._last_sampled_round or config.reduction is not None):
            folds |= set(range(FOLD_COUNT))  # these merge the graphs
        forests = self.workers.map(lambda fold: fit_forest(config, _exclude_fold(self.samples, fold)), folds)
        self.forests[number] = dict(zip(folds, forests, strict=True))

    def _calibrate_round(self, number: int, reductions: np.ndarray) -> None:
        def simulate_merges(source: ClipSource) -> tuple[int, np.ndarray]:
            labeled = self.graphs[source].load()
            round_ = self._build_round(number, source.config.fold, labeled.frame_area)
            add_candidate_edges(labeled.graph, round_)
            return len(labeled.graph.regions), get_merge_costs(simulate_round(labeled.graph, round_))

        sources = [source for source in self.graphs if source.config.calibrates_thresholds]
        region_counts, merge_costs = zip(*self.workers.map(simulate_merges, sources), strict=True)
        self.level_costs[number] = find_level_costs(region_counts, merge_costs, reductions)

    def _build_model(self, fold: int) -> HierarchicalModel:
        network = fit_network(_exclude_fold(self.training_graphs, fold))
        numbers = range(len(self.configs))
        forests = [self._get_forest(number, fold) for number in numbers]
        thresholds = np.array([self.level_costs[number][-1] for number in numbers])
        coarse_numbers = numbers[self._finest_round + 1 :]
        levels = np.array([(number, cost) for number in coarse_numbers for cost in self.level_costs[number]])
        default_level = int(np.count_nonzero(levels[:, 0] <= find_round(self.configs, "default")))
        return HierarchicalModel(self.configs, forests, thresholds, network, levels, default_level)

    def _get_forest(self, number: int, fold: int) -> Forest:
        latest = max(fitted for fitted in self.forests if fitted <= number)
        return self.forests[latest][fold if self.configs[latest].is_late else NO_FOLD]

    def _build_round(self, number: int, fold: int, frame_area: int) -> Round:
        """Build round `number` with the latest forest. Until its cost threshold is set, it merges all regions."""
        classifier = EdgeClassifier(self.configs[number], self._get_forest(number, fold), None, frame_area)
        return classifier.build_round(number, self.level_costs[number][-1] if number in self.level_costs else 1)


def _exclude_fold[Data](data: Sequence[tuple[int, Data]], excluded: int) -> list[Data]:
    return [item for fold, item in data if fold != excluded]


def find_level_costs(
    region_counts: Sequence[int], merge_costs: Sequence[np.ndarray], reductions: np.ndarray
) -> np.ndarray:
    """Find the costs at which the geometric mean of the region counts has fallen by each factor in `reductions`.

    `region_counts` and `merge_costs` have an entry per graph: its initial count, and the cost of each of its merges.
    """
    costs = np.concatenate([[0], *merge_costs])
    counts = [count - np.arange(len(each) + 1) for count, each in zip(region_counts, merge_costs, strict=True)]
    log_reductions = np.concatenate([[0], *(-np.diff(np.log(count)) for count in counts)]) / len(region_counts)
    order = np.argsort(costs)
    return np.interp(np.log(reductions), log_reductions[order].cumsum(), costs[order]) + 1 / COST_UNIT
