"""The names and metadata of a stored result, which docs/format.md describes. Field names are stored keys."""

from dataclasses import dataclass
from typing import Any

FORMAT_VERSION = 2  # format 1 has no shards
METADATA_FILE = "zarr.json"
# The names of the label images. The second is a copy of the default level for viewers, which streamseg never reads.
FINEST_LABELS = "finest"
DEFAULT_LABELS = "default"
LABELS_PATH = f"labels/{FINEST_LABELS}/0"
LABEL_SHARD_FRAMES = 128

# Rows with equal ids are combined by the minimum, the maximum or the sum of a column. Frames and pixels count from the
# labels' origin. Flow is summed over `flow_pixels` pixels of the working size.
REGION_MIN_FIELDS = ("first_frame", "left", "top")
REGION_MAX_FIELDS = ("last_frame", "right", "bottom")
REGION_SUM_FIELDS = ("voxels", "red", "green", "blue", "flow_x", "flow_y", "flow_pixels")
REGION_FIELDS = ("id", *REGION_MIN_FIELDS, *REGION_MAX_FIELDS, *REGION_SUM_FIELDS)
FLOW_UNIT = 64  # steps in a pixel
EDGE_FIELDS = ("a", "b", "contact", "difference")  # difference = contact × (1 − weight) × 4096
# A store of objects has a row for each object in each frame. The sums are of its pixels' coordinates.
TRACK_FIELDS = ("frame", "id", "name_index", "area", "x", "y", "width", "height", "sum_x", "sum_y")
NO_NAME = -1


@dataclass(frozen=True)
class HierarchyInfo:
    """The metadata of a hierarchy's levels."""

    region_counts: list[int]  # finest first
    default_level: int
    nested: bool = True
    has_tree: bool = False  # whether a cut with any number of regions exists
    n_clusters: int | None = None

    @property
    def label_names(self) -> tuple[str, ...]:
        """The stored label images, starting with the one that a viewer shows."""
        return (DEFAULT_LABELS, FINEST_LABELS) if self.default_level else (FINEST_LABELS,)


@dataclass(frozen=True)
class Manifest:
    """The description of a finished result."""

    outline: HierarchyInfo
    shape: list[int]  # frames, height, width
    working_size: list[int]  # height, width
    first_frame: int  # the source's number of the first labeled frame
    origin: list[int]  # the source's x and y of the top left labeled pixel
    source: dict[str, Any]
    settings: dict[str, Any]
    written_by: str

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Manifest:
        return cls(**{**fields, "outline": HierarchyInfo(**fields["outline"])})
