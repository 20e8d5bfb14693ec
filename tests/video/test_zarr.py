"""zarr arrays and OME-Zarr images."""

import shutil
import tracemalloc
from dataclasses import asdict

import ngff_zarr
import numpy as np
import pytest
import tensorstore
import xarray
import zarr

import streamseg
from streamseg.errors import InputError, OptionError
from streamseg.video import open_video
from tests.video.samples import CLIP, GRAY, read_frames, to_rgb

AXES = [{"name": "t", "type": "time", "unit": "minute"}, {"name": "y", "type": "space"}, {"name": "x", "type": "space"}]


def write_ome_zarr(path, multiscale):
    group = zarr.create_group(path, attributes={"ome": {"multiscales": [multiscale]}})
    group.create_array("0", data=GRAY)
    return path


@pytest.mark.parametrize("version", ["0.4", "0.5", "0.6"])
def test_ome_zarr_from_another_writer(tmp_path, version):
    data = CLIP.transpose(0, 3, 1, 2)[:, :, np.newaxis]
    scale = {"t": 100.0, "z": 1.0, "y": 1.0, "x": 1.0}
    image = ngff_zarr.to_ngff_image(data, dims=tuple("tczyx"), scale=scale, axes_units={"t": "millisecond"})
    path = tmp_path / "image.ome.zarr"
    multiscales = ngff_zarr.to_multiscales(image, scale_factors=[])
    if version == "0.4":
        ngff_zarr.to_ngff_zarr(str(path), multiscales, version=version)
    else:
        # ngff-zarr 0.50 cannot create a zarr 3 array with zarrista 0.2, so tensorstore writes that under its metadata.
        metadata = asdict(
            multiscales.metadata.to_version(version),
            dict_factory=lambda items: {key: value for key, value in items if value is not None},
        )
        attributes = {"ome": {"version": version, "multiscales": [metadata]}}
        ngff_zarr.validate(attributes, version=version)
        zarr.create_group(path, attributes=attributes)
        spec = {"driver": "zarr3", "kvstore": f"file://{path}/{metadata['datasets'][0]['path']}"}
        tensorstore.open(spec, create=True, shape=data.shape, dtype=data.dtype).result().write(data).result()
    np.testing.assert_array_equal(read_frames(path), CLIP)
    np.testing.assert_allclose(open_video(path).timestamps, np.arange(12) / 10)


def test_multiscale_transform_scales_time(tmp_path):
    dataset = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [2, 1, 1]}]}
    transforms = [{"type": "scale", "scale": [5, 1, 1]}]
    write_ome_zarr(tmp_path, {"axes": AXES, "datasets": [dataset], "coordinateTransformations": transforms})
    assert open_video(tmp_path).timestamps[1] == pytest.approx(600)


@pytest.mark.parametrize("make_reference", [str, lambda name: {"name": name}])
def test_coordinate_systems_scale_time(tmp_path, make_reference):
    systems = [
        {"name": "physical", "axes": AXES},
        {"name": "intrinsic", "axes": [{"name": "i", "type": "time"}, *AXES[1:]]},
    ]
    intrinsic = make_reference("intrinsic")
    dataset_transform = {"type": "scale", "scale": [2, 1, 1], "output": intrinsic}
    transform = {"type": "scale", "scale": [5, 1, 1], "input": intrinsic, "output": make_reference("physical")}
    datasets = [{"path": "0", "coordinateTransformations": [dataset_transform]}]
    write_ome_zarr(
        tmp_path, {"coordinateSystems": systems, "datasets": datasets, "coordinateTransformations": [transform]}
    )
    assert open_video(tmp_path).timestamps[1] == pytest.approx(600)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("options", [{"zarr_format": 2}, {"zarr_format": 3}, {"zarr_format": 3, "consolidated": False}])
def test_dataset_saved_by_xarray_keeps_its_times(tmp_path, options):
    times = np.datetime64("2024-05-01T08:00", "s") + np.arange(12) * np.timedelta64(5, "m")
    xarray.Dataset({"video": (("time", "y", "x"), GRAY)}, {"time": times}).to_zarr(tmp_path, **options)
    for source in (tmp_path, tmp_path / "video"):
        np.testing.assert_array_equal(read_frames(source), to_rgb(GRAY))
        np.testing.assert_allclose(open_video(source).timestamps, 300 * np.arange(12))


def test_sharded_array(tmp_path):
    zarr.create_array(tmp_path, data=CLIP, chunks=(2, 24, 32, 3), shards=(8, 48, 64, 3))
    np.testing.assert_array_equal(read_frames(tmp_path), CLIP)


def test_ome_zarr_without_its_array(tmp_path):
    write_ome_zarr(tmp_path, {"axes": AXES, "datasets": [{"path": "0"}]})
    shutil.rmtree(tmp_path / "0")
    with pytest.raises(InputError, match="lacks the array 0"):
        open_video(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"zarr_format": 3, "node_type": "array"}',
        '{"zarr_format": 3, "node_type": "group", "attributes": {"ome": {"multiscales": [{"datasets": []}]}}}',
    ],
)
def test_invalid_metadata(tmp_path, text):
    (tmp_path / "zarr.json").write_text(text)
    with pytest.raises(InputError, match=r"invalid .*metadata"):
        open_video(tmp_path)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_huge_frame_count_is_refused_without_allocation(tmp_path, dtype):
    zarr.create_array(tmp_path, shape=(10**12, 48, 64), chunks=(5, 48, 64), dtype=dtype)[:12] = GRAY
    tracemalloc.start()
    try:
        for source in (tmp_path, [tmp_path, tmp_path]):
            with pytest.raises(OptionError, match="1,000,000,000,000 frames"):
                open_video(source)
        np.testing.assert_array_equal(read_frames(tmp_path, frames="0:10"), to_rgb(GRAY[:10]))
        assert open_video(tmp_path, frames="-3:").get_signature()
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("is_missing_at_open", [False, True])
def test_missing_chunk_of_ingested_video_is_corruption(tmp_path, is_missing_at_open):
    path = tmp_path / "video.zarr"
    streamseg.ingest(CLIP, path)
    video = open_video(path)
    min(path.glob("c.*")).unlink()
    with pytest.raises(InputError, match="no frames before the damage"):
        open_video(path) if is_missing_at_open else video.frame(0)


def test_unfinished_output_is_refused(tmp_path):
    (tmp_path / "streamseg-staging").mkdir()
    with pytest.raises(InputError, match="unfinished output"):
        open_video(tmp_path)
