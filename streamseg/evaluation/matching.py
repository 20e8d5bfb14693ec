"""The bipartite graph between the pixels of two boundaries, and the size of its maximum matching at each level."""

import numpy as np

from streamseg.compute.jit import inline, kernel

_UNMATCHED = -1


@kernel
def build_match_graph(pixels: np.ndarray, offsets: np.ndarray, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Connect each of the int64 flat indices `pixels` (n,) to the nonzero values of uint32 `image` at its `offsets`.

    Returns a CSR graph: int64 `indptr` (n + 1,), and uint32 `indices` (m,).
    """
    indptr = np.empty(len(pixels) + 1, np.int64)
    indptr[0] = 0
    indices = np.empty(len(pixels) * len(offsets), np.uint32)
    count = np.uint64(0)
    for row, pixel in enumerate(pixels):
        for offset in offsets:
            column = image[np.uint64(pixel + offset)]
            indices[count] = column
            count += np.uint64(column != 0)
        indptr[row + 1] = count
    return indptr, indices[: np.int64(count)]


# scipy's maximum_bipartite_matching is over a hundred times slower on these long, narrow graphs.
@kernel
def count_matches(indptr: np.ndarray, indices: np.ndarray, column_levels: np.ndarray, level_count: int) -> np.ndarray:
    """Return the size of a maximum matching of a bipartite CSR graph at each level, as int64 (level_count,).

    A column exists at the levels whose bits are set in uint32 `column_levels`. Each level starts from the matching of
    the next coarser one, which has fewer columns and needs few augmenting paths more.
    """
    row_count = len(indptr) - 1
    row_matches = np.full(row_count, _UNMATCHED, np.int64)
    column_matches = np.full(len(column_levels), _UNMATCHED, np.int64)
    counts = np.full(level_count, 0, np.int64)
    stops = indptr[:-1].copy()  # of each row's entries in `columns`, which has the edges of the current level
    columns = np.empty(len(indices), np.uint32)
    queue = np.empty(row_count, np.int64)
    parents = np.empty(row_count, np.int64)
    changed_levels = np.zeros(row_count, np.uint64)  # at which a row's edges differ from the next coarser level's
    for row in range(row_count):
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            changed_levels[row] |= column_levels[indices[entry]] ^ column_levels[indices[entry]] >> np.uint64(1)
    count = 0
    for level in range(level_count - 1, -1, -1):
        bit = np.uint64(1) << np.uint64(level)
        is_changed = False
        for row in range(row_count):
            parents[row] = _UNMATCHED
            if changed_levels[row] & bit:
                is_changed = True
                count += _update_row(
                    row, indptr, indices, column_levels, bit, stops, columns, row_matches, column_matches
                )
        for root in range(row_count if is_changed else 0):
            if row_matches[root] == _UNMATCHED and stops[root] > indptr[root]:
                count += _augment_matching(root, indptr, stops, columns, row_matches, column_matches, queue, parents)
        counts[level] = count
    return counts


@inline
def _update_row(
    row: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    column_levels: np.ndarray,
    bit: int,
    stops: np.ndarray,
    columns: np.ndarray,
    row_matches: np.ndarray,
    column_matches: np.ndarray,
) -> int:
    """List the row's columns at the level of `bit`, match it greedily, and return the change in the match count."""
    stop = np.uint64(indptr[row])
    for entry in range(stop, np.uint64(indptr[row + 1])):
        columns[stop] = indices[entry]
        stop += np.uint64(column_levels[indices[entry]] & bit != 0)
    stops[row] = stop
    was_matched = row_matches[row] != _UNMATCHED
    if was_matched:
        if column_levels[row_matches[row]] & bit:
            return 0
        column_matches[row_matches[row]] = _UNMATCHED
        row_matches[row] = _UNMATCHED
    for entry in range(np.uint64(indptr[row]), stop):
        if column_matches[columns[entry]] == _UNMATCHED:
            column_matches[columns[entry]] = row
            row_matches[row] = columns[entry]
            return 1 - was_matched
    return 0 - was_matched


@inline
def _augment_matching(
    root: int,
    indptr: np.ndarray,
    stops: np.ndarray,
    columns: np.ndarray,
    row_matches: np.ndarray,
    column_matches: np.ndarray,
    queue: np.ndarray,
    parents: np.ndarray,
) -> bool:
    """Match the row `root` by a breadth-first search for an augmenting path, and return whether there is one.

    The rows of a failed search keep their `parents`, so that the later searches of this level skip them.
    """
    queue[0] = root
    parents[root] = root
    length = 1
    position = 0
    while position < length:
        row = queue[position]
        position += 1
        for entry in range(np.uint64(indptr[row]), np.uint64(stops[row])):
            column = np.int64(columns[entry])
            next_row = column_matches[column]
            if next_row == _UNMATCHED:
                while column != _UNMATCHED:
                    column_matches[column] = row
                    column, row_matches[row] = row_matches[row], column
                    row = parents[row]
                for visited in range(length):
                    parents[queue[visited]] = _UNMATCHED
                return True
            if parents[np.uint64(next_row)] == _UNMATCHED:
                parents[next_row] = row
                queue[length] = next_row
                length += 1
    return False
