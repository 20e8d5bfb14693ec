"""A result and an ingested video that version 0.5.1 wrote open whole. The fixtures are its unmodified output."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamseg
from streamseg.errors import StoreError
from streamseg.video import open_video


@pytest.fixture
def released(tmp_path):
    """A directory with result.zarr, video.zarr, and the values that version 0.5.1 read from them."""
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures/outputs-0.5.1.tar.xz", tmp_path, filter="data")
    return tmp_path


@pytest.mark.slow
def test_released_result_loads_all_data(released):
    result = streamseg.open(released / "result.zarr")
    expected = np.load(released / "expected.npz")
    np.testing.assert_array_equal(
        [result.cut(level)[:] for level in range(len(result.region_counts))], expected["levels"]
    )
    np.testing.assert_array_equal(result.labels(), expected["clusters"])
    np.testing.assert_array_equal(result.labels(n_regions=3), expected["three_regions"])
    np.testing.assert_array_equal(result.timestamps, expected["timestamps"])
    graph = result.graph(level=0)
    for name, table in (("regions", graph.regions), ("edges", graph.edges)):
        pd.testing.assert_frame_equal(table, pd.read_csv(released / f"{name}.csv"), check_dtype=False)
    streamseg.render(result, released / "sheet.png", video=released / "video.zarr")
    assert (released / "sheet.png").stat().st_size


def test_released_ingested_video_loads_all_data(released):
    video = open_video(released / "video.zarr")
    expected = np.load(released / "expected.npz")
    np.testing.assert_array_equal(list(video.read()), expected["frames"])
    np.testing.assert_array_equal(video.timestamps, expected["timestamps"])


def test_released_result_is_replaced_only_with_overwrite(released):
    with pytest.raises(StoreError, match="another version"):
        streamseg.segment(released / "video.zarr", released / "result.zarr", n_clusters=2)
    result = streamseg.segment(released / "video.zarr", released / "result.zarr", overwrite=True)
    assert result.shape == (4, 24, 32)
    assert not (released / "result.zarr/clusters").exists()
