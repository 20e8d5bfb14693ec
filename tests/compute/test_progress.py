"""Progress reports on a terminal, in a log, and through a callback."""

import re
import sys
import time

import numpy as np
import pytest

import streamseg
from streamseg.compute import progress
from streamseg.compute.progress import ProgressReporter
from streamseg.errors import OptionError

VIDEO = np.zeros((4, 32, 48, 3), np.uint8)
VIDEO[:, 8:20, 8:20] = 200


def test_log_lines_continue_without_updates(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(progress, "MIN_REPORTED_SECONDS", 0)
    pattern = r"Analysing: 40/100 frames, [\d.]+ frames/s, \d\d:\d\d elapsed, \d\d:\d\d left\n"
    output = ""
    deadline = time.monotonic() + 30
    with ProgressReporter("Analysing", True).start(100) as set_count:
        set_count(40)
        while len(re.findall(pattern, output)) < 2:
            assert time.monotonic() < deadline
            time.sleep(0.01)
            output += capsys.readouterr().err
        set_count(100)
    output += capsys.readouterr().err
    assert "\r" not in output
    assert re.fullmatch(r"Analysing: 100/100 frames, [\d.]+ frames/s, \d\d:\d\d elapsed", output.splitlines()[-1])


def test_rate_excludes_resumed_frames():
    line = ProgressReporter("Writing", True)._format_line(700, 1000, new_count=100, elapsed=50)
    assert line == "Writing: 700/1000 frames, 2.0 frames/s, 00:50 elapsed, 02:30 left"


def test_terminal_shows_bar(monkeypatch, capsys):
    monkeypatch.setattr(progress, "MIN_REPORTED_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert list(ProgressReporter("Training", True, "steps").iterate("abc", 3)) == ["a", "b", "c"]
    assert re.search(r"\rTraining: 100%.*\| 3/3", capsys.readouterr().err)


@pytest.mark.parametrize("argument", ["yes", lambda fraction: None])
def test_invalid_progress_is_rejected(argument):
    with pytest.raises(OptionError, match="`progress`"):
        streamseg.segment(VIDEO, progress=argument)


@pytest.mark.slow
def test_public_functions_call_callback(tmp_path, capsys):
    result = streamseg.segment(VIDEO)
    for function, arguments, options in [
        (streamseg.segment, [VIDEO], {}),
        (streamseg.track, [result], {"masks": (VIDEO[..., 0] > 0).astype(np.uint8)}),
        (streamseg.ingest, [VIDEO, tmp_path / "copy.zarr"], {}),
        (streamseg.export, [result, tmp_path / "table.csv"], {}),
        (streamseg.render, [result, tmp_path / "overlay.mp4"], {}),
    ]:
        counts_by_stage = {}

        def record(stage, completed, total, counts_by_stage=counts_by_stage):
            counts_by_stage.setdefault(stage, []).append((completed, total))

        function(*arguments, **options, progress=record)
        assert counts_by_stage
        for counts in counts_by_stage.values():
            assert counts == sorted(counts)
            assert (counts[0], counts[-1]) == ((0, 4), (4, 4))
    assert capsys.readouterr().err == ""


@pytest.mark.slow
def test_callback_exception_stops_resumable_run(tmp_path):
    def cancel(stage, completed, total):
        if completed:
            raise RuntimeError("cancelled")

    with pytest.raises(RuntimeError):
        streamseg.segment(VIDEO, tmp_path / "out.zarr", progress=cancel)
    assert streamseg.segment(VIDEO, tmp_path / "out.zarr").shape == VIDEO.shape[:3]
