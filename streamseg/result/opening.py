"""Opening of a store as a `Result` or as `Objects`, according to its manifest."""

import os

from streamseg.errors import InputError
from streamseg.result.objects import Objects
from streamseg.result.result import Result
from streamseg.store import Store


def open_result(store: Result | Objects | str | os.PathLike) -> Result | Objects:
    """Open a finished result of `segment` or `track`. Its arrays are read only when they are used."""
    if isinstance(store, Result | Objects):
        return store
    if not isinstance(store, str | os.PathLike):
        raise InputError(f"give a streamseg result or its path, not {type(store).__name__}")
    opened = Store(store)
    return Objects(opened) if opened.read_state().get("kind") == "objects" else Result(opened)
