"""Encoding of frames as a video file."""

import logging
import os
from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import chain, count
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from streamseg.errors import OptionError
from streamseg.video.audio import AudioWriter
from streamseg.video.recording import Recording
from streamseg.video.sources.base import DEFAULT_FPS, get_median_interval

log = logging.getLogger(__name__)

TICKS_PER_SECOND = 90_000
MIN_FPS = 0.001
MAX_FPS = 1000  # Matroska's timestamps are in milliseconds
# A recording outside these rates is retimed. The upper limit allows for 240 fps with rounded timestamps.
MIN_REAL_TIME_FPS = 0.99
MAX_REAL_TIME_FPS = 300
TIME_LAPSE_FPS = 10
MAX_FRAME_SECONDS = 3600  # MP4 stores a frame's duration in 31 bits
MAX_ROUNDING_SECONDS = 0.00101  # the error of an interval between two timestamps in milliseconds

H264 = ("libx264", "yuv420p", {"crf": "18", "preset": "ultrafast", "x264-params": "cabac=1:deblock=1"})
VP9_OPTIONS = {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "8", "row-mt": "1"}
# For each suffix: the codec, its pixel format and its options.
OPAQUE_CODECS = {".mp4": H264, ".mov": H264, ".mkv": H264, ".webm": ("libvpx-vp9", "yuv420p", VP9_OPTIONS)}
ALPHA_CODECS = {
    ".mov": ("prores_aw", "yuva444p10le", {"profile": "4"}),  # ProRes 4444
    ".webm": ("libvpx-vp9", "yuva420p", VP9_OPTIONS),
    ".mkv": ("ffv1", "bgra", {}),
}


class _Timing(NamedTuple):
    times: Iterable[float]  # of each frame, in seconds after the first
    rate: Fraction
    recording: Recording


def write_video(
    path: str | os.PathLike,
    frames: Iterable[np.ndarray],
    timestamps: Sequence[float] | np.ndarray | None = None,
    *,
    fps: float | None = None,
    sample_aspect_ratio: Fraction = Fraction(1),
    recording: Recording | None = None,
) -> None:
    """Encode frames as a video file, in the format that the suffix of `path` names.

    Parameters
    ----------
    path
        A local path that ends in .mp4, .mov, .mkv or .webm. MP4 cannot store transparency.
    frames
        uint8 arrays of one shape: (y, x), (y, x, 3) or (y, x, 4).
    timestamps
        The time of each frame, in seconds. A time-lapse or high-speed recording is retimed to a standard rate.
    fps
        A constant frame rate, which overrides `timestamps`. Without either, the rate is 25.
    sample_aspect_ratio
        The displayed width of a pixel, divided by its height.
    recording
        The start time, timecode and sound to keep, unless the frames are retimed.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    times, rate, recording = _choose_timing(timestamps, fps, recording or Recording())
    frames = iter(frames)
    first_image = next(frames)
    height, width = first_image.shape[:2]
    input_format = {(): "gray", (3,): "rgb24", (4,): "rgba"}[first_image.shape[2:]]
    formats = ALPHA_CODECS if input_format == "rgba" else OPAQUE_CODECS
    if suffix not in formats:
        raise OptionError(f"the name of this video must end in one of {', '.join(formats)}, unlike {path.name}")
    codec, pixel_format, options = formats[suffix]
    if codec == "libx264" and (height % 2 or width % 2):
        pixel_format = "yuv444p"  # x264 rejects odd sizes in 4:2:0
    if codec == "prores_aw" and width % 2:
        codec = "prores_ks"  # four times slower, but accepts any width
    time_base = _choose_time_base(rate)
    is_quicktime = suffix in (".mp4", ".mov")
    min_pts_step = 1 if is_quicktime else ceil(0.001 / time_base)  # one millisecond in Matroska
    # QuickTime would round the start time to milliseconds, and Matroska would delay it by the audio codec's latency.
    muxer_options = {"movie_timescale": str(time_base.denominator)} if is_quicktime else {"avoid_negative_ts": "0"}
    # QuickTime's timecode track starts at time 0, so a later start time would count the skipped frames twice.
    start_time = max(recording.file_start_time if is_quicktime and recording.timecode else recording.start_time, 0)

    with av.open(path.absolute(), "w", container_options=muxer_options) as container:
        stream: Any = container.add_stream(codec, rate, dict(options))
        if recording.timecode:
            stream.metadata["timecode"] = recording.timecode
        audio = AudioWriter(container, suffix, recording.audio_clips, start_time) if recording.audio_clips else None
        encoder = stream.codec_context
        encoder.width = width
        encoder.height = height
        encoder.pix_fmt = pixel_format
        encoder.thread_type = "AUTO"
        stream.time_base = encoder.time_base = time_base
        encoder.sample_aspect_ratio = sample_aspect_ratio
        color_options: dict[str, Any] = {}
        if pixel_format.startswith("yuv"):  # without these tags, players guess the matrix from the frame size
            color_options = {"dst_colorspace": Colorspace.ITU709, "dst_color_range": ColorRange.MPEG}
            encoder.colorspace = Colorspace.ITU709
            encoder.color_range = ColorRange.MPEG

        def encode_frame(frame: av.VideoFrame | None) -> None:
            for packet in stream.encode(frame):
                packet.duration = round(1 / (rate * packet.time_base))
                container.mux(packet)

        reformatter = VideoReformatter()
        pts = -min_pts_step
        for image, time in zip(chain([first_image], frames), times, strict=isinstance(times, np.ndarray)):
            frame = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(image), format=input_format)
            frame = reformatter.reformat(frame, format=pixel_format, threads=1, **color_options)
            # A repeated timestamp must not drop a frame.
            pts = max(round(start_time / time_base) + round(time / time_base), pts + min_pts_step)
            frame.pts = pts
            frame.time_base = time_base
            encode_frame(frame)
            if audio:
                audio.write_until(start_time + time)
        encode_frame(None)
        if audio:
            audio.flush()


def _choose_timing(timestamps: Sequence[float] | np.ndarray | None, fps: float | None, recording: Recording) -> _Timing:
    """Keep the timing of `timestamps` and `recording`, or else retime the frames to a constant rate from time 0."""
    if fps is None and timestamps is not None:
        times = np.asarray(timestamps, float)
        interval = get_median_interval(times)
        if MIN_REAL_TIME_FPS <= 1 / interval <= MAX_REAL_TIME_FPS:
            rate = recording.rate
            if not rate or (len(times) > 1 and abs(1 / rate - interval) > MAX_ROUNDING_SECONDS):
                rate = _convert_to_fraction(1 / interval)
                recording = recording._replace(timecode=None)  # it counts frames at the declared rate
            times = np.cumsum(np.minimum(np.diff(times, prepend=times[0]), MAX_FRAME_SECONDS))
            exact_times = np.rint(times * float(rate)) / float(rate)
            is_rounded = np.abs(times - exact_times).max() <= MAX_ROUNDING_SECONDS
            return _Timing(exact_times if is_rounded else times, rate, recording)
        fps = TIME_LAPSE_FPS if interval > 1 else DEFAULT_FPS
    fps = DEFAULT_FPS if fps is None else fps
    if not MIN_FPS <= fps <= MAX_FPS:
        raise OptionError(f"`fps` must be from {MIN_FPS} to {MAX_FPS}, not {fps}")
    if recording.audio_clips:
        log.warning("The sound is left out, since the frames are retimed to %g a second.", fps)
    rate = _convert_to_fraction(fps)
    return _Timing((float(index / rate) for index in count()), rate, Recording())


def _convert_to_fraction(fps: float) -> Fraction:
    """Return a frame rate as a fraction. 23.976, 29.97 and the like stand for the NTSC rates, such as 24000/1001."""
    ntsc_rate = Fraction(1000 * round(fps * 1.001), 1001)
    if abs(ntsc_rate - fps) < min(2e-4 * fps, abs(round(fps) - fps)):
        return ntsc_rate
    return Fraction(float(fps)).limit_denominator(1001)


def _choose_time_base(rate: Fraction) -> Fraction:
    """Return a unit of time that divides the frame interval, and is near 1 / `TICKS_PER_SECOND`."""
    return Fraction(1, rate.numerator * max(1, TICKS_PER_SECOND // rate.numerator))
