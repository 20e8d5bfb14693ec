"""Arrays and lists of frames give the same pixels in any layout."""

import pickle

import dask.array as da
import distributed
import numpy as np
import pandas as pd
import pytest
import xarray
import zarr
from PIL import Image

import streamseg
from streamseg.errors import InputError, OptionError
from streamseg.video import open_video
from tests.video.samples import CLIP, GRAY, read_frames, to_12_bit, to_rgb


@pytest.mark.parametrize(
    ("source", "axes"),
    [
        (CLIP, None),
        (list(CLIP), None),
        ([CLIP[:7], CLIP[7:]], None),
        (da.from_array(CLIP, chunks=(5, 20, 20, 3)), None),
        (zarr.create_array({}, data=CLIP, chunks=(4, 48, 64, 3)), None),
        (np.concatenate([CLIP, CLIP[..., :1]], -1), None),
        (CLIP.transpose(0, 3, 1, 2), None),
        (CLIP.transpose(1, 2, 3, 0), "yxct"),
        (xarray.DataArray(CLIP.transpose(3, 2, 0, 1), dims=("band", "x", "time", "y")), None),
        (CLIP / 255, None),
        (CLIP.astype(np.float32), None),
        (CLIP.astype(np.int64), None),
        (CLIP.astype(np.uint16) * 257, None),
        (to_12_bit(CLIP).astype(">u2"), None),
    ],
)
def test_layouts_and_dtypes_give_equal_pixels(source, axes):
    np.testing.assert_array_equal(read_frames(source, axes=axes), CLIP)


@pytest.mark.parametrize("shape", [(48, 64, 3), (3, 3, 8, 8), (5, 6, 7, 8), (2, 2, 2, 8, 8)])
def test_ambiguous_shape_names_axes_argument(shape):
    with pytest.raises(InputError, match=r"ambiguous.*`axes`"):
        open_video(np.zeros(shape, np.uint8))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("shape", [(1, 1), (4, 1, 1), (3, 1, 1, 3), (1, 7, 9, 1)])
def test_tiny_arrays(shape, dtype):
    assert (read_frames(np.full(shape, 9, dtype)) == 9).all()


def test_frames_and_crop_keep_source_coordinates():
    video = open_video(CLIP, frames="2:9", crop="3,4,21,10")
    assert (video.first_frame, video.origin, video.shape) == (2, (3, 4), (7, 10, 21))
    assert video.subclip(3, 5).first_frame == 5
    np.testing.assert_array_equal(video.subclip(3, 5).timestamps, [5 / 25, 6 / 25])
    np.testing.assert_array_equal(read_frames(CLIP, frames=slice(2, 9), crop=(3, 4, 21, 10)), CLIP[2:9, 4:14, 3:24])


@pytest.mark.parametrize(
    "options",
    [{"frames": frames} for frames in ("5", "9:3", "12:", "a:b", slice(0, 9, 2))]
    + [{"crop": crop} for crop in ("1,2,3", "60,0,5,5", "-1,0,5,5", (0, 0, 0, 5))]
    + [{"axes": axes} for axes in ("tyx", "ttyx")]
    + [{"intensity_range": bounds} for bounds in ("5", "9:3", "a:b", "0:inf", "0:9,0:9", [(0, 1), (2,)])],
)
def test_invalid_option_is_named(options):
    with pytest.raises(OptionError, match=f"`{next(iter(options))}"):
        open_video(CLIP, **options)


def test_subclip_pickles_only_its_own_frames(tmp_path):
    array = np.zeros((2000, 16, 16), np.uint8)
    zarr.create_array(tmp_path / "long.zarr", data=array)
    for source in (array, da.from_array(array, chunks=(4, 16, 16)), zarr.open_array(tmp_path / "long.zarr")):
        assert len(pickle.dumps(open_video(source).subclip(800, 804))) < 5000


@pytest.mark.parametrize(
    ("frames", "axes", "expected"),
    [
        ([Image.fromarray(frame) for frame in CLIP], None, CLIP),
        ([Image.fromarray(frame).convert("CMYK") for frame in CLIP], None, CLIP),
        ([da.from_array(frame) for frame in CLIP], None, CLIP),
        (list(CLIP[..., 1:2]), None, to_rgb(GRAY)),
        (list(CLIP.transpose(0, 3, 1, 2)), "cyx", CLIP),
        (list(CLIP.transpose(0, 3, 1, 2)), "tcyx", CLIP),
        (list(CLIP.transpose(0, 2, 1, 3)), "xyc", CLIP),
        ([GRAY[:3], GRAY[3:6]], "tyx", to_rgb(GRAY[:6])),
    ],
)
def test_list_of_frames(frames, axes, expected):
    np.testing.assert_array_equal(read_frames(frames, axes=axes), expected)


def test_cropped_array_hashes_only_its_window():
    np.testing.assert_array_equal(
        open_video(CLIP, crop="3,4,21,10").hash_frames(), open_video(CLIP[:, 4:14, 3:24]).hash_frames()
    )


def test_iterator_of_frames():
    np.testing.assert_array_equal(read_frames(iter(CLIP)), CLIP)


def test_list_of_channel_first_frames_is_ambiguous():
    with pytest.raises(InputError, match=r"ambiguous.*cyx"):
        open_video(list(CLIP.transpose(0, 3, 1, 2)))


def test_frame_index_follows_list_convention():
    np.testing.assert_array_equal(open_video(CLIP).frame(-1), CLIP[-1])
    with pytest.raises(IndexError, match="12 frames"):
        open_video(CLIP).frame(12)


MINUTES = np.arange(12) ** 2


@pytest.mark.parametrize(
    ("coordinates", "expected"),
    [
        ({"time": np.datetime64("2024-05-01T08:00", "s") + MINUTES.astype("timedelta64[m]")}, 60 * MINUTES),
        ({"time": pd.date_range("2024-05-01", periods=12, freq="h", tz="UTC")}, 3600 * np.arange(12)),
        ({"time": MINUTES.astype("timedelta64[ms]")}, MINUTES / 1000),
        ({"time": ("time", MINUTES + 5, {"units": "min"})}, 60 * MINUTES),
        ({"time": ("time", MINUTES / 60, {"units": "hours since 2024-05-01"})}, 60 * MINUTES),
        ({"time": np.arange(12), "elapsed": ("time", MINUTES, {"units": "s"})}, MINUTES),
        ({"time": np.arange(12)}, np.arange(12) / 25),
    ],
)
def test_xarray_time_coordinate(coordinates, expected):
    array = xarray.DataArray(GRAY, coordinates, ("time", "y", "x"))
    np.testing.assert_allclose(open_video(array).timestamps, expected)
    np.testing.assert_allclose(open_video(array, frames="3:7").timestamps, expected[3:7])


@pytest.mark.slow
def test_persisted_array_on_cluster():
    expected = streamseg.segment(CLIP).cut(0)[:]
    with (
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        distributed.Client(cluster),
    ):
        array = (da.from_array(CLIP, chunks=(5, 24, 64, 3)) + 0).persist()
        np.testing.assert_array_equal(list(open_video(array[:, ::-1]).read()), CLIP[:, ::-1])
        np.testing.assert_array_equal(streamseg.segment(array, volume_frames=5).cut(0)[:], expected)
        video = open_video(da.from_array(GRAY, chunks=(12, 48, 64)).persist())  # only the video refers to it
        np.testing.assert_array_equal(list(video.read()), to_rgb(GRAY))
