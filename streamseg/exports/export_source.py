"""The input of an export or a rendering: a range of frames of one cut, of one selection, or of objects."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from streamseg.chunking import Volume
from streamseg.compute.executors import Workers
from streamseg.compute.progress import ProgressReporter
from streamseg.compute.spans import map_spans, split_into_spans
from streamseg.errors import InputError, OptionError, StorageError
from streamseg.exports.categories import Categories
from streamseg.locations import get_location_path
from streamseg.result.cut import Cut
from streamseg.result.drawing import DrawFunction
from streamseg.result.objects import Objects, read_object_names
from streamseg.result.opening import open_result
from streamseg.result.result import Result
from streamseg.result.selection import Selection
from streamseg.store.directory import Directory
from streamseg.store.outputs import stage_directory, stage_file
from streamseg.video import Video, write_video
from streamseg.video.file_listing import get_stem
from streamseg.video.fingerprint import Fingerprint
from streamseg.video.frame_names import list_frame_files, may_be_image_sequence
from streamseg.video.opening import Frames, parse_frames
from streamseg.video.recording import read_recording
lazy from streamseg.tracking.prompt_parsing import parse_ids

type Exportable = Result | Objects | Selection | str | os.PathLike

log = logging.getLogger(__name__)


class ExportSource:
    """The labels to write, with the workers that process them.

    Parameters
    ----------
    result : Result, Objects, Selection or path
    destination : path or URL
    cut_options : dict
        The user's `level` and `n_regions`.
    prompt : dict
        Arguments of `Result.select`, if any.
    frames : optional
        The range to write, in the source's frame numbers.
    video : optional
        The user's replacement for the source video.

    Attributes
    ----------
    cut : Cut
        The labels for raster formats, over all of the result's frames.
    instances : Cut
        The labels for formats that list objects. They equal `cut`, except that selected objects keep their ids.
    span : Volume
        The frames to write, as indices into `cut`. `shape`, `frame_numbers`, `timestamps` and `video` cover only these.
    is_mask : bool
        Whether the labels of `cut` are 0 and 1.
    has_background : bool
        Whether 0 occurs, as it does around a selection or objects.
    """

    def __init__(
        self,
        result: Exportable,
        destination: str | os.PathLike,
        cut_options: dict[str, int | None],
        prompt: dict[str, Any],
        frames: Frames,
        video: Any,
        workers: Workers,
        reporter: ProgressReporter,
    ) -> None:
        prompt = {name: value for name, value in prompt.items() if value is not None}
        self.selection: Selection | None = None
        if isinstance(result, Selection):
            if prompt:
                raise OptionError(f"a selection cannot take `{min(prompt)}` as well")
            self.selection = result
            result = result.result
        self.result = open_result(result)
        self.span = _resolve_frames(self.result, frames)
        self.objects: Objects | None = None
        if isinstance(self.result, Objects):
            self.objects = self.result
            self.cut, self.instances = _select_objects(self.result.cut(**cut_options), prompt)
        else:
            self.selection = self.result.select(**prompt, **cut_options) if prompt else self.selection
            self.cut = self.instances = self.selection.cut() if self.selection else self.result.cut(**cut_options)
        self.is_mask = bool(self.selection or prompt)
        self.has_background = self.is_mask or self.objects is not None
        self.shape = (len(self.span), *self.result.shape[1:])
        self.frame_numbers = range(self.result.first_frame + self.span.start, self.result.first_frame + self.span.stop)
        self.destination = destination
        self.cut_options = cut_options
        self.workers = workers
        self.reporter = reporter
        self._replacement_video = video
        self._mask = prompt.get("mask")

    @cached_property
    def video(self) -> Video:
        return self._fingerprint.video.subclip(self.span.start, self.span.stop)

    @property
    def timestamps(self) -> np.ndarray:
        return self.result.timestamps[self.span.start : self.span.stop]

    @property
    def sequence_name(self) -> str:
        """The name of the video within a data set: that of the destination, in characters that need no quoting."""
        return re.sub(r"[^\w-]", "_", Path(get_location_path(os.fspath(self.destination))).stem) or "video"

    @cached_property
    def categories(self) -> Categories:
        if self.objects is None:
            return Categories(["selection" if self.is_mask else "region"], {})
        return Categories.from_names(read_object_names(self.objects.store))

    @property
    def frame_files(self) -> list[str] | None:
        """The file name of each frame if the source is an image sequence, and otherwise None."""
        return self._all_frame_files and self._all_frame_files[self.span.start : self.span.stop]

    def iter_frame_stems(self) -> Iterator[str]:
        """Yield the name, without a suffix, of each frame's outputs: that of its file, or else its number."""
        if frame_files := self.frame_files:
            return map(get_stem, frame_files)
        digit_count = max(5, len(str(self.frame_numbers[-1])))  # so that names sort as numbers do
        return (f"{number:0{digit_count}}" for number in self.frame_numbers)

    def get_hierarchy(self, purpose: str) -> Result:
        """Return the `Result`, or raise an `OptionError` that names `purpose` if the store contains objects."""
        if not isinstance(self.result, Result):
            raise OptionError(f"{purpose} needs the result of `segment`, and {self.result.store.name} holds objects")
        return self.result

    @contextmanager
    def stage_file(self, overwrite: bool) -> Iterator[Path]:
        """Stage an output file, which the driver writes."""
        with stage_file(self.destination, overwrite, self._list_inputs()) as path, self._check_inputs():
            yield path

    @contextmanager
    def stage_directory(self, members: str, overwrite: bool) -> Iterator[Directory]:
        """Stage an output directory, which tasks write. `members` is as in `ExportFormat`."""
        if "STEM" in members:
            members = members.replace("STEM", self._make_stem_pattern())
        staging = stage_directory(self.destination, members, overwrite, self._list_inputs())
        with staging as directory, self._check_inputs():
            self.workers.check_access(f"the output {self.destination}", directory.check_guard)
            yield directory

    def map_spans[Value](
        self, task: Callable[..., Value], *frame_values: Iterable[Any], pixel_weight: int = 1
    ) -> Iterator[Value]:
        """Yield `task(span, *lists)` for each span of frames, in order.

        Each of `frame_values` has an item for each frame, and a task receives a list of those in its span. Spans are
        `pixel_weight` times shorter, for tasks that hold more memory for each pixel.
        """
        frame_count, height, width = self.shape
        spans = split_into_spans((frame_count, height, width * pixel_weight), self.span.start)
        iterators = list(map(iter, frame_values))
        jobs = ((span, *(list(islice(values, len(span))) for values in iterators)) for span in spans)
        return map_spans(self.workers, partial(_call_task, task), jobs, spans, self.reporter)

    def map_instances[Value](self, task: Callable[[np.ndarray], Value]) -> Iterator[Value]:
        """Yield `task(labels)` for each frame of `instances`, in order."""
        return chain.from_iterable(self.map_spans(partial(_map_frames, self.instances, task)))

    def write_video(self, path: Path, draw: DrawFunction, fps: float | None) -> None:
        """Encode `draw(image, labels)` for each frame. A single decoder supplies the frames for all workers."""
        # The encoder is the slowest stage, so every pending span holds its input and output images.
        batches = self.map_spans(partial(_draw_span, self.cut, draw), self.video.read(), pixel_weight=4)
        frames = chain.from_iterable(batches)
        source = self.video.source
        write_video(
            path,
            frames,
            self.timestamps,
            fps=fps,
            sample_aspect_ratio=source.sample_aspect_ratio,
            recording=read_recording(source),
        )

    @cached_property
    def _fingerprint(self) -> Fingerprint:
        return self.result.open_source(self._replacement_video)

    @cached_property
    def _all_frame_files(self) -> list[str] | None:
        if self._replacement_video is not None:
            return list_frame_files(self._fingerprint.video)
        if not may_be_image_sequence(self.result.manifest.source["source"]):
            return None
        try:
            return list_frame_files(self._fingerprint.video)
        except (InputError, StorageError) as error:  # the labels alone need no source
            log.warning("Outputs are named by frame number, since %s", error)
            return None

    def _make_stem_pattern(self) -> str:
        """Return a regular expression for the frame stems of any export of this result."""
        templates = {re.sub(r"\d+", r"\\d+", re.escape(get_stem(name))) for name in self._all_frame_files or ()}
        return f"(?:{'|'.join([r'\d{5,}', *sorted(templates)])})"

    def _list_inputs(self) -> list[str]:
        tracking_inputs = self.result.store.read_state().get("other_inputs")
        sources = (self.result.manifest.source["source"], self._replacement_video, self._mask, tracking_inputs)
        parts = [part for source in sources for part in (source if isinstance(source, list) else [source])]
        return [self.result.store.url, *(os.fspath(part) for part in parts if isinstance(part, str | os.PathLike))]

    @contextmanager
    def _check_inputs(self) -> Iterator[None]:
        """Check that the workers can access the result, and on exit that the video is unchanged."""
        store = self.result.store
        self.workers.check_access(f"the result {store.name}", store.read_manifest)
        try:
            yield
        finally:
            if "_fingerprint" in vars(self):
                self._fingerprint.check_unchanged()


def _resolve_frames(result: Result | Objects, frames: Frames) -> Volume:
    """Convert a range of the source's frame numbers to indices of the result."""
    start, stop = parse_frames(frames)
    first_frame = result.first_frame
    numbers = range(first_frame + result.shape[0])[start:stop]
    if numbers.stop <= max(numbers.start, first_frame):
        raise OptionError(
            f"`frames={start}:{'' if stop is None else stop}` selects none of the result's frames, "
            f"which are {first_frame}:{first_frame + result.shape[0]}"
        )
    return Volume(max(numbers.start - first_frame, 0), numbers.stop - first_frame)


def _select_objects(cut: Cut, prompt: dict[str, Any]) -> tuple[Cut, Cut]:
    """Return the objects in `ids`, as one mask and with their ids. Without `ids`, both are all objects."""
    if not prompt:
        return cut, cut
    if prompt.keys() != {"ids"}:
        raise OptionError(f"objects are chosen by `ids`, not by `{min(prompt.keys() - {'ids'})}`")
    is_selected = np.zeros(cut.n_regions + 1, bool)
    for level, object_ids in parse_ids(prompt["ids"]).items():
        is_selected[Objects(cut.store).cut(level).validate_ids(object_ids)] = True
    ids = np.arange(len(is_selected), dtype=np.uint32) * is_selected
    return Cut(cut.store, 1, is_selected.view(np.uint8), None), Cut(cut.store, cut.n_regions, ids, None)


def _call_task[Value](task: Callable[..., Value], arguments: tuple) -> Value:
    return task(*arguments)


def _map_frames[Value](cut: Cut, task: Callable[[np.ndarray], Value], span: Volume) -> list[Value]:
    return list(map(task, cut.iter_frames(span, use_min_dtype=True)))


def _draw_span(cut: Cut, draw: DrawFunction, span: Volume, images: list[np.ndarray]) -> list[np.ndarray]:
    return [draw(image, labels) for image, labels in zip(images, cut.iter_frames(span), strict=True)]
