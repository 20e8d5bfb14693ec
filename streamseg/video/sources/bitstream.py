"""Packet header parsing, to check without decoding that a packet contains exactly one displayed frame."""

import re
from collections.abc import Callable, Iterator
from typing import Any

_START_CODE = re.compile(b"\0\0\1")
_MPEG2_PICTURE_EXTENSION = re.compile(b"\0\0\1\xb5[\x80-\x8f].(.)", re.DOTALL)
_MPEG4_VOP_START = re.compile(b"\0\0\1\xb6")
_MAX_NOT_CODED_VOP_BYTES = 8  # its header, after the start code, takes about 3
_H264_SLICE_TYPES = (1, 5)
_H264_SPS_TYPE = 7
_H264_BASIC_PROFILES = (66, 77, 88)
_AV1_FRAME_HEADER_TYPES = (3, 6)


def make_single_frame_check(codec_context: Any) -> Callable[[memoryview], bool]:
    """Return a predicate that tests whether a packet contains exactly one displayed frame.

    Call it on the packets in stream order. If it returns False for any, the frames must be indexed by decoding.
    """
    match codec_context.codec.canonical_name:
        case "h264":
            check = _H264Parser(codec_context.extradata or b"").is_frame_coded
        case "vp9":
            check = _is_single_vp9_frame
        case "av1":
            check = _is_single_av1_frame
        case "mpeg2video":
            check = _is_single_mpeg2_frame
        case "mpeg4":
            check = _is_single_mpeg4_frame
        case name:  # FFmpeg outputs each HEVC field as a frame
            is_single_frame = name in ("hevc", "ffv1", "png", "gif", "qtrle") or codec_context.codec.intra_only
            return lambda data: is_single_frame

    def check_packet(data: memoryview) -> bool:
        try:
            return check(data)
        except IndexError, ValueError:  # malformed headers are for the decoder to judge
            return False

    return check_packet


class _BitReader:
    def __init__(self, data: bytes | memoryview) -> None:
        self._bits = f"{int.from_bytes(data):0{8 * len(data)}b}"
        self._position = 0

    def read_bits(self, bit_count: int) -> int:
        self._position += bit_count
        return int(self._bits[self._position - bit_count : self._position], 2)

    def read_exp_golomb(self) -> int:
        zero_count = self._bits.index("1", self._position) - self._position
        return self.read_bits(2 * zero_count + 1) - 1


def _is_single_vp9_frame(data: memoryview) -> bool:
    """Return whether a VP9 packet has exactly one displayed frame, including in a superframe."""
    offsets = [0]
    marker = data[-1]
    size_bytes = (marker >> 3 & 3) + 1
    index_bytes = 2 + size_bytes * ((marker & 7) + 1)
    if marker >> 5 == 0b110 and len(data) >= index_bytes and data[-index_bytes] == marker:
        for position in range(1 - index_bytes, -1 - size_bytes, size_bytes):
            offsets.append(offsets[-1] + int.from_bytes(data[position : position + size_bytes], "little"))
    shown_count = 0
    for offset in offsets:
        header = data[offset] << 1 if data[offset] & 0x30 == 0x30 else data[offset]  # profile 3 has a reserved bit
        shown_count += bool(header & 0b1010)  # show_existing_frame or show_frame
    return shown_count == 1


def _is_single_av1_frame(data: memoryview) -> bool:
    shown_count = 0
    position = 0
    while position < len(data):
        header = data[position]
        position += 2 if header & 4 else 1
        size = len(data) - position
        if header & 2:  # a LEB128 size follows
            size = 0
            for shift in range(0, 56, 7):
                size |= (data[position] & 0x7F) << shift
                position += 1
                if data[position - 1] < 0x80:
                    break
        if header >> 3 & 15 in _AV1_FRAME_HEADER_TYPES:
            shown_count += bool(data[position] & 0x90)  # show_existing_frame or show_frame
        position += size
    return shown_count == 1


def _is_single_mpeg2_frame(data: memoryview) -> bool:
    structures = [value[0] & 3 for value in _MPEG2_PICTURE_EXTENSION.findall(data)]
    return structures in ([3], [1, 2], [2, 1])  # a frame picture, or both fields


def _is_single_mpeg4_frame(data: memoryview) -> bool:
    offsets = [match.end() for match in _MPEG4_VOP_START.finditer(data)]
    return len(offsets) == 1 and len(data) - offsets[0] > _MAX_NOT_CODED_VOP_BYTES


class _H264Parser:
    """An H.264 header parser that detects field pictures, which FFmpeg demuxes as separate packets."""

    def __init__(self, extradata: bytes) -> None:
        self._frame_num_bits: int | None = None  # None if the sequence has only frame pictures
        is_avcc = len(extradata) > 8 and extradata[0] == 1
        self._length_bytes = (extradata[4] & 3) + 1 if is_avcc else 0
        self._pending = [extradata[8:]] if is_avcc else _START_CODE.split(extradata)[1:]

    def is_frame_coded(self, data: memoryview) -> bool:
        while self._pending:
            unit = self._pending.pop(0)
            if unit[0] & 31 == _H264_SPS_TYPE:
                self._parse_sps(unit)
        for offset in self._find_nal_units(data):
            unit_type = data[offset] & 31
            if unit_type == _H264_SPS_TYPE:
                self._parse_sps(bytes(data[offset : offset + 1024]))
            elif unit_type in _H264_SLICE_TYPES:
                if self._frame_num_bits is None:
                    return True
                reader = self._open_payload(bytes(data[offset : offset + 24]))
                for _ in ("first_mb_in_slice", "slice_type", "pic_parameter_set_id"):
                    reader.read_exp_golomb()
                reader.read_bits(self._frame_num_bits)
                return not reader.read_bits(1)  # field_pic_flag
        return False

    def _find_nal_units(self, data: memoryview) -> Iterator[int]:
        if not self._length_bytes:
            yield from (match.end() for match in _START_CODE.finditer(data))
            return
        offset = self._length_bytes
        while offset < len(data):
            yield offset
            offset += int.from_bytes(data[offset - self._length_bytes : offset]) + self._length_bytes

    @staticmethod
    def _open_payload(unit: bytes) -> _BitReader:
        return _BitReader(unit[1:].replace(b"\0\0\3", b"\0\0"))

    def _parse_sps(self, unit: bytes) -> None:
        """Read a sequence parameter set (H.264, 7.3.2.1.1) as far as frame_mbs_only_flag."""
        reader = self._open_payload(unit)
        profile = reader.read_bits(24) >> 16
        reader.read_exp_golomb()  # seq_parameter_set_id
        color_plane_bits = 0
        if profile not in _H264_BASIC_PROFILES:
            is_444 = reader.read_exp_golomb() == 3
            color_plane_bits = 2 * reader.read_bits(1) if is_444 else 0
            for _ in ("bit_depth_luma", "bit_depth_chroma"):
                reader.read_exp_golomb()
            if reader.read_bits(2) & 1:  # seq_scaling_matrix_present_flag
                for list_index in range(12 if is_444 else 8):
                    if reader.read_bits(1):
                        self._skip_scaling_list(reader, 16 if list_index < 6 else 64)
        frame_num_bits = reader.read_exp_golomb() + 4
        match reader.read_exp_golomb():  # pic_order_cnt_type
            case 0:
                reader.read_exp_golomb()
            case 1:
                reader.read_bits(1)
                for _ in ("offset_for_non_ref_pic", "offset_for_top_to_bottom_field"):
                    reader.read_exp_golomb()
                for _ in range(reader.read_exp_golomb()):
                    reader.read_exp_golomb()
        reader.read_exp_golomb()  # max_num_ref_frames
        reader.read_bits(1)
        for _ in ("width", "height"):
            reader.read_exp_golomb()
        self._frame_num_bits = None if reader.read_bits(1) else color_plane_bits + frame_num_bits

    @staticmethod
    def _skip_scaling_list(reader: _BitReader, length: int) -> None:
        scale = 8
        for _ in range(length):
            code = reader.read_exp_golomb()
            scale = (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256
            if scale == 0:
                return
