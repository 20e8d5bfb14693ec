"""Tasks run through dask on threads or on any kind of cluster, and leave their process as it was."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import count

import cv2
import dask.threaded
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_client, wait

import streamseg
from streamseg.compute import resources
from streamseg.compute.cluster import Cluster
from streamseg.compute.executors import prefetch_items, start_workers
from streamseg.errors import StoreError
from streamseg.pipeline import driver
from streamseg.store import Store
from tests.conftest import LOOPBACK_CLUSTER
from tests.helpers.scenes import make_moving_discs
from tests.helpers.snapshots import snapshot_directory

VIDEO = make_moving_discs(2, frames=6, height=32, width=40)[0]


def test_local_tasks_run_through_the_threaded_scheduler_in_bounded_number(monkeypatch):
    graphs = []
    get = dask.threaded.get
    monkeypatch.setattr(
        dask.threaded, "get", lambda graph, *args, **kwargs: graphs.append(graph) or get(graph, *args, **kwargs)
    )
    with start_workers(2) as workers:
        values = workers.map(lambda job: job[1], ((len, str(index)) for index in count()))
        assert [next(values) for _ in range(3)] == ["0", "1", "2"]
    assert 3 <= len(graphs) <= 11


def test_tasks_restore_opencv_thread_count(threaded_client, request):
    request.addfinalizer(partial(cv2.setNumThreads, cv2.getNumThreads()))
    cv2.setNumThreads(3)
    with start_workers(cluster=Cluster(threaded_client)) as workers:
        assert set(workers.map(lambda _: cv2.getNumThreads(), range(9))) == {1}
    assert cv2.getNumThreads() == 3


def test_tasks_restore_allocator_settings(monkeypatch):
    settings = {}

    class FakeLibc:
        mallopt = staticmethod(settings.__setitem__)
        malloc_trim = staticmethod(int)

    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    monkeypatch.setattr(resources.platform, "libc_ver", lambda: ("glibc", "2.36"))
    monkeypatch.setattr(resources.ctypes, "CDLL", lambda _: FakeLibc)
    with resources.task_settings:
        assert settings[resources._M_TRIM_THRESHOLD] == 64 << 20
    assert settings == {resources._M_TRIM_THRESHOLD: 65536, resources._M_MMAP_THRESHOLD: 128 << 10}


@pytest.mark.slow
def test_adaptive_cluster_without_workers_runs_the_job():
    cluster = LocalCluster(n_workers=0, threads_per_worker=1, processes=False, **LOOPBACK_CLUSTER)
    with cluster, Client(cluster):
        cluster.adapt(minimum=0, maximum=1, interval="50ms")
        actual = streamseg.segment(VIDEO).cut()[:]
    assert np.array_equal(actual, streamseg.segment(VIDEO).cut()[:])


@pytest.mark.slow
@pytest.mark.parametrize("names_scheduler", [False, True])
def test_segment_inside_a_task_of_a_single_thread_worker(names_scheduler):
    def segment_in_task():
        return streamseg.segment(VIDEO, scheduler=get_client() if names_scheduler else None).cut()[:]

    cluster = LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **LOOPBACK_CLUSTER)
    with cluster, Client(cluster) as client:
        actual = client.submit(segment_in_task).result(timeout=300)
    assert np.array_equal(actual, streamseg.segment(VIDEO).cut()[:])


@pytest.mark.slow
def test_results_survive_a_worker_that_leaves_as_its_tasks_end():
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **LOOPBACK_CLUSTER)
    with cluster, Client(cluster) as client, start_workers(cluster=Cluster(client)) as workers:
        futures = []

        def submit_and_lose_result(graph, key):
            futures.append(workers.submit_graph(graph, key))
            wait(futures[-1])
            if len(futures) == 1:
                (holder,) = client.who_has(futures)[key]
                client.sync(cluster.scheduler.remove_worker, holder, stimulus_id="test", close=True)
            return futures[-1]

        assert list(replace(workers, submit_graph=submit_and_lose_result).map(abs, [-1, -2, -3])) == [1, 2, 3]


def test_training_ignores_an_open_client(threaded_client, tmp_path, monkeypatch):
    class FakeModel:
        def save(self, path):
            path.write_text("model")

    def train_with_shared_state(_clips, workers, _scratch_directory, _progress):
        state = {"lock": threading.Lock()}  # cannot be pickled
        workers.call(lambda job: job.update(is_updated=True), state)
        assert state["is_updated"]
        return FakeModel()

    monkeypatch.setattr("streamseg.training.train.find_clips", lambda _: [])
    monkeypatch.setattr("streamseg.training.train.train_hierarchical", train_with_shared_state)
    streamseg.train(tmp_path, tmp_path / "model.npz")
    assert (tmp_path / "model.npz").read_text() == "model"


@pytest.mark.slow
def test_task_that_outlives_its_run_writes_nothing(threaded_client, tmp_path, monkeypatch):
    has_started, may_continue, has_ended = (threading.Event() for _ in range(3))
    errors = []
    write_labels = Store.write_labels

    def write_labels_after_delay(*arguments):
        if has_started.is_set():
            return write_labels(*arguments)
        start_frames = arguments[1], [frame.copy() for frame in arguments[2]]
        has_started.set()
        may_continue.wait(120)
        try:
            return write_labels(arguments[0], *start_frames)
        except StoreError as error:
            errors.append(error)
            raise
        finally:
            has_ended.set()

    def interrupt_while_writing(*arguments):
        ThreadPoolExecutor(1).submit(run_writer, *arguments)
        has_started.wait(120)
        raise KeyboardInterrupt

    run_writer = driver.write_labels
    monkeypatch.setattr(Store, "write_labels", write_labels_after_delay)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(driver, "write_labels", interrupt_while_writing)
        streamseg.segment(VIDEO, tmp_path)
    streamseg.segment(VIDEO[::-1], tmp_path, overwrite=True)
    before = snapshot_directory(tmp_path)
    may_continue.set()
    assert has_ended.wait(120)
    assert errors
    assert snapshot_directory(tmp_path) == before


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"job/step/memory.max": "max"}, None),
        ({"job/step/memory.max": "9000", "job/memory.max": "5000"}, 5000),
        ({"memory/memory.limit_in_bytes": "7"}, 7),
    ],
)
def test_lowest_cgroup_memory_limit_applies(tmp_path, monkeypatch, files, expected):
    for name, text in {**files, "cgroup": "0::/job/step"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_PROCESS_CGROUPS", tmp_path / "cgroup")
    assert resources.get_local_resources()[1] == (expected or resources.psutil.virtual_memory().total)


def test_read_ahead_keeps_order_propagates_errors_and_stops_its_thread():
    items = prefetch_items((6 // (3 - number) for number in count()), 100)
    assert [next(items) for _ in range(3)] == [2, 3, 6]
    with pytest.raises(ZeroDivisionError):
        next(items)
    assert not [thread for thread in threading.enumerate() if "ahead" in thread.name]
