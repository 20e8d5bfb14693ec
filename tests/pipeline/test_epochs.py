"""The late rounds on a grid of epochs, which is shortened here so that a small video has several."""

import numpy as np
import pytest

import streamseg
from streamseg.agglomeration.merge_tree import MergeTree
from streamseg.agglomeration.rounds import agglomerate
from streamseg.pipeline import epochs
from tests.helpers.hierarchies import assert_valid_hierarchy, read_hierarchy
from tests.helpers.scenes import make_moving_discs

pytestmark = pytest.mark.slow

SHOT = make_moving_discs(2, frames=45, height=48, width=64)[0]
VIDEO = np.concatenate([SHOT, SHOT[:25, ::-1] // 5])


@pytest.fixture
def short_epochs(monkeypatch):
    monkeypatch.setattr(epochs, "EPOCH_FRAMES", 16)
    monkeypatch.setattr(epochs, "LOOKAHEAD_FRAMES", 8)


def test_epochs_give_a_valid_hierarchy_for_any_volumes(short_epochs):
    result = streamseg.segment(VIDEO, workers=1)
    assert_valid_hierarchy(result)
    np.testing.assert_equal(
        read_hierarchy(streamseg.segment(VIDEO, volume_frames=7, workers=2)), read_hierarchy(result)
    )


def test_one_epoch_ranks_merges_as_the_whole_tree_does(monkeypatch):
    trees = []
    from_merges = MergeTree.from_merges
    monkeypatch.setattr(MergeTree, "from_merges", lambda *tables: trees.append(from_merges(*tables)) or trees[-1])
    store = streamseg.segment(VIDEO, workers=1).store
    (tree,) = trees
    np.testing.assert_array_equal(store.open_array("tree/rank")[:], tree.rank)
    np.testing.assert_array_equal(store.open_array("tree/parent")[:], tree.parent)


def test_interrupted_epochs_resume_to_the_same_result(short_epochs, monkeypatch, tmp_path):
    expected = read_hierarchy(streamseg.segment(VIDEO, workers=1))
    calls = []

    def interrupt_third_epoch(*arguments):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return agglomerate(*arguments)

    monkeypatch.setattr(epochs, "agglomerate", interrupt_third_epoch)
    with pytest.raises(KeyboardInterrupt):
        streamseg.segment(VIDEO, tmp_path, workers=1)
    np.testing.assert_equal(read_hierarchy(streamseg.segment(VIDEO, tmp_path, workers=1)), expected)
    assert len(calls) == 6  # five epochs, of which one ran twice


def test_static_regions_keep_their_ids_in_a_graph_of_bounded_size(monkeypatch):
    monkeypatch.setattr(epochs, "EPOCH_FRAMES", 300)
    monkeypatch.setattr(epochs, "LOOKAHEAD_FRAMES", 40)
    spans = []

    def record_span(graph, rounds):
        spans.append(np.ptp(graph.copy_ids() >> 32))
        return agglomerate(graph, rounds)

    monkeypatch.setattr(epochs, "agglomerate", record_span)
    video = np.random.default_rng(0).integers(0, 6, (1300, 24, 32, 3), np.uint8)
    video[:, :, :16] += np.uint8([200, 30, 30])
    video[:, :, 16:] += np.uint8([30, 60, 200])
    labels = streamseg.segment(video, workers=1).cut()[:, 12, 8::16]
    assert labels[0, 0] != labels[0, 1]
    assert (labels == labels[0]).all()
    assert len(spans) == 5
    assert max(spans) < 700
