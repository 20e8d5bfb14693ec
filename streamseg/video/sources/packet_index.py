"""The index of a file's displayed frames: their order, timestamps, content hashes and seek points."""

from array import array
from contextlib import ExitStack, closing
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
import numpy as np
import xxhash

from streamseg.errors import InputError
from streamseg.video.sources.base import DEFAULT_FPS, get_median_interval, make_uniform_timestamps
from streamseg.video.sources.bitstream import make_single_frame_check
from streamseg.video.sources.decoder import (
    IDS_PER_PACKET,
    MAX_REORDER_DISTANCE,
    SEEK_POINT_DTYPE,
    CorruptPacketError,
    Decoder,
    decode_packets,
    decoder_pool,
    find_intra_frame,
)
from streamseg.video.sources.demuxer import Demuxer, capture_ffmpeg_errors

MISSING_VALUE = np.iinfo(np.int64).min
PACKET_DTYPE = np.dtype(
    [(field, np.int64) for field in ("pts", "dts", "position", "size", "key", "discard", "corrupt")]
)

# Other containers store only decoding times, from which FFmpeg guesses the display times.
FORMATS_WITH_PTS = {"mov", "matroska", "mpegts", "flv", "nut"}
# Their frames are drawn over earlier ones, even where a packet is flagged as a key frame.
ANIMATION_CODECS = {"gif", "apng", "webp_anim"}
_MIN_RECORDING_GAP_TICKS = 90_000  # one second in a transport stream
_UNSET_RIFF_SIZES = (bytes(4), b"\xff" * 4)


@dataclass
class FrameIndex:
    frame_ids: np.ndarray  # int64 (t,), in display order
    timestamps: np.ndarray  # float64 (t,), in seconds
    hashes: np.ndarray  # uint64 (t,), of the stream up to each frame
    seek_points: np.ndarray  # of SEEK_POINT_DTYPE
    first_frame: Any  # decoded, for its size, format and orientation
    container_crop: bytes | None  # FFmpeg's frame cropping side data
    sample_aspect_ratio: Fraction
    is_corrupt: bool
    start_time: float  # of the first frame, in seconds on the file's clock


@dataclass
class _PacketScan:
    table: np.ndarray  # of PACKET_DTYPE, up to the first sign of corruption
    running_hashes: np.ndarray  # uint64, for each packet
    second_key_packet: av.Packet | None
    is_one_frame_per_packet: bool
    is_corrupt: bool


def build_index(location: str, pool_key: object) -> FrameIndex:
    """Index a file from its packets if their headers and timestamps suffice, and otherwise by decoding it.

    The decoder of the first frame may be left in the pool under `pool_key`, for the first read.
    """
    with closing(Demuxer(location)) as demuxer:
        scan = _scan_packets(demuxer)
        table = scan.table
        has_pts = demuxer.format_name in FORMATS_WITH_PTS
        display_order = _get_display_order(scan, has_pts, demuxer.codec_context.has_b_frames)
        first_key_index = int(np.argmax(table["key"])) if len(table) else 0  # earlier packets cannot be decoded
        if not _has_independent_key_frames(scan, demuxer):
            table["key"][first_key_index + 1 :] = 0
        time_base = float(demuxer.stream.time_base)
        fps = float(demuxer.stream.guessed_rate or DEFAULT_FPS)
        ratio = demuxer.stream.sample_aspect_ratio
        sample_aspect_ratio = Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(1)
        container_crop = demuxer.codec_context.coded_side_data.get("frame_cropping")
        reorder_depth = demuxer.codec_context.reorder_depth
    # Both keep the codec's reference frames alive.
    del demuxer
    scan.second_key_packet = None

    is_corrupt = scan.is_corrupt
    first_frame = None
    displayed_ids: Any = []
    with ExitStack() as resources:
        decoder = resources.enter_context(closing(Decoder(location, pool_key)))
        decoder.select_packets(first_key_index, len(table))
        try:
            for frame in decoder:
                first_frame = first_frame or frame
                displayed_ids.append(frame.pts)
                if display_order is not None:
                    all_ids = display_order * IDS_PER_PACKET
                    displayed_ids = all_ids[np.argmax(all_ids == frame.pts) :]
                    break
        except CorruptPacketError:
            is_corrupt = True
        if first_frame and display_order is not None and first_key_index == 0 and not is_corrupt:
            decoder.next_frame_index = 1
            decoder_pool.start_eviction_thread()
            decoder_pool.release(decoder)
            resources.pop_all()
    if first_frame is None:
        raise InputError(f"{location} is empty or damaged: no frames are good")

    frame_ids = np.asarray(displayed_ids, np.int64)
    if is_corrupt:  # lost B-frames may belong before the last few frames
        frame_ids = frame_ids[: max(len(frame_ids) - reorder_depth, 1)]
    packet_indices = frame_ids // IDS_PER_PACKET
    ticks = table["pts"][packet_indices] if has_pts else table["dts"][np.sort(packet_indices)]
    if (ticks == MISSING_VALUE).any():
        timestamps = make_uniform_timestamps(len(frame_ids), fps)
    else:
        timestamps = _convert_to_seconds(ticks if _has_clock_reset(table) else np.sort(ticks), time_base)
    # A frame's data, such as its second field, may extend to the packet before the next frame's.
    boundaries = np.append(np.unique(packet_indices), len(table))
    last_packets = boundaries[np.searchsorted(boundaries, packet_indices, side="right")] - 1
    hashes = scan.running_hashes[last_packets] ^ (frame_ids % IDS_PER_PACKET).astype(np.uint64)
    seek_points = _make_seek_points(table, frame_ids, first_key_index)
    first_pts = int(table["pts"][packet_indices[0]])
    start_time = 0.0 if first_pts == MISSING_VALUE else first_pts * time_base
    return FrameIndex(
        frame_ids,
        timestamps,
        hashes,
        seek_points,
        first_frame,
        container_crop,
        sample_aspect_ratio,
        is_corrupt,
        start_time,
    )


def _scan_packets(demuxer: Demuxer) -> _PacketScan:
    rows = array("q")
    hashes = array("Q")
    hasher = xxhash.xxh3_64(demuxer.codec_context.extradata or b"")
    is_single_frame = make_single_frame_check(demuxer.codec_context)
    is_one_frame_per_packet = True
    key_packets: list[av.Packet] = []
    is_corrupt = False
    with capture_ffmpeg_errors() as errors:

        def has_demuxer_error() -> bool:
            return any(component == demuxer.container.format.name for _, component, _ in errors)

        try:
            for packet in demuxer.read_packets():
                if has_demuxer_error():
                    break
                errors.clear()
                flags = (packet.is_keyframe, packet.is_discard, packet.is_corrupt)
                row = (packet.pts, packet.dts, packet.pos, packet.size, *flags)
                rows.extend(MISSING_VALUE if value is None else value for value in row)
                data = memoryview(packet)
                hasher.update(data)
                for side_data in packet.iter_sidedata():
                    if side_data.data_type in ("palette", "new_extradata"):
                        hasher.update(bytes(side_data))
                hashes.append(hasher.intdigest())
                is_one_frame_per_packet = is_one_frame_per_packet and is_single_frame(data)
                if packet.is_keyframe and len(key_packets) < 2:
                    key_packets.append(packet)
            is_corrupt = has_demuxer_error()
        except av.FFmpegError:
            is_corrupt = True
    table = np.frombuffer(rows, PACKET_DTYPE)
    for packet_index in np.flatnonzero(table["corrupt"]).tolist():
        if not (demuxer.format_name == "mpegts" and _is_transport_stream_join(table, packet_index)):
            table = table[:packet_index]
            is_corrupt = True
            break
    return _PacketScan(
        table,
        np.frombuffer(hashes, np.uint64),
        key_packets[1] if len(key_packets) > 1 else None,
        is_one_frame_per_packet,
        is_corrupt or _is_shorter_than_declared(table, demuxer),
    )


def _is_transport_stream_join(table: np.ndarray, packet_index: int) -> bool:
    """Return whether this packet's continuity counter error marks the start of a concatenated stream.

    The parser's delay puts the flag two packets before the new recording's first.
    """
    following = table[packet_index : packet_index + 4]
    if _has_clock_reset(following):
        return True
    if len(following) < 3 or not following["key"][2]:
        return False
    # A short gap before a key frame is more likely a few lost frames than a pause between recordings.
    if MISSING_VALUE in following["dts"][1:3]:
        return True
    gap = following["dts"][2] - following["dts"][1]
    interval = get_median_interval(table["dts"][table["dts"] != MISSING_VALUE])
    return bool(gap < 1.5 * interval or gap > _MIN_RECORDING_GAP_TICKS)


def _has_clock_reset(table: np.ndarray) -> bool:
    return bool((np.diff(table["dts"][table["dts"] != MISSING_VALUE]) < 0).any())


def _is_shorter_than_declared(table: np.ndarray, demuxer: Demuxer) -> bool:
    if demuxer.format_name == "mov":
        return len(table) < sum(entry.size > 0 for entry in demuxer.stream.index_entries)
    # An AVI header counts ticks, of which some may hold no frame. A muxer that cannot seek leaves placeholders.
    if demuxer.format_name == "avi" and len(table) and demuxer.header[4:] not in _UNSET_RIFF_SIZES:
        return bool(table["dts"][-1] + np.diff(table["dts"], prepend=-1).max() < demuxer.stream.frames)
    return False


def _has_independent_key_frames(scan: _PacketScan, demuxer: Demuxer) -> bool:
    packet = scan.second_key_packet
    if demuxer.codec_name in ANIMATION_CODECS:
        return False
    is_field_coded = demuxer.codec_name in ("h264", "mpeg2video") and not scan.is_one_frame_per_packet
    if packet is None or packet.is_discard or is_field_coded:
        return True  # `VideoFile` checks each key frame when it seeks
    try:
        return find_intra_frame(decode_packets(demuxer.codec_context, [packet], 0), 0) is not None
    except CorruptPacketError:
        return True  # reported when that frame is read


def _get_display_order(scan: _PacketScan, has_pts: bool, has_b_frames: bool) -> np.ndarray | None:
    """Return the packet indices in display order, or None if only decoding the whole file can determine it."""
    if not scan.is_one_frame_per_packet:
        return None
    pts = scan.table["pts"]
    order = np.arange(len(pts))
    # B-frames may begin after the packets that FFmpeg probes, as in a second recording.
    if has_b_frames or (has_pts and (np.diff(pts[pts != MISSING_VALUE]) < 0).any()):
        order = np.argsort(pts, kind="stable")
        distance = np.abs(order - np.arange(len(order))).max(initial=0)
        is_unambiguous = (
            MISSING_VALUE not in pts and (np.diff(pts[order]) > 0).all() and not _has_clock_reset(scan.table)
        )
        if not (has_pts and is_unambiguous and 0 < distance <= MAX_REORDER_DISTANCE):
            return None
    return order[scan.table["discard"][order] == 0]


def _convert_to_seconds(ticks: np.ndarray, time_base: float) -> np.ndarray:
    intervals = np.diff(ticks, prepend=ticks[0]).astype(float)
    intervals[intervals < 0] = get_median_interval(ticks)  # a clock reset between two recordings
    return np.cumsum(intervals) * time_base


def _make_seek_points(table: np.ndarray, frame_ids: np.ndarray, first_key_index: int) -> np.ndarray:
    frame_by_packet = np.full(len(table), -1)
    frame_indices = np.flatnonzero(frame_ids % IDS_PER_PACKET == 0)
    frame_by_packet[frame_ids[frame_indices] // IDS_PER_PACKET] = frame_indices
    frame_by_packet[first_key_index] = 0
    key_indices = np.union1d(np.flatnonzero((table["key"] > 0) & (frame_by_packet > 0)), [first_key_index])
    key_rows = table[key_indices]
    seek_points = np.zeros(len(key_indices), SEEK_POINT_DTYPE)
    seek_points["frame"] = frame_by_packet[key_indices]
    seek_points["packet"] = key_indices
    seek_points["size"] = key_rows["size"]
    seek_points["pts"] = np.where(key_rows["pts"] != MISSING_VALUE, key_rows["pts"], key_rows["dts"])
    seek_points["position"] = np.where(seek_points["pts"] != MISSING_VALUE, key_rows["position"], -1)
    return seek_points
