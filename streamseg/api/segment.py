"""The public functions `segment`, `open` and `info`."""

import os
from dataclasses import asdict, replace
from itertools import pairwise
from typing import Any

from streamseg.api.batch import is_batch, is_path, run_batch
from streamseg.compute.cluster import Cluster, connect_cluster
from streamseg.errors import OptionError
from streamseg.methods.registry import METHOD_SPECS
from streamseg.pipeline.appending import (
    DuplicateInputError,
    check_no_overlap,
    check_recipe,
    complete_interrupted_commit,
    find_part,
    match_video,
    open_base,
    prepend_last_frame,
)
from streamseg.pipeline.checkpoint import Request
from streamseg.pipeline.method import MethodSpec
from streamseg.pipeline.plan import Plan
from streamseg.redaction import redact_secrets
from streamseg.result.objects import Objects
from streamseg.result.opening import open_result
from streamseg.result.result import Result
from streamseg.result.segmentation import open_segmentation
from streamseg.settings import Settings
from streamseg.store import Store
from streamseg.video import Video
from streamseg.video.fingerprint import describe_input
from streamseg.video.intensity import parse_intensity_range
from streamseg.video.opening import open_video_lazily
from streamseg.video.sources.base import check_frame_count
lazy from streamseg.pipeline.driver import segment_video  # neither a plan nor an invalid input waits for numba
lazy from streamseg.tracking.shots import find_shot_cuts


def segment(
    source: Any,
    store: str | os.PathLike | None = None,
    *,
    frames: Any = None,
    crop: Any = None,
    axes: str | None = None,
    channels: Any = None,
    z: int | None = None,
    intensity_range: Any = None,
    concat: bool = False,
    append: bool = False,
    scheduler: Any = None,
    dry_run: bool = False,
    **options: Any,
) -> Any:
    """Segment a video into a hierarchy of regions that persist through time.

    Parameters
    ----------
    source : path, URL, array, iterable of frames, or list
        A video file, a TIFF stack, a directory of frames, or a zarr, numpy or dask array (t, y, x[, channel]).
        A list of paths is a batch, unless `concat` joins them.
    store : path or URL, optional
        Where the result is written, and where the same call resumes after an interruption; for a batch, a directory.
        By default, a temporary directory that exists while the result or any of its arrays is in use.
    frames, crop, axes, channels, z, intensity_range : optional
        The frame range, crop box, axis order, channels, z plane and intensity range of `source`.
        See docs/input.md.
    concat : bool
        Whether a list or a glob of inputs is one recording.
    append : bool
        Add the frames to the result in `store`, if it has one. Its frames keep their ids. See docs/long-runs.md.
    scheduler : str, distributed.Client or cluster, optional
        By default the current `Client`, or else local threads.
    dry_run : bool
        Return the `Plan`, and write nothing.
    **options
        `method`, `n_clusters`, `scale`, `model`, `workers`, `overwrite` and the command's other flags.

    Returns
    -------
    Result, Plan, or for a batch a dict of them by input

    Raises
    ------
    BatchError
        After all inputs of a batch have been tried, if any failed.

    Examples
    --------
    >>> result = streamseg.segment("clip.mp4", "clip.zarr")
    >>> result.labels()[0].compute()  # the first frame, at the default level
    """
    settings = Settings.from_options(options)
    spec = METHOD_SPECS[settings.method]
    spec.check_settings(settings)
    if append:
        _check_append_options(store, settings)
    with connect_cluster(scheduler) as cluster:

        def segment_input(source: Any, output: Store) -> tuple[Result | Plan, str]:
            video = open_video_lazily(
                source, frames=frames, crop=crop, axes=axes, channels=channels, z=z, intensity_range=intensity_range
            )
            has_recovered = append and not dry_run and complete_interrupted_commit(output)
            if base := append and open_base(output, kind=None):
                request = make_append_request(video, output, base, settings, cluster)
                if find_part(base, request.fingerprint) is not None:
                    if has_recovered:
                        return Result(output), "finished before"
                    raise DuplicateInputError.from_names(base, describe_input(video))
            else:
                request = Request.create(video, output, settings, spec, cluster)
            if dry_run:
                request.is_finished()  # raises if the store holds another result
                return request.make_plan()[0], "planned"
            status = "segmented" if segment_video(request) else "finished before"
            return open_new_result(request), status

        if is_batch(source, store) and not concat:
            return run_batch(source, store, segment_input)
        if concat and is_path(source):  # a glob, which stands for all the files that it matches
            source = [source]
        elif not concat and isinstance(source, list) and len(source) == 1 and is_path(source[0]):
            (source,) = source
        return segment_input(source, Store.create_temporary() if store is None else Store(store))[0]


def make_append_request(
    video: Video, output: Store, base: Store, settings: Settings, cluster: Cluster | None
) -> Request[MethodSpec]:
    """Return the request to add `video` to `base`, whose options apply wherever `settings` and `video` have none."""
    stored = base.read_manifest().settings
    settings = replace(settings, scale=settings.scale or stored["scale"], model=settings.model or stored["model"])
    spec = METHOD_SPECS[settings.method]
    spec.check_settings(settings)
    video = match_video(base, video)
    request = Request.create(video, output, settings, spec, cluster)
    check_recipe(base, request.recipe, ignored_keys=("frames", "intensity_range", "calibration"))
    check_no_overlap(base, request.fingerprint)
    frame_count = base.read_manifest().shape[0] + video.n_frames
    check_frame_count(frame_count)
    return replace(request, video=prepend_last_frame(base, video), base=base)


def open_new_result(request: Request) -> Result:
    """Open the result of a finished `request`, with its video if that has all frames."""
    store = request.store
    store.reset_opened_state()
    intensity = parse_intensity_range(store.read_manifest().source["intensity"])
    return Result(store, None if request.base else replace(request.video, intensity=intensity))


def _check_append_options(store: Any, settings: Settings) -> None:
    if store is None:
        raise OptionError("`append=True` needs a `store` to append to")
    if settings.method != "hierarchical":
        raise OptionError("`append=True` needs `method` hierarchical")
    if settings.n_clusters:
        raise OptionError("`append=True` excludes `n_clusters`, since clusters depend on all frames")


def open(store: str | os.PathLike) -> Any:
    """Open the `Result` of `segment`, or the `Objects` of `track`. Its arrays are read only when they are used."""
    return open_result(store)


def info(store: str | os.PathLike | Result | Objects) -> dict[str, Any]:
    """Return the manifest of a result or of objects as JSON values: its shape, levels, source, settings and shots."""
    result = open_result(store)
    manifest = asdict(result.manifest)
    location = manifest["source"]["source"]  # results of version 0.5 hold whole URLs
    if isinstance(location, list):
        manifest["source"]["source"] = [redact_secrets(part) for part in location]
    elif location:
        manifest["source"]["source"] = redact_secrets(location)
    return {**manifest.pop("outline"), **manifest, "shots": _list_shots(result)}


def _list_shots(result: Result | Objects) -> list[list[int]] | None:
    """Return [start, stop] of each shot in the source's frames, or None for objects without their segmentation."""
    segmentation = open_segmentation(result)
    if segmentation is None:
        return None
    bounds = [0, *find_shot_cuts(segmentation, 0, result.shape[0]), result.shape[0]]
    return [[result.first_frame + start, result.first_frame + stop] for start, stop in pairwise(bounds)]
