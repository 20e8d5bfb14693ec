"""Measure each method's peak memory with one worker. Fail if a peak exceeds the plan's estimate.

usage: memory.py CLIP OUTPUT_DIRECTORY [CASE...]

CLIP has at least 240 frames. The videos and results are written to OUTPUT_DIRECTORY.
"""

import sys
from pathlib import Path

from harness import measure_in_subprocess, resize_video

import streamseg

# Frame count, height, width, copies per side, and options. A case whose name ends in -zarr ingests its video first.
CASES: dict[str, tuple[int, int, int, int, dict]] = {
    "hierarchical": (240, 1080, 1920, 1, {"volume_frames": 120}),
    "hierarchical-1080p": (24, 1080, 1920, 3, {"scale": 1, "volume_frames": 12}),
    "4k": (64, 2160, 3840, 3, {"scale": 1, "memory_limit": "2GB"}),
    "8k": (64, 4320, 7680, 6, {"scale": 1, "memory_limit": "4GB"}),
    "8k-tiled": (64, 4320, 7680, 6, {"scale": 1, "memory_limit": "2GB"}),
    "8k-zarr": (64, 4320, 7680, 6, {"scale": 1, "memory_limit": "1.3GB"}),
    "multilayer": (240, 480, 854, 1, {"method": "multilayer", "volume_frames": 120}),
    "multilayer-large": (72, 480, 854, 1, {"method": "multilayer", "scale": 1}),
    "learnt": (240, 480, 854, 1, {"method": "learnt", "volume_frames": 120}),
    "learnt-large": (48, 480, 854, 1, {"method": "learnt", "scale": 1, "volume_frames": 24}),
}


def main(clip, output_directory, *case_names):
    is_within_estimates = True
    print("case                 peak MB  estimate MB  CPU s")
    for name in case_names or CASES:
        frame_count, height, width, copies_per_side, options = CASES[name]
        video = Path(output_directory, f"{frame_count}x{height}.mp4")
        resize_video(clip, video, frame_count, height, width, copies_per_side)
        if name.endswith("-zarr"):
            streamseg.ingest(video, video.with_suffix(".zarr"), overwrite=True)
            video = video.with_suffix(".zarr")
        measurement = measure_in_subprocess(video, Path(output_directory, f"{name}.zarr"), workers=1, **options)
        peak_mb = measurement["peak_bytes"] / 1e6
        estimated_mb = measurement["estimated_bytes"] / 1e6
        print(f"{name:20}{peak_mb:8.0f}{estimated_mb:13.0f}{measurement['cpu_seconds']:7.0f}", flush=True)
        is_within_estimates &= peak_mb <= estimated_mb
    return 0 if is_within_estimates else "A peak is above its estimate."


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
