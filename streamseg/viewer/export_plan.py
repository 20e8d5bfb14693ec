"""The calls of `track` and `export` for the page's export form, and the shell command that makes the same calls."""

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count
from pathlib import Path
from typing import Any

from streamseg.errors import OptionError, StoreError
from streamseg.exports.export import FORMATS, export, get_format_suffix
from streamseg.exports.images import MAX_PNG_IDS
from streamseg.exports.ytvis import MAX_ENTRY_COUNT
from streamseg.locations import is_inside, normalize_location
from streamseg.redaction import redact_location
from streamseg.result.objects import Objects
from streamseg.result.result import Result
from streamseg.settings import Progress
from streamseg.store import Store
from streamseg.video import Video
lazy from streamseg.api.track import track

MAX_COMMAND_BYTES = 100_000  # Linux allows 128 kB for one argument


@dataclass(frozen=True)
class ExportPlan:
    """What to export from `source`, into the directory of `prompts_path`.

    Attributes
    ----------
    video : Video or None
        The source video, if it can be opened.
    video_argument
        The `video` that was passed to `view`.
    is_edited : bool
        Whether `track` first applies the prompts file, in `objects_path`.
    selection : dict
        The `ids` or the `level` for `export`, if any.
    max_id : int
        The highest id of the objects, or of the level.
    object_count : int
        The number of objects or regions to export.
    """

    source: Result | Objects
    video: Video | None
    video_argument: Any
    prompts_path: Path
    is_edited: bool
    selection: dict[str, Any]
    max_id: int
    object_count: int

    @cached_property
    def objects_path(self) -> Path:
        """The store for `track` to replace: a new one, or one that was tracked from the prompts file."""
        paths = (self.prompts_path.with_suffix(f".tracked{number}.zarr") for number in _iter_name_numbers())
        states = ((path, Store(path).read_state()) for path in paths)
        return next(
            path for path, state in states if not state or str(self.prompts_path) in state.get("other_inputs", ())
        )

    def find_format_problem(self, format: str) -> str:
        """Return why `format` cannot be exported, or ""."""
        has_objects = self.is_edited or isinstance(self.source, Objects)
        is_selection = "ids" in self.selection
        if not self.max_id:
            return "there are no objects"
        if self.video is None and self._needs_video(format):
            return "needs the video"
        if format == "graph" and has_objects:
            return "only for regions"
        if format == "summary" and is_selection and not has_objects:
            return "not for selected regions"
        if format == "cutout" and not (has_objects or is_selection):
            return "needs a selection"
        if format == "png" and self.max_id > MAX_PNG_IDS and not is_selection:
            return f"holds ids up to {MAX_PNG_IDS}"
        if format == "ytvis" and self.object_count * self.source.shape[0] > MAX_ENTRY_COUNT:
            return "too many objects and frames"
        return ""

    def choose_name(self, format: str) -> str:
        """Return an unused name for an output in `format`."""
        stem = f"{self.prompts_path.name.removesuffix('.json').removesuffix('.prompts')}-{format}"
        suffix = FORMATS[format].suffixes[0]
        stem = stem if suffix else stem.replace(".", "-")
        names = (f"{stem}{number}{suffix}" for number in _iter_name_numbers())
        return next(name for name in names if not os.path.lexists(self.prompts_path.parent / name))

    def check_output(self, format: str, name: str, overwrite: bool) -> None:
        """Raise `OptionError` unless the output `name` can be written in `format`."""
        if problem := self.find_format_problem(format):
            raise OptionError(f"Cannot export {format}: {problem}.")
        if not name or name.startswith(".") or Path(name).name != name or not name.isprintable():
            raise OptionError("Enter a file name, without a directory.")
        suffixes = FORMATS[format].suffixes
        if get_format_suffix(name) not in suffixes:
            raise OptionError(f"A name for {format} has {' or '.join(suffix or 'no suffix' for suffix in suffixes)}.")
        destination = self.prompts_path.parent / name
        inputs = [self.source.store.url, str(self.prompts_path), str(self.objects_path)]
        inputs += self.video.locations if self.video else []
        if any(is_inside(location, destination) for location in inputs):
            raise OptionError(f"{name} is an input of this export. Choose another name.")
        if destination.exists() and not overwrite:
            raise OptionError(f"{name} exists. Choose another name, or replace it.")

    def format_command(self, format: str, name: str, overwrite: bool) -> str:
        """Return the POSIX shell command that is equal to `run_export`, or "" if no command can reach the inputs."""
        location = self.source.store.directory.location
        is_video_path = isinstance(self.video_argument, str | os.PathLike)
        video_flags = ["--video", normalize_location(self.video_argument)] if is_video_path else []
        if self._needs_video(format):
            assert self.video is not None
            has_location = is_video_path or (self.video_argument is None and self.video.location is not None)
            if not has_location or _has_secrets(self.video.locations):
                return ""
        if self.source.store.is_temporary or _has_secrets([location, *video_flags]):
            return ""
        commands = []
        if self.is_edited:
            objects = str(self.objects_path)
            commands.append(
                ["track", location, objects, "--prompts", str(self.prompts_path), *video_flags, "--overwrite"]
            )
            location = objects
        flags = chain.from_iterable((f"--{option}", str(value)) for option, value in self.selection.items())
        destination = str(self.prompts_path.parent / name)
        commands.append(["export", location, destination, "--format", format, *flags, *video_flags])
        commands[-1] += ["--overwrite"] if overwrite else []
        command = " &&\n".join(shlex.join(["streamseg", *arguments]) for arguments in commands)
        return command if len(command) <= MAX_COMMAND_BYTES else ""

    def run_export(self, format: str, name: str, overwrite: bool, progress: Progress) -> None:
        """Track the prompts file if it has entries, and write the output `name`."""
        source = self.source
        options = {"video": self.video_argument, "progress": progress}
        if self.is_edited:
            try:  # the objects of the last export are reused, unless there has been an edit since
                source = track(source, self.objects_path, prompts=self.prompts_path, **options)
            except StoreError:
                source = track(source, self.objects_path, prompts=self.prompts_path, overwrite=True, **options)
        export(source, self.prompts_path.parent / name, format, overwrite=overwrite, **self.selection, **options)

    def _needs_video(self, format: str) -> bool:
        return self.is_edited or format == "cutout" or "jpg" in (FORMATS[format].members or "")


def _iter_name_numbers() -> Iterator[str]:
    return chain([""], (f"-{number}" for number in count(2)))


def _has_secrets(locations: Sequence[str]) -> bool:
    return any(redact_location(location) != location for location in locations)
