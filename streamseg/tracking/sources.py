"""The sources of key frame masks that need linking or propagation: the user's masks, a function, and a detector."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, Protocol

import numpy as np
import xxhash
from dask.base import tokenize

from streamseg.errors import InputError, OptionError
from streamseg.tracking.label_images import choose_white_id, read_label_image
from streamseg.tracking.prompt_parsing import crop_to_labels
from streamseg.tracking.shots import find_shot_cuts
from streamseg.video import Video
lazy from streamseg import Result
lazy from streamseg.tracking.pretrained.detector import PretrainedDetector

MAX_ID = 2**32 - 1
_CONSTANT_TYPES = (int, float, str, tuple, np.generic, np.ndarray)
MAX_DEFAULT_INTERVAL = 60  # frames between key frames, for a high-speed recording


class Detections(NamedTuple):
    labels: np.ndarray  # integer (y, x) at the labels' size; 0 is the background
    class_indices: np.ndarray | None = None  # entry i is the class of label i + 1
    is_binary: bool = False  # whether `labels` is a boolean or 0/255 mask, which may cover several objects


class MaskSource(Protocol):
    """A provider of key frame masks. Frame indices count from the result's frame 0."""

    @property
    def key_indices(self) -> Sequence[int]: ...

    @property
    def class_names(self) -> Sequence[str]: ...

    @property
    def needs_frames(self) -> bool:
        """Whether `detect` reads the frame."""

    def restrict(self, indices: Sequence[int]) -> MaskSource:
        """Return a source restricted to the key frames `indices`, to pickle with a task."""

    def detect(self, result: Result | Video, index: int, frame: np.ndarray | None) -> Detections:
        """Return the masks of one key frame. `frame` is uint8 RGB (y, x, 3), or may be None unless `needs_frames`."""


@dataclass(frozen=True)
class StoredMasks:
    """Label images by frame index, each an array, a lazy array, the path of an image, or a `Video` of one frame."""

    items: Mapping[int, Any]
    white_id: int = 255  # the id of gray level 255 in 8-bit image files
    class_names = ()
    needs_frames = False

    @classmethod
    def from_argument(cls, video: Video, masks: Any, every: int | None, start: int = 0) -> StoredMasks:
        """Index a mapping by frame number, or an array (t, y, x) as long as `video` or as its whole input.

        Frame 0 of `video` gets the index `start`, which is 1 when appending. There may then be no mask for its frames.
        """
        frames = range(video.first_frame, video.first_frame + video.n_frames)
        source_frame_count = video.input_frame_count
        if isinstance(masks, Mapping):
            if not (masks or start) or not all(isinstance(number, Integral) for number in masks):
                raise OptionError("`masks` must map one or more frame numbers to label images")
            # Frame numbers may be outside `frames`, but not outside the source, which detects 1-based numbering.
            out_of_range = [number for number in masks if number not in frames]
            is_unused = len(out_of_range) == len(masks) and not start
            if is_unused or any(not 0 <= number < source_frame_count for number in out_of_range):
                raise InputError(
                    f"there is a mask for frame {max(out_of_range)}, "
                    f"and the frames are numbered {frames[0]} to {frames[-1]}"
                )
            numbers = sorted((int(number) for number in masks if number in frames), reverse=True)
            first_numbers = {(number - frames.start) // (every or 1): number for number in numbers}
            numbers = sorted(first_numbers.values())
            paths = [masks[number] for number in numbers if isinstance(masks[number], str | os.PathLike)]
            return cls({number - frames.start + start: masks[number] for number in numbers}, choose_white_id(paths))
        shape = getattr(masks, "shape", None) or (len(masks) if isinstance(masks, list | tuple) else 0, 0, 0)
        if isinstance(masks, Video) and shape[0] not in (len(frames), source_frame_count):
            raise InputError(
                f"`masks` has {shape[0]} frames, and the video {len(frames)}; "
                "put the masks of single frames in a directory, named by frame number"
            )
        if len(shape) != 3 or not (shape[0] == len(frames) or shape[0] == source_frame_count):
            raise InputError(
                f"`masks` must be a dict by frame number, a directory, or an array of shape {video.shape}, "
                f"not {getattr(masks, 'shape', type(masks).__name__)}"
            )
        offset = 0 if shape[0] == len(frames) else frames.start
        return cls(_ArrayFrames(masks, offset - start, range(start, start + len(frames), every or 1)))

    @property
    def key_indices(self) -> Sequence[int]:
        return list(self.items)

    def restrict(self, indices: Sequence[int]) -> StoredMasks:
        return StoredMasks({index: self.items[index] for index in indices}, self.white_id)

    def detect(self, result: Result | Video, index: int, frame: np.ndarray | None) -> Detections:
        item = self.items[index]
        description = f"the mask of frame {result.first_frame + index}"
        if isinstance(item, str | os.PathLike):
            description = os.fspath(item)
            item = read_label_image(item, self.white_id)
        elif isinstance(item, Video):
            (item,) = item.read_raw()
            item = item[..., 0] if item.shape[2] == 1 else item
        elif hasattr(item, "dask"):  # this runs in a task, which must not wait for its own scheduler
            item = item.compute(scheduler="synchronous")
        return _validate_labels(result, item, description)

    def hash_masks(self, video: Video) -> list[int]:
        """Validate each label image against the frame size of `video`, and return its hash."""
        detections = (self.detect(video, index, None) for index in self.items)
        return [xxhash.xxh3_64_intdigest(np.ascontiguousarray(each.labels).data, each.is_binary) for each in detections]


@dataclass(frozen=True)
class _ArrayFrames(Mapping):
    """The frames of an array (t, y, x) by index. Each is sliced only when it is needed."""

    array: Any
    offset: int
    indices: range

    def __getitem__(self, index: int) -> Any:
        index += self.offset
        return self.array.subclip(index, index + 1) if isinstance(self.array, Video) else self.array[index]

    def __iter__(self) -> Any:
        return iter(self.indices)

    def __len__(self) -> int:
        return len(self.indices)


@dataclass(frozen=True)
class FunctionMasks:
    """The user's function from an RGB frame to a label image."""

    function: Callable[[np.ndarray], Any]
    key_indices: Sequence[int]
    class_names = ()
    needs_frames = True

    def compute_digest(self) -> str:
        """Return a digest of the function's code, its closure, and the constants that it reads from its module."""
        code = ""
        constants = {}
        with suppress(OSError, TypeError):  # pickle identifies an importable function by its name alone
            code = inspect.getsource(self.function)
        with suppress(TypeError):  # only a plain function has globals
            variables = inspect.getclosurevars(self.function).globals
            constants = {name: value for name, value in variables.items() if isinstance(value, _CONSTANT_TYPES)}
        return tokenize(self.function, code, constants)

    def restrict(self, indices: Sequence[int]) -> FunctionMasks:
        return FunctionMasks(self.function, indices)

    def detect(self, result: Result | Video, index: int, frame: np.ndarray | None) -> Detections:
        assert frame is not None
        name = getattr(self.function, "__name__", type(self.function).__name__)
        number = result.first_frame + index
        try:
            labels = self.function(frame.copy())
        except Exception as error:  # user code may raise any exception
            cause = " ".join(str(error).split())
            raise InputError(f"the detector {name} raised {type(error).__name__} on frame {number}: {cause}") from error
        if labels is None or isinstance(labels, tuple):
            raise InputError(f"the detector {name} must return one label image, not {type(labels).__name__}")
        return _validate_labels(result, labels, f"the output of {name} for frame {number}")


@dataclass(frozen=True)
class DetectorMasks:
    """A pretrained model's masks, with their classes."""

    detector: PretrainedDetector
    key_indices: Sequence[int]
    needs_frames = True

    @property
    def class_names(self) -> Sequence[str]:
        return self.detector.class_names

    def restrict(self, indices: Sequence[int]) -> DetectorMasks:
        return DetectorMasks(self.detector, indices)

    def detect(self, result: Result | Video, index: int, frame: np.ndarray | None) -> Detections:
        assert frame is not None
        return Detections(*self.detector(frame), is_binary=False)


def choose_key_indices(result: Result, every: int | None, first_index: int = 0) -> list[int]:
    """Return every `every`th frame from `first_index`, by default one a second, and the middle of any other shot."""
    frame_count = result.shape[0]
    every = every or min(max(round(1 / result.frame_interval), 1), MAX_DEFAULT_INTERVAL)
    indices = set(range(first_index, frame_count, every))
    starts = [first_index, *find_shot_cuts(result, first_index, frame_count)]
    for start, stop in zip(starts, [*starts[1:], frame_count], strict=True):
        if start + (first_index - start) % every >= stop:
            indices.add((start + stop) // 2)
    return sorted(indices)


def _validate_labels(result: Result | Video, labels: Any, description: str) -> Detections:
    labels = np.asarray(labels)
    if labels.ndim != 2 or labels.dtype.kind not in "buif":
        raise InputError(f"{description} must be a label image (y, x) of integers, not {labels.dtype} {labels.shape}")
    labels = crop_to_labels(result, labels, description)
    if labels.dtype.kind == "f" and not np.array_equal(labels, np.rint(labels)):
        raise InputError(f"{description} has fractional or NaN values; apply a threshold, or pass integer ids")
    if not 0 <= labels.min() <= labels.max() <= MAX_ID:
        raise InputError(f"{description} has ids from {labels.min()} to {labels.max()}, outside 0 to {MAX_ID}")
    is_binary = labels.dtype == bool or (labels.dtype == np.uint8 and not ((labels > 0) & (labels < 255)).any())
    return Detections(labels.astype(np.uint32, copy=False), is_binary=bool(is_binary))
