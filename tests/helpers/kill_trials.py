"""A program that kills runs at chosen points and resumes them. It forks, so that no run repeats the imports.

A kill point is a count of the files that the run has renamed or removed. The program prints each trial as JSON.
"""

import itertools
import json
import os
import re
import shutil
import signal
import sys
from collections import Counter
from pathlib import Path

import numpy as np

import streamseg
from streamseg import chunking
from tests.helpers.scenes import make_moving_discs

VIDEO = make_moving_discs(5, frames=18, height=32, width=40)[0]
OPTIONS = {"volume_frames": 3, "workers": 2, "n_clusters": 3}
LARGEST_WHOLE = chunking.MAX_UNTILED_AREA


def run_child(store, log, kill_point=None, **options):
    """Segment in a child process, and return its exit code."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    change_counter = itertools.count()
    log_descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def record_change(event, arguments):
        if event in ("os.rename", "os.remove") and not str(arguments[event == "os.rename"]).endswith(".partial"):
            if next(change_counter) == kill_point:
                os.kill(os.getpid(), signal.SIGKILL)
            os.write(log_descriptor, f"{event} {arguments[event == 'os.rename']}\n".encode())

    sys.addaudithook(record_change)
    try:
        streamseg.segment(VIDEO, store, **OPTIONS, **options)
    finally:
        os._exit(sys.exc_info()[0] is not None)


def read_store_files(store):
    """Return every file, with the manifest in place of the metadata that holds the random run id."""
    files = {str(path.relative_to(store)): path.read_bytes() for path in store.rglob("*") if path.is_file()}
    return {**files, "zarr.json": streamseg.info(store), "entries": sorted(path.name for path in store.iterdir())}


def read_cluster_count(store):
    try:
        return int(streamseg.open(store).cut()[:].max())
    except streamseg.StreamsegError:
        return None


def run_trials(directory, method, trial_count, overwrite, tile_size=None):
    chunking.MAX_UNTILED_AREA = 1000 if tile_size else LARGEST_WHOLE
    chunking.MAX_CELL_SIDE = tile_size
    options = {"method": method, "overwrite": overwrite, "tile_size": tile_size}
    old_store = directory / "old"
    store = directory / "store"
    log = directory / "log"
    streamseg.segment(VIDEO[::-1], old_store, **{**OPTIONS, "n_clusters": 2}, method=method, overwrite=True)

    def start_run(kill_point):
        shutil.rmtree(store, ignore_errors=True)
        log.write_text("")
        if overwrite:
            shutil.copytree(old_store, store)
        return run_child(store, log, kill_point, **options)

    assert start_run(None) == 0
    expected = read_store_files(store)
    changes = log.read_text().splitlines()
    commit_point = next(index for index, change in enumerate(changes) if change.endswith("commit.json"))
    # After the last two changes, the result is complete and `overwrite` rightly computes it again.
    intervals = np.array_split(np.arange(len(changes) - 2), trial_count)
    for seed, interval in enumerate(intervals):
        kill_point = int(np.random.default_rng(seed).choice(interval))
        killed_code = start_run(kill_point)
        cluster_count = read_cluster_count(store)
        resumed_code = run_child(store, log, **options)
        # Each task ends by renaming one such scratch file into place.
        task_counts = Counter(
            re.findall(r"rename .*scratch/((?:ids|residual|subclusters|properties)/.*)", log.read_text())
        )
        actual = read_store_files(store)
        yield {
            "killed_code": killed_code,
            "resumed_code": resumed_code,
            "different_files": [name for name in expected | actual if expected.get(name) != actual.get(name)],
            "repeated_tasks": len({name.partition("/")[2] for name, count in task_counts.items() if count > 1}),
            "old_result_lost_early": overwrite and kill_point <= commit_point and cluster_count != 2,
        }


if __name__ == "__main__":
    plans = json.loads(sys.argv[2])
    print(json.dumps([trial for plan in plans for trial in run_trials(Path(sys.argv[1]), *plan)]))
