"""Pairing of results with their ground truth, cropped to the segmented frames and pixels."""

import logging
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from streamseg.errors import InputError, OptionError, StorageError
from streamseg.evaluation.ground_truth import GroundTruth, open_ground_truth
from streamseg.result.labeled_video import LabeledVideo
from streamseg.result.opening import open_result
from streamseg.store.result_store import SEGMENTATION
from streamseg.video import Video
from streamseg.video.frame_names import list_frame_files, may_be_image_sequence
from streamseg.video.opening import open_video_lazily

log = logging.getLogger(__name__)


def pair_clips(result: Any, truth: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Yield each clip's name, its segmentation (opened if it is a path) and its ground truth."""
    has_several_clips = is_data_set(result)
    for name, segmentation in _index_clips_by_name(result).items():
        if isinstance(segmentation, str | PathLike):
            segmentation = open_result(segmentation)
        if not has_several_clips:
            yield name, segmentation, _find_truth_directory(truth, name, segmentation) or truth
        elif isinstance(truth, Mapping) and name in truth:
            yield name, segmentation, truth[name]
        elif directory := _find_truth_directory(truth, name, segmentation):
            yield name, segmentation, directory
        else:
            scope = f"in {truth}" if isinstance(truth, str | PathLike) else "among those given"
            raise InputError(f"there is no truth named {name} {scope}")


def is_data_set(result: Any) -> bool:
    """Return whether `result` contains several clips."""
    return isinstance(result, Mapping) or bool(_list_results(result))


def _index_clips_by_name(result: Any) -> Mapping[Any, Any]:
    if not isinstance(result, Mapping):
        return _list_results(result) or {Path(result).stem if isinstance(result, str | PathLike) else "clip": result}
    if not result:
        raise InputError("a data set needs at least one result")
    return result


def _list_results(directory: Any) -> dict[str, Path]:
    paths = Path(directory).glob("[!.]*.zarr") if isinstance(directory, str | PathLike) else []
    return {path.stem: path for path in sorted(paths) if path.name != SEGMENTATION}


def _find_truth_directory(truth: Any, name: Any, segmentation: Any) -> Path | None:
    """Return the subdirectory of `truth` that is named after the result, or else after its video."""
    if not isinstance(truth, str | PathLike) or Path(truth, "labels").is_dir():
        return None
    names = [str(name)]
    if isinstance(segmentation, LabeledVideo) and isinstance(location := segmentation.manifest.source["source"], str):
        video = Path(location)
        names.append(video.parent.name if video.stem in ("video", "frames") else video.stem)
    return next((directory for directory in (Path(truth, name) for name in names if name) if directory.is_dir()), None)


def open_aligned_truth(labels: Any, result: LabeledVideo) -> GroundTruth:
    """Open the ground truth of the segmented frames and crop, indexed as the result's labels are."""
    truth = _open_source_truth(labels, result.manifest.source)
    n_frames, height, width = result.shape
    first = result.first_frame
    x, y = result.origin
    source_shape = tuple(result.manifest.source["size"][::-1])
    _check_frame_indices(truth, result.manifest.source)

    def read_maps(frame: int) -> list[np.ndarray | None]:
        maps = truth.read(first + frame)
        if others := {true.shape for true in maps if true is not None} - {source_shape}:
            raise InputError(f"frame {first + frame} has shape {source_shape}, but its truth has shape {min(others)}")
        return [None if true is None else true[y : y + height, x : x + width] for true in maps]

    return GroundTruth([frame - first for frame in truth.frames if first <= frame < first + n_frames], read_maps)


def _open_source_truth(labels: Any, source: Mapping[str, Any]) -> GroundTruth:
    """Open the ground truth of the whole source, whose images may be named after the source's files."""
    if not (isinstance(labels, str | PathLike) and may_be_image_sequence(source["source"])):
        return open_ground_truth(labels)
    video = _open_whole_source(source)
    truth = open_ground_truth(labels, None if video is None else list_frame_files(video))
    if video is None and 0 not in truth.frames:
        log.warning("%s has moved or changed, so the numbers in the labels' names count from 0", source["source"])
    return truth


def _check_frame_indices(truth: GroundTruth, source: Mapping[str, Any]) -> None:
    """Reject labeled frame indices beyond the source's frame count, usually caused by 1-based numbering."""
    last = max(truth.frames, default=0)
    stop = source["frames"][1]
    if last < stop:
        return
    video = _open_whole_source(source)
    n_frames = None if video is None else video.n_frames
    if n_frames is None and last == stop and 0 not in truth.frames:
        n_frames = stop
    if n_frames is not None:
        truth.check_frames(n_frames)


def _open_whole_source(source: Mapping[str, Any]) -> Video | None:
    """Open all frames of the source, or return None if it has moved or changed, which does not prevent scoring."""
    if not source["source"]:
        return None
    try:
        video = open_video_lazily(source["source"], **{name: source.get(name) for name in ("axes", "channels", "z")})
    except InputError, OptionError, StorageError:
        return None
    return video if source.get("frame_count", video.n_frames) == video.n_frames else None
