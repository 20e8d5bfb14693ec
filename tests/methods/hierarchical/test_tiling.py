"""Frames that are processed in cells and tiles. The size limits are lowered so that small frames have cells."""

import errno
from collections import Counter

import numpy as np
import pytest
import tifffile
import zarr

import streamseg
from streamseg import chunking
from streamseg.chunking import Window, get_cell_size, list_tile_sizes
from streamseg.errors import StorageError
from streamseg.features.schema import EDGE_LENGTH, REGION_BORDER
from streamseg.graph.region_graph import EDGE_A, EDGE_B, REGION_ID, REGION_SIZE
from streamseg.methods.hierarchical import cell_graph, tiled_frame_graph
from streamseg.methods.hierarchical.downsampled_frame import DownsampledFrame
from streamseg.motion.half_resolution import iter_half_resolution_frames
from streamseg.scoring.model import HierarchicalModel
from streamseg.store import Scratch, directory
from streamseg.video import open_video, write_video
from streamseg.video.sources.array import ArraySource
from tests.helpers.scenes import compute_best_iou, make_moving_discs, make_texture

HEIGHT, WIDTH = 100, 150
VIDEO, TRUTH = make_moving_discs(3, frames=7, height=HEIGHT, width=WIDTH, shapes=2)


@pytest.fixture(autouse=True, scope="module")
def shrink_cells():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunking, "MAX_UNTILED_AREA", 8_000)
        patch.setattr(chunking, "MAX_CELL_SIDE", 64)
        patch.setattr(cell_graph, "REGIONS_PER_FRAME", 24)
        patch.setattr(tiled_frame_graph, "REGIONS_PER_FRAME", 24)
        yield


@pytest.fixture(scope="module")
def untiled_result(shrink_cells):
    return streamseg.segment(VIDEO, workers=1)


def assert_results_equal(result, expected):
    assert result.region_counts == expected.region_counts
    assert np.array_equal(result.cut(0)[:], expected.cut(0)[:])
    assert np.array_equal(result.lookup(), expected.lookup())
    assert result.regions(level=0).equals(expected.regions(level=0))
    assert result.graph(level=0).edges.equals(expected.graph(level=0).edges)


def build_first_graph(video):
    height, width = size = video.shape[1:3]
    return next(
        tiled_frame_graph.iter_graphs_in_memory(video, size, HierarchicalModel.load().build_rounds(height * width)[0])
    )


def test_joined_graph_matches_its_labels():
    frame, labels, graph = build_first_graph(VIDEO)
    assert isinstance(frame, DownsampledFrame)
    assert np.array_equal(graph.regions[:, REGION_SIZE], np.bincount(labels.ravel()))
    assert graph.regions[:, REGION_BORDER].sum() == 2 * (HEIGHT + WIDTH) - 4

    sides = [np.stack([view[1:], view[:-1]], axis=-1).reshape(-1, 2) for view in (labels, labels.T)]
    pairs = np.sort(graph.regions[np.concatenate(sides), REGION_ID])
    adjacent_pairs, lengths = np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0, return_counts=True)
    spatial_edges = graph.edges[graph.edges[:, EDGE_LENGTH] > 0]
    actual = {
        (min(a, b), max(a, b)): length for a, b, length in spatial_edges[:, [EDGE_A, EDGE_B, EDGE_LENGTH]].tolist()
    }
    assert actual == dict(zip(map(tuple, adjacent_pairs.tolist()), lengths.tolist(), strict=True))
    assert len(np.unique(np.sort(graph.edges[:, [EDGE_A, EDGE_B]]), axis=0)) == len(graph.edges) > len(spatial_edges)


def test_region_boundaries_do_not_follow_cell_grid(monkeypatch):
    monkeypatch.setattr(chunking, "MAX_CELL_SIDE", 320)  # superpixels are smaller in a smaller window
    for module in (cell_graph, tiled_frame_graph):
        monkeypatch.setattr(module, "REGIONS_PER_FRAME", 400)
    images = (make_texture(np.random.default_rng(seed), 640, 640, (120, 120, 120)) for seed in range(4))
    labels = np.array([build_first_graph(image[np.newaxis]).labels for image in images])
    boundaries = np.mean([np.diff(view, axis=1) != 0 for view in (labels, labels.swapaxes(1, 2))], axis=(0, 1, 3))
    assert boundaries[319] < 1.5 * boundaries.mean()


def test_uniform_background_is_not_split_by_cells():
    video = np.full((2, HEIGHT, WIDTH, 3), 240, np.uint8)
    video[:, 40:60, 65:85] = (200, 30, 30)
    labels = streamseg.segment(video, tile_size=64).cut(0)[0]
    assert len(np.unique(labels[video[0, ..., 1] == 240])) == 1


@pytest.mark.slow
def test_tiled_run_finds_objects(untiled_result):
    levels = [untiled_result.cut(level)[:] for level in range(len(untiled_result.region_counts))]
    for label in range(4):
        assert max(compute_best_iou(labels, label == TRUTH) for labels in levels) > 0.8
    assert np.array_equal(untiled_result.regions(level=0)["voxels"], np.bincount(levels[0].ravel())[1:])


@pytest.mark.slow
@pytest.mark.parametrize(("tile_size", "volume_frames", "workers"), [(64, 7, 3), (128, 1, 2), (100, 3, 1), (150, 2, 2)])
def test_result_does_not_depend_on_tiles_or_volumes(untiled_result, tile_size, volume_frames, workers):
    assert_results_equal(
        streamseg.segment(VIDEO, tile_size=tile_size, volume_frames=volume_frames, workers=workers), untiled_result
    )


@pytest.mark.slow
def test_cropped_and_scaled_result_does_not_depend_on_tiles(tmp_path):
    write_video(clip := tmp_path / "clip.mp4", VIDEO[:3])
    options = {"scale": 0.87, "crop": (3, 1, 140, 97)}
    assert streamseg.segment(clip, tile_size=1, dry_run=True, **options).tile_size == (48, 64)
    assert_results_equal(streamseg.segment(clip, tile_size=1, **options), streamseg.segment(clip, workers=1, **options))


@pytest.mark.parametrize("shape", [(1, 100, 100), (2, 3, 3000), (2, 2800, 3), (2, 65, 129)])
def test_blank_frames_of_extreme_shapes_are_tiled(shape):
    assert streamseg.segment(np.zeros(shape, np.uint8), axes="tyx", tile_size=512).cut(-1)[:].shape == shape


@pytest.mark.slow
@pytest.mark.parametrize("failing_key", ["downsampled/3-6-4", "cells/3-6-5+64+64", "ids/3-6", "properties/3-6+128+0"])
def test_tiled_run_resumes_without_repeating_tasks(untiled_result, tmp_path, monkeypatch, failing_key):
    write_counts = Counter()
    write = directory._write_local_file

    def write_or_fail_once(path, *arguments):
        write_counts[path] += 1
        if path.endswith(f"/{failing_key}") and write_counts[path] == 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, *arguments)

    monkeypatch.setattr(directory, "_write_local_file", write_or_fail_once)
    with pytest.raises(StorageError, match=r"No space left on device.*the same command resumes"):
        streamseg.segment(VIDEO, tmp_path, tile_size=64, volume_frames=3, workers=1)
    assert_results_equal(streamseg.segment(VIDEO, tmp_path, tile_size=128, workers=2), untiled_result)
    assert {count for path, count in write_counts.items() if "0-3" in path.removeprefix(str(tmp_path))} == {1}
    assert not list(tmp_path.glob("streamseg*"))


@pytest.mark.slow
def test_scratch_holds_cells_of_one_batch_of_volumes(tmp_path, monkeypatch):
    volume_counts = []
    put = Scratch.put

    def put_and_count(scratch, name, **arrays):
        put(scratch, name, **arrays)
        files = (scratch.directory / "cells").list_entries() | (scratch.directory / "downsampled").list_entries()
        volume_counts.append(len({file.partition("-")[0] for file in files}))

    monkeypatch.setattr(Scratch, "put", put_and_count)
    streamseg.segment(VIDEO, tmp_path, volume_frames=1, workers=2)
    assert (max(volume_counts), volume_counts[-1]) == (2, 0)


def test_progress_ends_at_frame_count():
    calls = []
    streamseg.segment(VIDEO[:3], tile_size=64, volume_frames=2, workers=1, progress=lambda *call: calls.append(call))
    assert {stage: counts for stage, *counts in calls} == {"Analysing": [3, 3], "Writing": [3, 3]}


def test_stream_processes_large_frames_in_cells():
    labels = np.stack(list(streamseg.stream(VIDEO, level=0)))
    assert labels.shape == TRUTH.shape
    assert compute_best_iou(labels, TRUTH == 2) > 0.7


def test_tile_reads_only_its_window(monkeypatch):
    windows = []
    read = ArraySource.read_window
    # Fingerprinting also reads whole frames.
    monkeypatch.setattr(ArraySource, "_hash_pixels", lambda source, *_: np.zeros(len(source), np.uint64))
    monkeypatch.setattr(
        ArraySource, "read_window", lambda *arguments: windows.append(arguments[-1]) or read(*arguments)
    )
    streamseg.segment(VIDEO[:2], tile_size=64, workers=1)
    full_window, *tile_windows = windows[:7]
    assert (full_window, tile_windows[0], tile_windows[-1]) == ((0, 0, 100, 150), (0, 0, 96, 96), (32, 96, 100, 150))
    # The last frame is also read whole, and stored for appending.
    assert sorted(windows[7:]) == sorted([*full_window.split((64, 64)), full_window])


def test_zarr_window_reads_only_its_chunks(tmp_path):
    zarr.create_array(tmp_path, data=VIDEO, chunks=(1, 50, 50, 3))
    (tmp_path / "c/0/0/0/0").write_bytes(b"damaged")
    assert np.array_equal(open_video(tmp_path).crop_window(Window(10, 50, 90, 120)).frame(0), VIDEO[0, 10:90, 50:120])


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"planarconfig": "separate"}])
def test_tiff_window_equals_cropped_frames(tmp_path, options):
    stack = np.moveaxis(VIDEO, 3, 1) if "planarconfig" in options else VIDEO
    tifffile.imwrite(path := tmp_path / "stack.tif", stack, photometric="rgb", **options)
    video = open_video(path, crop=(5, 7, 140, 90)).crop_window(Window(10, 50, 80, 120))
    assert np.array_equal(list(video.read()), VIDEO[:, 17:87, 55:125])


def test_downsampled_frame_round_trips_through_arrays():
    for frame in iter_half_resolution_frames(VIDEO[:3]):
        arrays = DownsampledFrame(frame, (HEIGHT, WIDTH)).to_arrays()
        restored = DownsampledFrame.from_arrays(arrays, (HEIGHT, WIDTH))
        assert (restored.frame.forward is None, restored.frame.backward is None) == (
            not frame.forward,
            not frame.backward,
        )
        np.testing.assert_equal(restored.to_arrays(), arrays)


@pytest.mark.parametrize("seed", range(10))
def test_all_tilings_have_same_cells(seed):
    size = tuple(np.random.default_rng(seed).integers(1, 700, 2).tolist())
    frame, cell = Window.from_size(size), get_cell_size(size)
    assert sum(window.area for window in frame.split(cell)) == frame.area
    assert (list_tile_sizes(size)[0], list_tile_sizes(size)[-1]) == (size, cell)
    for tile_size in list_tile_sizes(size):
        assert sorted(window for tile in frame.split(tile_size) for window in tile.split(cell)) == frame.split(cell)
