"""Fixtures that several test packages share. Every server listens on loopback."""

import importlib.util
import logging
import os
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
lazy from distributed import Client, LocalCluster
lazy from moto.server import ThreadedMotoServer

from streamseg import locations
from streamseg.cli import main
from streamseg.store import lock

LOOPBACK_CLUSTER = {
    "protocol": "tcp",
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
}


@pytest.fixture
def run_command(monkeypatch, capsys):
    """Run the real entry point. Returns the exit code or the error line, then stdout and stderr."""

    def run_arguments(*arguments):
        monkeypatch.setattr(logging.getLogger("streamseg"), "handlers", [])
        monkeypatch.setattr(sys, "argv", ["streamseg", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code or 0, *capsys.readouterr()

    return run_arguments


@pytest.fixture
def short_retry_waits(monkeypatch):
    monkeypatch.setattr(locations.DISK_RETRIES, "sleep", lambda _: None)
    monkeypatch.setitem(locations.RETRY_OPTIONS["http"], "retry_wait", 0.001)


@pytest.fixture
def http_server(tmp_path, short_retry_waits):
    """Serve `tmp_path` at `.address`. `.get_error_status(path)` may return a status to answer with instead."""

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            if status := server.get_error_status(self.path):
                return self.send_error(status)
            return super().send_head()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.address = f"127.0.0.1:{server.server_port}"
        server.get_error_status = lambda _: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def s3():
    """A mock S3 with the bucket `films`. This process and its children know no other endpoint and no other keys."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_")) or "proxy" in name.lower()]:
            patch.delenv(name)
        for name, value in {
            "ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            "ACCESS_KEY_ID": "dummy",
            "SECRET_ACCESS_KEY": "dummy",
            "DEFAULT_REGION": "us-east-1",
            "EC2_METADATA_DISABLED": "true",
            "CONFIG_FILE": os.devnull,
            "SHARED_CREDENTIALS_FILE": os.devnull,
        }.items():
            patch.setenv(f"AWS_{name}", value)
        patch.setattr(lock, "HEARTBEAT_INTERVAL", 0.5)
        filesystem = fsspec.filesystem("s3", use_listings_cache=False)
        filesystem.makedirs("films", exist_ok=True)
        yield filesystem
        filesystem.clear_instance_cache()
    server.stop()


@pytest.fixture
def threaded_client():
    """The current Client, with one in-process worker of two threads."""
    cluster = LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **LOOPBACK_CLUSTER)
    with cluster, Client(cluster) as client:
        yield client


def pytest_runtest_setup(item):
    if item.get_closest_marker("detect") and importlib.util.find_spec("transformers") is None:
        pytest.skip("needs the detect extra")
