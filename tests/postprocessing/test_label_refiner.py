"""Reuse of the previous frame's smoothing and upsampling."""

import cv2
import numpy as np
import pytest

from streamseg.features.downsampling import downsample_image
from streamseg.postprocessing.boundary_smoothing import PlanarFrame
from streamseg.postprocessing.label_refiner import LabelRefiner
from streamseg.postprocessing.labels import LabeledImage, ParentLabels

SIZE = (40, 56)
PARENTS = np.arange(10, dtype=np.uint32)


def make_frame(factor, disc_x, noise_seed=None):
    """Return the working-size labels and the full-size image of a disc, next to a jagged boundary without contrast."""
    rng = np.random.default_rng(0)
    labels = (np.arange(SIZE[1]) > rng.integers(6, 10, (SIZE[0], 1))).astype(np.uint32)
    ys, xs = (np.indices(np.multiply(SIZE, factor)) + 0.5) / factor
    is_disc = np.hypot(xs - disc_x, ys - 20) < 8
    labels[cv2.resize(is_disc.astype(np.float32), SIZE[::-1], interpolation=cv2.INTER_AREA) > 0.5] = 2
    image = np.where(is_disc[..., None], np.uint8([200, 40, 40]), np.uint8(100))
    if noise_seed is not None:
        image += np.random.default_rng(noise_seed).integers(0, 8, image.shape, np.uint8)
    return labels, image


def refine_frames(frames, required_labels=()):
    output = np.empty(frames[0][1].shape[:2], np.uint16)
    refiner = None
    outputs = []
    for labels, image in frames:
        small = LabeledImage(labels, downsample_image(image, SIZE))
        planar = PlanarFrame.from_image(small, PARENTS)
        refiner = refiner or LabelRefiner(planar, ParentLabels(PARENTS, PARENTS), output)
        refiner.refine_frame(small, planar, image)
        refiner.restore_labels(labels, np.isin(PARENTS, required_labels))
        outputs.append(output.copy())
    return outputs


@pytest.mark.parametrize("factor", [1, 2, 3, 4, 7])
@pytest.mark.parametrize("speed", [0, 0.3, 5])
def test_reuse_agrees_with_refining_each_frame_alone(factor, speed):
    frames = [make_frame(factor, 28 + speed * index) for index in range(4)]
    for frame, output in zip(frames, refine_frames(frames), strict=True):
        (expected,) = refine_frames([frame])
        assert np.count_nonzero(output != expected) <= 0.002 * np.count_nonzero(expected == 2)


@pytest.mark.parametrize("factor", [2, 4])
def test_noise_does_not_move_static_boundaries(factor):
    frames = [make_frame(factor, 30, noise_seed) for noise_seed in range(3)]
    first, *others = refine_frames(frames)
    assert (first != refine_frames(frames[1:])[0]).any()
    np.testing.assert_array_equal(others, [first, first])


@pytest.mark.parametrize("factor", [1, 2, 4])
def test_restored_pixel_lasts_one_frame(factor):
    labels, image = make_frame(factor, 40)
    with_speck = labels.copy()
    with_speck[20, 20] = 9
    first, second = refine_frames([(with_speck, image), (labels, image)], required_labels=[9])
    assert (np.count_nonzero(first == 9), np.count_nonzero(second == 9)) == (1, 0)
