"""`track` from end to end: its sources, its tables, its outputs, and its independence of the chunking."""

import gc
import json
import subprocess
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from PIL import Image, ImageFilter

import streamseg
from streamseg.errors import InputError, OptionError, StoreError, StreamsegError
from streamseg.store import Scratch
from streamseg.tracking.propagation.frames import FrameCache
from streamseg.tracking.sources import FunctionMasks
from streamseg.video import open_video, write_video
from tests.helpers.snapshots import snapshot_directory

FRAME_COUNT = 24
THRESHOLD = 200
KEY_FRAMES = (2, 9, 16, 22)
PROMPTS = [
    {"name": "=red", "frame": 0, "points": [[20, 20]]},
    {"name": "green", "frame": 12, "box": [62, 48, 24, 24]},
]


def make_clip():
    """Return frames and true labels of two discs that move in opposite directions, 3 pixels a frame."""
    t, y, x = np.ogrid[:FRAME_COUNT, :80, :128]
    truth = 1 * (np.hypot(x - 20 - 3 * t, y - 20) < 10) + 2 * (np.hypot(x - 110 + 3 * t, y - 60) < 10)
    colors = np.array([(90, 120, 150), (230, 50, 40), (40, 220, 60)])
    return (colors[truth] + np.random.default_rng(0).normal(0, 4, (80, 128, 3))).astype(np.uint8), truth


VIDEO, TRUTH = make_clip()


def detect_discs(frame):
    return frame.max(axis=2) > THRESHOLD


SOURCES = {
    "motion": {"detector": "motion"},
    "masks": {"masks": {index: np.array([0, 7 + index, 40 - index])[TRUTH[index]] for index in KEY_FRAMES}},
    "function": {"detector": detect_discs, "every": 5},
    "prompts": {"prompts": PROMPTS},
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    path = tmp_path_factory.mktemp("track") / "clip.tif"
    tifffile.imwrite(path, VIDEO)
    return streamseg.segment(path, path.with_suffix(".zarr"))


@pytest.fixture(scope="module", params=SOURCES)
def tracked(request, result):
    return SOURCES[request.param], streamseg.track(result, **SOURCES[request.param], workers=1)


@pytest.fixture(scope="module")
def objects(result, tmp_path_factory):
    return streamseg.track(result, tmp_path_factory.mktemp("objects") / "out.zarr", prompts=PROMPTS)


def assert_equal_objects(actual, expected):
    np.testing.assert_array_equal(actual.labels(), expected.labels(), strict=True)
    pd.testing.assert_frame_equal(actual.tracks(), expected.tracks())


def test_each_source_gives_one_id_for_each_disc(tracked):
    labels = tracked[1].labels().compute()
    assert labels.dtype == np.uint32
    assert np.unique(labels).tolist() == [0, 1, 2]
    for true_id in (1, 2):
        mask = labels == np.median(labels[true_id == TRUTH])
        assert (mask & (true_id == TRUTH)).sum() / (mask | (true_id == TRUTH)).sum() > 0.85


@pytest.mark.parametrize("volume_frames", [1, 7])
@pytest.mark.slow
def test_objects_do_not_depend_on_volumes_or_workers(tracked, result, volume_frames):
    options, expected = tracked
    assert_equal_objects(streamseg.track(result, **options, volume_frames=volume_frames, workers=2), expected)


@pytest.mark.slow
def test_objects_on_a_cluster_equal_local_ones(tracked, result, threaded_client):
    options, expected = tracked
    assert_equal_objects(streamseg.track(result, **options, volume_frames=10), expected)


@pytest.mark.slow
def test_interrupted_run_resumes_to_equal_objects(tracked, result, tmp_path, monkeypatch):
    options, expected = tracked
    keys = []
    put = Scratch.put

    def put_or_interrupt(scratch, key, **arrays):
        keys.append(key)
        if key == "tracks/10-20" and keys.count(key) == 1:
            raise KeyboardInterrupt
        put(scratch, key, **arrays)

    monkeypatch.setattr(Scratch, "put", put_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        streamseg.track(result, tmp_path, **options, volume_frames=10, workers=1)
    assert_equal_objects(streamseg.track(result, tmp_path, **options), expected)
    assert keys.count("tracks/0-10") == 1


@pytest.mark.slow
def test_key_frames_are_the_given_masks(result):
    masks = {index: TRUTH[index] * 300 for index in KEY_FRAMES}
    masks[9][:5, :5] = 300  # which no region follows
    kept = streamseg.track(result, masks=masks, keep_ids=True)
    linked = streamseg.track(result, masks=masks)
    for index, mask in masks.items():
        np.testing.assert_array_equal(kept.cut()[index], mask)
        np.testing.assert_array_equal(linked.cut()[index], mask // 300)
    assert kept.table()["id"].tolist() == [300, 600]


@pytest.mark.parametrize("mask_format", ["gray", "palette", "color", "16-bit", "zarr", "dask", "tiff", "list", "float"])
@pytest.mark.slow
def test_mask_file_formats_give_equal_objects(result, tmp_path, mask_format):
    truth = TRUTH.astype(np.uint8)
    palette = np.uint8([(0, 0, 0), (0, 128, 0), (128, 0, 0)])
    for index in range(0, FRAME_COUNT, 8):
        image = Image.fromarray(
            {"color": palette[truth[index]], "16-bit": truth[index] * np.uint16(999)}.get(mask_format, truth[index])
        )
        if mask_format == "palette":
            image.putpalette(palette.tobytes())
        image.save(tmp_path / f"cam2_{index:03}_masks.png")
    zarr.create_array(tmp_path / "masks.zarr", data=truth)
    tifffile.imwrite(tmp_path / "masks.zarr/stack.tif", truth)
    arrays = {"zarr": tmp_path / "masks.zarr", "tiff": tmp_path / "masks.zarr/stack.tif", "dask": da.from_array(truth)}
    arrays |= {"list": list(truth), "float": truth.astype(float)}
    actual = streamseg.track(result, masks=arrays.get(mask_format, tmp_path), every=8)
    assert_equal_objects(actual, streamseg.track(result, masks={index: truth[index] for index in (0, 8, 16)}))


@pytest.mark.parametrize(
    ("first", "second", "expected_counts"),
    [
        pytest.param([0, 3, 255], [0, 0, 255], [1, 0], id="unlabeled"),
        pytest.param([0, 0, 255], [0, 255, 0], [1, 1], id="binary"),
        pytest.param([(0, 0, 0), (0, 0, 255), (255,) * 3], [(0, 0, 0), (0, 0, 0), (255,) * 3], [2, 1], id="color"),
    ],
)
def test_white_has_one_meaning_in_all_mask_files(result, tmp_path, first, second, expected_counts):
    for index, values in enumerate((first, second)):
        Image.fromarray(np.uint8(values)[TRUTH[index]]).save(tmp_path / f"{index}.png")
    labels = streamseg.track(result, masks=tmp_path, keep_ids=True).cut()
    first_ids, second_ids = (set(labels[index].ravel().tolist()) - {0} for index in (0, 1))
    assert [len(first_ids), len(second_ids)] == expected_counts
    assert second_ids <= first_ids


@pytest.mark.parametrize("mask_format", ["bool", "binary", "antialiased", "transparent-index", "white-background"])
def test_masks_without_plain_ids_give_one_object_for_each_disc(result, tmp_path, mask_format):
    binary = Image.fromarray(np.uint8(255 * (TRUTH[0] > 0)))
    indexed = Image.fromarray(np.uint8([2, 0, 1])[TRUTH[0]])
    indexed.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    indexed.info["transparency"] = 2
    images = {
        "bool": binary.convert("1"),
        "binary": binary,
        "antialiased": binary.filter(ImageFilter.GaussianBlur(0.6)),
        "transparent-index": indexed,
        "white-background": Image.fromarray(np.uint8([(255, 255, 255), (255, 0, 0), (0, 0, 255)])[TRUTH[0]]),
    }
    images[mask_format].save(tmp_path / "0.png")
    labels = streamseg.track(result, masks=tmp_path).cut()[0]
    np.testing.assert_array_equal(labels > 0, TRUTH[0] > 0)
    assert labels.max() == 2


def test_stack_in_a_mask_directory_is_rejected(result, tmp_path):
    tifffile.imwrite(tmp_path / "well3.tif", np.uint8(TRUTH))
    with pytest.raises(InputError, match="stack of several frames"):
        streamseg.track(result, masks=tmp_path)


def test_every_keeps_the_first_mask_of_each_interval(result):
    objects = streamseg.track(result, masks={3: TRUTH[3], 4: np.zeros_like(TRUTH[4])}, every=7)
    assert (objects.table()["frame_count"] == FRAME_COUNT).tolist() == [True, True]


def test_export_never_replaces_masks_or_prompts(result, tmp_path):
    (tmp_path / "masks").mkdir()
    Image.fromarray(np.uint8(TRUTH[0])).save(tmp_path / "masks/00000.png")
    (tmp_path / "prompts.json").write_text(json.dumps(PROMPTS))
    expected = snapshot_directory(tmp_path)
    for name, path in {"masks": tmp_path / "masks", "prompts": tmp_path / "prompts.json"}.items():
        with pytest.raises(StreamsegError, match="input"):
            streamseg.export(streamseg.track(result, **{name: path}), path, overwrite=True)
    assert snapshot_directory(tmp_path) == expected


def test_csv_of_some_ids_has_their_rows_of_tracks(objects, tmp_path):
    streamseg.export(objects, tmp_path / "green.csv", ids=[2])
    expected = objects.tracks().query("id == 2").reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "green.csv"), expected, atol=1e-3, check_dtype=False)


def test_excluding_the_center_removes_the_object_from_that_frame(result):
    prompts = [PROMPTS[0], {"name": "=red", "frame": 12, "exclude": [[56, 20]]}]
    labels = streamseg.track(result, prompts=prompts).cut()
    assert labels[0].any()
    assert not labels[12].any()


def test_two_names_on_one_point_are_rejected(result):
    with pytest.raises(OptionError, match="take all of '=red'"):
        streamseg.track(result, prompts=[PROMPTS[0], {**PROMPTS[0], "name": "other"}])


def test_function_digest_follows_module_constants(monkeypatch):
    expected = FunctionMasks(detect_discs, []).compute_digest()
    monkeypatch.setitem(globals(), "THRESHOLD", 180)
    assert FunctionMasks(detect_discs, []).compute_digest() != expected


@pytest.mark.slow
def test_propagated_frames_are_freed_without_garbage_collection(result):
    streamseg.track(result, **SOURCES["masks"], workers=1)  # compilation keeps references to its callers
    gc.collect()
    gc.disable()
    try:
        expected = sum(type(instance) is FrameCache for instance in gc.get_objects())
        streamseg.track(result, **SOURCES["masks"], workers=1)
        assert sum(type(instance) is FrameCache for instance in gc.get_objects()) == expected
    finally:
        gc.enable()


@pytest.mark.slow
def test_tables_use_the_sources_frames_and_pixels(tmp_path, monkeypatch):
    monkeypatch.setattr("streamseg.store.array_writer.CHUNK_ROWS", 1)  # batches of 8 rows
    tifffile.imwrite(tmp_path / "clip.tif", VIDEO)
    objects = streamseg.track(tmp_path / "clip.tif", masks=TRUTH, keep_ids=True, frames="3:20", crop=(4, 6, 120, 70))
    area = (TRUTH[0] == 1).sum()
    assert objects.table().to_dict("list") == {
        "id": [1, 2],
        "name": ["object"] * 2,
        "first_frame": [3, 3],
        "last_frame": [19, 19],
        "frame_count": [17, 17],
        "mean_area": [area, area],
        "path_length": [48, 48],
    }
    tracks = objects.tracks().query("id == 1")
    np.testing.assert_allclose(tracks["seconds"], np.arange(3, 20) / 25)
    np.testing.assert_allclose(tracks["centroid_x"], 20 + 3 * np.arange(3, 20))
    np.testing.assert_allclose(tracks["velocity_x"], [np.nan, *[75] * 16])
    assert tracks[["y", "height", "centroid_y"]].drop_duplicates().to_numpy().tolist() == [[11, 19, 20]]


def test_video_without_objects_has_empty_tables(result, tmp_path):
    objects = streamseg.track(result, detector=lambda frame: np.zeros(frame.shape[:2], int))
    assert (objects.max_id, len(objects.table()), len(objects.tracks())) == (0, 0, 0)
    streamseg.export(objects, tmp_path / "tracks.csv")
    assert (tmp_path / "tracks.csv").read_text().startswith("frame,seconds,id,name")


@pytest.mark.slow
def test_command_segments_a_video_once_and_its_outputs_accept_objects(tmp_path, monkeypatch, run_command):
    monkeypatch.chdir(tmp_path)
    write_video("clip.mp4", VIDEO)
    (tmp_path / "prompts.json").write_text(json.dumps(PROMPTS), encoding="utf-16")
    assert "has 2 objects" in run_command("track", "clip.mp4", "out.zarr", "--detector", "motion")[1]
    assert "--overwrite" in run_command("track", "clip.mp4", "out.zarr", "--prompts", "prompts.json")[0]
    segmentation = snapshot_directory(tmp_path / "out.zarr/segmentation.zarr")
    assert run_command("track", "clip.mp4", "out.zarr", "--prompts", "prompts.json", "--overwrite")[0] == 0
    assert snapshot_directory(tmp_path / "out.zarr/segmentation.zarr") == segmentation
    assert streamseg.open("out.zarr").table()["name"].tolist() == ["=red", "green"]
    assert "Objects: 2" in run_command("info", "out.zarr")[1]
    assert run_command("render", "out.zarr", "overlay.mp4", "--show-ids")[0] == 0
    overlay = open_video("overlay.mp4").frame(0).astype(int)
    assert np.median(abs(overlay - VIDEO[0])[TRUTH[0] == 0]) < 8


@pytest.mark.slow
def test_exports_keep_ids_and_names_as_text(objects, tmp_path):
    labels = objects.labels().compute()
    streamseg.export(objects, tmp_path / "all")
    streamseg.export(objects, tmp_path / "one.tif", ids=[2])
    streamseg.export(objects, tmp_path / "tracks.csv")
    streamseg.export(objects, tmp_path / "cutout.mkv", feather=0)
    np.testing.assert_array_equal([Image.open(path) for path in sorted((tmp_path / "all").glob("*.png"))], labels)
    assert json.loads((tmp_path / "all/names.json").read_text()) == {"1": "=red", "2": "green"}
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "one.tif"), 255 * (labels == 2))
    np.testing.assert_array_equal(open_video(tmp_path / "cutout.mkv").frame(5), VIDEO[5] * (labels[5, ..., None] > 0))
    assert set(pd.read_csv(tmp_path / "tracks.csv")["name"]) == {"'=red", "green"}
    assert "streamseg objects" in objects._repr_html_()
    for name, options in (("graph.npz", {}), ("a.tif", {"level": 3}), ("b.tif", {"points": [(1, 1)]})):
        with pytest.raises(OptionError, match="objects"):
            streamseg.export(objects, tmp_path / name, **options)


def test_evaluate_accepts_objects(objects):
    assert streamseg.evaluate(objects.store.url, TRUTH).summary["vpr_ods"] > 0.85


def raise_on_frame(frame):
    raise RuntimeError("out of\nmemory")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give one of"),
        ({"detector": "motion", "masks": TRUTH}, "give one of"),
        ({"detector": "motion", "classes": ["car"]}, "`classes` needs a pretrained model"),
        ({"detector": "motion", "frames": "0:3"}, "segmented already"),
        ({"detector": raise_on_frame}, "raise_on_frame raised RuntimeError on frame 0: out of memory"),
        ({"detector": lambda frame: frame > 9}, r"for frame 0 must be a label image \(y, x\)"),
        ({"masks": {3: TRUTH[3], 9: TRUTH[9, :50]}}, "mask of frame 9 is 128x50, and the frames are 128x80"),
        ({"masks": dict(enumerate(TRUTH, 1))}, "mask for frame 24, and the frames are numbered 0 to 23"),
        ({"masks": {0: TRUTH[0] / 3}}, "fractional"),
        ({"masks": {0: -TRUTH[0]}}, "ids from -2"),
        ({"masks": TRUTH[:5]}, r"an array of shape \(24, 80, 128\), not \(5, 80, 128\)"),
        ({"prompts": "missing.json"}, "cannot read the prompts missing.json"),
        ({"prompts": b'[{"name": "a",}]'}, "is not valid JSON"),
        ({"prompts": b'[{"name": "a", "frame": 1, "frame": 2}]'}, "'frame' occurs 2 times"),
        ({"prompts": b'{"name": "a"}'}, "must be a list"),
        ({"prompts": [{"name": "a", "frame": 0, "point": [1, 2]}]}, "prompt 1 .* unknown key 'point'"),
        ({"prompts": [{"name": "a", "points": [1, 2]}]}, 'needs a "frame"'),
        ({"prompts": [{"name": "a", "frame": 0, "points": []}]}, 'needs "points"'),
        ({"prompts": [*PROMPTS, {"name": "a", "frame": 24, "points": [1, 2]}]}, 'prompt 3: "frame" .* from 0 to 23'),
    ],
)
def test_invalid_request_gives_one_line_and_changes_nothing(result, objects, tmp_path, options, message):
    if isinstance(options.get("prompts"), bytes):
        (tmp_path / "prompts.json").write_bytes(options["prompts"])
        options = {"prompts": tmp_path / "prompts.json"}
    output = Path(objects.store.url)
    before = snapshot_directory(output)
    with pytest.raises(StreamsegError, match=message) as error:
        streamseg.track(result, output, **options, overwrite=True)
    assert "\n" not in str(error.value)
    assert snapshot_directory(output) == before


@pytest.mark.slow
def test_motion_rejects_a_moving_camera():
    scene = np.random.default_rng(0).integers(0, 255, (20, 70, 3), np.uint8).repeat(6, 0).repeat(6, 1)
    with pytest.raises(InputError, match="camera moves"):
        streamseg.track(np.stack([scene[:, 8 * index : 8 * index + 160] for index in range(24)]), detector="motion")


@pytest.mark.slow
def test_output_is_never_the_input_and_stale_objects_are_never_returned(result, tmp_path):
    with pytest.raises(StoreError, match="over the input"):
        streamseg.track(result, result.store.url, detector="motion", overwrite=True)
    streamseg.track(result, tmp_path / "masks", masks={0: TRUTH[0]})
    streamseg.track(result, tmp_path / "masks", masks={0: TRUTH[0].copy()})
    with pytest.raises(StoreError, match="another `masks`"):
        streamseg.track(result, tmp_path / "masks", masks={0: TRUTH[1]})
    streamseg.track(result, tmp_path / "function", detector=detect_discs)
    with pytest.raises(StoreError, match="overwrite"):
        streamseg.track(result, tmp_path / "function", detector=detect_discs)


@pytest.mark.slow
def test_tracking_without_a_model_imports_no_torch(result):
    program = "import sys, streamseg; streamseg.track(sys.argv[1], detector='motion'); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program, result.store.url], check=True)
