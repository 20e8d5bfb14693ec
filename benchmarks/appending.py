"""Compare the scores of one run on each clip with those of its first half and an appended second half.

usage: appending.py CLIP...

Each CLIP is a directory as for `streamseg train`. Fail if a mean score is more than 0.02 lower after appending.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from quality import count_overlaps, score_hierarchy

import streamseg
from streamseg.training.clips import find_clips

MAX_LOSS = 0.02


def compute_score_changes(clip):
    """Return the scores after appending minus those of one run."""
    middle = clip.video.n_frames // 2
    with TemporaryDirectory() as directory:
        streamseg.segment(clip.video, directory, frames=(0, middle))
        appended = streamseg.segment(clip.video, directory, frames=(middle, None), append=True)
        actual, expected = (
            pd.Series(score_hierarchy(result, count_overlaps(result.cut(level=0), clip), clip))
            for result in (appended, streamseg.segment(clip.video))
        )
    return actual - expected


def main(directories):
    clips = [clip for directory in directories for clip in find_clips(Path(directory))]
    table = pd.DataFrame({clip.name: compute_score_changes(clip) for clip in clips}).T
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string())
    return 0 if table.loc["mean"].min() >= -MAX_LOSS else f"A mean score fell by more than {MAX_LOSS}."


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if len(sys.argv) > 1 else __doc__)
