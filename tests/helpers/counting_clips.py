"""Clips whose frames display their own index, encoded directly with PyAV."""

from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from streamseg.video.sources.display import DisplayTransform

HEIGHT = 48
WIDTH = 64
BIT_COUNT = 8


def make_counting_frame(index):
    """Draw `index` in binary above a translating texture, which makes encoders use P- and B-frames."""
    texture = np.random.default_rng(0).integers(60, 200, (HEIGHT // 4, WIDTH // 4, 3), np.uint8)
    frame = np.roll(texture.repeat(4, 0).repeat(4, 1), index, axis=1)
    digits = (index >> np.arange(BIT_COUNT)) & 1
    frame[:8] = np.repeat(96 + 64 * digits, WIDTH // BIT_COUNT)[:, np.newaxis]
    return frame


def read_frame_index(frame):
    """Return the index that `make_counting_frame` drew."""
    digits = frame[2:6].reshape(4, BIT_COUNT, -1).mean(axis=(0, 2)) > 128
    return int(digits @ (1 << np.arange(BIT_COUNT)))


def write_clip(
    path, n=60, codec="libx264", pix_fmt="yuv420p", options=None, muxer=None, times=None, first=0, **display
):
    """Encode `n` counting frames from index `first` on, and return `path`.

    `options` go to the encoder, `muxer` to the container and `display` to `set_display_rotation`. `times` replaces
    each frame's timestamp, in milliseconds, after encoding.
    """
    with av.open(str(path), "w", options=muxer or {}) as container:
        stream = container.add_stream(codec, 25, {"g": "12", **(options or {})})
        encoder = stream.codec_context
        encoder.width, encoder.height = WIDTH, HEIGHT
        encoder.pix_fmt = pix_fmt
        encoder.thread_count = 1
        if times is not None:
            stream.time_base = Fraction(1, 1000)
        if display:
            stream.set_display_rotation(**display)
        packets = []
        for index in range(n):
            frame = av.VideoFrame.from_ndarray(make_counting_frame(first + index), format="rgb24")
            frame.pts = index
            frame.time_base = Fraction(1, 25)
            packets += stream.encode(frame)
        for packet in packets + stream.encode(None):
            if times is not None:
                pts, dts = (round(tick * packet.time_base * 25) for tick in (packet.pts, packet.dts))
                packet.time_base = Fraction(1, 1000)
                packet.pts = times[pts]
                packet.dts = times[dts] if dts >= 0 else dts
            container.mux(packet)
    return path


def make_x264_options(parameters):
    return {"x264-params": f"scenecut=0:b-adapt=0:{parameters}", "crf": "15"}


def decode_sequentially(path):
    """Decode all frames sequentially, and convert them to RGB without cropping or rotating them."""
    reformatter = VideoReformatter()
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
    transform = DisplayTransform((frames[0].width, frames[0].height), (0, 0, 0, 0), False, (), "rgb24", 0, False)
    return [np.asarray(transform.apply(frame, reformatter)) for frame in frames]
