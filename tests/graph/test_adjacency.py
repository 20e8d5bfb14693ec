from collections import Counter

import numpy as np
import pytest

from streamseg.graph.adjacency import find_overlaps, find_spatial_contacts

SHAPES = [(1, 1), (1, 9), (9, 1), (7, 64), (12, 70)]


def make_labels(rng, shape):
    return (rng.random(shape) < 0.3).cumsum(axis=1, dtype=np.int32) % 6


def count_by_pair(contacts):
    return dict(zip(map(tuple, contacts.pairs.tolist()), contacts.count_pixels().tolist(), strict=True))


@pytest.mark.parametrize("shape", SHAPES)
def test_spatial_contacts_have_a_selected_label(shape):
    labels = make_labels(np.random.default_rng(0), shape)
    is_selected = np.arange(6) % 3 == 0
    sides = ((labels[:, :-1], labels[:, 1:]), (labels[:-1], labels[1:]))
    pairs = (sorted(pair) for a, b in sides for pair in zip(a[a != b].tolist(), b[a != b].tolist(), strict=True))
    expected = Counter(tuple(pair) for pair in pairs if is_selected[pair].any())
    assert count_by_pair(find_spatial_contacts(labels, is_selected)) == expected


@pytest.mark.parametrize("shape", SHAPES)
def test_overlaps_count_flow_targets_inside_the_frame(shape):
    rng = np.random.default_rng(0)
    labels, next_labels = make_labels(rng, shape), make_labels(rng, shape)
    flow = rng.normal(0, 1, (*shape, 2)).astype(np.float32)
    y, x = np.indices(shape) + np.rint(flow).astype(int).transpose(2, 0, 1)[::-1]
    is_inside = (y >= 0) & (y < shape[0]) & (x >= 0) & (x < shape[1])
    pairs = zip(labels[is_inside].tolist(), next_labels[y[is_inside], x[is_inside]].tolist(), strict=True)
    assert count_by_pair(find_overlaps(flow, labels, next_labels)) == Counter(pairs)
