"""Comparison of a request with the finished result or the checkpoint in its output.

A dry run needs no later stage, so this module imports neither numba nor scipy.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

import xxhash

from streamseg import __version__
from streamseg.chunking import Volume
from streamseg.compute.cluster import Cluster, get_versions
from streamseg.errors import StoreError
from streamseg.locations import STAGING_DIRECTORY, is_inside
from streamseg.pipeline.method import TaskSpec
from streamseg.pipeline.plan import (
    Plan,
    TaskLayout,
    check_disk,
    check_limits,
    estimate_layout_memory,
    format_bytes,
    make_plan,
)
from streamseg.settings import Settings
from streamseg.store import Store
from streamseg.store.directory import Directory
from streamseg.store.result_store import SEGMENTATION
from streamseg.store.transaction import CHECKPOINT_FILE, has_pending_commit, list_content
from streamseg.video import Video
from streamseg.video.fingerprint import Fingerprint

_VIDEO_SUFFIX = re.compile(r"\.(mp4|m4v|mov|mkv|webm|avi|gif)$", re.IGNORECASE)
_INPUT_OPTIONS = ("frames", "crop", "scale")  # their values in a recipe also depend on the input's shape


@dataclass
class Checkpoint:
    """The persisted state that is required to resume an interrupted run."""

    run: str
    recipe: dict[str, Any]
    input: dict[str, Any]  # from `Fingerprint.to_json`
    volumes: list[list[int]]
    tile_size: list[int] | None
    versions: dict[str, str]
    outline: dict[str, Any] | None = None  # set once the regions are found
    is_corrupt: bool = False
    is_appending: bool = False

    @classmethod
    def load(cls, store: Store) -> Checkpoint | None:
        """Return the checkpoint of the unfinished run in `store`, if there is a readable one."""
        with suppress(StoreError, TypeError):
            return cls(**(store.directory / STAGING_DIRECTORY).read_json(CHECKPOINT_FILE))
        return None

    def save(self, staging: Directory) -> None:
        staging.write_json(CHECKPOINT_FILE, asdict(self))

    @property
    def layout(self) -> TaskLayout:
        tile_size = (self.tile_size[0], self.tile_size[1]) if self.tile_size else None
        return TaskLayout([Volume(*bounds) for bounds in self.volumes], tile_size)


@dataclass(frozen=True)
class Request[Spec: TaskSpec]:
    """A request to segment one video into one store. Its methods have no side effects on the store."""

    video: Video
    store: Store
    settings: Settings
    spec: Spec
    cluster: Cluster | None
    recipe: dict[str, Any]  # everything besides the input's content that determines the labels
    fingerprint: Fingerprint
    is_repeatable: bool = True  # whether the recipe and the input determine the result
    base: Store | None = None  # the result to extend; `video` then begins with its last frame

    @classmethod
    def create(cls, video: Video, store: Store, settings: Settings, spec: Spec, cluster: Cluster | None) -> Self:
        """Validate the arguments and return a `Request`. Invalid arguments raise the same errors as in a run."""
        check_limits(video, settings)
        fingerprint = Fingerprint(video, settings.workers, cluster)
        request = cls(video, store, settings, spec, cluster, _make_recipe(video, settings), fingerprint)
        request.check_output()
        return request

    def check_output(self) -> None:
        check_result_output(self.store, self.video.locations)
        if self.base:
            self.base.check_not_replaced()

    def is_finished(self) -> bool:
        """Return whether `store` contains this result. Without `overwrite`, a different result raises `StoreError`."""
        state = self.store.read_state()
        if (
            self.base
            or not state
            or not self._check_stored_state(state, "a result" if state.get("finished") else "an unfinished run")
        ):
            return False
        if not (self.is_repeatable or self.settings.overwrite):
            raise StoreError(f"{self.store.name} holds a result; pass `overwrite=True` to replace it")
        return True

    def differs_only_in_cluster_count(self) -> bool:
        """Return whether the result in `store` differs from this request only in `n_clusters`."""
        state = self.store.read_state()
        recipe = state.get("recipe", {})
        if self.base or recipe.get("n_clusters") == self.settings.n_clusters:
            return False
        return not self._describe_difference({**state, "recipe": {**recipe, "n_clusters": self.settings.n_clusters}})

    def make_plan(self) -> tuple[Plan, Checkpoint | None]:
        """Return a plan that fits in memory and on the disk, and the checkpoint that it resumes from, if any."""
        checkpoint = None if self.settings.overwrite and not self.is_repeatable else Checkpoint.load(self.store)
        if checkpoint and not self._check_stored_state(vars(checkpoint), "an unfinished run"):
            checkpoint = None
        plan = make_plan(self.video, self.settings, self.spec, self.cluster, checkpoint.layout if checkpoint else None)
        if checkpoint and (obstacle := self._describe_resume_obstacle(checkpoint, plan)):
            if not self.settings.overwrite:
                raise StoreError(f"{self.store.name} {obstacle}; pass `overwrite=True` to start again")
            checkpoint = None
        check_disk(plan, self.store.directory / STAGING_DIRECTORY)
        return plan, checkpoint

    def make_checkpoint(self, run_id: str, plan: Plan) -> Checkpoint:
        volumes = [[volume.start, volume.stop] for volume in plan.volumes]
        tile_size = list(plan.tile_size) if plan.tile_size else None
        record = self.fingerprint.to_json()
        return Checkpoint(
            run_id, dict(self.recipe), record, volumes, tile_size, get_versions(), is_appending=bool(self.base)
        )

    def _check_stored_state(self, state: dict[str, Any], description: str) -> bool:
        difference = self._describe_difference(state)
        if difference and not self.settings.overwrite:
            raise StoreError(f"{self.store.name} holds {description} {difference}; pass `overwrite=True` to replace it")
        return not difference

    def _describe_difference(self, state: dict[str, Any]) -> str | None:
        if difference := describe_recipe_difference(state.get("recipe", {}), self.recipe):
            return difference
        return None if self.fingerprint.matches(state["input"]) else "of another input"

    def _describe_resume_obstacle(self, checkpoint: Checkpoint, plan: Plan) -> str | None:
        if checkpoint.is_appending != bool(self.base):
            return f"holds an unfinished run {'with' if checkpoint.is_appending else 'without'} `append=True`"
        if checkpoint.versions != get_versions():
            return "was begun with other versions of streamseg, OpenCV or PyAV"
        if plan.layout != checkpoint.layout:
            memory = estimate_layout_memory(self.video, self.settings, self.spec, checkpoint.layout)
            return f"was begun with more memory: its tasks need about {format_bytes(memory)} each"
        return "holds intermediate results that are corrupt" if checkpoint.is_corrupt else None


def describe_recipe_difference(stored: dict[str, Any], recipe: dict[str, Any]) -> str | None:
    """Return how the `stored` recipe differs from `recipe`, as the end of a sentence, or None if it does not."""
    if stored.get("version") != recipe["version"]:
        return "made by another version of streamseg"
    if ("method" in stored) != ("method" in recipe):
        return "made by another command"
    for name, value in recipe.items():
        if stored.get(name, value) != value:  # a checkpoint omits an option that may still change
            return f"{'of another input, or ' if name in _INPUT_OPTIONS else ''}made with another `{name}`"
    return None


def check_result_output(store: Store, inputs: Iterable[str]) -> None:
    """Raise `StoreError` if `store` contains one of `inputs`, or unrelated files and no result."""
    for location in inputs:
        if is_inside(location, store.directory.location):
            raise StoreError(f"{store.name} would be written over the input {location}; choose another output")
    if store.directory.is_file():
        raise StoreError(f"{store.name} is a file, not a directory")
    if store.read_state() or has_pending_commit(store.directory):
        return
    if _VIDEO_SUFFIX.search(store.name):
        raise StoreError(f"{store.name} is a video's name, and a result is a directory, such as out.zarr")
    if foreign_files := list_content(store.directory) - {SEGMENTATION}:
        raise StoreError(
            f"{store.name} holds other files, such as {min(foreign_files)}; choose a new or empty directory"
        )


def _make_recipe(video: Video, settings: Settings) -> dict[str, Any]:
    description = video.describe()
    model = Path(settings.model) if settings.model else files("streamseg") / "models" / f"{settings.method}.npz"
    return {
        "version": __version__,
        **settings.get_label_options(),
        "model": xxhash.xxh3_128_hexdigest(model.read_bytes()) if model.is_file() else None,
        "scale": list(settings.get_working_size(video.height, video.width)),
        "frames": description["frames"],
        "crop": description["crop"],
        "channels": description["channels"],
        "z": description["z"],
        "calibration": description["calibration"],
        "intensity_range": description["intensity"],
    }
