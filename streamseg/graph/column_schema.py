"""Named columns for the plain 2-D arrays that kernels work on."""

from collections import namedtuple
from collections.abc import Iterable
from typing import Any

# How a column is combined when two rows merge. Columns are sorted by operator, so each operator is one vector loop.
MERGE_OPERATORS = ("min", "keep", "max", "sum")


class ColumnSchema(dict[str, str]):
    """An ordered mapping from each column's name to its merge operator."""

    def add_column(self, name: str, operator: str = "sum") -> int:
        """Append a column and return its index."""
        previous = next(reversed(self.values()), operator)
        if name in self or MERGE_OPERATORS.index(operator) < MERGE_OPERATORS.index(previous):
            raise ValueError(f"column {name!r} is a duplicate, or {operator!r} cannot follow a {previous!r} column")
        self[name] = operator
        return len(self) - 1

    def add_group(self, prefix: str, names: Iterable[str]) -> Any:
        """Append the consecutive columns `prefix.name`, and return a named tuple of their indices.

        Kernels treat the tuple as a constant. Its element 0 is the start of the group, for vector loads and stores.
        """
        indices = {name: self.add_column(f"{prefix}.{name}") for name in names}
        return namedtuple(prefix, indices)(**indices)

    def find_first_column(self, operator: str) -> int:
        """Return the index of the first column that is merged with `operator`."""
        return list(self.values()).index(operator)
