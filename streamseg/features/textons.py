"""Texture features: responses to a subset of the filter bank of Leung and Malik (2001)."""

import numpy as np

from streamseg.compute.jit import kernel

_RADIUS = 5
_ORIENTATION_COUNT = 6
_ELONGATION = 3  # an oriented filter's standard deviation along its axis, in pixels; across it, that is 1


def _make_filter_bank() -> np.ndarray:
    """Return float32 (side, side, 16) edge and bar filters at six orientations, and blob filters at four scales.

    Each has mean 0 and L1 norm 1.
    """
    y, x = np.mgrid[-_RADIUS : _RADIUS + 1, -_RADIUS : _RADIUS + 1]
    filters = []
    for angle in np.arange(_ORIENTATION_COUNT) * np.pi / _ORIENTATION_COUNT:
        normal = x * np.cos(angle) + y * np.sin(angle)
        tangent = y * np.cos(angle) - x * np.sin(angle)
        gaussian = np.exp(-(normal**2 + (tangent / _ELONGATION) ** 2) / 2)
        filters += [normal * gaussian, (normal**2 - 1) * gaussian]
    for sigma in np.sqrt(2) ** np.arange(-1, 3):
        squared_radius = (x**2 + y**2) / sigma**2
        filters.append((squared_radius - 2) * np.exp(-squared_radius / 2))
    bank = np.stack(filters, axis=2)
    bank -= bank.mean(axis=(0, 1))
    return (bank / np.abs(bank).sum(axis=(0, 1))).astype(np.float32)


FILTERS = _make_filter_bank()


def compute_filter_responses(lightness: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return the float32 (n, n_filters) absolute responses of a 2-D image at the flat indices `pixels` (n,)."""
    padded = np.pad(lightness, _RADIUS, mode="symmetric").astype(np.float32)
    return _correlate_at_points(padded, *np.divmod(pixels, lightness.shape[1]), FILTERS)


@kernel
def _correlate_at_points(padded: np.ndarray, ys: np.ndarray, xs: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """Return the absolute correlations of float32 `filters` with the windows of `padded` that start at (`ys`, `xs`)."""
    side, _, n_filters = filters.shape
    # The last axis is the sample, so that the innermost loop is long enough to vectorize.
    responses = np.zeros((n_filters, len(ys)), np.float32)
    values = np.empty(len(ys), np.float32)
    for dy in range(side):
        for dx in range(side):
            for sample in range(len(ys)):
                values[sample] = padded[np.uint64(ys[sample] + dy), np.uint64(xs[sample] + dx)]
            for index in range(n_filters):
                tap = filters[dy, dx, index]
                for sample in range(len(ys)):
                    responses[index, sample] += tap * values[sample]
    return np.abs(responses).T
