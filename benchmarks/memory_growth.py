"""Measure peak memory on 5,000 and on 50,000 small frames. Fail if the second exceeds 1.2 times the first.

usage: memory_growth.py OUTPUT_DIRECTORY CLIP...

Each CLIP has at least 250 frames, and is looped into OUTPUT_DIRECTORY.
"""

import sys
from pathlib import Path

from harness import loop_video, measure_in_subprocess, resize_video

MAX_GROWTH = 1.2


def measure_peak_bytes(clip, frame_count, store):
    """Return the peak without the frame cache, which only a short video has and which would hide growth."""
    video = loop_video(clip, clip.with_stem(f"{clip.stem}-{frame_count}"), frame_count)
    measurement = measure_in_subprocess(video, store)
    return measurement["peak_bytes"] - measurement["cached_bytes"]


def main(output_directory, *clips):
    store = output_directory / "growth.zarr"
    growths = []
    for clip in clips:
        small_clip = resize_video(clip, output_directory / f"{clip.stem}-small.mp4", 250, height=68, width=160)
        measure_in_subprocess(small_clip, store, volume_frames=100)  # warm-up, since compilation has its own peak
        short_peak = measure_peak_bytes(small_clip, 5000, store)
        long_peak = measure_peak_bytes(small_clip, 50_000, store)
        growths.append(long_peak / short_peak)
        peaks = f"{short_peak / 1e6:.0f} MB, then {long_peak / 1e6:.0f} MB"
        print(f"{clip.name}: {peaks}: {growths[-1]:.2f} times", flush=True)
    return 0 if max(growths) <= MAX_GROWTH else f"Peak memory grew by a factor above {MAX_GROWTH}."


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])) if len(sys.argv) > 2 else __doc__)
