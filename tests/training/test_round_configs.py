import pytest

from streamseg.agglomeration.schedule import ROUND_CONFIGS, find_round
from streamseg.training.boosting import MAX_LEARNING_RATE, reduce_tree_count
from streamseg.training.hierarchical import HierarchicalTrainer


def test_trainer_accepts_default_round_configs():
    assert HierarchicalTrainer(None, None).configs == ROUND_CONFIGS


@pytest.mark.parametrize(
    ("number", "changes", "message"),
    [
        (0, {"max_duration": 2}, "round 0 must have `max_duration=1`"),
        (1, {"max_duration": None}, "round 2 .* must precede"),
        (1, {"use_network": True}, "round 1 .* `use_network`"),
        (1, {"candidate_edges": ("successors",)}, "round 1 .* `candidate_edges`"),
        (1, {"cost_threshold": 0.1}, "round 1 must have either"),
        (0, {"output_level": "finest"}, "'finest'`, not 2"),
        (find_round(ROUND_CONFIGS, "default"), {"output_level": None}, "'default'`, not 0"),
    ],
)
def test_trainer_rejects_invalid_round_configs(number, changes, message):
    configs = list(ROUND_CONFIGS)
    configs[number] = configs[number]._replace(**changes)
    with pytest.raises(ValueError, match=message):
        HierarchicalTrainer(None, None, configs)


@pytest.mark.parametrize("fraction", [0.01, 0.3, 0.7])
def test_reduce_tree_count_preserves_total_learning_rate(fraction):
    reduced = [reduce_tree_count(config, fraction) for config in ROUND_CONFIGS]
    for config, original in zip(reduced, ROUND_CONFIGS, strict=True):
        assert config.n_trees * config.learning_rate == pytest.approx(original.n_trees * original.learning_rate)
        assert config.learning_rate == pytest.approx(min(original.learning_rate / fraction, MAX_LEARNING_RATE), 0.02)


@pytest.mark.parametrize("fraction", [1, 11.5])
def test_reduce_tree_count_never_adds_trees(fraction):
    assert tuple(reduce_tree_count(config, fraction) for config in ROUND_CONFIGS) == ROUND_CONFIGS
