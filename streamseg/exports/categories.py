"""The names of objects, as the categories of an annotation format."""

import re
from typing import NamedTuple

from streamseg.result.objects import DEFAULT_NAME

# Control characters, line separators and surrogates: XML or a list of lines cannot represent them.
_UNREPRESENTABLE_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


class Categories(NamedTuple):
    """The distinct names in sorted order, and the index of each object's name."""

    names: list[str]
    indices_by_id: dict[int, int]  # empty if no object has a name

    @classmethod
    def from_names(cls, names_by_id: dict[int, str]) -> Categories:
        """Index the names of all objects, so that exports of different frames or ids agree on the indices."""
        indices = {name: index for index, name in enumerate(sorted(set(names_by_id.values())) or [DEFAULT_NAME])}
        return cls(list(indices), {object_id: indices[name] for object_id, name in names_by_id.items()})

    def get_index(self, object_id: int) -> int:
        return self.indices_by_id.get(object_id, 0)

    def list_printable_names(self) -> list[str]:
        """Return the names with a space for each control character."""
        return [_UNREPRESENTABLE_CHARACTERS.sub(" ", name) for name in self.names]

    def list_coco_entries(self) -> list[dict[str, int | str]]:
        """Return the `categories` list of COCO and YouTube-VIS, whose ids count from 1."""
        return [{"id": number, "name": name} for number, name in enumerate(self.names, 1)]
