"""A real scheduler, two worker processes and an S3 server, all on loopback, with no shared directory."""

import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest
import tifffile
import zarr
from aiobotocore.httpsession import AIOHTTPSession
from botocore.exceptions import EndpointConnectionError
from distributed import Client, LocalCluster

import streamseg
from streamseg import chunking
from streamseg.errors import ClusterError, OptionError, StorageError
from streamseg.locations import read_bytes
from streamseg.video import open_video, write_video
from tests.conftest import LOOPBACK_CLUSTER
from tests.helpers.scenes import make_moving_discs

pytestmark = pytest.mark.slow

INPUT = "s3://films/clip.mp4"


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("driver") / "clip.mp4"
    write_video(path, make_moving_discs(6, frames=24)[0])
    return path


@pytest.fixture(scope="module")
def cluster(s3, clip, tmp_path_factory):
    """A client that is not the default one, and the worker processes by pid."""
    s3.put_file(clip, INPUT)
    with LocalCluster(n_workers=0, **LOOPBACK_CLUSTER) as scheduler, Client(scheduler, set_as_default=False) as client:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address, "--nthreads=1"]
        command += ["--host=127.0.0.1", "--no-nanny", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        workers = [subprocess.Popen([*command, "--memory-limit=2GB"], cwd=tmp_path_factory.mktemp("w")) for _ in "ab"]
        try:
            client.wait_for_workers(2, timeout=120)
            yield client, {worker.pid: worker for worker in workers}
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def assert_equals_local_result(result, clip, **options):
    expected = streamseg.segment(clip, **options)
    assert result.region_counts == expected.region_counts
    assert np.array_equal(result.cut(0)[:], expected.cut(0)[:])
    assert np.array_equal(result.lookup(), expected.lookup())
    assert result.regions().equals(expected.regions())


def test_cluster_result_equals_local_result_without_driver_pixel_io(cluster, s3, clip, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("streamseg.video.Video.read_raw", lambda *_: pytest.fail("the driver read frames"))
        patch.setattr("streamseg.store.Store.write_labels", lambda *_: pytest.fail("the driver wrote labels"))
        result = streamseg.segment(INPUT, "s3://films/a.zarr", scheduler=cluster[0].scheduler.address, volume_frames=5)
    assert_equals_local_result(result, clip)
    assert not [name for name in s3.find("films/a.zarr") if "streamseg" in name]


def test_workers_measure_intensity_range(cluster, s3, tmp_path, monkeypatch):
    path = tmp_path / "uint16.tif"
    tifffile.imwrite(path, make_moving_discs(6, frames=6)[0][..., 0] * np.uint16(3) + 30_000)
    s3.put_file(path, "films/uint16.tif")
    with monkeypatch.context() as patch:
        patch.setattr("streamseg.video.Video.read_raw", lambda *_: pytest.fail("the driver read frames"))
        result = streamseg.segment("s3://films/uint16.tif", "s3://films/f.zarr", scheduler=cluster[0], volume_frames=3)
    assert_equals_local_result(result, path)


def test_tiled_cluster_result_equals_untiled_local_result(cluster, s3, clip):
    def set_sizes(max_untiled_area, max_cell_side):
        from streamseg import chunking

        chunking.MAX_UNTILED_AREA = max_untiled_area
        chunking.MAX_CELL_SIDE = max_cell_side

    def set_sizes_in_all_processes(*sizes):
        set_sizes(*sizes)
        cluster[0].run(set_sizes, *sizes)

    default_sizes = (chunking.MAX_UNTILED_AREA, chunking.MAX_CELL_SIDE)
    options = {"frames": "0:4"}
    set_sizes_in_all_processes(3000, 48)
    try:
        tiling_options = {"scheduler": cluster[0], "tile_size": 48, "volume_frames": 2}
        assert streamseg.segment(INPUT, dry_run=True, **options, **tiling_options).tile_size == (32, 48)
        assert_equals_local_result(
            streamseg.segment(INPUT, "s3://films/g.zarr", **options, **tiling_options), clip, **options, workers=1
        )
    finally:
        set_sizes_in_all_processes(*default_sizes)


def test_overwrite_replaces_result_on_s3(cluster, s3, clip):
    for frames in ("0:3", "4:6"):
        result = streamseg.segment(INPUT, "s3://films/b.zarr", scheduler=cluster[0], frames=frames, overwrite=True)
    assert_equals_local_result(result, clip, frames="4:6")
    assert not [name for name in s3.find("films/b.zarr") if "streamseg" in name]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a path that differs from process to process")
@pytest.mark.parametrize("inaccessible", ["input", "output"])
def test_segment_rejects_path_that_workers_cannot_access(cluster, s3, clip, monkeypatch, inaccessible):
    monkeypatch.chdir(clip.parent)
    source, store = (
        ("/proc/self/cwd/clip.mp4", "s3://films/c.zarr") if inaccessible == "input" else (INPUT, "memory://c")
    )
    with pytest.raises(ClusterError, match=f"worker tcp://127.0.0.1:.* cannot access the {inaccessible}"):
        streamseg.segment(source, store, scheduler=cluster[0])
    assert not fsspec.url_to_fs(store)[0].find(store)


@pytest.mark.parametrize("command", ["export", "ingest"])
def test_export_and_ingest_reject_output_that_workers_cannot_access(cluster, s3, command):
    source = streamseg.segment(INPUT, "s3://films/h.zarr", frames="0:3") if command == "export" else INPUT
    write = getattr(streamseg, command)
    with Client(cluster[0].scheduler.address):
        with pytest.raises(ClusterError, match="cannot access the output memory://copy"):
            write(source, "memory://copy.zarr")
        write(source, f"s3://films/{command}.zarr")
    assert not fsspec.filesystem("memory").find("copy.zarr")
    expected = source.cut()[:] if command == "export" else list(open_video(INPUT).read())
    np.testing.assert_array_equal(zarr.open_array(f"s3://films/{command}.zarr", mode="r")[:], expected)


def test_s3_outage_is_retried_past_the_default_attempts(s3, monkeypatch):
    s3.pipe_file("films/file", b"content")
    failures = [ConnectionError] * 12
    send = AIOHTTPSession.send

    async def send_or_fail(session, request):
        if failures and failures.pop():
            raise EndpointConnectionError(endpoint_url=request.url)
        return await send(session, request)

    monkeypatch.setattr(AIOHTTPSession, "send", send_or_fail)
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    assert read_bytes("s3://films/file") == b"content"
    failures += [ConnectionError] * 1000
    with pytest.raises(StorageError, match="cannot access s3://films/file: Could not connect"):
        read_bytes("s3://films/file")


def test_segment_rejects_worker_version_mismatch(cluster, s3):
    client = cluster[0]
    worker = min(client.nthreads())
    set_version = lambda version: setattr(__import__("streamseg"), "__version__", version)  # noqa: E731
    client.run(set_version, "0.0.1", workers=[worker])
    try:
        with pytest.raises(ClusterError, match=f"{worker} has streamseg 0.0.1; the driver has"):
            streamseg.segment(INPUT, "s3://films/d.zarr", scheduler=client)
    finally:
        client.run(set_version, streamseg.__version__)
    assert not s3.find("films/d.zarr")


def test_plan_respects_worker_memory_limit(cluster):
    frames = np.broadcast_to(np.uint8(0), (9, 8640, 15360, 3))
    with pytest.raises(OptionError, match=r"smallest worker can give it 2\.00 GB"):
        streamseg.segment(frames, scale=1, scheduler=cluster[0], dry_run=True)


def test_unreachable_scheduler_raises_cluster_error(monkeypatch):
    monkeypatch.setattr("streamseg.compute.cluster._CONNECT_TIMEOUT", 0.2)
    with socket.socket() as unresponsive_socket:
        unresponsive_socket.bind(("127.0.0.1", 0))
        with pytest.raises(ClusterError, match="no dask scheduler answers at"):
            streamseg.segment(
                np.zeros((1, 8, 8), np.uint8), scheduler=f"127.0.0.1:{unresponsive_socket.getsockname()[1]}"
            )


def test_result_is_unchanged_when_worker_is_killed(cluster, s3, clip):
    """This test must be the last, since it kills one of the shared cluster's workers."""
    client, workers = cluster
    worker_address, pid = min(client.run(os.getpid).items())
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(streamseg.segment, INPUT, "s3://films/e.zarr", scheduler=client, volume_frames=2)
        while not (s3.glob("films/e.zarr/**/done/*/*") and client.processing([worker_address])[worker_address]):
            assert not future.done()
            time.sleep(0.02)
        workers[pid].kill()
        assert_equals_local_result(future.result(), clip)
    assert worker_address not in client.nthreads()
