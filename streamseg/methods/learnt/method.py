"""The method of Khoreva et al. (2015): a graph with learnt weights and edges, reduced and then partitioned."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from streamseg.agglomeration.merge_tree import MergeTree
from streamseg.agglomeration.pinning import PinnedRegions
from streamseg.chunking import Volume, build_ancestor_paths
from streamseg.errors import ClusterCountError
from streamseg.graph.region_graph import FRAME_SHIFT, RegionGraph
from streamseg.methods.learnt import SPEC, reduction
from streamseg.methods.learnt.candidate_edges import FRAME_GAPS, iter_candidate_edges
from streamseg.methods.learnt.model import DEFAULT_MODEL_PATH, LearntModel
from streamseg.methods.learnt.reduced_graph import DEFAULT_NODE_COUNT, ReducedGraph
from streamseg.motion.full_resolution import iter_motion_frames
from streamseg.partition.partitioners import check_partitioner
from streamseg.pipeline.stitching import ScratchKind, Stitcher
from streamseg.pipeline.superpixel_storage import SuperpixelWriter
from streamseg.pipeline.tasks import Job, Run
from streamseg.settings import Settings
from streamseg.store import HierarchyInfo

_MIN_NODES_PER_CLUSTER = 4
_TARGET_REGIONS_PER_FRAME = 20  # at the default level
_MIN_RETAINED_FRACTION = 0.9  # of the superpixels per frame, at the default level, if they are fewer than the target
_MAX_TREE_LEVELS = 8  # between the finest regions and the partitioner's levels
_SELECTED_EDGES_KEY = "selected/{}"  # a scratch key, by volume name


@dataclass(frozen=True)
class LearntMethod:
    """The implementation of the `Method` protocol for `method="learnt"`."""

    model: LearntModel
    partition: str
    n_clusters: int | None
    compute_clusters = None
    smoothed_levels = None

    @classmethod
    def from_settings(cls, settings: Settings) -> LearntMethod:
        """Validate the partitioner's name and load the model."""
        partition = check_partitioner(settings.partition or "ncut")
        return cls(LearntModel.load(Path(settings.model or DEFAULT_MODEL_PATH)), partition, settings.n_clusters)

    def find_regions(self, run: Run) -> HierarchyInfo:
        """Build and reduce the graph, partition it, and store the levels."""
        stitcher = self._make_stitcher(run.size)
        run.process_volumes("Analysing", self._analyze_volume, SPEC.halo)
        stitcher.stitch_volumes(run)
        stitcher.number_regions(run.store, PinnedRegions.create_empty(1), 1, run.volumes)
        ids, merges = stitcher.read_merges(run.store, build_ancestor_paths(run.volumes), Volume(0, run.video.n_frames))
        if (self.n_clusters or 0) > len(ids):
            raise ClusterCountError(
                f"`n_clusters={self.n_clusters}` is more than this video's {len(ids)} finest regions"
            )
        tree = MergeTree.from_merges(ids, merges)
        stats = _RegionStats(ids)
        max_nodes = max(DEFAULT_NODE_COUNT, _MIN_NODES_PER_CLUSTER * (self.n_clusters or 0))
        edges = stats.accumulate_volumes(run.map_volumes("Reducing", self._load_volume))
        graph = ReducedGraph.from_edges(tree, edges, run.store.read_table("edges"), stats.superpixel_counts, max_nodes)

        partitions = graph.compute_levels(self.partition)
        levels = [tree.cut(count) for count in _choose_tree_counts(len(ids), partitions)] + partitions
        run.store.write_levels(levels[1:])
        if self.n_clusters:
            run.store.write_vector("clusters", graph.compute_clusters(self.partition, self.n_clusters))
        return HierarchyInfo(
            [int(lookup.max()) for lookup in levels],
            default_level=_choose_default_level(levels, stats),
            nested=all(_is_nested(finer, coarser) for finer, coarser in pairwise(levels)),
            n_clusters=self.n_clusters,
        )

    def load_finest_ids(self, job: Job) -> np.ndarray:
        """Return the finest region id of each superpixel in the volume."""
        return self._make_stitcher(job.size).load_finest_ids(job)

    def _make_stitcher(self, size: tuple[int, int]) -> Stitcher:
        rounds = reduction.make_reduction_rounds(self.model.cost_thresholds, size[0] * size[1])
        return Stitcher(rounds, reduction.FINE_ROUND_COUNT, max_frame_gap=FRAME_GAPS[-1])

    def _analyze_volume(self, job: Job) -> None:
        writer = SuperpixelWriter(job)
        selected_edges = []

        def iter_frame_graphs() -> Iterator[RegionGraph]:
            frames = iter_motion_frames(job.read_working_frames())
            output_range = range(job.volume.start, job.volume.stop)
            for frame, edges in iter_candidate_edges(frames, job.padded.start, output_range):
                writer.add(frame.labels, frame.motion.get_velocity())
                weights = self.model.predict_weights(edges)
                is_selected = weights >= self.model.thresholds[edges.kinds]
                selected_edges.append(reduction.quantize_edges(edges.endpoints[is_selected], weights[is_selected]))
                dissimilarities = reduction.compute_dissimilarities(edges, weights)
                yield reduction.build_frame_graph(frame.index, frame.descriptors.size, edges.endpoints, dissimilarities)

        self._make_stitcher(job.size).agglomerate_volume(job, iter_frame_graphs())
        job.store.scratch.put(_SELECTED_EDGES_KEY.format(job.volume.name), edges=np.concatenate(selected_edges))

    def _load_volume(self, job: Job) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the stable IDs and the finest ids of the volume's superpixels, and their selected edges."""
        edges = job.store.scratch.get(_SELECTED_EDGES_KEY.format(job.volume.name))["edges"]
        return ScratchKind.SUPERPIXEL_IDS.read_arrays(job.store, job.volume)["ids"], self.load_finest_ids(job), edges


class _RegionStats:
    """The frame range and superpixel count of each finest region, accumulated volume by volume."""

    def __init__(self, ids: np.ndarray) -> None:
        self.first_frames = np.concatenate([[0], ids >> FRAME_SHIFT])
        self.last_frames = np.zeros(len(ids) + 1, np.int64)
        self.superpixel_counts = np.zeros(len(ids) + 1, np.int64)

    def accumulate_volumes(self, volumes: Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Iterator[np.ndarray]:
        """Update the statistics from each volume, and yield its edges with finest ids as endpoints.

        An edge is deferred until the volume that contains its second endpoint.
        """
        deferred = np.empty((0, 3), np.int64)
        for ids, finest_ids, edges in volumes:
            np.add.at(self.superpixel_counts, finest_ids, 1)
            np.maximum.at(self.last_frames, finest_ids, ids >> FRAME_SHIFT)
            edges = np.column_stack([finest_ids[np.searchsorted(ids, edges[:, 0])], edges[:, 1:]])
            edges = np.concatenate([deferred, edges])
            deferred, resolved = edges[edges[:, 1] > ids[-1]], edges[edges[:, 1] <= ids[-1]]
            resolved[:, 1] = finest_ids[np.searchsorted(ids, resolved[:, 1])]
            yield resolved

    def count_regions_per_frame(self, lookup: np.ndarray) -> float:
        """Return the mean number of regions of the level `lookup` whose frame range contains a frame."""
        last_frames = np.zeros(lookup.max() + 1, np.int64)
        np.maximum.at(last_frames, lookup, self.last_frames)
        first_frames = self.first_frames[np.unique(lookup, return_index=True)[1]]
        return (last_frames - first_frames + 1)[1:].sum() / (last_frames.max() + 1)


def _choose_default_level(levels: list[np.ndarray], stats: _RegionStats) -> int:
    regions_per_frame = np.array([stats.count_regions_per_frame(lookup) for lookup in levels])
    superpixels_per_frame = stats.superpixel_counts.sum() / (stats.last_frames.max() + 1)
    if superpixels_per_frame >= _TARGET_REGIONS_PER_FRAME:
        return int(np.abs(np.log(regions_per_frame / _TARGET_REGIONS_PER_FRAME)).argmin())
    # With so few superpixels, finer levels only split the same objects into shorter frame ranges.
    return int(np.flatnonzero(regions_per_frame >= _MIN_RETAINED_FRACTION * superpixels_per_frame).max(initial=0))


def _choose_tree_counts(finest_count: int, partitions: list[np.ndarray]) -> list[int]:
    """Return region counts for cuts of the merge tree, spaced geometrically from `finest_count` to `partitions[0]`."""
    stop_count = int(partitions[0].max()) if partitions else finest_count
    level_count = int(np.clip(np.ceil(np.log2(finest_count / stop_count)), 1, _MAX_TREE_LEVELS))
    return np.rint(np.geomspace(finest_count, stop_count, level_count, endpoint=False)).astype(int).tolist()


def _is_nested(finer: np.ndarray, coarser: np.ndarray) -> bool:
    parents = np.zeros(finer.max() + 1, coarser.dtype)
    parents[finer] = coarser
    return np.array_equal(parents[finer], coarser)
