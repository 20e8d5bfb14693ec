"""SAM 2.1's masks for a box or for points on one frame."""

from functools import cached_property
from typing import Any

import numpy as np
lazy import torch

from streamseg.tracking.pretrained.checkpoints import ModelCheckpoint
from streamseg.tracking.pretrained.runtime import MASK_INPUT_SIZE, THREAD_LIMITER, get_model

BOX_MARGIN = 0.1  # of the box's size; mask pixels beyond it are discarded


class SamImage:
    """A uint8 RGB `frame` (y, x, 3), which is encoded at the first prompt.

    Coordinates are fractions of the frame's size. Mask logits are float32 squares that span the frame, and are positive
    inside. Each prompt is decoded alone, so that a mask does not depend on the number of prompts.
    """

    def __init__(self, checkpoint: ModelCheckpoint, device: str, frame: np.ndarray) -> None:
        self._checkpoint = checkpoint
        self._device = device
        self._frame = frame

    def segment_box(self, box: np.ndarray) -> np.ndarray:
        """Return the mask logits for `box`, which is x0, y0, x1, y1."""
        (logits,), _ = self._decode_prompt(False, input_boxes=(box * MASK_INPUT_SIZE).reshape(1, 1, 4))
        margin = BOX_MARGIN * (box[2:] - box[:2])
        left, top = np.floor((box[:2] - margin).clip(0) * len(logits)).astype(int)
        right, bottom = np.ceil((box[2:] + margin) * len(logits)).astype(int)
        clipped_logits = -np.abs(logits)
        clipped_logits[top:bottom, left:right] = logits[top:bottom, left:right]
        return clipped_logits

    def segment_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the logits (3, y, x) and predicted IoUs of masks with the first of `points` (n, 2) and no other."""
        labels = (np.arange(len(points)) == 0).astype(np.int64)
        positions = (points * MASK_INPUT_SIZE).astype(np.float32)
        return self._decode_prompt(
            True, input_points=positions.reshape(1, 1, -1, 2), input_labels=labels.reshape(1, 1, -1)
        )

    def _decode_prompt(self, multimask_output: bool, **prompt: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with THREAD_LIMITER.use_one_thread(), torch.inference_mode():
            _, model = get_model(self._checkpoint, "Sam2Model", self._device)
            tensors = {name: torch.tensor(values, device=self._device) for name, values in prompt.items()}
            outputs = model(image_embeddings=self._embeddings, multimask_output=multimask_output, **tensors)
            return outputs.pred_masks[0, 0].cpu().numpy(), outputs.iou_scores[0, 0].cpu().numpy()

    @cached_property
    def _embeddings(self) -> Any:
        processor, model = get_model(self._checkpoint, "Sam2Model", self._device)
        image = torch.tensor(np.ascontiguousarray(self._frame.transpose(2, 0, 1)))
        size = {"height": MASK_INPUT_SIZE, "width": MASK_INPUT_SIZE}
        inputs = processor(images=image, size=size, input_data_format="channels_first", return_tensors="pt")
        return model.get_image_embeddings(inputs["pixel_values"].to(self._device))
