"""The decorators that compile this package's loops with numba."""

import gc
import hashlib
import logging
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import numba
from numba import extending
from numba.core import event

# A lazy import from the top-level package names a type for annotations, and would make a kernel depend on every file.
_IMPORTED_MODULE = re.compile(rb"^ *(?:lazy (?!from streamseg import))?(?:from|import) (streamseg[\w.]*)", re.MULTILINE)
_KERNELS: set[Callable[..., object]] = set()
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}  # no kernel is passed as a C callback

# Kernels call an intrinsic without its first argument, which mypy cannot know.
intrinsic: Callable[..., Any] = extending.intrinsic


def kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function` on first use, cache it on disk, and run it without the GIL.

    `fastmath` is off, because reordered float sums would make the labels depend on the processor.
    """
    # Callees and constants from other files are compiled into a kernel, but numba checks only the kernel's own file
    # for changes. It names cache files after the function, so a digest in the name selects the matching entry.
    function.__qualname__ += f"_{_hash_dependencies(function.__module__)}"
    compile_function = partial(numba.njit, function, nogil=True, **_OPTIONS)
    try:
        compiled = compile_function(cache=True)
    except RuntimeError:  # neither the package directory nor the user's cache directory is writable
        compiled = compile_function()
    _KERNELS.add(compiled)
    return cast(Function, compiled)


def inline(function: Callable[..., Any]) -> Any:
    """Inline `function` into the kernels that call it. It has no reference counting, so it cannot allocate arrays."""
    return extending.register_jitable(_nrt=False, forceinline=True, **_OPTIONS)(function)


@cache
def _hash_dependencies(module_name: str) -> str:
    """Return a digest of the source of a module and of all streamseg modules that it imports, transitively."""
    module_names = [module_name]
    digest = hashlib.sha256()
    for name in module_names:
        source, imported_names = _read_module(name)
        digest.update(source)
        module_names += sorted(imported_names.difference(module_names))
    return digest.hexdigest()[:12]


@cache
def _read_module(name: str) -> tuple[bytes, set[str]]:
    """Return the source of a module, or of all modules of a package, and the streamseg modules that it imports."""
    path = Path(__file__).parents[2].joinpath(*name.split("."))
    source = b"".join(file.read_bytes() for file in sorted([*path.parent.glob(f"{path.name}.py"), *path.rglob("*.py")]))
    return source, {match.decode() for match in _IMPORTED_MODULE.findall(source)}


class _CompilationListener(event.Listener):
    """A numba listener that logs the first kernel compilation. Cache loads emit no event."""

    has_logged = False

    def on_start(self, compilation: event.Event) -> None:
        if not self.has_logged and compilation.data["dispatcher"] in _KERNELS:
            self.has_logged = True
            logging.getLogger(__name__).info("Compiling kernels, for up to a minute. Later runs find them cached.")

    def on_end(self, compilation: event.Event) -> None:
        pass


class _GarbageCollectionPause(event.Listener):
    """A numba listener that pauses garbage collection while a kernel compiles, where it takes a tenth of the time."""

    _paused_by: object = None  # the outermost kernel; numba compiles in one thread at a time

    def on_start(self, compilation: event.Event) -> None:
        if gc.isenabled() and compilation.data["dispatcher"] in _KERNELS:
            self._paused_by = compilation.data["dispatcher"]
            gc.disable()

    def on_end(self, compilation: event.Event) -> None:
        if compilation.data["dispatcher"] is self._paused_by:
            self._paused_by = None
            gc.enable()


event.register("numba:compile", _CompilationListener())
event.register("numba:compile", _GarbageCollectionPause())
