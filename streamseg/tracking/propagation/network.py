"""The small multilayer perceptrons that score cells, regions and click candidates."""

from functools import cache
from pathlib import Path

import numpy as np

from streamseg.compute.jit import kernel

WEIGHTS_PATH = Path(__file__).with_name("weights.npz")
_BATCH_SIZE = 256


def predict_logits(name: str, features: np.ndarray) -> np.ndarray:
    """Apply the network `name` to `features` (feature, sample), and return float32 logits (sample)."""
    return _apply_layers(np.ascontiguousarray(features, np.float32), *load_layers(name))


@cache
def load_layers(name: str) -> tuple[np.ndarray, ...]:
    """Load the network `name` as three float32 matrices (output, input + 1), whose last column is the bias."""
    with np.load(WEIGHTS_PATH) as weights:
        return tuple(np.ascontiguousarray(weights[f"{name}_{layer}"]) for layer in range(3))


@kernel
def _apply_layers(features: np.ndarray, first: np.ndarray, second: np.ndarray, third: np.ndarray) -> np.ndarray:
    """Apply three float32 layers (output, input + 1) to float32 `features` (feature, sample), and return logits.

    The logits are float32 (sample). Unlike in BLAS, the summation order does not depend on the thread count.
    """
    logits = np.empty(features.shape[1], np.float32)
    inputs = np.empty((len(features), _BATCH_SIZE), np.float32)
    hidden = np.empty((len(first), _BATCH_SIZE), np.float32)
    embedding = np.empty((len(second), _BATCH_SIZE), np.float32)
    output = np.empty((1, _BATCH_SIZE), np.float32)
    for start in range(0, len(logits), _BATCH_SIZE):
        count = min(_BATCH_SIZE, len(logits) - start)
        for feature in range(len(features)):
            source = features[feature, start:]
            for sample in range(count):
                inputs[feature, sample] = source[sample]
        _apply_layer(inputs, first, hidden, count, 0.0)
        _apply_layer(hidden, second, embedding, count, 0.0)
        _apply_layer(embedding, third, output, count, -np.inf)
        for sample in range(count):
            logits[start + sample] = output[0, sample]
    return logits


@kernel
def _apply_layer(inputs: np.ndarray, weights: np.ndarray, outputs: np.ndarray, count: int, minimum: float) -> None:
    """Apply an affine layer to the first `count` columns of `inputs`, and clip `outputs` below at `minimum`.

    All arrays are float32: `inputs` (input, sample), `weights` (output, input + 1) and `outputs` (output, sample). The
    input count must be a multiple of 8.
    """
    floor = np.float32(minimum)
    for unit in range(len(weights)):
        total = outputs[unit]
        for sample in range(count):
            total[sample] = weights[unit, -1]
        for first in range(0, len(inputs), 8):
            w0, w1, w2, w3, w4, w5, w6, w7 = weights[unit, first : first + 8]
            rows = inputs[first : first + 8]
            for sample in range(count):
                low = (w0 * rows[0, sample] + w1 * rows[1, sample]) + (w2 * rows[2, sample] + w3 * rows[3, sample])
                high = (w4 * rows[4, sample] + w5 * rows[5, sample]) + (w6 * rows[6, sample] + w7 * rows[7, sample])
                total[sample] += low + high
        for sample in range(count):
            total[sample] = max(total[sample], floor)
