"""The features for linking: a fixed-size record for each mask of a key frame."""

from typing import NamedTuple

import numpy as np

from streamseg.compute.jit import kernel
lazy from streamseg import Result

NO_CLASS = -1

_BINS_PER_CHANNEL = 5
_POINT_COUNT = 48
_LEVEL_COUNT = 5
_REGIONS_PER_LEVEL = 8
_MAX_SAMPLE_COUNT = 1024  # pixels of one mask in its color histogram
_GOLDEN_RATIO = 0.6180339887

MASK_DTYPE = np.dtype(
    [
        ("area", np.float64),
        ("centroid", np.float64, 2),  # x, y
        ("covariance", np.float64, (2, 2)),
        ("box", np.float64, 4),  # left, top, right, bottom; the last two are exclusive
        ("points", np.float32, (_POINT_COUNT, 2)),  # evenly sampled pixels
        ("histogram", np.float32, _BINS_PER_CHANNEL**3),  # sums to 1
        ("class_index", np.int32),
        ("region_ids", np.uint32, (_LEVEL_COUNT, _REGIONS_PER_LEVEL)),
        ("region_weights", np.float32, (_LEVEL_COUNT, _REGIONS_PER_LEVEL)),
    ],
    align=True,
)


class KeyFrameFeatures(NamedTuple):
    """The linker's input for one key frame."""

    frame_index: np.ndarray  # () int64
    follows_cut: np.ndarray  # () bool: a shot cut lies between the previous key frame and this one
    masks: np.ndarray  # (n,) MASK_DTYPE; row i is label i + 1


def compute_key_frame_features(
    result: Result | None,
    frame_index: int,
    frame: np.ndarray,
    labels: np.ndarray,
    follows_cut: bool,
    class_indices: np.ndarray | None = None,
) -> KeyFrameFeatures:
    """Measure each mask of one key frame.

    Parameters
    ----------
    result
        The source of the region features. None omits them, and reads nothing.
    frame_index
        The key frame, counted from the result's frame 0.
    frame : (y, x, 3) uint8
    labels : (y, x) uint32
        0 for the background, and 1..n.
    follows_cut
        Whether a shot cut lies between the previous key frame and this one.
    class_indices : (n,) int, optional
        Entry i is the class of label i + 1.
    """
    mask_count = int(labels.max())
    masks = np.zeros(mask_count, MASK_DTYPE)
    masks["class_index"] = NO_CLASS if class_indices is None else class_indices[:mask_count]
    if mask_count:
        moments, masks["box"] = _accumulate_moments(labels, mask_count)
        masks["area"] = moments[:, 0]
        means = moments[:, 1:] / np.maximum(moments[:, :1], 1)
        centroids = means[:, :2]
        masks["centroid"] = centroids
        second_moments = means[:, [[2, 3], [3, 4]]] + np.eye(2) / 12  # a pixel is a unit square
        masks["covariance"] = second_moments - centroids[:, :, None] * centroids[:, None, :]
        masks["points"], masks["histogram"] = _sample_masks(labels, frame, moments[:, 0].astype(np.int64))
        if result is not None:
            _add_region_weights(masks, result, frame_index, labels)
    return KeyFrameFeatures(np.array(frame_index, np.int64), np.array(follows_cut), masks)


@kernel
def compute_region_affinity(
    masks: np.ndarray, other_masks: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Compare `masks[rows]` with `other_masks[columns]`, both of `MASK_DTYPE`, as (pairs,) float64.

    The affinity is 1 where both are the same union of regions at every level, and 0 where they share no region.
    """
    affinities = np.zeros(len(rows))
    for pair in range(len(rows)):
        mask = masks[rows[pair]]
        other = other_masks[columns[pair]]
        for level in range(_LEVEL_COUNT):
            cosine = 0.0
            for i in range(_REGIONS_PER_LEVEL):
                for j in range(_REGIONS_PER_LEVEL):
                    if mask.region_ids[level, i] == other.region_ids[level, j]:
                        cosine += mask.region_weights[level, i] * other.region_weights[level, j]
            affinities[pair] += np.sqrt(cosine) / _LEVEL_COUNT
    return affinities


def _add_region_weights(masks: np.ndarray, result: Result, frame_index: int, labels: np.ndarray) -> None:
    """Store in `masks` the best-matching regions of each, weighted by the cosine similarity of mask and region."""
    stride = max(1, labels.shape[0] // result.manifest.working_size[0])
    finest = result.cut(0)[frame_index, ::stride, ::stride]
    keys = (finest.astype(np.int64) << 32 | labels[::stride, ::stride]).ravel()
    run_starts = np.flatnonzero(np.diff(keys, prepend=-1))
    keys, inverse = np.unique(keys[run_starts], return_inverse=True)
    counts = np.bincount(inverse, np.diff(run_starts, append=finest.size))
    finest_ids = (keys >> 32).astype(np.uint32)
    mask_ids = keys & 0xFFFFFFFF
    mask_areas = np.bincount(mask_ids, counts)
    for column, level in enumerate(np.linspace(0, result.default_level, _LEVEL_COUNT).round().astype(int)):
        region_ids, regions = np.unique(result.cut(int(level)).relabel(finest_ids), return_inverse=True)
        pairs, inverse = np.unique(mask_ids * len(region_ids) + regions, return_inverse=True)
        pair_masks, pair_regions = np.divmod(pairs, len(region_ids))
        region_areas = np.bincount(regions, counts)
        weights = np.bincount(inverse, counts) / np.sqrt(mask_areas[pair_masks] * region_areas[pair_regions])
        order = np.lexsort((-weights, pair_masks))  # `pair_masks` is sorted already, so this leaves it as it is
        ranks = np.arange(len(pairs)) - np.searchsorted(pair_masks, pair_masks)
        is_stored = (pair_masks > 0) & (ranks < _REGIONS_PER_LEVEL)
        index = (pair_masks[is_stored] - 1, column, ranks[is_stored])
        masks["region_ids"][index] = region_ids[pair_regions[order[is_stored]]]
        masks["region_weights"][index] = weights[order[is_stored]]


@kernel
def _accumulate_moments(labels: np.ndarray, mask_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Sum 1, x, y, xx, xy and yy over each mask of the uint32 `labels` (y, x).

    Returns the float64 sums (`mask_count`, 6) and the float64 boxes (`mask_count`, 4).
    """
    moments = np.zeros((mask_count, 6))
    boxes = np.zeros((mask_count, 4))
    height, width = labels.shape
    for y in range(height):
        stop = 0
        while stop < width:
            start = stop
            label = labels[y, start]
            while stop < width and labels[y, stop] == label:
                stop += 1
            if label == 0:
                continue
            row = np.int64(label) - 1
            if moments[row, 0] == 0:
                boxes[row, 0] = start
                boxes[row, 1] = y
            boxes[row, 0] = min(boxes[row, 0], start)
            boxes[row, 2] = max(boxes[row, 2], stop)
            boxes[row, 3] = y + 1
            length = stop - start
            x = (start + stop - 1) / 2
            moments[row, 0] += length
            moments[row, 1] += length * x
            moments[row, 2] += length * y
            moments[row, 3] += length * (x * x + (length * length - 1) / 12)
            moments[row, 4] += length * x * y
            moments[row, 5] += length * y * y
    return moments, boxes


@kernel
def _sample_masks(labels: np.ndarray, frame: np.ndarray, areas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return points as (n, _POINT_COUNT, 2) float32, and color histograms as (n, bins) float32.

    `labels` is (y, x) uint32, `frame` is (y, x, 3) uint8 and `areas` is (n,) int64.
    """
    points = np.zeros((len(areas), _POINT_COUNT, 2), np.float32)
    histograms = np.zeros((len(areas), _BINS_PER_CHANNEL**3), np.float32)
    pixel_counts = np.zeros(len(areas), np.int64)
    point_counts = np.zeros(len(areas), np.int64)
    next_point = np.zeros(len(areas), np.int64)
    next_sample = np.zeros(len(areas), np.int64)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            row = np.int64(labels[y, x]) - 1
            if row < 0:
                continue
            while point_counts[row] < _POINT_COUNT and next_point[row] <= pixel_counts[row]:
                points[row, point_counts[row], 0] = x
                points[row, point_counts[row], 1] = y
                point_counts[row] += 1
                # A constant stride could equal the mask's width, and then all points would lie in one column.
                jitter = point_counts[row] * _GOLDEN_RATIO % 1
                next_point[row] = int((point_counts[row] + jitter) * areas[row] / _POINT_COUNT)
            if pixel_counts[row] == next_sample[row]:
                next_sample[row] += areas[row] // _MAX_SAMPLE_COUNT | 1
                _add_color_sample(histograms[row], float(frame[y, x, 0]), float(frame[y, x, 1]), float(frame[y, x, 2]))
            pixel_counts[row] += 1
    for histogram in histograms:
        total = max(histogram.sum(), 1)
        for index in range(len(histogram)):
            histogram[index] /= total
    return points, histograms


@kernel
def _add_color_sample(histogram: np.ndarray, red: float, green: float, blue: float) -> None:
    """Add one pixel to the (bins,) float32 `histogram` of luma and two opponent channels, with trilinear weights."""
    luma = (red + green + blue) / 765
    chroma_scale = 1 / (120 + 240 * luma)  # partly invariant to illumination
    last_bin = _BINS_PER_CHANNEL - 1
    first = min(luma, 0.999) * last_bin
    second = min(max(0.5 + (red - green) * chroma_scale, 0.0), 0.999) * last_bin
    third = min(max(0.5 + ((red + green) / 2 - blue) * chroma_scale, 0.0), 0.999) * last_bin
    for i in range(int(first), int(first) + 2):
        for j in range(int(second), int(second) + 2):
            for k in range(int(third), int(third) + 2):
                weight = (1 - abs(first - i)) * (1 - abs(second - j)) * (1 - abs(third - k))
                histogram[(i * _BINS_PER_CHANNEL + j) * _BINS_PER_CHANNEL + k] += weight
