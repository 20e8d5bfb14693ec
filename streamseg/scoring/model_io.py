"""Model files: .npz archives of plain arrays and one JSON string, so that loading one runs no code.

kind                              the method and the format version
metadata                          JSON: `feature_names`, and the method's fields that are not arrays
features0, thresholds0, leaves0   the arrays of forest 0, and so on
(any other)                       the method's array fields
"""

import json
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from streamseg.errors import InputError
from streamseg.scoring.forest import Forest

MODEL_DIRECTORY = Path(__file__).parent.parent / "models"
# Increment a version when the meaning of the stored values changes in a way that their names do not show.
_FORMAT_IDENTIFIERS = {
    "hierarchical": "streamseg hierarchical model, format 6",
    "learnt": "streamseg learnt model, format 2",
}
# Earlier formats had no metadata. This file holds the constants that they implied, by method, and must not change.
_LEGACY_METADATA_PATH = MODEL_DIRECTORY / "legacy_metadata.json"


def write_model(
    path: Path, method: str, feature_names: Sequence[str], forests: Sequence[Forest], **fields: Any
) -> None:
    """Write `forests`, the names of their inputs, and `fields`, which are arrays or JSON values."""
    arrays: dict[str, Any] = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    metadata = {"feature_names": feature_names} | {name: fields[name] for name in fields if name not in arrays}
    arrays |= {f"{name}{index}": array for index, forest in enumerate(forests) for name, array in vars(forest).items()}
    with path.open("wb") as file:
        np.savez_compressed(
            file, allow_pickle=False, kind=_FORMAT_IDENTIFIERS[method], metadata=json.dumps(metadata), **arrays
        )


@contextmanager
def read_model(path: Path, method: str, feature_names: Sequence[str]) -> Iterator[tuple[list[Forest], dict[str, Any]]]:
    """Open a model file for `method`, and map its features by name to `feature_names`.

    Yields
    ------
    forests : list of Forest
        Their feature indices refer to `feature_names`.
    fields : dict
        The fields given to `write_model`, and `feature_indices`: the index in `feature_names` of each stored feature.

    Raises
    ------
    InputError
        If the file is unreadable or corrupt, uses a feature that is not in `feature_names`, or if the body of the
        `with` statement raises, which it does on a missing or malformed field.
    """
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"cannot read the model {path}: {error.strerror}") from error
    try:
        with file, ZipFile(file) as archive:
            # `np.load` can stop before the end of a member, which skips its checksum.
            members = {name.removesuffix(".npy"): BytesIO(archive.read(name)) for name in archive.namelist()}
        fields = {name: np.lib.format.read_array(member, allow_pickle=False) for name, member in members.items()}
        fields |= _read_metadata(fields, method)
        check_names_supported("features", fields["feature_names"], feature_names)
        indices = fields["feature_indices"] = np.array([feature_names.index(name) for name in fields["feature_names"]])
        n_forests = sum(name.startswith("leaves") for name in fields)
        forests = [Forest(*(fields[f"{name}{index}"] for name in Forest.__annotations__)) for index in range(n_forests)]
        if not all(forest.is_valid(len(indices)) for forest in forests):
            raise ValueError("a forest has invalid arrays")
        yield [replace(forest, features=indices[forest.features].astype(np.uint8)) for forest in forests], fields
    except Exception as error:  # zipfile and its decompressors raise many unrelated types on corrupt input
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise InputError(
            f"{path} is not a model that this version can use for the {method} method ({cause}); "
            "restore the file, or create one with `streamseg train`"
        ) from None


def check_names_supported(description: str, required: Iterable[str], supported: Container[str]) -> None:
    """Raise a `ValueError` that lists the `required` names that are not `supported`."""
    if unknown := [name for name in required if name not in supported]:
        raise ValueError(f"unknown {description} {', '.join(unknown)}")


def _read_metadata(arrays: dict[str, np.ndarray], method: str) -> dict[str, Any]:
    """Parse the file's metadata, or migrate a file of the previous format by supplying it."""
    kind = arrays["kind"].item()
    if kind == _FORMAT_IDENTIFIERS[method]:
        return json.loads(arrays["metadata"].item())
    metadata = json.loads(_LEGACY_METADATA_PATH.read_bytes())[method]
    if kind != metadata["kind"]:
        raise ValueError(f"it is a {kind}")
    return metadata
