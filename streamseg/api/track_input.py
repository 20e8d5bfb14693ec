"""The input of `track`: a stored result, or a video that is segmented into the output."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from streamseg.api.segment import make_append_request, open_new_result
from streamseg.compute.cluster import Cluster
from streamseg.errors import InputError, OptionError, StorageError, StoreError
from streamseg.locations import is_inside
from streamseg.methods.registry import METHOD_SPECS
from streamseg.pipeline.appending import (
    DuplicateInputError,
    complete_interrupted_commit,
    find_part,
    open_base,
)
from streamseg.pipeline.checkpoint import Request, check_result_output
from streamseg.pipeline.driver import segment_video
from streamseg.result.objects import Objects
from streamseg.result.opening import open_result
from streamseg.result.result import Result
from streamseg.settings import Settings
from streamseg.store import Store
from streamseg.store.result_store import SEGMENTATION
from streamseg.video import Video
from streamseg.video.fingerprint import Fingerprint, describe_input
from streamseg.video.opening import open_video_lazily
from streamseg.video.parts import has_leading_parts

type _Segmentation = tuple[Result | Objects, Fingerprint]


class TrackInput(NamedTuple):
    """An opened input. Its segmentation is deferred, so that other arguments can be checked against `video` first."""

    video: Video  # the frames to track; when appending, only the new ones
    get_segmentation: Callable[[], _Segmentation]  # returns the whole result, and the fingerprint of `video`


@dataclass(frozen=True)
class InputOpener:
    """The arguments of `track` that determine how its `source` is opened."""

    output: Store
    base: Store | None  # the objects in `output`, when appending to them
    other_inputs: list[str]
    input_options: dict[str, Any]
    run_options: dict[str, Any]
    cluster: Cluster | None

    def open_input(self, source: Any, replacement: Any, accepts_objects: bool) -> TrackInput:
        """Open `source`. `replacement` is the `video` argument."""
        state = None
        if isinstance(source, str | os.PathLike):
            with suppress(StorageError, StoreError):  # a signed URL of a video allows no other request
                state = Store(source).read_state()
        if not (state or isinstance(source, Result | Objects)):
            return self._open_video(source, replacement)
        result = open_result(source)
        if isinstance(result, Objects) and (self.base or not accepts_objects):
            problem = "cannot be appended" if self.base else "only `prompts` can edit"
            raise InputError(
                f"{result.store.name} holds objects, which {problem}; "
                "give the video, or the result of `streamseg segment`"
            )
        self._check_result_input(result)
        if self.base:
            fingerprint = Fingerprint(result.open_parts(_count_tracked_parts(self.base, result.store), replacement))
        else:
            fingerprint = result.open_source(replacement)
        return TrackInput(fingerprint.video, lambda: (result, fingerprint))

    @property
    def _embedded_store(self) -> Store:
        return Store(self.output.directory / SEGMENTATION)

    def _check_result_input(self, result: Result | Objects) -> None:
        name = result.store.name
        if self.input_options:
            raise OptionError(f"`{min(self.input_options)}` applies to a video, and {name} is segmented already")
        is_embedded = is_inside(result.store.url, self._embedded_store.url)
        check_result_output(self.output, self.other_inputs if is_embedded else [*self.other_inputs, result.store.url])
        if is_inside(self.output.url, result.store.url):
            raise StoreError(f"{self.output.name} would be written into the input {name}; choose another output")

    def _open_video(self, source: Any, replacement: Any) -> TrackInput:
        video_options = dict(self.input_options)
        settings = Settings(scale=video_options.pop("scale", None), **self.run_options)
        video = open_video_lazily(source, **video_options)
        check_result_output(self.output, [*self.other_inputs, *video.locations])
        if self.base:
            return self._open_appended_video(self.base, video, settings)
        if self.output.read_state() and not settings.overwrite and not self.output.directory.exists(SEGMENTATION):
            raise StoreError(f"{self.output.name} holds another result; pass `overwrite=True` to replace it")
        request = Request.create(video, self._embedded_store, settings, METHOD_SPECS[settings.method], self.cluster)
        return TrackInput(video, partial(_segment_unless_finished, request, replacement))

    def _open_appended_video(self, objects: Store, video: Video, settings: Settings) -> TrackInput:
        store = self._embedded_store
        complete_interrupted_commit(store)
        segmentation = open_base(store, kind=None)
        if not segmentation or not has_leading_parts(segmentation.read_parts(), objects.read_parts()):
            raise StoreError(
                f"{objects.name} was tracked from a separate result; append the video to that with "
                "`streamseg segment`, and give that result as the input"
            )
        request = make_append_request(video, store, segmentation, settings, self.cluster)
        video = request.fingerprint.video
        tracked_count = len(objects.read_parts())
        untracked_count = len(segmentation.read_parts()) - tracked_count
        index = find_part(segmentation, request.fingerprint)
        if index is not None and index < tracked_count:
            raise DuplicateInputError.from_names(objects, describe_input(video))
        if untracked_count != (index is not None):  # only an interrupted append of this video leaves one
            raise StoreError(
                f"{store.name} has frames that are not tracked yet; append them first, with that result as the input"
            )

        def get_segmentation() -> _Segmentation:
            if index is None:
                segment_video(request)
            return Result(self._embedded_store), request.fingerprint

        return TrackInput(video, get_segmentation)


def _segment_unless_finished(request: Request, replacement: Any) -> _Segmentation:
    if not (request.settings.overwrite and request.is_finished()):  # replacing the objects needs no new segmentation
        segment_video(request)
    result = open_new_result(request)
    return result, result.open_source(replacement)


def _count_tracked_parts(objects: Store, result: Store) -> int:
    """Return the number of inputs of `result` that `objects` has. Raise unless they are its first, and it has more."""
    result_parts = result.read_parts()
    object_parts = objects.read_parts()
    if not has_leading_parts(result_parts, object_parts):
        raise InputError(
            f"{result.name} does not begin with the frames of {objects.name}; "
            "append the new video to the result that they were tracked from, and give that result"
        )
    count = len(object_parts)
    if count == len(result_parts):
        raise DuplicateInputError.from_names(objects, result.name)
    return count
