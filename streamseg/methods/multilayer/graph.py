"""The graph of Di, Chang and Chen, "Multi-layer spectral clustering for video segmentation", built frame by frame.

The nodes are the paper's presegments: each frame's mean-shift regions at several granularities, or layers. They are
numbered frame by frame, finest layer first. W is the affinity matrix.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array, hstack

from streamseg.features.color_histograms import compute_color_histograms
from streamseg.features.histograms import compute_chi2_distances, normalize_histograms
from streamseg.features.schema import LENGTH_WEIGHT
from streamseg.graph.adjacency import Contacts, Overlaps, find_overlaps, find_spatial_contacts
from streamseg.graph.region_graph import SCORE_UNIT
from streamseg.methods.multilayer.descriptors import compute_residual_speeds, compute_tangent_histograms
from streamseg.motion.full_resolution import MotionFrame
from streamseg.superpixels.mean_shift import MeanShiftParameters, segment_mean_shift

COLOR_VECTOR_COUNT = 15
MOTION_WEIGHT = 1.5
_MAX_PRESEGMENTS = 6400  # in the finest layer of a frame


class AffinityParameters(NamedTuple):
    """The constants of the paper's equation 1. t1, t2 and t3 scale the spatial, inter-layer and temporal edges."""

    theta: float
    t1: float
    t2: float
    t3: float
    as_published: bool


class FrameNodes(NamedTuple):
    """The presegments of one frame, numbered from 0."""

    frame: MotionFrame
    layers: np.ndarray  # int32 (layer, y, x): each pixel's node
    sizes: np.ndarray  # (nodes,), in pixels
    color_histograms: np.ndarray  # float32 (nodes, bins)
    tangent_histograms: np.ndarray  # float32 (nodes, bins)


class FrameEdges(NamedTuple):
    """The edges within a frame and to the next frame, whose node indices follow those of this frame."""

    pairs: np.ndarray  # int32 (m, 2)
    weights: np.ndarray  # float32 (m,)
    edge_table: np.ndarray  # int64 rows (a, b, contact, score) for the finest layer, as a result stores them


class AffinityRows(NamedTuple):
    """One frame's rows of W. The columns are the nodes of the previous frame, this frame and the next frame."""

    affinity: csr_array
    column_offset: int  # the column of this frame's first node


def make_granularities(layer_count: int, frame_area: int) -> list[MeanShiftParameters]:
    """Return the mean-shift parameters of each layer, finest first.

    The minimum region size is proportional to `frame_area`, which bounds the node count for any resolution.
    """
    return [
        MeanShiftParameters(5 + layer, 8 + 4 * layer, round(frame_area * (1 + 12 * layer**2) / _MAX_PRESEGMENTS))
        for layer in range(layer_count)
    ]


def build_frame_graphs(
    frames: Iterable[MotionFrame], layer_count: int, parameters: AffinityParameters
) -> Iterator[tuple[FrameNodes, AffinityRows, np.ndarray]]:
    """Yield each frame's nodes, their rows of W, and the edge table of its finest layer."""
    backward = None
    for nodes, next_nodes in pairwise(chain((build_frame_nodes(frame, layer_count) for frame in frames), [None])):
        assert nodes is not None
        pairs, weights, edge_table = build_frame_edges(nodes, next_nodes, parameters)
        node_count = len(nodes.sizes)
        column_count = node_count + (len(next_nodes.sizes) if next_nodes else 0)
        upper = coo_array((weights, tuple(pairs.T)), (node_count, column_count)).tocsr()
        within, forward = upper[:, :node_count], upper[:, node_count:]
        if backward is None:
            backward = csr_array((node_count, 0), dtype=weights.dtype)
        yield nodes, AffinityRows(hstack([backward, within + within.T, forward]), backward.shape[1]), edge_table
        backward = forward.T.tocsr()


def build_frame_nodes(frame: MotionFrame, layer_count: int) -> FrameNodes:
    """Segment `frame` by mean shift at `layer_count` granularities, and compute each region's histograms."""
    granularities = make_granularities(layer_count, frame.lab[..., 0].size)
    layers = [segment_mean_shift(frame.lab, granularity) for granularity in granularities]
    sizes = [np.bincount(layer.ravel()) for layer in layers]
    offsets = np.cumsum([0, *map(len, sizes[:-1])], dtype=np.int32)
    return FrameNodes(
        frame,
        np.stack(layers) + offsets[:, None, None],
        np.concatenate(sizes),
        normalize_histograms(np.concatenate([compute_color_histograms(layer, frame.lab) for layer in layers])),
        normalize_histograms(np.concatenate([compute_tangent_histograms(layer) for layer in layers])),
    )


def build_frame_edges(nodes: FrameNodes, next_nodes: FrameNodes | None, parameters: AffinityParameters) -> FrameEdges:
    """Build a frame's spatial, inter-layer and temporal edges, weighted by the paper's equation 1.

    Unless `parameters.as_published` is set, the last two kinds are also scaled by color similarity and overlap.
    `next_nodes` is None for the last frame.
    """
    layers = nodes.layers
    find_layer_overlaps = partial(find_overlaps, np.zeros((*layers.shape[1:], 2), np.float32))
    spatial_pairs, boundary_lengths = _count_contacts(map(find_spatial_contacts, layers))
    layer_pairs, layer_overlaps = _count_contacts(map(find_layer_overlaps, layers[:-1], layers[1:], strict=True))
    temporal_contacts: Iterable[Overlaps] = []
    sizes, colors, tangents = nodes[2:]
    if next_nodes and nodes.frame.forward:
        find_flow_overlaps = partial(find_overlaps, nodes.frame.forward.flow)
        temporal_contacts = map(find_flow_overlaps, layers, next_nodes.layers + len(sizes), strict=True)
        sizes, colors, tangents = map(np.concatenate, zip(nodes[2:], next_nodes[2:], strict=True))
    temporal_pairs, temporal_overlaps = _count_contacts(temporal_contacts)

    pairs = np.concatenate([spatial_pairs, layer_pairs, temporal_pairs])
    # The paper's χ² ranges from 0 to 2.
    similarity = np.exp(-parameters.theta * 2 * compute_chi2_distances(colors, pairs).astype(np.float64))
    sections = np.cumsum([len(spatial_pairs), len(layer_pairs)])
    spatial, layer_similarity, temporal_similarity = np.split(similarity, sections)
    temporal = 1 - compute_chi2_distances(tangents, temporal_pairs)
    if parameters.as_published:
        inter_layer = layer_overlaps / sizes[layer_pairs[:, 0]]
    else:
        # The published weights connect an object to the background as strongly as the background to itself.
        inter_layer = layer_similarity * layer_overlaps / np.maximum(*sizes[layer_pairs.T])
        temporal = temporal * temporal_similarity * temporal_overlaps / np.maximum(*sizes[temporal_pairs.T])
    weights = [parameters.t1 * spatial, parameters.t2 * inter_layer, parameters.t3 * temporal]

    contact = np.concatenate([LENGTH_WEIGHT * boundary_lengths, np.zeros_like(layer_overlaps), temporal_overlaps])
    edge_table = np.column_stack([pairs, contact, contact * np.rint((1 - similarity) * SCORE_UNIT).astype(np.int64)])
    in_finest_layer = (contact > 0) & (pairs[:, 0] <= layers[0].max())
    return FrameEdges(pairs, np.concatenate(weights, dtype=np.float32), edge_table[in_finest_layer])


def _count_contacts(layer_contacts: Iterable[Contacts | Overlaps]) -> tuple[np.ndarray, np.ndarray]:
    """Return the adjacent node pairs of all layers, int32 (m, 2), and their pixel counts, int64 (m,)."""
    pairs = [np.empty((0, 2), np.int32)]
    counts = [np.empty(0, np.int64)]
    for contacts in layer_contacts:
        pairs.append(contacts.pairs)
        counts.append(contacts.count_pixels())
    return np.concatenate(pairs), np.concatenate(counts)


def make_appearance_vectors(nodes: FrameNodes) -> np.ndarray:
    """Return initial vectors for power iteration, float32 (nodes, 16): seeded projections of color, and speed.

    From random vectors, distant frames of a long video would converge to unrelated values. From these, a static
    surface has the same initial and final values in every frame.
    """
    directions = np.random.default_rng(0).standard_normal((nodes.color_histograms.shape[1], COLOR_VECTOR_COUNT))
    # A sparse product is fast here, and does not depend on the BLAS thread count.
    colors = csr_array(nodes.color_histograms).sqrt() @ directions / np.sqrt(COLOR_VECTOR_COUNT)
    speeds = compute_residual_speeds(nodes.frame, nodes.layers)
    return np.column_stack([colors, MOTION_WEIGHT * speeds / (speeds + 1)]).astype(np.float32)


def make_random_vector(nodes: FrameNodes, frame_index: int) -> np.ndarray:
    """Return the paper's initial vector, float32 (nodes, 1): uniform noise, seeded by `frame_index`."""
    return np.random.default_rng(frame_index).random((len(nodes.sizes), 1), np.float32)
