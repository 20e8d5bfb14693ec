"""Intensity statistics and physical units, checked against numpy on the labels."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray
import zarr

import streamseg
from streamseg.errors import InputError, OptionError, StoreError
from streamseg.postprocessing.run_lengths import RunLengths
from streamseg.result.intensity_statistics import IntensityStatistics
from tests.helpers.hyperstacks import PIXEL_HEIGHT, PIXEL_WIDTH, make_xarray, save_hyperstack

pytestmark = pytest.mark.slow

TRUTH = np.zeros((8, 40, 48), np.uint8)
for frame_index in range(8):
    TRUTH[frame_index, 6 + frame_index : 16 + frame_index, 8 + frame_index : 20 + frame_index] = 1
TRUTH[[1, 2, 5, 6], 24:34, 30:40] = 3  # absent in between
STACK = np.random.default_rng(0).integers(100, 200, (8, 2, 4, 40, 48), np.uint16)  # (t, z, c, y, x)
STACK[:, 1, 0] += TRUTH * np.uint16(900)
OPTIONS = {"channels": 0, "z": 1, "frames": "1:7", "crop": "4,2,40,36"}
WINDOW = np.s_[1:7, 2:38, 4:44]
ALIGNED = np.moveaxis(STACK[:, 1], 1, -1)[WINDOW]
STATISTICS = {"mean": np.nanmean, "std": np.nanstd, "min": np.nanmin, "max": np.nanmax}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return save_hyperstack("ome.tif", STACK, tmp_path_factory.mktemp("stack"))


@pytest.fixture(scope="module")
def result(source):
    return streamseg.open(streamseg.segment(source, source.parent / "out.zarr", **OPTIONS).store.url)


@pytest.fixture(scope="module")
def objects(result):
    return streamseg.track(result, masks=TRUTH[WINDOW], keep_ids=True)


def assert_intensities(table, labels, images):
    """Check each row of `table`, which describes a region in one frame or in all, against `images` (t, y, x, c)."""
    assert len(table)
    for row in table.to_dict("records"):
        frames = row["frame"] - 1 if "frame" in row else ...
        pixels = images[frames][labels[frames] == row["id"]].astype(float)
        for name, function in STATISTICS.items():
            actual = [row[f"intensity_{name}_{channel}"] for channel in range(images.shape[-1])]
            np.testing.assert_allclose(actual, function(pixels, axis=0), rtol=1e-10)


@pytest.mark.parametrize(
    ("dtype", "offset"), [("bool", 0), ("i2", -32768), (">u2", 65000), ("u8", 2**50), ("f2", 0), ("f8", 1e12)]
)
def test_statistics_are_accurate_at_any_offset(dtype, offset):
    rng = np.random.default_rng(1)
    labels = rng.integers(0, 4, (5, 6, 3)).repeat(20, axis=2)
    noise = rng.integers(0, 2 if dtype == "bool" else 500, (*labels.shape, 2))
    images = (noise + offset).astype(dtype)
    totals = None
    for frame, image in zip(labels, images, strict=True):
        runs = RunLengths.from_labels(frame)
        statistics = IntensityStatistics.measure(runs, image)
        totals = totals or IntensityStatistics.allocate(3, 2, statistics.minima.dtype)
        totals.merge(runs.ids - 1, statistics)
    columns = totals.to_columns()
    for name, function in STATISTICS.items():
        expected = [function(noise[labels == label, 1]) + (name != "std") * offset for label in (1, 2, 3)]
        np.testing.assert_allclose(columns[f"intensity_{name}_1"], expected, rtol=1e-3 if name == "std" else 1e-14)


def test_nan_pixels_are_left_out(objects):
    images = ALIGNED.astype(float)
    images[:, ::2] = np.nan
    images[0] = np.nan
    assert_intensities(objects.table(intensity=images), TRUTH[WINDOW], images)
    tracks = objects.tracks(intensity=images)
    assert tracks[tracks["frame"] == 1].filter(like="intensity").isna().all(axis=None)


@pytest.mark.parametrize(
    "intensity",
    [
        ALIGNED,
        STACK[:, 1],
        da.from_array(ALIGNED, chunks=(4, 10, 10, 1)),
        zarr.create_array({}, data=ALIGNED),
        make_xarray(STACK).transpose("channel", "x", "z", "y", "time"),
    ],
)
def test_aligned_arrays_give_the_same_table(result, source, intensity):
    table = result.regions(0, intensity=intensity)
    pd.testing.assert_frame_equal(table, result.regions(0, intensity=source))
    assert table["intensity_max_3"].dtype == np.uint16


def test_each_table_measures_its_rows(result, objects, source, monkeypatch):
    monkeypatch.setattr("streamseg.result.measurements.FRAMES_PER_TABLE", 2)
    monkeypatch.setattr("streamseg.result.track_tables.FRAMES_PER_TABLE", 4)
    monkeypatch.setattr("streamseg.compute.spans._MAX_SPAN_FRAMES", 4)
    for table in (result.regions(n_regions=3, intensity=source), result.tracks(n_regions=3, intensity=source)):
        assert_intensities(table, result.cut(n_regions=3)[:], ALIGNED)
    for table in (objects.table(intensity=source), objects.tracks(intensity=source)):
        assert_intensities(table, TRUTH[WINDOW], ALIGNED)
    selection = result.select(ids=[1], level=0)
    assert_intensities(selection.track(intensity=source).query("area > 0"), selection.cut()[:], ALIGNED)
    assert "intensity_mean" in objects.table(intensity=ALIGNED[..., 0])


def test_imagej_color_table_is_not_measured(objects, tmp_path):
    images = ALIGNED[..., 1].astype(np.uint8)
    colormap = np.outer([0, 1, 0], np.arange(256) * 128).astype(np.uint16)
    tifffile.imwrite(tmp_path / "green.tif", images, imagej=True, colormap=colormap, metadata={"axes": "TYX"})
    pd.testing.assert_frame_equal(objects.table(intensity=tmp_path / "green.tif"), objects.table(intensity=images))


@pytest.mark.parametrize(
    ("intensity", "error", "message"),
    [
        (ALIGNED[1:, ..., 0], InputError, "has 5 frames of 40x36"),
        (np.zeros((9, 40, 48)), InputError, "has 9 frames of 48x40"),
        (ALIGNED.astype(complex), InputError, "complex128"),
        (STACK, InputError, "ambiguous; pass its file"),
        ("missing.tif", InputError, "does not exist"),
        (True, OptionError, "an array or a path"),
    ],
)
def test_misaligned_intensity_is_rejected(result, intensity, error, message):
    with pytest.raises(error, match=message):
        result.regions(intensity=intensity)


def test_tables_have_physical_units(result, objects):
    table = objects.table().set_index("id")
    np.testing.assert_allclose(table["mean_area_um2"], np.array([120, 100]) * PIXEL_HEIGHT * PIXEL_WIDTH)
    np.testing.assert_allclose(table["path_length_um"], [5 * np.hypot(PIXEL_HEIGHT, PIXEL_WIDTH), 0])
    assert table.loc[3, ["first_seconds", "last_seconds"]].tolist() == pytest.approx([300, 1800])
    row = objects.tracks().set_index(["frame", "id"]).loc[2, 1]
    expected = [15.5 * PIXEL_WIDTH, 12.5 * PIXEL_HEIGHT, PIXEL_WIDTH / 300]
    assert row[["centroid_x_um", "centroid_y_um", "velocity_x_um"]].tolist() == pytest.approx(expected)
    np.testing.assert_allclose(result.regions(0)["mean_area_um2"], result.tracks(0).groupby("id")["area_um2"].mean())


def test_commands_write_the_tables(result, objects, source, tmp_path, run_command):
    for store, options, expected in [
        (result, ["--format", "summary"], result.regions(intensity=source)),
        (objects, ["--format", "summary", "--ids", 3], objects.table(intensity=source).query("id == 3")),
        (result, ["--frames", "3:"], result.tracks(intensity=source).query("frame >= 3")),
        (
            objects,
            ["--frames", "2:6", "--ids", 3],
            objects.tracks(intensity=source).query("id == 3 and 2 <= frame < 6"),
        ),
    ]:
        path = tmp_path / "table.csv"
        assert run_command("export", store.store.url, path, "--intensity", source, "--overwrite", *options)[0] == 0
        table = pd.read_csv(path)
        assert list(table) == list(expected)
        np.testing.assert_allclose(*(each.filter(regex="^id|intensity|area") for each in (table, expected)), rtol=1e-12)


def test_info_prints_calibration(objects, run_command):
    assert "Pixel height: 0.5 micrometer\nTime step: 5 minute\n" in run_command("info", objects.store.url)[1]


def test_ome_exports_have_source_coordinates(objects, tmp_path):
    import ngff_zarr

    for _ in range(2):
        streamseg.export(objects, tmp_path / "labels.ome.zarr", frames="2:", overwrite=True)
    for path, first_frame in [(tmp_path / "labels.ome.zarr", 2), (objects.store.url, 1)]:
        image = ngff_zarr.from_ngff_zarr(str(path), validate=True).images[0]
        assert image.scale == {"t": 5, "y": PIXEL_HEIGHT, "x": PIXEL_WIDTH}
        assert image.translation == {"t": 5 * first_frame, "y": 2 * PIXEL_HEIGHT, "x": 4 * PIXEL_WIDTH}
        assert image.axes_units == {"t": "minute", "y": "micrometer", "x": "micrometer"}
        np.testing.assert_array_equal(image.data, TRUTH[WINDOW][first_frame - 1 :])

    streamseg.export(objects, tmp_path / "labels.tif", frames="2:")
    with tifffile.TiffFile(tmp_path / "labels.tif") as tiff:
        np.testing.assert_array_equal(tiff.asarray(), TRUTH[WINDOW][1:])
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
    assert [pixels[f"PhysicalSize{key}"] for key in ("X", "Y", "XUnit")] == [PIXEL_WIDTH, PIXEL_HEIGHT, "µm"]
    planes = [(plane["DeltaT"], plane["DeltaTUnit"], plane["PositionX"]) for plane in pixels["Plane"]]
    assert planes == [(5 * frame, "min", 2.6) for frame in range(2, 7)]


def test_to_xarray_has_physical_coordinates(result):
    labels = result.to_xarray()
    assert labels.chunks and labels.dims == ("t", "y", "x")
    np.testing.assert_allclose(labels["t"], 5 * labels["frame"])
    np.testing.assert_allclose(labels["x"], PIXEL_WIDTH * np.arange(4, 44))
    assert (labels["t"].units, labels["y"].units) == ("minute", "micrometer")
    np.testing.assert_array_equal(labels, result.labels())


def test_to_xarray_aligns_exactly_with_source(tmp_path):
    dates = np.datetime64("2024-03-01T12:00", "ns") + np.arange(8) ** 2 * np.timedelta64(61, "s")
    images = make_xarray(STACK).assign_coords(time=dates)
    result = streamseg.segment(images, tmp_path / "out.zarr", **OPTIONS)
    streamseg.track(result, tmp_path / "objects.zarr", masks=TRUTH[WINDOW])
    for name in ("out.zarr", "objects.zarr"):
        opened = streamseg.open(tmp_path / name)
        xarray.align(opened.to_xarray(), images[:, 0, 0][WINDOW], join="exact")
        tracks = opened.tracks()
        np.testing.assert_array_equal(tracks["time"], dates[tracks["frame"]])


@pytest.mark.parametrize("index", [..., 2, np.s_[-1, 3], np.s_[4:0:-2, 5:, ::3, 0], np.s_[3:3], np.s_[[4, 1]]])
def test_video_is_a_lazy_array(result, index):
    video = pickle.loads(pickle.dumps(result.video()))
    expected = np.stack(list(video.read()))
    assert isinstance(video, da.Array)
    assert (video.frame(0)[TRUTH[WINDOW][0] > 0] > 50).all()  # the selected plane, opened again
    np.testing.assert_array_equal(np.asarray(video[index]), expected[index], strict=True)


def test_track_keeps_calibration_with_a_copy_of_the_video(result):
    copy = xarray.DataArray(STACK, dims=list("tzcyx"))
    objects = streamseg.track(result, masks=TRUTH[WINDOW], video=result.video())
    pd.testing.assert_frame_equal(objects.table(), streamseg.track(result, masks=TRUTH[WINDOW], video=copy).table())


def test_segment_rejects_existing_result_of_other_channels_or_z_plane(result, source):
    assert streamseg.segment(source, result.store.url, **OPTIONS).shape == result.shape
    for name in ("channels", "z"):
        with pytest.raises(StoreError, match=f"another `{name}`"):
            streamseg.segment(source, result.store.url, **OPTIONS | {name: 1 - OPTIONS[name]})
