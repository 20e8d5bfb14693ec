"""Random access to the frames of a video file."""

import copy
import uuid
import weakref
from collections.abc import Iterator
from itertools import chain
from typing import Any, Self

import av
import numpy as np
import xxhash

from streamseg.errors import InputError
from streamseg.locations import get_file_signature, get_location_path
from streamseg.video.sources.base import CorruptFrameError, LazyImage, Source
from streamseg.video.sources.decoder import (
    IDS_PER_PACKET,
    MAX_REORDER_DISTANCE,
    CorruptPacketError,
    Decoder,
    decoder_pool,
    find_intra_frame,
)
from streamseg.video.sources.display import DisplayTransform
from streamseg.video.sources.packet_index import build_index

# If an unfinished read is in a reference cycle, the garbage collector closes every generator that only the cycle
# reaches. This reference protects those inside its decoder, which the read returns to the pool.
_active_decoders: set[Decoder] = set()


class VideoFile(Source):
    """A source for any file that FFmpeg decodes. Each decoded frame is checked against the frame index."""

    def __init__(self, location: str) -> None:
        self.location = location
        # Only this object and its subclips share decoders: a later one may find other content at `location`.
        self.pool_key = uuid.uuid4()
        self._pool_handle: object = _PoolHandle(self.pool_key)
        self._indexed_signature = get_file_signature(self.location)
        try:
            index = build_index(location, self.pool_key)
        except av.FFmpegError as error:
            is_mp4 = get_location_path(location).lower().endswith((".mp4", ".mov", ".m4v"))
            hint = "; if it was truncated, its index is lost and no frames are good" if is_mp4 else ""
            raise InputError(f"{location} cannot be read as a video ({error.strerror}){hint}") from None
        self._frame_ids = index.frame_ids
        self._seek_points = index.seek_points
        self._offset = 0  # the file's index of this subclip's first frame
        self._file_frame_count = len(index.frame_ids)
        self._overlap = 0
        self.timestamps = index.timestamps
        self.start_time = index.start_time
        self.keyframes = self._get_keyframes()
        self.corruption = f"{location} is truncated or damaged" if index.is_corrupt else None

        frame = index.first_frame
        transform = DisplayTransform.from_frame(frame, index.container_crop)
        self._transform = transform
        self.height, self.width = transform.size
        self.dtype = transform.dtype
        self.retained_frame_bytes = sum(plane.buffer_size for plane in frame.planes)
        self.sample_aspect_ratio = index.sample_aspect_ratio ** (-1 if transform.is_transposed else 1)
        # The container can change these without changing a packet.
        geometry = (*transform.coded_size, *transform.crop, transform.is_transposed, *transform.flipped_axes)
        color_tags = (frame.colorspace, frame.color_range, frame.color_trc, frame.color_primaries)
        parameters = np.array([*color_tags, *geometry], "<i8").tobytes()
        self._hashes = index.hashes ^ np.uint64(xxhash.xxh3_64_intdigest(parameters))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_pool_handle": None}

    def subclip(self, start: int, stop: int) -> Self:
        subclip = copy.copy(self)
        subclip._pool_handle = self._pool_handle
        subclip._offset = self._offset + start
        subclip._frame_ids = self._frame_ids[start:stop]
        subclip._hashes = self._hashes[start:stop]
        point_indices = np.r_[0, max(self._find_seek_point(start), 1) : self._find_seek_point(stop) + 1]
        subclip._seek_points = self._seek_points[point_indices]
        subclip.timestamps = self.timestamps[start:stop]
        subclip.keyframes = subclip._get_keyframes()
        return subclip

    def set_overlap(self, frame_count: int) -> None:
        self._overlap = frame_count

    def get_signature(self) -> object:
        signature = get_file_signature(self.location)
        return signature if signature == self._indexed_signature else None  # the index may be of other content

    def hash_frames(self) -> np.ndarray:
        """Return the hashes of the content that was indexed. To hash the current content, open the file again."""
        return self._hashes

    def read(self, start: int, stop: int) -> Iterator[np.ndarray]:
        return (np.asarray(image) for image in self.read_lazily(start, stop))

    def read_lazily(self, start: int, stop: int) -> Iterator[LazyImage]:
        decoder = decoder_pool.acquire(self.pool_key, self._offset + start) or self._open_decoder()
        decoder.retain_frames(self._overlap)
        is_reusable = False
        _active_decoders.add(decoder)
        try:
            for frame in self._decode_frames(decoder, start, stop):
                image = self._transform.apply(frame, decoder.reformatter)
                is_reusable = True  # the caller may close the generator here
                yield image
                is_reusable = False
            is_reusable = True
        finally:
            # With an overlap, several subclips may reach the end of the file.
            if is_reusable and (self._overlap or decoder.next_frame_index < self._file_frame_count):
                decoder_pool.release(decoder)
            else:
                decoder.close()
            _active_decoders.discard(decoder)

    def _open_decoder(self) -> Decoder:
        try:
            return Decoder(self.location, self.pool_key)
        except av.FFmpegError as error:
            raise InputError(f"{self.location} can no longer be read ({error.strerror})") from None

    def _get_keyframes(self) -> np.ndarray | None:
        indices = self._seek_points["frame"] - self._offset
        indices = indices[(indices >= 0) & (indices < len(self))]
        return None if len(indices) == len(self) else indices

    def _find_seek_point(self, frame_index: int) -> int:
        """Return the index of the last seek point at or before a frame."""
        return int(np.searchsorted(self._seek_points["frame"], self._offset + frame_index, side="right")) - 1

    def _decode_frames(self, decoder: Decoder, start: int, stop: int) -> Iterator[Any]:
        index = start
        try:
            frames = self._advance_decoder(decoder, start)
            for index in range(start, stop):
                frame = next(frames, None)
                if frame is None or frame.pts != self._frame_ids[index] or frame.is_corrupt:
                    raise CorruptPacketError(self._frame_ids[index])
                decoder.next_frame_index = max(decoder.next_frame_index, self._offset + index + 1)
                yield frame
        except (CorruptPacketError, av.FFmpegError) as error:
            if self.get_signature() != self._indexed_signature:
                raise InputError(f"{self.location} has changed since it was opened") from None
            packet_indices = self._frame_ids // IDS_PER_PACKET
            corrupt_packet = error.packet_index if isinstance(error, CorruptPacketError) else packet_indices[index]
            # B-frames that are displayed before the corrupt packet's frame are predicted from it.
            dependent_frames = np.flatnonzero(packet_indices[:index] >= corrupt_packet)
            first_invalid = int(dependent_frames[0]) if len(dependent_frames) else index
            if corrupt_packet < packet_indices.min():  # before this subclip, but after its key frame
                first_invalid = int(self._seek_points["frame"][self._find_seek_point(start)]) - self._offset
            raise CorruptFrameError(first_invalid, f"{self.location} is damaged") from None

    def _advance_decoder(self, decoder: Decoder, start: int) -> Iterator[Any]:
        """Return the frames from `start` on: from the retained frames, by decoding forwards, or else by seeking."""
        target_id = self._frame_ids[start]
        seek_point = self._seek_points[self._find_seek_point(start)]
        recent_ids = [frame.pts for frame in decoder.recent_frames]
        if target_id in recent_ids:
            return chain(list(decoder.recent_frames)[recent_ids.index(target_id) :], decoder)
        frames: Iterator[Any] = iter(decoder)
        if not (recent_ids and seek_point["frame"] <= decoder.next_frame_index <= self._offset + start):
            decoder.seek(seek_point)
            decoder.next_frame_index = 0
            frames = iter(decoder)
            if seek_point["frame"] > 0:
                key_frame = find_intra_frame(frames, seek_point["packet"])
                if key_frame is None:  # only the start of the file is a certain seek point
                    decoder.seek(self._seek_points[0])
                frames = chain([key_frame], frames) if key_frame else iter(decoder)
        for frame in frames:
            if frame.pts == target_id:
                return chain([frame], frames)
            if frame.is_corrupt and frame.pts >= seek_point["packet"] * IDS_PER_PACKET:
                raise CorruptPacketError(frame.pts)
            if frame.pts > target_id + 2 * MAX_REORDER_DISTANCE * IDS_PER_PACKET:
                break
        raise CorruptPacketError(target_id)


class _PoolHandle:
    """A handle shared by a file and its subclips, which closes their idle decoders when it is garbage-collected."""

    def __init__(self, pool_key: object) -> None:
        weakref.finalize(self, decoder_pool.evict, pool_key)
