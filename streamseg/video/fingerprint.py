"""Content fingerprints that identify a video independently of its path and modification time."""

from dataclasses import dataclass
from functools import cached_property, partial
from operator import methodcaller
from typing import Any

import numpy as np
import xxhash

from streamseg.chunking import Volume
from streamseg.compute.cluster import Cluster
from streamseg.compute.executors import start_workers
from streamseg.errors import InputChangedError, InputError, OptionError
from streamseg.locations import get_file_info
from streamseg.video.opening import open_video_lazily
from streamseg.video.video import Video

_FRAMES_PER_TASK = 256


def hash_pixels(frame: np.ndarray) -> int:
    """Hash a contiguous decoded frame to a nonzero 64-bit integer."""
    return xxhash.xxh3_64_intdigest(frame.data) | 1


def combine_hashes(frame_hashes: np.ndarray) -> str:
    """Reduce uint64 (t,) hashes to one digest."""
    return xxhash.xxh3_128_hexdigest(frame_hashes.astype("<u8").tobytes())


@dataclass
class Fingerprint:
    """Digests of a video, in order of increasing cost. None depends on credentials.

    - `signature`, of the storage's metadata, is read eagerly. Equal signatures imply equal content.
    - `content`, of the stored bytes, is computed only if it is needed.
    - `pixels`, of the decoded frames, recognizes a lossless copy in another format.
    """

    video: Video
    worker_count: int | None = None
    cluster: Cluster | None = None

    def __post_init__(self) -> None:
        self.signature = self._read_signature()

    @cached_property
    def content(self) -> str:
        source = self.video.source
        layout = repr((source.height, source.width, source.dtype.name, *self._list_axis_options()))
        microseconds = np.rint(self.video.timestamps * 1e6).astype(np.int64)
        frame_hashes = self._map_subclips(methodcaller("hash_frames"))
        digests = [layout, combine_hashes(microseconds), combine_hashes(frame_hashes)]
        return xxhash.xxh3_128_hexdigest("".join(digests).encode())

    @cached_property
    def pixels(self) -> str:
        return combine_hashes(self._map_subclips(_hash_decoded_frames))

    def to_json(self) -> dict[str, Any]:
        """Return the digests as a JSON-serializable record, for `matches`."""
        return {"signature": self.signature, "content": self.content}

    def matches(self, record: dict[str, Any]) -> bool:
        """Return whether the video's stored content is that of the `record`."""
        if self.signature is not None and self.signature == record["signature"]:
            self.content = record["content"]
        return self.content == record["content"]

    def is_input_present(self) -> bool:
        """Return whether the input's first file or directory still exists."""
        return all("*" in location or get_file_info(location) for location in self.video.locations[:1])

    def check_unchanged(self) -> None:
        """Raise `InputChangedError` if the input has changed since this fingerprint was made.

        Compute `content` before reading the video, or else any change of the metadata counts, and without a
        signature none does.
        """
        if self.signature is not None and self._read_signature() == self.signature:
            return
        video = self.video
        expected = vars(self).get("content")
        if expected is None and self.signature is None:
            return
        try:
            if video.location is not None:  # an open source remembers its index
                description = video.describe()
                video = open_video_lazily(
                    video.location,
                    frames=description["frames"],
                    crop=description["crop"],
                    **video.axis_options.to_json(),
                )
            is_unchanged = Fingerprint(video, self.worker_count, self.cluster).content == expected
        except InputError, OptionError:
            is_unchanged = False
        if not is_unchanged:
            raise InputChangedError(f"{describe_input(self.video)} was changed or removed while it was being read")

    def _read_signature(self) -> str | None:
        signature = self.video.get_signature()
        # ETags are unique only within one URL.
        identity = repr((signature, self.video.describe()["source"], *self._list_axis_options()))
        return signature and xxhash.xxh3_128_hexdigest(identity.encode())

    def _list_axis_options(self) -> list[object]:
        options = self.video.axis_options
        has_selection = options.channels is not None or options.z is not None  # digests without one stay as stored
        return [options.axes, options.channels, options.z] if has_selection else [options.axes]

    def _map_subclips(self, task: Any) -> np.ndarray:
        spans = Volume(0, self.video.n_frames).split(_FRAMES_PER_TASK)
        with start_workers(self.worker_count, self.cluster) as workers:
            return np.concatenate(list(workers.map(task, (self.video.subclip(s.start, s.stop) for s in spans))))


def check_worker_read_access(video: Video, cluster: Cluster | None) -> None:
    """Raise `WorkerCheckError` unless every worker of `cluster` can read `video`. In-memory arrays are skipped."""
    if cluster and video.locations:
        cluster.check_access(describe_input(video), partial(_read_frames, video.subclip(0, 1)))


def _read_frames(video: Video) -> None:
    list(video.read_raw())


def describe_input(video: Video) -> str:
    """Return the name of `video` for use in messages."""
    return f"the input {video.locations[0]}" if video.locations else "the input array"


def _hash_decoded_frames(video: Video) -> np.ndarray:
    return np.fromiter(map(hash_pixels, video.read()), np.uint64)
