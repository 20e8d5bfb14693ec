"""Smoothing and upsampling of consecutive frames, repeated only where the labels or the colors change."""

import cv2
import numpy as np

from streamseg.postprocessing.boundary_smoothing import (
    NO_ADJACENT_FRAMES,
    UPSAMPLED_TOLERANCE,
    WORKING_TOLERANCE,
    AdjacentFrames,
    BoundarySmoother,
    PlanarFrame,
)
from streamseg.postprocessing.labels import LabeledImage, ParentLabels
from streamseg.postprocessing.missing_labels import restore_missing_labels
from streamseg.postprocessing.small_components import remove_small_components
from streamseg.postprocessing.upsampling import interpolate_labels

# Above this factor, labels are not smoothed after upsampling: the window would cover about one source pixel.
_MAX_SMOOTHED_FACTOR = 2.5
_MAX_STATIC_DIFFERENCE = 8  # in each channel, from the reference frame
_NO_LABEL = np.iinfo(np.uint32).max


class LabelRefiner:
    """A writer of full-size labels to `output`, for the frame `reference` and then for each that follows it.

    Where a frame has the previous one's labels and the colors of `reference`, it keeps the previous one's result.
    """

    def __init__(self, reference: PlanarFrame, parents: ParentLabels, output: np.ndarray) -> None:
        self._reference = reference
        self._parents = parents
        self._output = output
        self._is_smoothed_twice = 1 < len(output) / len(reference.parents) < _MAX_SMOOTHED_FACTOR
        self._upsampled = np.empty_like(output) if self._is_smoothed_twice else output
        self._smoother = BoundarySmoother(WORKING_TOLERANCE)
        self._upsampled_smoother = BoundarySmoother(UPSAMPLED_TOLERANCE)
        self._is_invalidated = np.zeros(reference.parents.shape, bool)  # these pixels are never reused again
        self._previous_parents = np.full_like(reference.parents, _NO_LABEL)
        self._previous_labels = self._previous_parents

    def refine_frame(
        self, small: LabeledImage, planar: PlanarFrame, image: np.ndarray, adjacent: AdjacentFrames = NO_ADJACENT_FRAMES
    ) -> None:
        """Write the labels for the full-size RGB `image`. `planar` is that of `small`. Labels may be lost."""
        for channel, reference_channel in zip(planar.channels, self._reference.channels, strict=True):
            self._is_invalidated |= cv2.absdiff(channel, reference_channel) > _MAX_STATIC_DIFFERENCE
        small = LabeledImage(small.labels.copy(), small.image)
        is_changed = self._is_invalidated | (planar.parents != self._previous_parents)
        self._smoother.smooth_labels(small.labels, planar, _dilate_mask(is_changed), adjacent)
        remove_small_components(small, self._parents.objects)
        is_changed = self._is_invalidated | (small.labels != self._previous_labels)
        interpolate_labels(small, LabeledImage(self._upsampled, image), is_changed)
        self._previous_parents = planar.parents
        self._previous_labels = small.labels
        if self._is_smoothed_twice:
            self._output[:] = self._upsampled
            full_planar = PlanarFrame.from_image(LabeledImage(self._output, image), self._parents.parts)
            small_mask = _dilate_mask(is_changed).view(np.uint8)
            mask = cv2.resize(small_mask, self._output.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
            self._upsampled_smoother.smooth_labels(self._output, full_planar, mask.view(bool))

    def restore_labels(self, original: np.ndarray, is_required: np.ndarray) -> None:
        """Apply `restore_missing_labels` to the last frame, so that the next one does not keep the restored pixels."""
        self._is_invalidated.put(restore_missing_labels(original, self._output, is_required), True)


def _dilate_mask(mask: np.ndarray) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
