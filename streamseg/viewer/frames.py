"""The images of the viewer: the video's frames, alone or with the regions of one level."""

import re
import threading
from typing import Any

import cv2
import numpy as np

from streamseg.errors import InputError, OptionError, StorageError
from streamseg.result import drawing
from streamseg.result.objects import Objects
from streamseg.result.result import Result
from streamseg.video import Video

MAX_SIDE = 4096
CLUSTERS_LEVEL = -1  # stands for the clusters where the page sends a level
_STYLES: dict[str, drawing.DrawFunction] = {
    "overlay": drawing.draw_overlay,
    "boundaries": drawing.draw_boundaries,
    "video": lambda image, _: image,
}
_JPEG_OPTIONS = [cv2.IMWRITE_JPEG_QUALITY, 90, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]

type RegionKey = tuple[int, int]  # a level and an id


class FrameRenderer:
    """A renderer that reads only the requested frame and the required slices of lookup tables.

    Attributes
    ----------
    cuts : dict of Cut
        By level. Objects have none.
    notice : str
        Why the video is not shown, or "".
    """

    def __init__(self, source: Result | Objects, video: Any) -> None:
        self.notice = ""
        self.cuts = {level: source.cut(level) for level in range(len(source.region_counts))}
        if isinstance(source, Objects):
            self.cuts = {}
        elif source.manifest.outline.n_clusters:
            self.cuts[CLUSTERS_LEVEL] = source.cut()
        self._source = source
        self._video: Video | None = None if video is None else source.open_source(video).video
        self._video_lock = threading.RLock()

    def get_video(self) -> Video | None:
        """Return the source video, or None if it cannot be opened. The first call opens and verifies it."""
        with self._video_lock:
            if self._video is None and not self.notice:
                try:
                    self._video = self._source.open_source().video
                except (InputError, StorageError) as error:
                    self._set_notice(error)
            return self._video

    def render_frame(self, index: int, max_side: int, level: int, style: str, selected: list[RegionKey]) -> bytes:
        """Return frame `index` as a JPEG, with the regions of `level` in `style` and the `selected` highlighted."""
        has_regions = style != "video" or selected
        finest = self.cuts[0][index] if has_regions else np.zeros(self._source.shape[1:], np.uint8)
        image, finest = drawing.resize_for_display(self._read_frame(index), finest, min(max_side, MAX_SIDE))
        output = _STYLES[style](image, self.cuts[level].relabel(finest)) if has_regions else image
        if selected:
            mask = self._compute_mask(finest, selected)
            output = drawing.draw_highlight(np.where(mask[..., np.newaxis], image, output), mask)
        return cv2.imencode(".jpg", cv2.cvtColor(output, cv2.COLOR_RGB2BGR), _JPEG_OPTIONS)[1].tobytes()

    def toggle_region(self, index: int, level: int, x: int, y: int, selected: list[RegionKey]) -> list[RegionKey]:
        """Remove the `selected` regions that cover a pixel of frame `index` or, if none does, add the region there."""
        finest = self.cuts[0][index, y : y + 1, x : x + 1]
        remaining = [key for key in selected if not self._compute_mask(finest, [key]).any()]
        if remaining != selected:
            return remaining
        return [*selected, (level, int(self.cuts[level].relabel(finest).item()))]

    def _compute_mask(self, finest: np.ndarray, selected: list[RegionKey]) -> np.ndarray:
        start = int(finest.min())
        stop = int(finest.max()) + 1
        is_selected = np.zeros(stop - start, bool)
        for level in {key_level for key_level, _ in selected}:
            ids = [region for key_level, region in selected if key_level == level]
            is_selected |= np.isin(self.cuts[level].read_lookup(start, stop), ids)
        return is_selected.take(finest - np.uint32(start))

    def _read_frame(self, index: int) -> np.ndarray:
        with self._video_lock:  # one decoder, which continues from frame to frame
            try:
                if video := self.get_video():
                    return video.frame(index)
            except (InputError, StorageError) as error:
                self._set_notice(error)
        return drawing.make_placeholder(self._source.shape[1:])

    def _set_notice(self, error: Exception) -> None:
        self.notice = f"Drawn without the video: {error}".replace("`video`", "--video")


def parse_region_keys(text: str) -> list[RegionKey]:
    """Parse the page's selection of regions, such as "0:17 9:4"."""
    keys = [re.fullmatch(r"(-?\d+):(\d+)", key) for key in text.split()]
    if not all(keys):
        raise OptionError(f"`regions` must be pairs such as 0:17, not {text!r}")
    return [(int(key[1]), int(key[2])) for key in keys if key]
