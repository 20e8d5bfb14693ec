"""A day of video is read without whole tables. The store has only the chunks at its end, so other reads fail."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import streamseg
from streamseg.errors import StoreError
from streamseg.store import Store
from streamseg.store.array_writer import CHUNK_ROWS
from streamseg.store.arrays import create_array, open_array
from streamseg.store.directory import Directory
from streamseg.store.schema import LABEL_SHARD_FRAMES
from streamseg.tracking.propagation.propagator import KeyFrame, Propagator
from tests.helpers.scenes import make_moving_discs
from tests.viewer.client import request_json

CLIP_FRAMES = 8
FIRST_INDEX = 2_600_000 // LABEL_SHARD_FRAMES * LABEL_SHARD_FRAMES
FRAME_COUNT = FIRST_INDEX + CLIP_FRAMES
ID_OFFSET = 1000 * CHUNK_ROWS  # 50 finest regions for each frame
MAX_TRACED_BYTES = 50 * 10**6  # a tenth of one lookup


@pytest.fixture(scope="module")
def clip_result():
    return streamseg.segment(make_moving_discs(2, frames=CLIP_FRAMES, height=32, width=40)[0])


@pytest.fixture(scope="module")
def long_path(clip_result, tmp_path_factory):
    """The path of a result whose last frames are the clip's, with ids that are higher by `ID_OFFSET`."""
    path = tmp_path_factory.mktemp("long")
    store = Store(Directory(str(path), guard=lambda: None))
    shape = (FRAME_COUNT, *clip_result.shape[1:])
    counts = [ID_OFFSET + count for count in clip_result.region_counts]
    outline = replace(clip_result.manifest.outline, region_counts=counts)
    source = clip_result.manifest.source | {"frames": [0, FRAME_COUNT]}
    store.write_metadata(replace(clip_result.manifest, shape=list(shape), outline=outline, source=source), np.zeros(1))
    store.create_labels(shape)
    store.write_labels(FIRST_INDEX, clip_result.cut(0)[:] + ID_OFFSET)

    def write_tail(name, length, values):
        create_array(store.directory / name, [CHUNK_ROWS], ["row"], shape=(length,), dtype=values.dtype)
        open_array(store.directory / name)[length - len(values) :] = values

    write_tail("timestamps", FRAME_COUNT, np.arange(FIRST_INDEX, FRAME_COUNT) / 30)
    open_array(store.directory / "timestamps")[:CHUNK_ROWS] = np.arange(CHUNK_ROWS) / 30
    for level in range(1, len(counts)):
        write_tail(f"levels/{level}", counts[0] + 1, clip_result.lookup(level) + ID_OFFSET)
    return path


def test_whole_table_is_not_readable(long_path):
    with pytest.raises(StoreError, match="timestamps is damaged"):
        streamseg.open(long_path).timestamps.sum()


def test_frame_is_read_at_every_level_in_flat_memory(clip_result, long_path):
    tracemalloc.start()
    try:
        result = streamseg.open(long_path)
        frames = [result.cut(level)[FRAME_COUNT - 1] for level in range(len(result.region_counts))]
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < MAX_TRACED_BYTES
    for level, frame in enumerate(frames):
        np.testing.assert_array_equal(frame, clip_result.cut(level)[-1] + ID_OFFSET)


@pytest.mark.slow
def test_mask_is_propagated_without_whole_tables(clip_result, long_path):
    mask = clip_result.cut(0)[0] == clip_result.cut(0)[0, 0, 0]
    key_frames = [KeyFrame(FIRST_INDEX, mask.astype(np.uint32))]
    actual = Propagator(streamseg.open(long_path), key_frames, None).iter_labels(FIRST_INDEX, FRAME_COUNT)
    expected = Propagator(clip_result, [KeyFrame(0, mask.astype(np.uint32))], None).iter_labels(0, CLIP_FRAMES)
    np.testing.assert_array_equal(list(actual), list(expected))


def test_regions_are_selected_without_whole_tables(clip_result, long_path):
    def select_regions(result, id_offset, frame):
        selection = result.select(ids=[(18, id_offset + 1), (3, id_offset + 2)], frame=frame, exclude=[(0, 0)])
        return (selection | result.select(frame, box=(0, 8, 40, 16), level=2)) - result.select(
            ids=id_offset + 3, level=0
        )

    expected = select_regions(clip_result, 0, 0).cut()[:]
    assert 0 < expected.mean() < 1
    actual = select_regions(streamseg.open(long_path), ID_OFFSET, FIRST_INDEX).cut()[FIRST_INDEX:]
    np.testing.assert_array_equal(actual, expected)


def test_viewer_shows_a_frame_without_whole_tables(long_path):
    with streamseg.view(long_path, browser=False) as viewer:
        assert request_json(viewer, "metadata")["interval"] == pytest.approx(1 / 30)
        query = f"index={FRAME_COUNT - 1}&size=64&level=9&style=overlay&regions=3:{ID_OFFSET + 1}"
        assert request_json(viewer, f"image?{query}")["seconds"] == (FRAME_COUNT - 1) / 30
