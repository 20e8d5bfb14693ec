"""Joint Lab histograms of regions."""

import numpy as np

from streamseg.compute.jit import kernel

# Bin centers in 8-bit Lab. Natural colors are close to gray, so the chroma bins are densest there.
_CHROMA_CENTERS = 128 + np.array([-48, -20, -6, 6, 20, 48])
_BIN_CENTERS = (np.linspace(10, 245, 8), _CHROMA_CENTERS, _CHROMA_CENTERS)
# The fractional bin index of each 8-bit value, for each channel.
_BIN_POSITIONS = np.array([np.interp(range(256), centers, range(len(centers))) for centers in _BIN_CENTERS], np.float32)


def compute_color_histograms(labels: np.ndarray, lab: np.ndarray) -> np.ndarray:
    """Compute a joint Lab histogram for each region.

    Each pixel is distributed over eight bins by trilinear interpolation, so that similar colors always overlap.

    Parameters
    ----------
    labels : (y, x) int array
        Region labels from 0.
    lab : (y, x, 3) uint8 array

    Returns
    -------
    (regions, 288) float32 array
        Pixel counts.
    """
    counts = np.zeros((labels.max() + 1, *map(len, _BIN_CENTERS)), np.float32)
    _accumulate_colors(labels, lab, _BIN_POSITIONS, counts)
    return counts.reshape(len(counts), -1)


@kernel
def _accumulate_colors(labels: np.ndarray, lab: np.ndarray, positions: np.ndarray, counts: np.ndarray) -> None:
    """Add each pixel to float32 `counts` (regions, L, a, b), at its float32 bin `positions` (3, 256)."""
    one = np.float32(1)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            label = np.uint64(labels[y, x])
            u, v, w = positions[0, lab[y, x, 0]], positions[1, lab[y, x, 1]], positions[2, lab[y, x, 2]]
            i = min(int(u), counts.shape[1] - 2)
            j = min(int(v), counts.shape[2] - 2)
            k = min(int(w), counts.shape[3] - 2)
            u, v, w = u - np.float32(i), v - np.float32(j), w - np.float32(k)
            for di in range(2):
                for dj in range(2):
                    weight = (u if di else one - u) * (v if dj else one - v)
                    counts[label, np.uint64(i + di), np.uint64(j + dj), np.uint64(k)] += weight * (one - w)
                    counts[label, np.uint64(i + di), np.uint64(j + dj), np.uint64(k + 1)] += weight * w
