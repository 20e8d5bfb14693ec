"""Named archives of arrays, which store the intermediate results of a run's tasks."""

import io
from dataclasses import dataclass

import numpy as np
from numcodecs import Zstd

from streamseg.errors import StoreError
from streamseg.store.directory import Directory

_CODEC = Zstd(level=1, checksum=True)


class CorruptScratchError(StoreError):
    """An error for an unreadable result of a finished task, for example after a power failure."""

    @classmethod
    def from_location(cls, location: str) -> CorruptScratchError:
        return cls(f"{location} is missing or damaged; pass `overwrite=True` to start again")


def encode_archive(arrays: dict[str, np.ndarray]) -> bytes:
    archive = io.BytesIO()
    for array in (np.array(list(arrays), str), *arrays.values()):  # an .npz would add a second, slow checksum
        np.save(archive, array, allow_pickle=False)
    return _CODEC.encode(archive.getbuffer())


def decode_archive(content: bytes) -> dict[str, np.ndarray]:
    archive = io.BytesIO(_CODEC.decode(content))
    names = np.load(archive, allow_pickle=False).tolist()
    return {name: np.load(archive, allow_pickle=False) for name in names}


@dataclass(frozen=True)
class Scratch:
    """A key-value store in which each value is a dict of arrays."""

    directory: Directory

    def put(self, key: str, **arrays: np.ndarray) -> None:
        self.directory.write(key, encode_archive(arrays))

    def get(self, key: str) -> dict[str, np.ndarray]:
        try:
            return decode_archive(self.directory.read(key))
        except FileNotFoundError, RuntimeError, ValueError, EOFError:
            raise CorruptScratchError.from_location(f"{self.directory.location}/{key}") from None

    def delete(self, *keys: str) -> None:
        self.directory.delete(keys)
