"""The method of Di, Chang and Chen: layered mean shift, power iteration in passes over the volumes, and k-means.

Each frame's rows of the graph and its vectors are kept in scratch, so memory does not grow with the video's length.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby, islice, pairwise

import numpy as np
from scipy.sparse import csr_array

from streamseg.chunking import Volume
from streamseg.errors import ClusterCountError
from streamseg.graph.contraction import contract_edges
from streamseg.methods.multilayer import SPEC, graph, power_iteration
from streamseg.methods.multilayer.codebook import Codebook, sample_by_weight
from streamseg.motion.full_resolution import iter_motion_frames
from streamseg.pipeline.superpixel_storage import SuperpixelWriter
from streamseg.pipeline.tasks import Job, Run
from streamseg.settings import Settings
from streamseg.store import HierarchyInfo, Store
from streamseg.store.frame_records import BATCH_FRAMES, FrameRecords, Record
from streamseg.store.schema import EDGE_FIELDS
from streamseg.store.scratch import Scratch

log = logging.getLogger(__name__)

DEFAULT_CLUSTER_COUNT = 12
STEPS_PER_PASS = 32
MAX_PASSES = 8
ACCELERATION_TOLERANCE = 5e-4
MAX_SAMPLED_FRAMES = 256
MAX_SAMPLED_NODES = 16_384

# The prefixes of frame records, and other scratch keys.
_ROWS_PREFIX = "rows"
_FINEST_LAYER_PREFIX = "finest_layer"
_VECTORS_PREFIX = "vectors/{}"  # completed passes
_SUBCLUSTERS_KEY = "subclusters/{}"  # volume name
_IDS_KEY = "subcluster_ids"


@dataclass(frozen=True)
class MultilayerMethod:
    """The implementation of the `Method` protocol for `method="multilayer"`."""

    n_clusters: int | None
    layer_count: int
    parameters: graph.AffinityParameters
    compute_clusters = None
    smoothed_levels = None

    @classmethod
    def from_settings(cls, settings: Settings) -> MultilayerMethod:
        """Configure the method, with t1, t2 and t3 normalized to sum to 1."""
        weights = settings.t1, settings.t2, settings.t3
        t1, t2, t3 = (weight / sum(weights) for weight in weights)
        parameters = graph.AffinityParameters(settings.theta, t1, t2, t3, settings.as_published)
        return cls(settings.n_clusters, settings.layers, parameters)

    def find_regions(self, run: Run) -> HierarchyInfo:
        """Build the graph, embed it by power iteration, cluster the embedding, and store the hierarchy."""
        run.process_volumes("Analysing", self._analyze_volume, SPEC.halo)
        pass_count = _run_power_iteration(run)
        codebook = run.workers.call(partial(self._fit_codebook, run.store.scratch, pass_count), run.video.n_frames)
        run.process_volumes("Clustering", partial(_assign_subclusters, codebook, pass_count), halo=(0, 1))
        return run.workers.call(partial(_write_hierarchy, codebook, run.store), run.volumes)

    def load_finest_ids(self, job: Job) -> np.ndarray:
        """Return the finest region id of each presegment in the volume's finest layer."""
        scratch = job.store.scratch
        return scratch.get(_IDS_KEY)["ids"][scratch.get(_SUBCLUSTERS_KEY.format(job.volume.name))["subclusters"]]

    def _analyze_volume(self, job: Job) -> None:
        writer = SuperpixelWriter(job)
        row_writer, vector_writer, layer_writer = (
            FrameRecords(job.store.scratch, prefix).open_writer(job.volume)
            for prefix in (_ROWS_PREFIX, _VECTORS_PREFIX.format(0), _FINEST_LAYER_PREFIX)
        )
        graphs = graph.build_frame_graphs(
            iter_motion_frames(job.read_working_frames()), self.layer_count, self.parameters
        )
        graphs = islice(graphs, job.volume.start - job.padded.start, job.volume.stop - job.padded.start)
        for frame_index, (nodes, rows, edge_table) in enumerate(graphs, job.volume.start):
            if self.parameters.as_published:
                vectors = graph.make_random_vector(nodes, frame_index)
            else:
                vectors = graph.make_appearance_vectors(nodes)
            writer.add(nodes.layers[0], nodes.frame.get_velocity())
            row_writer.add(**_pack_rows(rows))
            vector_writer.add(vectors=vectors)
            layer_writer.add(sizes=nodes.sizes[: nodes.layers[0].max() + 1], edges=edge_table)

    def _fit_codebook(self, scratch: Scratch, pass_count: int, frame_count: int) -> Codebook:
        frame_indices = np.linspace(0, frame_count - 1, min(frame_count, MAX_SAMPLED_FRAMES)).astype(int)
        points, weights = [], []
        for sizes, vectors in _read_sampled_frames(scratch, pass_count, frame_indices.tolist()):
            # Weights of size would allocate most clusters to the background, and equal weights to tiny regions.
            nodes, sample_weights = sample_by_weight(np.sqrt(sizes), MAX_SAMPLED_NODES // len(frame_indices))
            points.append(vectors[nodes])
            weights.append(sample_weights)
        n_clusters = self.n_clusters or DEFAULT_CLUSTER_COUNT
        codebook = Codebook.fit_points(np.concatenate(points), np.concatenate(weights), n_clusters)
        count = len(codebook.cluster_centers)
        if self.n_clusters and count < n_clusters:
            raise ClusterCountError(
                f"`n_clusters={n_clusters}` is more than the {count} that this video can be split into"
            )
        return codebook


def _pack_rows(rows: graph.AffinityRows) -> Record:
    csr = rows.affinity
    layout = np.array([*csr.shape, rows.column_offset])
    return {"data": csr.data, "indices": csr.indices, "indptr": csr.indptr, "layout": layout}


def _unpack_rows(record: Record) -> graph.AffinityRows:
    *shape, column_offset = record["layout"].tolist()
    return graph.AffinityRows(csr_array((record["data"], record["indices"], record["indptr"]), shape), column_offset)


def _read_vectors(scratch: Scratch, pass_count: int, frames: Volume) -> Iterator[np.ndarray]:
    return (record["vectors"] for record in FrameRecords(scratch, _VECTORS_PREFIX.format(pass_count)).read(frames))


def _read_sampled_frames(
    scratch: Scratch, pass_count: int, frame_indices: list[int]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the finest layer's sizes and the vectors of each of the sorted `frame_indices`, reading each batch once."""
    for _, group in groupby(frame_indices, lambda index: index // BATCH_FRAMES):
        indices = list(group)
        frames = Volume(indices[0], indices[-1] + 1)
        layers = FrameRecords(scratch, _FINEST_LAYER_PREFIX).read(frames)
        pairs = zip(layers, _read_vectors(scratch, pass_count, frames), strict=True)
        for index, (layer, vectors) in enumerate(pairs, frames.start):
            if index in indices:
                yield layer["sizes"], vectors


def _run_power_iteration(run: Run) -> int:
    """Run passes of power iteration over all volumes, and return the number of passes."""
    for pass_number in range(1, MAX_PASSES + 1):
        sums = run.map_volumes(f"Iterating, pass {pass_number}", partial(_run_pass, pass_number), (STEPS_PER_PASS,) * 2)
        # The sums are added in frame order, so that the rounding does not depend on the volume size.
        if power_iteration.has_converged(sum(chain.from_iterable(sums), np.zeros(2)), ACCELERATION_TOLERANCE):
            break
    log.debug("Power iteration took %d steps.", pass_number * STEPS_PER_PASS)
    return pass_number


def _run_pass(pass_number: int, job: Job) -> np.ndarray:
    """Advance the volume's vectors by one pass. Returns each frame's acceleration sums, (frames, 2)."""
    scratch = job.store.scratch
    frame_indices = range(job.volume.start, job.volume.stop)
    rows = map(_unpack_rows, FrameRecords(scratch, _ROWS_PREFIX).read(job.padded))
    inputs = enumerate(zip(rows, _read_vectors(scratch, pass_number - 1, job.padded), strict=True), job.padded.start)
    frames = (power_iteration.FrameIterates(index, frame_rows, (vectors,)) for index, (frame_rows, vectors) in inputs)
    writer = FrameRecords(scratch, _VECTORS_PREFIX.format(pass_number)).open_writer(job.volume)
    sums = []
    for frame_index, _, vectors in power_iteration.stream_power_steps(frames, STEPS_PER_PASS):
        if frame_index in frame_indices:
            writer.add(vectors=vectors[-1])
            sums.append(power_iteration.compute_acceleration_sums(*vectors))
    # Other volumes still read the previous pass's vectors, but not older ones.
    if pass_number > 1:
        FrameRecords(scratch, _VECTORS_PREFIX.format(pass_number - 2)).delete(job.volume)
    return np.array(sums)


def _assign_subclusters(codebook: Codebook, pass_count: int, job: Job) -> None:
    """Store the subcluster of each presegment in the finest layer, and the edges between subclusters."""
    scratch = job.store.scratch
    subclusters = map(codebook.assign_points, _read_vectors(scratch, pass_count, job.padded))
    frame_pairs = pairwise(chain(subclusters, [np.empty(0, np.uint16)]))  # the last frame has no successor
    assignments = []
    sums = np.zeros((len(codebook.parent_clusters), len(codebook.parent_clusters), 2), np.int64)
    for layer, frame_pair in zip(
        FrameRecords(scratch, _FINEST_LAYER_PREFIX).read(job.volume), frame_pairs, strict=False
    ):
        edges = layer["edges"]
        assignments.append(frame_pair[0][: len(layer["sizes"])])
        np.add.at(sums, tuple(np.concatenate(frame_pair)[edges[:, :2].T]), edges[:, 2:])
    is_adjacent = sums[..., 0] > 0
    edges = np.column_stack([np.argwhere(is_adjacent), sums[is_adjacent]])
    scratch.put(_SUBCLUSTERS_KEY.format(job.volume.name), subclusters=np.concatenate(assignments), edges=edges)


def _write_hierarchy(codebook: Codebook, store: Store, volumes: list[Volume]) -> HierarchyInfo:
    """Store the subclusters as the finest level. The other levels are the clusters and the cuts at powers of two."""
    finest_count = len(codebook.subcluster_centers)
    n_clusters = len(codebook.cluster_centers)
    first_appearances: dict[int, None] = {}  # an ordered set
    edges = np.empty((0, len(EDGE_FIELDS)), np.int64)
    for volume in volumes:
        arrays = store.scratch.get(_SUBCLUSTERS_KEY.format(volume.name))
        first_appearances |= dict.fromkeys(arrays["subclusters"].tolist())
        edges = contract_edges([edges, arrays["edges"]])
    order = np.array(list(first_appearances))
    ids = np.argsort(order) + 1
    store.scratch.put(_IDS_KEY, ids=ids)
    store.write_table("edges", EDGE_FIELDS, [contract_edges([edges], ids.take)])

    tree = codebook.build_tree(order)
    powers_of_two = (2**exponent for exponent in range(1, finest_count.bit_length() - 1))
    counts = sorted({finest_count, n_clusters, *powers_of_two}, reverse=True)
    store.write_vector("tree/parent", tree.parent)
    store.write_vector("tree/rank", tree.rank)
    store.write_levels(map(tree.cut, counts[1:]))
    store.write_vector("clusters", tree.cut(n_clusters))
    return HierarchyInfo(counts, counts.index(n_clusters), has_tree=True, n_clusters=n_clusters)
