from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from streamseg.features.color_histograms import compute_color_histograms
from streamseg.methods.multilayer.descriptors import (
    ANGLE_BIN_COUNT,
    compute_residual_speeds,
    compute_tangent_histograms,
)
from streamseg.methods.multilayer.graph import AffinityParameters, build_frame_graphs, make_appearance_vectors
from streamseg.motion.full_resolution import MotionFrame
from streamseg.motion.optical_flow import Motion

HEIGHT, WIDTH = 18, 24


def make_block_frames(n_frames, seed=0):
    """Return frames of random blocks of similar colors, with a uniform flow of (2, 1)."""
    rng = np.random.default_rng(seed)
    motion = replace(
        Motion.make_static(np.zeros((HEIGHT, WIDTH), np.uint8)), flow=np.full((HEIGHT, WIDTH, 2), [2, 1], "f4")
    )
    labs = rng.integers(115, 135, (n_frames, HEIGHT // 3, WIDTH // 4, 3), np.uint8).repeat(3, 1).repeat(4, 2)
    return [MotionFrame(lab, None, motion if index + 1 < n_frames else None) for index, lab in enumerate(labs)]


def compute_reference_affinity(all_nodes, theta, t1, t2, t3, as_published):
    """Compute the dense matrix of equation 1, with or without the color and overlap factors."""
    offsets = np.cumsum([0] + [len(nodes.sizes) for nodes in all_nodes])
    ids = np.stack([nodes.layers + offset for nodes, offset in zip(all_nodes, offsets, strict=False)])
    colors, tangents = (
        np.concatenate([getattr(nodes, name) for nodes in all_nodes])
        for name in ("color_histograms", "tangent_histograms")
    )
    sizes = np.bincount(ids.ravel())

    def compute_chi2(a, b):
        return ((a - b) ** 2 / (a + b + 1e-12)).sum()

    def count_pairs(a, b):
        return Counter(zip(a.ravel(), b.ravel(), strict=True))

    def compute_similarity(i, j):
        return np.exp(-theta * compute_chi2(colors[i], colors[j]))

    matrix = np.zeros((offsets[-1], offsets[-1]))
    for i, j in count_pairs(ids[..., 1:], ids[..., :-1]) + count_pairs(ids[..., 1:, :], ids[..., :-1, :]):
        matrix[i, j] = t1 * compute_similarity(i, j) * (i != j)
    for (i, j), count in count_pairs(ids[:, :-1], ids[:, 1:]).items():
        matrix[i, j] = t2 * (
            count / sizes[i] if as_published else compute_similarity(i, j) * count / max(sizes[i], sizes[j])
        )
    for (i, j), count in count_pairs(ids[:-1, :, :-1, :-2], ids[1:, :, 1:, 2:]).items():
        factor = 1 if as_published else compute_similarity(i, j) * count / max(sizes[i], sizes[j])
        matrix[i, j] = t3 * (1 - compute_chi2(tangents[i], tangents[j]) / 2) * factor
    return np.maximum(matrix, matrix.T)


@pytest.mark.parametrize("n_layers", [1, 3])
@pytest.mark.parametrize("as_published", [False, True])
@pytest.mark.slow
def test_affinities_equal_reference(n_layers, as_published):
    parameters = AffinityParameters(2.0, 0.5, 0.2, 0.3, as_published)
    nodes, rows, _ = zip(*build_frame_graphs(make_block_frames(4), n_layers, parameters), strict=True)
    expected = compute_reference_affinity(nodes, *parameters)
    matrix, row = np.zeros_like(expected), 0
    for affinity, offset in rows:
        height, width = affinity.shape
        matrix[row : row + height, row - offset : row - offset + width] = affinity.toarray()
        row += height
    np.testing.assert_allclose(matrix, expected, atol=2e-5)


def test_edge_table_counts_finest_layer_contacts():
    (nodes, _, edge_table), (next_nodes, _, _) = build_frame_graphs(
        make_block_frames(2), 3, AffinityParameters(3, 1, 1, 1, False)
    )
    finest, is_temporal = nodes.layers[0], edge_table[:, 1] >= len(nodes.sizes)
    boundary_length = np.count_nonzero(np.diff(finest, axis=0)) + np.count_nonzero(np.diff(finest, axis=1))
    assert edge_table[~is_temporal, 2].sum() == 4 * boundary_length
    assert edge_table[is_temporal, 2].sum() == (HEIGHT - 1) * (WIDTH - 2)
    assert edge_table[:, 1].max() == len(nodes.sizes) + next_nodes.layers[0].max()


def test_no_edge_crosses_shot_cut():
    frames = [*make_block_frames(1), *make_block_frames(1)]
    (nodes, rows, _), _ = build_frame_graphs(frames, 3, AffinityParameters(3, 1, 1, 1, False))
    assert rows.affinity.indices.max() < len(nodes.sizes) < rows.affinity.shape[1]


def test_identical_frames_have_identical_initial_vectors():
    (first_nodes, *_), (second, *_) = build_frame_graphs(
        make_block_frames(1) * 2, 2, AffinityParameters(3, 1, 1, 1, False)
    )
    np.testing.assert_array_equal(make_appearance_vectors(first_nodes), make_appearance_vectors(second))
    assert len(np.unique(make_appearance_vectors(first_nodes), axis=0)) > 10


def test_color_histograms_sum_to_area_and_interpolate():
    lab = np.array([[[0, 0, 0], [255, 255, 255], [100, 127, 130], [101, 128, 131], [100, 127, 130]]], np.uint8)
    counts = compute_color_histograms(np.array([[0, 1, 2, 3, 2]], np.int32), lab)
    np.testing.assert_allclose(counts.sum(axis=1), [1, 1, 2, 1], rtol=1e-6)
    assert counts[0, 0] == counts[1, -1] == 1
    assert 0 < np.abs(counts[2] / 2 - counts[3]).sum() < 0.3


def test_tangent_histograms_rotate_with_region():
    regions = np.zeros((30, 30), np.int32)
    regions[5:11, 2:28] = 1
    horizontal, vertical = (
        compute_tangent_histograms(regions)[1],
        compute_tangent_histograms(np.rot90(regions).copy())[1],
    )
    assert horizontal.sum() == 2 * (6 + 26) - 4
    assert set(np.argsort(horizontal)[-2:]) == {ANGLE_BIN_COUNT // 4, 3 * ANGLE_BIN_COUNT // 4}
    np.testing.assert_array_equal(np.roll(horizontal, ANGLE_BIN_COUNT // 4), vertical)


def test_residual_speed_excludes_camera_motion():
    frame = make_block_frames(2)[0]
    layers = (np.indices((1, HEIGHT, WIDTH))[2] >= 20).astype(np.int32)
    frame.forward.camera[:, 2] = (2, 1)
    frame.forward.flow[:, 20:] += (3, 4)
    np.testing.assert_allclose(compute_residual_speeds(frame, layers), [0, 5])
