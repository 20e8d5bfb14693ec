"""Shared by the benchmarks: make long or large videos from a short one, and measure a run in a subprocess."""

import json
import os
import resource
import subprocess
import sys
from itertools import chain, cycle, islice
from pathlib import Path

import av
import cv2
import numpy as np

from streamseg.video import open_video

# A new process has its own peak memory. The stages are timed by their log messages.
_MEASURED_RUN = """
import json, logging, math, sys, time, streamseg

log_times = []

class TimingHandler(logging.Handler):
    def emit(self, record):
        log_times.append((record.getMessage(), time.process_time()))

logging.getLogger("streamseg").addHandler(TimingHandler())
logging.getLogger("streamseg").setLevel(logging.DEBUG)
source, store, options = json.loads(sys.argv[1])
plan = streamseg.segment(source, store, **options | {"dry_run": True})
start = time.perf_counter()
if not options.get("dry_run"):
    streamseg.segment(source, store, **options)
print(json.dumps({
    "peak_bytes": next(1024 * int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM")),
    "estimated_bytes": plan.memory,
    "estimated_disk_bytes": plan.disk,
    "cached_bytes": plan.caches_frames * 3 * math.prod(plan.shape),
    "volume_count": len(plan.volumes),
    "cpu_seconds": time.process_time(),
    "wall_seconds": time.perf_counter() - start,
    "log_times": log_times,
}))
"""


def measure_in_subprocess(source, store, **options):
    """Run `segment` with `overwrite=True`, and return the dict that `_MEASURED_RUN` prints. Linux only."""
    arguments = json.dumps([str(source), str(store), {**options, "overwrite": True}])
    process = subprocess.run([sys.executable, "-c", _MEASURED_RUN, arguments], stdout=subprocess.PIPE, check=True)
    return json.loads(process.stdout)


def get_cpu_time():
    """Return the user and system seconds of this process and of its terminated children."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def cycle_with_reversal(frames, frame_count):
    """Yield `frame_count` of `frames`, alternately forwards and backwards, so that there is no shot cut."""
    return islice(cycle([*frames, *frames[-2:0:-1]]), frame_count)


def make_bytecode_environment(directory):
    """Return an environment that caches bytecode in `directory`. pip precompiles it, but not every installer does."""
    return os.environ | {"PYTHONPYCACHEPREFIX": str(Path(directory, "bytecode")), "PYTHONDONTWRITEBYTECODE": ""}


def encode_h264(frames, path, **x264_options):
    """Write RGB `frames` at 30 frames per second, and return `path`."""
    frames = iter(frames)
    first_frame = next(frames)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_suffix(".partial.mp4")
    with av.open(str(partial_path), "w") as container:
        stream = container.add_stream("libx264", 30, x264_options)
        stream.height, stream.width = first_frame.shape[:2]
        stream.codec_context.thread_type = "FRAME"  # PyAV's default would split each frame into slices
        for frame in chain([first_frame], frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode(None))
    return partial_path.replace(path)


def resize_video(clip, path, frame_count, height, width, copies_per_side=1):
    """Write the first frames of `clip` at another size, unless `path` exists. A mosaic keeps a large frame sharp."""
    if path.exists():
        return path
    tile_size = (width // copies_per_side, height // copies_per_side)
    frames = islice(open_video(clip).read(), frame_count)
    tiles = (cv2.resize(frame, tile_size, interpolation=cv2.INTER_CUBIC) for frame in frames)
    mosaics = (np.tile(tile, (copies_per_side, copies_per_side, 1)) for tile in tiles)
    return encode_h264(mosaics, path, preset="veryfast")


def loop_video(clip, path, min_frame_count):
    """Repeat the packets of `clip`, a file from `encode_h264`, until `path` has at least `min_frame_count` frames."""
    with av.open(str(path), "w") as container:
        stream = None
        frame_count = 0
        while frame_count < min_frame_count:
            with av.open(str(clip)) as source:
                source_stream = source.streams.video[0]
                stream = stream or container.add_stream_from_template(source_stream)
                assert source_stream.average_rate and source_stream.time_base
                offset = round(frame_count / source_stream.average_rate / source_stream.time_base)
                for packet in source.demux(source_stream):
                    if packet.pts is not None and packet.dts is not None:  # the final flush packet has neither
                        packet.pts += offset
                        packet.dts += offset
                        packet.stream = stream
                        container.mux(packet)
                        frame_count += 1
    return path
