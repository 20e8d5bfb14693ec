"""The learnt method's model, and its file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from streamseg.methods.learnt.candidate_edges import EDGE_KINDS, FEATURE_NAMES, CandidateEdges
from streamseg.methods.learnt.reduction import MAX_DURATIONS
from streamseg.scoring.forest import Forest
from streamseg.scoring.model_io import MODEL_DIRECTORY, read_model, write_model

DEFAULT_MODEL_PATH = MODEL_DIRECTORY / "learnt.npz"
CALIBRATION_SCORES = np.linspace(0, 1, 33)  # the forest scores at which precision is tabulated


@dataclass(frozen=True)
class LearntModel:
    """A calibrated forest and a selection threshold for each edge kind, and the cost thresholds of the reduction."""

    forests: list[Forest]  # each predicts the probability that both endpoints are in the same segment
    precisions: np.ndarray  # (kinds, CALIBRATION_SCORES): the precision of the edges with at least that score
    thresholds: np.ndarray  # (kinds,): the minimum weight of a selected edge
    cost_thresholds: np.ndarray  # one for each of MAX_DURATIONS

    def predict_weights(self, edges: CandidateEdges) -> np.ndarray:
        """Return the calibrated weight of each edge, float64 (m,) from 0 to 1."""
        weights = np.empty(len(edges.kinds))
        for kind, (forest, precisions) in enumerate(zip(self.forests, self.precisions, strict=True)):
            rows = np.flatnonzero(edges.kinds == kind)
            weights[rows] = np.interp(forest.predict(edges.features[rows]), CALIBRATION_SCORES, precisions)
        return weights

    def save(self, path: Path) -> None:
        """Write the model to the .npz file `path`."""
        tables = {"precisions": self.precisions, "cutoffs": self.thresholds, "limits": self.cost_thresholds}
        write_model(path, "learnt", FEATURE_NAMES, self.forests, **tables)

    @classmethod
    def load(cls, path: Path = DEFAULT_MODEL_PATH) -> LearntModel:
        """Read a model file, or raise an InputError if it is not a valid learnt model."""
        with read_model(path, "learnt", FEATURE_NAMES) as (forests, tables):
            precisions = tables["precisions"].reshape(len(forests), len(CALIBRATION_SCORES))
            thresholds = tables["cutoffs"].reshape(len(EDGE_KINDS))
            return cls(forests, precisions, thresholds, tables["limits"].reshape(len(MAX_DURATIONS)))
