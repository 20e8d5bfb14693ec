import numpy as np
import pytest

from streamseg.graph.region_graph import FRAME_SHIFT
from streamseg.methods.learnt import candidate_edges as edge
from streamseg.methods.learnt.descriptors import SuperpixelDescriptors
from streamseg.motion.full_resolution import MotionFrame
from tests.helpers.flows import SHAPE, make_motion, make_uniform_flow


@pytest.mark.slow
def test_descriptors_contain_medians_and_centroids():
    labels = np.broadcast_to(np.arange(SHAPE[1]) >= 20, SHAPE).astype(np.int32)
    lab, flow = np.where(labels[..., None], [9, 8, 7], [1, 2, 3]).astype(np.uint8), make_uniform_flow(2)
    lab[:3], flow[:3] = 255, 99
    descriptors = SuperpixelDescriptors.from_frame(labels, lab, flow)
    assert (descriptors.size.tolist(), descriptors.median_color.tolist()) == ([480, 960], [[1, 2, 3], [9, 8, 7]])
    np.testing.assert_allclose(descriptors.centroid * np.hypot(*SHAPE), [[9.5, 11.5], [39.5, 11.5]], rtol=1e-6)
    assert (descriptors.median_flow.tolist(), descriptors.flow_histogram.shape) == ([[2, 0], [2, 0]], (2, 22))


@pytest.mark.slow
def test_static_stripes_have_expected_edges():
    lab = np.full((*SHAPE, 3), 128, np.uint8)
    lab[..., 0] = np.repeat([0, 250, 100], [18, 18, 24])
    frames = [MotionFrame(lab, make_motion(0), make_motion(0))] * 15
    ((_, edges),) = edge.iter_candidate_edges(frames, 0, range(1))
    gaps, ends = edges.endpoints[:, 1] >> FRAME_SHIFT, edges.endpoints & 3

    def get_pairs(kind):
        return sorted(map(tuple, ends[edges.kinds == kind].tolist()))

    assert (get_pairs(edge.WITHIN), get_pairs(edge.WITHIN_LAYER_2)) == ([(0, 1), (1, 2)], [(0, 2)])
    assert get_pairs(edge.ACROSS_1) == get_pairs(edge.ACROSS_2) == [(0, 0), (1, 1), (2, 2)]
    assert get_pairs(edge.ACROSS_1_LAYER_2) == [(0, 1), (1, 0), (1, 2), (2, 1)]
    assert set(gaps[edges.kinds == edge.ACROSS_MORE]) == set(edge.FRAME_GAPS[2:])

    features, is_same_stripe = edges.features, ends[:, 0] == ends[:, 1]
    np.testing.assert_array_equal(features[:, edge.TD], gaps)
    np.testing.assert_array_equal(features[:, edge.LTT], is_same_stripe)
    np.testing.assert_array_equal(features[:, edge.STT], is_same_stripe & (gaps <= 2))
    np.testing.assert_array_equal(features[:, edge.CIT], is_same_stripe * np.take([48, 48, 64], ends[:, 0]))
    (last,) = features[(gaps == 0) & (ends[:, 0] == 1)]
    expected = [150, 1, 6 / 24, 21 / np.hypot(*SHAPE)]
    np.testing.assert_allclose(last[[edge.STA, edge.STA_CHI2, edge.SIZE_RATIO, edge.SD]], expected, rtol=1e-5)
    assert 0 < last[edge.ABA] < features[(edges.kinds == edge.WITHIN) & (ends[:, 0] == 0), edge.ABA]
