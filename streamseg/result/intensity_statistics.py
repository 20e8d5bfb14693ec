"""The mean, standard deviation and extremes of an intensity image within each region."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamseg.compute.jit import kernel
from streamseg.postprocessing.run_lengths import RunLengths


class IntensityStatistics(NamedTuple):
    """Arrays (region, channel). NaN pixels are not counted."""

    counts: np.ndarray
    means: np.ndarray
    squared_deviations: np.ndarray  # from the mean, summed
    minima: np.ndarray  # of the image's dtype
    maxima: np.ndarray

    @classmethod
    def measure(cls, runs: RunLengths, image: np.ndarray) -> IntensityStatistics:
        """Measure `image` (y, x, channel) within each id of `runs`."""
        dtype = _get_kernel_dtype(image.dtype)
        statistics = cls.allocate(len(runs.ids), image.shape[2], dtype)
        # Integer sums are exact and vectorized, and cannot overflow for up to 16 bits.
        zero = np.int64(0) if dtype.kind in "iu" and dtype.itemsize <= 2 else np.float64(0)
        bounds = np.append(0, np.add.reduceat(runs.lengths, runs.offsets).cumsum())
        values = np.empty(bounds[-1], dtype)
        for channel in range(image.shape[2]):
            plane = np.ascontiguousarray(image[..., channel], dtype).reshape(-1)
            plane.flags.writeable = False  # so that one specialization is compiled
            _gather_runs(plane, runs.starts, runs.lengths, values)
            _measure_segments(values, bounds, zero, channel, *statistics)
        return statistics

    @classmethod
    def allocate(cls, region_count: int, channel_count: int, dtype: np.dtype) -> IntensityStatistics:
        dtypes = (np.int64, np.float64, np.float64, dtype, dtype)
        return cls(*(np.zeros((region_count, channel_count), each) for each in dtypes))

    @classmethod
    def concatenate(cls, parts: Sequence[IntensityStatistics]) -> IntensityStatistics:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def merge(self, rows: np.ndarray, other: IntensityStatistics) -> None:
        """Add the pixels of `other` to the given distinct `rows`."""
        _merge_statistics(rows, tuple(self), tuple(other))

    def to_columns(self) -> dict[str, np.ndarray]:
        """Return table columns. If there are several channels, each name ends in the channel's index."""
        means = np.where(self.counts > 0, self.means, np.nan)
        deviations = np.sqrt(self.squared_deviations / np.where(self.counts > 0, self.counts, np.nan))
        arrays = {"mean": means, "std": deviations, "min": self.minima, "max": self.maxima}
        channel_count = means.shape[1]
        return {
            f"intensity_{name}{f'_{channel}' if channel_count > 1 else ''}": values[:, channel]
            for channel in range(channel_count)
            for name, values in arrays.items()
        }


def _get_kernel_dtype(dtype: np.dtype) -> np.dtype:
    """Return a dtype that numba supports and that holds the values of `dtype`."""
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")


@kernel
def _gather_runs(image: np.ndarray, starts: np.ndarray, lengths: np.ndarray, output: np.ndarray) -> None:
    """Copy runs of the flat `image` to `output`, one after another. Most are too short for a vectorized reduction."""
    position = np.uint64(0)
    for run in range(len(starts)):
        start = np.uint64(starts[run])
        length = np.uint64(lengths[run])
        for index in range(length):
            output[position + index] = image[start + index]
        position += length


@kernel
def _measure_segments(
    values: np.ndarray,
    bounds: np.ndarray,
    zero: Any,
    channel: int,
    counts: np.ndarray,
    means: np.ndarray,
    squared_deviations: np.ndarray,
    minima: np.ndarray,
    maxima: np.ndarray,
) -> None:
    """Fill column `channel` of the (n, c) outputs from the `values` between each pair of `bounds` (n + 1,).

    `zero` has the type of the sums.
    """
    for region in range(len(bounds) - 1):
        segment = values[bounds[region] : bounds[region + 1]]
        # Sums are relative to one of the region's values, so that a large offset does not cancel the variance.
        reference = segment[0]
        for index in range(len(segment)):
            if not np.isnan(segment[index]):
                reference = segment[index]
                if np.isfinite(reference):
                    break
        shift = zero + reference if np.isfinite(reference) else zero
        low = reference
        high = reference
        count = 0
        total = zero
        square_total = zero
        for index in range(len(segment)):
            value = segment[index]
            if not np.isnan(value):
                difference = zero + value - shift
                count += 1
                total += difference
                square_total += difference * difference
                low = min(low, value)
                high = max(high, value)
        mean_difference = total / max(count, 1)
        counts[region, channel] = count
        means[region, channel] = shift + mean_difference
        squared_deviations[region, channel] = np.maximum(square_total - total * mean_difference, 0.0)
        minima[region, channel] = low
        maxima[region, channel] = high


@kernel
def _merge_statistics(rows: np.ndarray, totals: tuple, added: tuple) -> None:
    """Merge the `IntensityStatistics` arrays `added` (n, c) into `rows` (n,) of `totals`, by Chan's formula."""
    counts, means, squared_deviations, minima, maxima = totals
    added_counts, added_means, added_deviations, added_minima, added_maxima = added
    for index, row in enumerate(rows):
        for channel in range(counts.shape[1]):
            source = index, channel
            target = row, channel
            if counts[target] == 0:
                means[target] = added_means[source]
                squared_deviations[target] = added_deviations[source]
                minima[target] = added_minima[source]
                maxima[target] = added_maxima[source]
            elif added_counts[source]:
                weight = added_counts[source] / (counts[target] + added_counts[source])
                difference = added_means[source] - means[target]
                means[target] += difference * weight if np.isfinite(difference) else added_means[source]
                squared_deviations[target] += added_deviations[source] + difference**2 * counts[target] * weight
                minima[target] = min(minima[target], added_minima[source])
                maxima[target] = max(maxima[target], added_maxima[source])
            counts[target] += added_counts[source]
