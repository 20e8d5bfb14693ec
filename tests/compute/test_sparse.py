import numba
import numpy as np
import pytest

from streamseg.compute.sparse import MASK_PADDING, find_nonzero, find_runs

call_find_nonzero = numba.njit(lambda mask, length, indices: find_nonzero(mask, length, indices))
call_find_runs = numba.njit(lambda row, mask, starts: find_runs(row, mask, starts))


@pytest.mark.parametrize("density", [0.1, 1])
@pytest.mark.parametrize("length", [0, 1, 9, 63, 64, 65, 300])
def test_find_nonzero_matches_numpy_and_ignores_padding(length, density):
    rng = np.random.default_rng(length)
    mask = rng.integers(1, 256, length + MASK_PADDING, np.uint8)
    mask[:length] *= rng.random(length) < density
    indices = np.empty(len(mask), np.uint32)
    count = call_find_nonzero(mask, length, indices)
    assert indices[:count].tolist() == np.flatnonzero(mask[:length]).tolist()


@pytest.mark.parametrize("run_count", [1, 2, 40])
def test_find_runs_returns_run_bounds(run_count):
    lengths = np.random.default_rng(run_count).integers(1, 9, run_count)
    row = np.repeat(np.arange(run_count) % 2, lengths)
    starts = np.empty(len(row) + MASK_PADDING, np.uint32)
    assert call_find_runs(row, np.empty(len(starts), np.uint8), starts) == run_count
    assert starts[: run_count + 1].tolist() == [0, *lengths.cumsum()]
