"""Frames and rendered videos have the colors, shape and timing that a player shows."""

import ctypes
import struct
from fractions import Fraction

import av
import numpy as np
import psutil
import pytest

import streamseg
from streamseg.errors import OptionError
from streamseg.video import open_video, write_video
from streamseg.video.sources.display import BIT_EXACT
from streamseg.video.sources.video_file import VideoFile
from tests.helpers.counting_clips import decode_sequentially, make_counting_frame, write_clip


def encode_frames(path, frames, codec="ffv1", rotation=0, **fields):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25, width=frames[0].width, height=frames[0].height)
        for name, value in {"pix_fmt": frames[0].format.name, **fields}.items():
            setattr(stream.codec_context, name, value)
        stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def make_planar_frame(pixel_format, values, width=64, height=48):
    frame = av.VideoFrame(width, height, pixel_format)
    dtype = np.uint8 if frame.format.components[0].bits == 8 else np.uint16
    for plane, value in zip(frame.planes, values, strict=True):
        np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width] = value
    return frame


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv422p", "yuv444p", "yuv411p", "yuv420p10le", "yuv420p16le"])
def test_simd_and_c_paths_give_equal_pixels(tmp_path, pixel_format):
    path = write_clip(tmp_path / "clip.mkv", 2, "ffv1", pixel_format)
    if not hasattr(psutil.Process, "memory_maps"):
        pytest.skip("libavutil cannot be located on this platform")
    library = ctypes.CDLL(next(each.path for each in psutil.Process().memory_maps() if "avutil" in each.path))
    expected = list(open_video(path).read_raw())
    library.av_force_cpu_flags(0)
    try:
        np.testing.assert_array_equal(list(open_video(path).read_raw()), expected)
    finally:
        library.av_force_cpu_flags(-1)


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv422p"])
@pytest.mark.parametrize("colorspace", [1, 6, 9])
@pytest.mark.parametrize("color_range", [1, 2])
def test_yuv_conversion_matches_swscale(tmp_path, pixel_format, colorspace, color_range):
    values = np.random.default_rng(0).integers(16, 236, (20, 3))
    frames = [make_planar_frame(pixel_format, value, 33, 31) for value in values]
    for frame in frames:
        frame.colorspace = colorspace
        frame.color_range = color_range
    path = encode_frames(tmp_path / "clip.mkv", frames, colorspace=colorspace, color_range=color_range)
    expected = [frame.to_ndarray(format="rgb24", interpolation=BIT_EXACT) for frame in frames]
    np.testing.assert_allclose(np.int16(list(open_video(path).read())), expected, atol=3)


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv444p"])
@pytest.mark.parametrize(("size", "red"), [((1280, 720), (63, 102, 240)), ((720, 576), (81, 90, 240))])
def test_untagged_matrix_follows_frame_size(tmp_path, pixel_format, size, red):
    path = encode_frames(tmp_path / "clip.mkv", [make_planar_frame(pixel_format, red, *size)])
    np.testing.assert_allclose(np.int16(open_video(path).frame(0)[9, 9]), (255, 0, 0), atol=3)


@pytest.mark.parametrize("transfer", [16, 18])
@pytest.mark.parametrize("color", [(192, 32, 32), (40, 90, 150), (128, 128, 128)])
def test_hdr_is_tone_mapped_to_srgb(tmp_path, transfer, color):
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    weights = np.array([0.2627, 0.6780, 0.0593])
    nits = 203 * to_bt2020 @ ((np.array(color) / 255 + 0.055) / 1.055) ** 2.4
    if transfer == 16:
        power = (nits / 10_000) ** (2610 / 16384)
        code = ((107 / 128 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    else:
        scene = nits / 1000 * (weights @ nits / 1000) ** (-1 / 6)
        upper = 0.17883277 * np.log(np.maximum(12 * scene, 1) - 0.28466892) + 0.55991073
        code = np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)
    luma = weights @ code
    values = np.rint([64 + 876 * luma, 512 + 896 * (code[2] - luma) / 1.8814, 512 + 896 * (code[0] - luma) / 1.4746])
    frame = make_planar_frame("yuv420p10le", values)
    path = encode_frames(tmp_path / "hdr.mkv", [frame], color_trc=transfer, color_primaries=9, colorspace=9)
    np.testing.assert_allclose(np.int16(open_video(path).frame(0)[9, 9]), color, atol=6)


@pytest.mark.parametrize("pixel_format", ["gray10le", "gray12le", "gray16le", "gbrp12le", "gbrp16le", "yuv444p16le"])
def test_deep_video_keeps_stored_values(tmp_path, pixel_format):
    values = np.random.default_rng(0).integers(100, 250, (48, 64))
    planes = {"gra": [values], "gbr": [values] * 3, "yuv": [values, 32768, 32768]}[pixel_format[:3]]
    source = VideoFile(str(encode_frames(tmp_path / "clip.mkv", [make_planar_frame(pixel_format, planes)])))
    assert source.dtype == np.uint16
    np.testing.assert_allclose(np.int32(next(source.read(0, 1))[..., 0]), values, atol=pixel_format.count("yuv"))


@pytest.mark.parametrize(
    ("pixel_format", "planes"),
    [("yuv420p10le", [np.linspace(64, 200, 64), 512, 512]), ("gbrp10le", [np.linspace(0, 160, 64)] * 3)],
)
def test_dark_10_bit_footage_is_not_stretched(tmp_path, pixel_format, planes):
    frame = make_planar_frame(pixel_format, planes)
    image = open_video(encode_frames(tmp_path / "clip.mkv", [frame])).frame(0)
    np.testing.assert_allclose([int(image.min()), int(image.max())], [0, 40], atol=2)


def add_clean_aperture(path, width, height, x_offset, y_offset):
    content = bytearray(path.read_bytes())
    box = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, x_offset, 1, y_offset, 1)
    moov_offset = content.rindex(b"moov")
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        offset = content.index(name, moov_offset) - 4
        size = int.from_bytes(content[offset : offset + 4])
        content[offset : offset + 4] = (size + len(box)).to_bytes(4)
    path.write_bytes(content[: offset + size] + box + content[offset + size :])


@pytest.mark.parametrize("degrees", [0, 90])
@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_container_crop_is_applied_before_rotation(tmp_path, degrees, suffix):
    path = write_clip(tmp_path / "clip.mp4", 2, degrees=degrees)
    expected = np.rot90(decode_sequentially(path)[1][7:37, 16:56], degrees // 90)
    uncropped_hashes = open_video(path).hash_frames()
    add_clean_aperture(path, 40, 30, 4, -2)
    with av.open(path) as source, av.open(tmp_path / f"copy{suffix}", "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                output.mux(packet)
    video = open_video(tmp_path / f"copy{suffix}")
    np.testing.assert_array_equal(video.frame(1), expected)
    assert (video.hash_frames() != uncropped_hashes).all()


def write_anamorphic_clip(path, rotation=0):
    frames = [av.VideoFrame.from_ndarray(make_counting_frame(index)) for index in range(3)]
    return encode_frames(path, frames, "libx264", rotation, pix_fmt="yuv420p", sample_aspect_ratio=Fraction(2))


def test_sample_aspect_ratio_survives_rotation_concatenation_and_ingest(tmp_path):
    path = write_anamorphic_clip(tmp_path / "clip.mp4", rotation=90)
    streamseg.ingest(path, tmp_path / "clip.zarr")
    for source in (path, [path, path], tmp_path / "clip.zarr"):
        assert open_video(source).source.sample_aspect_ratio == Fraction(1, 2)


@pytest.mark.parametrize("suffix", [".mov", ".mkv", ".webm"])
@pytest.mark.parametrize("channel_count", [3, 4])
def test_write_video_stores_sample_aspect_ratio(tmp_path, suffix, channel_count):
    path = tmp_path / f"out{suffix}"
    write_video(path, np.zeros((2, 48, 64, channel_count), np.uint8), sample_aspect_ratio=Fraction(3, 2))
    assert open_video(path).source.sample_aspect_ratio == Fraction(3, 2)


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
@pytest.mark.parametrize(
    ("interval", "fps", "expected"),
    [(86_400, None, 0.1), (60, None, 0.1), (1, None, 1), (1e-6, None, 0.04), (60, 2, 0.5)],
)
def test_write_video_uses_playback_frame_rate(tmp_path, suffix, interval, fps, expected):
    write_video(tmp_path / f"out{suffix}", np.zeros((4, 16, 16), np.uint8), interval * np.arange(4), fps=fps)
    np.testing.assert_allclose(open_video(tmp_path / f"out{suffix}").timestamps, expected * np.arange(4))


@pytest.mark.parametrize("fps", [0, -1, np.nan, 1e9])
def test_write_video_rejects_impossible_fps(tmp_path, fps):
    with pytest.raises(OptionError, match="`fps`"):
        write_video(tmp_path / "out.mp4", np.zeros((2, 16, 16), np.uint8), fps=fps)


def test_render_and_cutout_apply_fps_and_aspect_ratio(tmp_path):
    result = streamseg.segment(write_anamorphic_clip(tmp_path / "clip.mp4"))
    streamseg.render(result, tmp_path / "overlay.mp4", fps=5)
    streamseg.export(result, tmp_path / "cutout.mov", fps=5, ids=[1])
    for name in ("overlay.mp4", "cutout.mov"):
        video = open_video(tmp_path / name)
        assert video.source.sample_aspect_ratio == 2
        np.testing.assert_allclose(video.timestamps, [0, 0.2, 0.4])
    streamseg.render(result, tmp_path / "sheet.png")
    assert open_video(tmp_path / "sheet.png").width >= 3 * 128
