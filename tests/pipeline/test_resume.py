"""Interrupted runs keep their finished tasks, and resume to the same labels."""

import errno
import io
import json
import os
import signal
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import streamseg
from streamseg import locations
from streamseg.errors import InputError, OptionError, StorageError, StoreError
from streamseg.pipeline import checkpoint, progress
from streamseg.pipeline.frame_hashes import FrameMismatchError
from streamseg.store import Scratch
from streamseg.video import open_video
from tests.helpers.scenes import make_moving_discs

VIDEO = make_moving_discs(1, frames=12, height=32, width=40)[0]


@pytest.fixture(scope="module")
def expected():
    return streamseg.segment(VIDEO).cut(0)[:]


@pytest.fixture
def analyzed_volumes(monkeypatch):
    """The first frame of each volume whose analysis finishes."""
    starts = []
    put = Scratch.put

    def record_put(scratch, key, **arrays):
        put(scratch, key, **arrays)
        if key.startswith("done/Analysing/"):
            starts.append(int(key.rpartition("/")[2].partition("-")[0]))

    monkeypatch.setattr(Scratch, "put", record_put)
    return starts


def interrupt_run(store, error=None, key="ids/6-9", source=VIDEO):
    """Start a run that fails halfway through writing one scratch file."""
    error = error or OSError(errno.ENOSPC, "No space left on device")

    class FailingFile(io.FileIO):
        def write(self, content):
            if key in self.name:
                super().write(content[: len(content) // 2])
                raise error
            return super().write(content)

    expected_error = StorageError if isinstance(error, OSError) else type(error)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(expected_error):
        patch.setattr("streamseg.store.directory.open", FailingFile, raising=False)
        streamseg.segment(source, store, volume_frames=3, workers=1)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has threads")
def test_killed_run_resumes_to_identical_bytes(tmp_path):
    plans = [("hierarchical", 20, False), ("hierarchical", 12, True), ("multilayer", 4, False), ("learnt", 3, False)]
    plans.append(("hierarchical", 6, False, 32))  # in two tiles
    command = [sys.executable, "-m", "tests.helpers.kill_trials", tmp_path, json.dumps(plans)]
    trials = json.loads(
        subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=Path(__file__).parents[2]).stdout
    )
    assert len(trials) == 45
    for trial in trials:
        assert (trial["killed_code"], trial["resumed_code"], trial["different_files"]) == (-signal.SIGKILL, 0, [])
        assert trial["repeated_tasks"] <= 2  # one for each worker
        assert not trial["old_result_lost_early"]


@pytest.mark.parametrize("error", [None, KeyboardInterrupt()], ids=["full disk", "Ctrl-C"])
@pytest.mark.slow
def test_resume_keeps_finished_volumes_with_other_options(tmp_path, expected, analyzed_volumes, error):
    interrupt_run(tmp_path, error)
    with pytest.raises(StoreError, match="unfinished"):
        streamseg.open(tmp_path)
    result = streamseg.segment(VIDEO, tmp_path, workers=2)
    assert sorted(analyzed_volumes) == [0, 3, 6, 9]
    assert np.array_equal(result.cut(0)[:], expected)
    assert not list(tmp_path.glob("streamseg*"))


def test_obsolete_scratch_is_deleted_during_the_run(tmp_path):
    interrupt_run(tmp_path, key="properties/6-9")
    assert [path.name for path in tmp_path.glob("**/residual/*")] == ["0-12"]
    assert {"0", "3", "6"} & {path.name for path in tmp_path.glob("**/superpixels/*")} == {"6"}


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (VIDEO[::-1], {}, "of another input"),
        (VIDEO, {"scale": 0.5}, "another `scale`"),
        (VIDEO, {"crop": (0, 0, 40, 20), "scale": 1}, "another `(crop|scale)`"),
        (VIDEO, {"method": "learnt"}, "another `method`"),
        (VIDEO, {"n_clusters": 2}, "another `n_clusters`"),
    ],
)
def test_resume_rejects_other_input_or_settings(tmp_path, source, options, cause):
    interrupt_run(tmp_path)
    with pytest.raises(StoreError, match=f"unfinished run .*{cause}"):
        streamseg.segment(source, tmp_path, **options)


def test_overwrite_replaces_unfinished_run_of_another_input(tmp_path, expected):
    interrupt_run(tmp_path, source=255 - VIDEO)
    assert np.array_equal(streamseg.segment(VIDEO, tmp_path, overwrite=True, volume_frames=3).cut(0)[:], expected)


def test_export_does_not_discard_unfinished_run(tmp_path):
    interrupt_run(tmp_path)
    with pytest.raises(StoreError, match="holds other files"):
        streamseg.export(streamseg.segment(VIDEO), tmp_path, "png", overwrite=True)


def test_resume_rejects_other_library_versions(tmp_path, monkeypatch, analyzed_volumes):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "get_versions", lambda: {"OpenCV": "3.0"})
        interrupt_run(tmp_path)
    with pytest.raises(StoreError, match="other versions"):
        streamseg.segment(VIDEO, tmp_path)
    streamseg.segment(VIDEO, tmp_path, overwrite=True)
    assert analyzed_volumes.count(0) == 2


@pytest.mark.slow
def test_corrupt_scratch_is_named_and_overwrite_restarts(tmp_path, expected):
    interrupt_run(tmp_path)
    next(tmp_path.glob("**/residual/0-3")).write_bytes(b"")
    with pytest.raises(StoreError, match="residual/0-3 is missing or damaged"):
        streamseg.segment(VIDEO, tmp_path)
    assert np.array_equal(streamseg.segment(VIDEO, tmp_path, overwrite=True).cut(0)[:], expected)


def test_corrupt_checkpoint_restarts_the_run(tmp_path, expected):
    interrupt_run(tmp_path)
    (tmp_path / "streamseg-staging/checkpoint.json").write_bytes(b"")
    assert np.array_equal(streamseg.segment(VIDEO, tmp_path).cut(0)[:], expected)


def test_input_error_in_resumed_run_keeps_earlier_work(tmp_path, analyzed_volumes):
    interrupt_run(tmp_path)
    interrupt_run(tmp_path, InputError("unreadable for now"))
    streamseg.segment(VIDEO, tmp_path)
    assert analyzed_volumes.count(0) == 1


@pytest.mark.parametrize("failure_count", [2, 1000], ids=["transient", "persistent"])
def test_io_error_on_an_image_is_retried_and_keeps_work(
    tmp_path, monkeypatch, expected, analyzed_volumes, short_retry_waits, failure_count
):
    (tmp_path / "frames").mkdir()
    for index, frame in enumerate(VIDEO):
        Image.fromarray(frame).save(tmp_path / f"frames/{index}.png")
    monkeypatch.setattr("streamseg.pipeline.plan._MAX_CACHED_BYTES", 0)  # nothing is read ahead
    failures = iter(range(failure_count))
    call_with_retries = locations.DISK_RETRIES

    def read_or_fail(function, *args, **kwargs):
        if "11.png" in repr((function, args)) and analyzed_volumes and next(failures, None) is not None:
            raise OSError(errno.EIO, "Input/output error")
        return function(*args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(locations, "DISK_RETRIES", partial(call_with_retries, read_or_fail))
        if failure_count > 2:
            with pytest.raises(StorageError, match=r"11\.png: Input/output error; the finished work is kept"):
                streamseg.segment(tmp_path / "frames", tmp_path / "out", volume_frames=3, workers=1)
        else:
            streamseg.segment(tmp_path / "frames", tmp_path / "out", volume_frames=3, workers=1)
            assert next(failures, None) is None
    assert np.array_equal(streamseg.segment(tmp_path / "frames", tmp_path / "out").cut(0)[:], expected)
    assert analyzed_volumes == [0, 3, 6, 9]


@pytest.mark.parametrize("key", ["ids/6-9", "properties/0-3"], ids=["analysis", "writing"])
@pytest.mark.slow
def test_resume_rejects_frames_that_decode_differently(tmp_path, monkeypatch, key):
    interrupt_run(tmp_path, key=key)
    monkeypatch.setattr("streamseg.video.video.convert_to_rgb8", lambda frame, _: frame ^ 1)
    with pytest.raises(FrameMismatchError, match="different pixels for frame"):
        streamseg.segment(VIDEO, tmp_path)
    actual = streamseg.segment(VIDEO, tmp_path, overwrite=True).cut(0)[:]
    assert np.array_equal(actual, streamseg.segment(VIDEO).cut(0)[:])


@pytest.mark.parametrize("method", ["hierarchical", "multilayer", "learnt"])
@pytest.mark.slow
def test_too_many_clusters_keeps_the_analysis(tmp_path, analyzed_volumes, method):
    with pytest.raises(OptionError, match=r"`n_clusters=1000` is more than.*reuses the analysis"):
        streamseg.segment(VIDEO[:6], tmp_path, method=method, n_clusters=1000, volume_frames=3)
    result = streamseg.segment(VIDEO[:6], tmp_path, method=method, n_clusters=3)
    assert sorted(analyzed_volumes) == [0, 3]
    assert np.array_equal(result.cut()[:], streamseg.segment(VIDEO[:6], method=method, n_clusters=3).cut()[:])


@pytest.mark.parametrize("n_clusters", [4, None])
@pytest.mark.slow
def test_overwrite_with_other_cluster_count_needs_no_analysis(tmp_path, analyzed_volumes, n_clusters):
    streamseg.segment(VIDEO, tmp_path, n_clusters=2)
    result = streamseg.segment(VIDEO, tmp_path, n_clusters=n_clusters, overwrite=True)
    assert analyzed_volumes == [0]
    fresh = streamseg.segment(VIDEO, n_clusters=n_clusters)
    assert np.array_equal(result.cut()[:], fresh.cut()[:])
    assert streamseg.info(result) == streamseg.info(fresh)
    assert result.store.directory.list_file_sizes().keys() == fresh.store.directory.list_file_sizes().keys()


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
def test_keyboard_interrupt_does_not_wait_for_the_volume(tmp_path, monkeypatch, request):
    # A shell starts background jobs with SIGINT ignored.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    frames_read = []
    stage_ended = threading.Event()
    advance = progress.ProgressBar.advance
    end_stage = progress.ProgressBar.__exit__

    def advance_and_interrupt(*arguments):
        advance(*arguments)
        frames_read.append(None)
        if len(frames_read) == 3:
            os.kill(os.getpid(), signal.SIGINT)
            stage_ended.wait(30)

    monkeypatch.setattr(progress.ProgressBar, "advance", advance_and_interrupt)
    monkeypatch.setattr(progress.ProgressBar, "__exit__", lambda *arguments: end_stage(*arguments) or stage_ended.set())
    with pytest.raises(KeyboardInterrupt):
        streamseg.segment(VIDEO, tmp_path, workers=1)
    assert len(frames_read) == 3


@pytest.mark.slow
def test_intensity_range_is_equal_across_volumes_and_runs(tmp_path):
    deep = VIDEO * np.arange(3, 15, dtype=np.uint16)[:, None, None, None] + 30_000
    video = open_video(deep)
    interrupt_run(tmp_path, source=deep)
    for _ in ("resumed", "already finished"):
        result = streamseg.segment(deep, tmp_path)
        assert result.load_video().intensity == video.intensity
    assert np.array_equal(result.cut(0)[:], streamseg.segment(np.stack(list(video.read()))).cut(0)[:])
