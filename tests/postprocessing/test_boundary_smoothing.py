"""Boundary smoothing, removal of small components, and restoration of the labels that both remove."""

import numpy as np
import pytest

from streamseg.postprocessing.boundary_smoothing import (
    NO_FRAME,
    WORKING_TOLERANCE,
    AdjacentFrames,
    BoundarySmoother,
    PlanarFrame,
)
from streamseg.postprocessing.label_refiner import LabelRefiner
from streamseg.postprocessing.labels import LabeledImage, ParentLabels
from streamseg.postprocessing.small_components import remove_small_components

INTERIOR = np.s_[8:-8, 8:-8]  # pixels near the border are not smoothed


def remove_components_from_copy(labels, image, parent_labels):
    result = labels.copy()
    remove_small_components(LabeledImage(result, image), np.array(parent_labels, np.uint32))
    return result


def refine_first_frame(small, full, parents, *adjacent):
    planar = PlanarFrame.from_image(small, parents)
    refiner = LabelRefiner(planar, ParentLabels(parents, parents), full.labels)
    refiner.refine_frame(small, planar, full.image, *adjacent)
    return refiner


def make_jagged_boundary():
    rng = np.random.default_rng(0)
    truth = np.zeros((40, 60), np.uint32)
    truth[:, 30:], truth[:, 10] = 1, 2
    image = np.array([(40, 40, 40), (90, 90, 90), (250, 250, 0)], np.uint8)[truth]
    jagged = truth.copy()
    jagged[:, 29:31] = np.where(rng.random((40, 1)) < 0.3, rng.integers(0, 2, (40, 1)), truth[:, 29:31])
    jagged[20, 45] = truth[20, 45] = 3
    return jagged, image, truth


@pytest.mark.parametrize("factor", [1, 2])
@pytest.mark.slow
def test_smoothing_fixes_jagged_boundary_and_keeps_thin_objects(factor):
    jagged, image, truth = make_jagged_boundary()
    large, truth = (small.repeat(factor, axis=0).repeat(factor, axis=1) for small in (image, truth))
    full = np.empty_like(truth)
    refiner = refine_first_frame(LabeledImage(jagged, image), LabeledImage(full, large), np.arange(4, dtype=np.uint32))
    refiner.restore_labels(jagged, np.ones(4, bool))
    np.testing.assert_array_equal(np.where(truth == 3, 3, full)[INTERIOR], truth[INTERIOR])
    assert (full == 3).any()


def test_smoothing_ignores_boundaries_within_parent_label():
    jagged, image, _ = make_jagged_boundary()
    jagged[jagged == 3] = 1
    labels = jagged.copy()
    planar = PlanarFrame.from_image(LabeledImage(labels, image), np.array([7, 7, 1], np.uint32))
    BoundarySmoother(WORKING_TOLERANCE).smooth_labels(labels, planar, np.ones(labels.shape, bool))
    np.testing.assert_array_equal(labels, jagged)


@pytest.mark.parametrize(
    ("component", "gray_level", "is_removed"),
    [
        (np.s_[9:10, 9:10], 160, True),
        (np.s_[9:12, 9:13], 101, True),
        (np.s_[9:11, 9:11], 160, False),  # small, but with high contrast
        (np.s_[9:14, 9:14], 100, False),
        (np.s_[9:11, :2], 100, False),  # it may continue beyond the border
    ],
)
def test_small_low_contrast_components_are_removed(component, gray_level, is_removed):
    labels, image = np.zeros((20, 30), np.uint32), np.full((20, 30, 3), 100, np.uint8)
    labels[component], image[component], labels[:, 25:] = 1, gray_level, 1
    np.testing.assert_array_equal(
        remove_components_from_copy(labels, image, [5, 6])[:, :25], labels[:, :25] * (not is_removed)
    )
    np.testing.assert_array_equal(remove_components_from_copy(labels, image, [5, 5]), labels)


def test_only_component_of_label_is_kept():
    labels = np.pad(np.ones((3, 3), np.uint32), 8)
    np.testing.assert_array_equal(remove_components_from_copy(labels, np.zeros((19, 19, 3), np.uint8), [0, 1]), labels)


def test_diagonal_line_is_kept():
    labels = np.pad(np.eye(30, dtype=np.uint32)[::-1], 3)
    np.testing.assert_array_equal(remove_components_from_copy(labels, np.zeros((36, 36, 3), np.uint8), [0, 1]), labels)


@pytest.mark.parametrize("seed", range(30))
def test_new_labels_keep_first_pixel_at_any_frame_size(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 30, 2)
    count = 40

    def make_frame(labels):
        return LabeledImage(rng.integers(0, labels, shape, np.uint32), rng.integers(0, 40, (*shape, 3), np.uint8))

    before, middle, after = make_frame(5), make_frame(count), make_frame(5)
    parents = rng.integers(0, 12, count, np.uint32)
    output = np.empty_like(middle.labels)
    sides = PlanarFrame.from_image(before, parents) if seed % 3 else NO_FRAME, PlanarFrame.from_image(after, parents)
    adjacent = AdjacentFrames(*sides, np.zeros(shape, np.uint16), rng.integers(-50, 50, (1, 2)))
    refiner = refine_first_frame(middle, LabeledImage(output, middle.image), parents, adjacent)
    refiner.restore_labels(middle.labels, ~np.isin(np.arange(count), before.labels))
    assert set(output.ravel()) <= set(middle.labels.ravel())
    for label in np.setdiff1d(middle.labels, before.labels):
        assert np.flatnonzero(output == label)[0] == np.flatnonzero(middle.labels == label)[0]
    assert min(shape) < 12 or (output != middle.labels).any()
