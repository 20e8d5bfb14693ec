"""The properties of a video's files that an output with the same frames keeps: clock, rate, timecode and sound."""

import logging
from contextlib import closing
from fractions import Fraction
from typing import NamedTuple

from streamseg.video.audio import AudioClip, find_audio_stream
from streamseg.video.sources.base import Source, get_median_interval
from streamseg.video.sources.channel_selection import get_decoded_source
from streamseg.video.sources.concatenated import ConcatenatedSource
from streamseg.video.sources.demuxer import Demuxer
from streamseg.video.sources.video_file import VideoFile
from streamseg.video.timecode import advance_timecode

log = logging.getLogger(__name__)


class Recording(NamedTuple):
    """The timing and the sound of a range of frames."""

    start_time: float = 0  # of the first frame, in seconds on its file's clock
    file_start_time: float = 0  # of the file's own first frame
    rate: Fraction | None = None  # as the file declares it
    timecode: str | None = None  # of the first frame
    audio_clips: tuple[AudioClip, ...] = ()


def read_recording(source: Source) -> Recording:
    """Read the headers of the files of `source`. Inputs other than video files have only a start time."""
    parts = source.parts if isinstance(source, ConcatenatedSource) else [source]
    recording = Recording(float(source.timestamps[0]))
    audio_clips = []
    index = 0
    for part in map(get_decoded_source, parts):
        if isinstance(part, VideoFile):
            start_time = part.start_time + float(part.timestamps[0])
            with closing(Demuxer(part.location)) as demuxer:
                if index == 0:
                    recording = _read_timing(demuxer, part.start_time, float(part.timestamps[0]))
                if stream := find_audio_stream(demuxer):
                    offset = float(source.timestamps[index] - source.timestamps[0])
                    interval = 1 / float(demuxer.stream.guessed_rate or 1 / get_median_interval(part.timestamps))
                    duration = float(part.timestamps[-1] - part.timestamps[0]) + interval
                    decoder = stream.codec_context
                    audio_clips.append(
                        AudioClip(part.location, start_time, offset, duration, decoder.sample_rate, decoder.channels)
                    )
                elif demuxer.container.streams.audio:
                    log.warning("The sound of %s is left out, since FFmpeg cannot decode it.", part.location)
        index += len(part)
    return recording._replace(audio_clips=tuple(audio_clips))


def _read_timing(demuxer: Demuxer, file_start_time: float, elapsed_seconds: float) -> Recording:
    """Return the timing of the frame that is shown `elapsed_seconds` after the file's first."""
    start_time = file_start_time + elapsed_seconds
    guessed_rate = demuxer.stream.guessed_rate
    if not guessed_rate:
        return Recording(start_time, file_start_time)
    rate = Fraction(guessed_rate.numerator, guessed_rate.denominator)
    owners = (demuxer.stream, *demuxer.container.streams.data, demuxer.container)
    timecodes = (value for owner in owners for key, value in owner.metadata.items() if key.lower() == "timecode")
    timecode = advance_timecode(next(timecodes, ""), round(elapsed_seconds * rate), rate)
    return Recording(start_time, file_start_time, rate, timecode)
