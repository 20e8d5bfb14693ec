"""Planning of volumes, tiles and workers, and rejection of runs that exceed a limit."""

import shutil
import subprocess
import sys
from itertools import pairwise, product
from types import SimpleNamespace

import numpy as np
import pytest

import streamseg
from streamseg.agglomeration.greedy_merge import MERGE_CHILD, MERGE_PARENT
from streamseg.agglomeration.merge_tree import MergeTree
from streamseg.chunking import REFERENCE_INTERVAL, build_ancestor_paths, plan_volumes
from streamseg.errors import InputError, OptionError, StoreError
from streamseg.graph.region_graph import FRAME_SHIFT
from streamseg.methods import hierarchical, learnt, multilayer
from streamseg.methods.learnt.candidate_edges import FRAME_GAPS
from streamseg.motion.duplicate_frames import HISTORY_LENGTH
from streamseg.motion.flow_filters import MEDIAN_RADIUS
from streamseg.pipeline import plan as planning
from streamseg.settings import METHODS, Settings
from streamseg.store.directory import Directory
from streamseg.video import open_video
from streamseg.video.sources.base import MAX_FRAME_COUNT
from tests.helpers.counting_clips import write_clip
from tests.helpers.scenes import make_moving_discs

GB = 10**9


@pytest.fixture(autouse=True)
def mock_resources(monkeypatch):
    """Eight cores and 16 GB, with a petabyte of disk."""
    monkeypatch.setattr(planning, "get_local_resources", lambda: (8, 16 * GB))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**15))


def make_blank_video(frames, height, width):
    return np.broadcast_to(np.uint8(0), (frames, height, width, 3))


def plan_blank_video(*shape, **options):
    return streamseg.segment(make_blank_video(*shape), dry_run=True, **options)


def test_plan_covers_long_4k_video_in_bounded_memory():
    plan = plan_blank_video(100_000, 2160, 3840)
    assert (plan.workers, sum(map(len, plan.volumes))) == (8, 100_000)
    assert plan.memory < 2 * GB


@pytest.mark.slow
def test_planning_imports_neither_numba_nor_scipy(tmp_path):
    program = f"""
import sys, streamseg
for method in {METHODS}:
    streamseg.segment(sys.argv[1], method=method, n_clusters=2, dry_run=True)
sys.exit(", ".join({{"numba", "scipy"}} & sys.modules.keys()) or 0)
"""
    subprocess.run([sys.executable, "-c", program, write_clip(tmp_path / "clip.mp4", 3)], check=True)


def test_planning_reads_no_frames_of_uint16_input(monkeypatch):
    monkeypatch.setattr("streamseg.video.Video.read_raw", lambda *_: pytest.fail("frames were read"))
    assert streamseg.segment(np.zeros((5, 8, 8), np.uint16), dry_run=True).shape == (5, 8, 8)


def test_dry_run_validates_model_and_options(tmp_path):
    with pytest.raises(InputError, match="cannot read the model"):
        plan_blank_video(1, 8, 8, model=tmp_path / "missing.npz")
    for options in ({"method": "learnt", "partition": "none"}, {"method": "multilayer", "n_clusters": 1001}):
        with pytest.raises(OptionError):
            plan_blank_video(1, 8, 8, **options)


def test_halo_matches_temporal_dependencies_of_each_method():
    # Each halo is a literal, because importing these constants would make planning import numba.
    flow = 1  # a frame's motion needs the adjacent frame
    # Temporal edges need the next frame's regions, which depend on that frame's forward flow.
    assert hierarchical.SPEC.halo == (REFERENCE_INTERVAL - 1 + HISTORY_LENGTH, 1 + flow)
    assert hierarchical.SPEC.get_halo((4000, 4000)) == (HISTORY_LENGTH, 1 + flow)
    # The median filter reads the forward flow of MEDIAN_RADIUS frames on each side of both endpoints of an edge.
    assert learnt.SPEC.halo == (MEDIAN_RADIUS, max(FRAME_GAPS) + MEDIAN_RADIUS + flow)
    assert multilayer.SPEC.halo == (flow, flow)


@pytest.mark.parametrize(("height", "width", "limit"), [(4320, 7680, "4GB"), (2160, 3840, "2GB")])
def test_large_frames_fit_small_memory_limit(height, width, limit):
    assert plan_blank_video(64, height, width, scale=1, memory_limit=limit).working_size == (height, width)


def test_only_hierarchical_method_tiles_large_frames():
    assert plan_blank_video(8, 1080, 1920, scale=1, tile_size=500).tile_size is None
    assert plan_blank_video(8, 4320, 7680).tile_size is None
    assert plan_blank_video(8, 2160, 3840, scale=1, method="multilayer").tile_size is None
    assert "Tiles" not in str(plan_blank_video(8, 4320, 7680))


@pytest.mark.parametrize(
    ("frames", "options", "tile_size"),
    [
        (1000, {"workers": 4}, (4320, 7680)),
        (8, {"workers": 1}, (4320, 7680)),
        (8, {"workers": 2}, (4320, 3840)),
        (8, {"workers": 4}, (2592, 3840)),
        (8, {"tile_size": 2000}, (1728, 1920)),
        (8, {"tile_size": 1}, (864, 960)),
        (8, {"tile_size": 5000}, (4320, 4800)),
    ],
)
def test_tiles_are_largest_cell_multiples_that_use_all_workers(frames, options, tile_size):
    plan = plan_blank_video(frames, 4320, 7680, scale=1, **options)
    assert plan.tile_size == tile_size
    assert plan.workers == options.get("workers", plan.workers)
    assert f"of up to {tile_size[1]}x{tile_size[0]}" in str(plan)


def test_lower_memory_limit_reduces_tile_size():
    unlimited = plan_blank_video(8, 4320, 7680, scale=1, workers=1)
    limited = plan_blank_video(8, 4320, 7680, scale=1, workers=1, memory_limit=unlimited.task_memory - 1)
    assert limited.tile_size < unlimited.tile_size
    assert limited.memory < unlimited.task_memory
    with pytest.raises(OptionError, match=r"a tile needs about .* or choose a smaller `tile_size`"):
        plan_blank_video(8, 4320, 7680, scale=1, memory_limit=unlimited.task_memory - 1, tile_size=8000)


def test_resumed_plan_keeps_layout_and_reduces_worker_count(monkeypatch):
    monkeypatch.setattr(planning, "get_local_resources", lambda: (8, 3 * GB))
    resumed_layout = plan_blank_video(1000, 4320, 7680, scale=1, workers=1).layout
    plan = planning.make_plan(
        open_video(make_blank_video(1000, 4320, 7680)), Settings(scale=1), hierarchical.SPEC, None, resumed_layout
    )
    assert plan.layout == resumed_layout
    assert plan.workers < plan_blank_video(1000, 4320, 7680, scale=1).workers


def test_tile_scratch_scales_with_workers_not_frame_count():
    def estimate_disk(frames, workers):
        return plan_blank_video(frames, 2160, 3840, scale=1, workers=workers, volume_frames=32).disk

    assert estimate_disk(640, 2) - estimate_disk(640, 1) == pytest.approx(
        estimate_disk(6400, 2) - estimate_disk(6400, 1), abs=2
    )
    assert estimate_disk(640, 2) - estimate_disk(640, 1) > 32 * 10**6


def test_lower_memory_limit_shortens_volumes():
    unlimited = plan_blank_video(1000, 480, 854, method="learnt", workers=1)
    limited = plan_blank_video(1000, 480, 854, method="learnt", workers=1, memory_limit=unlimited.task_memory - 1)
    assert len(limited.volumes) > len(unlimited.volumes)
    assert limited.memory < unlimited.task_memory


def test_default_worker_count_is_limited_by_memory(monkeypatch):
    monkeypatch.setattr(planning, "get_local_resources", lambda: (8, 3 * GB))
    plan = plan_blank_video(1000, 4320, 7680, scale=1)
    assert 1 < plan.workers < 8
    with pytest.raises(OptionError, match=r"8 workers need about [\d.]+ GB of memory, and there is 3.00 GB"):
        plan_blank_video(1000, 4320, 7680, scale=1, workers=8)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((64, 4320, 7680), {"scale": 1, "memory_limit": "1GB"}, r"a volume needs about [\d.]+ GB.* is 1.00 GB"),
        (
            (2_000_000, 240, 427),
            {"memory_limit": "1GB", "method": "learnt"},
            r"the root needs about [\d.]+ GB.* is 1.00 GB",
        ),
        ((64, 4320, 7680), {"scale": 1, "method": "learnt"}, "this machine has 16.00 GB"),
        ((10_000_001, 8, 8), {}, "10,000,001 frames, and the limit is 10,000,000"),
        ((1, 12_000, 12_000), {}, "144,000,000 pixels in a frame, and the limit is 134,217,728"),
        ((100_000, 4320, 7680), {"scale": 1}, "voxels at the working size"),
        ((1, 8, 8), {"memory_limit": "2"}, "is 2 bytes; give it more$"),
        ((1, 8, 8), {"memory_limit": "plenty"}, "takes a size such as 2GB"),
    ],
)
def test_exceeded_limit_reports_required_and_available_amounts(shape, options, message):
    with pytest.raises(OptionError, match=message):
        plan_blank_video(*shape, **options)


def test_segment_rejects_insufficient_disk_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    with pytest.raises(StoreError, match=r"needs about [\d.]+ MB of disk, and .* has 1 MB free"):
        streamseg.segment(make_blank_video(1000, 48, 64), tmp_path / "new/out.zarr")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("volume_frames", [3, 12])
def test_disk_estimate_covers_peak_usage(tmp_path, monkeypatch, method, volume_frames):
    video = make_moving_discs(3, frames=24)[0]
    options = {"method": method, "volume_frames": volume_frames, "workers": 1}
    usages = []
    delete = Directory.delete

    def measure_and_delete(directory, names):
        sizes = Directory(str(tmp_path)).list_file_sizes().values()
        usages.append(sum(-(-size // 4096) * 4096 for size in sizes))
        delete(directory, names)

    monkeypatch.setattr(Directory, "delete", measure_and_delete)
    streamseg.segment(video, tmp_path, **options)
    assert max(usages) <= streamseg.segment(video, dry_run=True, **options).disk <= 8 * max(usages)


@pytest.mark.parametrize("seed", range(20))
def test_default_volumes_partition_video_and_share_one_root(seed):
    rng = np.random.default_rng(seed)
    n_frames = int(rng.integers(1, 5000))
    target_length = int(rng.choice([8, 64, 256]))
    keyframes = np.unique(rng.integers(0, n_frames, rng.integers(0, 60)))
    volumes = plan_volumes(n_frames, int(rng.integers(1, 20)), keyframes + 1, target_length)
    assert (volumes[0].start, volumes[-1].stop) == (0, n_frames)
    assert all(first.stop == second.start for first, second in pairwise(volumes))
    assert all(min(n_frames, 16, target_length // 12) <= len(volume) <= 2 * target_length + 1 for volume in volumes)
    assert {len(build_ancestor_paths(volumes)[volume][-1]) for volume in volumes} == {n_frames}


@pytest.mark.parametrize("n_frames", [700, 1100, 1800, 2600, 5300])
@pytest.mark.parametrize("slowdown", [1, 1.15])
def test_keyframe_aligned_volumes_balance_two_unequal_workers(n_frames, slowdown):
    volumes = plan_volumes(n_frames, 2, np.arange(1, n_frames, 250))
    times = np.zeros(2)
    for volume in volumes:
        times[times.argmin()] += len(volume) * (slowdown if times.argmin() else 1)
    assert times.max() < (1.03 if slowdown == 1 else 1.08) * n_frames / (1 + 1 / slowdown)
    assert sum(volume.start % 250 > 1 for volume in volumes) <= 3


@pytest.mark.parametrize(
    ("workers", "min_frame_count", "max_imbalance"), [(2, 1000, 1.05), (4, 200, 1.25), (16, 768, 1.35)]
)
def test_keyframe_alignment_bounds_load_imbalance(workers, min_frame_count, max_imbalance):
    imbalances = []
    for n_frames, spacing in product(range(min_frame_count, 4 * min_frame_count, 7), (30, 60, 75)):
        loads = np.zeros(workers)
        for volume in plan_volumes(n_frames, workers, np.arange(1, n_frames, spacing)):
            loads[loads.argmin()] += len(volume)
        imbalances.append(loads.max() / loads.mean())
    assert max(imbalances) <= max_imbalance


def test_merge_tree_supports_200000_ids_up_to_max_frame_count():
    ids = np.linspace(0, MAX_FRAME_COUNT - 1, 200_000).astype(np.int64) << FRAME_SHIFT
    merges = np.zeros((100_000, 4), np.int64)
    merges[:, MERGE_CHILD], merges[:, MERGE_PARENT] = ids[1::2], ids[::2]
    assert np.array_equal(MergeTree.from_merges(ids, merges).cut(100_000)[1:], np.arange(200_000) // 2 + 1)


@pytest.mark.parametrize("method", ["hierarchical", "multilayer", "learnt"])
def test_segment_rejects_side_beyond_opencv_limit_and_writes_nothing(tmp_path, method):
    with pytest.raises(OptionError, match="too long on one side"):
        streamseg.segment(np.zeros((3, 2, 70_000, 3), np.uint8), tmp_path / "out.zarr", method=method, scale=1)
    assert not list(tmp_path.iterdir())
