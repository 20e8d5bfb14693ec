"""Per-frame inputs of propagation: the finest regions with their ancestors, an image pyramid and optical flow."""

import math
from collections import OrderedDict
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import cv2
import numpy as np

from streamseg.compute.jit import inline, kernel
lazy from streamseg import Result
lazy from streamseg.video import Video

MAX_LEVEL_COUNT = 16  # hierarchy levels that are sampled
FLOW_AREA = 115_000  # pixels; optical flow uses the pyramid level that is nearest to this
MIN_FLOW_SIDE = 64  # DIS crashes the process on smaller images
_LOOKUP_BLOCK_SIZE = 8192


class IndexedLabels(NamedTuple):
    """A label image whose n distinct ids are replaced by indices, in raster order."""

    labels: np.ndarray  # int32 (y, x)
    ids: np.ndarray  # int64 (n)
    areas: np.ndarray  # float64 (n)
    centroids: np.ndarray  # float64 (n, 2): y, x
    boxes: np.ndarray  # int64 (n, 4): top, left, and exclusive bottom, right


def index_labels(labels: np.ndarray) -> IndexedLabels:
    """Index and measure the ids of the label image `labels` (y, x)."""
    indices, ids = _index_labels(np.require(labels, np.uint32, ["C", "W"]))
    return IndexedLabels(indices, ids, *_measure_labels(indices, len(ids)))


class FrameHierarchy:
    """The hierarchy restricted to one frame. A node is a region of any sampled level present in the frame."""

    def __init__(self, regions: IndexedLabels, ancestors: np.ndarray) -> None:
        self.areas = regions.areas
        self._keys = ancestors + (np.arange(len(ancestors), dtype=np.int64)[:, np.newaxis] << 32)
        self._node_keys, nodes = np.unique(self._keys, return_inverse=True)
        self.nodes = nodes.reshape(ancestors.shape)  # (level, region)
        self.node_areas = self.sum_by_node(self.areas)

    def sum_by_node(self, values: np.ndarray) -> np.ndarray:
        """Sum `values`, one for each finest region, over each node."""
        return np.bincount(self.nodes.ravel(), np.tile(values, len(self.nodes)))

    def match_ancestors(self, other: FrameHierarchy) -> tuple[np.ndarray, np.ndarray]:
        """Find each region's lowest ancestor that is also a node of `other`.

        Returns
        -------
        nodes : int64 (region)
            That node's index in `other`, or -1.
        depths : float32 (region)
            Its level as a fraction of the level count, or 1.
        """
        positions = np.searchsorted(other._node_keys, self._keys).clip(max=len(other._node_keys) - 1)
        is_shared = other._node_keys[positions] == self._keys
        levels = is_shared.argmax(axis=0)
        is_found = is_shared.any(axis=0)
        nodes = np.where(is_found, positions[levels, np.arange(len(levels))], -1)
        return nodes, np.where(is_found, levels / len(is_shared), 1).astype(np.float32)


class Frame:
    """One frame's regions and, once `FrameCache.load_images` has read it, its image."""

    def __init__(self, index: int, regions: IndexedLabels, hierarchy: FrameHierarchy) -> None:
        self.index = index
        self.regions = regions
        self.hierarchy = hierarchy
        self.pyramid: list[np.ndarray] = []
        self.flow_level = max(0, math.floor(math.log(regions.labels.size / FLOW_AREA, 4) + 0.55))
        self.flow_scale = 2 if regions.labels.size >> 2 * self.flow_level > FLOW_AREA // 2 else 1  # DIS's finest scale
        self._flows: dict[int, np.ndarray] = {}
        self._matches: dict[FrameHierarchy, tuple[np.ndarray, np.ndarray]] = {}

    def get_image(self, level: int) -> np.ndarray:
        """Return the uint8 YCrCb image (y, x, 3) at `level`. Cell (i, j) is centered on (i << level, j << level)."""
        while len(self.pyramid) <= level:
            self.pyramid.append(cv2.pyrDown(self.pyramid[-1]))
        return self.pyramid[level]

    def get_flow(self, other: Frame) -> np.ndarray:
        """Return the float32 flow (y, x, 2) to `other` at `flow_level`, in cells of that level, with x first."""
        if other.index not in self._flows:
            # A solver keeps state between calls, which would make the flow depend on the order of the frames.
            solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
            solver.setFinestScale(self.flow_scale)
            solver.setGradientDescentIterations(12)
            solver.setVariationalRefinementIterations(2)
            self._flows[other.index] = solver.calc(self._luma, other._luma, None)  # type: ignore[call-overload]
        return self._flows[other.index]

    def match_ancestors(self, other: FrameHierarchy) -> tuple[np.ndarray, np.ndarray]:
        """Return the cached `FrameHierarchy.match_ancestors` for `other`, which all objects of a key frame share."""
        if other not in self._matches:
            self._matches[other] = self.hierarchy.match_ancestors(other)
        return self._matches[other]

    @cached_property
    def adjacency(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the source, target and boundary length of each pair of adjacent regions, in both directions."""
        count = len(self.regions.ids)
        pairs, lengths = np.unique(_list_adjacent_pairs(self.regions.labels, count), return_counts=True)
        first, second = np.divmod(pairs, count)
        return np.r_[first, second], np.r_[second, first], np.r_[lengths, lengths].astype(float)

    @cached_property
    def _luma(self) -> np.ndarray:
        luma = cv2.extractChannel(self.get_image(self.flow_level), 0)
        bottom, right = (max(0, MIN_FLOW_SIDE - side) for side in luma.shape)
        return cv2.copyMakeBorder(luma, 0, bottom, 0, right, cv2.BORDER_REPLICATE)


class FrameCache:
    """The `capacity` most recently used frames of a result."""

    def __init__(self, result: Result, video: Video | None, capacity: int) -> None:
        self.result = result
        self.video = video
        last_level = len(result.region_counts) - 1
        levels = np.unique(np.linspace(0, last_level, MAX_LEVEL_COUNT).round().astype(int))
        self._cuts = [result.cut(int(level)) for level in levels]
        self._capacity = capacity
        self._frames: OrderedDict[int, Frame] = OrderedDict()
        self._get_lookup_block = lru_cache(32)(partial(_read_lookup_block, self._cuts))

    def get_frame(self, index: int) -> Frame:
        """Return frame `index`, and read its regions if it is not cached."""
        frame = self._frames.pop(index, None) or self._read_frame(index)
        self._frames[index] = frame
        if len(self._frames) > self._capacity:
            self._frames.popitem(last=False)
        return frame

    def discard_frame(self, index: int) -> None:
        """Evict frame `index` from the cache."""
        self._frames.pop(index, None)

    def load_images(self, first: int, last: int) -> None:
        """Decode, in one pass, the frames from `first` to `last` inclusive that have no image yet."""
        assert self.video is not None
        missing = [index for index in range(first, last + 1) if not self.get_frame(index).pyramid]
        if missing:
            for index, image in enumerate(self.video.read(missing[0], missing[-1] + 1), missing[0]):
                frame = self.get_frame(index)
                frame.pyramid = frame.pyramid or [cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb)]

    def _read_frame(self, index: int) -> Frame:
        regions = index_labels(self._cuts[0][index])
        blocks, offsets = np.divmod(regions.ids, _LOOKUP_BLOCK_SIZE)
        ancestors = np.empty((len(self._cuts), len(blocks)), np.int64)
        for block in np.unique(blocks):
            ancestors[:, blocks == block] = self._get_lookup_block(int(block))[:, offsets[blocks == block]]
        return Frame(index, regions, FrameHierarchy(regions, ancestors))


def _read_lookup_block(cuts: list[Any], block: int) -> np.ndarray:
    first = block * _LOOKUP_BLOCK_SIZE
    stop = min(first + _LOOKUP_BLOCK_SIZE, cuts[0].n_regions + 1)
    return np.stack([cut.read_lookup(first, stop) for cut in cuts])


@inline
def _find_run_end(labels: np.ndarray, y: int, start: int) -> int:
    label = labels[y, start]
    for x in range(start + 1, labels.shape[1]):
        if labels[y, np.uint64(x)] != label:
            return x
    return labels.shape[1]


@kernel
def _index_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Convert uint32 `labels` (y, x) to int32 indices (y, x), and return them with the int64 id of each index."""
    indices = np.empty(labels.shape, np.int32)
    index_by_id = {np.int64(labels[0, 0]): 0}
    ids = [np.int64(labels[0, 0])]
    for y in range(len(labels)):
        start = 0
        while start < labels.shape[1]:
            label = np.int64(labels[y, start])
            stop = _find_run_end(labels, y, start)
            if y > 0 and labels[y - 1, (start + stop) // 2] == label:
                index = indices[y - 1, (start + stop) // 2]
            elif label in index_by_id:
                index = index_by_id[label]
            else:
                index = len(ids)
                index_by_id[label] = index
                ids.append(label)
            for x in range(start, stop):
                indices[y, np.uint64(x)] = index
            start = stop
    return indices, np.array(ids)


@kernel
def _measure_labels(indices: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute float64 areas (count), float64 centroids (count, 2) and int64 boxes (count, 4) of `indices`.

    `indices` is int32 (y, x), with values below `count`.
    """
    height, width = indices.shape
    areas = np.zeros(count)
    centroids = np.zeros((count, 2))
    boxes = np.zeros((count, 4), np.int64)
    for y in range(height):
        start = 0
        while start < width:
            index = indices[y, start]
            stop = _find_run_end(indices, y, start)
            if areas[index] == 0:
                boxes[index, 0] = y
                boxes[index, 1] = start
            boxes[index, 1] = min(boxes[index, 1], start)
            boxes[index, 2] = y + 1
            boxes[index, 3] = max(boxes[index, 3], stop)
            areas[index] += stop - start
            centroids[index, 0] += y * (stop - start)
            centroids[index, 1] += (start + stop - 1) / 2 * (stop - start)
            start = stop
    for index in range(count):
        centroids[index, 0] /= areas[index]
        centroids[index, 1] /= areas[index]
    return areas, centroids, boxes


@kernel
def _list_adjacent_pairs(indices: np.ndarray, count: int) -> np.ndarray:
    """Encode each pair of unequal neighbors in the int32 `indices` (y, x) as `first * count + second`.

    Only every second row and column is read. Returns int64 (pair).
    """
    pairs = np.empty(indices.size // 2 + 1, np.int64)
    length = 0
    for y in range(0, indices.shape[0] - 2, 2):
        for x in range(0, indices.shape[1] - 2, 2):
            for other in (indices[y, x + 2], indices[y + 2, x]):
                if other != indices[y, x]:
                    pairs[length] = np.int64(indices[y, x]) * count + other
                    length += 1
    return pairs[:length]
