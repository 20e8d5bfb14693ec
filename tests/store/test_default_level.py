"""The copy of the default level that viewers open equals the level that streamseg computes."""

import numpy as np
import pytest
import zarr

import streamseg
from tests.helpers.scenes import make_moving_discs

pytestmark = pytest.mark.slow

VIDEO = make_moving_discs(2, frames=9, height=32, width=40)[0]


def assert_default_level_is_stored(path):
    result = streamseg.open(path)
    group = zarr.open_group(path, mode="r")
    stored = group[group.attrs["ome"]["multiscales"][0]["datasets"][0]["path"]]
    np.testing.assert_array_equal(stored[:], result.cut(result.default_level)[:], strict=True)


def test_default_level_is_written_from_parts_and_padded_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr("streamseg.store.result_store.LABEL_SHARD_FRAMES", 4)
    monkeypatch.setattr("streamseg.store.arrays.MAX_CHUNK_SIDE", 24)
    streamseg.segment(VIDEO, tmp_path, volume_frames=3)
    assert_default_level_is_stored(tmp_path)


def test_default_level_follows_appending_and_replacing(tmp_path):
    for source, options in [
        (VIDEO[:5], {}),
        (VIDEO[5:], {"append": True}),
        (VIDEO[:3], {"overwrite": True}),
        (VIDEO[:3], {"overwrite": True, "n_clusters": 2}),
    ]:
        streamseg.segment(source, tmp_path, **options)
        assert_default_level_is_stored(tmp_path)
