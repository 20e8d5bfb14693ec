import numpy as np
import pytest

from streamseg.agglomeration.priority_queue import NONE, make_queue, pop_item, push_item, remove_item
from streamseg.compute.jit import kernel


@kernel
def drain_queue(priorities, threshold, removed, lowered):
    queue = make_queue(len(priorities), threshold)
    for item, priority in enumerate(priorities):
        push_item(queue, item, priority)
    for item in lowered:
        push_item(queue, item, priorities[item] // 2)
    for item in removed:
        remove_item(queue, item)
    popped = [pop_item(queue)]
    while popped[-1][0] != NONE:
        popped.append(pop_item(queue))
    return popped[:-1]


@pytest.mark.parametrize(("seed", "spread"), [(0, 3), (1, 1000), (2, 1 << 60)])
@pytest.mark.slow
def test_queue_pops_in_order_for_any_priority_distribution(seed, spread):
    rng, threshold = np.random.default_rng(seed), 1 << 59
    priorities, removed, lowered = rng.integers(0, spread, 300), *rng.integers(0, 300, (2, 60))
    expected = np.where(np.isin(np.arange(300), lowered), priorities // 2, priorities)
    expected[removed] = threshold
    items, popped = np.array(drain_queue(priorities, threshold, removed, lowered)).T
    np.testing.assert_array_equal(popped, np.sort(expected[expected < threshold]))
    np.testing.assert_array_equal(expected[items], popped)
    assert len(set(items)) == len(items)
