"""Compare ten minutes of 1080p with one minute, on two workers: memory, time, serial time and frame read time.

usage: video_length.py CLIP OUTPUT_DIRECTORY [FRAME_COUNT...]

CLIP is looped. The videos and results are written to OUTPUT_DIRECTORY.
"""

import sys
import time
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np
from harness import loop_video, measure_in_subprocess, resize_video

import streamseg


def compute_stage_seconds(measurement):
    """Return the CPU seconds of each parallel stage, and of the serial work between them."""
    log_times = [*measurement["log_times"], ("", measurement["cpu_seconds"])]
    stage_seconds = defaultdict[str, float](float)
    for (message, start), (_, stop) in pairwise(log_times):
        if message.endswith(" begins."):
            stage_seconds[message.removesuffix(" begins.")] += stop - start
    return {**stage_seconds, "other": measurement["cpu_seconds"] - sum(stage_seconds.values())}


def time_frame_read(store):
    """Return the median CPU seconds to open a result and read one frame."""
    seconds = []
    for frame_index in np.linspace(0, streamseg.open(store).shape[0] - 1, 21).astype(int):
        start = time.process_time()
        streamseg.open(store).labels()[frame_index].compute()
        seconds.append(time.process_time() - start)
    return np.median(seconds)


def main(clip, output_directory, *frame_counts):
    period = resize_video(clip, Path(output_directory, "240x1080.mp4"), 240, height=1080, width=1920)
    for frame_count in map(int, frame_counts or (1800, 18_000)):
        video = loop_video(period, Path(output_directory, f"{frame_count}.mp4"), frame_count)
        store = video.with_suffix(".zarr")
        measurement = measure_in_subprocess(video, store, workers=2, frames=f"0:{frame_count}")
        peak_mb = measurement["peak_bytes"] / 1e6
        cpu_ms = 1000 * measurement["cpu_seconds"] / frame_count
        wall_ms = 1000 * measurement["wall_seconds"] / frame_count
        result_mb = sum(path.stat().st_size for path in store.rglob("*")) / 1e6
        stages = (f"{stage} {seconds:.1f}" for stage, seconds in compute_stage_seconds(measurement).items())
        print(f"{frame_count} frames in {measurement['volume_count']} volumes: peak {peak_mb:.0f} MB in total")
        print(f"  {cpu_ms:.1f} CPU ms and {wall_ms:.1f} wall ms per frame")
        print(f"  result {result_mb:.0f} MB; estimate with scratch {measurement['estimated_disk_bytes'] / 1e6:.0f} MB")
        print(f"  reading one frame: {1000 * time_frame_read(store):.1f} CPU ms")
        print("  CPU s:", ", ".join(stages), flush=True)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
