"""Score the default method on labeled clips that are re-encoded with duplicate frames or with a pillarbox.

usage: reencoding.py CLIP...

Each CLIP is a directory as for `streamseg train`.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from quality import score_clip

from streamseg.evaluation.ground_truth import UNLABELED, open_ground_truth
from streamseg.features.downsampling import downsample_image
from streamseg.training.clips import Clip, find_clips
from streamseg.video import open_video, write_video

MAX_FRAME_COUNT = 48


def duplicate_frames(factor, frames, fill_value):
    """Raise the frame rate by `factor`."""
    return frames[(np.arange(factor * len(frames)) / factor).astype(int)]


def add_pillarbox(frames, fill_value):
    """Add bars as wide as those beside portrait footage in a 16:9 frame."""
    bar_width = round(1.08 * frames.shape[2])
    padding = [(0, 0), (0, 0), (bar_width, bar_width), (0, 0)]
    return np.pad(frames, padding[: frames.ndim], constant_values=fill_value)


# Each takes images or labels (t, y, x, ...), and the value of added pixels.
TRANSFORMS: dict[str, Callable] = {
    "unchanged": partial(duplicate_frames, 1),
    "24 to 30": partial(duplicate_frames, 1.25),
    "doubled": partial(duplicate_frames, 2),
    "tripled": partial(duplicate_frames, 3),
    "pillarbox": add_pillarbox,
}


def reencode_clip(clip, transform, path):
    size = clip.working_size
    frames = np.array([downsample_image(frame, size) for frame in clip.video.read(0, MAX_FRAME_COUNT)])
    truth = np.array([clip.read_labels(frame_index, size) for frame_index in range(len(frames))])
    write_video(path, transform(frames, 0))
    return Clip(clip.name, open_video(path), open_ground_truth(transform(truth, UNLABELED)), clip.kind)


def main(directories):
    clips = [clip for directory in directories for clip in find_clips(Path(directory))]
    means = {}
    with TemporaryDirectory() as output_directory:
        for name, transform in TRANSFORMS.items():
            copies = (
                reencode_clip(clip, transform, Path(output_directory, f"{name}-{clip.name}.mp4")) for clip in clips
            )
            table = pd.DataFrame([score_clip(copy, scale=1) for copy in copies])
            means[name] = table.mean().loc["iou20":"default_iou"]
    print(pd.DataFrame(means).T.round(3).to_string())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if len(sys.argv) > 1 else __doc__)
