"""Copying of the sound that accompanies a range of frames. It is encoded again, so that it is cut at the sample."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from fractions import Fraction
from itertools import chain, groupby
from typing import Any, NamedTuple

import av
import numpy as np

from streamseg.video.sources.demuxer import Demuxer

# For each suffix: the codec, and its options.
AUDIO_CODECS = {
    ".mp4": ("aac", {"aac_coder": "fast"}),
    ".mov": ("pcm_s24le", {}),
    ".mkv": ("flac", {}),
    ".webm": ("libopus", {"compression_level": "5"}),
}
BIT_RATE_PER_CHANNEL = 96_000  # of the lossy codecs
DEFAULT_SAMPLE_RATE = 48_000  # for a rate that the codec lacks
MAX_DRIFT_SECONDS = 0.01  # a smaller mismatch between a timestamp and the sample count is rounding or jitter
MIN_CLOCK_RESET_SECONDS = 0.5
_PREROLL_SECONDS = 1  # a decoder needs some earlier packets
_SILENCE_BLOCK_SAMPLES = 4096
_LAYOUTS = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}  # all four codecs have these; any other is mixed to stereo


class AudioClip(NamedTuple):
    """A range of one file's sound. Times are in seconds."""

    location: str
    start_time: float  # on the file's clock
    offset: float  # after the output's first frame
    duration: float
    sample_rate: int
    channel_count: int


def find_audio_stream(demuxer: Demuxer) -> Any:
    """Return the file's main audio stream if FFmpeg can decode it, and otherwise None."""
    stream: Any = demuxer.container.streams.best("audio")
    decoder = stream and stream.codec_context
    return stream if decoder and decoder.sample_rate and decoder.channels else None


class AudioWriter:
    """An audio stream of an output container, which is written in step with the video.

    Parameters
    ----------
    container : av.container.OutputContainer
    suffix : str
        A key of `AUDIO_CODECS`.
    clips : sequence of AudioClip
        One or more, in order.
    start_time : float
        The time of the output's first frame, in seconds.
    """

    def __init__(self, container: Any, suffix: str, clips: Sequence[AudioClip], start_time: float) -> None:
        codec, options = AUDIO_CODECS[suffix]
        supported_rates = av.Codec(codec, "w").audio_rates
        rate = clips[0].sample_rate
        self._rate = rate if not supported_rates or rate in supported_rates else DEFAULT_SAMPLE_RATE
        self._layout = av.AudioLayout(_LAYOUTS.get(clips[0].channel_count, "stereo"))
        self._container = container
        self._stream = container.add_stream(codec, self._rate, dict(options), layout=self._layout)
        self._stream.codec_context.bit_rate = BIT_RATE_PER_CHANNEL * self._layout.nb_channels
        self._pts = round(start_time * self._rate)
        self._blocks = _read_blocks(clips, self._rate, self._layout)

    def write_until(self, time: float) -> None:
        """Encode the sound up to at least `time`, in seconds on the output's clock."""
        while self._pts < time * self._rate and (samples := next(self._blocks, None)) is not None:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", self._layout.name)
            frame.sample_rate = self._rate
            frame.time_base = Fraction(1, self._rate)
            frame.pts = self._pts
            self._pts += frame.samples
            self._container.mux(self._stream.encode(frame))

    def flush(self) -> None:
        """Encode the rest of the sound."""
        self.write_until(np.inf)
        self._container.mux(self._stream.encode(None))


def _read_blocks(clips: Sequence[AudioClip], rate: int, layout: av.AudioLayout) -> Iterator[np.ndarray]:
    """Yield contiguous float32 (channel, sample) blocks from the first frame's time on, with silence in any gap."""
    position = 0
    for clip in clips:
        clip_start = round(clip.offset * rate)
        clip_stop = round((clip.offset + clip.duration) * rate)
        tolerance = 0.0
        for time, samples in _decode_blocks(clip, rate, layout):
            start = clip_start + round((time - clip.start_time) * rate)
            if abs(start - position) <= tolerance:
                start = position
            if start >= clip_stop:
                break
            skipped = max(position - start, clip_start - start, 0)
            samples = samples[:, skipped : clip_stop - start]
            if samples.size:
                yield from _make_silence(start + skipped - position, layout)
                yield samples
                position = start + skipped + samples.shape[1]
                tolerance = MAX_DRIFT_SECONDS * rate
        yield from _make_silence(clip_stop - position, layout)
        position = max(position, clip_stop)


def _make_silence(sample_count: int, layout: av.AudioLayout) -> Iterator[np.ndarray]:
    for start in range(0, sample_count, _SILENCE_BLOCK_SAMPLES):
        yield np.zeros((layout.nb_channels, min(sample_count - start, _SILENCE_BLOCK_SAMPLES)), np.float32)


def _decode_blocks(clip: AudioClip, rate: int, layout: av.AudioLayout) -> Iterator[tuple[float, np.ndarray]]:
    """Yield the time on the file's clock and the float32 (channel, sample) values of each block near `clip`."""
    # A resampler has one input format, which a broadcast may change.
    for _, frames in groupby(_decode_frames(clip), lambda each: (each.format.name, each.layout.name, each.sample_rate)):
        resampler = av.AudioResampler("fltp", layout, rate)
        for frame in chain.from_iterable(map(resampler.resample, chain(frames, [None]))):
            yield frame.time or 0.0, frame.to_ndarray()


def _decode_frames(clip: AudioClip) -> Iterator[Any]:
    """Yield audio frames from shortly before `clip` on. Packets are skipped, since a seek can miss its target."""
    with closing(Demuxer(clip.location)) as demuxer:
        stream = find_audio_stream(demuxer)
        time_base = float(stream.time_base)
        clock_offset = 0
        expected_pts = None
        for packet in demuxer.read_packets(stream):
            pts = (expected_pts or 0) if packet.pts is None else packet.pts + clock_offset
            # As for the frames' timestamps, time continues where a second recording resets the clock.
            if expected_pts is not None and (expected_pts - pts) * time_base > MIN_CLOCK_RESET_SECONDS:
                clock_offset += expected_pts - pts
                pts = expected_pts
            packet.pts = pts
            expected_pts = pts + (packet.duration or 0)
            if expected_pts * time_base >= clip.start_time - _PREROLL_SECONDS:
                with suppress(av.InvalidDataError):  # a corrupt packet becomes silence
                    yield from (frame for frame in packet.decode() if frame.pts is not None)
