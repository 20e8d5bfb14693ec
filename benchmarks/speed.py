"""Measure the default method's speed, from the file to the finished store.

usage: speed.py CLIP OUTPUT_DIRECTORY [FRAME_COUNT] [CHECK...] [--fixed-camera]

CLIP is upscaled and played forwards and backwards into OUTPUT_DIRECTORY, where later runs reuse the videos. FRAME_COUNT
is 600 by default. By default all checks run:

    1080p     CPU time against that of decoding alone; --fixed-camera sets a lower limit
    4k        time per pixel against that of 1080p
    keyframe  a file with a single key frame, at two lengths
    threads   two workers against one
    cluster   the same on a cluster of processes
    startup   the command on 30 frames of CLIP, against importing the dependencies
    compile   the same with no kernel cached

The script fails if a figure exceeds its limit.
"""

import subprocess
import sys
import tempfile
import time
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import av
import baselines
import cv2
import numpy as np
from distributed import Client, LocalCluster
from harness import cycle_with_reversal, encode_h264, get_cpu_time, loop_video, make_bytecode_environment

import streamseg
from streamseg.video import open_video

IMPORT_ALL = "import av, cv2, dask.array, numba, numpy, scipy, sklearn, zarr"
IMPORT_REQUIRED = "import av, cv2, dask.threaded, numba, numpy, zarr"  # what `segment` cannot run without
MAX_DECODE_RATIO = 4.5
MAX_FIXED_CAMERA_DECODE_RATIO = 3
MIN_SPEEDUP = 1.8
MAX_IMPORT_RATIO = 1.5
MAX_GROWTH = 1.2
TRIAL_COUNT = 3  # of one worker against two
PERIOD_FRAMES = 600  # encoded once, and looped for a longer video
OTHER_METHODS_MODULES = {"mean_shift", "textons", "trajectories", "candidate_edges", "descriptors", "power_iteration"}
LOOPBACK_CLUSTER: dict[str, Any] = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
}


class Seconds(NamedTuple):
    cpu: float
    wall: float


def time_call(function, *arguments, **options):
    cpu_start = get_cpu_time()
    wall_start = time.perf_counter()
    function(*arguments, **options)
    return Seconds(get_cpu_time() - cpu_start, time.perf_counter() - wall_start)


def decode_with_defaults(path):
    with av.open(str(path)) as container:
        for frame in container.decode(video=0):
            frame.to_ndarray(format="rgb24")


class SpeedBenchmark:
    """Each `check_*` method prints its figures, and returns whether they are within their limits."""

    def __init__(self, clip, output_directory, frame_count, max_decode_ratio):
        self.clip = clip
        self.max_decode_ratio = max_decode_ratio
        self.output_directory = output_directory
        self.frame_count = frame_count
        output_directory.mkdir(parents=True, exist_ok=True)

    def make_video(self, name, frame_count, size, **x264_options):
        """Return the path of the clip at `size` (width, height), and encode it if it does not exist."""
        path = self.output_directory / f"{self.clip.stem}-{name}-{frame_count}.mp4"
        if not path.exists():
            forwards = list(islice(open_video(self.clip).read(), PERIOD_FRAMES))
            frames = cycle_with_reversal(forwards, frame_count)
            upscaled = (cv2.resize(frame, size, interpolation=cv2.INTER_CUBIC) for frame in frames)
            encode_h264(upscaled, path, crf="20", preset="veryfast", **x264_options)
        return path

    def time_segment(self, video, frame_count, **options):
        with tempfile.TemporaryDirectory(dir=self.output_directory) as directory:
            # The warm-up excludes loading and compiling kernels from the time.
            streamseg.segment(video, Path(directory, "warm-up"), frames=(0, 16), volume_frames=4, **options)
            return time_call(streamseg.segment, video, Path(directory, "timed"), frames=(0, frame_count), **options)

    @cached_property
    def video(self):
        period = self.make_video("1080p", min(PERIOD_FRAMES, self.frame_count), (1920, 1080))
        return loop_video(period, self.output_directory / "looped.mp4", self.frame_count)

    @cached_property
    def seconds_per_1080p_frame(self):
        seconds = self.time_segment(self.video, self.frame_count, workers=2)
        return Seconds(seconds.cpu / self.frame_count, seconds.wall / self.frame_count)

    def time_decoding(self):
        """Return the CPU seconds per frame of decoding to RGB with PyAV's defaults, and on one thread."""
        with_defaults = time_call(decode_with_defaults, self.video).cpu / open_video(self.video).n_frames
        return with_defaults, time_call(baselines.decode_video(self.video, self.frame_count)).cpu / self.frame_count

    def check_1080p_cpu_time(self):
        """Decode before and after the run, since a shared machine's speed drifts."""
        before = self.time_decoding()
        cpu, wall = self.seconds_per_1080p_frame
        with_defaults, on_one_thread = np.mean([before, self.time_decoding()], axis=0)
        print(f"1080p, two workers: {1000 * cpu:.1f} CPU ms per frame, {1 / wall:.1f} frames/s")
        decode_seconds = {"with PyAV's defaults": with_defaults, "on one thread, with one converter": on_one_thread}
        for description, seconds in decode_seconds.items():
            print(f"  {cpu / seconds:.1f} times decoding to RGB {description} ({1000 * seconds:.1f} ms)")
        return cpu <= self.max_decode_ratio * with_defaults

    def check_4k_time_per_pixel(self):
        frame_count = max(16, self.frame_count // 12)
        video = self.make_video("4k", frame_count, (3840, 2160))
        cpu = self.time_segment(video, frame_count, workers=2).cpu / frame_count
        pixel_ratio = cpu / 4 / self.seconds_per_1080p_frame.cpu
        print(f"4K, {frame_count} frames: {1000 * cpu:.1f} CPU ms per frame, {pixel_ratio:.2f} times 1080p per pixel")
        return pixel_ratio <= 1

    def check_single_keyframe_time(self):
        options = {"x264-params": "keyint=infinite:scenecut=0"}
        video = self.make_video("one-keyframe", self.frame_count, (1920, 1080), **options)
        assert np.asarray(open_video(video).keyframes).tolist() == [0]
        seconds = []
        for frame_count in (self.frame_count // 3, self.frame_count):
            seconds.append(self.time_segment(video, frame_count, workers=2).cpu / frame_count)
            print(f"A single key frame, {frame_count} frames: {1000 * seconds[-1]:.1f} CPU ms per frame")
        return seconds[1] <= MAX_GROWTH * seconds[0]

    def check_thread_speedup(self):
        return self.compare_worker_counts("Threads", self.time_on_threads)

    def check_cluster_speedup(self):
        return self.compare_worker_counts("A cluster", self.time_on_cluster)

    def time_on_threads(self, worker_count):
        return self.time_segment(self.video, self.frame_count, workers=worker_count)

    def time_on_cluster(self, worker_count):
        cluster = LocalCluster(n_workers=worker_count, threads_per_worker=1, memory_limit=None, **LOOPBACK_CLUSTER)
        with cluster, Client(cluster) as client:
            return self.time_segment(self.video, self.frame_count, scheduler=client)

    def compare_worker_counts(self, title, time_run):
        """Put each run on one worker between two runs on two, since a shared machine's speed drifts."""
        wall_seconds = [time_run(worker_count).wall for worker_count in [2, *[1, 2] * TRIAL_COUNT]]
        serial_seconds = np.array(wall_seconds[1::2])
        parallel_seconds = np.array([fmean(pair) for pair in pairwise(wall_seconds[::2])])
        serial_rate = self.frame_count / serial_seconds.mean()
        parallel_rate = self.frame_count / parallel_seconds.mean()
        speedup = parallel_rate / serial_rate
        trials = ", ".join(f"{ratio:.2f}" for ratio in serial_seconds / parallel_seconds)
        rates = f"{serial_rate:.1f} frames/s on one worker, {parallel_rate:.1f} on two"
        print(f"{title}: {rates}, {speedup:.2f} times as fast (trials: {trials})")
        return speedup >= MIN_SPEEDUP

    def check_startup_time(self):
        commands = (["-c", IMPORT_ALL], ["-c", IMPORT_REQUIRED], self.short_command)
        trials = [[time_call(self.run_python, arguments).wall for arguments in commands] for _ in range(6)]
        import_all, import_required, segment = np.min(trials, axis=0)
        print(f"30 frames: {segment:.2f} s, {segment / import_all:.2f} times importing ({import_all:.2f} s)")
        print(f"  {segment / import_required:.2f} times importing only what it uses ({import_required:.2f} s)")
        return segment <= MAX_IMPORT_RATIO * import_all

    def check_compile_time(self):
        with tempfile.TemporaryDirectory(dir=self.output_directory) as cache_directory:
            cpu = time_call(self.run_python, self.short_command, NUMBA_CACHE_DIR=cache_directory).cpu
            kernel_files = list(Path(cache_directory).rglob("*.nbc"))
        modules = {path.name.partition(".")[0] for path in kernel_files}
        print(f"The first run: {cpu:.0f} CPU s, to compile {len(kernel_files)} kernels in {', '.join(sorted(modules))}")
        return modules.isdisjoint(OTHER_METHODS_MODULES)

    @property
    def short_command(self):
        return ["-m", "streamseg", "segment", self.clip, "short.zarr", "--frames", "0:30"]

    def run_python(self, arguments, **variables):
        environment = make_bytecode_environment(self.output_directory) | variables
        with tempfile.TemporaryDirectory(dir=self.output_directory) as directory:
            subprocess.run(
                [sys.executable, *arguments], check=True, capture_output=True, cwd=directory, env=environment
            )


CHECKS = {
    "1080p": SpeedBenchmark.check_1080p_cpu_time,
    "4k": SpeedBenchmark.check_4k_time_per_pixel,
    "keyframe": SpeedBenchmark.check_single_keyframe_time,
    "threads": SpeedBenchmark.check_thread_speedup,
    "cluster": SpeedBenchmark.check_cluster_speedup,
    "startup": SpeedBenchmark.check_startup_time,
    "compile": SpeedBenchmark.check_compile_time,
}


def main(clip, output_directory, *arguments):
    is_fixed_camera = "--fixed-camera" in arguments
    arguments = tuple(argument for argument in arguments if argument != "--fixed-camera")
    selected_checks = [argument for argument in arguments if not argument.isdigit()] or list(CHECKS)
    if not set(selected_checks) <= set(CHECKS):
        return __doc__
    frame_count = next((int(argument) for argument in arguments if argument.isdigit()), PERIOD_FRAMES)
    max_decode_ratio = MAX_FIXED_CAMERA_DECODE_RATIO if is_fixed_camera else MAX_DECODE_RATIO
    benchmark = SpeedBenchmark(Path(clip).absolute(), Path(output_directory).absolute(), frame_count, max_decode_ratio)
    failed_checks = [name for name in selected_checks if not CHECKS[name](benchmark)]
    return f"Limits exceeded: {', '.join(failed_checks)}" if failed_checks else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
