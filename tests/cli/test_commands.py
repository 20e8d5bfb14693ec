"""The command, through its real entry point."""

import json
import subprocess
import sys

import numpy as np
import pytest

import streamseg
from streamseg.scoring.model import DEFAULT_MODEL_PATH
from streamseg.video import open_video, write_video
from tests.helpers.scenes import make_moving_discs
from tests.helpers.snapshots import snapshot_directory


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Change to a temporary directory that contains clip.mp4."""
    monkeypatch.chdir(tmp_path)
    write_video("clip.mp4", make_moving_discs(0, frames=12)[0])


@pytest.mark.slow
def test_segment_prints_summary_and_valid_render_command(run_command, monkeypatch):
    monkeypatch.setattr("streamseg.compute.progress.MIN_REPORTED_SECONDS", 0)
    code, stdout, stderr = run_command("segment", "clip.mp4", "out.zarr", "--n-clusters", "3")
    assert code == 0 and "out.zarr" in stdout and "at 96x64" in stderr and "frames/s" in stderr
    suggestion = next(line for line in stdout.splitlines() if "streamseg render" in line)
    assert run_command(*suggestion.split("streamseg ")[1].split())[0] == 0
    assert open_video("overlay.mp4").shape == (12, 64, 96)
    description = json.loads(run_command("info", "out.zarr", "--json")[1])
    assert (description["region_counts"], description["n_clusters"]) == (streamseg.open("out.zarr").region_counts, 3)
    assert "12 frames of 96x64" in run_command("info", "out.zarr")[1]


@pytest.mark.parametrize(
    ("command_line", "cause"),
    [
        ("segment missing.mp4 out.zarr", "missing.mp4"),
        ("segment documents/notes.txt out.zarr", "notes.txt"),
        ("segment clip.mp4 documents", "notes.txt"),
        ("segment clip.mp4 documents --overwrite", "notes.txt"),
        ("segment clip.mp4 clip.mp4 --overwrite", "clip.mp4"),
        ("segment clip.mp4 out.zarr --scale 0", "--scale"),
        ("segment clip.mp4 out.zarr --scale much", "--scale"),
        ("segment clip.mp4 out.zarr --workers 0", "--workers"),
        ("segment clip.mp4 out.zarr --colour", "--colour"),
        ("segment clip.mp4 out.zarr --method magic", "magic"),
        ("segment clip.mp4 out.zarr --frames 50:60", "--frames"),
        ("export out.zarr masks --frame 7 --point 1,1 --frame 9 --point 2,2", "--frame is given 2 times"),
        ("render out.zarr a.mp4 --box 1,1,5,5 --box=2,2,5,5", "--box is given 2 times"),
        ("segment clip.mp4 out.zarr --frames 0:2 --frames 4:6", "--frames is given 2 times"),
        ("segment clip.mp4 out.zarr --model clip.mp4", "not a model"),
        ("info documents", "documents"),
        ("train documents model.npz", "no clips"),
        ("demo documents", "documents"),
    ],
)
def test_invalid_input_prints_one_line_and_modifies_nothing(run_command, tmp_path, command_line, cause):
    (tmp_path / "documents").mkdir()
    (tmp_path / "documents/notes.txt").write_text("keep me")
    before = snapshot_directory(tmp_path)
    flags = ["--no-progress"] if command_line.startswith("segment") else []
    message, _, stderr = run_command(*command_line.split(), *flags)
    assert isinstance(message, str) and cause in message and "\n" not in message
    assert not stderr or stderr.startswith(("Analysing", "Compiling"))
    assert snapshot_directory(tmp_path) == before


def test_segment_does_not_unpickle_model_file(run_command, tmp_path):
    class FileCreatingPickle:
        def __reduce__(self):
            return open, (str(tmp_path / "marker"), "w")

    np.savez(
        "model.npz",
        kind=np.array(FileCreatingPickle()),
        leaves0=np.array(FileCreatingPickle()),
        features0=np.array(FileCreatingPickle()),
    )
    assert "not a model" in run_command("segment", "clip.mp4", "out.zarr", "--model", "model.npz")[0]
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize("array_name", ["weights", "scales"])
@pytest.mark.parametrize(
    "corrupt", [lambda rows: rows[:-1], lambda rows: rows.astype(float), lambda rows: rows * np.nan]
)
def test_segment_rejects_corrupt_network_arrays(run_command, array_name, corrupt):
    with np.load(DEFAULT_MODEL_PATH) as arrays:
        np.savez("model.npz", **{**arrays, array_name: corrupt(arrays[array_name])})
    assert "not a model" in run_command("segment", "clip.mp4", "out.zarr", "--model", "model.npz")[0]


@pytest.mark.slow
def test_demo_writes_clusters_and_rendered_video(run_command):
    assert run_command("demo")[0] == 0
    assert streamseg.open("streamseg-demo/clusters.zarr").labels().max().compute() == 4
    assert open_video("streamseg-demo/regions.mp4").shape == open_video("streamseg-demo/clip.mp4").shape


def test_version_flag_prints_version(run_command):
    assert run_command("--version")[:2] == (0, f"streamseg {streamseg.__version__}\n")


def test_help_imports_neither_numba_nor_dask():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "streamseg", "--help"], capture_output=True, text=True
    )
    assert "segment" in process.stdout and "typer" in process.stderr
    assert "numba" not in process.stderr and "dask" not in process.stderr


@pytest.mark.slow
def test_compilation_is_logged_only_on_cache_miss(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    program = (
        "import logging, numpy; logging.basicConfig(level='INFO'); "
        "from streamseg.features.histograms import normalize_histograms; normalize_histograms(numpy.ones((2, 2)))"
    )
    command = [sys.executable, "-c", program]
    processes = [subprocess.run(command, capture_output=True, text=True, check=True) for _ in range(2)]
    assert ["Compiling" in process.stderr for process in processes] == [True, False]
