"""What `segment` and `track` share to add frames to a finished result, which is called the base.

A result keeps its last frame, so no earlier input has to exist. An appending run analyzes that frame, followed by the
new ones, and writes to an `ExtensionStore`.
"""

from functools import partial
from typing import Any

import cv2
import numpy as np

from streamseg.chunking import Size, Window, get_downsampled_size
from streamseg.errors import InputError, OptionError, StoreError
from streamseg.pipeline.checkpoint import describe_recipe_difference
from streamseg.store import Store
from streamseg.store.ome_metadata import get_label_path
from streamseg.store.schema import FORMAT_VERSION, METADATA_FILE
from streamseg.store.transaction import has_pending_commit, open_transaction
from streamseg.video import Video
from streamseg.video.calibration import Calibration
from streamseg.video.fingerprint import Fingerprint, describe_input
from streamseg.video.opening import open_video_lazily
from streamseg.video.parts import count_frames, has_part_content, join_videos
from streamseg.video.sources.base import get_median_interval
lazy from streamseg.pipeline.tasks import Run

APPENDABLE_METHODS = ("hierarchical", "track")
_STATE_DIRECTORY = "append_state"  # in scratch


class DuplicateInputError(InputError):
    """An error for an input that was appended before."""

    @classmethod
    def from_names(cls, store: Store, input_name: str) -> DuplicateInputError:
        return cls(f"{store.name} already has the frames of {input_name}; append the next input")


def complete_interrupted_commit(store: Store) -> bool:
    """Complete the swap of a run that was killed during it, and return whether there was one."""
    if not has_pending_commit(store.directory):
        return False
    with open_transaction(store.directory):
        return True


def open_base(store: Store, kind: str | None) -> Store | None:
    """Open the result in `store`, or return None if there is none. Raise `StoreError` if it cannot be extended."""
    state = store.read_state()
    if not state:
        return None
    base = Store(store.directory)
    base.name = store.name
    manifest = base.read_manifest()
    required_arrays = ["append_state", *map(get_label_path, manifest.outline.label_names)]
    if state["format"] != FORMAT_VERSION:
        problem = f"has format {state['format']}; make it again with this version"
    elif state.get("kind") != kind:
        problem = "was made by another command; choose another output"
    elif manifest.settings["method"] not in APPENDABLE_METHODS:
        problem = f"was made with `method={manifest.settings['method']}`; use `concat=True` on all inputs instead"
    elif manifest.outline.n_clusters:
        problem = "has clusters, which depend on all frames; make it again without `n_clusters`"
    elif missing := [path for path in required_arrays if not base.directory.exists(f"{path}/{METADATA_FILE}")]:
        problem = f"lacks its array {missing[0]}; restore it, or choose another output"
    else:
        return base
    raise StoreError(f"cannot append to {store.name}, which {problem}")


def find_part(store: Store, fingerprint: Fingerprint) -> int | None:
    """Return the index of the input of `store` that has the content of `fingerprint`, if there is one."""
    return next((index for index, part in enumerate(store.read_parts()) if has_part_content(fingerprint, part)), None)


def check_no_overlap(base: Store, fingerprint: Fingerprint) -> None:
    """Raise `InputError` if `base` has a different, overlapping frame range of the file of `fingerprint`."""
    start, stop = fingerprint.video.describe()["frames"]
    for part in base.read_parts():
        part_start, part_stop = part["frames"]
        is_same_file = fingerprint.signature is not None and fingerprint.signature == part["input"]["signature"]
        if is_same_file and (start, stop) != (part_start, part_stop) and max(start, part_start) < min(stop, part_stop):
            raise InputError(
                f"{base.name} already has the frames {part_start}:{part_stop} of {describe_input(fingerprint.video)}; "
                "select others with `frames`"
            )


def match_video(base: Store, video: Video) -> Video:
    """Return `video` with the crop and the intensity range of `base`, or raise if they or the frame size differ."""
    expected = base.read_manifest().source
    actual = video.describe()
    if actual["size"] != expected["size"] or actual["dtype"] != expected["dtype"]:
        actual_format, expected_format = (
            "{}x{} {}".format(*each["size"], each["dtype"]) for each in (actual, expected)
        )
        raise InputError(f"cannot append {describe_input(video)} ({actual_format}) to {base.name} ({expected_format})")
    if (video.width, video.height) == tuple(actual["size"]):
        video = open_video_lazily(video, crop=expected["crop"])
    if video.intensity is None:
        video = open_video_lazily(video, intensity_range=expected["intensity"])
    actual = video.describe()
    for key, option in (("crop", "crop"), ("intensity", "intensity_range")):
        if actual[key] != expected[key]:
            raise OptionError(f"{base.name} was made with another `{option}`; omit it to append")
    if not _is_compatible_calibration(video.source.calibration, Calibration.from_json(expected["calibration"])):
        raise InputError(
            f"cannot append {describe_input(video)} to {base.name}, which has another pixel size, position or time unit"
        )
    return video


def _is_compatible_calibration(actual: Calibration, expected: Calibration) -> bool:
    """The offset and the mean interval of t differ between the parts of a recording, and one frame has no unit."""
    return (actual.y, actual.x) == (expected.y, expected.x) and len({actual.t.unit, expected.t.unit} - {None}) <= 1


def check_recipe(base: Store, recipe: dict[str, Any], ignored_keys: tuple[str, ...] = ()) -> None:
    """Raise `StoreError` unless `base` was made with `recipe`, apart from `ignored_keys`."""
    compared = {name: value for name, value in recipe.items() if name not in ignored_keys}
    if difference := describe_recipe_difference(base.read_state()["recipe"], compared):
        raise StoreError(f"cannot append to {base.name}, which was {difference}; use the same, or another output")


def prepend_last_frame(base: Store, video: Video) -> Video:
    """Return the last frame of `base`, followed by `video`, whose frames keep their numbers."""
    small = base.read_append_state()["last_frame"]
    source = video.source
    frame = np.zeros((source.height, source.width, small.shape[2]), source.dtype)
    x, y = video.origin
    frame[Window(y, x, y + video.height, x + video.width).slices] = resize_nearest(small, video.shape[1:])
    last_frame = open_video_lazily(frame[np.newaxis], axes="tyxc")
    last_frame.source.calibration = source.calibration
    return join_videos([last_frame, video], video.first_frame - 1)


def resize_nearest(image: np.ndarray, size: Size) -> np.ndarray:
    """Resize `image` (y, x, ...) of any dtype to `size` by nearest-neighbor sampling."""
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(image.shape, size, strict=False))
    return image[np.ix_(rows, columns)]


def extend_timestamps(base: Store, video: Video) -> np.ndarray:
    """Return the timestamps of `base`, followed by those of `video` from one frame interval after its end."""
    timestamps = base.open_array("timestamps")[:]
    frame_count = max(2, count_frames(base.read_parts()[-1:]))  # one frame has no interval
    start = timestamps[-1] + get_median_interval(timestamps[-frame_count:])
    return np.concatenate([timestamps, video.timestamps - video.timestamps[0] + start])


def save_stage_state(store: Store, stage: str, **arrays: np.ndarray) -> None:
    """Keep `arrays` for a later run that appends frames, which gets them from `read_append_state` by the same names."""
    store.scratch.put(f"{_STATE_DIRECTORY}/{stage}", **arrays)


def write_append_state(run: Run, size: Size) -> None:
    """Store the stages' saved state, and the last frame at `size`, or at a lower one if that would need cells."""
    last_frame = run.video.subclip(run.video.n_frames - 1, run.video.n_frames)
    run.workers.call(partial(_write_state, run.store, get_downsampled_size(size)), last_frame)


def _write_state(store: Store, size: Size, video: Video) -> None:
    (frame,) = video.read_raw()
    # One channel at a time, since a whole float32 frame would be the run's peak memory.
    channels = (channel.astype(np.float32) for channel in np.moveaxis(frame, 2, 0))
    small = np.dstack(list(map(partial(cv2.resize, dsize=size[::-1], interpolation=cv2.INTER_AREA), channels)))
    small = small if frame.dtype.kind == "f" else np.rint(small)
    arrays = {"last_frame": small.astype(frame.dtype)}
    for stage in sorted((store.scratch.directory / _STATE_DIRECTORY).list_entries()):
        if not stage.endswith(".partial"):
            arrays |= store.scratch.get(f"{_STATE_DIRECTORY}/{stage}")
    store.write_append_state(**arrays)
