import numpy as np
import pytest
from PIL import Image
from sklearn.ensemble import RandomForestClassifier

import streamseg
from streamseg.compute.executors import start_workers
from streamseg.errors import InputError
from streamseg.methods.learnt import candidate_edges as edge
from streamseg.methods.learnt.model import CALIBRATION_SCORES, LearntModel
from streamseg.training import edge_selection, learnt
from streamseg.training.subclips import EdgeExamples, _find_majority_segments
from tests.helpers.scenes import compute_best_iou, make_moving_discs


def write_clips(directory, labeled, n_clips=2, relabel=lambda truth: truth):
    for seed in range(n_clips):
        video, truth = make_moving_discs(seed, frames=10)
        for name, frames in (("frames", enumerate(video)), ("labels", ((n, relabel(truth[n])) for n in labeled))):
            (directory / f"clip{seed}" / name).mkdir(parents=True)
            for index, frame in frames:
                Image.fromarray(frame).save(directory / f"clip{seed}/{name}/{index:05}.png")
    return directory


def make_xor_examples(seed, count=600):
    """Return examples whose target is the XOR of features 1 and 7, so that neither is informative alone."""
    features = np.random.default_rng(seed).random((count, len(edge.FEATURE_NAMES)), np.float32)
    return EdgeExamples(features, np.zeros(count, np.uint8), (features[:, 1] < 0.5) ^ (features[:, 7] < 0.5))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labeled", "n_clips", "retrained"),
    [(range(10), 2, range(6)), ([0, 4], 3, [edge.WITHIN, edge.WITHIN_LAYER_2])],
    ids=["every frame", "a few frames"],
)
def test_trained_model_segments_new_clip(tmp_path, monkeypatch, labeled, n_clips, retrained):
    monkeypatch.setattr(edge_selection, "THRESHOLD_GRID", (0.5, 0.9))
    monkeypatch.setattr(learnt, "_MIN_EXAMPLES", 5)
    streamseg.train(write_clips(tmp_path / "clips", labeled, n_clips), tmp_path / "model.npz", method="learnt")
    forests = zip(LearntModel.load(tmp_path / "model.npz").forests, LearntModel.load().forests, strict=True)
    changed = [kind for kind, (new, old) in enumerate(forests) if not np.array_equal(new.leaves, old.leaves)]
    assert changed == list(retrained)
    video, truth = make_moving_discs(9, frames=10)
    result = streamseg.segment(video, method="learnt", model=tmp_path / "model.npz")
    levels = [result.cut(level=level)[:] for level in range(len(result.region_counts))]
    assert min(max(compute_best_iou(labels, truth == object_id) for labels in levels) for object_id in range(5)) > 0.75


@pytest.mark.slow
def test_feature_search_uses_only_allowed_features(tmp_path, monkeypatch):
    monkeypatch.setattr(edge_selection, "THRESHOLD_GRID", (0.5,))
    monkeypatch.setattr(learnt, "ALLOWED_FEATURES", ("sta td",) * len(edge.EDGE_KINDS))
    streamseg.train(write_clips(tmp_path / "clips", [0, 4]), tmp_path / "m.npz", method="learnt", search_features=True)
    assert LearntModel.load(tmp_path / "m.npz").forests[edge.WITHIN_LAYER_2].features.max() == edge.STA


def test_train_rejects_single_segment_labels(tmp_path):
    clips = write_clips(tmp_path / "clips", [0], relabel=np.zeros_like)
    with pytest.raises(InputError, match="two adjacent segments"):
        streamseg.train(clips, tmp_path / "model.npz", method="learnt")
    assert not (tmp_path / "model.npz").exists()


def test_majority_segment_needs_sixty_percent_overlap():
    true_labels = np.array([[5] * 6 + [2] * 4, [5] * 5 + [2] * 5, [0] * 4 + [-1] * 6, [0] * 10])
    assert _find_majority_segments(np.arange(4).repeat(10).reshape(4, 10), true_labels).tolist() == [5, -1, -1, 0]


def test_forest_equals_scikit_learn():
    training, rows, columns = make_xor_examples(0), make_xor_examples(1).features, [7, 1, 3]
    reference = RandomForestClassifier(
        learnt.TREE_COUNT,
        max_depth=learnt.MAX_DEPTH,
        min_samples_leaf=learnt.MIN_LEAF_SAMPLES,
        class_weight="balanced",
        random_state=0,
    ).fit(training.features[:, columns], training.is_same)
    expected = reference.predict_proba(rows[:, columns])[:, 1]
    np.testing.assert_allclose(learnt.fit_forest(training, columns).predict(rows), expected, atol=1e-6)


def test_feature_search_finds_informative_features():
    with start_workers(1) as workers:
        assert learnt.search_feature_subsets(make_xor_examples(0), make_xor_examples(1), [0, 1, 5, 7], workers) == [
            1,
            7,
        ]


def test_calibration_gives_precision_above_each_score():
    scores = np.linspace(0, 1, 200_000)
    precisions = learnt.calibrate_scores(scores, np.random.default_rng(0).random(len(scores)) < scores)
    np.testing.assert_allclose(precisions, (1 + CALIBRATION_SCORES) / 2, atol=0.02)
    assert (np.diff(precisions) > 0).all()


def test_threshold_search_optimizes_each_kind():
    expected = np.array([0.5, 0.9, 0.98, 0.8, 1.0, 0.9])
    np.testing.assert_array_equal(
        edge_selection.search_thresholds(lambda thresholds: -9 * np.abs(thresholds - expected).sum()), expected
    )
