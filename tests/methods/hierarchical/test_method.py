from itertools import pairwise

import numpy as np
import pytest
from distributed import Client

import streamseg
from tests.helpers.scenes import compute_best_iou, make_moving_discs, make_static_video

pytestmark = pytest.mark.slow

VIDEOS = {
    "fixed camera": lambda: make_moving_discs(1, frames=80)[0],
    "panning": lambda: make_moving_discs(2, frames=60, pan=2)[0],
    "never changes": lambda: make_static_video(3, frames=300, height=24, width=32),
    "blank": lambda: np.full((50, 24, 32, 3), 90, np.uint8),
}


def read_outputs(result):
    """Return all arrays that determine the labels of any level."""
    lookups = [result.lookup(level) for level in range(len(result.region_counts))]
    return [np.asarray(result.labels(level=0)), np.asarray(result.labels()), np.stack(lookups), result.graph(0).edges]


@pytest.fixture(scope="module", params=VIDEOS)
def whole(request):
    video = VIDEOS[request.param]()
    return video, read_outputs(streamseg.segment(video, volume_frames=len(video), workers=1, scale=0.75, n_clusters=3))


@pytest.fixture(scope="module")
def shapes():
    video, truth = make_moving_discs(5, frames=40, height=144, width=192)
    return video, truth, streamseg.segment(video)


@pytest.mark.parametrize(("volume_frames", "workers"), [(8, 2), (37, 1)])
def test_labels_are_independent_of_volume_size(whole, volume_frames, workers):
    video, expected = whole
    result = streamseg.segment(video, volume_frames=volume_frames, workers=workers, scale=0.75, n_clusters=3)
    for actual, expected_array in zip(read_outputs(result), expected, strict=True):
        np.testing.assert_array_equal(actual, expected_array)


@pytest.mark.parametrize("volume_frames", [1, 2, 5, 6])
def test_volumes_may_be_shorter_than_temporal_filter_radius(volume_frames):
    video = make_moving_discs(2, frames=19, pan=2)[0]
    whole, split = (read_outputs(streamseg.segment(video, volume_frames=frames)) for frames in (19, volume_frames))
    for actual, expected in zip(split, whole, strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(("volume_frames", "workers"), [(8, 2), (37, 1)])
def test_distributed_cluster_gives_identical_labels(volume_frames, workers):
    video = VIDEOS["panning"]()
    expected = read_outputs(streamseg.segment(video, volume_frames=len(video)))
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with Client(n_workers=workers, threads_per_worker=1, **loopback) as client:
        result = streamseg.segment(video, volume_frames=volume_frames)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 60 / volume_frames
    for actual, expected_array in zip(read_outputs(result), expected, strict=True):
        np.testing.assert_array_equal(actual, expected_array)


def test_levels_are_nested_and_labeled_by_first_appearance(shapes):
    video, _, result = shapes
    assert len(result.region_counts) <= 32
    levels = [np.asarray(result.labels(level=level)) for level in range(len(result.region_counts))]
    for labels, count in zip(levels, result.region_counts, strict=True):
        ids, firsts = np.unique(labels, return_index=True)
        assert labels.shape == video.shape[:3]
        assert ids.tolist() == list(range(1, count + 1))
        assert (np.diff(firsts) > 0).all()
    for fine, coarse in pairwise(levels):
        parents = np.zeros(fine.max() + 1, int)
        parents[fine] = coarse
        np.testing.assert_array_equal(parents[fine], coarse)


def test_each_object_is_one_region_at_default_level(shapes):
    _, truth, result = shapes
    labels = np.asarray(result.labels())
    assert min(compute_best_iou(labels, truth == label) for label in np.unique(truth)) > 0.8


def test_static_background_keeps_labels_beyond_max_duration():
    video, truth = make_moving_discs(6, frames=600, height=40, width=56, shapes=1)
    labels = np.asarray(streamseg.segment(video).labels())
    wall, floor = ([np.bincount(labels[t][truth[t] == label]).argmax() for t in (0, 300, 599)] for label in (0, 1))
    assert len(set(wall)) == len(set(floor)) == 1
    assert wall != floor


def test_no_region_crosses_shot_cut():
    first, second = (
        make_moving_discs(7, frames=9, height=96, width=128)[0],
        make_moving_discs(8, frames=9, height=128, width=96)[0],
    )
    labels = np.asarray(streamseg.segment(np.concatenate([first, second.swapaxes(1, 2)])).labels(level=-1))
    assert labels[:9].max() < labels[9:].min()


@pytest.mark.parametrize("n_regions", [1, 2, 7, 23])
def test_cut_has_requested_region_count(shapes, n_regions):
    assert np.unique(np.asarray(shapes[2].labels(n_regions=n_regions))).tolist() == list(range(1, n_regions + 1))


@pytest.mark.parametrize("n_clusters", [1, 5, 30])
def test_n_clusters_gives_exact_label_count(n_clusters):
    result = streamseg.segment(make_moving_discs(9, frames=30, height=96, width=128)[0], n_clusters=n_clusters)
    assert np.unique(np.asarray(result.labels())).tolist() == list(range(1, n_clusters + 1))


def test_region_table_matches_labels():
    video, _ = make_moving_discs(10, frames=20, height=96, width=128, shapes=1)
    result = streamseg.segment(video, frames="3:20", crop=(6, 4, 120, 90), scale=0.6, volume_frames=5)
    labels, parents, pixels = (
        np.asarray(result.labels(level=2)),
        np.asarray(result.labels(level=3)),
        video[3:, 4:94, 6:126],
    )
    table = result.regions(level=2)
    assert table["id"].tolist() == list(range(1, result.region_counts[2] + 1))
    for row in table.itertuples():
        t, y, x = where = np.nonzero(labels == row.id)
        assert (row.first_frame, row.last_frame, row.voxels) == (t.min() + 3, t.max() + 3, len(t))
        assert (row.x, row.y, row.width, row.height) == (x.min() + 6, y.min() + 4, np.ptp(x) + 1, np.ptp(y) + 1)
        assert set(parents[where]) == {row.parent}
        np.testing.assert_allclose((row.red, row.green, row.blue), pixels[where].mean(axis=0))


def test_motion_is_in_source_pixels_per_frame():
    result = streamseg.segment(make_moving_discs(11, frames=8, height=128, width=192, shapes=0, pan=3)[0], scale=0.5)
    everything = result.regions(n_regions=1)
    np.testing.assert_allclose(everything[["motion_x", "motion_y"]], [[3, 0]], atol=0.3)


@pytest.mark.parametrize(
    "shape", [(1, 40, 50, 3), (1, 1, 1, 3), (5, 1, 1, 3), (6, 37, 53, 3), (6, 1, 70, 3), (6, 45, 33)]
)
def test_degenerate_shapes_are_supported(shape):
    result = streamseg.segment(np.random.default_rng(0).integers(0, 256, shape, np.uint8), volume_frames=2)
    assert result.labels().shape == shape[:3]
    assert np.unique(np.asarray(result.labels(level=0))).tolist() == list(range(1, result.region_counts[0] + 1))
    assert result.graph().regions["voxels"].sum() == np.prod(shape[:3])
