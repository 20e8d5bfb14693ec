"""The default method: superpixels, rounds of learned agglomeration, and a merge tree."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from math import prod
from pathlib import Path

import numpy as np

from streamseg.agglomeration.greedy_merge import UNLIMITED
from streamseg.agglomeration.merge_tree import MergeTree
from streamseg.agglomeration.rounds import Round
from streamseg.chunking import Size, Window
from streamseg.errors import ClusterCountError
from streamseg.features.region_statistics import compute_mean_colors
from streamseg.graph.region_graph import RegionGraph
from streamseg.methods.hierarchical import SPEC
from streamseg.methods.hierarchical.base_state import load_base_state
from streamseg.methods.hierarchical.frame_graph import iter_frame_graphs
from streamseg.methods.hierarchical.tile_tasks import analyze_tile, compute_global_motion, iter_joined_graphs
from streamseg.motion.half_resolution import iter_half_resolution_frames
from streamseg.partition.refinement import refine_tree_cut
from streamseg.pipeline.appending import save_stage_state
from streamseg.pipeline.epochs import HierarchyBuilder
from streamseg.pipeline.journal import ObsoleteKeys
from streamseg.pipeline.stitching import Stitcher
from streamseg.pipeline.superpixel_storage import SuperpixelWriter
from streamseg.pipeline.tasks import Job, Run, Step
from streamseg.scoring.model import HierarchicalModel
from streamseg.settings import Settings
from streamseg.store import HierarchyInfo, Store

_load_default_model = cache(HierarchicalModel.load)


@dataclass(frozen=True)
class HierarchicalMethod:
    """The hierarchical method's implementation of the `Method` protocol."""

    model: HierarchicalModel
    n_clusters: int | None

    @classmethod
    def from_settings(cls, settings: Settings) -> HierarchicalMethod:
        """Create the method with the model file `settings.model`, or with the default model."""
        model = HierarchicalModel.load(Path(settings.model)) if settings.model else _load_default_model()
        return cls(model, settings.n_clusters)

    @property
    def smoothed_levels(self) -> tuple[int, int]:
        """The level whose boundaries are smoothed, and the level whose small components are removed."""
        return self.model.smoothed_level, self.model.default_level

    def find_regions(self, run: Run) -> HierarchyInfo:
        """Analyze and stitch all volumes, and write the merge tree and its levels to the store."""
        run.process_in_steps("Analysing", self._make_steps(run), SPEC.get_halo(run.size))
        builder = self._make_builder(run.size)
        base = run.store.base
        state = load_base_state(run, base, builder.stitcher) if base else builder.create_empty_state()
        rounds = state.pinned.constrain_rounds(builder.stitcher.rounds, self.model.levels[:, 0])
        replace(builder.stitcher, rounds=rounds).stitch_volumes(run)
        state = builder.build_hierarchy(run, state)
        save_stage_state(run.store, "hierarchy", bin_counts=state.bin_counts)
        if self.n_clusters:
            run.store.write_vector("clusters", run.workers.call(self.compute_clusters, run.store))
        counts = state.region_counts.tolist()
        return HierarchyInfo(counts, self.model.default_level, has_tree=True, n_clusters=self.n_clusters)

    def load_finest_ids(self, job: Job) -> np.ndarray:
        """Return the finest label of each superpixel in the job's volume, frame by frame."""
        return self._make_stitcher(job.size).load_finest_ids(job)

    def compute_clusters(self, store: Store) -> np.ndarray:
        """Return the uint32 lookup from finest ids to `n_clusters` clusters, from the stored tree and edges."""
        assert self.n_clusters
        tree = MergeTree(store.open_array("tree/parent")[:], store.open_array("tree/rank")[:])
        count = len(tree.parent) - 1
        if self.n_clusters > count:
            raise ClusterCountError(f"`n_clusters={self.n_clusters}` is more than this video's {count} finest regions")
        return refine_tree_cut(tree, store.read_table("edges"), self.n_clusters)

    def _make_steps(self, run: Run) -> list[Step]:
        if not run.tile_size:
            return [Step("Analysing", self._analyze_volume)]
        return [
            Step("Motion", compute_global_motion, 0.15),
            Step("Tiles", partial(analyze_tile, self._make_first_round(run.size)), 0.7, run.tiles),
            Step("Joining", partial(self._join_tiles, run.written_tiles), 0.15),
        ]

    def _make_first_round(self, size: Size) -> Round:
        return self.model.build_rounds(prod(size))[0]

    def _make_stitcher(self, size: Size) -> Stitcher:
        rounds = [each for each in self.model.build_rounds(prod(size))[1:] if each.criterion.max_duration != UNLIMITED]
        return Stitcher(rounds, n_fine_rounds=self.model.finest_round)

    def _make_builder(self, size: Size) -> HierarchyBuilder:
        late_rounds = [each for each in self.model.build_rounds(prod(size)) if each.criterion.max_duration == UNLIMITED]
        return HierarchyBuilder(self._make_stitcher(size), late_rounds, self.model.levels)

    def _analyze_volume(self, job: Job) -> None:
        self._make_stitcher(job.size).agglomerate_volume(job, self._iter_graphs(job))

    def _join_tiles(self, written_tiles: list[Window], job: Job) -> ObsoleteKeys:
        obsolete_keys = ObsoleteKeys()
        graphs = iter_joined_graphs(job, self._make_first_round(job.size), written_tiles, obsolete_keys)
        self._make_stitcher(job.size).agglomerate_volume(job, graphs)
        return obsolete_keys

    def _iter_graphs(self, job: Job) -> Iterator[RegionGraph]:
        """Yield the graph of each frame in the job's volume, and write its superpixels to scratch storage."""
        start = max(job.volume.extend_to_reference_frame().start, job.padded.start)
        frames = iter_half_resolution_frames(job.read_working_frames(), start - job.padded.start)
        frame_graphs = iter_frame_graphs(enumerate(frames, start), self._make_first_round(job.size))
        writer = SuperpixelWriter(job)
        for frame, labels, graph in islice(frame_graphs, job.volume.start - start, job.volume.stop - start):
            writer.add(labels, frame.velocity, compute_mean_colors(graph.regions))
            yield graph
