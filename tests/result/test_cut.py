"""Indexing of a cut, eagerly and through dask."""

import numpy as np
import pytest

from streamseg.agglomeration.merge_tree import MergeTree
from streamseg.store.arrays import open_sharded_array
from streamseg.store.directory import Directory
from streamseg.store.schema import LABELS_PATH
from tests.helpers.moving_disc import (
    FIRST_FRAME,
    FRAME_COUNT,
    get_disc_result,
)


@pytest.fixture(scope="module")
def result():
    return get_disc_result()


@pytest.fixture(scope="module")
def labels(result):
    return result.labels(n_regions=5).compute()


@pytest.mark.parametrize(
    "index", [np.s_[:], np.s_[3:20:4, 5], np.s_[5:5], np.s_[2:9, ..., 4:9], np.s_[..., 3], np.s_[7]]
)
def test_indexing_is_independent_of_batch_sizes(result, labels, monkeypatch, index):
    monkeypatch.setattr("streamseg.result.cut._READ_BATCH_PIXELS", 1)
    monkeypatch.setattr("streamseg.result.cut._LOOKUP_BATCH_SIZE", 1000)
    monkeypatch.setattr("streamseg.result.cut._MAX_LOADED_LOOKUP_SIZE", 1)
    monkeypatch.setattr("streamseg.result.lookups._WINDOW_ALIGNMENT", 4)
    np.testing.assert_array_equal(result.cut(n_regions=5)[index], labels[index], strict=True)
    np.testing.assert_array_equal(result.cut(2)[index], result.lookup(2)[result.cut(0)[:]][index], strict=True)


@pytest.mark.parametrize(
    "index",
    [
        np.s_[::-1],
        np.s_[-2::-3, ::2, ::-5],
        np.s_[3, None],
        np.s_[4:2],
        np.s_[-1],
        np.arange(FRAME_COUNT - FIRST_FRAME) % 7 == 0,
        [5, 0, 5],
        np.s_[[1, 9], [2, 3], [7, 0]],
        np.s_[2, [4, 1]],
        np.s_[np.int64(3), 4, 5],
    ],
)
def test_cut_indexing_matches_numpy(result, labels, index):
    np.testing.assert_array_equal(result.cut(n_regions=5)[index], labels[index], strict=True)
    if np.ndim(labels[index]) > 1:  # dask has no pointwise indexing
        np.testing.assert_array_equal(result.labels(n_regions=5)[index].compute(), labels[index], strict=True)


def test_lazy_frame_reads_only_its_chunk(result, monkeypatch):
    sizes = []
    read = Directory.read

    def read_and_record_size(directory, name, *byte_range):
        content = read(directory, name, *byte_range)
        if directory.location.endswith(LABELS_PATH) and name != "zarr.json":
            sizes.append(len(content))
        return content

    shard = open_sharded_array(result.store.directory / LABELS_PATH)
    index = shard.read_index(0)
    monkeypatch.setattr(Directory, "read", read_and_record_size)
    result.labels()[9].compute()
    assert sizes == [index.nbytes + 4, index[9, 0, 0, 1]]


def test_cut_of_any_region_count_equals_the_cut_of_the_whole_tree(result, monkeypatch):
    monkeypatch.setattr("streamseg.result.lookups._SCAN_BATCH_SIZE", result.region_counts[0] // 3)
    tree = MergeTree(*(result.store.open_array(f"tree/{name}")[:] for name in ("parent", "rank")))
    for n_regions in np.unique(np.geomspace(1, result.region_counts[0], 12).astype(int)).tolist():
        np.testing.assert_array_equal(result.lookup(n_regions=n_regions), tree.cut(n_regions), strict=True)


def test_cut_converts_to_array(result, labels):
    np.testing.assert_array_equal(np.asarray(result.cut(n_regions=5)), labels, strict=True)
    assert len(result.cut()) == len(labels)
