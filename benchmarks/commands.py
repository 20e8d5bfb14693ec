"""Time every command and public function on a short clip, a longer one and a larger one, against an I/O baseline.

usage: commands.py CLIP OUTPUT_DIRECTORY [FILTER...]

CLIP is a labeled clip, as for `streamseg train`, and is played forwards and backwards into OUTPUT_DIRECTORY. With
FILTERs, only the operations whose names contain one are timed. The script prints a Markdown table of CPU times. It
fails if an operation grows faster than its input, or if it takes longer than its limit, in baselines.
"""

import json
import shutil
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from unittest import mock
from urllib.request import ProxyHandler, Request, build_opener

import baselines
import cv2
import numpy as np
from harness import cycle_with_reversal, encode_h264, get_cpu_time, make_bytecode_environment
from PIL import Image

import streamseg
from streamseg.partition.partitioners import PARTITIONERS, cluster
from streamseg.video import open_video

SHORT_FRAME_COUNT = 16
LONG_FRAME_COUNT = 160
LARGE_SIZE = (1920, 1080)
KEY_FRAME_INTERVAL = 8
MAX_GROWTH = 1.2  # of the time per unit of input, which allows for noise
MAX_OUTPUT_RATIO = 2
MAX_EVALUATE_RATIO = 10
CUT_OPTIONS = {"n_regions": 50}
TABLE_CHUNKS = ("regions/c.*", "edges/c.*")


class Case:
    """The clip at one length and size, as a labeled clip of its own, with its result."""

    def __init__(self, source_clip, parent_directory, frame_count, size=None):
        self.frame_count = frame_count
        self.clip = parent_directory / f"{source_clip.name}-{frame_count}{'-large' if size else ''}"
        self.video = self.clip / "video.mp4"
        self.truth = self.clip / "labels"
        self.store = self.clip / "result.zarr"
        self.output = self.clip / "out"
        if not self.video.exists():
            self.truth.mkdir(parents=True, exist_ok=True)
            for index, path in enumerate(cycle_with_reversal(sorted(source_clip.glob("labels/*.png")), frame_count)):
                with Image.open(path) as image:
                    image.resize(size or image.size, Image.Resampling.NEAREST).save(self.truth / f"{index:05}.png")
            frames = list(open_video(next(source_clip.glob("video.*"))).read())
            frames = cycle_with_reversal(frames, frame_count)
            encode_h264((cv2.resize(frame, size) if size else frame for frame in frames), self.video, crf="20")
        _, height, width = streamseg.segment(self.video, self.store, overwrite=True).shape
        self.center = (width // 2, height // 2)
        self.frame_area = width * height

    def clear_output(self):
        shutil.rmtree(self.output, ignore_errors=True)
        self.output.mkdir()

    def open_result(self):
        """Open the result again, so that no operation benefits from another's caches."""
        return streamseg.open(self.store)

    def read_cut(self):
        return self.open_result().cut(**CUT_OPTIONS)[:]

    @cached_property
    def objects(self):
        """The path of the ground truth's objects."""
        path = self.clip / "objects.zarr"
        streamseg.track(self.store, path, masks=self.truth, keep_ids=True, overwrite=True)
        return path

    @cached_property
    def reversed_video(self):
        """The path of a video to append."""
        return encode_h264(list(open_video(self.video).read())[::-1], self.clip / "reversed.mp4", preset="veryfast")

    @cached_property
    def appended_store(self):
        """The path of the result with `reversed_video` appended."""
        path = self.clip / "appended.zarr"
        shutil.rmtree(path, ignore_errors=True)
        streamseg.segment(self.reversed_video, shutil.copytree(self.store, path), append=True)
        return path

    def write_prompts(self, *entries):
        path = self.clip / "prompts.json"
        path.write_text(json.dumps(entries))
        return path

    @cached_property
    def affinity(self):
        graph = self.open_result().graph(level=0)
        return graph.to_scipy("contact") * graph.to_scipy("weight")

    @cached_property
    def foreground_ids(self):
        """The second largest region, for a cut-out. The largest is the background."""
        return [int(self.open_result().regions(**CUT_OPTIONS).nlargest(2, "voxels")["id"].iloc[-1])]

    # Like the functions in `baselines`, these return the function to time.

    def decode_chunks(self, *patterns):
        return baselines.decode_chunks(self.store, *patterns)

    def decode_labels(self, frame_count=None):
        return baselines.decode_labels(self.store, self.open_result().lookup(**CUT_OPTIONS), frame_count)

    def encode_labels(self, store):
        return baselines.encode_chunks(streamseg.open(store).cut(0)[:], self.output)

    def decode_video(self, frame_count=None):
        return baselines.decode_video(self.video, frame_count)


@dataclass(frozen=True)
class Operation:
    """One row of the table. Each function takes a `Case`."""

    run: Callable
    make_baselines: Callable | None = None  # called while the output of `run` exists; returns the functions to time
    make_command: Callable | None = None
    max_ratio: float = np.inf  # of its time to the baseline
    get_input_size: Callable = lambda case: case.frame_count
    prepare: Callable = lambda case: None  # before each run, and not timed


def get_constant_size(case):
    return 1


def format_flags(options):
    flags = {name: "--point" if name == "points" else f"--{name.replace('_', '-')}" for name in options}
    return [f"{flags[name]}={','.join(map(str, np.ravel(value)))}" for name, value in options.items()]


def make_segment_operation(method):
    """Use one worker, since by default only the longer clip would be split between two."""
    return Operation(
        lambda case: streamseg.segment(case.video, case.output / "r.zarr", method=method, workers=1),
        lambda case: [case.decode_video(), case.encode_labels(case.output / "r.zarr")],
        lambda case: ["segment", case.video, case.output / "r.zarr", "--method", method],
    )


def make_append_operation():
    return Operation(
        lambda case: streamseg.segment(case.reversed_video, case.output / "r.zarr", append=True, workers=1),
        lambda case: [case.decode_video(), case.encode_labels(case.store)],
        lambda case: ["segment", case.reversed_video, case.output / "r.zarr", "--append"],
        prepare=lambda case: (case.reversed_video, shutil.copytree(case.store, case.output / "r.zarr")),
    )


def make_track_operation(get_options, get_source=lambda case: case.store):
    return Operation(
        lambda case: streamseg.track(get_source(case), case.output / "o.zarr", workers=1, **get_options(case)),
        lambda case: [case.decode_video(), case.decode_labels(), case.encode_labels(case.output / "o.zarr")],
        lambda case: ["track", get_source(case), case.output / "o.zarr", *format_flags(get_options(case))],
        prepare=get_source,
    )


def make_track_append_operation():
    """Continue the ground truth's objects through the frames that were appended to the result."""
    return Operation(
        lambda case: streamseg.track(case.appended_store, case.output / "o.zarr", append=True, workers=1),
        lambda case: [case.decode_video(), case.decode_labels(), case.encode_labels(case.objects)],
        lambda case: ["track", case.appended_store, case.output / "o.zarr", "--append"],
        prepare=lambda case: (case.appended_store, shutil.copytree(case.objects, case.output / "o.zarr")),
    )


def make_annotation_operation(format_name):
    """Export objects as a data set with its images. exports.py has these formats' baselines."""
    return Operation(
        lambda case: streamseg.export(case.objects, case.output / "data", format_name),
        make_command=lambda case: ["export", case.objects, case.output / "data", "--format", format_name],
        prepare=lambda case: case.objects,
    )


def make_selection_operation(get_options):
    """Select an object, and compute its mask. The command writes it as an array."""
    return Operation(
        lambda case: case.open_result().select(**get_options(case)).mask().compute(),
        lambda case: [case.decode_labels(), *([] if "ids" in get_options(case) else [case.decode_video()])],
        lambda case: ["export", case.store, case.output / "mask.zarr", *format_flags(get_options(case))],
    )


def make_partition_operation(method):
    """Partition the graph of the finest regions, which is in memory."""
    return Operation(lambda case: cluster(case.affinity, 20, method), get_input_size=lambda case: case.affinity.nnz)


def make_output_operation(command, file_name, make_baselines, get_options=lambda case: CUT_OPTIONS):
    """Run `export` or `render`. `make_baselines` takes the case and the output's path."""
    return Operation(
        lambda case: getattr(streamseg, command)(case.store, case.output / file_name, **get_options(case)),
        lambda case: make_baselines(case, case.output / file_name),
        lambda case: [command, case.store, case.output / file_name, *format_flags(get_options(case))],
        max_ratio=MAX_OUTPUT_RATIO,
    )


def make_export_operation(file_name, make_encoder):
    return make_output_operation(
        "export", file_name, lambda case, path: [case.decode_labels(), make_encoder(case, path)]
    )


def make_video_operation(command, file_name, get_options):
    def make_baselines(case, path):
        drawn_frames = []

        def record_frames(staged_path, frames, *_, **__):
            drawn_frames.extend(frames)
            staged_path.touch()

        with mock.patch("streamseg.exports.export_source.write_video", record_frames):
            getattr(streamseg, command)(case.store, path, overwrite=True, **get_options(case))
        return [case.decode_video(), case.decode_labels(), baselines.encode_video(drawn_frames, path)]

    return make_output_operation(command, file_name, make_baselines, get_options)


def make_train_operation(method):
    return Operation(
        lambda case: streamseg.train(case.clip, case.output / "model.npz", method=method),
        lambda case: [case.decode_video(), baselines.decode_pngs(case.truth)],
        lambda case: ["train", case.clip, case.output / "model.npz", "--method", method],
    )


def request_first_view(case):
    """Make the requests that the viewer's page waits for before it shows a frame."""
    with streamseg.view(case.store, browser=False) as viewer:
        for request in ("metadata", "image?index=0&size=1280&level=1&style=overlay"):
            build_opener(ProxyHandler({})).open(viewer.url + request).read()


def request_click(case):
    """Mark an object in the viewer, and wait for its outline on that frame."""
    with streamseg.view(case.store, prompts=case.output / "prompts.json", browser=False) as viewer:
        headers = {"Origin": f"http://127.0.0.1:{viewer.server_port}", "Content-Type": "application/json"}
        edit = {"action": "create", "mark": {"frame": 0, "points": [case.center]}}
        for request in (
            Request(f"{viewer.url}edit", json.dumps(edit).encode(), headers),
            f"{viewer.url}outlines?index=0",
        ):
            build_opener(ProxyHandler({})).open(request).read()


OPERATIONS = {
    **{f"segment, {method}": make_segment_operation(method) for method in ("hierarchical", "multilayer", "learnt")},
    "segment, append": make_append_operation(),
    "segment, new n_clusters": Operation(
        lambda case: streamseg.segment(case.video, case.output / "r.zarr", n_clusters=20, overwrite=True),
        lambda case: [case.decode_chunks("tree/*/c.*", "edges/c.*")],
        lambda case: ["segment", case.video, case.output / "r.zarr", "--n-clusters=20", "--overwrite"],
        prepare=lambda case: shutil.copytree(case.store, case.output / "r.zarr"),
    ),
    # tracking.py times the detectors, which need a fixed camera or a pretrained model.
    "track, append": make_track_append_operation(),
    "track, masks": make_track_operation(lambda case: {"masks": case.truth, "every": KEY_FRAME_INTERVAL}),
    "track, prompts": make_track_operation(
        lambda case: {"prompts": case.write_prompts({"name": "a", "frame": 0, "points": [case.center]})}
    ),
    "track, an edit": make_track_operation(
        lambda case: {"prompts": case.write_prompts({"id": 1, "name": "a"})}, lambda case: case.objects
    ),
    **{f"partition, {method}": make_partition_operation(method) for method in PARTITIONERS},
    "stream": Operation(lambda case: deque(streamseg.stream(case.video), maxlen=0), lambda case: [case.decode_video()]),
    "ingest": Operation(
        lambda case: streamseg.ingest(case.video, case.output / "v.zarr"),
        lambda case: [case.decode_video(), baselines.encode_chunks(list(open_video(case.video).read()), case.output)],
        lambda case: ["ingest", case.video, case.output / "v.zarr"],
    ),
    "info": Operation(
        lambda case: streamseg.info(case.store),
        make_command=lambda case: ["info", case.store],
        get_input_size=get_constant_size,
    ),
    "labels, one frame": Operation(
        lambda case: case.open_result().labels()[9].compute(),
        lambda case: [case.decode_labels(1)],
        get_input_size=get_constant_size,
    ),
    "labels, all": Operation(lambda case: case.open_result().labels().compute(), lambda case: [case.decode_labels()]),
    "cut, all": Operation(lambda case: case.open_result().cut()[:], lambda case: [case.decode_labels()]),
    "regions": Operation(lambda case: case.open_result().regions(), lambda case: [case.decode_chunks("regions/c.*")]),
    "regions, intensity": Operation(
        lambda case: case.open_result().regions(intensity=case.video),
        lambda case: [case.decode_video(), case.decode_labels()],
        lambda case: ["export", case.store, case.output / "r.csv", "--format=summary", "--intensity", case.video],
    ),
    "tracks": Operation(lambda case: case.open_result().tracks(), lambda case: [case.decode_labels()]),
    "objects, table": Operation(
        lambda case: streamseg.open(case.objects).table(),
        lambda case: [baselines.decode_chunks(case.objects, "tracks/c.*")],
        prepare=lambda case: case.objects,
    ),
    "select, point": make_selection_operation(lambda case: {"points": [case.center]}),
    "select, ids": make_selection_operation(lambda case: CUT_OPTIONS | {"ids": case.foreground_ids}),
    "graph": Operation(
        lambda case: case.open_result().graph(level=0), lambda case: [case.decode_chunks(*TABLE_CHUNKS)]
    ),
    "view, a frame": Operation(
        request_first_view, lambda case: [case.decode_video(1), case.decode_labels(1)], get_input_size=get_constant_size
    ),
    "view, a click": Operation(request_click, get_input_size=get_constant_size),
    "export, png": make_export_operation("masks", lambda case, path: baselines.encode_pngs(path, case.output)),
    "export, tiff": make_export_operation("labels.tif", lambda case, path: baselines.encode_tiff(path, case.output)),
    "export, zarr": make_export_operation(
        "labels.zarr", lambda case, _: baselines.encode_chunks(case.read_cut(), case.output)
    ),
    "export, ome-tiff": make_export_operation("l.ome.tif", lambda case, path: baselines.encode_tiff(path, case.output)),
    "export, ome-zarr": make_export_operation(
        "labels.ome.zarr", lambda case, _: baselines.encode_chunks(case.read_cut(), case.output)
    ),
    **{f"export, {name}": make_annotation_operation(name) for name in ("mot", "yolo", "cvat", "ytvis")},
    "export, coco": make_export_operation(
        "masks.json", lambda case, path: baselines.encode_coco(path, case.read_cut().astype(np.uint8), case.output)
    ),
    "export, csv": make_export_operation("tracks.csv", lambda case, path: baselines.encode_tables([path], case.output)),
    "export, summary": make_output_operation(
        "export",
        "summary.csv",
        lambda case, path: [case.decode_chunks("regions/c.*"), baselines.encode_tables([path], case.output)],
        lambda case: {"format": "summary", "level": 0},
    ),
    "export, intensity": make_output_operation(
        "export",
        "tracks.csv",
        lambda case, path: [case.decode_video(), case.decode_labels(), baselines.encode_tables([path], case.output)],
        lambda case: CUT_OPTIONS | {"intensity": case.video},
    ),
    "export, graph": make_output_operation(
        "export",
        "graph",
        lambda case, path: [case.decode_chunks(*TABLE_CHUNKS), baselines.encode_tables(path.iterdir(), case.output)],
        lambda case: {"format": "graph", "level": 0},
    ),
    "export, cutout": make_video_operation(
        "export", "cutout.webm", lambda case: CUT_OPTIONS | {"ids": case.foreground_ids}
    ),
    **{
        f"render, {style}": make_video_operation(
            "render", "rendering.mp4", lambda case, style=style: CUT_OPTIONS | {"style": style}
        )
        for style in ("overlay", "boundaries", "mean", "side-by-side")
    },
    "render, contact sheet": Operation(
        lambda case: streamseg.render(case.store, case.output / "sheet.png"),
        make_command=lambda case: ["render", case.store, case.output / "sheet.png"],
    ),
    "evaluate": Operation(
        lambda case: streamseg.evaluate(case.store, case.truth),
        lambda case: [case.decode_chunks("labels/finest/0/c.*"), baselines.decode_pngs(case.truth)],
        lambda case: ["evaluate", case.store, case.truth],
        max_ratio=MAX_EVALUATE_RATIO,
    ),
    **{f"train, {method}": make_train_operation(method) for method in ("hierarchical", "learnt")},
}


def measure_cpu_seconds(function, setup=lambda: None, min_run_count=1):
    """Return the minimum of up to three runs, or of as many as start within half a second."""
    seconds: list[float] = []
    while len(seconds) < min_run_count or (len(seconds) < 3 and sum(seconds) < 0.5):
        setup()
        start = get_cpu_time()
        function()
        seconds.append(get_cpu_time() - start)
    return min(seconds)


def reset_output(operation, case):
    case.clear_output()
    operation.prepare(case)


def measure_function(operation, case):
    return measure_cpu_seconds(partial(operation.run, case), partial(reset_output, operation, case))


def measure_command(operation, case):
    command = [sys.executable, "-m", "streamseg", *operation.make_command(case)]
    environment = make_bytecode_environment(case.clip.parent)
    run_command = partial(subprocess.run, command, check=True, capture_output=True, env=environment)
    # The first run may compile bytecode.
    return measure_cpu_seconds(run_command, partial(reset_output, operation, case), min_run_count=2)


def measure_operation(operation, short_case, long_case, large_case):
    """Return the cells of the operation's row, and whether it is within the limits."""
    reset_output(operation, short_case)
    operation.run(short_case)  # warm-up: imports and kernels count only in the command's time
    short_seconds, long_seconds, large_seconds = (
        measure_function(operation, case) for case in (short_case, long_case, large_case)
    )
    baseline_seconds = operation.make_baselines and sum(map(measure_cpu_seconds, operation.make_baselines(long_case)))
    command_seconds = operation.make_command and measure_command(operation, short_case)
    length_ratio = operation.get_input_size(long_case) / operation.get_input_size(short_case)
    length_growth = long_seconds / short_seconds / length_ratio
    area_growth = large_seconds / short_seconds / (large_case.frame_area / short_case.frame_area)
    ratio = long_seconds / baseline_seconds if baseline_seconds else 0
    cells = [
        *map(format_milliseconds, (command_seconds, short_seconds, long_seconds)),
        f"{length_growth:.2f}",
        format_milliseconds(large_seconds),
        f"{area_growth:.2f}",
        format_milliseconds(baseline_seconds),
        f"{ratio:,.1f}" if ratio else "",
    ]
    return cells, max(length_growth, area_growth) <= MAX_GROWTH and ratio <= operation.max_ratio


def format_milliseconds(seconds):
    return f"{1000 * seconds:,.{int(seconds < 0.01)}f}" if seconds else ""


def main(clip, output_directory, *filters):
    for text in filters:
        if not any(text in name for name in OPERATIONS):
            return f"No operation's name contains {text!r}"
    short_case = Case(Path(clip), Path(output_directory), SHORT_FRAME_COUNT)
    long_case = Case(Path(clip), Path(output_directory), LONG_FRAME_COUNT)
    large_case = Case(Path(clip), Path(output_directory), SHORT_FRAME_COUNT, LARGE_SIZE)
    short_title = f"{SHORT_FRAME_COUNT} frames"
    titles = [f"Command, {short_title}", short_title, f"{LONG_FRAME_COUNT} frames", "Growth"]
    titles += [f"{short_title}, {LARGE_SIZE[1]}p", "Growth", "Baseline", "Ratio"]
    print(f"| CPU ms | {' | '.join(titles)} |")
    print("| --- |" + " ---: |" * len(titles))
    failed_names = []
    for name, operation in OPERATIONS.items():
        if not filters or any(text in name for text in filters):
            cells, is_within_limits = measure_operation(operation, short_case, long_case, large_case)
            print("| " + " | ".join([name, *cells]) + " |", flush=True)
            if not is_within_limits:
                failed_names.append(name)
    return f"Limits exceeded: {'; '.join(failed_names)}" if failed_names else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
