"""The learnt method's candidate edges: six kinds of superpixel pairs, with the 14 features of Khoreva et al.

The features are distances. The paper's exp(−λ d) is monotonic, so it would not change a forest's predictions.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array, triu

from streamseg.features.histograms import compute_chi2_distances
from streamseg.graph.adjacency import find_overlaps, find_spatial_contacts
from streamseg.graph.region_graph import FRAME_SHIFT
from streamseg.methods.learnt.descriptors import SuperpixelDescriptors
from streamseg.motion import flow_filters
from streamseg.motion.full_resolution import MotionFrame
from streamseg.motion.optical_flow import warp_image
from streamseg.motion.trajectories import GRID_SPACING, TrackedPoints
from streamseg.superpixels.contour_map import ContourMap

# The paper's abbreviations.
FEATURE_NAMES = (
    "aba",  # across-boundary appearance: the height in the contour map at which the two superpixels merge
    "sta",  # spatio-temporal appearance: the distance between the median colors
    "sta_chi2",  # χ² of the color histograms
    "text",  # the distance between the mean filter responses
    "text_chi2",  # χ² of the texture histograms
    "size",  # the relative difference in area
    "abm",  # across-boundary motion: the mean squared flow difference along the common boundary
    "stm",  # spatio-temporal motion: the distance between the median flows
    "stm_chi2",  # χ² of the flow histograms
    "sd",  # spatial distance between the centroids
    "stt",  # short-term temporal: the Dice overlap of the masks, warped by the flow
    "ltt",  # long-term temporal: the Dice overlap of the trajectory sets
    "cit",  # the count of common trajectories
    "td",  # temporal distance in frames
)
ABA, STA, STA_CHI2, TEXT, TEXT_CHI2, SIZE_RATIO, ABM, STM, STM_CHI2, SD, STT, LTT, CIT, TD = range(len(FEATURE_NAMES))

# "Within" a frame, or "across" some frames. As in the paper, "layer 2" means a neighbor of a neighbor.
EDGE_KINDS = ("within", "within, layer 2", "across 1", "across 1, layer 2", "across 2", "across more")
WITHIN, WITHIN_LAYER_2, ACROSS_1, ACROSS_1_LAYER_2, ACROSS_2, ACROSS_MORE = range(len(EDGE_KINDS))

# The frame distances that an edge may span. The last is the maximum trajectory length.
FRAME_GAPS = (1, 2, 3, 5, 8, 12)
_MAX_WARPED_GAP = 2
# A frame's edges depend only on this many previous and following frames.


class CandidateEdges(NamedTuple):
    """Pairs of superpixels, with their edge kinds and features."""

    endpoints: np.ndarray  # int64 (m, 2): stable IDs, the smaller first
    kinds: np.ndarray  # uint8 (m,): indices into EDGE_KINDS
    features: np.ndarray  # float32 (m, 14); 0 where a feature does not apply

    @classmethod
    def concatenate(cls, batches: Iterable[CandidateEdges]) -> CandidateEdges:
        """Concatenate `batches` in order."""
        return cls(*map(np.concatenate, zip(*batches, strict=True)))


@dataclass(frozen=True)
class SuperpixelFrame:
    """The superpixels of one frame, and the edges between them."""

    index: int
    motion: MotionFrame
    labels: np.ndarray  # int32 (y, x)
    descriptors: SuperpixelDescriptors
    adjacency: csr_array  # boolean and symmetric
    spatial_edges: CandidateEdges


def iter_candidate_edges(
    frames: Iterable[MotionFrame], first_index: int, output_range: range
) -> Iterator[tuple[SuperpixelFrame, CandidateEdges]]:
    """Yield each frame's superpixels, with their edges within the frame and to later frames.

    Parameters
    ----------
    frames : iterable of MotionFrame
        Consecutive frames that cover `output_range` and the method's halo, as far as the video has them.
    first_index : int
        The index in the video of the first of `frames`.
    output_range : range
        The indices of the frames to yield.
    """
    velocities = ((frame, flow_filters.compute_residual_velocity(frame)) for frame in frames)
    windows = _iter_windows(velocities, flow_filters.MEDIAN_RADIUS, flow_filters.MEDIAN_RADIUS)
    superpixel_frames = (
        _build_superpixel_frame(index, window[center][0], flow_filters.apply_temporal_median(window, center))
        for index, (window, center) in enumerate(windows, first_index)
        if output_range.start <= index < output_range.stop + FRAME_GAPS[-1]
    )
    for window, _ in islice(_iter_windows(superpixel_frames, 0, FRAME_GAPS[-1]), len(output_range)):
        yield window[0], CandidateEdges.concatenate([window[0].spatial_edges, *_iter_temporal_edges(window)])


def _iter_windows[Item](items: Iterable[Item], before: int, after: int) -> Iterator[tuple[list[Item], int]]:
    """Yield a sliding window around each item, truncated at both ends of `items`, and the item's index in it."""
    items = iter(items)
    window = deque(islice(items, after + 1))
    center = 0
    while center < len(window):
        yield list(window), center
        if center < before:
            center += 1
        else:
            window.popleft()
        window.extend(islice(items, 1))


def _build_superpixel_frame(index: int, frame: MotionFrame, velocity: np.ndarray) -> SuperpixelFrame:
    contours = ContourMap.from_image(frame.lab)
    labels, fine_regions = contours.cut()
    flow = flow_filters.apply_bilateral_filter(velocity, frame.lab, labels)
    descriptors = SuperpixelDescriptors.from_frame(labels, frame.lab, flow)
    neighbors, pair_indices, pixels = find_spatial_contacts(labels)
    upper = _build_matrix(neighbors, np.ones(len(neighbors), bool), (len(descriptors.size),) * 2)
    adjacency = upper + upper.T
    second_neighbors = np.column_stack(triu((adjacency @ adjacency) > adjacency, k=1).coords)

    pairs = np.concatenate([neighbors, second_neighbors])
    edges = _compute_common_features(pairs, (index, index), descriptors, descriptors)
    edges.kinds[:] = np.repeat([WITHIN, WITHIN_LAYER_2], [len(neighbors), len(second_neighbors)])
    edges.features[:, ABA] = contours.get_merge_heights(fine_regions[pairs])
    du, dv = (np.subtract(*flow[..., axis].take(pixels.T)) for axis in range(2))
    edges.features[: len(neighbors), ABM] = np.bincount(pair_indices, du * du + dv * dv) / np.bincount(pair_indices)
    return SuperpixelFrame(index, frame, labels, descriptors, adjacency, edges)


def _iter_temporal_edges(frames: Sequence[SuperpixelFrame]) -> Iterator[CandidateEdges]:
    """Yield the edges from `frames[0]` to each frame at one of `FRAME_GAPS`, up to the next shot cut."""
    points = TrackedPoints.seed(frames[0].labels)
    flow = None
    for gap, (previous, target) in enumerate(pairwise(frames), 1):
        if previous.motion.forward is None or target.motion.backward is None:
            return
        step = previous.motion.forward.flow
        points = points.advance(step, target.motion.backward.flow)
        if gap <= _MAX_WARPED_GAP:
            flow = step if flow is None else flow + warp_image(flow, step)
        if gap in FRAME_GAPS:
            yield _build_temporal_edges(frames[0], target, flow if gap <= _MAX_WARPED_GAP else None, points)


def _build_temporal_edges(
    source: SuperpixelFrame, target: SuperpixelFrame, flow: np.ndarray | None, points: TrackedPoints
) -> CandidateEdges:
    """Connect the superpixels that overlap along `flow`, or, if it is None, those that share a trajectory."""
    gap = target.index - source.index
    shape = len(source.descriptors.size), len(target.descriptors.size)
    point_labels = np.column_stack([points.origins, points.sample_labels(target.labels)])
    trajectory_counts = _build_matrix(point_labels, np.ones(len(point_labels)), shape)
    if flow is None:
        pairs = np.column_stack(trajectory_counts.tocoo().coords)
        kinds = np.array(ACROSS_MORE)
    else:
        contacts = find_overlaps(flow, source.labels, target.labels)
        overlaps = _build_matrix(contacts.pairs, contacts.count_pixels(), shape)
        matches = _find_best_matches(overlaps)
        connected = (overlaps.astype(bool) + matches @ target.adjacency) if gap == 1 else matches
        pairs = np.column_stack(connected.tocoo().coords)
        kinds = np.where(_get_entries(matches, pairs), ACROSS_1, ACROSS_1_LAYER_2) if gap == 1 else np.array(ACROSS_2)

    edges = _compute_common_features(pairs, (source.index, target.index), source.descriptors, target.descriptors)
    size_sums = source.descriptors.size[pairs[:, 0]] + target.descriptors.size[pairs[:, 1]]
    edges.kinds[:] = kinds
    edges.features[:, CIT] = _get_entries(trajectory_counts, pairs)
    # Every frame seeds the same grid, so a superpixel has about size / GRID_SPACING² trajectories.
    edges.features[:, LTT] = 2 * edges.features[:, CIT] * GRID_SPACING**2 / size_sums
    if flow is not None:
        edges.features[:, STT] = 2 * _get_entries(overlaps, pairs) / size_sums
    return edges


def _build_matrix(pairs: np.ndarray, values: np.ndarray, shape: tuple[int, ...]) -> csr_array:
    """Build a sparse matrix with `values` (m,) at the indices `pairs` (m, 2). Duplicates are summed."""
    return coo_array((values, tuple(pairs.T)), shape=shape).tocsr()


def _get_entries(matrix: csr_array, pairs: np.ndarray) -> np.ndarray:
    return matrix[pairs[:, 0], pairs[:, 1]] if len(pairs) else matrix.data[:0]


def _find_best_matches(overlaps: csr_array) -> csr_array:
    """Return a boolean matrix of the entries that are the maximum of their row or of their column."""
    entries = overlaps.tocoo()
    is_best = np.zeros(entries.nnz, bool)
    for indices, length in zip(entries.coords, overlaps.shape, strict=True):
        maxima = np.zeros(length, entries.dtype)
        np.maximum.at(maxima, indices, entries.data)
        is_best |= entries.data == maxima[indices]
    return csr_array((is_best[is_best], (entries.row[is_best], entries.col[is_best])), shape=overlaps.shape)


def _compute_common_features(
    pairs: np.ndarray, frame_indices: tuple[int, int], source: SuperpixelDescriptors, target: SuperpixelDescriptors
) -> CandidateEdges:
    """Compute the features that apply to every edge kind, for the labels `pairs` (m, 2). The caller sets `kinds`."""
    features = np.zeros((len(pairs), len(FEATURE_NAMES)), np.float32)
    a, b = pairs.T
    for column, name in ((STA, "median_color"), (TEXT, "mean_texture"), (STM, "median_flow"), (SD, "centroid")):
        difference = getattr(source, name).take(a, axis=0) - getattr(target, name).take(b, axis=0)
        features[:, column] = np.sqrt(np.einsum("ij,ij->i", difference, difference))
    rows = np.column_stack([a, b + len(source.size)]).astype(np.int64)
    for column, name in ((STA_CHI2, "color_histogram"), (TEXT_CHI2, "texture_histogram"), (STM_CHI2, "flow_histogram")):
        histograms = np.concatenate([getattr(source, name), getattr(target, name)])
        features[:, column] = compute_chi2_distances(histograms, rows)
    features[:, SIZE_RATIO] = np.abs(source.size[a] - target.size[b]) / np.maximum(source.size[a], target.size[b])
    features[:, TD] = frame_indices[1] - frame_indices[0]
    return CandidateEdges(pairs + (np.array(frame_indices) << FRAME_SHIFT), np.empty(len(pairs), np.uint8), features)
