import numpy as np
import pytest

from streamseg.postprocessing.region_properties import accumulate_frame, make_property_table, sum_flow
from streamseg.store.schema import FLOW_UNIT

SHAPES = [(9, 1), (1, 7), (9, 64), (9, 100), (600, 3)]


def make_labels(rng, shape):
    """Return labels with short runs, except for label 4 in the whole of the last column."""
    labels = (rng.random(shape) < 0.15).cumsum(axis=1).astype(np.uint16) % 4
    labels[:, -1] = 4
    return labels


@pytest.mark.parametrize("shape", SHAPES)
def test_properties_match_pixels_of_each_region(shape):
    rng = np.random.default_rng(shape)
    labels = make_labels(rng, shape)
    image = rng.integers(200, 256, (*shape, 3), np.uint8)
    table = make_property_table(np.arange(5) + 70)
    accumulate_frame(labels, image, 5, table)
    for row in np.unique(labels):
        y, x = np.nonzero(labels == row)
        expected = [row + 70, 5, x.min(), y.min(), 5, x.max(), y.max(), len(x), *image[y, x].sum(axis=0)]
        assert table[row, : len(expected)].tolist() == expected


@pytest.mark.parametrize("shape", SHAPES)
def test_flow_sums_match_pixels_of_each_region(shape):
    rng = np.random.default_rng(shape)
    labels = make_labels(rng, shape).astype(np.int32)
    flow = rng.normal(0, 9, (*shape, 2)).astype(np.float32)
    expected = np.zeros((5, 3), np.int64)
    np.add.at(expected, labels, np.dstack([flow * FLOW_UNIT, np.ones(shape)]).astype(np.int64))
    np.testing.assert_array_equal(sum_flow(labels, flow), expected)
