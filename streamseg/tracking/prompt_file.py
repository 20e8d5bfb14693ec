"""Parse the entries of a prompts file, or of a list of dicts. docs/track.md describes them."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import xxhash

from streamseg.errors import InputError, OptionError
from streamseg.locations import is_url, normalize_location, read_bytes
from streamseg.tracking.annotation import Relabeling
from streamseg.tracking.clicks import Box, Point
from streamseg.tracking.prompt_parsing import parse_frame, parse_mask, parse_points, rasterize_box
from streamseg.tracking.prompts import MAX_OBJECT_ID, Prompt
lazy from streamseg import Objects, Result

type Entry = Mapping[str, Any]

_LIST_EXAMPLE = '[{"name": "car", "frame": 0, "points": [[10, 20]]}]'
_MARK_KEYS = ("points", "box", "mask", "exclude")
_KEYS = ("name", "id", "frame", *_MARK_KEYS, "include", "sam", "new_id")


def load_prompt_entries(prompts: Any) -> list[Entry]:
    """Load and validate `prompts`, a JSON path or a list. Mask paths in a file are relative to its directory."""
    description = "`prompts`"
    directory = Path()
    if isinstance(prompts, str | os.PathLike):
        description = os.fspath(prompts)
        location = normalize_location(prompts)
        directory = directory if is_url(location) else Path(location).parent
        try:
            prompts = decode_prompt_file(read_bytes(location), description)
        except OSError as error:
            raise InputError(f"cannot read the prompts {description}: {error.strerror}") from None
    entries = validate_entries(prompts, description, directory)
    if not entries:
        raise InputError(f"{description} must be a list such as {_LIST_EXAMPLE}")
    return entries


def decode_prompt_file(content: bytes, description: str) -> Any:
    """Decode the JSON `content` of the file that errors call `description`."""
    try:
        return json.loads(content, object_pairs_hook=_build_object)
    except UnicodeDecodeError:
        raise InputError(f"{description} is not Unicode text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{description} is not valid JSON: {error}") from None


def validate_entries(prompts: Any, description: str, directory: Path) -> list[Entry]:
    """Validate the structure of the list `prompts`, and return a copy with mask paths resolved against `directory`."""
    if not isinstance(prompts, list | tuple):
        raise InputError(f"{description} must be a list such as {_LIST_EXAMPLE}")
    entries: list[Entry] = []
    for number, entry in enumerate(prompts, 1):
        if error_message := _get_validation_error(entry):
            raise InputError(f"prompt {number} of {description} {error_message}")
        mask = entry.get("mask")
        entry = dict(entry)
        if isinstance(mask, str):
            entry["mask"] = directory / Path(mask.replace("\\", "/")).expanduser()  # the file may come from Windows
        if isinstance(entry.get("frame"), float) and entry["frame"].is_integer():
            entry["frame"] = int(entry["frame"])
        entries.append(entry)
    return entries


def find_next_id(entries: Sequence[Entry], max_stored_id: int) -> int:
    """Return the lowest id above `max_stored_id` and above every id in `entries`."""
    return 1 + int(max([max_stored_id, *(entry.get(key, 0) for entry in entries for key in ("id", "new_id"))]))


def find_defined_ids(entries: Sequence[Entry]) -> set[int]:
    """Return the ids that have a mark, or are a "new_id". Each entry with marks must have an id."""
    marked_ids = {entry["id"] for entry in entries if has_marks(entry)}
    return marked_ids | {entry["new_id"] for entry in entries if "new_id" in entry}


def assign_ids(entries: Sequence[Entry], max_stored_id: int) -> list[Entry]:
    """Give each entry that has only a name the id that other entries give that name, or else the next unused id."""
    ids_by_name: dict[str, set[int]] = {}
    for entry in entries:
        if "id" in entry and "name" in entry:
            ids_by_name.setdefault(entry["name"], set()).add(entry["id"])
    next_id = find_next_id(entries, max_stored_id)
    identified = []
    for number, entry in enumerate(entries, 1):
        if "name" in entry and "id" not in entry:
            ids = ids_by_name.setdefault(entry["name"], {next_id})
            if len(ids) > 1:
                raise InputError(f'prompt {number} needs an "id", since {len(ids)} objects are named {entry["name"]!r}')
            next_id += next_id in ids
            entry = {"id": min(ids), **entry}
        identified.append(entry)
    return identified


def compute_objects_digest(objects: Objects) -> str:
    """Return the value of the entry "made_for", which is equal for runs of `track` that give the same ids."""
    state = objects.store.read_state()
    return xxhash.xxh3_64_hexdigest(json.dumps([state["recipe"], state["input"]["pixels"]], sort_keys=True).encode())


def parse_prompt_entries(
    source: Result | Objects, stored: Objects | None, entries: Sequence[Entry]
) -> tuple[list[Prompt | Relabeling], dict[int, str]]:
    """Convert validated `entries` to steps in the frames and pixels of `source`, and return those and the names by id.

    `stored` is `source`, if that holds objects.
    """
    max_stored_id = stored.max_id if stored else 0
    entries = assign_ids(entries, max_stored_id)
    defined_ids = find_defined_ids(entries)
    steps: list[Prompt | Relabeling] = []
    names = {}
    for number, entry in enumerate(entries, 1):
        if "made_for" in entry:
            if stored is None or entry["made_for"] != compute_objects_digest(stored):
                raise InputError(
                    f"the prompts were made for other objects than those of {source.store.name}; "
                    'use another prompts file, or delete its "made_for" entry to apply it anyway'
                )
            continue
        object_id = int(entry["id"])
        with translate_prompt_errors(number):
            if object_id > max_stored_id and object_id not in defined_ids:
                raise InputError(f"there is no object with `id` {object_id}")
            if "new_id" in entry:
                steps.append(Relabeling(object_id, int(entry["new_id"]), parse_frame(source, entry.get("frame"))))
            elif has_marks(entry):
                steps += parse_marks(source, entry)
        if "name" in entry:
            names[object_id] = entry["name"]
    return steps, names


def parse_marks(source: Result | Objects, entry: Entry) -> list[Prompt]:
    """Return a prompt for each point, box and mask of `entry`, which has an id."""
    marks = {key: entry[key] for key in ("frame", *_MARK_KEYS, "include", "sam") if key in entry}
    return parse_prompt(source, int(entry["id"]), **marks)


@contextmanager
def translate_prompt_errors(number: int) -> Iterator[None]:
    """Report an invalid argument as an invalid key of prompt `number`."""
    try:
        yield
    except (InputError, OptionError) as error:
        raise InputError(f"prompt {number}: {str(error).replace('`', '"')}") from None


def parse_prompt(
    result: Result | Objects,
    object_id: int,
    frame: int | None = None,
    points: Any = None,
    box: Any = None,
    mask: Any = None,
    exclude: Any = None,
    include: bool = True,
    sam: bool = False,
) -> list[Prompt]:
    """Return a prompt for each point, box and mask of the object `object_id` on `frame`."""

    def iter_marks() -> Iterator[tuple[Point | Box | np.ndarray, bool]]:
        for row, column in parse_points(result, points, "points"):
            yield Point(column, row), include
        if box is not None:
            yield Box(*cv2.boundingRect(rasterize_box(result, box).view(np.uint8))), include
        if mask is not None:
            yield parse_mask(result, mask), include
        for row, column in parse_points(result, exclude, "exclude"):
            yield Point(column, row), False

    marks = list(iter_marks())
    index = parse_frame(result, frame)
    return [Prompt(object_id, index, mark, is_included, sam) for mark, is_included in marks]


def has_marks(entry: Entry) -> bool:
    """Test whether `entry` has a point, a box or a mask."""
    return any(entry.get(key) is not None and np.size(np.array(entry[key], object)) > 0 for key in _MARK_KEYS)


def _get_validation_error(entry: Any) -> str | None:
    if not isinstance(entry, Mapping):
        return f"must be an object with the keys {', '.join(_KEYS)}"
    if entry.keys() == {"made_for"}:
        return None
    if unknown := [key for key in entry if key not in _KEYS]:
        return f"has the unknown key {unknown[0]!r}; the keys are {', '.join(_KEYS)}"
    if ("name" in entry or "id" not in entry) and not (isinstance(entry.get("name"), str) and entry["name"].strip()):
        return 'needs a "name" in quotes, such as "car 1"'
    for key, minimum in (("id", 1), ("new_id", 0)):
        value = entry.get(key, minimum)
        if isinstance(value, bool) or not isinstance(value, Integral) or not minimum <= int(value) <= MAX_OBJECT_ID:
            return f'has the "{key}" {value!r}, which is not an integer from {minimum} to {MAX_OBJECT_ID}'
    for key in ("include", "sam"):
        if not isinstance(entry.get(key, True), bool):
            return f'has the "{key}" {entry[key]!r}, which is neither true nor false'
    if isinstance(entry.get("frame"), bool) or (has_marks(entry) and entry.get("frame") is None):
        return 'needs a "frame" number'
    if "new_id" in entry:
        return 'has a "new_id" and also marks; make them two entries' if has_marks(entry) else None
    if not has_marks(entry) and entry.keys() != {"id", "name"}:
        return 'needs "points", a "box", a "mask", "exclude" or a "new_id"'
    return None


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`json` would keep only the last value of a repeated key."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key {key!r} occurs {count} times in one prompt")
    return dict(pairs)
