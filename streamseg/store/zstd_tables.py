"""Fixed finite state entropy (FSE) tables for zstd's sequences (RFC 8878, section 4.1), suited to label images."""

from typing import NamedTuple

import numpy as np

LITERAL_LENGTH, OFFSET, MATCH_LENGTH = range(3)  # the fields of a sequence, in the order of their tables in a block
MAX_PIXELS = 1 << 14  # in any field
STATE_BITS = 8
_STATE_COUNT = 1 << STATE_BITS
_MAX_SYMBOL_COUNT = 53


class _Field(NamedTuple):
    """The format's symbols for one field, each of which covers a range of values, and their assumed frequencies."""

    first_value: int
    extra_bits: list[int]  # of each symbol
    weights: dict[int, int]  # what is added to the minimum count of 1, so that the counts sum to `_STATE_COUNT`


_FIELDS = (
    _Field(0, [*[0] * 16, 1, 1, 1, 1, 2, 2, 3, 3, 4, *range(6, 17)], {0: 190, 4: 30}),
    _Field(1, list(range(16)), {2: 40, 9: 20, 10: 36, 11: 48, 12: 60, 13: 36}),
    _Field(
        3,
        [*[0] * 32, 1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, *range(7, 17)],
        {1: 27, 5: 12, **dict.fromkeys(range(9, 30, 4), 6), **dict.fromkeys(range(36, 43), 11), 43: 24, 44: 18, 45: 9},
    ),
)


class SequenceTables(NamedTuple):
    """Lookup tables for encoding. The first axis of each is the field."""

    description: np.ndarray  # uint8: the symbols' counts, as a block states them
    codes: np.ndarray  # uint16 (3, MAX_PIXELS + 1, 3): a pixel count's symbol, extra bits and their number
    transitions: np.ndarray  # uint8 (3, symbol, next state, 2): the state, and the number of bits that lead from it


def build_sequence_tables() -> SequenceTables:
    """Build the tables for fields that count uint32 pixels."""
    description = b""
    codes = np.zeros((len(_FIELDS), MAX_PIXELS + 1, 3), np.uint16)
    transitions = np.zeros((len(_FIELDS), _MAX_SYMBOL_COUNT, _STATE_COUNT, 2), np.uint8)
    for index, field in enumerate(_FIELDS):
        counts = [1 + field.weights.get(symbol, 0) for symbol in range(len(field.extra_bits))]
        description += _describe_counts(counts)
        transitions[index, : len(counts)] = _build_transitions(counts)
        extra_bits = np.array(field.extra_bits)
        baselines = field.first_value + np.cumsum(1 << extra_bits) - (1 << extra_bits)
        values = 4 * np.arange(MAX_PIXELS + 1) + (3 if index == OFFSET else 0)  # offsets 1 to 3 mean earlier offsets
        symbols = np.searchsorted(baselines[1:], values, side="right")
        codes[index] = np.column_stack([symbols, values - baselines[symbols], extra_bits[symbols]])
    return SequenceTables(np.frombuffer(description, np.uint8), codes, transitions)


def _describe_counts(counts: list[int]) -> bytes:
    """Return the FSE table description of positive `counts`."""
    bits = STATE_BITS - 5
    position = 4
    remaining = _STATE_COUNT + 1
    for count in counts:
        width = remaining.bit_length()
        short_value_count = (1 << width) - 1 - remaining
        value = count + 1
        bits |= (value + short_value_count * (value >> (width - 1))) << position
        position += width - (value < short_value_count)
        remaining -= count
    assert remaining == 1
    return bits.to_bytes((position + 7) // 8, "little")


def _build_transitions(counts: list[int]) -> np.ndarray:
    """Return, for each symbol and next state of the decoder, its current state and the number of bits that it reads."""
    states = np.arange(_STATE_COUNT)
    symbols = np.empty(_STATE_COUNT, int)
    symbols[states * (5 * _STATE_COUNT // 8 + 3) % _STATE_COUNT] = np.repeat(np.arange(len(counts)), counts)
    transitions = []
    for symbol, count in enumerate(counts):
        bit_counts = np.log2((states + _STATE_COUNT) // count).astype(int)
        ranks = ((states + _STATE_COUNT) >> bit_counts) - count
        transitions.append(np.column_stack([np.flatnonzero(symbols == symbol)[ranks], bit_counts]))
    return np.array(transitions)
