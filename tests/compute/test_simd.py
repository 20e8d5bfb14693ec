"""Each SIMD operation equals numpy's bit for bit, at unaligned offsets."""

import re

import numba
import numpy as np
import pytest

from streamseg.compute.simd import (
    absolute,
    convert,
    load,
    make_shuffle,
    maximum,
    minimum,
    reduce_sum,
    select,
    sqrt,
    store,
    transpose,
)
from streamseg.features.histograms import compute_chi2_distances, normalize_histograms
from streamseg.scoring.forest import Forest, _evaluate_all_nodes

START = 3
STUMPS = Forest(np.zeros((1, 4), np.uint8), np.zeros((1, 4), np.float32), np.zeros((1, 4), np.float32))


def make_values(dtype):
    maximum = np.iinfo(dtype).max if np.issubdtype(dtype, np.integer) else 1000
    minimum = 0 if np.issubdtype(dtype, np.unsignedinteger) else -maximum
    return np.random.default_rng(0).uniform(minimum, maximum, 64).astype(dtype)


def test_arithmetic_matches_numpy_and_stores_only_its_lanes():
    @numba.njit
    def evaluate_expression(values, out):
        a, b = load(values, START, 13), load(values, START + 20, 13)
        store(out, START, sqrt(absolute(a * b - a)) / b + 0.1)

    values, out = make_values(np.float32), np.zeros(32, np.float32)
    evaluate_expression(values, out)
    a, b = values[START:][:13], values[START + 20 :][:13]
    assert np.array_equal(out, np.pad(np.sqrt(abs(a * b - a)) / b + np.float32(0.1), (START, 16)))


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (np.uint8, np.int32),
        (np.int32, np.uint8),
        (np.int16, np.int64),
        (np.uint8, np.float32),
        (np.int32, np.float32),
        (np.float64, np.float32),
        (np.float32, np.int32),
    ],
)
def test_convert_preserves_sign(source, target):
    values, out = make_values(source), np.zeros(16, target)
    numba.njit(lambda values, out: store(out, 0, convert(load(values, START, 16), target)))(values, out)
    assert np.array_equal(out, values[START:][:16].astype(target))


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int16])
def test_comparisons_respect_sign(dtype):
    @numba.njit
    def compare_values(values, out):
        vector = load(values, 0, 64)
        store(out, 0, select(vector > values[5], vector, 1))
        store(out, 64, select(vector >= values[5], minimum(vector, values[6]), maximum(vector, values[7])))

    values, out = make_values(dtype), np.zeros((2, 64), dtype)
    compare_values(values, out)
    assert np.array_equal(out[0], np.where(values > values[5], values, 1))
    assert np.array_equal(out[1], np.where(values >= values[5], values.clip(max=values[6]), values.clip(min=values[7])))


@pytest.mark.parametrize("dtype", [np.uint16, np.int16])
def test_right_shift_respects_sign(dtype):
    values, out = make_values(dtype), np.zeros(64, dtype)
    numba.njit(lambda values, out: store(out, 0, load(values, 0, 64) >> 3))(values, out)
    assert np.array_equal(out, values >> 3)


def test_shuffle_takes_lanes_of_both_vectors():
    shuffle = make_shuffle([7, 0, 0, 4, 3])
    values, out = make_values(np.int16), np.zeros(5, np.int16)
    numba.njit(lambda values, out: store(out, 0, shuffle(load(values, 0, 4), load(values, 4, 4))))(values, out)
    assert np.array_equal(out, values[[7, 0, 0, 4, 3]])


def test_reduce_sum_adds_every_lane():
    values = make_values(np.int16).astype(np.int32)
    assert numba.njit(lambda values: reduce_sum(load(values, START, 32)))(values) == values[START:][:32].sum()


def test_transpose_copies_block_between_different_widths():
    rows, columns = np.arange(20 * 23, dtype=np.float32).reshape(20, 23), np.zeros((18, 40), np.float32)
    numba.njit(lambda rows, columns: transpose(rows, 2 * 23 + 5, columns, 40 + 7))(rows, columns)
    assert np.array_equal(columns, np.pad(rows[2:18, 5:21].T, ((1, 1), (7, 17))))


def test_load_rejects_non_contiguous_array():
    with pytest.raises(numba.TypingError):
        numba.njit(lambda values: reduce_sum(load(values, 0, 8)))(make_values(np.int32)[::2])


@pytest.mark.parametrize(
    ("function", "arguments", "instruction"),
    [
        (compute_chi2_distances, (np.ones((2, 16), np.float32), np.array([[0, 1]])), r"fdiv <16 x float>"),
        (normalize_histograms, (np.ones((2, 16), np.int64),), r"fmul <(vscale x )?\d+ x double>"),
        (_evaluate_all_nodes, (np.ones((1, 1), np.float32), *vars(STUMPS).values()), r"fcmp ogt <64 x float>"),
    ],
)
@pytest.mark.slow
def test_kernels_compile_to_vector_instructions(function, arguments, instruction):
    uncached = numba.njit(error_model="numpy")(function.py_func)  # a cached kernel cannot be inspected
    uncached(*arguments)
    assert re.search(instruction, uncached.inspect_llvm(uncached.signatures[0]))
