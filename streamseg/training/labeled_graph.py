"""A clip's region graph, with the overlap of each region and each ground-truth label."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, islice
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from streamseg.agglomeration.merge_tree import find_merged_rows
from streamseg.agglomeration.rounds import Round, agglomerate
from streamseg.evaluation.ground_truth import UNLABELED
from streamseg.evaluation.overlaps import Overlaps
from streamseg.features.downsampling import downsample_image
from streamseg.graph.region_graph import RegionGraph
from streamseg.methods.hierarchical.frame_graph import FrameGraph, build_superpixel_frame, iter_frame_graphs
from streamseg.motion.duplicate_frames import HISTORY_LENGTH
from streamseg.motion.half_resolution import HalfResolutionFrame, iter_half_resolution_frames
from streamseg.training.clips import Clip, LabelKind
from streamseg.training.temporary_array import TemporaryArray

FIRST_ROUND_FRAMES = 3  # per clip
_BATCH_FRAMES = 128  # a longer clip is agglomerated while it is read, which bounds the memory


@dataclass
class LabeledGraph:
    """A region graph with ground truth."""

    graph: RegionGraph
    label_counts: csr_array  # (n_regions, n_labels): voxel counts. Column 0 is id 0, even if no pixel has it.
    frame_area: int
    kind: LabelKind

    @classmethod
    def from_superpixels(cls, clip: Clip) -> LabeledGraph:
        """Build the input of round 0 from `FIRST_ROUND_FRAMES` labeled frames, without temporal edges."""
        quantiles = np.quantile(clip.truth.frames, np.linspace(0, 1, FIRST_ROUND_FRAMES), method="nearest")
        frames = (next(_iter_frames(clip, index, index + 1)) for index in np.unique(quantiles).tolist())
        frame_graphs = ((index, build_superpixel_frame(index, frame)) for index, frame in frames)
        return cls._from_frame_graphs(clip, frame_graphs, [])

    @classmethod
    def from_clip(cls, clip: Clip, frames: range, rounds: Sequence[Round]) -> LabeledGraph:
        """Build the graph of `frames` after `rounds`, which start at round 0."""
        frame_graphs = iter_frame_graphs(_iter_frames(clip, frames.start, frames.stop), rounds[0])
        return cls._from_frame_graphs(clip, zip(frames, frame_graphs, strict=True), rounds[1:])

    @classmethod
    def _from_frame_graphs(
        cls, clip: Clip, frame_graphs: Iterable[tuple[int, FrameGraph]], rounds: Sequence[Round]
    ) -> LabeledGraph:
        size = clip.working_size
        overlaps = []  # (region IDs, true ids, counts) of each frame
        graphs: list[RegionGraph] = []  # the graph of the frames so far, if any
        merges = [np.empty((0, 4), np.int64)]

        def iter_graphs() -> Iterator[RegionGraph]:
            for index, (_, labels, graph) in frame_graphs:
                rows, true_ids, counts = Overlaps.from_images(labels, clip.read_labels(index, size))
                is_labeled = true_ids != UNLABELED
                overlaps.append((graph.copy_ids()[rows[is_labeled]], true_ids[is_labeled], counts[is_labeled]))
                yield graph

        for batch in batched(iter_graphs(), _BATCH_FRAMES, strict=False):
            graphs = [RegionGraph.concatenate([*graphs, *batch])]
            merges += [result.merges for result in agglomerate(graphs[0], rounds)]
        graphs[0].edges = graphs[0].edges[(graphs[0].find_endpoints() >= 0).all(axis=1)]  # the clip may continue
        ids, true_ids, counts = map(np.concatenate, zip(*overlaps, strict=True))
        labels, columns = np.unique(np.append(true_ids, 0), return_inverse=True)
        rows = find_merged_rows(graphs[0], ids, np.concatenate(merges))
        label_counts = csr_array((counts, (rows, columns[:-1])), (len(graphs[0].regions), len(labels)), np.float64)
        return cls(graphs[0], label_counts, size[0] * size[1], clip.kind)

    def apply_round(self, round_: Round) -> None:
        """Merge the regions and their label counts."""
        ids = self.graph.copy_ids()
        rows = find_merged_rows(self.graph, ids, agglomerate(self.graph, [round_])[0].merges)
        counts = self.label_counts.tocoo()
        shape = (len(self.graph.regions), counts.shape[1])
        self.label_counts = csr_array((counts.data, (rows[counts.row], counts.col)), shape=shape)


class StoredGraph:
    """A `LabeledGraph` whose region and edge tables are in files in `directory`."""

    def __init__(self, labeled: LabeledGraph, directory: Path) -> None:
        self._regions = TemporaryArray(labeled.graph.regions, directory)
        self._edges = TemporaryArray(labeled.graph.edges, directory)
        self._fields = (labeled.label_counts, labeled.frame_area, labeled.kind)

    def load(self) -> LabeledGraph:
        """Return a copy in memory."""
        return LabeledGraph(RegionGraph(self._regions[:], self._edges[:]), *self._fields)


def _iter_frames(clip: Clip, start: int, stop: int) -> Iterator[tuple[int, HalfResolutionFrame]]:
    halo_start = max(0, start - HISTORY_LENGTH)
    size = clip.working_size
    images = (downsample_image(image, size) for image in clip.video.read(halo_start, stop + 1))
    return islice(enumerate(iter_half_resolution_frames(images, start - halo_start), start), stop - start)
