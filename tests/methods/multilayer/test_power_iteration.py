import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.metrics import adjusted_rand_score

from streamseg.methods.multilayer.codebook import Codebook, sample_by_weight
from streamseg.methods.multilayer.graph import AffinityRows
from streamseg.methods.multilayer.power_iteration import (
    FrameIterates,
    compute_acceleration_sums,
    has_converged,
    stream_power_steps,
)
from streamseg.partition.kmeans import find_nearest_centers, fit_centers


def run_kmeans(points, n_clusters):
    return find_nearest_centers(points, fit_centers(points, n_clusters))


def make_planted_graph(n_frames, n_clusters, seed):
    """Return a dense W with edges only in equal or adjacent frames, and low weights between clusters."""
    rng = np.random.default_rng(seed)
    frames = np.repeat(np.arange(n_frames), rng.integers(6, 9, n_frames) * n_clusters)
    clusters = np.arange(len(frames)) % n_clusters
    is_connected = (np.abs(frames[:, None] - frames) <= 1) & (rng.random((len(frames), len(frames))) < 0.7)
    upper = np.triu(
        is_connected * rng.random(is_connected.shape) * np.where(clusters[:, None] == clusters, 1, 0.002), 1
    )
    return (upper + upper.T).astype(np.float32), frames, clusters


def split_by_frame(matrix, frames, vectors):
    return [
        FrameIterates(
            index,
            AffinityRows(csr_array(matrix[frames == index][:, abs(frames - index) <= 1]), np.sum(frames == index - 1)),
            (vectors[frames == index],),
        )
        for index in range(frames[-1] + 1)
    ]


def concatenate_iterates(frames):
    return [np.concatenate(iterate) for iterate in zip(*(frame.vectors for frame in frames), strict=True)]


@pytest.mark.parametrize("n_frames", [1, 2, 9])
def test_iterates_and_acceleration_equal_dense_iteration(n_frames):
    matrix, frames, _ = make_planted_graph(n_frames, 3, seed=n_frames)
    start = np.random.default_rng(0).random((len(frames), 1), np.float32)
    dense = [start.astype(float)]
    for _ in range(5):
        step = np.diag(1 / matrix.sum(axis=1, dtype=float)) @ matrix @ dense[-1]
        dense.append(step / np.abs(step).sum())

    streamed = list(stream_power_steps(split_by_frame(matrix, frames, start), 5))
    for actual, expected in zip(concatenate_iterates(streamed), dense[-3:], strict=True):
        np.testing.assert_allclose(actual / actual.sum(), expected, rtol=1e-5)
    sums = sum(compute_acceleration_sums(*frame.vectors) for frame in streamed)
    acceleration = np.abs(np.diff(np.abs(np.diff(dense[-3:], axis=0)), axis=0)).sum()
    assert has_converged(sums, 1.1 * acceleration)
    assert not has_converged(sums, 0.9 * acceleration)


@pytest.mark.parametrize(
    ("start", "stop", "expected_frames"),
    [(0, 12, range(12)), (0, 7, range(4)), (2, 11, range(5, 8)), (6, 12, range(9, 12))],
)
def test_halo_of_one_frame_per_step_gives_exact_values(start, stop, expected_frames):
    matrix, frames, _ = make_planted_graph(12, 2, seed=0)
    video = split_by_frame(matrix, frames, np.random.default_rng(0).random((len(frames), 16), np.float32))
    whole, part = list(stream_power_steps(video, 3)), list(stream_power_steps(video[start:stop], 3))
    assert [frame.frame_index for frame in part] == list(expected_frames)
    np.testing.assert_array_equal(
        concatenate_iterates(part), concatenate_iterates(whole[expected_frames.start : expected_frames.stop])
    )


@pytest.mark.parametrize(("n_clusters", "n_vectors"), [(2, 1), (3, 16), (7, 16)])
@pytest.mark.parametrize("seed", range(3))
def test_pic_recovers_planted_clusters_from_noise(n_clusters, n_vectors, seed):
    matrix, frames, planted = make_planted_graph(4, n_clusters, seed)
    video = split_by_frame(matrix, frames, np.random.default_rng(seed).random((len(frames), n_vectors), np.float32))
    for _ in range(100):
        video = list(stream_power_steps(video, 2))
        if has_converged(compute_acceleration_sums(*concatenate_iterates(video)), 1e-5):
            break
    assert adjusted_rand_score(planted, run_kmeans(concatenate_iterates(video)[-1], n_clusters)) == 1


@pytest.mark.parametrize(("n_points", "n_clusters"), [(1, 1), (5, 5), (40, 3), (900, 1), (900, 6), (900, 300)])
def test_codebook_tree_contains_clusters_and_every_count(n_points, n_clusters):
    rng = np.random.default_rng(n_points)
    points = rng.random((n_points, 4))
    codebook = Codebook.fit_points(points, np.ones(n_points), n_clusters)
    subclusters, order = codebook.assign_points(points), rng.permutation(len(codebook.subcluster_centers))
    assert len(np.unique(subclusters)) == len(order)
    tree = codebook.build_tree(order)
    assert [tree.cut(count).max() for count in range(1, len(order) + 1)] == list(range(1, len(order) + 1))
    nearest = np.linalg.norm(points[:, None] - codebook.cluster_centers, axis=2).argmin(axis=1)
    assert adjusted_rand_score(nearest, tree.cut(n_clusters)[np.argsort(order)[subclusters] + 1]) == 1


def test_kmeans_returns_fewer_clusters_for_duplicate_points():
    np.testing.assert_array_equal(run_kmeans(np.array([[0.0], [1], [0], [1]]), 3), [0, 1, 0, 1])


def test_weighted_sample_preserves_weight_fractions():
    weights = np.r_[np.ones(450), 100, np.ones(450)]
    indices, sample_weights = sample_by_weight(weights, 50)
    assert len(indices) <= 50
    assert sample_weights.sum() == pytest.approx(1)
    assert sample_weights[indices == 450] == pytest.approx([0.1], abs=0.021)
