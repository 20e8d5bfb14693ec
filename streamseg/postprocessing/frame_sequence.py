"""The postprocessing steps applied to consecutive frames: from labeled superpixels to full-resolution labels."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import cv2
import numpy as np

from streamseg.chunking import REFERENCE_INTERVAL, Volume
from streamseg.features.downsampling import downsample_image
from streamseg.postprocessing.boundary_smoothing import NO_FRAME, AdjacentFrames, PlanarFrame
from streamseg.postprocessing.label_refiner import LabelRefiner
from streamseg.postprocessing.labels import LabeledImage, ParentLabels, Superpixels
from streamseg.postprocessing.temporal_filter import TEMPORAL_RADIUS, FrameLabels, filter_labels_temporally
from streamseg.postprocessing.upsampling import upsample_labels


class LabeledSuperpixels(NamedTuple):
    """The superpixels of one frame, with the label of each."""

    superpixels: Superpixels
    labels: np.ndarray  # uint32 (n_superpixels,)


class FilteredFrame(NamedTuple):
    """A frame after the temporal filter."""

    source: LabeledSuperpixels
    unfiltered: FrameLabels
    small: LabeledImage  # the filtered labels, at the working size
    planar: PlanarFrame  # of `small`
    image: np.ndarray  # at full resolution


def iter_upsampled_frames(
    frames: Iterable[LabeledSuperpixels], images: Iterable[np.ndarray], output: np.ndarray
) -> Iterator[tuple[LabeledSuperpixels, np.ndarray]]:
    """Yield each frame with its full-resolution RGB image, after writing its upsampled labels to `output`."""
    for frame, image in zip(frames, images, strict=True):
        labels = frame.labels.take(frame.superpixels.labels)
        upsample_labels(LabeledImage(labels, downsample_image(image, labels.shape)), LabeledImage(output, image))
        yield frame, image


def iter_filtered_frames(
    frames: Iterable[LabeledSuperpixels], images: Iterable[np.ndarray], parents: ParentLabels, halo: int
) -> Iterator[FilteredFrame]:
    """Apply the temporal filter, and yield a frame for each of the full-resolution RGB `images`.

    `frames` starts `halo` frames before `images`, and may end after it. Those frames are only filter input.
    """

    def add_frame_labels(frame: LabeledSuperpixels) -> tuple[LabeledSuperpixels, FrameLabels]:
        return frame, FrameLabels.from_superpixels(frame.superpixels, frame.labels, parents.parts[frame.labels])

    windows = islice(_iter_windows(map(add_frame_labels, frames)), halo, None)
    for image, ((frame, unfiltered), *sides) in zip(images, windows, strict=False):
        previous_frames, next_frames = ([labels for _, labels in side] for side in sides)
        small_image = downsample_image(image, unfiltered.superpixels.shape)
        labels, parent_image = filter_labels_temporally(unfiltered, small_image, previous_frames, next_frames)
        small = LabeledImage(labels, small_image)
        yield FilteredFrame(frame, unfiltered, small, PlanarFrame(parent_image, *cv2.split(small_image)), image)


def iter_refined_frames(
    frames: Iterator[FilteredFrame], first_index: int, volume: Volume, parents: ParentLabels, output: np.ndarray
) -> Iterator[tuple[LabeledSuperpixels, np.ndarray]]:
    """Yield the frames of `volume` as `iter_upsampled_frames` does, with smoothed boundaries.

    `frames` starts at `first_index`. It must reach one frame before the volume's reference frame, and one frame after
    the volume, where the video has them. The caller must not modify `output`.
    """
    refined_range = volume.extend_to_reference_frame()
    previous = NO_FRAME
    previous_labels = np.empty(0, np.uint32)
    current = next(frames)
    for index, following in enumerate(chain(frames, [None]), first_index):
        if refined_range.start <= index < refined_range.stop:
            if index % REFERENCE_INTERVAL == 0:
                refiner = LabelRefiner(current.planar, parents, output)
            unfiltered = current.unfiltered
            next_planar = following.planar if following else NO_FRAME
            adjacent = AdjacentFrames(previous, next_planar, unfiltered.superpixels, unfiltered.get_velocities())
            refiner.refine_frame(current.small, current.planar, current.image, adjacent)
            is_new = np.zeros(len(parents.objects), bool)
            is_new[current.source.labels] = True
            is_new[previous_labels] = False
            if is_new.any():
                refiner.restore_labels(unfiltered.make_label_image(), is_new)
            if index >= volume.start:
                yield current.source, current.image
        previous, previous_labels = current.planar, current.source.labels
        current = following or current


def _iter_windows[Item](items: Iterator[Item]) -> Iterator[tuple[Item, list[Item], list[Item]]]:
    """Yield each item with up to TEMPORAL_RADIUS previous items and as many next ones, both nearest first."""
    previous_items = deque[Item](maxlen=TEMPORAL_RADIUS)
    next_items = deque(islice(items, TEMPORAL_RADIUS))
    while next_items:
        next_items.extend(islice(items, 1))
        item = next_items.popleft()
        yield item, list(previous_items), list(next_items)
        previous_items.appendleft(item)
