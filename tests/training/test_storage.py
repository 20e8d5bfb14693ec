"""The arrays and clips that training keeps in files, and the check of its resources."""

import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from streamseg.errors import InputError
from streamseg.training.augmentations import make_clip
from streamseg.training.dataset import store_clip
from streamseg.training.limits import check_resources
from streamseg.training.temporary_array import TemporaryArray
from tests.helpers.results import read_clip


def make_random_clip(frame_count=3):
    rng = np.random.default_rng(0)
    video = rng.integers(256, size=(frame_count, 8, 12, 3), dtype=np.uint8)
    return make_clip("random", video, rng.integers(-1, 300, video.shape[:3]), "dense")


@pytest.mark.parametrize("shape", [(5,), (5, 3), (5, 2, 4, 3), (0, 3)])
@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_temporary_array_indexing_matches_numpy(shape, dtype, tmp_path):
    array = np.random.default_rng(0).integers(256, size=shape[::-1], dtype=dtype).T
    stored = TemporaryArray(array, tmp_path)
    for index in (*range(-len(array), len(array)), np.s_[:], np.s_[1:3], np.s_[3:20], np.s_[7:]):
        np.testing.assert_array_equal(stored[index], array[index], strict=True)
    assert len(list(stored)) == len(array)


def test_temporary_array_rejects_strided_slice(tmp_path):
    with pytest.raises(IndexError, match="must be 1, not 2"):
        TemporaryArray(np.arange(4), tmp_path)[::2]


def test_temporary_array_deletes_its_file(tmp_path):
    stored = TemporaryArray(np.arange(4), tmp_path)
    assert len(list(tmp_path.iterdir())) == 1
    del stored
    assert not list(tmp_path.iterdir())


def test_store_clip_preserves_clip_and_releases_it(tmp_path):
    clip = make_random_clip()
    expected = read_clip(clip)
    reference = weakref.ref(clip)
    load_clip = store_clip(clip, tmp_path)
    del clip
    assert reference() is None
    assert load_clip().kind == "dense"
    np.testing.assert_equal(read_clip(load_clip()), expected)


@pytest.mark.parametrize(("memory", "disk", "message"), [(1e8, 1e12, "of memory"), (1e12, 1e8, "of disk space")])
def test_check_resources_names_the_exceeded_resource(memory, disk, message, tmp_path, monkeypatch):
    monkeypatch.setattr("streamseg.training.limits.get_local_resources", lambda: (1, memory))
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=disk))
    with pytest.raises(InputError, match=f"30 frames needs .* {message}"):
        check_resources([make_random_clip()] * 10, 1, tmp_path)
