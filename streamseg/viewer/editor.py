"""The objects of the viewer: their edits, their outlines on any frame, and their timeline."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from streamseg.errors import StreamsegError
from streamseg.result.objects import DEFAULT_NAME, Objects
from streamseg.result.result import Result
from streamseg.tracking.annotation import Annotation, Compositor
from streamseg.tracking.annotation_builder import AnnotationBuilder
from streamseg.tracking.clicks import Box, Point
from streamseg.tracking.prompt_file import Entry, assign_ids, compute_objects_digest, find_next_id, parse_marks
from streamseg.video import Video
from streamseg.viewer.document import PromptDocument
from streamseg.viewer.edits import apply_edit, iter_marks
from streamseg.viewer.outlines import trace_outlines
from streamseg.viewer.timeline import Presence, StoreScan, combine_presence, get_sample_stride, relabel_presence

MAX_CACHED_FRAME_COUNT = 256
_SAMPLE_BATCH_SIZE = 16  # samples that are computed in frame order, since decoding backward is slow


@dataclass(frozen=True, eq=False)
class _Revision:
    """One valid content of the prompts file."""

    number: int
    annotation: Annotation
    marks: list[dict[str, Any]]
    has_entries: bool
    pending_indices: set[int] = field(default_factory=set)  # the samples that are not computed yet


class ObjectEditor:
    """The objects that the prompts file at `path` makes of `source`. Thread-safe.

    Propagation is not thread-safe, so one worker thread does all of it. Between requests, it computes the timeline's
    samples, nearest to the displayed frame first. Without `segmentation` or `video`, only stored objects are edited.
    """

    def __init__(self, source: Result | Objects, segmentation: Result | None, video: Video | None, path: Path) -> None:
        self._source = source
        self._stored = source if isinstance(source, Objects) else None
        self._max_stored_id = self._stored.max_id if self._stored else 0
        self._stride = get_sample_stride(source.shape[0])
        self._scan = StoreScan(self._stored, segmentation)
        self._builder = AnnotationBuilder(source, self._stored, segmentation, video)
        self._propagator = self._builder.make_propagator()
        self._samples: dict[int, list[int]] = {}  # ids by frame index; an outdated one is shown until it is replaced
        self._sampling_error = ""
        self._is_sampling = False
        self._displayed_index = 0
        self._revision_numbers = count()
        self._document = PromptDocument(path, self._resolve_entries)
        self._cached_revision: _Revision | None = None
        self._worker = ThreadPoolExecutor(1, "streamseg-editor")
        self._reloading = self._submit_task(self._document.reload)

    def close(self) -> None:
        """Finish the edits that have been received, and stop."""
        self._scan.close()
        self._worker.shutdown()

    def apply_edit(self, edit: dict[str, Any]) -> int | None:
        """Apply and save one of the page's edits, and return the id of the object that it may have created."""
        if edit["action"] in ("undo", "redo"):
            return self._submit_task(getattr(self._document, edit["action"])).result()
        unused_id = 0

        def transform_entries(entries: list[Entry]) -> list[Entry]:
            nonlocal unused_id
            if self._stored and not entries:
                entries = [{"made_for": compute_objects_digest(self._stored)}]
            entries = assign_ids(entries, self._max_stored_id)
            unused_id = find_next_id(entries, self._max_stored_id)
            names = self._document.value.annotation.resolve_names(self._scan.names)
            return apply_edit(entries, edit, self._max_stored_id, unused_id, names)

        self._submit_task(partial(self._document.edit, transform_entries)).result()
        return unused_id

    def has_saved_entries(self) -> bool:
        """Wait for pending edits, and test whether the file has entries. An invalid file raises `InputError`."""
        self._submit_task(self._document.read_valid_content).result()
        return self._document.value.has_entries

    def list_ids(self) -> list[int]:
        """Wait until the stored objects are known, and return the ids of all objects."""
        self._scan.is_table_read.wait()
        return [each["id"] for each in self._list_objects(self._document.value)]

    def get_outlines(self, index: int) -> dict[str, Any]:
        """Return the outlines of the objects on the displayed frame `index`, and the revision that they are of."""
        self._displayed_index = index
        return self._submit_task(partial(self._compute_outlines, index)).result()

    def get_status(self, known_version: str = "") -> dict[str, Any]:
        """Return the objects and the timeline so far, or only "version" if it is `known_version`. It never waits."""
        document = self._document
        if self._reloading.done() and document.is_stale():
            self._reloading = self._submit_task(document.reload)
        is_loading = not self._reloading.done()
        revision = document.value
        scan = self._scan
        sample_progress = 1 - len(revision.pending_indices) / len(range(0, self._source.shape[0], self._stride))
        progress = 0 if is_loading else min(scan.progress, sample_progress)
        error = (document.error or scan.error or self._sampling_error).replace("`video`", "--video")
        status = {
            "revision": revision.number,
            "progress": progress,
            "isBusy": is_loading or not scan.is_finished or bool(revision.pending_indices),
            "canUndo": bool(document.undo_stack),
            "canRedo": bool(document.redo_stack),
            "hasEntries": revision.has_entries,
            "error": error,
            "cuts": scan.cuts,
        }
        version = str(hash(repr(status)))
        if version == known_version:
            return {"version": version}
        return {**status, "version": version, "marks": revision.marks, "objects": self._list_objects(revision)}

    def _list_objects(self, revision: _Revision) -> list[dict[str, Any]]:
        annotation = revision.annotation
        stored = relabel_presence(self._scan.presence, annotation.relabelings)
        prompted_ids = {object_id for key in annotation.key_frames for object_id in np.asarray(key.object_ids).tolist()}
        prompted: Presence = {object_id: [range(self._source.shape[0])] for object_id in prompted_ids}
        prompted = relabel_presence(prompted, annotation.relabelings)
        for object_id, span, _ in annotation.corrections:
            prompted[object_id] = [*prompted.get(object_id, []), span]
        presence = combine_presence(stored, prompted, self._samples.copy(), self._stride)
        names = annotation.resolve_names(self._scan.names)
        return [
            {
                "id": object_id,
                "name": names.get(object_id, DEFAULT_NAME),
                "spans": [[span.start, span.stop] for span in spans],
            }
            for object_id, spans in sorted(presence.items())
        ]

    def _resolve_entries(self, entries: list[Entry]) -> _Revision:
        entries = assign_ids(entries, self._max_stored_id)
        annotation = self._builder.build_annotation(entries)
        marks = [
            {"id": final_id, "index": prompt.frame, "include": prompt.include, **_describe_mark(prompt.mark)}
            for entry, final_id in iter_marks(entries)
            if final_id
            for prompt in parse_marks(self._source, entry)
        ]
        indices = range(0, self._source.shape[0], self._stride) if annotation.list_key_indices() else ()
        return _Revision(next(self._revision_numbers), annotation, marks, bool(entries), set(indices))

    def _compute_outlines(self, index: int) -> dict[str, Any]:
        revision = self._document.value
        if revision is not self._cached_revision:
            compositor = Compositor(self._propagator, revision.annotation)
            self._trace_frame = lru_cache(MAX_CACHED_FRAME_COUNT)(
                lambda index: trace_outlines(compositor.compute_labels(index))
            )
            self._cached_revision = revision
        return {"revision": revision.number, "outlines": self._trace_frame(index)}

    def _submit_task[Value](self, task: Callable[[], Value]) -> Future[Value]:
        """Queue `task`, and resume sampling after it. Only one sample is ever ahead of it in the queue."""

        def run_task() -> Value:
            try:
                return task()
            finally:
                if self._document.value.pending_indices and not self._is_sampling:
                    with suppress(RuntimeError):  # the worker is shutting down
                        self._submit_task(self._compute_next_sample)
                        self._is_sampling = True

        return self._worker.submit(run_task)

    def _compute_next_sample(self) -> None:
        self._is_sampling = False
        revision = self._document.value
        if not revision.pending_indices:
            return
        batch_frames = _SAMPLE_BATCH_SIZE * self._stride
        displayed_batch = self._displayed_index // batch_frames
        index = min(revision.pending_indices, key=lambda each: (abs(each // batch_frames - displayed_batch), each))
        try:
            self._samples[index] = [outline["id"] for outline in self._compute_outlines(index)["outlines"]]
            self._sampling_error = ""
        except StreamsegError as error:
            self._sampling_error = f"The timeline is incomplete: {error}"
            revision.pending_indices.clear()
        finally:
            revision.pending_indices.discard(index)


def _describe_mark(mark: Any) -> dict[str, Any]:
    return {"point": mark} if isinstance(mark, Point) else {"box": mark} if isinstance(mark, Box) else {}
