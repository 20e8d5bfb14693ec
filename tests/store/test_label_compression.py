"""libzstd decodes what the run-based encoder writes."""

from compression import zstd

import numpy as np
import pytest

from streamseg.store.label_compression import MAX_WIDTH, LabelRuns


def assert_round_trip(labels):
    labels = np.ascontiguousarray(labels, np.uint32)
    runs = LabelRuns.from_labels(labels)
    assert zstd.decompress(runs.compress()) == labels.tobytes()
    lookup = np.array([5, 5, 2**32 - 1, 0], np.uint32)
    relabeled = LabelRuns.from_labels(labels % 4).relabel(lookup)
    np.testing.assert_array_equal(relabeled.starts, LabelRuns.from_labels(lookup[labels % 4]).starts)
    assert zstd.decompress(relabeled.compress()) == lookup[labels % 4].tobytes()


@pytest.mark.parametrize("seed", range(40))
def test_random_runs_round_trip(seed):
    rng = np.random.default_rng(seed)
    height, width = np.exp(rng.uniform(0, np.log([200, MAX_WIDTH]))).astype(int)
    ids = rng.integers(0, 2**32, rng.choice([2, 5, 1000]))
    run_indices = np.cumsum(rng.random(width) < rng.choice([0.002, 0.05, 1]))
    row = rng.choice(ids, width + 1)[run_indices]
    labels = np.array([np.roll(row, shift) for shift in np.cumsum(rng.integers(-2, 3, height))])
    is_noise = rng.random(labels.shape) < rng.choice([0, 0.01, 0.5])
    assert_round_trip(np.where(is_noise, rng.choice(ids, labels.shape), labels))


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (40_000, 1), (9, MAX_WIDTH), (9, MAX_WIDTH - 1)])
@pytest.mark.parametrize("id_count", [1, 2, 2**32])
def test_uniform_and_incompressible_images_round_trip(shape, id_count):
    assert_round_trip(np.random.default_rng(0).integers(0, id_count, shape))


def test_longest_offset_round_trips():
    labels = np.full((8, MAX_WIDTH), 7)
    labels[::2, 1:] = 8
    assert_round_trip(labels)


def test_repeated_rows_take_almost_no_space():
    labels = np.tile(np.arange(1000, dtype=np.uint32) // 10, (1000, 1))
    assert len(LabelRuns.from_labels(labels).compress()) < 2000
