"""The file names of the frames of an image sequence, and the frames that label images are named after."""

import re
from collections.abc import Sequence
from pathlib import Path

from streamseg.errors import InputError
from streamseg.locations import is_url
from streamseg.video.file_listing import get_file_name, get_stem
from streamseg.video.formats import IMAGE_SUFFIXES, get_suffix
from streamseg.video.sources.channel_selection import get_decoded_source
from streamseg.video.sources.concatenated import ConcatenatedSource
from streamseg.video.sources.image_sequence import ImageSequence
from streamseg.video.video import Video


def may_be_image_sequence(location: str | list[str] | None) -> bool:
    """Return whether an input may have a file for each frame. Unlike opening a video, this reads nothing."""
    if not isinstance(location, str):
        return location is not None and get_suffix(location[0]) in IMAGE_SUFFIXES
    suffix = get_suffix(location)
    if is_url(location) or not Path(location).exists():
        return suffix in ("", ".zip") or any(character in get_file_name(location) for character in "*?[")
    return suffix == ".zip" or (Path(location).is_dir() and suffix != ".zarr")


def list_frame_files(video: Video) -> list[str] | None:
    """Return the name of each frame's file, or None unless each frame has a file with a stem of its own."""
    match get_decoded_source(video.source):
        case ImageSequence(frame_locations=frame_locations):
            locations = [channels[0] for channels in frame_locations]
        case ConcatenatedSource(parts=parts) if all(len(part) == 1 for part in parts):  # a list of TIFF files
            locations = [getattr(part, "location", "") for part in parts]
        case _:
            return None
    names = list(map(get_file_name, locations))
    stems = {get_stem(name).casefold() for name in names}  # many file systems ignore case
    has_separator = any("/" in name or "\\" in name for name in names)  # a URL may encode one
    return names if len(stems - {""}) == len(names) and not has_separator else None


def match_frame_files(paths: Sequence[Path], frame_files: Sequence[str] | None, start: int = 0) -> dict[int, Path]:
    """Return `paths` by frame number if each is named after one of `frame_files`, and otherwise an empty dict.

    A name may continue after its last number, as in `img_1_mask.png` for `img_1.jpg`. Frames count from `start`.
    """
    numbers = {get_stem(name): number for number, name in enumerate(frame_files or (), start)}
    stems = (path.stem if path.stem in numbers else re.sub(r"(?<=\d)\D+$", "", path.stem) for path in paths)
    matches = {numbers[stem]: path for stem, path in zip(stems, paths, strict=True) if stem in numbers}
    if not matches or len(matches) == len(paths):
        return matches
    # Names that count from 0 may coincide with those of files that count from 1.
    numbered = parse_frame_numbers(paths)
    if 0 in numbered or matches.items() <= numbered.items():
        return {}
    unmatched = min(set(paths) - set(matches.values()))
    raise InputError(f"{unmatched} is named after no frame's file, unlike {min(matches.values()).name}: remove it")


def parse_frame_numbers(paths: Sequence[Path]) -> dict[int, Path]:
    """Return `paths` by frame number, which is the last number in each name."""
    paths_by_frame: dict[int, Path] = {}
    for path in paths:
        numbers = re.findall(r"\d+", path.stem)
        if not numbers:
            raise InputError(f"{path} has no frame number in its name")
        frame = int(numbers[-1])
        other = paths_by_frame.setdefault(frame, path)
        if other != path:
            raise InputError(f"{other} and {path.name} both label frame {frame}, the last number in each name")
    return paths_by_frame
