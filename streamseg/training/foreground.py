"""Object ids for a clip whose labels only tell foreground from background."""

from dataclasses import replace

import cv2
import numpy as np

from streamseg.evaluation.ground_truth import UNLABELED, open_ground_truth
from streamseg.tracking.blob_linking import BlobLinker, link_blobs, relabel_blobs
from streamseg.tracking.mask_features import compute_key_frame_features
from streamseg.training.clips import Clip


def link_foreground(clip: Clip) -> Clip:
    """Return `clip` as a clip of kind `objects`, by linking the connected components of its masks through time.

    Components that the linker takes for noise become unlabeled. A clip of another kind is returned unchanged.
    """
    if clip.kind != "foreground":
        return clip
    size = clip.video.shape[1:]
    frames = clip.truth.frames

    def read_blobs(frame: int) -> tuple[np.ndarray, np.ndarray]:
        labels = clip.read_labels(frame, size)
        return labels, cv2.connectedComponents((labels > 0).view(np.uint8))[1].view(np.uint32)

    if clip.is_still:
        labels, blobs = read_blobs(0)
        return replace(clip, truth=open_ground_truth([np.where(blobs, blobs, labels)]), kind="objects")
    images = enumerate(clip.video.read(frames[0], frames[-1] + 1), frames[0])
    features = (
        compute_key_frame_features(None, frame, image, read_blobs(frame)[1], follows_cut=False)
        for frame, image in images
        if frame in frames
    )
    links = dict(zip(frames, link_blobs(features, BlobLinker(size)), strict=True))

    def read_ids(frame: int) -> list[np.ndarray | None]:
        labels, blobs = read_blobs(frame)
        ids = relabel_blobs(blobs, links[frame]).astype(np.int32)
        return [np.where((ids == 0) & (labels != 0), UNLABELED, ids)]

    return replace(clip, truth=replace(clip.truth, read=read_ids), kind="objects")
