"""Time the intensity tables against reading their inputs, on a generated time-lapse and one ten times as long.

usage: intensity.py OUTPUT_DIRECTORY

The baseline decodes the labels, and reads an uncompressed two-channel OME-TIFF with tifffile. The script prints a
Markdown table of CPU times and peak allocations, and fails if a table takes over twice its baseline.
"""

import sys
import time
import tracemalloc
from collections import deque
from pathlib import Path

import baselines
import cv2
import numpy as np
import tifffile

import streamseg

FRAME_COUNTS = (40, 400)
SIDE = 512
MAX_BASELINE_RATIO = 2
REPEAT_COUNT = 5


def generate_planes(frame_count):
    """Yield two uint16 channels for each frame: 64 drifting nuclei, with noise."""
    rng = np.random.default_rng(0)
    centers = np.mgrid[32:SIDE:64, 32:SIDE:64].reshape(2, -1).T
    phases = rng.uniform(0, 2 * np.pi, centers.shape)
    for frame in range(frame_count):
        image = np.full((SIDE, SIDE), 100, np.uint16)
        for center in centers + 8 * np.sin(phases + frame / 20):
            cv2.circle(image, center.round().astype(int), 14, 1500, cv2.FILLED)
        for _ in range(2):
            yield image + rng.integers(0, 50, image.shape, np.uint16)


def read_pages(path):
    with tifffile.TiffFile(path) as tiff:
        deque((page.asarray() for page in tiff.pages), maxlen=0)


def measure_cpu_seconds(function):
    durations = []
    for _ in range(REPEAT_COUNT):
        start = time.process_time()
        function()
        durations.append(time.process_time() - start)
    return min(durations)


def measure_peak_bytes(function):
    tracemalloc.start()
    function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


def benchmark_length(directory, frame_count):
    """Print a row for each table, and return the highest ratio to the baseline."""
    image = directory / f"{frame_count}.ome.tif"
    store = directory / f"{frame_count}.zarr"
    if not image.exists():
        shape = (frame_count, 2, SIDE, SIDE)
        metadata = {"axes": "TCYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
        tifffile.imwrite(image, generate_planes(frame_count), shape=shape, dtype=np.uint16, metadata=metadata)
    result = streamseg.open(store) if store.exists() else streamseg.segment(image, store, channels=0)
    baseline = measure_cpu_seconds(baselines.decode_labels(store, result.lookup()))
    baseline += measure_cpu_seconds(lambda: read_pages(image))
    operations = {
        "regions": lambda: streamseg.open(store).regions(intensity=image),
        "tracks": lambda: streamseg.open(store).tracks(intensity=image),
    }
    ratios = []
    for name, operation in operations.items():
        seconds = measure_cpu_seconds(operation)
        ratios.append(seconds / baseline)
        megabytes = measure_peak_bytes(operation) / 1e6
        print(f"| `{name}` | {frame_count} | {seconds:.3f} | {baseline:.3f} | {ratios[-1]:.1f} | {megabytes:.0f} |")
    return max(ratios)


def main(directory):
    directory.mkdir(parents=True, exist_ok=True)
    print("| Table | Frames | CPU seconds | Reading | Ratio | Peak MB |\n" + "| --- " * 6 + "|")
    ratios = [benchmark_length(directory, frame_count) for frame_count in FRAME_COUNTS]
    if max(ratios) > MAX_BASELINE_RATIO:
        sys.exit(f"a table takes {max(ratios):.1f} times as long as reading its inputs")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
