"""A record of arrays for each frame, stored in scratch in batches, which saves requests on object storage."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from streamseg.chunking import Volume
from streamseg.store.scratch import Scratch

BATCH_FRAMES = 32

type Record = dict[str, np.ndarray]


def put_records(scratch: Scratch, key: str, records: Iterable[Record]) -> None:
    """Store `records`, none of which is empty, under one key."""
    arrays = {f"{index}.{name}": array for index, record in enumerate(records) for name, array in record.items()}
    scratch.put(key, **arrays)


def get_records(scratch: Scratch, key: str) -> list[Record]:
    """Return the records that `put_records` stored."""
    records: dict[str, Record] = {}
    for array_name, array in scratch.get(key).items():
        index, _, name = array_name.partition(".")
        records.setdefault(index, {})[name] = array
    return list(records.values())


@dataclass(frozen=True)
class FrameRecords:
    """The records under one `prefix`.

    A batch starts at each volume's first frame and at each multiple of `BATCH_FRAMES`, so a reader finds any frame
    without knowing the volumes.
    """

    scratch: Scratch
    prefix: str

    def open_writer(self, volume: Volume) -> RecordWriter:
        return RecordWriter(self, volume)

    def read(self, frames: Volume) -> Iterator[Record]:
        """Yield the record of each of `frames`."""
        start = frames.start - frames.start % BATCH_FRAMES
        while start < frames.stop:
            records = get_records(self.scratch, self.get_key(start))
            yield from records[max(0, frames.start - start) : frames.stop - start]
            start += len(records)

    def delete(self, volume: Volume) -> None:
        """Delete the records that the writer of `volume` stored."""
        self.scratch.delete(*map(self.get_key, _list_batch_starts(volume)))

    def get_key(self, first_frame: int) -> str:
        return f"{self.prefix}/{first_frame}"


class RecordWriter:
    """A writer of the records of all of a volume's frames, in order."""

    def __init__(self, records: FrameRecords, volume: Volume) -> None:
        self._records = records
        self._batch_starts = dict(pairwise([volume.stop, *reversed(_list_batch_starts(volume))]))  # by their stop
        self._frame_index = volume.start
        self._batch: list[Record] = []

    def add(self, **record: np.ndarray) -> None:
        self._batch.append(record)
        self._frame_index += 1
        if self._frame_index in self._batch_starts:
            key = self._records.get_key(self._batch_starts[self._frame_index])
            put_records(self._records.scratch, key, self._batch)
            self._batch = []


def _list_batch_starts(volume: Volume) -> list[int]:
    return [index for index in range(volume.start, volume.stop) if index == volume.start or index % BATCH_FRAMES == 0]
