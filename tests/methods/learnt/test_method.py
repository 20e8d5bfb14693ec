from itertools import pairwise

import numpy as np
import pytest
from distributed import Client, LocalCluster

import streamseg
from streamseg.errors import InputError, OptionError
from streamseg.evaluation.ground_truth import open_ground_truth
from streamseg.methods.learnt.model import LearntModel
from streamseg.partition.partitioners import PARTITIONERS
from streamseg.scoring import model as hierarchical_model
from streamseg.training.clips import Clip
from streamseg.training.edge_selection import ReducedSubclip
from streamseg.training.subclips import LabeledSubclip
from streamseg.video import open_video
from tests.helpers.results import read_all_levels
from tests.helpers.scenes import compute_best_iou, make_moving_discs, make_static_video


def segment_learnt(video, **options):
    return streamseg.segment(video, method="learnt", **options)


@pytest.mark.parametrize("partition", PARTITIONERS)
@pytest.mark.slow
def test_partitioners_find_discs_and_report_nesting(partition):
    video, truth = make_moving_discs(0, frames=12)
    result = segment_learnt(video, partition=partition, n_clusters=5)
    levels = read_all_levels(result)
    for disc in (2, 3, 4):
        assert max(compute_best_iou(labels, truth == disc) for labels in levels) > 0.7
    assert np.unique(result.cut()[:]).tolist() == [1, 2, 3, 4, 5]
    assert result.region_counts == sorted({len(np.unique(labels)) for labels in levels}, reverse=True)
    is_nested = [
        len(np.unique(finer.astype(int) << 16 | coarser)) == finer.max() for finer, coarser in pairwise(levels)
    ]
    assert streamseg.info(result)["nested"] == all(is_nested)


@pytest.mark.slow
@pytest.mark.parametrize(
    "video",
    [
        np.concatenate(
            [make_moving_discs(1, 45, 40, 56)[0], 255 - make_moving_discs(2, 20, 40, 56, pan=1)[0][:, ::-1]]
        ),
        make_static_video(0, 45, 32, 40),
    ],
    ids=["two shots", "static"],
)
def test_labels_do_not_depend_on_volumes_or_workers(video):
    expected = read_all_levels(segment_learnt(video, volume_frames=len(video), workers=1))
    np.testing.assert_array_equal(read_all_levels(segment_learnt(video, volume_frames=8, workers=2)), expected)
    with (
        LocalCluster(
            n_workers=2,
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster),
    ):
        np.testing.assert_array_equal(read_all_levels(segment_learnt(video, volume_frames=37)), expected)


@pytest.mark.slow
def test_training_reduction_equals_segment():
    video, truth = make_moving_discs(3, 20, 40, 56)
    model = LearntModel.load()
    subclip = LabeledSubclip.from_clip(Clip("", open_video(video), open_ground_truth(truth), True), range(20))
    reduced = ReducedSubclip.from_weights(subclip, model.predict_weights(subclip.edges), model.cost_thresholds)
    levels = [
        lookup[reduced.finest_ids][subclip.labels]
        for lookup in reduced.build_graph(model.thresholds).compute_levels("ncut")
    ]
    assert len(levels) > 3
    np.testing.assert_array_equal(read_all_levels(segment_learnt(video, volume_frames=7))[-len(levels) :], levels)


@pytest.mark.parametrize("square_count", [1, 3])
def test_simple_objects_keep_ids_at_default_level(square_count):
    truth = np.zeros((30, 64, 64), int)
    for index, frame in enumerate(truth):
        for square in range(square_count):
            frame[4 + 20 * square : 18 + 20 * square, 5 + index : 19 + index] = square + 1
    colors = np.array([[90, 90, 90], [220, 40, 40], [40, 200, 40], [40, 40, 220]], np.uint8)
    np.testing.assert_array_equal(segment_learnt(colors[truth]).cut()[:], truth + 1)


def test_lookup_accepts_n_clusters_as_region_count():
    result = segment_learnt(make_moving_discs(0, frames=4)[0], n_clusters=5)
    assert 5 not in result.region_counts
    np.testing.assert_array_equal(result.lookup(n_regions=5), result.lookup())


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 1, 1), (1, 21, 33), (4, 2, 47), (4, 47, 1)])
def test_tiny_videos_have_consecutive_ids(shape):
    result = segment_learnt(np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8))
    assert np.unique(result.cut(level=0)[:]).tolist() == list(range(1, result.region_counts[0] + 1))


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"n_clusters": 10_000}, OptionError, "10000` is more than"),
        ({"partition": "metis"}, OptionError, "one of ncut"),
        ({"model": hierarchical_model.DEFAULT_MODEL_PATH}, InputError, "learnt method"),
    ],
)
def test_segment_rejects_invalid_options(options, error, cause):
    with pytest.raises(error, match=cause):
        segment_learnt(make_static_video(0, 2), **options)
