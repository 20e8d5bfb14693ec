"""Packet reading from a video file, which distinguishes storage failures from corrupt data."""

import errno
import os
import threading
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import av

from streamseg.errors import InputError, StorageError
from streamseg.locations import is_url, open_binary

# FFmpeg renders text files through these decoders.
TEXT_CODECS = {"ansi", "bintext", "idf", "xbin"}

_logging_lock = threading.Lock()


class Demuxer:
    """An open container and its main video stream, which decodes on the calling thread only."""

    def __init__(self, location: str) -> None:
        with ExitStack() as resources:
            try:
                file = resources.enter_context(open_binary(location))
            except FileNotFoundError:  # it existed when it was listed
                raise StorageError(f"cannot access {location}: it no longer exists") from None
            self.header = file.peek(8)[:8]
            self._file = _GuardedFile(file)
            # A playlist must not make FFmpeg fetch a URL, nor a remote playlist read a local file.
            options: Any = {"protocol_whitelist": "none" if is_url(location) else "file"}
            try:
                self.container: Any = resources.enter_context(av.open(self._file, "r", options=options))
            finally:
                self._file.raise_deferred_error()
            self.stream: Any = self.container.streams.best("video")
            if self.stream is None or self.stream.disposition & av.stream.Disposition.attached_pic:
                raise InputError(f"{location} holds no video stream")
            self.codec_context: Any = self.stream.codec_context
            if self.codec_context is None:
                raise InputError(f"{location} uses a video codec that FFmpeg cannot decode")
            self.codec_name: str = self.codec_context.codec.canonical_name
            if self.codec_name in TEXT_CODECS:
                raise InputError(f"{location} cannot be read as a video (it is text or raw data)")
            self.codec_context.thread_count = 1
            self.format_name: str = self.container.format.name.split(",")[0]
            self.close = resources.pop_all().close

    def read_packets(self, stream: Any = None) -> Iterator[av.Packet]:
        """Yield the next non-empty packets of `stream`, by default the video. A failed read raises `StorageError`."""
        try:
            for packet in self.container.demux(stream or self.stream):
                self._file.raise_deferred_error()
                if packet.size:
                    yield packet
        except av.FFmpegError:
            self._file.raise_deferred_error()
            raise
        self._file.raise_deferred_error()

    def seek(self, pts: int) -> None:
        """Seek to a key frame near `pts`, which may be before or after `pts`."""
        try:
            self.container.seek(pts, stream=self.stream)
        finally:
            self._file.raise_deferred_error()


class _GuardedFile:
    """A file whose callbacks record an exception and then report end of file.

    PyAV raises a callback's exception during some later call, or drops it, while the demuxer skips the unread bytes.
    """

    def __init__(self, file: Any) -> None:
        self.name = file.name
        self.tell = file.tell
        self._file = file
        self._error: BaseException | None = None
        # A generator resumes inside its `try`. A method would raise a pending KeyboardInterrupt before entering one.
        reader = self._serve_reads()
        next(reader)
        self.read = reader.send

    def _serve_reads(self) -> Generator[bytes, int]:
        data = b""
        try:
            while True:
                size = yield data
                data = b"" if self._error else self._file.read(size)
        except GeneratorExit:
            raise
        except BaseException as error:
            self._error = error
        while True:
            yield b""

    def seek(self, offset: int, whence: int) -> int:
        try:
            return self._file.seek(offset, whence)
        except BaseException as error:
            # A corrupt header may name an impossible offset.
            if not isinstance(error, ValueError) and getattr(error, "errno", None) != errno.EINVAL:
                self._error = self._error or error
            return -errno.EINVAL

    def raise_deferred_error(self) -> None:
        if self._error is not None:
            raise self._error from None


@contextmanager
def capture_ffmpeg_errors() -> Iterator[list[tuple[int, str, str]]]:
    """Collect this thread's FFmpeg errors as (level, component, message), then restore the logging configuration.

    Demuxers skip what they cannot parse and stop where a file is truncated, and report that only in the log.
    """
    with _logging_lock, av.logging.Capture() as errors, ExitStack() as restore:
        if _is_default_log_callback_active():
            restore.callback(av.logging.restore_default_callback)
        restore.callback(av.logging.set_level, av.logging.get_level())
        restore.callback(av.logging.set_skip_repeated, av.logging.get_skip_repeated())
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)
        errors.clear()
        yield errors


def _is_default_log_callback_active() -> bool:
    """Return whether FFmpeg logs to stderr. Neither library has a getter, so log one line with stderr redirected."""
    marker = "streamseg-log-probe"
    with ExitStack() as descriptors:
        try:
            stderr = os.dup(2)
        except OSError:  # the process has no stderr
            return False
        read_end, write_end = os.pipe()
        for descriptor in (stderr, read_end, write_end):
            descriptors.callback(os.close, descriptor)
        os.set_blocking(read_end, False)
        try:
            os.dup2(write_end, 2)
            av.logging.log(av.logging.PANIC, marker, f"{marker}\n")
        finally:
            os.dup2(stderr, 2)
        output = b""
        with suppress(BlockingIOError):
            output = os.read(read_end, 1 << 16)
    if marker.encode() in output:
        return True
    if output:  # written by another thread meanwhile
        os.write(2, output)
    return False
