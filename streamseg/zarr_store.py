"""A zarr store over `streamseg.locations`.

zarr's own stores would append a key to the query of a signed URL, retry no disk error, and raise errors that cannot be
told from a codec's.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from fsspec.asyn import AsyncFileSystem
from zarr.storage import FsspecStore

type ReadKey = Callable[[str, int | None, int | None], bytes]
type WriteKey = Callable[[str, bytes], None]


class _CallbackFileSystem(AsyncFileSystem):
    """An asynchronous file system. fsspec's wrapper of a synchronous one takes milliseconds to construct."""

    cachable = False
    mirror_sync_methods = False

    def __init__(self, read_key: ReadKey, write_key: WriteKey | None) -> None:
        super().__init__(asynchronous=True)
        self._read_key = read_key
        self._write_key = write_key

    async def _cat_file(self, path: str, start: int | None = None, end: int | None = None, **kwargs: Any) -> bytes:
        return await asyncio.to_thread(self._read_key, path.lstrip("/"), start, end)

    async def _pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **kwargs: Any) -> None:
        assert self._write_key
        await asyncio.to_thread(self._write_key, path.lstrip("/"), value)


def make_zarr_store(read_key: ReadKey, write_key: WriteKey | None = None) -> FsspecStore:
    """Make a store from functions that read a byte range of a key (or raise FileNotFoundError) and write a key."""
    return FsspecStore(_CallbackFileSystem(read_key, write_key), read_only=write_key is None, path="")
