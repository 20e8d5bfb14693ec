"""A bucketed min-priority queue of integer items, for kernels whose priorities are almost monotonic.

Items are stored unsorted in buckets, and enter a binary heap only when their bucket becomes current. Most are removed
before that.
"""

from typing import NamedTuple

import numpy as np

from streamseg.compute.jit import inline, kernel

NONE = -1
_NOT_QUEUED = np.iinfo(np.int64).max
_CURRENT_BUCKET, _N_ENTRIES, _HEAP_SIZE = range(3)


class PriorityQueue(NamedTuple):
    """The arrays of a bucketed priority queue, allocated by `make_queue`."""

    threshold: int  # priorities must be below this
    shift: int  # a priority's bucket is priority >> shift
    priorities: np.ndarray  # int64 (n_items,): each item's current priority, or _NOT_QUEUED
    buckets: np.ndarray  # int32 (n_buckets,): the head of each bucket's linked list of entries
    entries: np.ndarray  # int32 rows (item, next entry)
    heap: np.ndarray  # int64 rows (priority, item)
    counters: np.ndarray  # int64 (3,): _CURRENT_BUCKET, _N_ENTRIES and _HEAP_SIZE


@kernel
def make_queue(n_items: int, threshold: int) -> PriorityQueue:
    """Allocate a queue with capacity to push each item twice, and to push any item again right after popping it."""
    shift = max(0, int(np.log2(threshold + 1.0)) - int(np.log2(n_items + 1)))
    buckets = np.full((threshold >> shift) + 1, NONE, np.int32)
    entries = np.empty((3 * n_items, 2), np.int32)
    heap = np.empty((2 * n_items + 1, 2), np.int64)
    return PriorityQueue(threshold, shift, np.full(n_items, _NOT_QUEUED), buckets, entries, heap, np.full(3, 0))


@inline
def push_item(queue: PriorityQueue, item: int, priority: int) -> None:
    """Insert `item` or decrease its priority. A `priority` at or above the queue's threshold is ignored."""
    if priority < min(queue.priorities[item], queue.threshold):
        queue.priorities[item] = priority
        bucket = priority >> queue.shift
        entry = queue.counters[_N_ENTRIES]
        if bucket <= queue.counters[_CURRENT_BUCKET] or entry == len(queue.entries):
            _push_heap(queue, item, priority)
        else:
            queue.entries[entry, 0], queue.entries[entry, 1] = item, queue.buckets[bucket]
            queue.buckets[bucket] = entry
            queue.counters[_N_ENTRIES] += 1


@inline
def remove_item(queue: PriorityQueue, item: int) -> None:
    """Remove `item` lazily: its stale entries are skipped when they are reached."""
    queue.priorities[item] = _NOT_QUEUED


@inline
def pop_item(queue: PriorityQueue) -> tuple[int, int]:
    """Remove and return the (item, priority) with the lowest priority. The item is NONE if the queue is empty."""
    counters = queue.counters
    while True:
        if counters[_HEAP_SIZE] and queue.heap[0, 0] >> queue.shift <= counters[_CURRENT_BUCKET]:
            item, priority = _pop_heap(queue)
            if queue.priorities[item] == priority:
                remove_item(queue, item)
                return item, priority
        elif counters[_CURRENT_BUCKET] + 1 < len(queue.buckets):
            counters[_CURRENT_BUCKET] += 1
            entry = queue.buckets[counters[_CURRENT_BUCKET]]
            while entry != NONE:
                item, entry = queue.entries[entry, 0], queue.entries[entry, 1]
                if queue.priorities[item] >> queue.shift == counters[_CURRENT_BUCKET]:
                    _push_heap(queue, item, queue.priorities[item])
        else:
            return NONE, 0


@inline
def _push_heap(queue: PriorityQueue, item: int, priority: int) -> None:
    queue.counters[_HEAP_SIZE] += 1
    _sift_entry_up(queue.heap, queue.counters[_HEAP_SIZE] - 1, item, priority)


@inline
def _pop_heap(queue: PriorityQueue) -> tuple[int, int]:
    queue.counters[_HEAP_SIZE] -= 1
    heap = queue.heap
    last = queue.counters[_HEAP_SIZE]
    priority, item = heap[0, 0], heap[0, 1]
    index = 0
    while 2 * index + 1 < last:
        left = 2 * index + 1
        child = left + ((heap[left + 1, 0] < heap[left, 0]) & (left + 1 < last))
        heap[index, 0], heap[index, 1] = heap[child, 0], heap[child, 1]
        index = child
    _sift_entry_up(heap, index, heap[last, 1], heap[last, 0])
    return item, priority


@inline
def _sift_entry_up(heap: np.ndarray, index: int, item: int, priority: int) -> None:
    while index and heap[(index - 1) >> 1, 0] > priority:
        parent = (index - 1) >> 1
        heap[index, 0], heap[index, 1] = heap[parent, 0], heap[parent, 1]
        index = parent
    heap[index, 0], heap[index, 1] = priority, item
