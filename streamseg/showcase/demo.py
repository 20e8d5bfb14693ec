"""An end-to-end run of streamseg on a generated clip."""

import os
from itertools import chain, count
from pathlib import Path

from streamseg.api.segment import segment
from streamseg.api.track import track
from streamseg.errors import OptionError
from streamseg.exports.render import render
from streamseg.settings import Progress
from streamseg.showcase.clip import DEMO_PROMPTS, demo_frames
from streamseg.video import write_video

CLUSTER_COUNT = 4  # three fish and the background


def demo(directory: str | os.PathLike | None = None, *, progress: Progress = False) -> list[Path]:
    """Generate a short clip, segment it with and without `n_clusters`, track its fish, and render all three.

    Parameters
    ----------
    directory : path, optional
        It must be new or empty. By default the first unused of streamseg-demo, streamseg-demo-2, and so on.
    progress : bool or callable

    Returns
    -------
    list of Path
        The clip, then each result and its rendering.
    """
    if directory is None:
        names = chain(["streamseg-demo"], (f"streamseg-demo-{number}" for number in count(2)))
        directory = next(filter(_is_unused, map(Path, names)))
    directory = Path(directory)
    if not _is_unused(directory):
        raise OptionError(f"{directory} is in use; give the demo a new or empty directory")
    directory.mkdir(parents=True, exist_ok=True)
    clip = directory / "clip.mp4"
    write_video(clip, demo_frames())
    paths = [clip]
    for name, n_clusters in (("regions", None), ("clusters", CLUSTER_COUNT)):
        store = directory / f"{name}.zarr"
        overlay = directory / f"{name}.mp4"
        render(segment(clip, store, n_clusters=n_clusters, progress=progress), overlay, progress=progress)
        paths += [store, overlay]
    store = directory / "objects.zarr"
    overlay = directory / "objects.mp4"
    objects = track(paths[1], store, prompts=list(DEMO_PROMPTS), progress=progress)
    render(objects, overlay, show_ids=True, progress=progress)
    return [*paths, store, overlay]


def _is_unused(directory: Path) -> bool:
    return not directory.exists() or (directory.is_dir() and not any(directory.iterdir()))
