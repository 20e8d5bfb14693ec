"""The page's requests. Each handler takes the query or the JSON body, and returns JSON values."""

import base64
import os
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from streamseg.errors import OptionError
from streamseg.exports.export import FORMATS
from streamseg.locations import is_inside, is_url, normalize_location
from streamseg.result.drawing import PALETTE
from streamseg.result.objects import Objects
from streamseg.result.result import Result
from streamseg.result.segmentation import open_segmentation
from streamseg.settings import validate_integer
from streamseg.tracking.pretrained.runtime import find_missing_package
from streamseg.viewer.export_job import ExportJob
from streamseg.viewer.frames import CLUSTERS_LEVEL, FrameRenderer, parse_region_keys
lazy from streamseg.viewer.editor import ObjectEditor  # it imports numba, which the first frame need not wait for
lazy from streamseg.viewer.export_plan import ExportPlan

type Message = dict[str, Any]


class RequestFields(dict[str, Any]):
    """A request's query or JSON body. A missing field is the client's error, unlike a handler's own `KeyError`."""

    def __missing__(self, name: str) -> Any:
        raise OptionError(f"the request has no field {name!r}")


class Routes:
    """The handlers for one `source`, by HTTP method and name. Only those for POST change anything."""

    def __init__(self, source: Result | Objects, video: Any, prompts: str | os.PathLike | None) -> None:
        self.prompts_path = _resolve_prompts_path(source, prompts)
        self.handlers: dict[tuple[str, str], Callable[[Message], Message]] = {
            ("GET", "metadata"): self._get_metadata,
            ("GET", "image"): self._get_image,
            ("GET", "toggled-regions"): self._get_toggled_regions,
            ("GET", "outlines"): lambda query: self._get_editor().get_outlines(self._parse_index(query)),
            ("GET", "status"): lambda query: self._get_editor().get_status(query.get("version", "")),
            ("GET", "export-status"): lambda _: dict(self._job.status) if self._job else {},
            ("POST", "edit"): self._apply_edit,
            ("POST", "export-plan"): self._describe_export,
            ("POST", "export"): self._start_export,
            ("POST", "export-cancel"): self._cancel_export,
        }
        self._source = source
        self._segmentation = open_segmentation(source)
        self._video_argument = video
        self._renderer = FrameRenderer(source, video)
        self._editor: ObjectEditor | None = None
        self._job: ExportJob | None = None
        self._editor_lock = threading.Lock()
        self._job_lock = threading.Lock()

    def close(self) -> None:
        """Cancel a running export, and finish the edits that have been received."""
        if self._job:
            self._job.cancel()
            self._job.wait()
        with self._editor_lock:
            if self._editor:
                self._editor.close()

    def _get_editor(self) -> ObjectEditor:
        with self._editor_lock:
            if self._editor is None:
                video = self._renderer.get_video()
                self._editor = ObjectEditor(self._source, self._segmentation, video, self.prompts_path)
            return self._editor

    def _get_metadata(self, _: Message) -> Message:
        source = self._source
        video = self._renderer.get_video()
        cuts = self._renderer.cuts
        return {
            "name": Path(source.store.url).name,
            "promptsPath": str(self.prompts_path),
            "shape": source.shape,
            "firstFrame": source.first_frame,
            "origin": source.origin,
            "pixelAspect": float(video.source.sample_aspect_ratio) if video else 1,
            "interval": source.frame_interval,
            "levels": [{"level": level, "regions": cut.n_regions} for level, cut in cuts.items()],
            "defaultLevel": CLUSTERS_LEVEL if CLUSTERS_LEVEL in cuts else source.default_level,
            "palette": [f"#{color.tobytes().hex()}" for color in PALETTE],
            "hasStoredObjects": isinstance(source, Objects),
            "canMark": bool(video and self._segmentation),
            "hasSam": find_missing_package() is None,
        }

    def _parse_index(self, query: Message) -> int:
        return _parse_integer(query, "index", 0, self._source.shape[0] - 1)

    def _parse_level(self, query: Message) -> int:
        levels = self._renderer.cuts or [0]
        return _parse_integer(query, "level", min(levels), max(levels))

    def _get_image(self, query: Message) -> Message:
        index = self._parse_index(query)
        max_side = _parse_integer(query, "size", 1)
        selected = parse_region_keys(query.get("regions", ""))
        image = self._renderer.render_frame(index, max_side, self._parse_level(query), query["style"], selected)
        seconds = self._source.read_timestamps(index, index + 1).item()
        return {"image": base64.b64encode(image).decode(), "seconds": seconds, "notice": self._renderer.notice}

    def _get_toggled_regions(self, query: Message) -> Message:
        _, height, width = self._source.shape
        x = _parse_integer(query, "x", 0, width - 1)
        y = _parse_integer(query, "y", 0, height - 1)
        selected = parse_region_keys(query.get("regions", ""))
        return {
            "regions": self._renderer.toggle_region(self._parse_index(query), self._parse_level(query), x, y, selected)
        }

    def _apply_edit(self, edit: Message) -> Message:
        if "mark" in edit and self._renderer.get_video() is None:
            raise OptionError("Prompts need the video. Name it with --video.")
        editor = self._get_editor()
        return {"newId": editor.apply_edit(edit), "status": editor.get_status()}

    def _make_plan(self, form: Message) -> ExportPlan:
        is_edited = False
        selection: dict[str, Any] = {}
        if form["scope"] == "objects":
            editor = self._get_editor()
            is_edited = editor.has_saved_entries()
            ids = editor.list_ids()
            max_id = max(ids, default=0)
            count = len(form["ids"] or ids)
            if not set(form["ids"]) <= set(ids):
                raise OptionError("A selected object no longer exists. Select the objects again.")
            keys = list(map(str, form["ids"]))
        else:
            level = self._parse_level(form)
            max_id = self._renderer.cuts[level].n_regions
            count = 1 if form["regions"] else max_id
            keys = [
                str(region) if key_level == CLUSTERS_LEVEL else f"{key_level}:{region}"
                for key_level, region in parse_region_keys(form["regions"])
            ]
            selection = {} if level == CLUSTERS_LEVEL else {"level": level}
        selection = {"ids": ",".join(keys)} if keys else selection
        video = self._renderer.get_video()
        return ExportPlan(
            self._source, video, self._video_argument, self.prompts_path, is_edited, selection, max_id, count
        )

    def _describe_export(self, form: Message) -> Message:
        """Complete `form` with a format that can be exported and a name, and add its command or its problem."""
        plan = self._make_plan(form)
        problems = {format: plan.find_format_problem(format) for format in FORMATS}
        format = min([form.get("format") or next(iter(FORMATS)), *FORMATS], key=lambda each: bool(problems[each]))
        name = (
            form["name"] if format == form.get("format") and form.get("name") is not None else plan.choose_name(format)
        )
        description = {"formats": problems, "format": format, "name": name, "directory": str(self.prompts_path.parent)}
        try:
            plan.check_output(format, name, form["overwrite"])
        except OptionError as error:
            return {**description, "problem": str(error), "command": ""}
        return {**description, "problem": "", "command": plan.format_command(format, name, form["overwrite"])}

    def _start_export(self, form: Message) -> Message:
        plan = self._make_plan(form)
        output = (form["format"], form["name"], bool(form["overwrite"]))
        plan.check_output(*output)
        with self._job_lock:
            if self._job and self._job.status["state"] == "running":
                raise OptionError("Another export is running. Wait for it, or cancel it.")
            description = {"path": str(self.prompts_path.parent / form["name"])}
            self._job = ExportJob(partial(plan.run_export, *output), description)
            return dict(self._job.status)

    def _cancel_export(self, _: Message) -> Message:
        if self._job:
            self._job.cancel()
        return {}


def _parse_integer(query: Message, name: str, *bounds: int) -> int:
    text = str(query[name])
    return validate_integer(name, int(text) if text.removeprefix("-").isdecimal() else text, *bounds)


def _resolve_prompts_path(source: Result | Objects, prompts: str | os.PathLike | None) -> Path:
    """Return the absolute path of `prompts`, by default beside a local store and otherwise in the working directory."""
    store = source.store
    if prompts is None:
        directory = Path.cwd() if store.is_temporary or is_url(store.url) else Path(store.url).parent
        prompts = directory / f"{Path(store.url).name.removesuffix('.zarr')}.prompts.json"
    location = normalize_location(prompts)
    if is_url(location) or Path(location).is_dir() or is_inside(location, store.url):
        raise OptionError(f"`prompts` must be a local file outside {store.name}, not {prompts}")
    return Path(location)
