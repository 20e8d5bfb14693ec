"""The page's edits, as functions from one list of prompt entries to the next.

Each entry but "made_for" has an id, and frames and pixels are the source's.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from streamseg.result.objects import DEFAULT_NAME
from streamseg.tracking.annotation import Relabeling, compose_relabelings
from streamseg.tracking.prompt_file import Entry, find_defined_ids, has_marks


def create_object(entries: list[Entry], unused_id: int, mark: dict[str, Any]) -> list[Entry]:
    """Add an object whose first prompt is `mark`, an entry without an id or a name."""
    return [*entries, {"id": unused_id, "name": DEFAULT_NAME, **mark}]


def add_mark(entries: list[Entry], object_id: int, mark: dict[str, Any]) -> list[Entry]:
    """Add the prompt `mark` to an object. It repeats the object's name, for readers of the file."""
    name = _get_names(entries).get(object_id)
    return [*entries, {"id": object_id, **({"name": name} if name else {}), **mark}]


def clear_marks(entries: list[Entry], max_stored_id: int, object_id: int, frame: int) -> list[Entry]:
    """Remove an object's prompts on `frame`."""
    cleared = [entry for entry, final_id in iter_marks(entries) if (final_id, entry["frame"]) == (object_id, frame)]
    return _remove_entries(entries, cleared, max_stored_id)


def rename_object(entries: list[Entry], object_id: int, name: str) -> list[Entry]:
    """Change the name in each entry of an object that has one, or else add an entry with it."""
    renamed = [
        {**entry, "name": name} if entry.get("id") == object_id and "name" in entry else entry for entry in entries
    ]
    return renamed if object_id in _get_names(entries) else [*entries, {"id": object_id, "name": name}]


def merge_objects(entries: list[Entry], object_ids: list[int]) -> list[Entry]:
    """Merge the objects into the first of them."""
    return [*entries, *({"id": object_id, "new_id": object_ids[0]} for object_id in object_ids[1:])]


def split_object(entries: list[Entry], unused_id: int, object_id: int, frame: int, name: str) -> list[Entry]:
    """Make an object a new one from `frame` on. It has its own `name`, so renaming the original does not change it."""
    return [*entries, {"id": object_id, "frame": frame, "new_id": unused_id}, {"id": unused_id, "name": name}]


def end_objects(entries: list[Entry], object_ids: list[int], frame: int) -> list[Entry]:
    """Delete the objects from `frame` on."""
    return [*entries, *({"id": object_id, "frame": frame, "new_id": 0} for object_id in object_ids)]


def delete_objects(entries: list[Entry], max_stored_id: int, object_ids: list[int]) -> list[Entry]:
    """Delete the objects, and the prompts that then label no frame, which would exclude pixels from later objects."""
    entries = [*entries, *({"id": object_id, "new_id": 0} for object_id in object_ids)]
    relabelings = [_to_relabeling(entry) for entry in entries if "new_id" in entry]
    lookups = [compose_relabelings(relabelings, start) for start in {each.start for each in relabelings}]
    unused = [
        entry
        for entry, final_id in iter_marks(entries)
        if not final_id and all(lookup.get(entry["id"]) == 0 for lookup in lookups)
    ]
    return _remove_entries(entries, unused, max_stored_id)


def iter_marks(entries: Sequence[Entry]) -> Iterator[tuple[Entry, int]]:
    """Yield each entry that has marks, last first, with the id that its object has after the later relabelings."""
    relabelings: list[Relabeling] = []
    for entry in reversed(entries):
        if "new_id" in entry:
            relabelings.insert(0, _to_relabeling(entry))
        elif has_marks(entry):
            object_id: int = entry["id"]
            yield entry, compose_relabelings(relabelings, entry["frame"]).get(object_id, object_id)


def apply_edit(
    entries: list[Entry], edit: dict[str, Any], max_stored_id: int, unused_id: int, names: Mapping[int, str]
) -> list[Entry]:
    """Apply the page's `edit`, which has an "action" and its arguments, to the objects that have `names` by id.

    A new object gets `unused_id`.
    """
    actions: dict[str, Callable[[], list[Entry]]] = {
        "create": lambda: create_object(entries, unused_id, edit["mark"]),
        "mark": lambda: add_mark(entries, edit["id"], edit["mark"]),
        "clear": lambda: clear_marks(entries, max_stored_id, edit["id"], edit["frame"]),
        "rename": lambda: rename_object(entries, edit["id"], edit["name"]),
        "merge": lambda: merge_objects(entries, edit["ids"]),
        "split": lambda: split_object(
            entries, unused_id, edit["id"], edit["frame"], names.get(edit["id"], DEFAULT_NAME)
        ),
        "end": lambda: end_objects(entries, edit["ids"], edit["frame"]),
        "delete": lambda: delete_objects(entries, max_stored_id, edit["ids"]),
    }
    return actions[edit["action"]]()


def _get_names(entries: Sequence[Entry]) -> dict[int, str]:
    return {entry["id"]: entry["name"] for entry in entries if "name" in entry}


def _to_relabeling(entry: Entry) -> Relabeling:
    """Convert an entry with a "new_id". Its `start` is a source frame number, or 0 for all frames."""
    return Relabeling(entry["id"], entry["new_id"], entry.get("frame") or 0)


def _remove_entries(entries: list[Entry], removed: list[Entry], max_stored_id: int) -> list[Entry]:
    """Remove the entries in `removed`, then those of the objects that nothing defines. The others keep their names."""
    remaining = [entry for entry in entries if entry not in removed]
    for object_id, name in sorted(_get_names(entries).items() - _get_names(remaining).items()):
        remaining = rename_object(remaining, object_id, name)
    while True:
        defined_ids = find_defined_ids(remaining)
        valid = [entry for entry in remaining if entry.get("id", 0) <= max_stored_id or entry["id"] in defined_ids]
        if len(valid) == len(remaining):
            return valid
        remaining = valid
