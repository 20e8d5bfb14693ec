"""A recording whose parts were segmented one after another.

Each part is the `Video.describe` of one input, with the record of its `Fingerprint` under the key `input`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import xxhash

from streamseg.video.fingerprint import Fingerprint
from streamseg.video.sources.concatenated import ConcatenatedSource
from streamseg.video.video import Video

type Part = dict[str, Any]


def has_part_content(fingerprint: Fingerprint, part: Part) -> bool:
    """Return whether the video of `fingerprint` has the stored content of `part`."""
    # All ranges of one file have the same signature.
    is_same_range = fingerprint.video.describe()["frames"] == list(part["frames"])
    return fingerprint.matches(part["input"] if is_same_range else {**part["input"], "signature": None})


def has_leading_parts(parts: Sequence[Part], leading_parts: Sequence[Part]) -> bool:
    """Return whether `parts` begin with the decoded frames of `leading_parts`."""
    actual, expected = (
        [(count_frames([part]), (part["input"] or {}).get("pixels")) for part in each]
        for each in (parts, leading_parts)
    )
    return actual[: len(expected)] == expected


def count_frames(parts: Sequence[Part]) -> int:
    return sum(part["frames"][1] - part["frames"][0] for part in parts)


def join_descriptions(parts: Sequence[Part]) -> dict[str, Any]:
    """Return the description of all `parts`, whose frames are numbered on from the first part's."""
    description = {name: value for name, value in parts[0].items() if name != "input"}
    sources = ([part["source"]] if isinstance(part["source"], str) else part["source"] or [] for part in parts)
    first_frame = description["frames"][0]
    return description | {
        "source": [location for locations in sources for location in locations] or None,
        "frames": [first_frame, first_frame + count_frames(parts)],
        "frame_count": max(first_frame + count_frames(parts), description["frame_count"]),
        "parts": list(parts),
    }


def join_records(parts: Sequence[Part]) -> dict[str, Any]:
    """Return a fingerprint record of all `parts`. If there are several, it matches no single input."""
    if len(parts) == 1:
        return parts[0]["input"]
    digests = {name: "".join(part["input"][name] for part in parts) for name in ("content", "pixels")}
    return {"signature": None, **{name: xxhash.xxh3_128_hexdigest(text.encode()) for name, text in digests.items()}}


def join_videos(videos: Sequence[Video], first_frame: int) -> Video:
    """Concatenate `videos`, which have the same size, crop and intensity range, with frames from `first_frame`."""
    source = ConcatenatedSource([video.source for video in videos], [f"part {n + 1}" for n in range(len(videos))])
    locations = [location for video in videos for location in video.locations]
    frame_count = max(first_frame + len(source), videos[-1].input_frame_count)
    return replace(
        videos[-1], source=source, location=locations or None, first_frame=first_frame, input_frame_count=frame_count
    )
