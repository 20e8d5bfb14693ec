import numpy as np
import pytest

from streamseg.features.pixel_features import (
    CHROMA_BIN,
    GREEN_RED,
    HISTOGRAM_STARTS,
    compute_feature_maps,
)
from streamseg.features.region_statistics import build_superpixel_graph
from streamseg.features.schema import REGION_BORDER, REGION_HISTOGRAMS, REGION_SQUARES, REGION_SUMS
from streamseg.graph.region_graph import REGION_SIZE
from streamseg.motion.half_resolution import iter_half_resolution_frames
from streamseg.superpixels.boruvka import compute_superpixels
from tests.helpers.scenes import make_moving_discs


@pytest.mark.parametrize("shape", [(48, 64), (37, 51), (1, 9), (9, 1), (1, 1)])
def test_region_row_sums_its_pixels(shape):
    video = make_moving_discs(0, frames=3)[0][:, : shape[0], : shape[1]]
    _, frame, _ = iter_half_resolution_frames(map(np.ascontiguousarray, video))
    maps, labels = compute_feature_maps(frame), compute_superpixels(frame.lab)
    coarse = maps.coarse.repeat(2, axis=0).repeat(2, axis=1)[: shape[0], : shape[1]]
    values, on_border = np.dstack([maps.fine, coarse]).astype(np.int64), np.ones(shape, bool)
    on_border[1:-1, 1:-1] = False
    for label, row in enumerate(build_superpixel_graph(0, labels, maps).regions):
        inside = values[labels == label]
        assert (row[REGION_SIZE], row[REGION_BORDER]) == (len(inside), on_border[labels == label].sum())
        np.testing.assert_array_equal(row[list(REGION_SUMS)], inside.sum(axis=0))
        np.testing.assert_array_equal(row[list(REGION_SQUARES)], (inside**2).sum(axis=0))
        chroma = np.bincount(CHROMA_BIN[inside[:, GREEN_RED]], minlength=16)
        np.testing.assert_array_equal(
            row[REGION_HISTOGRAMS + HISTOGRAM_STARTS[1] : REGION_HISTOGRAMS + HISTOGRAM_STARTS[2]], chroma
        )
