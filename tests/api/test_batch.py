"""Several inputs in one command."""

import numpy as np
import pytest
from PIL import Image

import streamseg
from streamseg.errors import BatchError, OptionError, StoreError
from tests.helpers.counting_clips import make_counting_frame, write_clip


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Change to a temporary directory that contains a.mp4, b.mp4 and the corrupt bad.mp4."""
    monkeypatch.chdir(tmp_path)
    for first, name in enumerate(("a.mp4", "b.mp4")):
        write_clip(name, 3, first=3 * first)
    (tmp_path / "bad.mp4").write_text("not a video")


@pytest.mark.slow
def test_batch_continues_after_failure_and_skips_finished_inputs(tmp_path, run_command):
    code, _, stderr = run_command("segment", "a.mp4", "bad.mp4", "b.mp4", "out")
    assert code == "streamseg: 1 of 3 failed: bad.mp4"
    assert "bad.mp4 cannot be read as a video" in stderr
    assert "2 segmented, 1 failed" in stderr
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.zarr", "b.zarr"]

    write_clip("bad.mp4", 2)
    code, _, stderr = run_command("segment", "a.mp4", "bad.mp4", "b.mp4", "out")
    assert code == 0
    assert "2 finished before, 1 segmented" in stderr


def test_batch_error_contains_successful_results():
    with pytest.raises(BatchError) as error_info:
        streamseg.segment(["missing.mp4", "b.mp4"], "out")
    assert list(error_info.value.failures) == ["missing.mp4"]
    assert np.array_equal(error_info.value.results["b.mp4"].cut(0)[:], streamseg.segment("b.mp4").cut(0)[:])


@pytest.mark.slow
def test_batch_disambiguates_colliding_input_names(tmp_path):
    (tmp_path / "day2").mkdir()
    results = streamseg.segment(["a.mp4", write_clip("day2/a.mp4", 2), write_clip("A.mkv", 1), "b.mp4"], "out")
    assert {result.store.name: result.shape[0] for result in results.values()} == {
        "out/a.mp4.zarr": 3,
        "out/day2-a.mp4.zarr": 2,
        "out/A.mkv.zarr": 1,
        "out/b.zarr": 3,
    }


@pytest.mark.slow
def test_concat_joins_videos_and_images_are_joined_by_default(run_command):
    assert run_command("segment", "a.mp4", "b.mp4", "joined", "--concat")[0] == 0
    assert streamseg.open("joined").shape[0] == 6
    for index in range(2):
        Image.fromarray(make_counting_frame(index)).save(f"{index}.png")
    assert run_command("segment", "0.png", "1.png", "images")[0] == 0
    assert streamseg.open("images").shape[0] == 2


def test_batch_requires_output_directory():
    with pytest.raises(OptionError, match="need a directory"):
        streamseg.segment(["a.mp4", "b.mp4"])
    with pytest.raises(StoreError, match="cannot hold a result for each"):
        streamseg.segment(["a.mp4", "b.mp4"], "bad.mp4", overwrite=True)


def test_dry_run_prints_each_plan_and_writes_nothing(tmp_path, run_command):
    code, stdout, _ = run_command("segment", "a.mp4", "b.mp4", "out", "--dry-run")
    assert (code, stdout.count("3 of 64x48, analysed at 64x48")) == (0, 2)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_single_input_with_output_directory_is_a_batch(run_command):
    assert run_command("segment", "a.mp4", "out/")[0] == 0
    assert "1 finished before, 1 segmented" in run_command("segment", "a.mp4", "b.mp4", "out/")[2]
    assert list(streamseg.segment(["b.mp4"], "out")) == ["b.mp4"]
    assert run_command("segment", "a.mp4", "one.zarr/")[0] == 0
    assert "holds this result already" in run_command("segment", "a.mp4", "one.zarr")[2]


def test_concat_expands_quoted_glob(run_command):
    assert run_command("segment", "?.mp4", "joined.zarr", "--concat")[0] == 0
    assert streamseg.open("joined.zarr").shape[0] == 6


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a.mp4"], "say where the result goes"),
        (["a.mp4", "new.mp4"], "a result is a directory"),
        (["a.mp4", "b.mp4", "out.zarr"], "join them with --concat"),
    ],
)
def test_segment_rejects_invalid_output_argument(tmp_path, run_command, arguments, cause):
    assert cause in run_command("segment", *arguments)[0]
    assert len(list(tmp_path.iterdir())) == 3
