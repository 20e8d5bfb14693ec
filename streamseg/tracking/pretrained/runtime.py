"""The process-wide state of pretrained models: the optional packages, torch's thread count, and loaded weights."""

import functools
import importlib.util
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

lazy import torch

from streamseg.errors import OptionError
from streamseg.tracking.pretrained.checkpoints import LOAD_LOCK, ModelCheckpoint, load_checkpoint

MASK_MODEL = "facebook/sam2.1-hiera-tiny"
MASK_INPUT_SIZE = 512
_EXTRA_PACKAGES = ("torch", "torchvision", "transformers", "timm")


class _ThreadLimiter:
    """A limit of one torch thread, since the thread count changes the order of floating-point sums."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._active_count = 0
        self._original_thread_count = 1

    @contextmanager
    def use_one_thread(self) -> Iterator[None]:
        # The setting is thread-local, but a new thread inherits the last value set in any thread.
        # So only a call that overlaps no other can read the value to restore.
        with self._lock:
            thread_count = torch.get_num_threads()
            if self._active_count == 0:
                self._original_thread_count = thread_count
            self._active_count += 1
            torch.set_num_threads(1)
        try:
            yield
        finally:
            with self._lock:
                self._active_count -= 1
                torch.set_num_threads(self._original_thread_count)


THREAD_LIMITER = _ThreadLimiter()


def find_missing_package() -> str | None:
    """Return the first package of the `detect` extra that is not installed. Nothing is imported."""
    return next((package for package in _EXTRA_PACKAGES if importlib.util.find_spec(package) is None), None)


def check_extra_installed(feature: str) -> None:
    """Raise an `OptionError` that names `feature` unless the `detect` extra is installed."""
    if package := find_missing_package():
        raise OptionError(f'{feature} needs {package}. Run pip install ".[detect]" in a clone.')


def get_model(checkpoint: ModelCheckpoint, architecture: str, device: str) -> tuple[Any, Any]:
    """Return the process's cached image processor and model for `checkpoint` on `device`."""
    with LOAD_LOCK:
        return _load_model(checkpoint, architecture, device)


@functools.lru_cache(maxsize=4)
def _load_model(checkpoint: ModelCheckpoint, architecture: str, device: str) -> tuple[Any, Any]:
    if checkpoint.name != MASK_MODEL:
        return load_checkpoint(checkpoint, architecture, device)
    feature_sizes = [[MASK_INPUT_SIZE // stride] * 2 for stride in (4, 8, 16)]
    return load_checkpoint(
        checkpoint,
        architecture,
        device,
        prompt_encoder_config={"image_size": MASK_INPUT_SIZE},
        vision_config={"backbone_feature_sizes": feature_sizes},
    )
