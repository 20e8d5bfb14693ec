"""Time the mean-shift kernel against OpenCV's at the multilayer method's bandwidths, on one thread.

usage: python benchmarks/mean_shift.py VIDEO...

Both make at most five shifts. OpenCV runs with its default pyramid, which is faster than its plain mean shift.
"""

import sys
import time

import cv2
import numpy as np

from streamseg.methods.multilayer.graph import make_granularities
from streamseg.superpixels.mean_shift import find_modes, segment_mean_shift
from streamseg.video import open_video

MIN_SPEEDUP = 3
WORKING_AREA = 427 * 240


def read_middle_frame(path):
    video = open_video(path)
    scale = min(1, (WORKING_AREA / (video.height * video.width)) ** 0.5)
    frame = cv2.resize(video.frame(video.n_frames // 2), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(frame, cv2.COLOR_RGB2Lab)


def measure_cpu_seconds(function, *arguments, **options):
    """Return the minimum of four runs, of which the first may compile."""
    times = []
    for _ in range(4):
        start = time.process_time()
        function(*arguments, **options)
        times.append(time.process_time() - start)
    return min(times)


def time_layer(frame, layer):
    parameters = make_granularities(layer + 1, frame[..., 0].size)[layer]
    bandwidths = parameters.spatial_radius, parameters.color_radius
    return (
        measure_cpu_seconds(find_modes, frame, *bandwidths),
        measure_cpu_seconds(segment_mean_shift, frame, parameters),
        measure_cpu_seconds(cv2.pyrMeanShiftFiltering, frame, *bandwidths),
        measure_cpu_seconds(cv2.pyrMeanShiftFiltering, frame, *bandwidths, maxLevel=0),
    )


def main(paths):
    cv2.setNumThreads(1)
    frames = [read_middle_frame(path) for path in paths]
    megapixels = sum(frame[..., 0].size for frame in frames) / 1e6
    print("Mpx per CPU-second\n")
    print("| bandwidths | kernel | with grouping | OpenCV | OpenCV, no pyramid | kernel / OpenCV |")
    print("|---" * 6 + "|")
    speedups = []
    for layer, parameters in enumerate(make_granularities(3, WORKING_AREA)):
        rates = megapixels / np.sum([time_layer(frame, layer) for frame in frames], axis=0)
        speedups.append(rates[0] / rates[2])
        cells = " | ".join(f"{value:.1f}" for value in [*rates, speedups[-1]])
        print(f"| {parameters.spatial_radius}, {parameters.color_radius} | {cells} |")
    if min(speedups) < MIN_SPEEDUP:
        sys.exit(f"The kernel is less than {MIN_SPEEDUP} times as fast as OpenCV's.")


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
