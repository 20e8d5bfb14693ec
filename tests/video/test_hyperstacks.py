"""Channels, z planes and calibration of hyperstacks, in each format that stores them."""

import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray
import zarr
from PIL import Image

import streamseg
from streamseg.errors import InputError, OptionError
from streamseg.video import open_video, reopen_video
from streamseg.video.calibration import AxisCalibration, Calibration
from streamseg.video.fingerprint import Fingerprint
from tests.helpers.hyperstacks import FORMATS, make_xarray, save_hyperstack
from tests.video.samples import CLIP, read_frames, to_rgb

STACK = np.random.default_rng(0).integers(0, 256, (7, 3, 5, 12, 16), np.uint8)  # (t, z, c, y, x)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("channels", [[3], [0, 3], [1, 2], [4, 0, 2]])
def test_channels_and_z_select_planes(tmp_path, name, channels):
    source = save_hyperstack(name, STACK, tmp_path)
    expected = read_frames(STACK[1:, 2][:, channels][..., 3:9, 2:10], axes="tcyx")
    actual = read_frames(source, channels=channels, z=2, frames="1:", crop="2,3,8,6")
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("axes", ["tzcyx", "cztyx", "tyxzc", "yxczt"])
@pytest.mark.parametrize("convert", [np.asarray, da.from_array, lambda data: zarr.create_array({}, data=data)])
def test_planes_are_selected_in_any_axis_order(axes, convert):
    array = convert(np.einsum(f"tzcyx->{axes}", STACK))
    actual = read_frames(array, axes=axes, channels="4,0,2", z=1)
    np.testing.assert_array_equal(actual, np.moveaxis(STACK[:, 1, [4, 0, 2]], 1, -1))


def test_channels_select_from_images_and_iterables(tmp_path):
    for index, frame in enumerate(CLIP):
        Image.fromarray(frame).save(tmp_path / f"{index}.png")
    for source in (tmp_path, iter(CLIP), list(CLIP)):
        np.testing.assert_array_equal(read_frames(source, channels=2), to_rgb(CLIP[..., 2]))
    with pytest.raises(OptionError, match="channels are 0 to 2"):
        open_video(tmp_path, channels=3)


def test_z_selects_one_frame_from_each_joined_stack(tmp_path):
    for index, planes in enumerate(STACK):
        tifffile.imwrite(tmp_path / f"t{index}.tif", planes, imagej=True, metadata={"axes": "ZCYX"})
    np.testing.assert_array_equal(read_frames([tmp_path / "t*.tif"], channels=4, z=1), to_rgb(STACK[:, 1, 4]))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"channels": 0}, InputError, "`z`, from 0 to 2"),
        ({"z": 0}, InputError, "5 channels: .*`channels`"),
        ({"channels": 5, "z": 0}, OptionError, "has 5, but .* channels are 0 to 4"),
        ({"channels": 0, "z": 3}, OptionError, "z planes are 0 to 2"),
        ({"channels": 0, "z": -1}, OptionError, "`z` must be"),
        *[({"channels": value}, OptionError, "one to three") for value in ("a", "", "0,1,2,3", -1, 1.5, [])],
    ],
)
def test_invalid_selection_is_rejected(options, error, message):
    with pytest.raises(error, match=message):
        open_video(STACK, axes="tzcyx", **options)


@pytest.mark.parametrize("name", ["ome.tif", "ome.zarr"])
def test_fingerprint_depends_on_selection(tmp_path, name):
    source = save_hyperstack(name, STACK, tmp_path)
    fingerprints = [Fingerprint(open_video(source, channels=c, z=z)) for c, z in [(0, 0), (1, 0), (0, 1)]]
    assert len({each.signature for each in fingerprints}) == len({each.content for each in fingerprints}) == 3


@pytest.mark.parametrize("name", FORMATS)
def test_calibration_passes_through_ingest(tmp_path, name):
    source = save_hyperstack(name, STACK, tmp_path)
    streamseg.ingest(source, tmp_path / "copy.zarr", channels=0, z=0, frames="2:", crop="4,2,8,6")
    for video, offsets in [
        (open_video(source, channels=0, z=0), (0, 0, 0)),
        (open_video(tmp_path / "copy.zarr"), (10, 1, 2.6)),
    ]:
        axes = vars(video.source.calibration).values()
        assert [(axis.scale, axis.unit) for axis in axes] == [(5, "minute"), (0.5, "micrometer"), (0.65, "micrometer")]
        assert [axis.offset for axis in axes] == pytest.approx(offsets)
        np.testing.assert_allclose(np.diff(video.timestamps), 300)


@pytest.mark.parametrize("unit", ["um", "micron", "microns", "\\u00B5m"])
def test_directory_of_imagej_files_has_pixel_size(tmp_path, unit):
    for index in range(2):
        path = tmp_path / f"{index}.tif"
        tifffile.imwrite(path, STACK[index, 0, 0], imagej=True, resolution=(4, 4), metadata={"unit": unit})
    description = json.loads(json.dumps(open_video(tmp_path).describe()))
    assert reopen_video(description).source.calibration.x == AxisCalibration(0.25, 0, "micrometer")


def test_print_resolution_is_not_a_pixel_size(tmp_path):
    tifffile.imwrite(tmp_path / "plain.tif", STACK[:, 0, 0], resolution=(72, 72), resolutionunit="inch")
    tifffile.imwrite(tmp_path / "imagej.tif", STACK[:, 0, 0], imagej=True, metadata={"axes": "TYX", "unit": "pixel"})
    for name in ("plain.tif", "imagej.tif"):
        assert open_video(tmp_path / name).source.calibration == Calibration()


def test_uneven_coordinates_give_no_pixel_size():
    array = make_xarray(STACK).assign_coords(x=("x", np.arange(16) ** 2, {"units": "um"}))
    assert not open_video(array, channels=0, z=0).source.calibration.has_pixel_size


def test_different_pixel_sizes_are_not_joined(caplog):
    array = make_xarray(STACK)[:, 0, 0]
    other = array.assign_coords(x=("x", np.arange(16), {"units": "um"}))
    assert open_video([array, array]).source.calibration.has_pixel_size
    assert not open_video([array, other]).source.calibration.has_pixel_size
    assert "different pixel sizes" in caplog.text


def test_dates_are_decoded_from_zarr(tmp_path):
    dates = pd.date_range("2024-03-01 12:00", periods=7, freq="90min").to_numpy()
    make_xarray(STACK)[:, 0, 0].assign_coords(time=dates).to_zarr(tmp_path / "a.zarr", consolidated=False)
    streamseg.ingest(tmp_path / "a.zarr", tmp_path / "copy.zarr", frames="2:")
    np.testing.assert_array_equal(open_video(tmp_path / "copy.zarr").coordinates["t"], dates[2:])


def test_xarray_without_dask_is_read_in_blocks(tmp_path):
    make_xarray(STACK).to_zarr(tmp_path / "a.zarr", consolidated=False)
    array = xarray.open_dataarray(tmp_path / "a.zarr", engine="zarr", consolidated=False)
    np.testing.assert_array_equal(read_frames(array, channels=1, z=2), to_rgb(STACK[:, 2, 1]))
    assert not array.variable._in_memory
