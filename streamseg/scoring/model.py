"""The hierarchical method's model: the round table, a forest and a cost threshold per round, and the network."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from streamseg.agglomeration.greedy_merge import UNLIMITED, MergeCriterion
from streamseg.agglomeration.rounds import EdgeBatches, Round
from streamseg.agglomeration.schedule import RoundConfig, find_round
from streamseg.compute.jit import kernel
from streamseg.features.edge_features import compute_edge_features
from streamseg.features.schema import EDGE_SCHEMA, FEATURE_NAMES, REGION_SCHEMA
from streamseg.scoring.candidate_edges import find_fragment_candidates, find_successor_candidates
from streamseg.scoring.forest import Forest
from streamseg.scoring.graph_network import EdgeInputs, GraphNetwork
from streamseg.scoring.model_io import MODEL_DIRECTORY, check_names_supported, read_model, write_model

DEFAULT_MODEL_PATH = MODEL_DIRECTORY / "hierarchical.npz"

SCORE_OFFSET = 0.005  # added to every score, so that size orders the edges whose probability is near 0
# `RoundConfig` and model files refer to these by name.
CANDIDATE_FINDERS = {"successors": find_successor_candidates, "fragments": find_fragment_candidates}


@dataclass(frozen=True)
class EdgeClassifier:
    """The scoring function of one round. The forest and the network give logits that the endpoints differ."""

    config: RoundConfig
    forest: Forest
    network: GraphNetwork | None  # None in training, until it is fitted
    frame_area: int

    def build_round(self, number: int, cost_threshold: float) -> Round:
        """Build round `number`, which scores edges with this classifier and merges up to `cost_threshold`."""
        config = self.config
        max_duration = config.max_duration or UNLIMITED
        max_size = UNLIMITED
        if config.max_duration and config.min_regions_per_frame:
            max_size = config.max_duration * self.frame_area // config.min_regions_per_frame
        criterion = MergeCriterion(
            float(cost_threshold),
            float(self.frame_area),
            float(config.size_exponent),
            max_duration,
            max_size,
            bool(config.scale_odds),
            np.inf if config.max_separation_growth is None else float(config.max_separation_growth),
        )
        finders = [partial(CANDIDATE_FINDERS[name], frame_area=self.frame_area) for name in config.candidate_edges]
        return Round(number, self._score_batches, criterion, config.use_network or bool(finders), finders)

    def _score_batches(self, regions: np.ndarray, batches: EdgeBatches) -> Iterator[np.ndarray]:
        if self.network and self.config.use_network:
            logits = self._average_logits(self.network, regions, batches)
        else:
            logits = (self.forest.predict(compute_edge_features(regions, *batch, self.frame_area)) for batch in batches)
        return map(_convert_logits, logits)

    def _average_logits(self, network: GraphNetwork, regions: np.ndarray, batches: EdgeBatches) -> Iterator[np.ndarray]:
        forest_logits = []
        encoded_batches = []
        for batch in batches:
            inputs = EdgeInputs.from_tables(regions, *batch, self.frame_area)
            forest_logits.append(self.forest.predict(inputs.features))
            encoded_batches.append(network.encode_edges(inputs))
        for first, second in zip(forest_logits, network.predict(encoded_batches, len(regions)), strict=True):
            yield (first + second) / 2


@kernel
def _convert_logits(logits: np.ndarray) -> np.ndarray:
    """Return the float64 scores of float32 `logits` (n_edges,)."""
    scores = np.empty(len(logits))
    for edge in range(len(logits)):
        scores[edge] = SCORE_OFFSET + (1 - SCORE_OFFSET) / (1 + np.exp(-logits[edge]))
    return scores


@dataclass(frozen=True)
class HierarchicalModel:
    """A trained model. `round_configs`, `forests` and `cost_thresholds` have one entry per round."""

    round_configs: Sequence[RoundConfig]
    forests: Sequence[Forest]
    cost_thresholds: np.ndarray
    network: GraphNetwork
    levels: np.ndarray  # float64 rows (round, cost) at which each level after the finest ends
    default_level: int

    @property
    def finest_round(self) -> int:
        """The number of the round that ends at level 0."""
        return find_round(self.round_configs, "finest")

    @property
    def smoothed_level(self) -> int:
        """The finest level whose boundaries are smoothed."""
        return int(np.count_nonzero(self.levels[:, 0] <= find_round(self.round_configs, "smoothed")))

    def build_rounds(self, frame_area: int) -> list[Round]:
        """Build all rounds, for frames of `frame_area` pixels at the working size."""
        rows = zip(self.round_configs, self.forests, self.cost_thresholds, strict=True)
        return [
            EdgeClassifier(config, forest, self.network, frame_area).build_round(number, cost_threshold)
            for number, (config, forest, cost_threshold) in enumerate(rows)
        ]

    def save(self, path: Path) -> None:
        """Write the model, with the feature schema and the round table, to an .npz file."""
        write_model(
            path,
            "hierarchical",
            FEATURE_NAMES,
            self.forests,
            columns=_list_columns(),
            rounds=[config._asdict() for config in self.round_configs],
            limits=self.cost_thresholds,
            levels=self.levels,
            default_level=self.default_level,
            **vars(self.network),
        )

    @classmethod
    def load(cls, path: Path = DEFAULT_MODEL_PATH) -> HierarchicalModel:
        """Read a model file, and raise `InputError` if it is corrupt or needs anything that this version lacks."""
        with read_model(path, "hierarchical", FEATURE_NAMES) as (forests, fields):
            configs = [RoundConfig(**row) for _, row in zip(forests, fields["rounds"], strict=True)]
            check_names_supported("columns", fields["columns"], _list_columns())
            finders = [name for each in configs for name in each.candidate_edges]
            check_names_supported("candidate edges", finders, CANDIDATE_FINDERS)
            network = GraphNetwork.from_feature_subset(fields["scales"], fields["weights"], fields["feature_indices"])
            thresholds = fields["limits"].reshape(len(forests))
            levels = fields["levels"].reshape(-1, 2)
            return cls(configs, forests, thresholds, network, levels, int(fields["default_level"]))


def _list_columns() -> list[str]:
    schemas = {"region": REGION_SCHEMA, "edge": EDGE_SCHEMA}
    return [f"{table}.{name}:{operator}" for table, schema in schemas.items() for name, operator in schema.items()]
