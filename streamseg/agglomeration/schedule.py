"""The rounds of the hierarchical method, as one table.

Training reads `ROUND_CONFIGS` and saves it in the model file. Segmentation reads only the table in the model file.
"""

from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple, get_args

type LevelName = Literal["finest", "smoothed", "default"]


class RoundConfig(NamedTuple):
    """The settings of one round. The field names are keys in model files."""

    # Either the cost threshold is given, or training sets it so that the region count falls by `reduction`.
    reduction: float | None = None
    cost_threshold: float | None = None
    # These three are the fields of `MergeCriterion`.
    size_exponent: float = 5 / 16
    scale_odds: bool = True
    max_separation_growth: float | None = 0
    max_duration: int | None = None  # in frames; without one, a static scene would be frozen entirely in each volume
    min_regions_per_frame: int | None = None  # limits a region to max_duration × frame area / this many voxels
    output_level: LevelName | None = None  # the role of the level at which the round ends
    use_network: bool = False  # average the logits of the forest and the graph network; needs whole shots
    candidate_edges: Sequence[str] = ()  # keys of `scoring.model.CANDIDATE_FINDERS`; they need whole shots

    # Training only.
    n_levels: int = 3  # of a round after the finest level
    fit_forest: bool = False  # otherwise the previous forest is reused, because the round adds too few edges
    reset_samples: bool = False  # discard the samples of earlier rounds, which only rounds with many edges can afford
    n_trees: int = 120
    learning_rate: float = 0.08
    within_object_weight: float = 1  # the sample weight of an edge within an object, in a round with `max_duration`

    @property
    def is_late(self) -> bool:
        """Whether `max_duration` is None. The regions of such a round are objects or large parts of objects."""
        return self.max_duration is None


# Regions are small parts. A missed merge can be made later, but a wrong one is permanent, hence the low weight.
_make_early_round = partial(RoundConfig, size_exponent=8 / 16, fit_forest=True, within_object_weight=0.5)
# Up to the finest level, even a uniform wall is divided into supervoxels.
_make_fine_round = partial(_make_early_round, min_regions_per_frame=12)
_make_initial_round = partial(_make_fine_round, reset_samples=True, within_object_weight=1)
# Approaching the default level, the parts of a large object should merge before a small object is lost.
_make_object_round = partial(RoundConfig, size_exponent=3 / 16, use_network=True, max_separation_growth=2)

ROUND_CONFIGS = (
    _make_initial_round(3.5, max_duration=1, n_trees=40, learning_rate=0.3),
    _make_initial_round(3.5, max_duration=4, n_trees=70, learning_rate=0.18),
    _make_initial_round(2.8, max_duration=8, learning_rate=0.12),
    _make_fine_round(2.6, max_duration=16, output_level="finest"),
    _make_early_round(3.2, max_duration=64, reset_samples=True),
    _make_early_round(2.4, max_duration=256),
    # These regions are long-lived and rarely span two objects, so their boundaries are the ones to smooth.
    RoundConfig(cost_threshold=0.12, output_level="smoothed", fit_forest=True, reset_samples=True),
    _make_object_round(cost_threshold=0.18, size_exponent=4 / 16, n_levels=2),
    _make_object_round(cost_threshold=0.25, fit_forest=True, n_levels=2),
    # By now an object is one region on each side of an occlusion.
    _make_object_round(cost_threshold=0.33, candidate_edges=("successors", "fragments"), n_levels=2),
    _make_object_round(cost_threshold=0.41, fit_forest=True, output_level="default"),
    _make_object_round(cost_threshold=0.47),
    _make_object_round(cost_threshold=0.55),
    _make_object_round(cost_threshold=0.65),
    _make_object_round(cost_threshold=1),
)


def validate_round_configs(configs: Sequence[RoundConfig]) -> None:
    """Raise `ValueError` if `configs` violates a constraint that training and segmentation depend on."""
    if not configs or configs[0].max_duration != 1:
        raise ValueError("round 0 must have `max_duration=1`")
    for number, config in enumerate(configs):
        if (config.reduction is None) == (config.cost_threshold is None):
            raise ValueError(f"round {number} must have either `reduction` or `cost_threshold`")
        if config.is_late:
            continue
        if number and configs[number - 1].is_late:
            raise ValueError(f"round {number} has a `max_duration`, so it must precede all rounds without one")
        if config.use_network or config.candidate_edges:
            raise ValueError(f"round {number} has a `max_duration`, which excludes `use_network` or `candidate_edges`")
    for level in get_args(LevelName.__value__):
        count = sum(config.output_level == level for config in configs)
        if count != 1:
            raise ValueError(f"exactly one round must have `output_level={level!r}`, not {count}")
    if all(config.is_late for config in configs[find_round(configs, "finest") + 1 :]):
        raise ValueError("the round after `output_level='finest'` must have a `max_duration`")


def find_round(configs: Sequence[RoundConfig], output_level: LevelName) -> int:
    """Return the number of the round that ends at `output_level`."""
    return [config.output_level for config in configs].index(output_level)
