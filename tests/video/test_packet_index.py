"""Files whose packets are not one frame each give the frames that sequential decoding gives."""

import struct
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image

from streamseg.errors import InputError
from streamseg.video import open_video
from streamseg.video.sources import decoder
from streamseg.video.sources.bitstream import make_single_frame_check
from streamseg.video.sources.video_file import VideoFile
from tests.helpers.counting_clips import (
    decode_sequentially,
    make_counting_frame,
    make_x264_options,
    read_frame_index,
    write_clip,
)

X265 = {"x265-params": "keyint=12:log-level=0:pools=none"}
CODECS = [
    ("libx264", make_x264_options("bframes=0")),
    ("libx264", make_x264_options("bframes=2")),
    ("libx265", X265),
    ("mpeg2video", {}),
]


def assert_matches_playback(path, frame_count):
    expected = decode_sequentially(path)
    source = VideoFile(str(path))
    assert source.corruption is None
    assert len(source) == len(expected) == frame_count
    for start in reversed(range(frame_count)):
        stop = min(start + 2, frame_count)
        np.testing.assert_array_equal(list(source.read(start, stop)), expected[start:stop])


def read_packets(path):
    with av.open(path) as container:
        return [bytes(packet) for packet in container.demux(video=0) if packet.size]


def write_ivf(path, fourcc, packets):
    header = struct.pack("<4sHH4sHHIIII", b"DKIF", 0, 32, fourcc, 64, 48, 25, 1, len(packets), 0)
    path.write_bytes(header + b"".join(struct.pack("<IQ", len(data), pts) + data for pts, data in enumerate(packets)))
    return path


def test_vp9_hidden_frame_is_skipped(tmp_path):
    packets = read_packets(write_clip(tmp_path / "clip.ivf", 20, "libvpx-vp9", options={"keyint_min": "12"}))
    packets.insert(12, bytes([packets[12][0] & ~2]) + packets[12][1:])  # clears show_frame
    assert_matches_playback(write_ivf(tmp_path / "hidden.ivf", b"VP90", packets), 20)


def test_vp9_packet_with_two_displayed_frames(tmp_path):
    packets = read_packets(write_clip(tmp_path / "clip.ivf", 8, "libvpx-vp9"))
    index = struct.pack("<BHHB", 0xC9, len(packets[3]), len(packets[4]), 0xC9)
    packets[3:5] = [packets[3] + packets[4] + index]
    assert_matches_playback(write_ivf(tmp_path / "superframe.ivf", b"VP90", packets), 8)


def test_av1_hidden_frames_in_separate_packets(tmp_path):
    with av.open(write_clip(tmp_path / "clip.ivf", 12, "libsvtav1", options={"preset": "10"})) as container:
        splitter = av.BitStreamFilterContext("av1_frame_split", container.streams.video[0])
        packets = [bytes(part) for packet in container.demux() if packet.size for part in splitter.filter(packet)]
    assert len(packets) > 12
    assert_matches_playback(write_ivf(tmp_path / "split.ivf", b"AV01", packets), 12)


def test_mpeg4_not_coded_frame_is_skipped(tmp_path):
    with av.open(write_clip(tmp_path / "clip.mp4", 10, "mpeg4")) as source, av.open(tmp_path / "n.mp4", "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        packets = [bytes(packet) for packet in source.demux(video=0) if packet.size]
        packets.insert(5, b"\0\0\1\xb6" + int("01" "0" "1" "00101" "1" "0" "01111", 2).to_bytes(2))  # fmt: skip
        for index, data in enumerate(packets):
            packet = av.Packet(data)
            packet.pts = packet.dts = index
            packet.time_base = Fraction(1, 25)
            packet.is_keyframe = index == 0
            packet.stream = stream
            output.mux(packet)
    assert_matches_playback(tmp_path / "n.mp4", 10)


def encode_exp_golomb(*values):
    return "".join(f"{value + 1:0{2 * (value + 1).bit_length() - 1}b}" for value in values)


def make_nal_unit(header, bits, samples=b""):
    bits += "" if samples else "1"
    bits += "0" * (-len(bits) % 8)
    return b"\0\0\0\1" + bytes([header]) + int(bits, 2).to_bytes(len(bits) // 8) + samples


def make_field_coded_h264(structures):
    """Encode 16x32 frames as I_PCM macroblocks: as two fields where `structures` has "f", else as one picture."""
    ue = encode_exp_golomb
    stream = make_nal_unit(0x67, f"{77:08b}{0:08b}{30:08b}" + ue(0, 0, 2, 2) + "0" + ue(0, 0) + "00100")
    stream += make_nal_unit(0x68, ue(0, 0) + "00" + ue(0, 0, 0) + "000" + ue(0, 0, 0) + "000")
    for index, structure in enumerate(structures):
        macroblock = bytes([30 + 15 * index]) * 256 + b"\x80" * 128
        for picture_index, flags in enumerate(["10", "11"] if structure == "f" else ["0"]):
            is_idr = index == picture_index == 0
            bits = ue(0, 7, 0) + f"{index:04b}" + flags + (ue(0) + "00" if is_idr else "0") + ue(0, 25)
            samples = macroblock if structure == "f" else macroblock + b"\x0d\0" + macroblock
            stream += make_nal_unit(0x65 if is_idr else 0x61, bits, samples + b"\x80")
    return stream


@pytest.mark.parametrize("structures", ["ffffffff", "ppppppppffpf"])
def test_h264_field_pairs_are_one_frame(tmp_path, structures):
    path = tmp_path / "fields.h264"
    path.write_bytes(make_field_coded_h264(structures))
    assert len(read_packets(path)) == len(structures) + structures.count("f")
    assert_matches_playback(path, len(structures))


def test_mpeg2_single_field_packet_requires_decoding():
    is_single_frame = make_single_frame_check(av.CodecContext.create("mpeg2video", "r"))
    top, bottom, frame = (b"\0\0\1\xb5\x8f\xff" + bytes([0xF0 | structure]) for structure in (1, 2, 3))
    assert [is_single_frame(memoryview(data)) for data in (top, top + bottom, frame)] == [False, True, True]


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("interlaced.ts", "libx264", make_x264_options("interlaced=1:cqm=jvt")),
        ("interlaced.mp4", "libx264", make_x264_options("interlaced=1:cqm4=" + ",".join(map(str, range(30, 14, -1))))),
        ("hevc.mp4", "libx265", X265),
        ("vp9.webm", "libvpx-vp9", {"cpu-used": "8"}),
        ("av1.mkv", "libsvtav1", {"preset": "10"}),
        ("mpeg2.ts", "mpeg2video", {"bf": "2"}),
        ("mpeg4.mp4", "mpeg4", {}),
    ],
)
def test_ordinary_file_is_indexed_without_full_decode(tmp_path, monkeypatch, name, codec, options):
    path = write_clip(tmp_path / name, 20, codec, options=options)
    frame_ids = []
    iterate = decoder.Decoder.__iter__
    monkeypatch.setattr(decoder.Decoder, "__iter__", lambda self: (frame_ids.append(f.pts) or f for f in iterate(self)))
    assert open_video(path).n_frames == 20
    assert len(frame_ids) == 1


def write_transport_stream(path, codec, options, first, start_frame):
    times = [40 * (start_frame + index) for index in range(25)]
    return write_clip(path, 25, codec, options=options, first=first, times=times).read_bytes()


@pytest.mark.parametrize(("codec", "options"), CODECS)
@pytest.mark.parametrize("start_frame", [0, 25, 500])
def test_concatenated_transport_streams(tmp_path, codec, options, start_frame):
    path = tmp_path / "clip.ts"
    first_part = write_transport_stream(path, codec, options, 0, 0)
    path.write_bytes(first_part + write_transport_stream(path, codec, options, 25, start_frame))
    video = open_video(path)
    assert [read_frame_index(frame) for frame in video.read()] == list(range(50))
    assert (np.diff(video.timestamps) > 0).all()


@pytest.mark.parametrize(("codec", "options"), CODECS)
def test_lost_transport_packet_is_an_error(tmp_path, codec, options):
    path = write_clip(tmp_path / "clip.ts", 30, codec, options=options)
    content = path.read_bytes()
    offsets = [offset for offset in range(0, len(content), 188) if content[offset + 1] & 0x1F == 1]  # PID 0x100
    for offset in offsets[len(offsets) // 4 : -len(offsets) // 4]:
        path.write_bytes(content[:offset] + content[offset + 188 :])
        with pytest.raises(InputError, match="damaged"):
            list(open_video(path).read())


@pytest.mark.parametrize(("codec", "pixel_format"), [("mjpeg", "yuvj420p"), ("mpeg4", "yuv420p")])
def test_avi_written_to_pipe(tmp_path, codec, pixel_format):
    chunks = []
    with av.open(SimpleNamespace(write=chunks.append), "w", format="avi") as container:
        stream = container.add_stream(codec, 25, width=64, height=48, pix_fmt=pixel_format)
        for index in range(15):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(make_counting_frame(index))))
        container.mux(stream.encode(None))
    path = tmp_path / "piped.avi"
    path.write_bytes(b"".join(chunks))
    assert_matches_playback(path, 15)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="truncated"):
        open_video(path)


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp", ".avif"])
def test_animation_is_read_with_its_timing(tmp_path, suffix):
    path = tmp_path / f"clip{suffix}"
    first, *others = (Image.fromarray(make_counting_frame(index)) for index in range(6))
    first.save(path, save_all=True, append_images=others, duration=70)
    source = VideoFile(str(path))
    assert [read_frame_index(next(source.read(index, index + 1))) for index in (5, 2, 0, 3)] == [5, 2, 0, 3]
    np.testing.assert_allclose(source.timestamps, 0.07 * np.arange(6))


@pytest.mark.parametrize("suffix", [".txt", ".nfo", ".bin", ".idf"])
def test_text_file_is_rejected(tmp_path, suffix):
    path = tmp_path / f"notes{suffix}"
    path.write_text("Camera 2, by the north entrance\n" * 500)
    with pytest.raises(InputError, match="cannot be read as a video"):
        open_video(path)
