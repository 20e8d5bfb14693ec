"""Measure one worker's CPU time in each stage of the default method, and a baseline for each stage.

usage: stages.py VIDEO [FRAME_COUNT]

VIDEO is, for example, the looped.mp4 that speed.py writes. A baseline is the part of the stage that cannot be omitted,
or else a library's simplest operation on as many pixels.
"""

import inspect
import sys
import time
import timeit
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import cv2
import numpy as np

import streamseg
from streamseg.agglomeration.rounds import agglomerate
from streamseg.features.downsampling import downsample_image
from streamseg.features.pixel_features import compute_feature_maps
from streamseg.features.region_statistics import build_superpixel_graph, build_temporal_edges
from streamseg.methods.hierarchical.region_reuse import ReferenceFrame
from streamseg.motion.half_resolution import _estimate_pair_motion
from streamseg.motion.optical_flow import compute_optical_flow
from streamseg.postprocessing.boundary_smoothing import BoundarySmoother
from streamseg.postprocessing.region_properties import accumulate_frame
from streamseg.postprocessing.small_components import remove_small_components
from streamseg.postprocessing.temporal_filter import filter_labels_temporally
from streamseg.postprocessing.upsampling import interpolate_labels
from streamseg.scoring.forest import Forest
from streamseg.store.label_compression import LabelRuns, _find_runs
from streamseg.store.scratch import decode_archive, encode_archive
from streamseg.superpixels.boruvka import compute_superpixels
from streamseg.video.fingerprint import hash_pixels
from streamseg.video.sources.decoder import decode_packets
from streamseg.video.sources.yuv import _convert_rows

# The functions of each stage. None of them calls another.
STAGES: dict[str, list[Callable]] = {
    "Decoding, twice": [decode_packets],
    "Downsampling twice; conversion to RGB and hashing": [_convert_rows, hash_pixels, downsample_image],
    "Optical flow, camera motion and shot cuts": [_estimate_pair_motion],
    "Superpixels": [compute_superpixels, ReferenceFrame.find_changed_superpixels],
    "Feature maps, and region and edge statistics": [
        compute_feature_maps,
        build_superpixel_graph,
        ReferenceFrame._add_reused_superpixels,
        build_temporal_edges,
    ],
    "Rounds: edge features, forests and merging": [agglomerate],
    "Temporal filter, smoothing and small components": [
        filter_labels_temporally,
        BoundarySmoother.smooth_labels,
        remove_small_components,
    ],
    "Upsampling and region properties": [interpolate_labels, accumulate_frame],
    "Compressing two levels, and scratch": [
        _find_runs,
        LabelRuns.relabel,
        LabelRuns.compress,
        encode_archive,
        decode_archive,
    ],
}
BASELINE_FUNCTIONS = [compute_optical_flow, Forest.predict]


def add_timer(function, seconds):
    """Wrap `function` so that it adds its CPU time to `seconds[function]`."""

    def time_call(callee, *arguments, **options):
        start = time.process_time()
        try:
            return callee(*arguments, **options)
        finally:
            seconds[function] += time.process_time() - start

    def call_function(*arguments, **options):
        return time_call(function, *arguments, **options)

    def iterate_generator(*arguments, **options):
        generator = function(*arguments, **options)
        while (item := time_call(next, generator, None)) is not None:
            yield item

    return iterate_generator if inspect.isgeneratorfunction(function) else call_function


def profile_run(video, frame_count):
    """Return the result, and the CPU seconds per frame in each timed function and in `streamseg.segment`."""
    streamseg.segment(video, frames=(0, 16), volume_frames=4)  # warm-up, which also imports every module
    modules = [module for name, module in sys.modules.items() if name.startswith("streamseg.")]
    timed_functions = [*BASELINE_FUNCTIONS, *(function for functions in STAGES.values() for function in functions)]
    seconds = defaultdict[Callable, float](float)
    with ExitStack() as patches:
        for function in timed_functions:
            for owner in [*modules, BoundarySmoother, Forest, LabelRuns, ReferenceFrame]:
                if vars(owner).get(function.__name__) is function:
                    patches.enter_context(patch.object(owner, function.__name__, add_timer(function, seconds)))
        result = add_timer(streamseg.segment, seconds)(video, frames=(0, frame_count), workers=1)
    return result, {function: total / result.shape[0] for function, total in seconds.items()}


def time_fastest_call(function, *arguments, **options):
    return min(timeit.repeat(partial(function, *arguments, **options), timer=time.process_time, number=1, repeat=50))


def measure_baselines(result, seconds):
    """Return the seconds per frame and the description of each stage's baseline."""
    cv2.setNumThreads(1)
    frame = result.video().frame(0)
    small_frame = downsample_image(frame, tuple(result.manifest.working_size))
    binary_image = np.bitwise_and(cv2.cvtColor(small_frame, cv2.COLOR_RGB2GRAY), 8)
    labels = np.zeros(small_frame.shape[:2], np.uint16)
    upsampling = time_fastest_call(cv2.resize, labels, frame.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    return [
        (seconds[decode_packets] / 2, "once"),
        (time_fastest_call(frame.copy), "copying the RGB frame"),
        (seconds[compute_optical_flow], "OpenCV's DIS"),
        (time_fastest_call(cv2.connectedComponents, binary_image), "connected components of a binary image"),
        (time_fastest_call(cv2.blur, np.tile(small_frame, 5), (3, 3)), "blurring 15 channels"),
        (seconds[Forest.predict], "the forests"),
        (time_fastest_call(cv2.medianBlur, labels, 5), "a 5 × 5 median filter"),
        (upsampling + time_fastest_call(cv2.sumElems, frame), "nearest-neighbor upsampling, and summing the frame"),
        (time_fastest_call(np.max, result.cut(0)[0]), "reading the labels once"),
    ]


def main(video, frame_count=600):
    result, seconds = profile_run(video, int(frame_count))
    stage_seconds = {stage: sum(seconds[function] for function in functions) for stage, functions in STAGES.items()}
    for stage, (baseline_seconds, description) in zip(STAGES, measure_baselines(result, seconds), strict=True):
        print(f"| {stage} | {1000 * stage_seconds[stage]:.1f} | {1000 * baseline_seconds:.2f} | {description} |")
    print(f"| Other | {1000 * (seconds[streamseg.segment] - sum(stage_seconds.values())):.1f} | | |")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else __doc__)
