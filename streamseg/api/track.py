"""The public function `track`: object tracking in a result or a video."""

import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import xxhash

from streamseg import __version__
from streamseg.api.track_input import InputOpener
from streamseg.api.track_sources import (
    TrackerConfig,
    identify_detector,
    make_detector_tracker,
    prepare_masks,
    prepare_prompts,
)
from streamseg.compute.cluster import connect_cluster
from streamseg.compute.executors import start_workers
from streamseg.errors import OptionError
from streamseg.locations import normalize_location
from streamseg.pipeline.appending import (
    DuplicateInputError,
    check_recipe,
    complete_interrupted_commit,
    open_base,
    prepend_last_frame,
    write_append_state,
)
from streamseg.pipeline.checkpoint import Request
from streamseg.pipeline.lifecycle import RunContext, execute_request
from streamseg.redaction import redact_location
from streamseg.result.frame_window import ResultWindow
from streamseg.result.objects import Objects
from streamseg.result.result import Result
from streamseg.result.segmentation import open_segmentation
from streamseg.settings import Settings, validate_integer
from streamseg.store import HierarchyInfo, Store
from streamseg.tracking.prompt_file import load_prompt_entries
from streamseg.tracking.sources import DetectorMasks
lazy from streamseg.tracking.pretrained.detector import PretrainedDetector

log = logging.getLogger(__name__)

_INPUT_OPTIONS = ("frames", "crop", "axes", "channels", "z", "intensity_range", "scale")
_RUN_OPTIONS = ("workers", "volume_frames", "memory_limit", "overwrite", "progress")


def track(
    source: Any,
    store: str | os.PathLike | None = None,
    *,
    detector: str | os.PathLike | Callable[[np.ndarray], Any] | None = None,
    masks: Any = None,
    prompts: Any = None,
    every: int | None = None,
    classes: str | Sequence[str] | None = None,
    keep_ids: bool = False,
    device: str | None = None,
    video: Any = None,
    append: bool = False,
    scheduler: Any = None,
    **options: Any,
) -> Objects:
    """Assign a persistent id to each object, from one of `detector`, `masks` and `prompts`. See docs/track.md.

    Parameters
    ----------
    source : Result, Objects, the path of either, or any input of `segment`
        A video is segmented first, into `segmentation.zarr` inside `store`. Objects are edited by `prompts`.
    store : path or URL, optional
        The output location, from which an identical call resumes. By default a temporary directory.
    detector : "motion", "objects", a model's name or directory, or a function
        "motion" is the foreground of a fixed camera. "objects" is a pretrained model, and needs the `detect` extra.
        A function maps a uint8 RGB frame (y, x, 3) to a label image (y, x).
    masks : dict by frame number, directory, or array (t, y, x)
        Label images of key frames, with 0 for the background.
    prompts : path of a JSON file, or list of dict
        Points, boxes and masks of named objects, and edits that rename, merge, split or delete objects.
    every : int, optional
        Frames between key frames. By default one second for a detector, and all of `masks`.
    classes : list of str, optional
        The only classes that a pretrained model reports.
    keep_ids : bool
        Whether the ids of `masks` or of a function are consistent across frames. They are then the objects' ids.
    device : str, optional
        torch's device for a pretrained model; by default "cpu".
    video : optional
        The video of a result, if it has moved or was an array.
    append : bool
        Continue the objects in `store`, if it has any: through the video `source`, or through the frames that have
        been appended to the result `source`. Objects from `masks` or `prompts` need no new ones.
    scheduler, **options
        `workers`, `volume_frames`, `memory_limit`, `overwrite` and `progress`, as for `segment`. With a video as
        `source`, also `frames`, `crop`, `axes`, `channels`, `z`, `intensity_range` and `scale`.

    Examples
    --------
    >>> cars = streamseg.track("highway.mp4", "cars.zarr", detector="motion")
    >>> len(cars.table())
    """
    if unknown := options.keys() - {*_INPUT_OPTIONS, *_RUN_OPTIONS}:
        raise OptionError(f"there is no option {min(unknown)!r}")
    run_options = {name: options[name] for name in _RUN_OPTIONS if name in options}
    input_options = {name: options[name] for name in _INPUT_OPTIONS if options.get(name) is not None}
    settings = Settings(scale=1, **run_options)  # every stage holds full-size frames
    every = None if every is None else validate_integer("every", every, minimum=1)
    is_model = isinstance(detector, str | os.PathLike) and detector != "motion"
    if append and store is None:
        raise OptionError("`append=True` needs a `store` to append to")
    output = Store.create_temporary() if store is None else Store(store)
    has_recovered = append and complete_interrupted_commit(output)
    base = open_base(output, kind="objects") if append else None
    entries = None if prompts is None else load_prompt_entries(prompts)
    if base and detector is None and masks is None and prompts is None:
        recipe = base.read_state()["recipe"]
        detector = "motion" if recipe["detector"] == "motion" else None
        entries = [] if recipe["prompts"] else None
        masks = {} if recipe["masks"] else None
        keep_ids = bool(recipe["masks"]) and recipe["keep_ids"]
    _check_source_options(detector, masks, entries, is_model, every, classes, keep_ids, device)
    paths = [masks, prompts, *(entry.get("mask") for entry in entries or ())]
    paths += masks.values() if isinstance(masks, Mapping) else []
    other_inputs = [normalize_location(path) for path in paths if isinstance(path, str | os.PathLike)]
    if isinstance(classes, str):
        classes = classes.split(",")
    if is_model:
        detector = DetectorMasks(PretrainedDetector(os.fspath(detector), classes, device or "cpu"), [])  # type: ignore[arg-type, assignment]
    if base:  # before the embedded segmentation is extended, which cannot be undone
        _check_same_source(base, detector, masks, entries, keep_ids)

    with connect_cluster(scheduler) as cluster:
        try:
            opener = InputOpener(output, base, other_inputs, input_options, run_options, cluster)
            track_input = opener.open_input(source, video, accepts_objects=entries is not None)
        except DuplicateInputError:
            if not has_recovered:
                raise
            return Objects(output)
        # The source of objects is checked against the frames before a long segmentation.
        if entries is not None:
            make_tracker = prepare_prompts(entries, track_input.video, base)
        elif masks is not None:
            with start_workers(settings.workers, cluster) as workers:
                make_tracker = prepare_masks(masks, every, keep_ids, track_input.video, base, workers)
        else:
            make_tracker = partial(make_detector_tracker, detector, every, keep_ids, base)

        result, fingerprint = track_input.get_segmentation()
        if cluster:
            cluster.check_access(f"the result {result.store.name}", result.store.read_manifest)
        frames = prepend_last_frame(base, fingerprint.video) if base else fingerprint.video
        task_result: Any = type(result)(result.store)  # without the video, so that it pickles cheaply
        if base:
            task_result = ResultWindow(result.store, slice(-frames.n_frames, None), frames.first_frame)
        tracker = make_tracker(task_result, frames)
        recipe = _make_recipe(result, tracker, None if detector == "motion" else every)
        is_repeatable = not callable(detector)  # a function may depend on state that its digest omits
        request = Request(frames, output, settings, tracker.spec, cluster, recipe, fingerprint, is_repeatable, base)
        execute_request(request, partial(_write_objects, result, tracker, other_inputs))
    output.reset_opened_state()
    return Objects(output, None if base else fingerprint.video)


def _check_source_options(
    detector: Any, masks: Any, prompts: Any, is_model: bool, every: Any, classes: Any, keep_ids: bool, device: Any
) -> None:
    if sum(argument is not None for argument in (detector, masks, prompts)) != 1:
        raise OptionError("give one of `detector`, `masks` and `prompts`, as in `detector='motion'`")
    if not (detector is None or isinstance(detector, str | os.PathLike) or callable(detector)):
        raise OptionError(f"`detector` must be a name, a directory or a function, not {type(detector).__name__}")
    for name, value in (("classes", classes), ("device", device)):
        if value is not None and not is_model:
            raise OptionError(f"`{name}` needs a pretrained model, such as `detector='objects'`")
    if keep_ids and masks is None and not callable(detector):
        raise OptionError("`keep_ids` needs `masks`, or a function as the detector")
    if every is not None and prompts is not None:
        raise OptionError("`every` does not apply to `prompts`, whose frames are the key frames")
    if every is not None and detector == "motion":
        log.info("`every` has no effect here, since motion is detected on every frame.")


def _make_recipe(result: Result | Objects, tracker: TrackerConfig, every: int | None) -> dict[str, Any]:
    segmentation = (result.store.read_state()["recipe"], asdict(result.manifest.outline))
    recipe = {
        "version": __version__,
        **dict.fromkeys(("detector", "masks", "prompts")),
        **tracker.description,
        "every": every,
        "source": xxhash.xxh3_128_hexdigest(json.dumps(segmentation).encode()),
    }
    return json.loads(json.dumps(recipe))


def _check_same_source(base: Store, detector: Any, masks: Any, prompts: Any, keep_ids: bool) -> None:
    """Raise `StoreError` unless `base` has the same detector, or else is also from masks, or also from prompts."""
    omitted = {name: None for name, value in (("masks", masks), ("prompts", prompts)) if value is None}
    recipe = {"version": __version__, "detector": identify_detector(detector), **omitted, "keep_ids": keep_ids}
    check_recipe(base, json.loads(json.dumps(recipe)))


def _write_objects(
    result: Result | Objects, tracker: TrackerConfig, other_inputs: list[str], context: RunContext
) -> dict[str, Any]:
    request = context.request
    max_id = tracker.run_stages(context.run)
    write_append_state(context.run, (result.manifest.working_size[0], result.manifest.working_size[1]))
    # A copy that is given as `video` may lack the source's calibration and coordinates.
    source = request.video.describe() | {"calibration": result.calibration.to_json()}
    manifest = replace(
        result.manifest,
        outline=HierarchyInfo([max_id], default_level=0),
        source=result.manifest.source if len(result.store.read_parts()) > 1 else source,
        settings={"method": "track", **{name: request.recipe[name] for name in ("detector", "every")}},
        written_by=f"streamseg {__version__}",
    )
    record = result.store.read_state().get("input", {})
    earlier_inputs = request.base.read_state()["other_inputs"] if request.base else []
    segmentation = open_segmentation(result)
    return {
        "manifest": manifest,
        "timestamps": result.timestamps,
        "coordinates": request.fingerprint.video.coordinates if request.base else result.stored_coordinates,
        "input": record if request.base else {**request.fingerprint.to_json(), "pixels": record.get("pixels")},
        "kind": "objects",
        "names": list(tracker.names),
        "other_inputs": list(dict.fromkeys([*earlier_inputs, *map(redact_location, other_inputs)])),
        "segmentation": segmentation and segmentation.store.url,
    }
