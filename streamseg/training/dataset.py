"""The hierarchical method's training set: labeled, augmented and synthetic clips, with their folds and weights."""

from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamseg.compute.executors import Workers
from streamseg.evaluation.ground_truth import open_ground_truth
from streamseg.training import synthetic_clips
from streamseg.training.augmentations import narrow_labels, pause_clip, speed_up_clip, zoom_clip
from streamseg.training.clips import Clip
from streamseg.training.foreground import link_foreground
from streamseg.training.sprites import SourceFrames
from streamseg.training.temporary_array import TemporaryArray
from streamseg.video import open_video


class RoundGroup(IntEnum):
    """A range of consecutive rounds."""

    FINE = 0  # up to the finest level
    MIDDLE = 1  # the other rounds with a `max_duration`
    LATE = 2


FOLD_COUNT = 3
STILLS_PER_CLIP = 20  # for the number of synthetic clips, this many stills count as one clip
STILL_WEIGHT = 0.15
SYNTHETIC_WEIGHT = 0.25
FINE_STILL_INTERVAL = 7  # the stride of the stills that are also used up to the finest level
AUGMENTATIONS = (  # each with the first group that uses its clips
    (speed_up_clip, RoundGroup.FINE),
    (zoom_clip, RoundGroup.FINE),
    (partial(zoom_clip, frame_step=4), RoundGroup.MIDDLE),
    (pause_clip, RoundGroup.MIDDLE),
)
# Each generator, with its number of clips per labeled clip, and the stride of those used up to the finest level.
# Without a stride, its clips are used only in the late rounds.
GENERATORS = (
    (synthetic_clips.make_dense_clip, 1.2, 7),
    (synthetic_clips.make_composite_clip, 1.6, 7),
    (synthetic_clips.make_traffic_clip, 0.9, 5),
    (synthetic_clips.make_arena_clip, 1.0, 1),
    (synthetic_clips.make_cell_clip, 0.9, 5),
    (synthetic_clips.make_rest_clip, 1.4, None),
    (synthetic_clips.make_fence_clip, 0.6, None),
    (synthetic_clips.make_tray_clip, 0.6, None),
)


class SampleConfig(NamedTuple):
    """How a training clip is used."""

    fold: int  # the same for a labeled clip and every clip derived from it
    weight: float
    first_group: RoundGroup  # the first in which its edges are sampled
    calibrates_thresholds: bool = False


class ClipSource(NamedTuple):
    """A training clip, which is made on demand."""

    make_clip: Callable[[], Clip]
    config: SampleConfig


def list_sources(clips: Sequence[Clip], workers: Workers, directory: Path) -> list[ClipSource]:
    """List `clips`, their augmentations and the synthetic clips generated from them. Frames go to `directory`."""
    clips = list(workers.map(link_foreground, clips))
    folds = assign_folds(clips)
    frames = list(workers.map(lambda clip: SourceFrames.from_clip(clip).store(directory), clips))
    videos = [(clip, fold) for clip, fold in zip(clips, folds, strict=True) if not clip.is_still]
    sources = [
        ClipSource(partial(_get_clip, clip), SampleConfig(fold, 1, RoundGroup.FINE, calibrates_thresholds=True))
        for clip, fold in videos
    ]
    for augment, group in AUGMENTATIONS:
        for clip, (_, fold) in zip(workers.map(augment, [clip for clip, _ in videos]), videos, strict=True):
            if clip:
                config = SampleConfig(fold, 1, group, calibrates_thresholds=group == RoundGroup.FINE)
                sources.append(ClipSource(store_clip(clip, directory), config))

    def store_fine_source(source: ClipSource) -> ClipSource:
        # A clip of the fine group is read three times: for round 0, for its excerpt, and whole.
        is_fine = source.config.first_group == RoundGroup.FINE
        return source._replace(make_clip=store_clip(source.make_clip(), directory)) if is_fine else source

    return [*sources, *workers.map(store_fine_source, _iter_synthetic_sources(clips, folds, frames))]


def _iter_synthetic_sources(
    clips: Sequence[Clip], folds: Sequence[int], frames: Sequence[SourceFrames]
) -> Iterator[ClipSource]:
    still_indices = [index for index, clip in enumerate(clips) if clip.is_still]
    video_count = len(clips) - len(still_indices)
    for seed, index in enumerate(still_indices):
        group = RoundGroup.MIDDLE if seed % FINE_STILL_INTERVAL else RoundGroup.FINE
        config = SampleConfig(folds[index], STILL_WEIGHT, group, calibrates_thresholds=not video_count)
        yield ClipSource(partial(synthetic_clips.animate_still, frames[index], seed), config)

    fold_frames = [[each for each, fold in zip(frames, folds, strict=True) if fold == i] for i in range(FOLD_COUNT)]
    clip_count = video_count + len(still_indices) / STILLS_PER_CLIP
    for number, (generate, ratio, fine_interval) in enumerate(GENERATORS, 1):
        # Every fold gets a clip, so that no cross-fitted classifier has an empty training set.
        for index in range(max(FOLD_COUNT, round(ratio * clip_count))):
            fold = index % FOLD_COUNT
            group = (
                RoundGroup.LATE
                if fine_interval is None
                else RoundGroup.MIDDLE
                if index % fine_interval
                else RoundGroup.FINE
            )
            make_clip = partial(generate, fold_frames[fold] or frames, (number << 20) + index)
            yield ClipSource(make_clip, SampleConfig(fold, SYNTHETIC_WEIGHT, group))


def store_clip(clip: Clip, directory: Path) -> Callable[[], Clip]:
    """Write the frames and labels of `clip` to files in `directory`, and return a function that reads the clip."""
    video = TemporaryArray(list(clip.video.read()), directory)
    labels = np.array([clip.read_labels(frame, clip.video.shape[1:]) for frame in range(len(video))])
    truth = open_ground_truth(TemporaryArray(narrow_labels(labels), directory))
    name, kind = clip.name, clip.kind  # the function must not reference `clip`, which has its frames in memory
    return lambda: Clip(name, open_video(video[:]), truth, kind)


def assign_folds(clips: Sequence[Clip]) -> list[int]:
    """Return each clip's fold. A directory of stills is split into ranges, since similar names may share a scene."""
    folds: list[int] = []
    video_count = 0
    for directory, group in groupby(clips, lambda clip: clip.name.rpartition("/")[0]):
        count = len(list(group))
        if directory:
            folds += [index * FOLD_COUNT // count for index in range(count)]
        else:
            folds += [(video_count + index) % FOLD_COUNT for index in range(count)]
            video_count += count
    return folds


def _get_clip(clip: Clip) -> Clip:
    return clip
