"""The public function `train`: a model file from a directory of labeled clips."""

import os
from pathlib import Path

from streamseg.compute.executors import start_workers
from streamseg.errors import OptionError
from streamseg.settings import Progress
from streamseg.store.outputs import stage_file
from streamseg.training.clips import find_clips
from streamseg.training.hierarchical import train_hierarchical
from streamseg.training.learnt import train_learnt


def train(
    clips: str | os.PathLike,
    model: str | os.PathLike,
    *,
    method: str = "hierarchical",
    search_features: bool = False,
    overwrite: bool = False,
    progress: Progress = False,
) -> None:
    """Train a model for `segment`'s `model` option. See docs/training.md.

    Parameters
    ----------
    clips : path
        A directory of clips, each with `video.mp4` and `labels/*.png`.
    model : path
        The file to write.
    method : {"hierarchical", "learnt"}
    search_features : bool
        For "learnt", try every subset of the features, which is slow.
    overwrite, progress
        As for `segment`.
    """
    if method not in ("hierarchical", "learnt"):
        raise OptionError(f"`method` must be hierarchical or learnt, not {method!r}")
    if search_features and method != "learnt":
        raise OptionError("`search_features` needs `method='learnt'`")
    with stage_file(model, overwrite) as path:
        labeled = find_clips(Path(clips))
        # On threads even if a dask Client is open: the tasks share objects in memory, and files on the local disk.
        with start_workers() as workers:
            if method == "learnt":
                train_learnt(labeled, workers, progress, search_features).save(path)
            else:
                train_hierarchical(labeled, workers, path.parent, progress).save(path)
