"""Key-frame masks from a pretrained object detection or instance segmentation model."""

import difflib
import inspect
import os
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import cv2
import numpy as np
lazy import torch
lazy from transformers.models.auto import modeling_auto

from streamseg.errors import InputError, OptionError
from streamseg.tracking.pretrained.checkpoints import (
    format_cause,
    normalize_model_name,
    read_config,
    resolve_checkpoint,
)
from streamseg.tracking.pretrained.runtime import MASK_MODEL, THREAD_LIMITER, check_extra_installed, get_model
from streamseg.tracking.pretrained.sam import SamImage

DEFAULT_MODEL = "facebook/detr-resnet-50"

# The smallest size that DETR was trained on, at about a third of the cost of its preset.
DEFAULT_INPUT_SIZE = {"shortest_edge": 480, "longest_edge": 1024}

# A softmax head with a background class scores much higher than a sigmoid head or a mask model does.
MIN_OBJECTNESS = 0.8
MIN_SCORE = 0.5
MAX_MASK_IOU = 0.7  # above it, two masks are duplicates
MAX_CONTAINED_FRACTION = 0.8  # above it, a mask is part of another
MIN_VISIBLE_FRACTION = 0.25  # below it, a mask is the remainder of a group whose members have their own masks

# The default model's configuration names these classes, but COCO has no annotations for them.
_UNTRAINED_CLASS_INDICES = frozenset({0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83})
# These segmentation models need a text or a video input.
_UNSUPPORTED_MODEL_TYPES = ("oneformer", "videomt")


class InstanceMasks(NamedTuple):
    """The objects in one frame."""

    labels: np.ndarray  # uint32 (y, x): 0 for the background, and each of 1..n
    class_indices: np.ndarray  # int32 (n,): element i is the index in `class_names` of label i + 1


class _Candidates(NamedTuple):
    """Masks that may overlap, in order of decreasing score."""

    mask_logits: list[np.ndarray]  # float32, all of one shape that spans the frame; positive inside
    class_indices: list[int]


class PretrainedDetector:
    """A picklable function from a frame to its objects. The weights are loaded once in each process.

    Parameters
    ----------
    model
        "objects" for the default, the name of a detection or segmentation model on Hugging Face, or a directory.
        A named model is downloaded on first use. SAM 2.1 tiny converts a detection model's boxes to masks.
    classes
        The class names to keep, in any case and spacing; all by default.
    device
        A torch device, such as "cuda".

    Attributes
    ----------
    class_names : tuple of str
        The model's names, by class index.
    fingerprint : dict
        JSON values that identify the weights and the options that affect the output.
    """

    def __init__(
        self, model: str | os.PathLike[str] = "objects", classes: Iterable[str] | None = None, device: str = "cpu"
    ) -> None:
        check_extra_installed("A pretrained `detector`")
        _check_device(device)
        is_default = model == "objects"
        name = DEFAULT_MODEL if is_default else normalize_model_name(model)
        config = read_config(name)
        self._architecture, predicts_masks = _get_architecture(name, config)
        self.class_names = _get_class_names(config)
        excluded_indices = _UNTRAINED_CLASS_INDICES if name == DEFAULT_MODEL else frozenset()
        self._class_indices = _match_classes(classes, self.class_names, excluded_indices)
        self._device = str(device)
        self._input_size = DEFAULT_INPUT_SIZE if is_default else None
        self._checkpoint = resolve_checkpoint(name)
        self._mask_checkpoint = None if predicts_masks else resolve_checkpoint(MASK_MODEL)
        self.fingerprint = {
            "model": name,
            "revision": self._checkpoint.revision,
            "mask_revision": self._mask_checkpoint.revision if self._mask_checkpoint else None,
            "input_size": self._input_size,
            "classes": None if classes is None else [self.class_names[index] for index in self._class_indices],
            "device": self._device,
        }

    def __call__(self, frame: np.ndarray) -> InstanceMasks:
        """Detect the objects in the uint8 RGB `frame` (y, x, 3). Thread-safe."""
        with THREAD_LIMITER.use_one_thread(), torch.inference_mode():
            image = torch.tensor(np.ascontiguousarray(frame.transpose(2, 0, 1)))
            processor, model = get_model(self._checkpoint, self._architecture, self._device)
            options = {"size": self._input_size} if self._input_size else {}
            inputs = processor(images=image, input_data_format="channels_first", return_tensors="pt", **options)
            outputs = model(**inputs.to(self._device))
            if self._mask_checkpoint is None:
                candidates = self._decode_masks(processor, outputs, frame.shape[:2])
            else:
                boxes, class_indices = self._decode_boxes(processor, outputs, model.config.num_labels)
                sam_image = SamImage(self._mask_checkpoint, self._device, frame)
                candidates = _Candidates([sam_image.segment_box(box) for box in boxes], class_indices)
        return _rasterize_masks(_suppress_duplicates(candidates), frame.shape[:2])

    def _decode_boxes(self, processor: Any, outputs: Any, class_count: int) -> tuple[np.ndarray, list[int]]:
        """Decode `outputs` to normalized boxes (n, 4) as x0, y0, x1, y1, and their classes, by decreasing score."""
        detections = processor.post_process_object_detection(outputs, threshold=-1.0)[0]
        if outputs.logits.shape[-1] > class_count:
            # An object of an unknown class has its probability spread over several, so threshold their sum.
            is_confident = 1 - outputs.logits[0].softmax(-1)[:, -1] >= MIN_OBJECTNESS
        else:
            is_confident = detections["scores"] >= MIN_SCORE
        class_indices = detections["labels"].cpu().numpy()
        indices = np.flatnonzero(is_confident.cpu().numpy() & np.isin(class_indices, self._class_indices))
        indices = indices[np.argsort(-detections["scores"].cpu().numpy()[indices], kind="stable")]
        return detections["boxes"].cpu().numpy()[indices].clip(0, 1), class_indices[indices].tolist()

    def _decode_masks(self, processor: Any, outputs: Any, shape: tuple[int, ...]) -> _Candidates:
        """Return a segmentation model's masks at the frame's `shape`."""
        post_process = processor.post_process_instance_segmentation
        # In a label image, duplicate masks have already overwritten each other, so prefer separate maps.
        has_binary_maps = "return_binary_maps" in inspect.signature(post_process).parameters
        options = {"return_binary_maps": True} if has_binary_maps else {}
        instances = post_process(outputs, threshold=MIN_SCORE, target_sizes=[shape], **options)[0]
        segmentation = instances["segmentation"].cpu().numpy()
        candidates = _Candidates([], [])
        for index, segment in sorted(enumerate(instances["segments_info"]), key=lambda pair: -pair[1]["score"]):
            if segment["label_id"] in self._class_indices:
                mask = segmentation[index] if has_binary_maps else segmentation == segment["id"]
                candidates.mask_logits.append(mask.astype(np.float32) - 0.5)
                candidates.class_indices.append(segment["label_id"])
        return candidates


def _check_device(device: str) -> None:
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = format_cause(error).split(". ")[0].rstrip(".")
        raise OptionError(f"`device={device}` is not available: {cause}. Use `device=cpu`.") from error


def _get_architecture(name: str, config: dict[str, Any]) -> tuple[str, bool]:
    """Return the transformers class name in the model's `config`, and whether it predicts masks."""
    architecture = (config.get("architectures") or ["model of unknown architecture"])[0]
    if architecture in modeling_auto.MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES.values():
        return architecture, False
    mask_architectures = (
        *modeling_auto.MODEL_FOR_INSTANCE_SEGMENTATION_MAPPING_NAMES.values(),
        *modeling_auto.MODEL_FOR_UNIVERSAL_SEGMENTATION_MAPPING_NAMES.values(),
    )
    if architecture in mask_architectures and config.get("model_type") not in _UNSUPPORTED_MODEL_TYPES:
        return architecture, True
    raise InputError(
        f"Model {name} is a {architecture}. Use an object detection or instance segmentation model "
        "that is built into transformers and takes only an image."
    )


def _get_class_names(config: dict[str, Any]) -> tuple[str, ...]:
    names = {int(index): name for index, name in (config.get("id2label") or {}).items()}
    # transformers omits its default of two unnamed classes from the file.
    class_count = max(names) + 1 if names else config.get("num_labels", 2)
    return tuple(names.get(index, f"LABEL_{index}") for index in range(class_count))


def _normalize_class_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", str(name).casefold())


def _match_classes(
    classes: Iterable[str] | None, class_names: tuple[str, ...], excluded_indices: frozenset[int]
) -> list[int]:
    """Return the sorted indices in `class_names` of `classes`, or of every class for None."""
    keys = {index: _normalize_class_name(name) for index, name in enumerate(class_names)}
    keys = {index: key for index, key in keys.items() if index not in excluded_indices}
    if classes is None:
        return list(keys)
    names_by_key = {key: class_names[index] for index, key in keys.items()}
    selected_keys = set()
    for name in [classes] if isinstance(classes, str) else classes:
        key = _normalize_class_name(name)
        if key not in names_by_key:
            matches = difflib.get_close_matches(key, names_by_key)
            heading = "Closest matches" if matches else "Its classes"
            suggestions = ", ".join(names_by_key[match] for match in matches or sorted(names_by_key))
            raise OptionError(f"The model has no class {name!r}, given in `classes`. {heading}: {suggestions}.")
        selected_keys.add(key)
    if not selected_keys:
        raise OptionError("`classes` is empty. Name at least one class, or omit it to keep all.")
    return [index for index, key in keys.items() if key in selected_keys]


def _suppress_duplicates(candidates: _Candidates) -> _Candidates:
    """Remove `candidates` that are empty, match or lie in a higher-scoring one, or contain one of their class."""
    masks = [logits > 0 for logits in candidates.mask_logits]
    areas = [np.count_nonzero(mask) for mask in masks]

    def is_duplicate(index: int, kept_index: int) -> bool:
        intersection = np.count_nonzero(masks[index] & masks[kept_index])
        union = areas[index] + areas[kept_index] - intersection
        is_same_class = candidates.class_indices[index] == candidates.class_indices[kept_index]
        part_area = min(areas[index], areas[kept_index]) if is_same_class else areas[index]
        return bool(intersection > MAX_MASK_IOU * union or intersection > MAX_CONTAINED_FRACTION * part_area)

    kept_indices: list[int] = []
    for index, area in enumerate(areas):
        if area and not any(is_duplicate(index, kept_index) for kept_index in kept_indices):
            kept_indices.append(index)
    return _Candidates(
        [candidates.mask_logits[index] for index in kept_indices],
        [candidates.class_indices[index] for index in kept_indices],
    )


def _rasterize_masks(candidates: _Candidates, shape: tuple[int, ...]) -> InstanceMasks:
    """Resize masks to `shape` (y, x) and combine them. An intersection belongs to the smaller mask."""
    labels = np.zeros(shape, np.uint32)
    class_indices: list[int] = []
    areas = [np.count_nonzero(logits > 0) for logits in candidates.mask_logits]
    for index in np.argsort(areas, kind="stable"):
        mask = cv2.resize(candidates.mask_logits[index], shape[::-1], interpolation=cv2.INTER_LINEAR) > 0
        visible_mask = mask & (labels == 0)
        if np.count_nonzero(visible_mask) > MIN_VISIBLE_FRACTION * np.count_nonzero(mask):
            class_indices.append(candidates.class_indices[index])
            labels[visible_mask] = len(class_indices)
    return InstanceMasks(labels, np.array(class_indices, np.int32))
