"""Check the CPU time, memory and latency of `track` against their targets.

usage: tracking.py CHECK OUTPUT_DIRECTORY CLIP

cost      `motion` and `masks` against `segment`, on up to 600 frames of a fixed camera's CLIP
detector  the pretrained detector, from the file, against SAM 2.1 tiny tracking one object; needs the `detect` extra
memory    the peak of `motion` and `masks` on 1,000 and on 10,000 small frames of a fixed camera's CLIP; Linux only
prompt    the wait for the masks of a point, on the first second of frames after it, in a result of 10,000 frames
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from harness import get_cpu_time, loop_video, resize_video
lazy from sam2_reference import measure_sam2_cpu_seconds

import streamseg
from streamseg.video import open_video

FRAMES_PER_SECOND = 24
MAX_COST_RATIO = 0.5
MAX_SAM_RATIO = 1 / 40
MAX_GROWTH = 1.15
MAX_PROMPT_SECONDS = 1

_MEASURED_RUN = """
import json, sys, streamseg
streamseg.track(sys.argv[1], sys.argv[2], overwrite=True, **json.loads(sys.argv[3]))
print(next(1024 * int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def measure_cpu_seconds(function, *arguments, **options):
    """Return the second call's time, since the first loads kernels and models."""
    function(*arguments, **options)
    start = get_cpu_time()
    function(*arguments, **options)
    return get_cpu_time() - start


def segment_looped_clip(directory, clip, frame_count):
    small_clip = resize_video(clip, directory / f"{clip.stem}-small.mp4", 250, height=108, width=192)
    video = directory / f"{clip.stem}-{frame_count}.mp4"
    if not video.exists():
        loop_video(small_clip, video, frame_count)
    return streamseg.segment(video, video.with_suffix(".zarr"))


def check_cost(directory, clip):
    frames = (0, min(600, open_video(clip).n_frames))
    store = directory / "cost.zarr"
    segment_seconds = measure_cpu_seconds(streamseg.segment, clip, store, frames=frames, overwrite=True)
    result = streamseg.open(store)
    blobs = streamseg.track(result, detector="motion").cut()
    masks = {index: blobs[index] for index in range(FRAMES_PER_SECOND // 2, frames[1], FRAMES_PER_SECOND)}
    print(f"segment: {1000 * segment_seconds / frames[1]:.1f} CPU ms a frame")
    ratios = []
    for name, options in {"motion": {"detector": "motion"}, "masks": {"masks": masks}}.items():
        ratios.append(measure_cpu_seconds(streamseg.track, result, **options) / segment_seconds)
        print(f"{name}: {ratios[-1]:.2f} of segment")
    return max(ratios) <= MAX_COST_RATIO


def check_detector(directory, clip):
    video = open_video(clip)
    frame_count = min(5 * FRAMES_PER_SECOND, video.n_frames)
    options = {"detector": "objects", "every": FRAMES_PER_SECOND, "frames": (0, frame_count)}
    seconds = measure_cpu_seconds(streamseg.track, clip, **options) / frame_count
    box = (video.width / 4, video.height / 4, video.width * 3 / 4, video.height * 3 / 4)
    sam_seconds = measure_sam2_cpu_seconds(np.stack(list(video.read(0, 5))), box)
    print(f"CPU seconds a frame: {seconds:.3f}, and {sam_seconds:.1f} for SAM 2.1: 1/{sam_seconds / seconds:.0f}")
    return seconds / sam_seconds <= MAX_SAM_RATIO


def check_memory(directory, clip):
    peaks = {"motion": [], "masks": []}
    for frame_count in (1000, 1000, 10_000):  # the first is a warm-up, since compilation has its own peak
        result = segment_looped_clip(directory, clip, frame_count)
        blobs = directory / "motion.zarr"
        masks = {"masks": str(blobs / "labels/finest/0"), "every": FRAMES_PER_SECOND}
        for name, options in {"motion": {"detector": "motion"}, "masks": masks}.items():
            arguments = [result.store.url, directory / f"{name}.zarr", json.dumps(options)]
            peaks[name].append(int(subprocess.check_output([sys.executable, "-c", _MEASURED_RUN, *arguments])))
    for name, (_, short_peak, long_peak) in peaks.items():
        print(f"{name}: {short_peak / 1e6:.0f} MB, then {long_peak / 1e6:.0f} MB: {long_peak / short_peak:.2f} times")
    return all(long_peak <= MAX_GROWTH * short_peak for _, short_peak, long_peak in peaks.values())


def check_prompt(directory, clip):
    store = segment_looped_clip(directory, clip, 10_000).store.url
    durations = []
    for frame in (100, 2_600, 5_150, 9_900):  # the first is a warm-up
        result = streamseg.open(store)
        start = time.perf_counter()
        result.select(frame=frame, points=[(96, 54)]).cut()[frame : frame + FRAMES_PER_SECOND]
        durations.append(time.perf_counter() - start)
    print("seconds:", *(f"{duration:.2f}" for duration in durations))
    return max(durations[1:]) <= MAX_PROMPT_SECONDS


CHECKS = {"cost": check_cost, "detector": check_detector, "memory": check_memory, "prompt": check_prompt}

if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[1] not in CHECKS:
        sys.exit(__doc__)
    sys.exit(0 if CHECKS[sys.argv[1]](*map(Path, sys.argv[2:])) else "The target is missed.")
