"""The prompts file that the viewer edits, with its undo history."""

import json
import shutil
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from streamseg.errors import InputError, StorageError, StreamsegError
from streamseg.store.outputs import stage_file
from streamseg.tracking.prompt_file import Entry, decode_prompt_file, validate_entries

MAX_UNDO_COUNT = 1000


class PromptDocument[Value]:
    """The file at `path`, and the `value` that `resolve` computes from its entries. Only one thread may modify it.

    The file is the only copy of the work. Each change reads it first, so it applies to whatever another program has
    saved, and is written only if `resolve` accepts it. A file that does not resolve is never replaced.

    Attributes
    ----------
    value
        Of the last content that was valid.
    error : str
        Why the file's current content is invalid, or "".
    """

    def __init__(self, path: Path, resolve: Callable[[list[Entry]], Value]) -> None:
        self.path = path
        self.value = resolve([])
        self.error = ""
        self.undo_stack: deque[bytes] = deque(maxlen=MAX_UNDO_COUNT)
        self.redo_stack: deque[bytes] = deque()
        self._resolve = resolve
        self._valid_content: bytes | None = None  # None until the file has been loaded
        self._last_read_content: bytes | None = None

    def is_stale(self) -> bool:
        """Test whether the file differs from what was last read. Any thread may call this."""
        with suppress(StorageError):
            return self._read_content() != self._last_read_content
        return not self.error

    def reload(self) -> None:
        """Load the file if it has changed, as a step that can be undone. A failure sets `error`."""
        try:
            content = self._read_content()
            self._last_read_content = content
            if content != self._valid_content:
                self._record_change(content, self._resolve_content(content))
            self.error = ""
        except StreamsegError as error:
            self.error = f"{str(error).rstrip('.')}. {self.path.name} is unchanged; correct it to continue editing."

    def edit(self, transform: Callable[[list[Entry]], Sequence[Entry]]) -> None:
        """Replace the file's entries, as they are in its JSON, with the result of `transform`."""
        content = _encode_entries(transform(self._decode_content(self.read_valid_content())))
        if content != self._valid_content:
            self._record_change(content, self._save_content(content))

    def undo(self) -> None:
        """Restore the content before the last change, if there is one."""
        self._restore_content(self.undo_stack, self.redo_stack)

    def redo(self) -> None:
        """Restore the content before the last `undo`, unless there has been a change since."""
        self._restore_content(self.redo_stack, self.undo_stack)

    def read_valid_content(self) -> bytes:
        """Reload the file and return its content, or raise `InputError` if it is invalid."""
        self.reload()
        if self.error or self._valid_content is None:
            raise InputError(self.error)
        return self._valid_content

    def _restore_content(self, source: deque[bytes], destination: deque[bytes]) -> None:
        current_content = self.read_valid_content()
        if source:
            self.value = self._save_content(source[-1])
            self._valid_content = source.pop()
            destination.append(current_content)

    def _record_change(self, content: bytes, value: Value) -> None:
        if self._valid_content is not None:
            self.undo_stack.append(self._valid_content)
        self.redo_stack.clear()
        self._valid_content = content
        self.value = value

    def _save_content(self, content: bytes) -> Value:
        value = self._resolve_content(content)
        try:
            with stage_file(self.path.resolve(), overwrite=True) as staged_path:  # locked, synced and renamed
                staged_path.write_bytes(content)
                with suppress(FileNotFoundError):
                    shutil.copymode(self.path, staged_path)
                if self._read_content() != self._valid_content:
                    raise InputError(f"another program changed {self.path.name} during this edit; repeat the edit")
        except (OSError, StorageError) as error:
            raise StorageError(f"the edit is not saved: {error}; choose a writable file with --prompts") from None
        self._last_read_content = content
        return value

    def _read_content(self) -> bytes:
        try:
            content = self.path.read_bytes()
        except FileNotFoundError:
            content = b""
        except OSError as error:
            raise StorageError(f"cannot read {self.path}: {error.strerror}") from None
        return content if content.strip() else _encode_entries([])

    def _decode_content(self, content: bytes) -> Any:
        return decode_prompt_file(content, self.path.name)

    def _resolve_content(self, content: bytes) -> Value:
        return self._resolve(validate_entries(self._decode_content(content), self.path.name, self.path.parent))


def _encode_entries(entries: Sequence[Entry]) -> bytes:
    """Encode a JSON list with one entry on each line, which suits editing by hand and version control."""
    lines = ",".join(f"\n  {json.dumps(entry, ensure_ascii=False)}" for entry in entries)
    return f"[{lines}\n]\n".encode(errors="backslashreplace")
