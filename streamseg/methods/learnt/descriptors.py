"""Descriptors of each superpixel: size, position, color, texture and motion."""

from typing import NamedTuple

import numpy as np

from streamseg.compute.jit import kernel
from streamseg.features.color_histograms import compute_color_histograms
from streamseg.features.histograms import normalize_histograms
from streamseg.features.textons import compute_filter_responses

# Medians, texture and motion use this many evenly spaced pixels of each superpixel. It is odd, for the median.
SAMPLE_COUNT = 45
_SPEED_BIN_EDGES = (0.25, 1, 4)  # pixels per frame
_DIRECTION_COUNT = 7
MOTION_BIN_COUNT = 1 + len(_SPEED_BIN_EDGES) * _DIRECTION_COUNT  # bin 0 is for static pixels


class SuperpixelDescriptors(NamedTuple):
    """The descriptors of one frame's superpixels, as arrays with one row per superpixel."""

    size: np.ndarray  # in pixels
    centroid: np.ndarray  # (x, y), relative to the frame's diagonal
    median_color: np.ndarray
    color_histogram: np.ndarray
    mean_texture: np.ndarray  # the mean absolute response of each filter
    texture_histogram: np.ndarray  # of the filter with the maximum response
    median_flow: np.ndarray
    flow_histogram: np.ndarray

    @classmethod
    def from_frame(cls, labels: np.ndarray, lab: np.ndarray, flow: np.ndarray) -> SuperpixelDescriptors:
        """Compute the descriptors from int32 `labels` (y, x), uint8 `lab` (y, x, 3) and float32 `flow` (y, x, 2)."""
        sizes = np.bincount(labels.ravel())
        samples, centroids = _sample_pixels(labels, sizes)
        responses = compute_filter_responses(np.ascontiguousarray(lab[..., 0]), samples.ravel())
        responses = responses.reshape(*samples.shape, -1)
        flow_samples = flow.reshape(-1, 2)[samples]
        return cls(
            sizes,
            (centroids / np.hypot(*labels.shape)).astype(np.float32),
            _compute_medians(lab.reshape(-1, 3)[samples].astype(np.float32)),
            normalize_histograms(compute_color_histograms(labels, lab)),
            responses.mean(axis=1),
            _compute_histograms(responses.argmax(axis=2), responses.shape[2]),
            _compute_medians(flow_samples),
            _compute_histograms(_quantize_flow(flow_samples), MOTION_BIN_COUNT),
        )


def _compute_medians(samples: np.ndarray) -> np.ndarray:
    return np.sort(samples, axis=1)[:, SAMPLE_COUNT // 2].copy()


def _compute_histograms(bins: np.ndarray, bin_count: int) -> np.ndarray:
    indices = bins + bin_count * np.arange(len(bins))[:, None]
    return normalize_histograms(np.bincount(indices.ravel(), minlength=bin_count * len(bins)).reshape(-1, bin_count))


def _quantize_flow(flow_samples: np.ndarray) -> np.ndarray:
    u, v = np.moveaxis(flow_samples, 2, 0)
    speed = np.digitize(np.hypot(u, v), _SPEED_BIN_EDGES)
    direction = np.rint(np.arctan2(v, u) * (_DIRECTION_COUNT / (2 * np.pi))).astype(int) % _DIRECTION_COUNT
    return np.where(speed > 0, speed * _DIRECTION_COUNT - direction, 0)


@kernel
def _sample_pixels(labels: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sample each superpixel of `labels` (y, x), with repetition if it has fewer than SAMPLE_COUNT pixels.

    Returns the flat pixel indices, int32 (n, SAMPLE_COUNT), and the centroids (x, y), float64 (n, 2).
    """
    starts = np.cumsum(sizes) - sizes
    cursors = starts.copy()
    pixels = np.empty(labels.size, np.int32)  # sorted by label
    sums = np.zeros((len(sizes), 2), np.int64)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            label = labels[y, x]
            pixels[cursors[label]] = y * labels.shape[1] + x
            cursors[label] += 1
            sums[label, 0] += x
            sums[label, 1] += y
    samples = np.empty((len(sizes), SAMPLE_COUNT), np.int32)
    for label, size in enumerate(sizes):
        for sample in range(SAMPLE_COUNT):
            samples[label, sample] = pixels[starts[label] + (2 * sample + 1) * size // (2 * SAMPLE_COUNT)]
    return samples, sums / sizes.reshape(-1, 1)
