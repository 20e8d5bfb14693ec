"""The data of the timeline: the frames on which each object is present, and the shot cuts."""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from streamseg.errors import StreamsegError
from streamseg.result.objects import Objects
from streamseg.result.result import Result
from streamseg.tracking.annotation import Relabeling, merge_spans
from streamseg.tracking.shots import find_shot_cuts

MAX_SAMPLE_COUNT = 1000  # about the timeline's width in pixels
_CUT_BATCH_FRAMES = 256

type Presence = dict[int, list[range]]  # spans of frame indices, by object id


def get_sample_stride(frame_count: int) -> int:
    """Return the timeline's resolution in frames."""
    return -(-frame_count // MAX_SAMPLE_COUNT)


class StoreScan:
    """A thread that reads the `stored` objects' table in batches, and then finds the shot cuts of `segmentation`.

    The attributes grow while it runs. Each is replaced, never modified, so any thread may read them.
    """

    def __init__(self, stored: Objects | None, segmentation: Result | None) -> None:
        self.presence: Presence = {}
        self.names: dict[int, str] = {}
        self.cuts: list[int] = []
        self.progress = 0.0  # of the table; 1 once it has been read
        self.error = ""
        self.is_finished = False
        self.is_table_read = threading.Event()
        self._is_closed = False
        threading.Thread(target=self._scan_stores, args=[stored, segmentation], daemon=True).start()

    def close(self) -> None:
        """Stop after the current batch."""
        self._is_closed = True

    def _scan_stores(self, stored: Objects | None, segmentation: Result | None) -> None:
        try:
            if stored:
                self._scan_tracks(stored)
            self.progress = 1
            self.is_table_read.set()
            if segmentation:
                self._scan_cuts(segmentation)
        except StreamsegError as error:
            self.error = f"The timeline is incomplete: {error}"
        finally:
            self.is_finished = True
            self.is_table_read.set()

    def _scan_tracks(self, stored: Objects) -> None:
        max_gap = get_sample_stride(stored.shape[0]) - 1
        for rows in stored.iter_tracks():
            if self._is_closed or rows.empty:
                return
            rows = rows.sort_values(["id", "frame"])
            ids = rows["id"].to_numpy()
            indices = rows["frame"].to_numpy() - stored.first_frame
            firsts = np.flatnonzero(np.r_[True, (np.diff(ids) != 0) | (np.diff(indices) > max_gap + 1)])
            lasts = np.r_[firsts[1:], len(ids)] - 1
            spans: Presence = defaultdict(list)
            for object_id, first, last in np.c_[ids[firsts], indices[firsts], indices[lasts]].tolist():
                spans[object_id].append(range(first, last + 1))
            self.names = self.names | dict(zip(ids[firsts].tolist(), rows["name"].iloc[firsts], strict=True))
            self.presence = self.presence | {
                object_id: merge_spans(self.presence.get(object_id, []) + spans[object_id], max_gap)
                for object_id in spans
            }
            self.progress = min(int(indices.max()) / stored.shape[0], 0.99)

    def _scan_cuts(self, segmentation: Result) -> None:
        for start in range(0, segmentation.shape[0], _CUT_BATCH_FRAMES):
            if self._is_closed:
                return
            self.cuts = self.cuts + find_shot_cuts(segmentation, start, start + _CUT_BATCH_FRAMES + 1)


def relabel_presence(presence: Mapping[int, list[range]], relabelings: Sequence[Relabeling]) -> Presence:
    """Apply `relabelings` to `presence`, and omit the objects that have no frames left."""
    presence = dict(presence)
    for object_id, new_id, start in relabelings:
        spans = presence.get(object_id, [])
        presence[object_id] = [range(span.start, min(span.stop, start)) for span in spans if span.start < start]
        moved_spans = [range(max(span.start, start), span.stop) for span in spans if span.stop > start]
        presence[new_id] = merge_spans(presence.get(new_id, []) + moved_spans)
    return {object_id: spans for object_id, spans in presence.items() if object_id and spans}


def combine_presence(
    stored: Presence, prompted: Presence, samples: Mapping[int, Sequence[int]], stride: int
) -> Presence:
    """Add to `stored` those parts of the `prompted` spans in which `samples`, the ids by frame index, have the object.

    A sample stands for `stride` frames.
    """
    sampled: Presence = {object_id: [] for object_id in prompted}
    for index, object_ids in samples.items():
        for object_id in object_ids:
            spans = prompted.get(object_id, ())
            sampled.get(object_id, []).extend(
                range(index, min(index + stride, span.stop)) for span in spans if index in span
            )
    return stored | {object_id: merge_spans(stored.get(object_id, []) + spans) for object_id, spans in sampled.items()}
