"""Frame t is the t-th frame that a player shows, wherever reading starts, or else there is an error."""

import gc
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import av
import numpy as np
import psutil
import pytest

import streamseg
from streamseg.errors import InputError, OptionError
from streamseg.video import open_video, reopen_video, write_video
from streamseg.video.sources import decoder, packet_index
from tests.helpers.counting_clips import (
    decode_sequentially,
    make_counting_frame,
    make_x264_options,
    read_frame_index,
    write_clip,
)

VARIABLE_TIMES = np.cumsum([0, *np.random.default_rng(1).integers(5, 200, 59)]).tolist()
DUPLICATE_TIMES = [40 * (t - (t % 5 == 4)) for t in range(60)]
X265 = {"x265-params": "keyint=12:open-gop=1:bframes=3:b-adapt=0:scenecut=0:log-level=0:pools=none"}
MPEG = {"bf": "2", "sc_threshold": "1000000000", "b": "2000000"}
CLIPS = {
    "b-frames.mp4": {"options": make_x264_options("bframes=3")},
    "no-b-frames.mp4": {"options": make_x264_options("bframes=0")},
    "fragmented.mp4": {"options": make_x264_options("bframes=3"), "muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "open-gop.mp4": {"options": make_x264_options("bframes=4:open-gop=1")},
    "open-gop.mkv": {"options": make_x264_options("bframes=4:open-gop=1")},
    "open-gop.ts": {"options": make_x264_options("bframes=4:open-gop=1")},
    "open-gop.avi": {"options": make_x264_options("bframes=4:open-gop=1")},
    "raw.h264": {"options": make_x264_options("bframes=3")},
    "gradual-refresh.mp4": {"options": make_x264_options("intra-refresh=1:bframes=0")},
    "ten-bit.mp4": {"options": make_x264_options("bframes=3"), "pix_fmt": "yuv420p10le"},
    "uneven.mp4": {"options": make_x264_options("bframes=3"), "times": VARIABLE_TIMES},
    "repeated.mkv": {"options": make_x264_options("bframes=0"), "times": DUPLICATE_TIMES},
    "repeated-b-frames.mkv": {"options": make_x264_options("bframes=3"), "times": DUPLICATE_TIMES},
    "hevc.mp4": {"codec": "libx265", "options": X265},
    "vp8.webm": {"codec": "libvpx", "options": {"b": "2000000"}},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"b": "2000000", "cpu-used": "8"}},
    "live.webm": {"codec": "libvpx", "options": {"b": "2000000"}, "muxer": {"live": "1"}},
    "mpeg2.mpg": {"codec": "mpeg2video", "options": MPEG},
    "mpeg4.avi": {"codec": "mpeg4", "options": MPEG},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "animation.gif": {"codec": "gif", "pix_fmt": "rgb8"},
}


def assert_random_access_matches_playback(path, fresh_decoders):
    expected = decode_sequentially(path)
    video = open_video(path)
    assert video.n_frames == len(expected) == len(video.timestamps)
    assert (np.diff(video.timestamps) >= 0).all()
    for start in np.random.default_rng(0).permutation(video.n_frames)[:: 1 if fresh_decoders else 2]:
        if fresh_decoders:
            decoder.decoder_pool.evict(video.source.pool_key)
        volume = pickle.loads(pickle.dumps(video.subclip(start, start + 7)))
        np.testing.assert_array_equal(list(volume.read()), expected[start : start + 7])
    return [read_frame_index(frame) for frame in expected]


@pytest.mark.parametrize("name", CLIPS)
@pytest.mark.slow
def test_random_access_matches_sequential_decoding(tmp_path, name):
    path = write_clip(tmp_path / name, **CLIPS[name])
    for fresh_decoders in (True, False):
        assert assert_random_access_matches_playback(path, fresh_decoders) == list(range(60))


@pytest.mark.parametrize(("name", "times"), [("uneven.mp4", VARIABLE_TIMES), ("repeated.mkv", DUPLICATE_TIMES)])
def test_timestamps_match_container(tmp_path, name, times):
    video = open_video(write_clip(tmp_path / name, **CLIPS[name]), frames="10:")
    np.testing.assert_allclose(video.timestamps, np.array(times[10:]) / 1000)


def copy_packets(source, destination, keep=lambda number: True, shift=0):
    with av.open(str(source)) as container, av.open(str(destination), "w") as copy:
        stream = copy.add_stream_from_template(container.streams.video[0])
        for number, packet in enumerate(container.demux(video=0)):
            if packet.size and keep(number):
                ticks = round(shift / 25 / packet.time_base)
                packet.pts += ticks
                packet.dts += ticks
                packet.stream = stream
                copy.mux(packet)
    return destination


def test_edit_list_discards_frames(tmp_path):
    original = write_clip(tmp_path / "whole.mp4", **CLIPS["b-frames.mp4"])
    assert assert_random_access_matches_playback(
        copy_packets(original, tmp_path / "trimmed.mp4", shift=-17), True
    ) == list(range(17, 60))


def test_packets_before_first_key_frame_are_skipped(tmp_path):
    original = write_clip(tmp_path / "whole.ts", **CLIPS["open-gop.ts"])
    cut = copy_packets(original, tmp_path / "cut.ts", keep=lambda number: number >= 5)
    assert [read_frame_index(frame) for frame in open_video(cut).read()] == list(range(12, 60))


def test_clock_reset_preserves_frame_order(tmp_path):
    parts = [
        write_clip(tmp_path / f"{first}.ts", options=make_x264_options("bframes=2"), n=64, first=first)
        for first in (0, 64)
    ]
    (tmp_path / "both.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert assert_random_access_matches_playback(tmp_path / "both.ts", False) == list(range(128))
    np.testing.assert_allclose(open_video(tmp_path / "both.ts").timestamps, np.arange(128) / 25)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("hflip", [False, True])
def test_display_matrix_is_applied(tmp_path, degrees, hflip):
    path = write_clip(tmp_path / "phone.mp4", n=2, degrees=degrees, hflip=hflip)
    expected = np.rot90(decode_sequentially(path)[1], degrees // 90)
    video = open_video(path)
    assert (video.height, video.width) == expected.shape[:2]
    np.testing.assert_array_equal(video.frame(1), expected[:, ::-1] if hflip else expected)


def assert_reports_valid_prefix(path, min_frame_count, original):
    with pytest.raises(InputError, match=r"first \d+ frames are good") as raised:
        list(open_video(path).read())
    frame_range = re.search(r"frames=(0:\d+)", str(raised.value))[1]
    frames = list(open_video(path, frames=frame_range).read())
    assert min_frame_count <= len(frames) == int(frame_range[2:])
    np.testing.assert_array_equal(frames, original[: len(frames)])


def get_packet_extents(path):
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


@pytest.mark.parametrize(
    "name", ["b-frames.mp4", "no-b-frames.mp4", "open-gop.mkv", "vp9.webm", "mjpeg.avi", "mpeg4.avi"]
)
@pytest.mark.parametrize("packet", [30, 31, 32, 59])
@pytest.mark.parametrize("fraction", [0, 0.5])
def test_truncation_reports_valid_frame_count(tmp_path, name, packet, fraction):
    path = write_clip(tmp_path / name, **CLIPS[name], muxer={"movflags": "faststart"} if "mp4" in name else {})
    original = decode_sequentially(path)
    position, size = get_packet_extents(path)[packet]
    path.write_bytes(path.read_bytes()[: position + int(size * fraction)])
    assert_reports_valid_prefix(path, packet - 6, original)


@pytest.mark.parametrize("name", ["b-frames.mp4", "open-gop.mkv", "vp9.webm"])
@pytest.mark.parametrize("packet", [24, 29, 30])
def test_zeroed_bytes_report_valid_frame_count(tmp_path, name, packet):
    path = write_clip(tmp_path / name, **CLIPS[name])
    original = decode_sequentially(path)
    position, _ = get_packet_extents(path)[packet]
    content = bytearray(path.read_bytes())
    content[position : position + 400] = bytes(400)
    path.write_bytes(content)
    assert_reports_valid_prefix(path, packet - 6, original)


@pytest.mark.parametrize("content", [b"", b"not a video", None])
def test_unreadable_file_error_names_path(tmp_path, content):
    path = write_clip(tmp_path / "bad.mp4")
    path.write_bytes(path.read_bytes()[:2000] if content is None else content)
    with pytest.raises(InputError, match=r"bad\.mp4 cannot be read as a video"):
        open_video(path)


@pytest.fixture
def decoded_ids(monkeypatch):
    """The id of each frame that is decoded."""
    frame_ids = []
    decode_packets = decoder.decode_packets

    def record_frames(*arguments):
        for frame in decode_packets(*arguments):
            frame_ids.append(frame.pts)
            yield frame

    monkeypatch.setattr(decoder, "decode_packets", record_frames)
    monkeypatch.setattr(packet_index, "decode_packets", record_frames)
    return frame_ids


def test_indexing_and_seeking_decode_minimal_frames(tmp_path, decoded_ids):
    video = open_video(write_clip(tmp_path / "clip.mp4", **CLIPS["open-gop.mp4"]))
    assert video.keyframes.tolist() == [0, 12, 24, 36, 48]
    assert len(decoded_ids) == 2
    list(video.read(36, 40))
    assert len(decoded_ids) == 2 + 4


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.slow
def test_single_key_frame_decodes_linearly_and_closes_files(tmp_path, decoded_ids, threads):
    path = write_clip(tmp_path / "clip.mp4", n=240, options=make_x264_options("keyint=999"))
    video = open_video(path)
    assert video.keyframes.tolist() == [0]
    starts = range(0, 200, 8)
    with ThreadPoolExecutor(threads) as pool:
        shown = list(
            pool.map(
                lambda v: [*map(read_frame_index, v.read())], [video.subclip(s, s + 10, overlap=2) for s in starts]
            )
        )
    assert shown == [list(range(start, start + 10)) for start in starts]
    assert len(decoded_ids) <= (2 * threads - 1) * 210  # seeking each time would decode 2,650
    del video, pool
    gc.collect()
    assert str(path) not in [file.path for file in psutil.Process().open_files()]


@pytest.mark.slow
def test_segment_caches_frames_within_memory_limit(tmp_path, decoded_ids):
    path = write_clip(tmp_path / "clip.mp4", n=24, options=make_x264_options("keyint=999"))
    segment = partial(streamseg.segment, path, frames="2:", volume_frames=8, workers=1)
    cached = segment()
    assert len(decoded_ids) == 24
    memory_limit = segment(dry_run=True).memory - 1
    decoded_ids.clear()
    uncached = segment(memory_limit=memory_limit)
    assert len(decoded_ids) == 2 * 24
    assert np.array_equal(cached.cut(0)[:], uncached.cut(0)[:]) and cached.regions().equals(uncached.regions())


def test_concatenation_uses_natural_order(tmp_path):
    for number, first in ((2, 0), (10, 20), (11, 40)):
        write_clip(tmp_path / f"part{number}.mp4", n=20, first=first)
    video = reopen_video(open_video([tmp_path / "part*.mp4"], frames="5:55").describe())
    assert [read_frame_index(frame) for frame in video.subclip(10, 40).read()] == list(range(15, 45))
    np.testing.assert_allclose(video.timestamps, np.arange(5, 55) / 25)
    assert {15, 35} <= set(video.keyframes)
    with pytest.raises(InputError, match="cannot join"):
        open_video([tmp_path / "part2.mp4", np.zeros((2, 5, 5), np.uint8)])


def test_non_utf8_metadata_is_accepted(tmp_path):
    path = write_clip(tmp_path / "clip.avi", n=3, **CLIPS["mjpeg.avi"])
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"caf\xe9"))
    assert [*map(read_frame_index, open_video(path).read())] == [0, 1, 2]


def test_url_and_path_give_equal_frames(tmp_path):
    import fsspec

    path = write_clip(tmp_path / "clip.mp4")
    fsspec.filesystem("memory").pipe(f"/{tmp_path.name}.mp4", path.read_bytes())
    np.testing.assert_array_equal(
        list(open_video(f"memory://{tmp_path.name}.mp4").read(30, 33)), decode_sequentially(path)[30:33]
    )


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm"])
@pytest.mark.parametrize("size", [(1, 1), (47, 63), (48, 64)])
def test_write_video_preserves_size_color_and_timestamps(tmp_path, suffix, size):
    times = [1.0, 1.04, 1.04, 1.5, 1.6]
    frames = [np.full((*size, 3), (200, 40 * t, 30), np.uint8) for t in range(5)]
    write_video(tmp_path / f"out{suffix}", frames, times)
    video = open_video(tmp_path / f"out{suffix}")
    np.testing.assert_allclose(video.timestamps, np.subtract(times, 1), atol=0.002)
    np.testing.assert_allclose(list(video.read()), frames, atol=6)


@pytest.mark.parametrize("suffix", [".mov", ".mkv", ".webm"])
@pytest.mark.parametrize("size", [(1, 1), (31, 33), (31, 34)])
def test_write_video_accepts_rgba_of_any_size(tmp_path, suffix, size):
    write_video(tmp_path / f"out{suffix}", np.full((2, *size, 4), 200, np.uint8))
    np.testing.assert_allclose(list(open_video(tmp_path / f"out{suffix}").read()), np.full((2, *size, 3), 200), atol=6)


def test_12_bit_values_in_gray16_use_12_bit_range(tmp_path):
    gray = make_counting_frame(5)[..., 0]
    with av.open(str(tmp_path / "camera.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 25, width=64, height=48, pix_fmt="gray16le")
        frame = av.VideoFrame.from_ndarray(np.rint(gray * (4095 / 255)).astype(np.uint16), format="gray16le")
        container.mux(stream.encode(frame) + stream.encode(None))
    np.testing.assert_array_equal(open_video(tmp_path / "camera.mkv").frame(0)[..., 0], gray)


def test_write_video_rejects_unknown_suffix(tmp_path):
    with pytest.raises(OptionError, match=r"\.mp4"):
        write_video(tmp_path / "out.txt", [make_counting_frame(0)])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("start", [0, 3])
def test_garbage_collected_reader_returns_a_usable_decoder(tmp_path, start):
    video = open_video(write_clip(tmp_path / "clip.mp4", n=12))
    video.frame(11)  # closes the pooled decoder, so that the next reader opens its own
    cycle = [video.read(start)]
    cycle.append(cycle)
    assert read_frame_index(next(cycle[0])) == start
    del cycle
    gc.collect()
    assert list(map(read_frame_index, video.read(start + 1))) == list(range(start + 1, 12))


def test_garbage_collection_during_reads_is_safe(tmp_path):
    path = write_clip(tmp_path / "clip.mp4", n=6)

    def read_and_drop(start):
        cycle = [open_video(path)]
        cycle += [cycle, unfinished := cycle[0].read(start)]
        return read_frame_index(cycle[0].frame(start)), read_frame_index(next(unfinished))

    thresholds = gc.get_threshold()
    gc.set_threshold(5, 2)
    try:
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(read_and_drop, [1, 2, 3] * 20, timeout=60)) == [(1, 1), (2, 2), (3, 3)] * 20
    finally:
        gc.set_threshold(*thresholds)
