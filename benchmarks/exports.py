"""Time the annotation formats and the videos with sound against an I/O baseline, on a clip and one ten times as long.

usage: exports.py CLIP OUTPUT_DIRECTORY [FILTER...]

CLIP is a labeled clip, as for `streamseg train`. It is played forwards and backwards with a stereo sound track, and
its labels are the objects. With FILTERs, only the exports whose names contain one are timed. The script prints a
Markdown table of CPU times and peak memory. It fails if an export takes over twice its baseline or its memory grows.
"""

import json
import multiprocessing
import shutil
import sys
import time
import xml.etree.ElementTree as ET
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import av
import baselines
import cv2
import imagecodecs
import numpy as np
import pandas as pd
from harness import cycle_with_reversal

import streamseg
from streamseg.chunking import Volume
from streamseg.exports.datasets import JPEG_QUALITY
from streamseg.video import open_video, write_video

FRAME_COUNTS = (100, 1000)
FPS = 30
SAMPLE_RATE = 48_000
MAX_BASELINE_RATIO = 2
MAX_MEMORY_GROWTH = 1.25
# For each export: the function, the destination and the options.
EXPORTS = {
    "mot, file": ("export", "out.txt", {"format": "mot"}),
    "mot, directory": ("export", "out", {"format": "mot"}),
    "yolo": ("export", "out", {"format": "yolo"}),
    "cvat, file": ("export", "out.xml", {}),
    "cvat, directory": ("export", "out", {"format": "cvat"}),
    "ytvis, file": ("export", "out.json", {"format": "ytvis"}),
    "ytvis, directory": ("export", "out", {"format": "ytvis"}),
    "cutout, WebM": ("export", "out.webm", {"feather": 4, "grow": 2}),
    "cutout, ProRes": ("export", "out.mov", {"feather": 4, "grow": 2}),
    "render, MP4": ("render", "out.mp4", {}),
}


def write_inputs(clip, directory, frame_count):
    """Write `video.mp4` and `objects.zarr`, unless they exist."""
    if (directory / "objects.zarr/zarr.json").exists():
        return
    directory.mkdir(parents=True, exist_ok=True)
    frames = list(open_video(next(clip.glob("video.*"))).read())
    rng = np.random.default_rng(0)
    with av.open(directory / "video.mp4", "w") as container:
        height, width = frames[0].shape[:2]
        video = container.add_stream("libx264", FPS, {"preset": "veryfast", "crf": "20"}, width=width, height=height)
        audio = container.add_stream("aac", SAMPLE_RATE, layout="stereo")
        for image in cycle_with_reversal(frames, frame_count):
            sound = av.AudioFrame.from_ndarray(rng.random((2, SAMPLE_RATE // FPS), np.float32) - 0.5, "fltp", "stereo")
            sound.sample_rate = SAMPLE_RATE
            container.mux(video.encode(av.VideoFrame.from_ndarray(image)) + audio.encode(sound))
        container.mux(video.encode(None) + audio.encode(None))
    masks = dict(enumerate(cycle_with_reversal(sorted(clip.glob("labels/*.png")), frame_count)))
    streamseg.track(directory / "video.mp4", directory / "objects.zarr", masks=masks, keep_ids=True, scale=0.1)


def run_export(directory, name, **extra_options):
    function, destination, options = EXPORTS[name]
    path = directory / "output" / destination
    getattr(streamseg, function)(directory / "objects.zarr", path, overwrite=True, **options, **extra_options)
    return path


def measure_cpu_time(*functions):
    start = time.process_time()
    for function in functions:
        function()
    return time.process_time() - start


def encode_jpegs(images, directory):
    def run():
        for index, image in enumerate(images):
            (directory / f"{index}.jpg").write_bytes(imagecodecs.jpeg8_encode(image, level=JPEG_QUALITY))

    return run


def encode_polygons(labels, label_files, directory):
    """Trace the foreground of each frame, and write the exported text. Formatting the numbers is not timed."""
    contents = [path.read_bytes() for path in label_files]

    def run():
        for index, (frame, content) in enumerate(zip(labels, contents, strict=True)):
            cv2.findContours(frame, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
            (directory / f"{index}.txt").write_bytes(content)

    return run


def encode_runs(labels, document, directory):
    """Find each frame's run boundaries, and write `document`, which has the exported counts, as JSON."""

    def run():
        for frame in labels:
            np.flatnonzero(frame[1:] != frame[:-1])
        (directory / "runs.json").write_text(json.dumps(document))

    return run


def make_baselines(directory, name, path):
    """Return functions that decode what the export reads and encode what it wrote to `path`."""
    store = directory / "objects.zarr"
    scratch = path.parent
    decode_video = baselines.decode_video(directory / "video.mp4")
    cut = streamseg.open(store).cut()
    decode_labels = partial(deque, cut.iter_frames(Volume(0, len(cut)), use_min_dtype=True), maxlen=0)
    if name.startswith(("cutout", "render")):
        with mock.patch("streamseg.exports.export_source.write_video") as writer:
            frames = []
            writer.side_effect = lambda staged, drawn, *_, **__: (frames.extend(drawn), staged.touch())
            run_export(directory, name)
        call = writer.call_args
        return [decode_video, decode_labels, lambda: write_video(path, frames, *call.args[2:], **call.kwargs)]
    functions = []
    if path.is_dir():
        functions += [decode_video, encode_jpegs(list(open_video(directory / "video.mp4").read()), scratch)]
    if name.startswith("mot"):
        table = pd.read_csv(path / "gt/gt.txt" if path.is_dir() else path)
        return [*functions, baselines.decode_chunks(store, "tracks/c.*"), lambda: table.to_csv(scratch / "boxes.csv")]
    labels = [frame.astype(np.uint8) for frame in cut]
    if name == "yolo":
        return [*functions, decode_labels, encode_polygons(labels, sorted(path.glob("labels/*/*.txt")), scratch)]
    annotations = next(path.glob("*.*")) if path.is_dir() else path
    if name.startswith("cvat"):
        document = [
            {**mask.attrib, "rle": json.loads(f"[{mask.get('rle')}]")} for mask in ET.parse(annotations).iter("mask")
        ]
    else:
        document = json.loads(annotations.read_text())
    return [*functions, decode_labels, encode_runs(labels, document, scratch)]


def measure_export(directory, name):
    """Return the CPU seconds of the export and of its baseline, and the peak megabytes. Linux only."""
    shutil.rmtree(directory / "output", ignore_errors=True)
    run_export(directory, name, frames="0:1")  # loads the modules
    shutil.rmtree(directory / "output")
    seconds = measure_cpu_time(lambda: run_export(directory, name))
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    path = directory / "output" / EXPORTS[name][1]
    return seconds, measure_cpu_time(*make_baselines(directory, name, path)), int(status["VmHWM"].split()[0]) / 1000


def main():
    clip, output_directory = map(Path, sys.argv[1:3])
    names = [name for name in EXPORTS if any(text in name for text in sys.argv[3:] or [""])]
    directories = [output_directory / f"{clip.name}-{frame_count}" for frame_count in FRAME_COUNTS]
    for directory, frame_count in zip(directories, FRAME_COUNTS, strict=True):
        write_inputs(clip, directory, frame_count)
    print(f"| Export | {' | '.join(f'{count} frames | × baseline | Peak memory' for count in FRAME_COUNTS)} |")
    print(f"|{' --- |' * 7}")
    failures = []
    multiprocessing.set_forkserver_preload(["__main__", "streamseg.exports.export"])
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), max_tasks_per_child=1) as pool:
        for name in names:
            seconds, baseline, peak = np.transpose(
                [pool.submit(measure_export, each, name).result() for each in directories]
            )
            cells = map("{:.3f} s | {:.1f} | {:.0f} MB".format, seconds, seconds / baseline, peak, strict=True)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
            if (seconds > MAX_BASELINE_RATIO * baseline).any() or peak[1] > MAX_MEMORY_GROWTH * peak[0]:
                failures.append(name)
    if failures:
        sys.exit(f"over the limits: {'; '.join(failures)}")


if __name__ == "__main__":
    main()
