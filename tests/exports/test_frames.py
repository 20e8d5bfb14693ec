"""Frame ranges of exports and renderings, and the names of their frames."""

import json
import xml.etree.ElementTree as ET

import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from PIL import Image

import streamseg
from streamseg.errors import OptionError, StoreError
from streamseg.video import open_video
from tests.helpers.moving_disc import FIRST_FRAME, get_disc_result, make_disc_frames

STEMS = [f"take [1] & b.{number}" for number in range(8, 13)]


@pytest.mark.parametrize(
    ("frames", "start", "stop"), [("9:21", 9, 21), (":5", 2, 5), ((-3, None), 27, 30), (slice(29, 99), 29, 30)]
)
def test_frames_are_source_frame_numbers(tmp_path, frames, start, stop):
    result = get_disc_result()
    expected = result.cut(n_regions=5)[start - FIRST_FRAME : stop - FIRST_FRAME]
    for name in ("masks", "out.tif", "out.zarr", "out.csv"):
        streamseg.export(result, tmp_path / name, frames=frames, n_regions=5)
    assert len(list((tmp_path / "masks").iterdir())) == stop - start
    masks = [Image.open(tmp_path / f"masks/{frame:05}.png") for frame in range(start, stop)]
    np.testing.assert_array_equal(masks, expected)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif").reshape(expected.shape), expected)
    array = zarr.open_array(tmp_path / "out.zarr")
    np.testing.assert_array_equal(array[:], expected)
    assert array.attrs["first_frame"] == start
    areas = pd.read_csv(tmp_path / "out.csv").query("id == 1").set_index("frame")["area"]
    assert areas.reindex(range(start, stop), fill_value=0).tolist() == (expected == 1).sum(axis=(1, 2)).tolist()


def test_render_draws_only_frames(tmp_path, run_command):
    result = get_disc_result()
    assert run_command("render", result.store.url, tmp_path / "part.mkv", "--frames", "9:21")[0] == 0
    streamseg.render(result, tmp_path / "whole.mkv")
    part, whole = (np.array(list(open_video(tmp_path / name).read()), float) for name in ("part.mkv", "whole.mkv"))
    assert np.abs(part - whole[9 - FIRST_FRAME : 21 - FIRST_FRAME]).mean(axis=(1, 2, 3)).max() < 3
    streamseg.render(result, tmp_path / "first.png", frames="9:21")
    streamseg.render(result, tmp_path / "last.png", frames="20:21")
    first, last = (np.asarray(Image.open(tmp_path / name)) for name in ("first.png", "last.png"))
    np.testing.assert_array_equal(first[-72:, -100:], last)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out.tif", {"frames": "0:2"}, "which are 2:30"),
        ("out.tif", {"frames": "30:"}, "which are 2:30"),
        ("out.tif", {"frames": 7}, "takes A:B"),
        ("out.npz", {"frames": "3:5"}, "whole video"),
        ("out.tif", {"feather": 2}, "`feather` applies to a cut-out"),
        ("out.mkv", {"feather": -1, "ids": [1]}, "`feather` must be from 0"),
        ("out.mkv", {"grow": np.nan, "ids": [1]}, "`grow` must be from -100"),
        ("out.zip", {"format": "cvat"}, "a directory or a .xml file"),
    ],
)
def test_export_rejects_invalid_options(tmp_path, name, options, message):
    with pytest.raises(OptionError, match=message):
        streamseg.export(get_disc_result(), tmp_path / name, **options)
    assert not any(tmp_path.iterdir())


def write_sequence(directory, suffix):
    directory.mkdir()
    paths = [directory / f"{stem}{suffix}" for stem in STEMS]
    for path, frame in zip(paths, make_disc_frames(), strict=False):
        Image.fromarray(frame).save(path)
    return paths


def list_names(directory):
    return {path.name for path in directory.iterdir()}


@pytest.mark.parametrize("kind", ["directory", "glob", "list of TIFFs"])
@pytest.mark.slow
def test_outputs_of_image_sequence_are_named_after_its_files(tmp_path, kind):
    suffix = ".tif" if kind == "list of TIFFs" else ".jpg"
    paths = write_sequence(tmp_path / "frames.v2", suffix)
    source = {"directory": paths[0].parent, "glob": paths[0].parent / "*.jpg"}.get(kind, paths)
    streamseg.segment(source, tmp_path / "out.zarr", frames="1:", concat=source is paths)
    for name, format in (("masks", "png"), ("yolo", "yolo"), ("coco.json", "coco"), ("cvat.xml", "cvat")):
        streamseg.export(tmp_path / "out.zarr", tmp_path / name, format, frames=":3", n_regions=3)
        streamseg.export(tmp_path / "out.zarr", tmp_path / name, format, frames="3:", n_regions=3, overwrite=True)
    assert list_names(tmp_path / "masks") == {f"{stem}.png" for stem in STEMS[3:]}
    assert list_names(tmp_path / "yolo/labels/train") == {f"{stem}.txt" for stem in STEMS[3:]}
    expected = [path.name for path in paths[3:]]
    assert [image["file_name"] for image in json.loads((tmp_path / "coco.json").read_text())["images"]] == expected
    assert [image.get("name") for image in ET.parse(tmp_path / "cvat.xml").iter("image")] == expected


def test_track_reads_exported_masks_of_image_sequence(tmp_path):
    write_sequence(tmp_path / "frames", ".jpg")
    result = streamseg.segment(tmp_path / "frames", frames="1:")
    streamseg.export(result, tmp_path / "masks", n_regions=3)
    objects = streamseg.track(result, masks=tmp_path / "masks", keep_ids=True)
    np.testing.assert_array_equal(objects.cut()[:], result.cut(n_regions=3)[:])


def test_masks_of_moved_sequence_are_numbered_unless_video_is_given(tmp_path, caplog):
    write_sequence(tmp_path / "frames", ".png")
    streamseg.segment(tmp_path / "frames", tmp_path / "out.zarr", frames=":2")
    moved = (tmp_path / "frames").rename(tmp_path / "moved")
    streamseg.export(tmp_path / "out.zarr", tmp_path / "numbered", n_regions=3)
    assert list_names(tmp_path / "numbered") == {"00000.png", "00001.png"}
    assert "named by frame number" in caplog.text
    streamseg.export(tmp_path / "out.zarr", tmp_path / "named", n_regions=3, video=moved)
    assert list_names(tmp_path / "named") == {f"{stem}.png" for stem in STEMS[:2]}
    with pytest.raises(StoreError, match="over the input"):
        streamseg.export(tmp_path / "out.zarr", moved, n_regions=3, video=moved, overwrite=True)
