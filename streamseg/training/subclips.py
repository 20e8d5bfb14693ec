"""Training data for the learnt method: the superpixels, candidate edges and ground truth of parts of labeled clips."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamseg.evaluation.ground_truth import UNLABELED, GroundTruth, open_ground_truth
from streamseg.features.downsampling import downsample_image
from streamseg.graph.region_graph import FRAME_SHIFT
from streamseg.methods.learnt.candidate_edges import EDGE_KINDS, CandidateEdges, iter_candidate_edges
from streamseg.motion.full_resolution import iter_motion_frames
from streamseg.training.clips import Clip

MAX_SUBCLIP_FRAMES = 100
MIN_OVERLAP = 0.6  # the fraction of a superpixel that must lie in one segment for its edges to be examples
SCORED_FRAME_INTERVAL = 20  # as in VSB100


class EdgeExamples(NamedTuple):
    """Candidate edges with binary targets."""

    features: np.ndarray  # float32 (m, 14)
    kinds: np.ndarray  # uint8 (m,)
    is_same: np.ndarray  # bool (m,): whether both endpoints are in the same ground-truth segment

    @classmethod
    def concatenate(cls, batches: Sequence[EdgeExamples]) -> EdgeExamples:
        """Concatenate `batches` in order."""
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    def select_rows(self, rows: np.ndarray) -> EdgeExamples:
        """Return the examples at `rows`, an index array or a boolean mask."""
        return EdgeExamples(*(array[rows] for array in self))


@dataclass(frozen=True)
class LabeledSubclip:
    """The graph of a range of frames. Superpixels are indexed consecutively across its frames."""

    labels: np.ndarray  # (t, y, x): superpixel indices
    ids: np.ndarray  # each superpixel's stable ID
    sizes: np.ndarray
    segments: np.ndarray  # each superpixel's majority ground-truth segment, or UNLABELED
    edges: CandidateEdges  # with superpixel indices as endpoints
    truth: GroundTruth  # at the working size, for the frames to score

    @classmethod
    def from_clip(cls, clip: Clip, frames: range) -> LabeledSubclip:
        """Compute the superpixels and candidate edges of `frames`, and match them with the clip's labels."""
        size = clip.working_size
        images = (downsample_image(image, size) for image in clip.video.read(frames.start, frames.stop))
        labels, frame_ids, segments, batches = [], [], [], []
        scored: dict[int, np.ndarray] = {}
        superpixel_count = 0
        for frame, edges in iter_candidate_edges(iter_motion_frames(images), 0, range(len(frames))):
            true_labels = clip.read_labels(frames[frame.index], size)
            labels.append(frame.labels + superpixel_count)
            frame_ids.append((frame.index << FRAME_SHIFT) + np.arange(len(frame.descriptors.size)))
            superpixel_count += len(frame_ids[-1])
            segments.append(_find_majority_segments(frame.labels, true_labels))
            batches.append(edges)
            if true_labels.max() != UNLABELED and (not scored or frame.index - max(scored) >= SCORED_FRAME_INTERVAL):
                scored[frame.index] = true_labels
        volume = np.stack(labels)
        ids = np.concatenate(frame_ids)
        edges = CandidateEdges.concatenate(batches)
        edges = edges._replace(endpoints=np.searchsorted(ids, edges.endpoints).astype(np.int32))
        return cls(volume, ids, np.bincount(volume.ravel()), np.concatenate(segments), edges, open_ground_truth(scored))

    def sample_examples(self, max_count: int) -> EdgeExamples:
        """Draw a seeded sample of at most `max_count` positive and `max_count` negative edges of each kind."""
        first, second = self.segments[self.edges.endpoints].T
        is_same = first == second
        rng = np.random.default_rng(0)
        samples = []
        is_labeled = np.minimum(first, second) != UNLABELED
        for kind in range(len(EDGE_KINDS)):
            eligible = is_labeled & (self.edges.kinds == kind)
            samples += [rng.permutation(np.flatnonzero(eligible & mask))[:max_count] for mask in (is_same, ~is_same)]
        return EdgeExamples(self.edges.features, self.edges.kinds, is_same).select_rows(np.concatenate(samples))


def find_labeled_ranges(clip: Clip) -> list[range]:
    """Return frame ranges that cover every labeled frame. A single frame is padded by two, for optical flow."""
    ranges: list[range] = []
    for frame in clip.truth.frames:
        start = ranges.pop().start if ranges and frame - ranges[-1].start < MAX_SUBCLIP_FRAMES else frame
        ranges.append(range(start, frame + 1))
    end = clip.video.n_frames
    return [span if len(span) > 1 else range(max(0, span.start - 2), min(end, span.stop + 2)) for span in ranges]


def _find_majority_segments(labels: np.ndarray, true_labels: np.ndarray) -> np.ndarray:
    """Return the segment that contains at least MIN_OVERLAP of each superpixel, or UNLABELED."""
    segments = np.full(labels.max() + 1, UNLABELED)
    stride = int(true_labels.max()) - UNLABELED + 1
    keys, overlaps = np.unique(labels.astype(np.int64) * stride + (true_labels - UNLABELED), return_counts=True)
    label, segment = np.divmod(keys, stride)
    is_majority = overlaps >= MIN_OVERLAP * np.bincount(labels.ravel())[label]
    segments[label[is_majority]] = segment[is_majority] + UNLABELED
    return segments
