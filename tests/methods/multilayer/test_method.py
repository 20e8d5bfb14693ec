import numpy as np
import pytest
from distributed import Client, LocalCluster

import streamseg
from streamseg.errors import OptionError
from streamseg.methods.multilayer import method
from streamseg.store import directory
from tests.helpers.results import read_all_levels

RED, BLUE = (200, 40, 40), (40, 60, 190)


def make_two_squares(n_frames, seed=0):
    """Return a video of a red and a blue square that oscillate over a textured background, and its ground truth."""
    rng = np.random.default_rng(seed)
    truth = np.zeros((n_frames, 32, 48), int)
    for index, frame in enumerate(truth):
        x = 2 + abs(index % 60 - 30)
        frame[3:13, x : x + 10], frame[19:29, 36 - x : 46 - x] = 1, 2
    background = rng.integers(110, 150, (8, 12, 1)).repeat(4, 0).repeat(4, 1)
    video = np.where(truth[..., None] == 0, background, np.array([RED, RED, BLUE])[truth])
    return (video + rng.integers(-3, 4, video.shape)).astype(np.uint8), truth


def segment_multilayer(video, store=None, **options):
    return streamseg.segment(video, store, method="multilayer", **options)


@pytest.fixture(scope="module")
def segmented_squares():
    video, truth = make_two_squares(12)
    return segment_multilayer(video, n_clusters=3), truth


@pytest.mark.slow
def test_clusters_equal_objects(segmented_squares):
    result, truth = segmented_squares
    np.testing.assert_array_equal(result.labels().compute(), truth + 1)


def test_levels_nest_with_ids_by_first_appearance(segmented_squares):
    result, _ = segmented_squares
    levels = read_all_levels(result).reshape(len(result.region_counts), -1)
    assert result.region_counts[result.default_level] == 3
    for count, labels, finer in zip(result.region_counts[1:], levels[1:], levels, strict=False):
        ids, first_indices = np.unique(labels, return_index=True)
        np.testing.assert_array_equal(ids[np.argsort(first_indices)], np.arange(1, count + 1))
        assert len(np.unique(finer.astype(int) << 16 | labels)) == finer.max()


def test_point_selection_stays_within_cluster():
    video = np.full((4, 40, 60, 3), 130, np.uint8)
    video[:, 10:20, 10:20], video[:, 20:24, 5:40] = RED, (170, 70, 30)
    mask = segment_multilayer(video, n_clusters=3).select(0, [(15, 15)]).cut()[:]
    np.testing.assert_array_equal(mask, (video == RED).all(axis=3))


def test_graph_has_weak_edges_to_background(segmented_squares):
    result, truth = segmented_squares
    graph = result.graph()
    assert graph.regions["voxels"].tolist() == np.bincount(truth.ravel()).tolist()
    assert graph.edges[["a", "b"]].to_numpy().tolist() == [[1, 2], [1, 3]]
    assert (graph.edges["contact"] >= 40 * len(truth)).all()
    assert (graph.edges["weight"] < 0.05).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "splits"),
    [({}, [(8, 2), (37, 1)]), ({"as_published": True, "layers": 2}, [(23, 2)])],
    ids=["default", "as published"],
)
def test_labels_do_not_depend_on_volumes_or_workers(options, splits):
    # The video has a shot cut, and some volumes' halos reach neither its first nor its last frame.
    video = np.concatenate([make_two_squares(50)[0], 255 - make_two_squares(30, seed=1)[0][:, ::-1]])
    expected = segment_multilayer(video, n_clusters=5, volume_frames=len(video), workers=1, **options)
    for volume_frames, workers in splits:
        actual = segment_multilayer(video, n_clusters=5, volume_frames=volume_frames, workers=workers, **options)
        np.testing.assert_array_equal(read_all_levels(actual), read_all_levels(expected))
        assert actual.graph(level=0).edges.equals(expected.graph(level=0).edges)


@pytest.mark.slow
def test_distributed_run_gives_same_labels(segmented_squares):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, processes=False, protocol="tcp", **loopback) as cluster, Client(cluster):
        result = segment_multilayer(make_two_squares(12)[0], n_clusters=3, volume_frames=5)
    np.testing.assert_array_equal(read_all_levels(result), read_all_levels(segmented_squares[0]))


@pytest.mark.slow
def test_objects_keep_cluster_between_sampled_frames(monkeypatch):
    monkeypatch.setattr(method, "MAX_SAMPLED_FRAMES", 5)
    video, truth = make_two_squares(130)
    np.testing.assert_array_equal(segment_multilayer(video, n_clusters=3).cut()[:], truth + 1)


def test_uniform_video_is_one_region():
    assert segment_multilayer(np.full((20, 16, 16, 3), (90, 140, 30), np.uint8)).region_counts == [1]


@pytest.mark.parametrize("shape", [(1, 1, 1, 3), (3, 1, 1, 3), (1, 15, 9, 3), (4, 7, 33)])
def test_tiny_and_gray_videos_have_consecutive_ids(shape):
    result = segment_multilayer(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    labels = result.cut()[:]
    assert labels.shape == shape[:3]
    assert np.unique(labels).tolist() == list(range(1, result.region_counts[result.default_level] + 1))


@pytest.mark.parametrize("options", [{"theta": 0.5}, {"t1": 5}, {"t2": 0}, {"t3": 0}, {"layers": 1}])
def test_each_setting_changes_labels(segmented_squares, options):
    changed = segment_multilayer(make_two_squares(12)[0], n_clusters=3, **options)
    assert not np.array_equal(changed.cut(level=0)[:], segmented_squares[0].cut(level=0)[:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 1001}, "n.clusters`? must be .* 1 to 1000"),
        ({"layers": 0}, "layers"),
        ({"theta": float("nan")}, "theta"),
        ({"t2": -1}, "t2"),
        ({"t1": 0, "t2": 0, "t3": 0}, "t1"),
        ({"model": "forest.npz"}, "model"),
    ],
)
def test_invalid_options_raise_and_write_nothing(tmp_path, options, message):
    with pytest.raises(OptionError, match=message):
        segment_multilayer(np.zeros((1, 8, 8, 3), np.uint8), tmp_path / "out.zarr", **options)
    assert not (tmp_path / "out.zarr").exists()


def test_excessive_n_clusters_raises_and_run_with_lower_value_succeeds(tmp_path):
    video = np.zeros((1, 8, 8, 3), np.uint8)
    with pytest.raises(OptionError, match=r"more than the 1 that.*reuses the analysis"):
        segment_multilayer(video, tmp_path / "out.zarr", n_clusters=2)
    assert not (tmp_path / "out.zarr/zarr.json").exists()
    assert segment_multilayer(video, tmp_path / "out.zarr", n_clusters=1).cut().n_regions == 1


@pytest.mark.slow
def test_run_makes_under_three_storage_requests_per_frame(tmp_path, monkeypatch):
    requests = []

    def record_calls(function):
        return lambda *args, **kwargs: (requests.append(args[0]), function(*args, **kwargs))[1]

    for name in ("call_storage", "get_file_info", "read_bytes"):
        monkeypatch.setattr(directory, name, record_calls(getattr(directory, name)))
    monkeypatch.setattr(directory.Directory, "check_guard", lambda _: None)  # on object storage, once a second
    monkeypatch.setattr(directory.Directory, "sync", lambda _: None)  # only on a disk
    video = make_two_squares(96)[0]
    segment_multilayer(video, tmp_path, workers=1)
    assert len(video) < len(requests) < 3 * len(video)
