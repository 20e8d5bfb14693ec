"""The check that training of the hierarchical method fits in memory and on disk."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from streamseg.compute.resources import get_local_resources
from streamseg.errors import InputError
from streamseg.training.clips import Clip

# Upper estimates, in bytes. Those for a clip and a still include the clips that are generated from it.
_BASE_MEMORY = 800e6
_MEMORY_PER_CLIP = 20e6
_MEMORY_PER_STILL = 1e6
_BASE_DISK = 300e6
_DISK_PER_CLIP = 150e6
_DISK_PER_STILL = 3e6
_BYTES_PER_FRAME = 0.3e6  # on disk, and in memory while a worker has the frame's clip


def check_resources(clips: Sequence[Clip], worker_count: int, scratch_directory: Path) -> None:
    """Raise `InputError` if training on `clips` needs more memory, or space in `scratch_directory`, than there is."""
    still_count = sum(clip.is_still for clip in clips)
    video_count = len(clips) - still_count
    frame_counts = sorted(len(clip.labeled_range) for clip in clips)
    memory = _BASE_MEMORY + video_count * _MEMORY_PER_CLIP + still_count * _MEMORY_PER_STILL
    memory += sum(frame_counts[-worker_count:]) * _BYTES_PER_FRAME
    disk = _BASE_DISK + video_count * _DISK_PER_CLIP + still_count * _DISK_PER_STILL
    disk += sum(frame_counts) * _BYTES_PER_FRAME
    for resource, required, available in (
        ("memory", memory, get_local_resources()[1]),
        ("disk space beside the model file", disk, shutil.disk_usage(scratch_directory).free),
    ):
        if required > available:
            raise InputError(
                f"training on {sum(frame_counts)} frames needs about {required / 1e9:.1f} GB of {resource}, "
                f"and {available / 1e9:.1f} GB is available: use fewer or shorter clips"
            )
