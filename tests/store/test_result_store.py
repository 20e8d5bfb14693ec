"""A store's arrays read back through zarr, and any corruption is reported."""

import json
import shutil
from itertools import pairwise

import numpy as np
import pytest
import tensorstore
import zarr

import streamseg
from streamseg.errors import StoreError
from streamseg.store import Scratch, Store
from streamseg.store.arrays import StoredLabels
from streamseg.store.directory import Directory
from streamseg.store.schema import LABELS_PATH
from streamseg.store.scratch import CorruptScratchError
from tests.helpers.scenes import make_moving_discs


@pytest.fixture(scope="module")
def result():
    return streamseg.segment(make_moving_discs(2, frames=6, height=32, width=40)[0], n_clusters=2)


@pytest.fixture
def result_copy(result, tmp_path):
    return shutil.copytree(result.store.url, tmp_path / "out")


@pytest.fixture
def staged(tmp_path):
    store = Store(Directory(str(tmp_path), guard=lambda: None))
    store.scratch = Scratch(store.directory / "scratch")
    return store


def merge_label_parts(store):
    store.merge_label_parts(store.list_label_parts().items())


@pytest.mark.parametrize(
    "name", [f"{LABELS_PATH}/c.0.0.0", f"{LABELS_PATH}/zarr.json", "clusters/c.0", "regions/c.0.0", "edges/c.0.0"]
)
@pytest.mark.parametrize("corruption", ["remove", "empty", "truncate", "flip"])
def test_corrupt_file_is_reported(result_copy, name, corruption):
    path = result_copy / name
    content = path.read_bytes()
    path.unlink()
    if corruption != "remove":
        flipped = bytes([content[0] ^ 1]) + content[1:]
        path.write_bytes({"empty": b"", "truncate": content[:-5], "flip": flipped}[corruption])
    result = streamseg.open(result_copy)
    problem = "missing" if corruption == "remove" else "corrupt"
    with pytest.raises(StoreError, match=f"{name.rpartition('/')[0]} is damaged: .* is {problem}"):
        result.labels().compute(), result.graph()


def test_corrupt_chunk_does_not_affect_other_frames(result, result_copy):
    with (result_copy / LABELS_PATH / "c.0.0.0").open("r+b") as shard:
        shard.write(b"?")
    cut = streamseg.open(result_copy).cut()
    with pytest.raises(StoreError, match="a chunk is corrupt"):
        cut[0]
    np.testing.assert_array_equal(cut[1:], result.cut()[1:])


def test_chunk_that_is_absent_from_its_shard_is_reported(result_copy):
    zarr.open_array(result_copy / LABELS_PATH)[2] = 0  # zarr omits a chunk of fill values
    with pytest.raises(StoreError, match="a chunk is missing"):
        streamseg.open(result_copy).cut()[2]


def test_store_recompressed_by_zarr_opens(result, result_copy):
    labels = zarr.open_array(result_copy / LABELS_PATH)[:]
    zarr.create_array(result_copy / LABELS_PATH, data=labels, chunks=(2, 16, 20), shards=(4, 32, 40), overwrite=True)
    np.testing.assert_array_equal(streamseg.open(result_copy).cut()[:], result.cut()[:])


def test_labels_of_another_shape_are_reported(result_copy):
    path = result_copy / LABELS_PATH / "zarr.json"
    metadata = json.loads(path.read_text())
    metadata["shape"][1] -= 1
    path.write_text(json.dumps(metadata))
    with pytest.raises(StoreError, match="another shape"):
        streamseg.open(result_copy).labels().compute()


def test_corrupt_manifest_is_reported(result_copy):
    (result_copy / "zarr.json").write_text("{")
    with pytest.raises(StoreError, match=r"zarr\.json is damaged"):
        streamseg.open(result_copy)


@pytest.mark.parametrize("seed", range(12))
def test_labels_written_in_any_volumes_and_tiles_read_back(staged, tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr("streamseg.store.result_store.LABEL_SHARD_FRAMES", 4)
    values = rng.integers(0, 99, rng.integers(1, (20, 12, 12)), np.uint32)
    chunk_size = (int(rng.integers(1, 8)), 4) if seed % 2 else values.shape[1:]
    staged.create_labels(values.shape, chunk_size)
    written_paths = []
    write = Directory.write
    monkeypatch.setattr(
        Directory, "write", lambda self, name, content: (written_paths.append(self / name), write(self, name, content))
    )

    def iter_in_one_buffer(frames):
        buffer = np.empty_like(frames[0])
        for frame in frames:
            buffer[:] = frame
            yield buffer

    for start, stop in pairwise(sorted({0, *rng.integers(0, len(values), 3).tolist(), len(values)})):
        for top in range(0, values.shape[1], chunk_size[0]):
            staged.write_labels(start, iter_in_one_buffer(values[start:stop, top : top + chunk_size[0]]), (top, 0))
    merge_label_parts(staged)
    assert len(set(written_paths)) == len(written_paths)
    path = tmp_path / LABELS_PATH
    assert len(list(path.glob("c.*"))) == -(-len(values) // 4)
    labels = StoredLabels(staged.directory / LABELS_PATH, lambda: None)
    for index in (np.s_[:], np.s_[-1], np.s_[1::3, 1:], np.s_[0, 0, 0], np.s_[..., 0], np.s_[:0]):
        np.testing.assert_array_equal(labels[index], values[index], strict=True)
    np.testing.assert_array_equal(zarr.open_array(path)[:], values, strict=True)
    other_reader = tensorstore.open({"driver": "zarr3", "kvstore": path.as_uri() + "/"}).result()
    np.testing.assert_array_equal(other_reader.read().result(), values, strict=True)


@pytest.mark.parametrize("corruption", ["remove", "truncate", "flip"])
def test_corrupt_part_of_a_shard_is_reported(staged, tmp_path, corruption):
    staged.create_labels((2, 4, 4))
    for index in range(2):
        staged.write_labels(index, [np.ones((4, 4), np.uint32)])
    path = next(tmp_path.glob("scratch/*/finest/0/*"))
    content = path.read_bytes()
    path.unlink()
    if corruption != "remove":
        path.write_bytes(content[:-5] if corruption == "truncate" else b"?" + content[1:])
    with pytest.raises(CorruptScratchError, match="overwrite=True"):
        merge_label_parts(staged)


def test_labels_hold_large_ids_past_two_billion_voxels(staged):
    staged.create_labels((40_000, 256, 256))
    labels = np.arange(2**32 - 2**16, 2**32, dtype=np.uint32).reshape(256, 256)
    staged.write_labels(39_936, [labels] * 64)
    assert np.array_equal(staged.open_array(LABELS_PATH)[39_999], labels)


@pytest.mark.parametrize("batch_sizes", [[], [0], [5, 2], [131_072], [80_000, 80_000, 3], [280_000, 0, 1]])
def test_tables_and_vectors_of_any_length_read_back(staged, tmp_path, batch_sizes):
    rows = np.arange(2 * sum(batch_sizes)).reshape(-1, 2)
    staged.write_table("table", ["a", "b"], np.split(rows, np.cumsum(batch_sizes, dtype=int))[:-1])
    staged.write_vector("vector", rows[:, 0])
    assert np.array_equal(np.concatenate(list(staged.read_table("table"))), rows)
    for name, expected in (("table", rows), ("vector", rows[:, 0])):
        assert np.array_equal(zarr.open_array(tmp_path / name, mode="r")[:], expected)
