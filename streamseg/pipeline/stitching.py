"""Agglomeration over a whole video: within each volume, then up a tree of stitches to the root.

Each node of the tree (a volume or a stitch) writes the arrays of `ScratchKind` to scratch storage. Regions that have
finished all rounds leave the graph there, so if every round has a `max_duration`, no node grows with the video.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from streamseg.agglomeration.greedy_merge import MERGE_CHILD, MERGE_PARENT
from streamseg.agglomeration.merge_tree import resolve_ids
from streamseg.agglomeration.pinning import PinnedRegions, apply_merges
from streamseg.agglomeration.rounds import Round, agglomerate
from streamseg.chunking import Volume, build_ancestor_paths, build_stitching_tiers
from streamseg.graph.region_graph import EDGE_ENDPOINTS, FRAME_SHIFT, REGION_ID, REGION_ROUND, RegionGraph
from streamseg.pipeline.journal import ObsoleteKeys
from streamseg.pipeline.tasks import Job, Run
from streamseg.store import Store
from streamseg.store.schema import EDGE_FIELDS

_REGION_BATCH_SIZE = 16_000  # agglomeration runs whenever this many new regions are buffered
_CACHED_NODE_COUNT = 32  # more than the nodes of one ancestor path


class ScratchKind(StrEnum):
    """The prefixes of this module's scratch keys."""

    RESIDUAL_GRAPH = "residual"  # the graph after the node's merges, for its parent stitch
    FINISHED_GRAPH = "finished"  # the regions and edges that it removed because they have finished all rounds
    FINE_MERGES = "fine"  # (child, parent) of its merges up to the finest level, for the volumes below it
    COARSE_MERGES = "coarse"  # its later merges, and the IDs of their children and of its finished regions
    FINEST_EDGES = "edges"  # the edges between finest regions that it scored, for the edge table
    SUPERPIXEL_IDS = "ids"  # volumes only: the region ID of each superpixel
    FINEST_IDS = "finest_ids"  # volumes only: the IDs and the labels of the finest regions that it may contain

    def make_key(self, node: Volume) -> str:
        """Return the scratch key of this kind for `node`."""
        return f"{self}/{node.name}"

    def read_arrays(self, store: Store, node: Volume) -> dict[str, np.ndarray]:
        """Read the arrays of this kind that were written for `node`."""
        return store.scratch.get(self.make_key(node))

    def write_arrays(self, store: Store, node: Volume, **arrays: np.ndarray) -> None:
        """Write the arrays of this kind for `node`."""
        store.scratch.put(self.make_key(node), **arrays)


class _StitchTask(NamedTuple):
    node: Volume
    children: Sequence[Volume]


@dataclass(frozen=True)
class Stitcher:
    """An executor of `rounds` volume by volume, with the same result as on the whole video."""

    rounds: Sequence[Round]
    n_fine_rounds: int  # the number of rounds up to the finest level; they must have a `max_duration`
    max_frame_gap: int = 1  # between the endpoints of an edge

    @property
    def max_duration(self) -> int:
        """The number of frames that a region can last after all rounds."""
        return max(each.criterion.max_duration for each in self.rounds)

    def agglomerate_volume(self, job: Job, frame_graphs: Iterable[RegionGraph]) -> None:
        """Agglomerate a volume from one graph per frame, which has the edges within that frame and to later ones."""
        ids = []

        def record_ids(graph: RegionGraph) -> RegionGraph:
            ids.append(graph.copy_ids())
            return graph

        if job.store.base and job.volume.start == 0:  # the base has this frame's merges, and its contacts in `edges`
            frame_graphs = map(_drop_spatial_edges, frame_graphs)
        self._agglomerate_node(job.store, job.volume, map(record_ids, frame_graphs))
        ScratchKind.SUPERPIXEL_IDS.write_arrays(job.store, job.volume, ids=np.concatenate(ids))

    def merge_pinned_regions(self, store: Store, volume: Volume, pinned: PinnedRegions) -> None:
        """Merge the regions of `volume` that are frozen in the first round and share a finest label."""
        graph = RegionGraph(**ScratchKind.RESIDUAL_GRAPH.read_arrays(store, volume))
        ids = graph.regions[graph.regions[:, REGION_ROUND] == self.rounds[0].number, REGION_ID]
        _, first_indices, inverse = np.unique(pinned.find_labels(ids), return_index=True, return_inverse=True)
        merges = np.column_stack([ids, ids[first_indices[inverse]]])
        merges = merges[merges[:, MERGE_CHILD] != merges[:, MERGE_PARENT]]
        earlier_merges = ScratchKind.FINE_MERGES.read_arrays(store, volume)["merges"]
        all_merges = np.unique(np.vstack([earlier_merges, merges]), axis=0)  # an interrupted call may have added them
        ScratchKind.FINE_MERGES.write_arrays(store, volume, merges=all_merges)
        ScratchKind.RESIDUAL_GRAPH.write_arrays(store, volume, **vars(apply_merges(graph, merges)))

    def stitch_volumes(self, run: Run) -> None:
        """Agglomerate the residual graphs of all volumes, one tier of the stitching tree at a time."""
        for number, tier in enumerate(build_stitching_tiers(run.volumes), 1):
            tasks = {node.name: partial(_StitchTask, node, children) for node, children in tier.items()}
            list(run.map_jobs(f"Stitching, tier {number}", partial(self._run_stitch, run.store), tasks))

    def number_regions(self, store: Store, pinned: PinnedRegions, first_label: int, volumes: list[Volume]) -> None:
        """Label the finest regions in order of ID from `first_label`, except those `pinned`. Write their edge table."""
        pinned = PinnedRegions(pinned.ids, pinned.labels[:, :1])
        store.write_table("edges", EDGE_FIELDS, self._iter_labeled_edges(store, volumes, pinned, first_label))

    def read_merges(self, store: Store, nodes: Iterable[Volume], frames: Volume) -> tuple[np.ndarray, np.ndarray]:
        """Read the finest regions that begin in `frames`, from the `nodes` of the stitching tree that overlap it.

        Returns
        -------
        ids : int64 (n_regions,)
            The sorted region IDs.
        merges : int64 (n_merges, 4)
            The merges above the finest level in which they are the child.
        """
        records = [ScratchKind.COARSE_MERGES.read_arrays(store, node) for node in nodes]
        ids, merges = (np.concatenate([record[name] for record in records]) for name in ("ids", "merges"))
        return np.sort(ids[is_in_frames(ids, frames)]), merges[is_in_frames(merges[:, MERGE_CHILD], frames)]

    def read_finished_graph(self, store: Store, nodes: Iterable[Volume], frames: Volume) -> RegionGraph:
        """Read the graph after all rounds, restricted to the regions that begin in `frames`, as in `read_merges`."""
        parts = []
        for node in nodes:
            regions, edges = ScratchKind.FINISHED_GRAPH.read_arrays(store, node).values()
            regions = regions[is_in_frames(regions[:, REGION_ID], frames)]
            parts.append(RegionGraph(regions, edges[is_in_frames(edges[:, EDGE_ENDPOINTS], frames).all(axis=1)]))
        graph = RegionGraph.concatenate(parts)
        parts.clear()
        return RegionGraph(graph.regions[np.argsort(graph.copy_ids())], graph.edges)

    def load_finest_ids(self, job: Job) -> np.ndarray:
        """Return the finest label of each superpixel in the job's volume, frame by frame."""
        merges = [ScratchKind.FINE_MERGES.read_arrays(job.store, node)["merges"] for node in job.ancestor_path]
        ids = ScratchKind.SUPERPIXEL_IDS.read_arrays(job.store, job.volume)["ids"]
        finest = PinnedRegions(**ScratchKind.FINEST_IDS.read_arrays(job.store, job.volume))
        return finest.find_labels(resolve_ids(ids, np.concatenate(merges))).astype(np.int64)

    def _iter_labeled_edges(
        self, store: Store, volumes: list[Volume], finest: PinnedRegions, next_label: int
    ) -> Iterator[np.ndarray]:
        """Write each volume's `FINEST_IDS`, and yield the edges whose later endpoint begins in it."""
        read_arrays = lru_cache(_CACHED_NODE_COUNT)(lambda kind, node: kind.read_arrays(store, node))
        ancestor_paths = build_ancestor_paths(volumes)
        max_duration = max((each.criterion.max_duration for each in self.rounds[: self.n_fine_rounds]), default=1)
        for volume in volumes:
            nodes = ancestor_paths[volume]
            ids = np.concatenate([read_arrays(ScratchKind.COARSE_MERGES, node)["ids"] for node in nodes])
            ids = np.setdiff1d(ids[is_in_frames(ids, volume)], finest.ids)
            finest = finest.drop_before(volume.start - max_duration - self.max_frame_gap)
            finest = finest.extend(ids, np.arange(next_label, next_label + len(ids), dtype=np.uint32)[:, None])
            next_label += len(ids)
            ScratchKind.FINEST_IDS.write_arrays(store, volume, **vars(finest))
            for node in nodes:
                edges = read_arrays(ScratchKind.FINEST_EDGES, node)["edges"]
                edges = edges[is_in_frames(np.maximum(edges[:, 0], edges[:, 1]), volume)]
                edges[:, :2] = finest.find_labels(edges[:, :2].ravel()).reshape(-1, 2)
                yield edges[edges[:, 0] != edges[:, 1]]  # pinned regions may share a label

    def _run_stitch(self, store: Store, task: _StitchTask) -> ObsoleteKeys:
        node, children = task
        graphs = (RegionGraph(**ScratchKind.RESIDUAL_GRAPH.read_arrays(store, child)) for child in children)
        self._agglomerate_node(store, node, graphs)
        return ObsoleteKeys(map(ScratchKind.RESIDUAL_GRAPH.make_key, children))

    def _agglomerate_node(self, store: Store, node: Volume, graphs: Iterable[RegionGraph]) -> None:
        """Reduce consecutive `graphs` to one residual graph, in batches so that memory stays bounded."""
        # Regions with a smaller ID can have edges that are stored in the previous volume.
        min_interior_id = (node.start + self.max_frame_gap) << FRAME_SHIFT if node.start else 0
        residual: list[RegionGraph] = []
        finished = []
        fine_merges = [np.empty((0, 2), np.int64)]
        coarse_merges = []
        edges = []
        for batch in _iter_batches(graphs):
            graph = RegionGraph.concatenate(residual + batch)
            residual = [graph]
            batch.clear()
            ids = graph.copy_ids()
            results = agglomerate(graph, self.rounds, boundary_ids=ids[ids < min_interior_id])
            fine_merges += [result.merges[:, [MERGE_CHILD, MERGE_PARENT]] for result in results[: self.n_fine_rounds]]
            coarse_merges += [result.merges for result in results[self.n_fine_rounds :]]
            edges.append(results[self.n_fine_rounds].scored_edges)
            finished.append(_remove_finished_regions(graph, self.rounds[-1].number))
        finished_graph = RegionGraph.concatenate(finished)
        merges = np.concatenate(coarse_merges)
        finest_ids = np.concatenate([merges[:, MERGE_CHILD], finished_graph.copy_ids()])
        ScratchKind.FINE_MERGES.write_arrays(store, node, merges=np.concatenate(fine_merges))
        ScratchKind.COARSE_MERGES.write_arrays(store, node, merges=merges, ids=finest_ids)
        ScratchKind.FINEST_EDGES.write_arrays(store, node, edges=np.concatenate(edges))
        ScratchKind.FINISHED_GRAPH.write_arrays(store, node, **vars(finished_graph))
        ScratchKind.RESIDUAL_GRAPH.write_arrays(store, node, **vars(residual[0]))


def is_in_frames(ids: np.ndarray, frames: Volume) -> np.ndarray:
    """Return a mask of the region `ids` whose first frame is in `frames`."""
    return (ids >= frames.start << FRAME_SHIFT) & (ids < frames.stop << FRAME_SHIFT)


def _drop_spatial_edges(frame_graph: RegionGraph) -> RegionGraph:
    """Return one frame's graph with only its edges to later frames."""
    return RegionGraph(frame_graph.regions, frame_graph.edges[(frame_graph.find_endpoints() < 0).any(axis=1)])


def _remove_finished_regions(graph: RegionGraph, last_round: int) -> RegionGraph:
    """Move the edges between regions that are past `last_round` to a new graph, with the regions that have no other."""
    is_finished = np.append(graph.regions[:, REGION_ROUND] > last_round, False)  # the last entry is for the index -1
    endpoints = graph.find_endpoints()
    is_edge_finished = is_finished[endpoints[:, 0]] & is_finished[endpoints[:, 1]]
    is_finished[endpoints[~is_edge_finished]] = False
    finished = RegionGraph(graph.regions[is_finished[:-1]], graph.edges[is_edge_finished])
    if len(finished.regions) or len(finished.edges):
        graph.regions = graph.regions[~is_finished[:-1]]
        graph.edges = graph.edges[~is_edge_finished]
    return finished


def _iter_batches(graphs: Iterable[RegionGraph]) -> Iterator[list[RegionGraph]]:
    batch: list[RegionGraph] = []
    for graph in graphs:
        batch.append(graph)
        del graph  # so that clearing the batch frees it
        if sum(len(each.regions) for each in batch) >= _REGION_BATCH_SIZE:
            yield batch
            batch = []
    if batch:
        yield batch
