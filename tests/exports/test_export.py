"""Each export format, read back by a library other than its writer."""

import csv

import av
import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageSequence
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from skimage.measure import regionprops

import streamseg
from streamseg.errors import OptionError, StoreError
from streamseg.exports import coco
from streamseg.postprocessing.run_lengths import RunLengths
from streamseg.result.cut import Cut
from tests.helpers.moving_disc import (
    FIRST_FRAME,
    FRAME_COUNT,
    LEFT,
    TIMESTAMPS,
    TOP,
    get_disc_center,
    get_disc_result,
)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")


@pytest.fixture(scope="module")
def result():
    return get_disc_result()


@pytest.fixture(scope="module")
def selection(result):
    return result.select(frame=FIRST_FRAME, points=[get_disc_center(FIRST_FRAME)])


@pytest.fixture(scope="module")
def labels(result):
    return result.labels(n_regions=5).compute()


def test_png_is_indexed_with_davis_palette(result, labels, tmp_path, run_command):
    assert run_command("export", result.store.url, tmp_path / "out", "--format", "png", "--n-regions", 5)[0] == 0
    paths = sorted((tmp_path / "out").iterdir())
    assert [path.name for path in paths] == [f"{frame:05}.png" for frame in range(FIRST_FRAME, FRAME_COUNT)]
    colors = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0), (128, 128, 0), (0, 0, 128), (128, 0, 128)])
    np.testing.assert_array_equal([cv2.imread(path)[..., ::-1] for path in paths], colors[labels])
    np.testing.assert_array_equal([Image.open(path) for path in paths], labels)


def test_png_of_selection_is_binary(result, selection, tmp_path, run_command):
    assert (
        run_command(
            "export",
            result.store.url,
            tmp_path / "out",
            "--frame",
            FIRST_FRAME,
            "--point",
            "{},{}".format(*get_disc_center(FIRST_FRAME)),
        )[0]
        == 0
    )
    masks = [cv2.imread(path, cv2.IMREAD_UNCHANGED) for path in sorted((tmp_path / "out").iterdir())]
    np.testing.assert_array_equal(masks, 255 * selection.mask().compute())


@pytest.mark.parametrize("n_regions", [255, 256, 70_000])
def test_large_ids_are_rejected_by_png_and_preserved_by_tiff(result, tmp_path, monkeypatch, n_regions):
    large_cut = Cut(
        result.store, n_regions, n_regions - np.arange(result.region_counts[0] + 1, dtype=np.uint32) % 2, None
    )
    monkeypatch.setattr(result, "cut", lambda **_: large_cut)
    with pytest.raises(OptionError, match="tiff"):
        streamseg.export(result, tmp_path / "out", "png")
    assert not list(tmp_path.iterdir())
    streamseg.export(result, tmp_path / "out.tif")
    with Image.open(tmp_path / "out.tif") as stack:
        np.testing.assert_array_equal([np.array(page) for page in ImageSequence.Iterator(stack)], large_cut[:])


def test_tiff_round_trips_labels_and_mask(result, labels, selection, tmp_path):
    streamseg.export(result, tmp_path / "labels.tif", n_regions=5)
    np.testing.assert_array_equal(cv2.imreadmulti(tmp_path / "labels.tif", flags=cv2.IMREAD_UNCHANGED)[1], labels)
    streamseg.export(selection, tmp_path / "mask.tif")
    masks = cv2.imreadmulti(tmp_path / "mask.tif", flags=cv2.IMREAD_UNCHANGED)[1]
    np.testing.assert_array_equal(masks, 255 * selection.mask().compute())


def test_zarr_is_readable_by_tensorstore(result, labels, tmp_path):
    import tensorstore

    streamseg.export(result, tmp_path / "labels.zarr", n_regions=5)
    array = tensorstore.open({"driver": "zarr3", "kvstore": f"file://{tmp_path}/labels.zarr"}).result()
    assert array.domain.labels == ("t", "y", "x")
    np.testing.assert_array_equal(array.read().result(), labels)


def test_coco_round_trips_through_pycocotools(result, labels, tmp_path):
    streamseg.export(result, tmp_path / "out.json", n_regions=5)
    dataset = COCO(tmp_path / "out.json")
    decoded = np.zeros_like(labels)
    assert dataset.getImgIds() == list(range(FIRST_FRAME, FRAME_COUNT))
    for annotation in dataset.loadAnns(dataset.getAnnIds()):
        decoded[annotation["image_id"] - FIRST_FRAME] += dataset.annToMask(annotation) * annotation["track_id"]
        assert annotation["area"] == coco_masks.area(annotation["segmentation"])
        assert annotation["bbox"] == coco_masks.toBbox(annotation["segmentation"]).tolist()
    np.testing.assert_array_equal(decoded, labels)


@pytest.mark.parametrize("seed", range(30))
def test_run_length_encoding_matches_pycocotools(seed):
    rng = np.random.default_rng(seed)
    frame = (
        rng.integers(0, rng.integers(1, 5), rng.integers(1, 6, 2))
        .repeat(rng.integers(1, 90), 0)
        .repeat(rng.integers(1, 90), 1)
    )
    frame += seed % 2
    runs = RunLengths.from_labels(frame.T.copy())
    expected = [
        coco_masks.encode(np.asfortranarray(frame == region, np.uint8))["counts"].decode() for region in runs.ids
    ]
    assert coco._encode_counts(runs, frame.size) == expected


def read_csv_rows(path):
    with path.open(newline="") as file:
        return [{name: float(value or "nan") for name, value in row.items()} for row in csv.DictReader(file)]


def test_csv_uses_source_frames_timestamps_and_coordinates(result, labels, tmp_path):
    streamseg.export(result, tmp_path / "out.csv", n_regions=5)
    expected = []
    previous_centroids = {}
    for frame, regions in enumerate(map(regionprops, labels), FIRST_FRAME):
        centroids = {region.label: np.add(region.centroid[::-1], (LEFT, TOP)) for region in regions}
        for region in regions:
            top, left, bottom, right = region.bbox
            box = (left + LEFT, top + TOP, right - left, bottom - top)
            centroid = centroids[region.label]
            motion = centroid - previous_centroids.get(region.label, np.nan)
            expected.append([frame, TIMESTAMPS[frame], region.label, region.area, *box, *centroid, *motion])
        previous_centroids = centroids
    np.testing.assert_allclose([list(row.values()) for row in read_csv_rows(tmp_path / "out.csv")], expected, atol=1e-3)


def test_csv_of_selection_has_rows_for_empty_frames(selection, tmp_path):
    streamseg.export(selection, tmp_path / "track.csv")
    rows = read_csv_rows(tmp_path / "track.csv")
    assert [row["frame"] for row in rows] == list(range(FIRST_FRAME, FRAME_COUNT))
    assert rows[5]["motion_x"] == pytest.approx(4, abs=0.5)
    assert rows[-1]["area"] == 0
    assert np.isnan(rows[-1]["centroid_x"])
    assert (
        selection.track()["area"].tolist()
        == [row["area"] for row in rows]
        == selection.mask().sum((1, 2)).compute().tolist()
    )


def test_summary_has_the_columns_of_regions_and_reads_no_labels(result, tmp_path, monkeypatch):
    monkeypatch.delattr(Cut, "iter_runs")
    streamseg.export(result, tmp_path / "summary.csv", "summary", n_regions=5)
    actual = pd.read_csv(tmp_path / "summary.csv")
    pd.testing.assert_frame_equal(actual, result.regions(n_regions=5), check_dtype=False, atol=1e-3)


def test_graph_export_matches_graph_tables(result, selection, tmp_path):
    graph = result.graph(level=1)
    streamseg.export(result, tmp_path / "graph", "graph", level=1)
    for name, table in (("regions", graph.regions), ("edges", graph.edges)):
        np.testing.assert_allclose(
            [list(row.values()) for row in read_csv_rows(tmp_path / "graph" / f"{name}.csv")], table
        )
    streamseg.export(selection, tmp_path / "disc.npz")
    with np.load(tmp_path / "disc.npz") as arrays:
        assert arrays["region_id"].tolist() == selection.ids.tolist()
        assert {*arrays["edge_a"], *arrays["edge_b"]} <= {*selection.ids}


@pytest.mark.parametrize(("suffix", "decoder"), [(".mov", "prores"), (".webm", "libvpx-vp9"), (".mkv", "ffv1")])
def test_cutout_is_transparent_and_black_outside_selection(selection, tmp_path, suffix, decoder):
    streamseg.export(selection, tmp_path / f"disc{suffix}", feather=0)
    with av.open(str(tmp_path / f"disc{suffix}")) as container:
        codec = av.CodecContext.create(decoder, "r") if suffix == ".webm" else container.streams.video[0]
        rgba = np.array([f.to_ndarray(format="rgba") for packet in container.demux() for f in codec.decode(packet)])
    mask = selection.mask().compute()
    np.testing.assert_array_equal(rgba[..., 3] > 127, mask)
    assert np.median(np.abs(rgba[..., :3] - np.array(list(selection.result.video().read()), int))[mask]) < 8
    assert rgba[~mask].mean() < 3
    capture = cv2.VideoCapture(tmp_path / f"disc{suffix}")
    assert sum(1 for _ in iter(capture.grab, False)) == len(mask)


def test_export_and_render_preserve_existing_files_and_inputs(result, tmp_path):
    (tmp_path / "notes.csv").write_text("keep me")
    with pytest.raises(StoreError, match="overwrite=True"):
        streamseg.export(result, tmp_path / "notes.csv")
    with pytest.raises(StoreError, match=r"other files, such as notes\.csv"):
        streamseg.export(result, tmp_path, "png", overwrite=True)
    with pytest.raises(OptionError, match="needs a selection"):
        streamseg.export(result, tmp_path / "bird.webm")
    with pytest.raises(StoreError, match="over the input"):
        streamseg.render(result, result.load_video().location, overwrite=True)
    with pytest.raises(StoreError, match="over the input"):
        streamseg.export(result, result.store.url, overwrite=True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("notes.csv", "keep me")]


def test_overwrite_removes_stale_frames(result, tmp_path):
    (tmp_path / "99999.png").touch()
    streamseg.export(result, tmp_path, "png", n_regions=2, overwrite=True)
    assert len(list(tmp_path.iterdir())) == FRAME_COUNT - FIRST_FRAME


@pytest.mark.parametrize(
    ("name", "format", "message"),
    [
        ("labels.tif", "csv", "means tiff"),
        ("tiffs/", "tiff", "one file"),
        ("masks.png", None, "into a directory"),
        ("bird.mp4", None, "transparency"),
    ],
)
def test_export_rejects_destination_that_contradicts_format(selection, tmp_path, name, format, message):
    with pytest.raises(OptionError, match=message):
        streamseg.export(selection, f"{tmp_path}/{name}", format)
    assert not any(tmp_path.iterdir())


def test_export_does_not_overwrite_prompt_mask(result, selection, tmp_path):
    streamseg.export(selection, tmp_path / "masks")
    with pytest.raises(StoreError, match="over the input"):
        streamseg.export(result, tmp_path / "masks", mask=tmp_path / "masks" / f"{FIRST_FRAME:05}.png", overwrite=True)
