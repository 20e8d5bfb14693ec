"""Accumulation of the regions table: each region's bounding box, size, color sum and flow sum."""

import numpy as np

from streamseg.compute.jit import inline, kernel
from streamseg.compute.simd import convert, load, select, store
from streamseg.compute.sparse import MASK_PADDING, find_nonzero, find_runs
from streamseg.store.schema import FLOW_UNIT, REGION_FIELDS, REGION_MIN_FIELDS

ID, FIRST_FRAME, LEFT, TOP, LAST_FRAME, RIGHT, BOTTOM, VOXELS, RED, GREEN, BLUE, FLOW = range(12)
_MAX_RUN_HEIGHT = 256  # rows whose sum fits in uint16
_IS_COLOR_LANE = np.array([0, 1, 1, 1], np.uint16)  # of the columns from VOXELS to BLUE


def make_property_table(ids: np.ndarray) -> np.ndarray:
    """Return an int64 table with the columns REGION_FIELDS, and the row of an empty region for each of `ids`."""
    table = np.zeros((len(ids), len(REGION_FIELDS)), np.int64)
    table[:, ID] = ids
    table[:, FIRST_FRAME : FIRST_FRAME + len(REGION_MIN_FIELDS)] = np.iinfo(np.int64).max
    return table


def sum_flow(labels: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Sum float32 (height, width, 2) `flow` by label, as int64 (n_labels, 3): x and y in FLOW_UNITs, and the count."""
    sums = np.zeros((int(labels.max()) + 1, 3), np.int64)
    _add_flow(labels, np.ascontiguousarray(flow), sums)
    return sums


@kernel
def _add_flow(labels: np.ndarray, flow: np.ndarray, sums: np.ndarray) -> None:
    height, width = labels.shape
    mask = np.empty(width + MASK_PADDING, np.uint8)
    starts = np.empty(width + MASK_PADDING, np.uint32)
    cumulative = np.zeros((width + 1, 2), np.int64)
    for y in range(height):
        total = load(cumulative, 0, 2)
        for x in range(width):
            total += convert(load(flow, 2 * (y * width + x), 2) * FLOW_UNIT, np.int32)
            store(cumulative, 2 * (x + 1), total)
        for run in range(find_runs(labels[y], mask, starts)):
            start, stop = starts[run], starts[run + 1]
            label = np.uint64(labels[y, start])
            sums[label, 0] += cumulative[stop, 0] - cumulative[start, 0]
            sums[label, 1] += cumulative[stop, 1] - cumulative[start, 1]
            sums[label, 2] += np.int64(stop - start)


def accumulate_frame(labels: np.ndarray, image: np.ndarray, frame_index: int, table: np.ndarray) -> None:
    """Add one frame to `table`.

    Parameters
    ----------
    labels : unsigned (height, width)
        Row indices of `table`.
    image : uint8 (height, width, 3)
        The frame in RGB.
    table
        From `make_property_table`. Its flow columns are not updated.
    """
    _accumulate_columns(labels, image.reshape(len(image), -1), frame_index, table)


@kernel
def _accumulate_columns(labels: np.ndarray, colors: np.ndarray, frame_index: int, table: np.ndarray) -> None:
    """Accumulate vertical runs, so that the work for each pixel vectorizes. `colors` is uint8 (height, 3 × width)."""
    height, width = labels.shape
    run_labels = np.zeros(width, labels.dtype)
    # Sums down each column, modulo 2^16. A column's vector is the row index, followed by its sums of RGB.
    column_sums = np.zeros(1 + 3 * width, np.uint16)
    run_origins = np.zeros(4 * width, np.uint16)  # the vector of each column at the top of its run
    is_color = load(_IS_COLOR_LANE, 0, 4) != 0
    is_run_end = np.empty(width + MASK_PADDING, np.uint8)
    columns = np.empty(width + MASK_PADDING, np.uint32)
    for y in range(height + 1):
        row = labels[min(y, height - 1)]
        ends_all_runs = y == height or y % _MAX_RUN_HEIGHT == 0
        for x in range(width):
            is_run_end[x] = (row[x] != run_labels[x]) | ends_all_runs
        for index in range(find_nonzero(is_run_end, width, columns)):
            column = columns[index]
            sums = select(is_color, load(column_sums, 3 * column, 4), y)
            if y:
                region = run_labels[column]
                top = y - np.uint16(y - run_origins[np.uint64(4 * column)])
                _extend_bounds(table, region, frame_index, np.int64(column), top, y - 1)
                start = region * table.shape[1] + VOXELS
                store(table, start, load(table, start, 4) + (sums - load(run_origins, 4 * column, 4)))
            run_labels[column] = row[column]
            store(run_origins, 4 * column, sums)
        if y < height:
            for x in range(3 * width):
                column_sums[x + 1] += colors[y, x]


@inline
def _extend_bounds(table: np.ndarray, region: int, frame_index: int, x: int, top: int, bottom: int) -> None:
    """Add a vertical run to the bounding box of `table[region]`. Few runs change it, so testing first saves stores."""
    is_outside = (x < table[region, LEFT]) | (x > table[region, RIGHT]) | (top < table[region, TOP])
    if is_outside | (bottom > table[region, BOTTOM]) | (frame_index != table[region, LAST_FRAME]):
        table[region, FIRST_FRAME] = min(table[region, FIRST_FRAME], frame_index)
        table[region, LAST_FRAME] = max(table[region, LAST_FRAME], frame_index)
        table[region, LEFT] = min(table[region, LEFT], x)
        table[region, RIGHT] = max(table[region, RIGHT], x)
        table[region, TOP] = min(table[region, TOP], top)
        table[region, BOTTOM] = max(table[region, BOTTOM], bottom)
