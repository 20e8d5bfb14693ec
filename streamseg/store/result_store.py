"""The arrays and the manifest of one result."""

import os
import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self

import numpy as np

from streamseg.chunking import Size
from streamseg.errors import StoreError
from streamseg.locations import STAGING_DIRECTORY, get_file_signature, join_location
from streamseg.redaction import redact_location
from streamseg.store import array_writer
from streamseg.store.array_writer import ArrayWriter
from streamseg.store.arrays import (
    ARRAY_FILES,
    StoredArray,
    StoredLabels,
    create_array,
    create_group,
    create_sharded_array,
    get_frame_chunks,
    open_sharded_array,
)
from streamseg.store.directory import PARTIAL_FILE_PATTERN, Directory
from streamseg.store.ome_metadata import get_label_path, write_ome_groups
from streamseg.store.schema import (
    DEFAULT_LABELS,
    FINEST_LABELS,
    FORMAT_VERSION,
    LABEL_SHARD_FRAMES,
    LABELS_PATH,
    METADATA_FILE,
    Manifest,
)
from streamseg.store.scratch import CorruptScratchError, Scratch, decode_archive, encode_archive
from streamseg.store.shards import ShardedArray, ShardWriter
from streamseg.store.transaction import Transaction
lazy from streamseg.store.label_compression import LabelRuns  # reading a result needs no numba

_NODE_PATH_PATTERN = (
    r"labels(/(finest|default)(/0)?)?|levels(/\d+)?|tree(/parent|/rank)?|clusters|regions|edges|tracks|timestamps"
    r"|coordinates(/[tyx])?|append_state"
)
_NODE_FILES = rf"{ARRAY_FILES}|{PARTIAL_FILE_PATTERN}"
# The files that a new result replaces, with those of an unfinished run of version 0.5. Any other is the user's.
RESULT_FILES = rf"(({_NODE_PATH_PATTERN})/)?({_NODE_FILES})|streamseg-(scratch|draft)/.*"
EXTENDED_FILES = rf"zarr\.json|coordinates/t/({_NODE_FILES})"  # the other files that appending changes are overwritten
CLUSTER_FILES = rf"(clusters/)?({_NODE_FILES})"
SEGMENTATION = "segmentation.zarr"  # the result that `track` makes inside its output, when it is given a video


class Store:
    """The storage of one result. Only the driver writes metadata, and exactly one task writes each file."""

    scratch: Scratch  # only a staged store has one
    base: Store | None = None  # the result that a staged store extends

    def __init__(self, location: str | os.PathLike | Directory) -> None:
        if location == "":
            raise StoreError("the path of the result is empty")
        self.directory = location if isinstance(location, Directory) else Directory.from_location(location)
        self.url = redact_location(self.directory.location)
        self.name = self.url if isinstance(location, Directory) else redact_location(os.fspath(location))
        self.is_temporary = False
        self._opened_state: dict[str, Any] = {}
        self._opened_signature: object = None

    @classmethod
    def create_temporary(cls) -> Store:
        """Create a store that is deleted when this object is garbage-collected. Pickled copies do not own it."""
        store = cls(tempfile.mkdtemp(prefix="streamseg-", suffix=".zarr"))
        store.is_temporary = True
        weakref.finalize(store, shutil.rmtree, store.url, ignore_errors=True)
        return store

    @classmethod
    def from_transaction(cls, transaction: Transaction, run_id: str) -> Self:
        """Return the store in which a run stages its result."""
        store = cls(transaction.get_staged_output(run_id))
        store.scratch = Scratch(transaction.get_scratch(run_id))
        return store

    def read_state(self) -> dict[str, Any]:
        """Return the root group's `streamseg` attribute, which is empty if there is none."""
        match self.directory.read_json(METADATA_FILE):
            case {"attributes": {"streamseg": dict(state)}}:
                return state
        return {}

    def read_manifest(self) -> Manifest:
        """Read the manifest. After the first call, any read raises `StoreError` if the result has been replaced."""
        state = self.read_state()
        self.check_not_replaced()
        if not state and not self.directory.exists(STAGING_DIRECTORY):
            problem = "is not a streamseg result" if self.directory.exists() else "does not exist"
            raise StoreError(f"{self.name} {problem}")
        if state and state.get("format") not in range(1, FORMAT_VERSION + 1):
            raise StoreError(
                f"{self.name} has format {state.get('format')}, and this streamseg reads up to {FORMAT_VERSION}; "
                "upgrade it"
            )
        if not state.get("finished"):
            raise StoreError(f"{self.name} is unfinished; run the command that began it again")
        self._opened_state = {"run": state.get("run")}
        try:
            return Manifest.from_json(state["manifest"])
        except KeyError, TypeError:
            raise StoreError(f"{self.name} is damaged: its {METADATA_FILE} lacks part of the manifest") from None

    def read_parts(self) -> list[dict[str, Any]]:
        """Return a description of each input, as in `video.parts`. There are several if frames were appended."""
        record = self.read_state().get("input")
        source = self.read_manifest().source
        return source.get("parts") or [{**source, "input": record}]

    def reset_opened_state(self) -> None:
        """Clear the recorded state, so that the next `read_manifest` accepts a replaced result."""
        self._opened_state = {}

    def check_not_replaced(self) -> None:
        """Raise `StoreError` unless the result is still the one that was opened.

        A swap deletes the root's metadata first and restores it last, so a check after a read validates that read.
        """
        if not self._opened_state:
            return
        signature = get_file_signature(join_location(self.directory.location, METADATA_FILE))
        if signature is not None and signature == self._opened_signature:
            return
        state = self.read_state()
        if not state.get("finished") or state.get("run") != self._opened_state["run"]:
            raise StoreError(f"{self.name} has been replaced or removed since it was opened; open it again")
        self._opened_signature = signature

    def open_array(self, name: str) -> StoredArray:
        """Open one array for reading."""
        return StoredArray(self.directory / name, self.check_not_replaced)

    def open_labels(self) -> StoredArray:
        """Open the finest labels, uint32 (t, y, x)."""
        labels = StoredLabels(self.directory / LABELS_PATH, self.check_not_replaced)
        if list(labels.shape) != self.read_manifest().shape:
            raise StoreError(f"{self.name} is damaged: {LABELS_PATH}/{METADATA_FILE} has another shape than the video")
        return labels

    def read_table(self, name: str) -> Iterator[np.ndarray]:
        """Yield a table's rows in at least one batch."""
        table = self.open_array(name)
        for start in range(0, max(1, table.shape[0]), 2 * array_writer.CHUNK_ROWS):
            yield table[start : start + 2 * array_writer.CHUNK_ROWS]

    def create_labels(
        self, shape: tuple[int, int, int], chunk_size: Size | None = None, names: Sequence[str] = (FINEST_LABELS,)
    ) -> None:
        """Create the label arrays. A chunk is one frame deep, and a shard has `LABEL_SHARD_FRAMES` whole frames."""
        chunks = (1, *(chunk_size or get_frame_chunks(shape[1:])))
        for name in names:
            labels = ShardedArray(self.directory / get_label_path(name), shape, chunks, LABEL_SHARD_FRAMES)
            create_sharded_array(labels, "tyx", dtype=np.uint32)

    def write_labels(
        self,
        start: int,
        frames: Iterable[np.ndarray],
        corner: tuple[int, int] = (0, 0),
        finest_ids: np.ndarray | None = None,
        default_ids: np.ndarray | None = None,
    ) -> None:
        """Write frames (y, x) from any index `start` on, or a window of whole chunks of each at `corner` (y, x).

        Each frame is compressed before the next is requested, so they may share memory. Chunks that do not fill a
        shard go to scratch storage, until `merge_label_parts` runs. With uint32 `finest_ids`, the unsigned `frames`
        hold its indices. With `default_ids`, which has the same indices, the default level is written too.
        """
        self.directory.check_guard()  # the array of an ended run no longer exists
        finest = open_sharded_array(self.directory / LABELS_PATH)
        default = replace(finest, directory=self.directory / get_label_path(DEFAULT_LABELS))
        finest_writer = ShardWriter(finest, partial(self._write_label_part, FINEST_LABELS))
        default_writer = ShardWriter(default, partial(self._write_label_part, DEFAULT_LABELS))
        for position, chunk in finest.iter_chunks(frames, start, corner):
            runs = LabelRuns.from_labels(chunk.astype(np.uint32, copy=False) if finest_ids is None else chunk)
            if default_ids is not None:
                default_writer.add_chunk(position, runs.relabel(default_ids).compress())
            if finest_ids is not None:
                runs = runs.relabel(finest_ids)
            finest_writer.add_chunk(position, runs.compress())
        finest_writer.flush()
        default_writer.flush()

    def list_label_parts(self) -> dict[tuple[str, int], list[str]]:
        """Return the paths of the parts in scratch storage, by the name of their label image and their shard."""
        parts = defaultdict(list)
        for path in sorted(self._label_parts.list_file_sizes()):
            if not path.endswith(".partial"):
                name, shard_index, _ = path.split("/")
                parts[name, int(shard_index)].append(path)
        return parts

    def merge_label_parts(self, parts: Iterable[tuple[tuple[str, int], list[str]]]) -> None:
        """Write the shards of some items of `list_label_parts`, after all labels were written. It can be repeated."""
        for (name, shard_index), paths in parts:
            labels = open_sharded_array(self.directory / get_label_path(name))
            try:
                labels.merge_parts(shard_index, map(self._label_parts.read, paths))
            except FileNotFoundError, RuntimeError, ValueError:
                raise CorruptScratchError.from_location(f"{self._label_parts.location}/{name}/{shard_index}") from None

    def _write_label_part(self, label_name: str, part_name: str, content: bytes) -> None:
        self._label_parts.write(f"{label_name}/{part_name}", content)

    @property
    def _label_parts(self) -> Directory:
        return self.scratch.directory / "label_parts"

    def write_vector(self, name: str, values: np.ndarray) -> None:
        """Write a one-dimensional array, which is indexed by frame or by finest id."""
        if "/" in name:
            self.create_groups(name.rpartition("/")[0])
        self._create_vector(name, values)

    def write_coordinates(self, coordinates: dict[str, np.ndarray]) -> None:
        """Write the coordinate values of some axes, by axis letter."""
        if coordinates:
            create_group(self.directory / "coordinates")
        for letter, values in coordinates.items():
            create_array(self.directory / f"coordinates/{letter}", [len(values)], [letter], data=values)

    def read_coordinates(self) -> dict[str, np.ndarray]:
        """Return the arrays of `write_coordinates`."""
        letters = (letter for letter in "tyx" if self.directory.exists(f"coordinates/{letter}/{METADATA_FILE}"))
        return {letter: self.open_array(f"coordinates/{letter}")[:] for letter in letters}

    def write_levels(self, lookups: Iterable[np.ndarray]) -> None:
        """Write the lookup from finest ids to each level after the finest."""
        self.create_groups("levels")
        for level, lookup in enumerate(lookups, start=1):
            self._create_vector(f"levels/{level}", lookup)

    def create_groups(self, *names: str) -> None:
        for name in names:
            create_group(self.directory / name)

    def open_vector_writer(self, name: str) -> ArrayWriter:
        """Return a writer of a whole one-dimensional array, whose group must exist."""
        return ArrayWriter(self.directory / name, ["t" if name == "timestamps" else "finest_id"])

    def open_lookup_writer(self, name: str, first_read_id: int) -> ArrayWriter:
        """Return a writer of the uint32 entries of new finest ids. Those from `first_read_id` on can then be read."""
        writer = self.open_vector_writer(name)
        self._add_leading_rows(name, writer, np.zeros(1, np.uint32), first_read_id)
        return writer

    def write_table(self, name: str, columns: Sequence[str], batches: Iterable[np.ndarray]) -> None:
        """Write batches of int64 rows as they are produced."""
        writer = ArrayWriter(self.directory / name, (f"{name}_row", f"{name}_column"), {"columns": columns})
        self._add_leading_rows(name, writer, np.empty((0, len(columns)), np.int64))
        for rows in batches:
            writer.add_rows(rows)
        writer.close()

    def write_append_state(self, **arrays: np.ndarray) -> None:
        """Write the private arrays that a later run needs to append frames."""
        archive = np.frombuffer(encode_archive(arrays), np.uint8)
        create_array(self.directory / "append_state", archive.shape, ["byte"], data=archive)

    def read_append_state(self) -> dict[str, np.ndarray]:
        return decode_archive(self.open_array("append_state")[:].tobytes())

    def write_metadata(self, manifest: Manifest, timestamps: np.ndarray, **state: Any) -> None:
        """Write the metadata of a staged result, with `state` as additional keys of the `streamseg` attribute."""
        self.write_vector("timestamps", timestamps)
        state |= {"format": FORMAT_VERSION, "finished": True, "manifest": asdict(manifest)}
        write_ome_groups(self.directory, manifest.outline.label_names, manifest, manifest.first_frame, streamseg=state)

    def _create_vector(self, name: str, values: np.ndarray) -> None:
        writer = self.open_vector_writer(name)
        writer.add_rows(values)
        writer.close()

    def _add_leading_rows(self, name: str, writer: ArrayWriter, rows: np.ndarray, first_row: int | None = None) -> None:
        """Add the `rows` that begin a new array. An `ExtensionStore` adds the base's instead, from `first_row` on."""
        writer.add_rows(rows)
