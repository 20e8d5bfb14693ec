"""Model files. The fixtures were written by version 0.5.1, from its default models with pruned trees and weights."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from streamseg.agglomeration.schedule import ROUND_CONFIGS
from streamseg.errors import InputError
from streamseg.features.schema import FEATURE_NAMES, N_FEATURES
from streamseg.methods.learnt.model import LearntModel
from streamseg.scoring.model import DEFAULT_MODEL_PATH, HierarchicalModel
from streamseg.scoring.model_io import read_model

FIXTURES = Path(__file__).parent.parent / "fixtures"
HIERARCHICAL_PATH = FIXTURES / "hierarchical-format-4.npz"
parametrize_models = pytest.mark.parametrize(
    ("model_class", "legacy_path"),
    [(HierarchicalModel, HIERARCHICAL_PATH), (LearntModel, FIXTURES / "learnt-format-1.npz")],
)


def read_arrays(path):
    with np.load(path) as arrays:
        return dict(arrays)


def save_and_read(model, directory):
    model.save(directory / "saved.npz")
    return read_arrays(directory / "saved.npz")


@parametrize_models
def test_legacy_model_is_migrated_without_loss(model_class, legacy_path, tmp_path):
    model = model_class.load(legacy_path)
    converted = save_and_read(model, tmp_path)
    np.testing.assert_equal(save_and_read(model_class.load(tmp_path / "saved.npz"), tmp_path), converted)
    converted |= json.loads(converted["metadata"].item())
    legacy = read_arrays(legacy_path)
    for name in legacy.keys() & {"limits", "levels", "default_level", "precisions", "cutoffs"}:
        np.testing.assert_array_equal(converted[name], legacy[name])
    for index, forest in enumerate(model.forests):
        np.testing.assert_array_equal(forest.thresholds, legacy[f"thresholds{index}"])
        np.testing.assert_array_equal(forest.leaves, legacy[f"leaves{index}"])


def test_legacy_model_gets_the_rounds_of_its_format():
    model = HierarchicalModel.load(HIERARCHICAL_PATH)
    rounds = model.build_rounds(1200)
    assert [each.criterion.max_duration for each in rounds[:6]] == [1, 4, 8, 16, 64, 256]
    assert [each.criterion.max_size for each in rounds[:4]] == [100, 400, 800, 1600]
    assert [each.criterion.size_exponent * 16 for each in rounds] == [8] * 6 + [5, 3, 3, 3] + [5] * 4
    assert [each.needs_whole_shots for each in rounds] == [False] * 7 + [True] * 7
    assert {(each.criterion.scale_odds, each.criterion.max_separation_growth) for each in rounds} == {(False, np.inf)}
    assert not any(each.candidate_finders for each in rounds)  # its classifiers have never seen such edges
    assert (model.finest_round, model.smoothed_level, model.default_level) == (3, 9, 18)


def test_shipped_model_has_the_current_rounds():
    configs = HierarchicalModel.load().round_configs
    assert [config._replace(candidate_edges=tuple(config.candidate_edges)) for config in configs] == list(ROUND_CONFIGS)


def test_rounds_come_from_the_model_file(tmp_path):
    model = HierarchicalModel.load(HIERARCHICAL_PATH)
    configs = [config._replace(size_exponent=1 / 16) for config in model.round_configs]
    replace(model, round_configs=configs).save(tmp_path / "model.npz")
    rounds = HierarchicalModel.load(tmp_path / "model.npz").build_rounds(1200)
    assert {each.criterion.size_exponent for each in rounds} == {1 / 16}


def test_forest_features_are_mapped_by_name():
    samples = np.random.default_rng(0).uniform(0, 2, (50, N_FEATURES))
    with read_model(DEFAULT_MODEL_PATH, "hierarchical", ("added", *FEATURE_NAMES[::-1])) as (forests, _):
        actual = forests[3].predict(np.column_stack([np.ones(50), samples[:, ::-1]]))
    np.testing.assert_array_equal(actual, HierarchicalModel.load().forests[3].predict(samples))


def test_network_gives_zero_weight_to_added_feature():
    network = HierarchicalModel.load().network
    indices = np.delete(np.arange(N_FEATURES), 5)
    mapped = network.from_feature_subset(network.scales[:, indices], np.delete(network.weights, 5, axis=0), indices)
    network.weights[5] = 0
    np.testing.assert_array_equal(mapped.weights, network.weights)
    np.testing.assert_array_equal(mapped.scales[:, indices], network.scales[:, indices])


@pytest.mark.parametrize("name", ["pair.area_ratio", "region.perimeter:sum", "successors"])
def test_load_model_names_unknown_feature_column_or_candidate_finder(name, tmp_path):
    arrays = save_and_read(HierarchicalModel.load(), tmp_path)
    arrays["metadata"] = arrays["metadata"].item().replace(name, f"{name}_v2")
    np.savez(tmp_path / "model.npz", **arrays)
    with pytest.raises(InputError, match=f"unknown .*{name}_v2"):
        HierarchicalModel.load(tmp_path / "model.npz")


@parametrize_models
def test_load_model_rejects_corrupt_bytes(model_class, legacy_path, tmp_path):
    """Corruption must raise a one-line InputError, unless it hits only unused fields such as zip timestamps."""
    expected = save_and_read(model_class.load(legacy_path), tmp_path)
    original = np.fromfile(tmp_path / "saved.npz", np.uint8)
    rng = np.random.default_rng(0)
    n_rejected = 0
    for trial, offset in enumerate(np.linspace(0, len(original) - 1, 80, dtype=int)):
        corrupt = original.copy()
        if trial % 2:
            corrupt[offset] ^= 1 << int(rng.integers(8))
        else:
            corrupt[offset : offset + 32] = 0
        corrupt.tofile(tmp_path / "corrupt.npz")
        try:
            model = model_class.load(tmp_path / "corrupt.npz")
        except InputError as error:
            assert "\n" not in str(error)
            n_rejected += 1
        else:
            np.testing.assert_equal(save_and_read(model, tmp_path), expected)
    assert n_rejected > 40
