"""The interface between the pipeline and a segmentation method."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Protocol

import numpy as np

from streamseg.chunking import Halo, Size
from streamseg.pipeline.resource_estimates import ResourceEstimate
from streamseg.settings import Settings
from streamseg.store import HierarchyInfo, Store
lazy from streamseg.pipeline.tasks import Job, Run


class Method(Protocol):
    """The protocol of a segmentation method. Instances are pickled with each task, so they must be small."""

    @property
    def smoothed_levels(self) -> tuple[int, int] | None:
        """The two levels for label smoothing, which requires superpixel colors, or None to disable it."""

    @property
    def compute_clusters(self) -> Callable[[Store], np.ndarray] | None:
        """A function from a finished store to its cluster lookup table, or None if other arrays depend on it."""

    def find_regions(self, run: Run) -> HierarchyInfo:
        """Write each volume's superpixels to scratch, and the levels and the edge table to the store."""

    def load_finest_ids(self, job: Job) -> np.ndarray:
        """Return the 1-based finest id of each superpixel in the volume of `job`, in frame order."""


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    """What planning needs to know of a run's tasks."""

    halo: Halo  # of the analysis
    resources: ResourceEstimate
    tiled_halo: Halo | None = None  # if frames with cells need fewer; decoders retain them, and they are large

    def get_halo(self, size: Size) -> Halo:
        """Return the halo of the analysis at the working `size`."""
        return self.tiled_halo if self.tiled_halo and self.resources.uses_cells(size) else self.halo


@dataclass(frozen=True)
class MethodSpec(TaskSpec):
    """A method's planning metadata. It avoids importing the class, which loads numba and doubles memory use."""

    class_path: str  # "module:Class", which has a classmethod `from_settings`

    def create_method(self, settings: Settings) -> Method:
        return resolve_name(self.class_path).from_settings(settings)

    def check_settings(self, settings: Settings) -> None:
        """Validate `settings.model` and `settings.partition`, if either is set, by instantiating the method."""
        if settings.model or settings.partition:
            self.create_method(settings)
