"""Frames of a fixed camera reuse the superpixels of a reference frame."""

from unittest.mock import patch

import numpy as np
import pytest

import streamseg
from streamseg.chunking import REFERENCE_INTERVAL
from streamseg.features.schema import EDGE_LENGTH, REGION_SUMS
from streamseg.graph.adjacency import find_spatial_contacts
from streamseg.graph.region_graph import FRAME_SHIFT, REGION_ID, REGION_SIZE
from streamseg.methods.hierarchical.frame_graph import iter_frame_graphs
from streamseg.motion.half_resolution import iter_half_resolution_frames
from streamseg.scoring.model import HierarchicalModel
from streamseg.video import open_video, write_video
from tests.helpers.scenes import make_moving_discs

pytestmark = pytest.mark.slow


def build_frame_graphs(video, start=0):
    first_round = HierarchicalModel.load().build_rounds(video[0, ..., 0].size)[0]
    return list(iter_frame_graphs(enumerate(iter_half_resolution_frames(video, start), start), first_round))


def find_boundaries(labels):
    return labels[:, 1:] != labels[:, :-1]


@pytest.mark.parametrize(("seed", "shapes"), [(0, 0), (1, 1), (2, 2), (3, 3)])
def test_graph_matches_its_labels(seed, shapes):
    video = make_moving_discs(seed, frames=10, height=95, width=141, shapes=shapes, noise=1)[0]
    for index, (frame, labels, graph) in enumerate(build_frame_graphs(video)):
        _, first_pixels, sizes = np.unique(labels, return_index=True, return_counts=True)
        assert (np.diff(first_pixels) > 0).all()
        assert (graph.regions[:, REGION_ID] >> FRAME_SHIFT == index).all()
        np.testing.assert_array_equal(graph.regions[:, REGION_SIZE], sizes)
        lightness = np.bincount(labels.ravel(), frame.lab[..., 0].ravel())
        np.testing.assert_allclose(graph.regions[:, REGION_SUMS.lightness] / sizes, lightness / sizes, atol=7)
        is_spatial = graph.edges[:, EDGE_LENGTH] > 0
        actual = np.column_stack([np.sort(graph.find_endpoints()), graph.edges[:, EDGE_LENGTH]])[is_spatial]
        contacts = find_spatial_contacts(labels)
        assert sorted(actual.tolist()) == sorted(np.column_stack([contacts.pairs, contacts.count_pixels()]).tolist())


def test_noise_changes_regions_only_at_reference_frames():
    video = make_moving_discs(0, frames=REFERENCE_INTERVAL + 2, height=96, width=140, shapes=0, noise=1)[0]
    boundaries = [find_boundaries(labels) for _, labels, _ in build_frame_graphs(video)]
    is_changed = np.diff(boundaries, axis=0).any(axis=(1, 2))
    assert (np.flatnonzero(is_changed) + 1).tolist() == [REFERENCE_INTERVAL]


def test_small_object_that_appears_gets_a_region():
    video = make_moving_discs(0, frames=6, height=96, width=140, shapes=0, noise=1)[0]
    video[3:, 21:24, 51:54] = (200, 30, 30)
    labels = build_frame_graphs(video)[3].labels
    assert (
        np.argwhere(labels == labels[22, 52]).tolist() == (np.argwhere(np.ones((3, 3))) + np.array([21, 51])).tolist()
    )


def test_graphs_depend_on_no_frame_before_the_reference_frame():
    video = make_moving_discs(4, frames=2 * REFERENCE_INTERVAL, height=96, width=140, shapes=1)[0]
    expected = build_frame_graphs(video)[REFERENCE_INTERVAL:]
    for actual, (_, labels, graph) in zip(build_frame_graphs(video, REFERENCE_INTERVAL), expected, strict=True):
        np.testing.assert_array_equal(actual.labels, labels)
        np.testing.assert_array_equal(actual.graph.edges, graph.edges)


@pytest.mark.parametrize("factor", [2, 3])
def test_upsampled_labels_of_fixed_camera_do_not_depend_on_volumes_or_source(factor, tmp_path):
    video = make_moving_discs(1, frames=21, height=48 * factor, width=64 * factor, shapes=1)[0]
    write_video(tmp_path / "clip.mp4", video, fps=25)
    decoded = np.array(list(open_video(tmp_path / "clip.mp4").read()))
    expected = streamseg.segment(decoded, scale=1 / factor)
    for volume_frames in (1, 3, 10):
        with patch("streamseg.pipeline.plan._MAX_CACHED_BYTES", 0):  # cached frames are RGB
            actual = streamseg.segment(tmp_path / "clip.mp4", scale=1 / factor, volume_frames=volume_frames)
        np.testing.assert_array_equal(actual.cut(0)[:], expected.cut(0)[:])
        assert actual.store.read_state()["input"]["pixels"] == expected.store.read_state()["input"]["pixels"]
