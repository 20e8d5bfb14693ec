"""Online segmentation: the hierarchical method's rounds on a sliding window of frames.

The rounds with a short `max_duration` make only final merges, as in a volume. To emit labels, a copy of the window is
agglomerated as if the video ended there, and each region inherits the earlier label with maximum overlap.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array

from streamseg.agglomeration.merge_tree import find_merged_rows, resolve_ids
from streamseg.agglomeration.rounds import Round, agglomerate
from streamseg.chunking import Size, needs_cells
from streamseg.features.downsampling import downsample_image
from streamseg.graph.region_graph import EDGE_ENDPOINTS, NO_IDS, REGION_ID, REGION_LAST_FRAME, REGION_SIZE, RegionGraph
from streamseg.methods.hierarchical.tiled_frame_graph import enqueue_images, iter_graphs_in_memory
from streamseg.postprocessing.boundary_smoothing import PlanarFrame
from streamseg.postprocessing.label_refiner import LabelRefiner
from streamseg.postprocessing.labels import LabeledImage, ParentLabels
from streamseg.postprocessing.upsampling import upsample_labels
from streamseg.scoring.model import HierarchicalModel

MIN_DELAY = 2  # a frame's edges need the next frame's regions, whose features need one more frame
_HISTORY_LENGTH = 96  # frames that stay in the window after they are labeled
_UPDATES_PER_DELAY = 4


@dataclass
class _WindowFrame:
    """One frame of the window, as arrays with an entry per superpixel."""

    region_ids: np.ndarray  # the region of the window's graph that contains the superpixel
    sizes: np.ndarray
    labels: np.ndarray  # the output label, once assigned


class _SlidingWindow:
    def __init__(self, rounds: list[Round]) -> None:
        self._rounds = rounds
        self._graphs: list[RegionGraph] = []
        self._labeled: deque[_WindowFrame] = deque(maxlen=_HISTORY_LENGTH)
        self._pending: deque[_WindowFrame] = deque()
        self._n_labeled = 0
        self._next_label = 1

    def add_frame(self, graph: RegionGraph) -> None:
        self._graphs.append(graph)
        self._pending.append(_WindowFrame(graph.copy_ids(), graph.regions[:, REGION_SIZE].copy(), NO_IDS))

    def assign_labels(self, n_frames: int) -> list[np.ndarray]:
        """Return the output label of each superpixel in the next `n_frames` pending frames."""
        graph = self._apply_final_merges()
        ids = graph.copy_ids()
        closed = RegionGraph(graph.regions.copy(), graph.edges[(graph.find_endpoints() >= 0).all(axis=1)])
        merges = np.concatenate([result.merges for result in agglomerate(closed, self._rounds)])
        merged_rows = find_merged_rows(closed, ids, merges)

        def find_rows(frame: _WindowFrame) -> np.ndarray:
            return merged_rows[np.searchsorted(ids, frame.region_ids)]

        labels = self._match_labels(len(closed.regions), [find_rows(frame) for frame in self._labeled])
        frames = [self._pending.popleft() for _ in range(n_frames)]
        for frame in frames:
            rows = find_rows(frame)
            new_rows = np.unique(rows[labels[rows] == 0])
            labels[new_rows] = self._next_label + np.arange(len(new_rows))
            self._next_label += len(new_rows)
            frame.labels = labels[rows]
        self._labeled.extend(frames)
        self._n_labeled += n_frames
        self._remove_expired_regions(graph)
        return [frame.labels for frame in frames]

    def _apply_final_merges(self) -> RegionGraph:
        graph = RegionGraph.concatenate(self._graphs)
        self._graphs = [graph]
        if rounds := [each for each in self._rounds[:-1] if each.criterion.max_duration <= _HISTORY_LENGTH]:
            merges = np.concatenate([result.merges for result in agglomerate(graph, rounds)])
            frames = [*self._labeled, *self._pending]
            ids = resolve_ids(np.concatenate([frame.region_ids for frame in frames]), merges)
            for frame in frames:
                frame.region_ids = ids[: len(frame.sizes)].copy()
                ids = ids[len(frame.sizes) :]
        return graph

    def _match_labels(self, n_regions: int, rows: list[np.ndarray]) -> np.ndarray:
        """Match regions one-to-one with earlier labels to maximize the overlap. Unmatched regions get label 0."""
        labels = np.zeros(n_regions, np.int64)
        if not rows:
            return labels
        previous, columns = np.unique(np.concatenate([frame.labels for frame in self._labeled]), return_inverse=True)
        sizes = np.concatenate([frame.sizes for frame in self._labeled])
        overlaps = coo_array((sizes, (np.concatenate(rows), columns)), shape=(n_regions, len(previous))).toarray()
        matched_rows, matched_columns = linear_sum_assignment(overlaps, maximize=True)
        labels[matched_rows] = previous[matched_columns] * (overlaps[matched_rows, matched_columns] > 0)
        return labels

    def _remove_expired_regions(self, graph: RegionGraph) -> None:
        is_expired = graph.regions[:, REGION_LAST_FRAME] < self._n_labeled - _HISTORY_LENGTH
        expired_ids = graph.regions[is_expired, REGION_ID]
        graph.edges = graph.edges[~np.isin(graph.edges[:, EDGE_ENDPOINTS], expired_ids).any(axis=1)]
        graph.regions = graph.regions[~is_expired]


def stream_labels(
    images: Iterable[np.ndarray], size: Size, model: HierarchicalModel, level: int, delay: int
) -> Iterator[np.ndarray]:
    """Yield the labels of each of `images`, with a latency of `delay` frames.

    Parameters
    ----------
    images : iterable of uint8 (height, width, 3)
        RGB frames at full size.
    size : (int, int)
        The working height and width.
    model : HierarchicalModel
    level : int
        The level of the hierarchy to emit; 0 is the finest.
    delay : int
        The number of further frames to read before a frame's labels are emitted; at least `MIN_DELAY`.

    Yields
    ------
    uint32 (height, width)
    """
    rounds = model.build_rounds(size[0] * size[1])
    finest_level = (model.finest_round, model.cost_thresholds[model.finest_round])
    last_round, cost = model.levels[level - 1] if level else finest_level
    window = _SlidingWindow([*rounds[1 : int(last_round)], rounds[int(last_round)].with_cost_threshold(cost)])
    buffered_images: deque[np.ndarray] = deque()
    superpixels: deque[np.ndarray] = deque()
    lookups: deque[np.ndarray] = deque()

    for _, labels, graph in iter_graphs_in_memory(enqueue_images(images, buffered_images), size, rounds[0]):
        window.add_frame(graph)
        superpixels.append(labels)
        if len(buffered_images) > delay:
            if not lookups:
                lookups.extend(window.assign_labels(max(1, delay // _UPDATES_PER_DELAY)))
            yield _upsample_frame(buffered_images.popleft(), superpixels.popleft(), lookups.popleft())
    if n_pending := len(superpixels) - len(lookups):
        lookups.extend(window.assign_labels(n_pending))
    while buffered_images:
        yield _upsample_frame(buffered_images.popleft(), superpixels.popleft(), lookups.popleft())


def _upsample_frame(image: np.ndarray, superpixels: np.ndarray, lookup: np.ndarray) -> np.ndarray:
    """Return `lookup[superpixels]` as uint32, at the size of `image`."""
    labels, inverse = np.unique(lookup, return_inverse=True)
    small = LabeledImage(inverse.astype(np.uint32).take(superpixels), downsample_image(image, superpixels.shape))
    full = LabeledImage(np.empty(image.shape[:2], np.uint32), image)
    if needs_cells(superpixels.shape):
        upsample_labels(small, full)
    else:
        identity = np.arange(len(labels), dtype=np.uint32)
        planar = PlanarFrame.from_image(small, identity)
        refiner = LabelRefiner(planar, ParentLabels(identity, identity), full.labels)
        refiner.refine_frame(small, planar, image)
        refiner.restore_labels(small.labels, np.ones(len(labels), bool))
    return labels.astype(np.uint32).take(full.labels)
