"""Some channels of a source that decodes all of them at once, such as a video file."""

from collections.abc import Iterator

import numpy as np

from streamseg.chunking import Window
from streamseg.video.axes import check_channels
from streamseg.video.sources.base import Source
from streamseg.video.sources.wrapper import SourceWrapper


class ChannelSelection(SourceWrapper):
    def __init__(self, source: Source, channels: tuple[int, ...]) -> None:
        super().__init__(source)
        self._channels = channels
        for frame in source.read(0, min(1, len(source))):
            check_channels(channels, frame.shape[2])

    def read_window(self, start: int, stop: int, window: Window) -> Iterator[np.ndarray]:
        for frame in self.source.read_window(start, stop, window):
            # A gray frame among color frames stands for each channel.
            yield frame.take(self._channels, axis=2, mode="clip")


def get_decoded_source(source: Source) -> Source:
    """Return the source that a `ChannelSelection` reads, and any other `source` unchanged."""
    return source.source if isinstance(source, ChannelSelection) else source
