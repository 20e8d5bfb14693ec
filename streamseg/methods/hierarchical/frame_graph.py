"""The graph of one frame: its superpixels, the first round of merging, and the edges to the next frame."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from itertools import chain, pairwise
from typing import NamedTuple, Protocol, Self

import cv2
import numpy as np

from streamseg.agglomeration.merge_tree import find_merged_rows
from streamseg.agglomeration.rounds import Round, agglomerate
from streamseg.chunking import REFERENCE_INTERVAL
from streamseg.features.pixel_features import compute_feature_maps, make_guide_images
from streamseg.features.region_statistics import add_frame_statistics, build_superpixel_graph, build_temporal_edges
from streamseg.graph.region_graph import EDGE_SCORE, RegionGraph
from streamseg.methods.hierarchical.region_reuse import ReferenceFrame, is_mostly_static
from streamseg.motion.half_resolution import HalfResolutionFrame
from streamseg.postprocessing.labels import map_labels
from streamseg.superpixels.boruvka import compute_superpixels


class _LinkableFrame(Protocol):
    def add_temporal_edges(self, following: Self) -> None: ...


class FrameGraph(NamedTuple):
    """A frame and its region graph."""

    frame: HalfResolutionFrame
    labels: np.ndarray  # (height, width): each pixel's row of `graph.regions`
    graph: RegionGraph

    def add_temporal_edges(self, following: FrameGraph) -> None:
        """Append the edges along the flow to the next frame. There are none across a shot cut."""
        motion = self.frame.forward
        if motion:
            labels = (self.labels, following.labels)
            regions = (self.graph.regions, following.graph.regions)
            error = cv2.resize(motion.photometric_error, self.labels.shape[::-1])
            edges = build_temporal_edges(self.frame.velocity, error, motion.gain, labels, regions)
            self.graph.edges = np.concatenate([self.graph.edges, edges])


def build_superpixel_frame(frame_index: int, frame: HalfResolutionFrame) -> FrameGraph:
    """Return the graph of a frame's superpixels, before any merging."""
    maps = compute_feature_maps(frame)
    labels = compute_superpixels(frame.lab, guides=make_guide_images(maps))
    return FrameGraph(frame, labels, build_superpixel_graph(frame_index, labels, maps))


def iter_frame_graphs(frames: Iterable[tuple[int, HalfResolutionFrame]], first_round: Round) -> Iterator[FrameGraph]:
    """Yield the graph of each (index, frame) pair after `first_round`, with its temporal edges.

    A graph depends on the earlier `frames` back to the last index that is a multiple of REFERENCE_INTERVAL.
    """
    return link_frames(_iter_unlinked_graphs(frames, first_round))


def link_frames[Frame: _LinkableFrame](frames: Iterable[Frame]) -> Iterator[Frame]:
    """Yield each of the whole or tiled frame graphs `frames`, after adding its edges to the next one."""
    for current, following in pairwise(chain(frames, [None])):
        assert current is not None
        if following:
            current.add_temporal_edges(following)
        yield current


def _iter_unlinked_graphs(
    frames: Iterable[tuple[int, HalfResolutionFrame]], first_round: Round
) -> Iterator[FrameGraph]:
    reference = None
    for index, frame in frames:
        is_static = is_mostly_static(frame)
        if index % REFERENCE_INTERVAL == 0 or not is_static:
            reference = None
        if reference and (is_changed := reference.find_changed_superpixels(frame)) is not None:
            labels, graph = reference.build_graph(index, frame, is_changed)
            rows, _ = _run_first_round(graph, first_round)
        else:
            _, labels, graph = build_superpixel_frame(index, frame)
            superpixels = deepcopy(graph) if is_static else None
            rows, scores = _run_first_round(graph, first_round)
            if superpixels:
                superpixels.edges[:, EDGE_SCORE] = scores
                reference = ReferenceFrame(frame, labels, superpixels, rows)
        yield FrameGraph(frame, map_labels(labels, rows), graph)


def _run_first_round(graph: RegionGraph, first_round: Round) -> tuple[np.ndarray, np.ndarray]:
    """Merge `graph` in place. Return the new row of each region, and EDGE_SCORE of each edge that had no score."""
    ids = graph.copy_ids()
    merges, scored_edges = agglomerate(graph, [first_round])[0]
    add_frame_statistics(graph)
    return find_merged_rows(graph, ids, merges), scored_edges[:, -1]
