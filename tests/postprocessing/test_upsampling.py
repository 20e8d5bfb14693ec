import numpy as np
import pytest

from streamseg.features.downsampling import downsample_image
from streamseg.postprocessing.labels import LabeledImage
from streamseg.postprocessing.upsampling import interpolate_labels, upsample_labels


def test_upsampling_follows_full_resolution_edge():
    y, x = np.mgrid[:120, :160]
    disc = (x - 77) ** 2 + (y - 58) ** 2 < 41**2
    image = np.where(disc[..., None], (200, 60, 40), (30, 90, 160)).astype(np.uint8)
    small = (disc.reshape(30, 4, 40, 4).mean(axis=(1, 3)) > 0.5).astype(np.uint32)
    full = np.empty(disc.shape, np.uint32)
    upsample_labels(LabeledImage(small, downsample_image(image, small.shape)), LabeledImage(full, image))
    assert (full != disc).sum() < (small.repeat(4, 0).repeat(4, 1) != disc).sum() / 5


@pytest.mark.parametrize("shape", [(21, 30), (33, 47), (20, 31)])
def test_upsampling_preserves_all_labels(shape):
    rng = np.random.default_rng(0)
    labels = rng.permutation(20 * 30).reshape(20, 30).astype(np.uint32)
    image = rng.integers(0, 256, (*shape, 3), np.uint8)
    full = np.empty(shape, np.uint32)
    upsample_labels(LabeledImage(labels, downsample_image(image, labels.shape)), LabeledImage(full, image))
    np.testing.assert_array_equal(np.unique(full), np.arange(labels.size))


def compute_votes(small, full, y, x):
    """Return the summed weight of each label at the four source pixels around the target pixel (`y`, `x`)."""
    positions = (np.array([y, x]) + 0.5) * small.labels.shape / full.labels.shape + 0.5
    indices, fractions = np.divmod(positions, 1)
    votes = np.zeros(small.labels.max() + 1)
    for corner in np.ndindex(2, 2):
        source = tuple(np.clip(indices + corner - 1, 0, np.subtract(small.labels.shape, 1)).astype(int))
        distance = 24 + abs(small.image[source] - full.image[y, x].astype(int)).sum()
        votes[small.labels[source]] += (np.where(corner, fractions, 1 - fractions).prod() + 0.3) / distance**2
    return votes


@pytest.mark.parametrize("shape", [(2, 3), (3, 40), (13, 11), (24, 28), (37, 43)])
def test_upsampled_label_has_the_most_votes(shape):
    rng = np.random.default_rng(shape)
    full = LabeledImage(np.empty(shape, np.uint16), rng.integers(0, 256, (*shape, 3), np.uint8))
    size = (min(shape[0] - 1, 6), min(shape[1] - 1, 7))
    small = LabeledImage((rng.random(size) < 0.3).astype(np.uint32), downsample_image(full.image, size))
    interpolate_labels(small, full, np.ones(size, bool))
    for y, x in np.ndindex(shape):
        votes = compute_votes(small, full, y, x)
        assert votes[full.labels[y, x]] == pytest.approx(votes.max(), rel=1e-5)
