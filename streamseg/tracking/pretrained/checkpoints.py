"""Locate, download and load Hugging Face checkpoints: safetensors weights only, and no remote code."""

import hashlib
import json
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

lazy import huggingface_hub
lazy import safetensors
lazy import torch
lazy import transformers

from streamseg.errors import InputError

log = logging.getLogger(__name__)

CONFIG_FILE = "config.json"
_WEIGHT_FILES = "model*.safetensors"
_INDEX_FILE = "model.safetensors.index.json"
_MODEL_FILES = [CONFIG_FILE, "preprocessor_config.json", "processor_config.json", _INDEX_FILE, _WEIGHT_FILES]

# Serializes changes to the process-wide verbosity and default dtype, and makes each model load once.
LOAD_LOCK = threading.RLock()


class ModelCheckpoint(NamedTuple):
    """A Hub name with its commit hash, or an absolute directory with the SHA-256 digest of its files."""

    name: str
    revision: str


@contextmanager
def suppress_transformers_logging() -> Iterator[None]:
    """Suppress the load reports and progress bars of transformers, and restore its settings on exit."""
    with LOAD_LOCK:
        verbosity = transformers.logging.get_verbosity()
        has_progress_bar = transformers.logging.is_progress_bar_enabled()
        transformers.logging.set_verbosity_error()
        if has_progress_bar:
            transformers.logging.disable_progress_bar()
        try:
            yield
        finally:
            transformers.logging.set_verbosity(verbosity)
            if has_progress_bar:
                transformers.logging.enable_progress_bar()


def format_cause(error: BaseException) -> str:
    """Return the first line of the message of `error`."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def read_config(name: str) -> dict[str, Any]:
    """Read the configuration of the Hub model or absolute directory `name`, without downloading weights."""
    directory = _fetch_model_directory(name, None, [CONFIG_FILE])
    try:
        return dict(json.loads((directory / CONFIG_FILE).read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"Model {name} has no readable {CONFIG_FILE}: {format_cause(error)}. Use a model saved by transformers."
        ) from error


def resolve_checkpoint(name: str) -> ModelCheckpoint:
    """Download the model `name` unless it is cached or an absolute directory, and pin its revision."""
    directory = _fetch_model_directory(name, None, _MODEL_FILES)
    _check_weight_files(name, directory)
    if not Path(name).is_absolute():
        return ModelCheckpoint(name, directory.name)
    digest = hashlib.sha256()
    for path in sorted(path for pattern in _MODEL_FILES for path in directory.glob(pattern)):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return ModelCheckpoint(name, digest.hexdigest())


def load_checkpoint(
    checkpoint: ModelCheckpoint, architecture: str, device: str, **config_overrides: Any
) -> tuple[Any, Any]:
    """Load a checkpoint's image processor and float32 model.

    Parameters
    ----------
    checkpoint
        From `resolve_checkpoint`, possibly on another machine.
    architecture
        The name of a model class in transformers.
    device
        A torch device.
    **config_overrides
        Values that replace those of the configuration file; a dictionary updates a sub-configuration.
    """
    directory = _fetch_model_directory(checkpoint.name, checkpoint.revision, _MODEL_FILES)
    options: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
    with suppress_transformers_logging():
        try:
            model_class = getattr(transformers, architecture)
            config = model_class.config_class.from_pretrained(directory, local_files_only=True)
            for section, values in config_overrides.items():
                getattr(config, section).update(values)
            # A configuration file can name a pickle as its weights, and a Hub kernel as its attention.
            config.transformers_weights = None
            processor = transformers.AutoImageProcessor.from_pretrained(directory, **options)
            model, loading_info = model_class.from_pretrained(
                directory,
                config=config,
                attn_implementation=None,
                dtype=torch.float32,
                use_safetensors=True,
                output_loading_info=True,
                **options,
            )
        except (OSError, ValueError, RuntimeError, ImportError, safetensors.SafetensorError) as error:
            raise InputError(f"Cannot load model {checkpoint.name}: {format_cause(error)}") from error
    # transformers initializes missing weights randomly.
    if loading_info["missing_keys"]:
        raise InputError(
            f"Model {checkpoint.name} has no weights for {min(loading_info['missing_keys'])}. Save the whole model."
        )
    return processor, model.to(device).eval()


def normalize_model_name(model: str | os.PathLike[str]) -> str:
    """Return the absolute path of `model` if it is local, or a Hub name unchanged."""
    path = Path(model).expanduser()
    return str(path.resolve()) if isinstance(model, os.PathLike) or path.is_dir() else str(model)


def _fetch_model_directory(name: str, revision: str | None, patterns: list[str]) -> Path:
    """Return the directory with a model's files that match `patterns`, using the network only on a cache miss."""
    if Path(name).is_absolute():
        if not Path(name).is_dir():
            raise InputError(f"Model directory {name} does not exist. Check the path, on every worker too.")
        return Path(name)
    options: dict[str, Any] = {"revision": revision, "allow_patterns": patterns}
    required_pattern = patterns[-1]
    try:
        try:
            directory = Path(huggingface_hub.snapshot_download(name, local_files_only=True, **options))
            if any(directory.glob(required_pattern)):
                return directory
        except FileNotFoundError:
            pass
        if required_pattern == _WEIGHT_FILES:
            log.info("Downloading %s from Hugging Face. Later runs find it cached.", name)
        with suppress_transformers_logging():
            # One connection suffices: a checkpoint is typically one large file.
            return Path(huggingface_hub.snapshot_download(name, max_workers=1, **options))
    except (OSError, ValueError, huggingface_hub.errors.HTTPError) as error:
        raise InputError(
            f"Model {name!r} is not a directory, and cannot be downloaded from Hugging Face "
            f"({format_cause(error).rstrip('.')}). Check the name and the network connection."
        ) from error


def _check_weight_files(name: str, directory: Path) -> None:
    """Raise InputError unless all the weights in `directory` are safetensors files."""
    filenames = [path.name for path in directory.glob(_WEIGHT_FILES)]
    if (directory / _INDEX_FILE).exists():
        try:
            filenames = list(json.loads((directory / _INDEX_FILE).read_bytes())["weight_map"].values())
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"Model {name} has a corrupt {_INDEX_FILE}. Save or download it again.") from error
    if not filenames or not all(filename.endswith(".safetensors") for filename in filenames):
        raise InputError(f"Model {name} has no safetensors weights, and other formats can run code. Convert it first.")
