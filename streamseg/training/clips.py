"""A directory of labeled clips and still images."""

import csv
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import cv2
import numpy as np

from streamseg.errors import InputError
from streamseg.evaluation.ground_truth import UNLABELED, GroundTruth, open_ground_truth, open_label_image
from streamseg.settings import Settings
from streamseg.video import Video, open_video
from streamseg.video.frame_names import list_frame_files

# What the ids mean. In the first two kinds, 0 is a background that may contain many objects.
# objects: each other id is one object. foreground: any other id marks objects, without telling them apart.
# dense: each id is one object. classes: each id is a class, which may have several objects.
type LabelKind = Literal["objects", "foreground", "dense", "classes"]
_LABEL_KINDS = get_args(LabelKind.__value__)
DENSE_KINDS = ("dense", "classes")
_LAYOUT_HINT = "a clip has video.mp4 and labels/00000.png onwards, and a still is NAME.jpg with NAME.png"
_STILL_SUFFIXES = (".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp")


@dataclass(frozen=True)
class Clip:
    """A video with ground truth. A still image is a clip of one frame, named DIRECTORY/FILE."""

    name: str
    video: Video
    truth: GroundTruth
    kind: LabelKind

    @property
    def is_dense(self) -> bool:
        """Whether id 0 is a label like any other, and not a background."""
        return self.kind in DENSE_KINDS

    @property
    def is_still(self) -> bool:
        return self.video.n_frames == 1

    @property
    def labeled_range(self) -> range:
        """The frames from the first labeled one to the last."""
        return range(self.truth.frames[0], self.truth.frames[-1] + 1)

    @property
    def working_size(self) -> tuple[int, int]:
        return Settings().get_working_size(self.video.height, self.video.width)

    def read_labels(self, frame: int, size: tuple[int, int]) -> np.ndarray:
        """Read the first annotator's int32 ids for `frame`, resized to `size`. Unlabeled pixels are -1."""
        maps = [ids for ids in self.truth.read(frame) if ids is not None] if frame in self.truth.frames else []
        if not maps:
            return np.full(size, UNLABELED, np.int32)
        if maps[0].shape != self.video.shape[1:]:
            raise InputError(
                f"{self.name}: frame {frame} is {self.video.shape[1:]}, but its labels are {maps[0].shape}"
            )
        return cv2.resize(maps[0].astype(np.int32), size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def find_clips(directory: Path) -> list[Clip]:
    """Open the clips and still images in `directory`, or in its subdirectories.

    A clip is a directory with `labels/` and either `video.*` or `frames/`. A still is an image such as NAME.jpg, with
    its labels in NAME.png. A `clips.csv` in `directory` or its parent gives the kind of each directory.
    """
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory of clips")
    subdirectories = sorted(path for path in directory.iterdir() if path.is_dir())
    is_single = (directory / "labels").is_dir() or not any(map(_has_labels, subdirectories))
    if is_single and not _has_labels(directory):
        raise InputError(f"{directory} holds no clips or stills; {_LAYOUT_HINT}")
    if not is_single and _list_stills(directory):
        raise InputError(f"{directory} has both clips and still images; move the images to a subdirectory")
    paths = [directory.resolve()] if is_single else subdirectories
    names = {path: _normalize_name(path.name) for path in paths}
    labeled_names = [name for path, name in names.items() if _has_labels(path)]
    kinds = _read_kinds(paths[0].parent.resolve(), list(names.values()), labeled_names)
    clips = []
    for path, name in names.items():
        kind = kinds.get(name, "objects")
        if (path / "labels").is_dir():
            clips.append(_open_clip(path, kind))
        elif _has_labels(path):
            clips += _open_stills(path, kind)
        elif name in kinds or _list_images(path, (*_STILL_SUFFIXES, ".png")):
            raise InputError(f"{path} has no labels; {_LAYOUT_HINT}")
    return clips


def _has_labels(directory: Path) -> bool:
    return (directory / "labels").is_dir() or bool(_list_stills(directory))


def _list_images(directory: Path, suffixes: tuple[str, ...]) -> dict[str, Path]:
    """Map the stem of each visible file with one of `suffixes` to its path."""
    return {path.stem: path for path in sorted(directory.glob("[!.]*")) if path.suffix.lower() in suffixes}


def _list_stills(directory: Path) -> set[str]:
    """Return the stems that have both an image and a label image."""
    return _list_images(directory, _STILL_SUFFIXES).keys() & _list_images(directory, (".png",)).keys()


def _open_clip(path: Path, kind: LabelKind) -> Clip:
    video = open_video(min(path.glob("video.*"), default=path / "frames"))
    truth = open_ground_truth(path, list_frame_files(video))
    if truth.frames[-1] >= video.n_frames:
        raise InputError(f"{path} labels frame {truth.frames[-1]}, but its frames run from 0 to {video.n_frames - 1}")
    return Clip(path.name, video, truth, kind)


def _open_stills(directory: Path, kind: LabelKind) -> list[Clip]:
    images = _list_images(directory, _STILL_SUFFIXES)
    labels = _list_images(directory, (".png",))
    if stems := images.keys() - labels.keys():
        raise InputError(f"{images[min(stems)]} has no labels: add {min(stems)}.png, or remove the image")
    if stems := labels.keys() - images.keys():
        raise InputError(f"{labels[min(stems)]} labels no image; a still must be one of {', '.join(_STILL_SUFFIXES)}")
    return [_open_still(path, labels[stem], kind) for stem, path in images.items()]


def _open_still(path: Path, label_path: Path, kind: LabelKind) -> Clip:
    video = open_video(path)
    if video.n_frames > 1:
        raise InputError(f"{path} has {video.n_frames} frames, but {label_path.name} labels one still image")
    return Clip(f"{path.parent.name}/{path.name}", video, open_label_image(label_path), kind)


def _read_kinds(directory: Path, names: list[str], labeled_names: list[str]) -> dict[str, Any]:
    """Return the kind of each of `names` that clips.csv lists."""
    table = next((path for path in (directory / "clips.csv", directory.parent / "clips.csv") if path.is_file()), None)
    if table is None:
        return {}
    rows = _read_rows(table)
    kinds = {}
    for name in names:
        matches = [row for row in rows if row["clip"] == name]
        # Splits may reuse a name, and then the row of this split applies.
        matches = [row for row in matches if row.get("split") == _normalize_name(directory.name)] or matches
        if len(listed_kinds := sorted({row["kind"] for row in matches})) > 1:
            raise InputError(f"{table} has conflicting rows for {name}, as {' and as '.join(listed_kinds)}: delete one")
        if matches:
            kinds[name] = matches[0]["kind"]

    # A table may list other splits, and leave clips out. Both at once is a misspelling, or a spreadsheet's 7 for 007.
    existing = {_normalize_name(path.name) for pattern in ("*", "*/*") for path in table.parent.glob(pattern)}
    unmatched = {row["clip"] for row in rows if row["kind"] != "objects"} - existing
    unlisted = set(labeled_names) - set(kinds)
    if unmatched and unlisted:
        raise InputError(f"{table} has no row for {min(unlisted)}, and its row {min(unmatched)} names no clip")
    return kinds


def _read_rows(table: Path) -> list[dict[str, str]]:
    """Read the normalized clip, kind and split of each row that names a clip."""
    try:
        header, *lines = table.read_text(encoding="utf-8-sig").strip().splitlines()
        dialect = csv.Sniffer().sniff(header, delimiters=",;\t")
        reader = csv.DictReader([header.lower().replace(" ", ""), *lines], dialect=dialect, restval="")
        rows = [
            {
                "clip": _normalize_name(row["clip"]),
                "kind": _normalize_name(row["kind"]) or "objects",
                "split": _normalize_name(row.get("split", "")),
            }
            for row in reader
            if row["clip"].strip()
        ]
    except ValueError, KeyError, csv.Error:
        raise InputError(f"{table} must be a UTF-8 table whose first line names the columns clip and kind") from None
    for column in ("clip", "kind"):
        if list(reader.fieldnames or ()).count(column) > 1:
            raise InputError(f"{table} has more than one column named {column}: delete or rename one")
    unknown_kinds = {row["kind"] for row in rows} - set(_LABEL_KINDS)
    if unknown_kinds:
        raise InputError(f"{table}: a clip's kind is one of {', '.join(_LABEL_KINDS)}, not {min(unknown_kinds)!r}")
    return rows


def _normalize_name(name: str) -> str:
    """Normalize case, surrounding whitespace, and the decomposed accents of macOS file names."""
    return unicodedata.normalize("NFC", name.strip()).casefold()
