"""Sequential decoding of a video file from a key frame, and a pool of idle decoders."""

import os
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import av
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter

from streamseg.video.sources.demuxer import Demuxer

# A key frame's index, its packet's index, and the fields that identify that packet after a seek.
SEEK_POINT_DTYPE = np.dtype([(field, np.int64) for field in ("frame", "packet", "pts", "position", "size")])

# Timestamps may repeat, so a frame's id is `packet_index * IDS_PER_PACKET` plus its index within that packet.
IDS_PER_PACKET = 256
MAX_REORDER_DISTANCE = 32  # between a frame's positions in decoding order and in display order
IDLE_TIMEOUT_SECONDS = 60


class CorruptPacketError(Exception):
    def __init__(self, frame_id: int) -> None:
        self.packet_index = frame_id // IDS_PER_PACKET


def decode_packets(codec_context: Any, packets: Iterable[av.Packet], first_packet_index: int) -> Iterator[Any]:
    """Yield frames in display order, each with its id as `pts`. Raise `CorruptPacketError` after the last valid one."""
    previous_id = -IDS_PER_PACKET
    for frame in _decode_and_flush_packets(codec_context, packets, first_packet_index):
        if frame.pts is None or frame.pts // IDS_PER_PACKET == previous_id // IDS_PER_PACKET:
            frame.pts = previous_id + 1
        previous_id = frame.pts
        yield frame


def _decode_and_flush_packets(
    codec_context: Any, packets: Iterable[av.Packet], first_packet_index: int
) -> Iterator[Any]:
    is_corrupt = False
    frame_id = first_packet_index * IDS_PER_PACKET
    for packet_index, packet in enumerate(packets, first_packet_index):
        frame_id = packet_index * IDS_PER_PACKET
        packet.pts = packet.dts = frame_id
        try:
            frames = codec_context.decode(packet)
        except av.FFmpegError:
            is_corrupt = True
            break
        yield from frames
    try:
        yield from codec_context.decode(None)
    except av.FFmpegError:
        is_corrupt = True
    if is_corrupt:
        raise CorruptPacketError(frame_id)


def find_intra_frame(frames: Iterator[Any], packet_index: int) -> Any:
    """Return the frame of the key packet at which decoding started, or None if it depends on earlier frames.

    Encoders that use gradual refresh flag predicted frames as key frames.
    """
    for frame in islice(frames, MAX_REORDER_DISTANCE):  # an open GOP's leading frames may come first
        if frame.pts == packet_index * IDS_PER_PACKET:
            return None if frame.pict_type in (PictureType.P, PictureType.B) else frame
    return None


class Decoder:
    """An open file, a position in it, and the most recent frames before that position."""

    def __init__(self, location: str, pool_key: object) -> None:
        self.location = location
        self.pool_key = pool_key
        self.reformatter = VideoReformatter()
        self.recent_frames: deque[Any] = deque(maxlen=1)
        self.next_frame_index = 0
        self._frames: Iterator[Any] = iter(())
        self._demuxer = Demuxer(location)
        self._is_at_start = True

    def close(self) -> None:
        self._frames = iter(())
        self.recent_frames.clear()
        self._demuxer.close()

    def __iter__(self) -> Iterator[Any]:
        for frame in self._frames:
            self.recent_frames.append(frame)
            yield frame

    def retain_frames(self, frame_count: int) -> None:
        """Keep the last `frame_count` frames from now on, and at least one."""
        self.recent_frames = deque(self.recent_frames, maxlen=max(frame_count, 1))

    def select_packets(self, start: int, stop: int) -> None:
        """Decode only packets `start` to `stop` of a newly opened file."""
        self._is_at_start = False
        packets = islice(self._demuxer.read_packets(), start, stop)
        self._frames = decode_packets(self._demuxer.codec_context, packets, start)

    def seek(self, seek_point: np.void) -> None:
        """Continue decoding from the packet of a `SEEK_POINT_DTYPE`."""
        self.recent_frames.clear()
        if self._is_at_start and seek_point["packet"] > 0:
            self._decode_first_packet()
        packets = self._find_packet(seek_point)
        self._is_at_start = False
        self._demuxer.codec_context.flush_buffers()
        self._frames = decode_packets(self._demuxer.codec_context, packets, int(seek_point["packet"]))

    def _decode_first_packet(self) -> None:
        """Decode the stream's first packet, which may have the only headers and the encoder version.

        The decoder uses that version to enable its workarounds for encoder bugs.
        """
        self._is_at_start = False
        with suppress(av.FFmpegError):
            self._demuxer.codec_context.decode(next(self._demuxer.read_packets(), None))

    def _find_packet(self, seek_point: np.void) -> Iterator[av.Packet]:
        """Return the packets from `seek_point` on. A seek is inexact, so match the packet's position and size."""
        is_seekable = seek_point["packet"] > 0 and seek_point["position"] >= 0
        for seconds_early in (0, 2, 30) if is_seekable else ():
            try:
                self._demuxer.seek(int(seek_point["pts"]) - int(seconds_early / self._demuxer.stream.time_base))
            except av.FFmpegError:
                break
            packets = self._demuxer.read_packets()
            for packet in packets:
                if (packet.pos, packet.size) == (seek_point["position"], seek_point["size"]):
                    return chain([packet], packets)
                if packet.pos is not None and packet.pos > seek_point["position"]:
                    break
        if not self._is_at_start:
            self.close()
            self._demuxer = Demuxer(self.location)
        if seek_point["packet"] == 0:
            return self._demuxer.read_packets()
        self._decode_first_packet()
        return islice(self._demuxer.read_packets(), seek_point["packet"] - 1, None)


class DecoderPool:
    """A pool of idle decoders, which avoids quadratic time when a file with one key frame is read in volumes.

    Finalizers call these methods at any moment, so there is no lock: the thread that pops a decoder owns it.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Drop all decoders without closing them."""
        self._idle_since: dict[Decoder, float] = {}
        self._has_eviction_thread = False

    def acquire(self, pool_key: object, frame_index: int) -> Decoder | None:
        """Remove and return the decoder with `pool_key` that is nearest before `frame_index`, else any with it."""
        self.start_eviction_thread()

        def rank_decoder(decoder: Decoder) -> tuple[bool, int]:
            return decoder.next_frame_index - len(decoder.recent_frames) <= frame_index, decoder.next_frame_index

        candidates = sorted(self._find_decoders(pool_key), key=rank_decoder, reverse=True)
        return next((decoder for decoder in candidates if self._idle_since.pop(decoder, None) is not None), None)

    def release(self, decoder: Decoder) -> None:
        """Add a decoder, and close the oldest ones beyond two for each CPU."""
        self._idle_since[decoder] = time.monotonic()
        self._close_decoders(list(self._idle_since.copy())[: -2 * (os.cpu_count() or 1)])

    def evict(self, pool_key: object) -> None:
        """Close the decoders with `pool_key`."""
        self._close_decoders(self._find_decoders(pool_key))

    def start_eviction_thread(self) -> None:
        """Start the eviction thread once. `release` cannot, since it may run in a finalizer."""
        if not self._has_eviction_thread:
            self._has_eviction_thread = True
            threading.Thread(target=self._evict_expired_decoders, name="streamseg-decoders", daemon=True).start()

    def _find_decoders(self, pool_key: object) -> list[Decoder]:
        return [decoder for decoder in self._idle_since.copy() if decoder.pool_key == pool_key]

    def _evict_expired_decoders(self) -> None:
        while True:
            time.sleep(IDLE_TIMEOUT_SECONDS / 4)
            cutoff = time.monotonic() - IDLE_TIMEOUT_SECONDS
            self._close_decoders([decoder for decoder, since in self._idle_since.copy().items() if since < cutoff])

    def _close_decoders(self, decoders: list[Decoder]) -> None:
        for decoder in decoders:
            if self._idle_since.pop(decoder, None) is not None:
                decoder.close()


decoder_pool = DecoderPool()
if hasattr(os, "register_at_fork"):  # a child would share its parent's file offsets
    os.register_at_fork(after_in_child=decoder_pool.reset)
