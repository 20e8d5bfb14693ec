"""Convert a point or a box to a mask on one frame, using SAM."""

from collections.abc import Sequence

import cv2
import numpy as np

from streamseg.tracking.clicks import Box, Point, PromptFrame, extract_component
from streamseg.tracking.pretrained.checkpoints import resolve_checkpoint
from streamseg.tracking.pretrained.runtime import MASK_MODEL, check_extra_installed
from streamseg.tracking.pretrained.sam import SamImage
lazy from streamseg import Result

MIN_AGREEMENT_IOU = 0.7  # with the hierarchy's object, for a mask to be chosen over the largest
MIN_COMPONENT_FRACTION = 0.01  # of a mask, for an island or a hole; an uncertain mask has many smaller ones
MAX_DOMAIN_FRACTION = 0.7  # for the part that one point adds or removes


class SamPromptFrame(PromptFrame):
    """A frame whose masks come from SAM, or from the hierarchy where none of SAM's agrees with the prompt."""

    def __init__(self, result: Result, index: int, image: np.ndarray) -> None:
        super().__init__(result, index)
        check_extra_installed('A prompt with "sam"')
        self._image = SamImage(resolve_checkpoint(MASK_MODEL), "cpu", image)
        self._size = image.shape[1::-1]

    def find_object(self, point: Point, excluded: Sequence[Point]) -> np.ndarray:
        # SAM often ranks a part above the whole object, and its largest mask may be a group of objects.
        region_mask = super().find_object(point, excluded)
        masks = self._list_candidates(point, excluded)
        ious = [(mask & region_mask).sum() / (mask | region_mask).sum() for mask in masks]
        if max(ious, default=0) >= MIN_AGREEMENT_IOU:
            return masks[np.argmax(ious)]
        return max(masks, key=np.count_nonzero, default=region_mask)

    def find_mask_in_box(self, box: Box) -> np.ndarray:
        corners = np.array([box.x, box.y, box.x + box.width, box.y + box.height], np.float32)
        mask = self._upsample_logits(self._image.segment_box(corners / np.tile(np.array(self._size, np.float32), 2)))
        mask &= box.to_mask(mask.shape)
        return mask if mask.any() else super().find_mask_in_box(box)

    def find_part(self, point: Point, domain: np.ndarray, object_area: int, excluded: Sequence[Point]) -> np.ndarray:
        for mask in self._list_candidates(point, excluded):
            part = extract_component(mask & domain, point)
            if 0 < part.sum() <= MAX_DOMAIN_FRACTION * domain.sum():
                return part
        return super().find_part(point, domain, object_area, excluded)

    def _list_candidates(self, point: Point, excluded: Sequence[Point]) -> list[np.ndarray]:
        """List SAM's masks that have `point` and none of `excluded`, by decreasing predicted IoU."""
        all_logits, scores = self._image.segment_points((np.array([point, *excluded]) + 0.5) / self._size)
        masks = map(self._upsample_logits, all_logits[np.argsort(-scores)])
        return [mask for mask in masks if mask[point.y, point.x] and not any(mask[y, x] for x, y in excluded)]

    def _upsample_logits(self, logits: np.ndarray) -> np.ndarray:
        mask = cv2.resize(logits, self._size, interpolation=cv2.INTER_LINEAR) > 0
        min_area = MIN_COMPONENT_FRACTION * np.count_nonzero(mask)
        return ~_remove_small_components(~_remove_small_components(mask, min_area), min_area)


def _remove_small_components(mask: np.ndarray, min_area: float) -> np.ndarray:
    _, components, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=4)
    return mask & (stats[:, cv2.CC_STAT_AREA] >= min_area).take(np.asarray(components, np.int32))
