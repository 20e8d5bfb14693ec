"""Renderings and cut-outs keep the sound, the frame rate, the start time and the timecode of their source."""

from fractions import Fraction

import av
import numpy as np
import pytest
from scipy.signal import chirp, correlate

import streamseg
from streamseg.video import open_video, write_video
from streamseg.video.recording import read_recording
from streamseg.video.timecode import advance_timecode

RATE = Fraction(24000, 1001)
SAMPLE_RATE = 48_000
FRAME_COUNT = 48


def make_sound(times):
    """Return a signal that does not repeat, so that correlation finds a unique delay."""
    return (0.5 * chirp(times, 200, 2, 2000)).astype(np.float32)


def write_clip(path, codec="aac", start=0, audio_delay=0, layout="stereo", sample_rate=SAMPLE_RATE, timecode=None):
    """Write a clip whose first frame is `start` frames into its clock. At time t after it, it has make_sound(t)."""
    with av.open(path, "w") as container:
        video = container.add_stream("mpeg4" if path.suffix == ".avi" else "libx264", RATE, width=48, height=32)
        video.metadata.update({"timecode": timecode} if timecode else {})
        audio = container.add_stream(codec, sample_rate, layout=layout)
        for index in range(FRAME_COUNT):
            frame = av.VideoFrame.from_ndarray(np.full((32, 48, 3), 4 * index, np.uint8))
            frame.pts = start + index
            frame.time_base = 1 / RATE
            container.mux(video.encode(frame))
        samples = np.tile(
            make_sound(audio_delay + np.arange(3 * sample_rate) / sample_rate), (audio.codec_context.channels, 1)
        )
        frame = av.AudioFrame.from_ndarray(samples, "fltp", layout)
        frame.sample_rate = sample_rate
        frame.pts = round((start / RATE + audio_delay) * sample_rate)
        frame.time_base = Fraction(1, sample_rate)
        container.mux(video.encode(None) + audio.encode(frame) + audio.encode(None))
    return path


def copy_frames(source, path, frames):
    video = open_video(source, frames=frames)
    write_video(path, video.read(), video.timestamps, recording=read_recording(video.source))


def read_sound(path):
    """Return the first channel at `SAMPLE_RATE`, from the time of the first frame on."""
    with av.open(path) as container:
        start_time = next(container.decode(video=0)).time
    with av.open(path) as container:
        resampler = av.AudioResampler("fltp", rate=SAMPLE_RATE)
        frames = [each for frame in container.decode(audio=0) for each in resampler.resample(frame)]
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    delay = round((frames[0].time - start_time) * SAMPLE_RATE)
    return np.pad(samples, (max(delay, 0), 0))[max(-delay, 0) :]


def assert_sound_matches(actual, expected):
    """Allow for timestamps in milliseconds, and for the padding of a codec's last block."""
    assert -0.002 < (len(actual) - len(expected)) / SAMPLE_RATE < 0.025
    correlation = correlate(actual, expected) / np.linalg.norm(actual) / np.linalg.norm(expected)
    assert abs(correlation.argmax() - len(expected) + 1) / SAMPLE_RATE < 0.002
    assert correlation.max() > 0.95


def get_expected_sound(start, stop):
    return make_sound(np.arange(round(start / RATE * SAMPLE_RATE), round(stop / RATE * SAMPLE_RATE)) / SAMPLE_RATE)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    path = write_clip(tmp_path_factory.mktemp("sound") / "clip.mov", "pcm_s16le", start=24, timecode="01:00:59:20")
    return streamseg.segment(path, frames="2:")


@pytest.mark.parametrize("start", [2, 30])
@pytest.mark.parametrize("name", ["render.mp4", "render.webm", "cutout.mov", "cutout.mkv", "cutout.webm"])
def test_output_keeps_sound_rate_start_time_and_timecode(result, tmp_path, name, start):
    write = streamseg.render if name.startswith("render") else streamseg.export
    write(result, tmp_path / name, ids=[1], frames=(start, start + 12))
    assert_sound_matches(read_sound(tmp_path / name), get_expected_sound(start, start + 12))
    with av.open(tmp_path / name) as container:
        stream = container.streams.video[0]
        assert stream.average_rate == RATE
        timecode = {key.lower(): value for key, value in stream.metadata.items()}["timecode"]
        assert timecode == {2: "01:00:59:22", 30: "01:01:01:02"}[start]
        times = [frame.time for frame in container.decode(stream)]
    is_quicktime = name.endswith((".mp4", ".mov"))  # its timecode alone gives the position in the source
    expected = (24 + (0 if is_quicktime else start) + np.arange(12)) / float(RATE)
    np.testing.assert_allclose(times, expected, atol=1e-9 if is_quicktime else 6e-4)


@pytest.mark.parametrize("suffix", [".mp4", ".mov"])
def test_frames_keep_their_timestamps_without_timecode(tmp_path, suffix):
    copy_frames(write_clip(tmp_path / "clip.mov", start=24), tmp_path / f"out{suffix}", "30:33")
    with av.open(tmp_path / f"out{suffix}") as container:
        assert not container.streams.data
        times = [frame.time for frame in container.decode(video=0)]
    np.testing.assert_allclose(times, np.arange(54, 57) / float(RATE), atol=1e-9)


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("clip.mp4", {}),
        ("clip.mkv", {"codec": "flac", "sample_rate": 44_100, "layout": "mono"}),
        ("clip.ts", {"start": 2_000_000}),
        ("clip.avi", {"codec": "pcm_s16le", "sample_rate": 22_222}),
        ("clip.mov", {"codec": "pcm_s16le", "layout": "5.1(side)"}),
        ("clip.mov", {"codec": "pcm_s16le", "layout": "quad"}),
        ("clip.mov", {"codec": "pcm_s16le", "start": 24, "audio_delay": -0.3}),
    ],
)
def test_sound_and_rate_are_read_from_any_container(tmp_path, name, options, suffix):
    source = write_clip(tmp_path / name, **options)
    for start in (0, 33):
        copy_frames(source, tmp_path / f"out{suffix}", (start, start + 9))
        assert_sound_matches(read_sound(tmp_path / f"out{suffix}"), get_expected_sound(start, start + 9))
        with av.open(tmp_path / f"out{suffix}") as container:
            assert container.streams.video[0].average_rate == RATE
            assert start or "start" in options or next(container.decode(video=0)).time == 0


def test_late_sound_is_preceded_by_silence(tmp_path):
    copy_frames(write_clip(tmp_path / "clip.mov", "pcm_s16le", audio_delay=0.25), tmp_path / "out.mov", "0:12")
    expected = get_expected_sound(0, 12)
    expected[: SAMPLE_RATE // 4] = 0
    np.testing.assert_allclose(read_sound(tmp_path / "out.mov"), expected, atol=1e-3)


def test_sound_of_joined_files_follows_their_frames(tmp_path):
    write_video(tmp_path / "silent.mov", np.zeros((3, 32, 48), np.uint8), fps=23.976)
    clip = write_clip(tmp_path / "clip.mov", "pcm_s16le", start=24)
    copy_frames([clip, tmp_path / "silent.mov", clip], tmp_path / "out.mov", "44:55")
    expected = [get_expected_sound(44, 48), 0 * get_expected_sound(0, 3), get_expected_sound(0, 4)]
    np.testing.assert_allclose(read_sound(tmp_path / "out.mov"), np.concatenate(expected), atol=1e-3)


def test_retimed_video_has_no_sound_and_starts_at_zero(result, tmp_path, caplog):
    streamseg.render(result, tmp_path / "out.mp4", frames="5:9", fps=29.97)
    with av.open(tmp_path / "out.mp4") as container:
        (stream,) = container.streams
        assert (stream.average_rate, stream.start_time) == (Fraction(30000, 1001), 0)
    assert "sound is left out" in caplog.text


@pytest.mark.parametrize(("nominal_rate", "separator", "skipped"), [(24, ":", 0), (30, ";", 2), (60, ";", 4)])
def test_advance_timecode_matches_enumeration(nominal_rate, separator, skipped):
    timecodes = [
        f"00:{minute:02}:{second:02}{separator}{frame:02}"
        for minute in range(22)
        for second in range(60)
        for frame in range(skipped if second == 0 and minute % 10 else 0, nominal_rate)
    ]
    rate = Fraction(1000 * nominal_rate, 1001)
    assert [advance_timecode(each, 1, rate) for each in timecodes[:-1]] == timecodes[1:]
    assert advance_timecode(timecodes[7], 30_000, rate) == timecodes[30_007]
    assert advance_timecode("unknown", 1, rate) is None
