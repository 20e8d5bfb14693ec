"""The kernel cache, the compilation message, and the modules that a run loads."""

import gc
import os
import shutil
import subprocess
import sys

import numba
import numpy as np
import pytest
from numba.core import event

from streamseg.compute import jit
from streamseg.video import write_video

# A package in which a kernel calls a kernel from a second module, which uses a constant from a third.
MODULES = {
    "__init__": "",
    "unrelated": "VALUE = 1",
    "constants": "OFFSET = 1",
    "callee": """
from streamseg.compute.jit import kernel
from streamseg.constants import OFFSET

@kernel
def add_offset(value):
    return value + OFFSET
""",
    "caller": """
from streamseg.callee import add_offset
from streamseg.compute.jit import kernel

@kernel
def compute_result(value):
    return 2 * add_offset(value)
""",
}
CALL_KERNEL = """
import logging, streamseg.unrelated
from streamseg.caller import compute_result
logging.basicConfig(level="INFO")
print(compute_result(10))
"""
LIST_LOADED_MODULES = """
import sys, numba, streamseg
streamseg.segment(sys.argv[1])
modules = [module for name, module in sys.modules.items() if name.startswith("streamseg.")]
kernels = {value for module in modules for value in vars(module).values() if numba.extending.is_jitted(value)}
print(*{kernel.__module__ for kernel in kernels if kernel.signatures})
print(*sys.modules)
"""


@pytest.fixture
def package(tmp_path):
    directory = tmp_path / "streamseg"
    (directory / "compute").mkdir(parents=True)
    shutil.copy(jit.__file__, directory / "compute")
    for name, source in MODULES.items():
        (directory / f"{name}.py").write_text(source)
    return directory


def call_kernel(package):
    """Call the kernel in a new process. Return its result and the number of compilation messages."""
    home = str(package.parent / "home")
    environment = os.environ | {"HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": ""}
    command = [sys.executable, "-B", "-c", CALL_KERNEL]
    process = subprocess.run(command, cwd=package.parent, env=environment, capture_output=True, text=True, check=True)
    return int(process.stdout), process.stderr.count("Compiling")


def replace_in_file(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.slow
def test_kernel_recompiles_only_after_change_in_imported_module(package):
    assert call_kernel(package) == (22, 1)
    replace_in_file(package / "unrelated.py", "1", "2")
    assert call_kernel(package) == (22, 0)
    replace_in_file(package / "constants.py", "1", "2")
    assert call_kernel(package) == (24, 1)
    replace_in_file(package / "callee.py", "+", "-")
    assert call_kernel(package) == (16, 1)


@pytest.mark.slow
@pytest.mark.parametrize("has_home", [True, False])
def test_read_only_install_uses_user_cache_if_available(package, has_home):
    # A file at a directory's path blocks root too, which permissions would not.
    (package / "__pycache__").touch()
    if not has_home:
        (package.parent / "home").touch()
    assert [call_kernel(package) for _ in range(2)] == [(22, 1), (22, 0 if has_home else 1)]


def test_foreign_function_without_module_compiles_silently(caplog):
    dispatcher = numba.njit(lambda value: value + 1)
    dispatcher.__module__ = None
    listener = jit._CompilationListener()
    with caplog.at_level("INFO", logger=jit.__name__), event.install_listener("numba:compile", listener):
        assert dispatcher(1) == 2
    assert not caplog.records


@pytest.mark.parametrize("is_enabled", [True, False])
def test_garbage_collection_is_paused_only_during_compilation(monkeypatch, is_enabled):
    dispatcher = numba.njit(lambda value: value + 1)
    monkeypatch.setattr(jit, "_KERNELS", {dispatcher})
    (gc.enable if is_enabled else gc.disable)()
    try:
        with event.trigger_event("numba:compile", data={"dispatcher": dispatcher}):
            assert not gc.isenabled()
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


@pytest.mark.slow
def test_default_method_loads_only_its_own_kernels(tmp_path):
    write_video(tmp_path / "video.mp4", np.random.default_rng(0).integers(0, 256, (3, 48, 64, 3), np.uint8))
    command = [sys.executable, "-c", LIST_LOADED_MODULES, tmp_path / "video.mp4"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    kernel_modules, imported_modules = (set(line.split()) for line in process.stdout.splitlines())
    other_modules = {"partition", "multilayer", "learnt", "mean_shift", "contour_map", "trajectories", "flow_filters"}
    assert "streamseg.agglomeration.greedy_merge" in kernel_modules
    assert not [name for name in kernel_modules if set(name.split(".")) & other_modules]
    assert not imported_modules & {"dask.array", "distributed", "pandas", "sklearn", "streamseg.tracking"}
