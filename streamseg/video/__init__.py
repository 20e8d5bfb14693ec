"""Video input and output: the `Video` interface to all input types, and a writer for video files."""

from streamseg.video.opening import open_video, reopen_video
from streamseg.video.video import Video
from streamseg.video.writer import write_video

__all__ = ["Video", "open_video", "reopen_video", "write_video"]
