"""The result type of `segment`."""

from typing import Any

import numpy as np
lazy import dask.array as da  # each of these takes longer to import than a short clip does to segment
lazy import pandas as pd
lazy import xarray

from streamseg.result.cut import Cut
from streamseg.result.labeled_video import LabeledVideo
from streamseg.result.selection import Selection, select_mask
from streamseg.store import Store
from streamseg.video import Video
lazy from streamseg.result.contact_sheet import format_result_html
lazy from streamseg.result.measurements import MeasurementPass
lazy from streamseg.result.physical_coordinates import convert_to_xarray
lazy from streamseg.result.region_tables import Graph, build_edge_table, summarize_regions
lazy from streamseg.result.track_tables import compute_track_table


class Result(LabeledVideo):
    """Nested levels of regions, from `streamseg.segment` or `streamseg.open`.

    Wherever a method takes `level` or `n_regions`, pass at most one. Level 0 is the finest. `n_regions` is the cut
    of the hierarchy with that many regions in the whole video.
    The default is the clusters if the run had `n_clusters`, and otherwise the default level.

    Attributes
    ----------
    region_counts : list of int
        The number of regions at each level, finest first.
    default_level : int
    """

    def __init__(self, store: Store, video: Video | None = None) -> None:
        super().__init__(store, video)
        self._level_cuts: dict[int, Cut] = {}  # each keeps its arrays open

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_level_cuts": {}}

    def __repr__(self) -> str:
        frame_count, height, width = self.shape
        size = f"{frame_count} frames of {width}x{height}"
        return f"<streamseg.Result {self.store.name}: {size}, {len(self.region_counts)} levels>"

    def _repr_html_(self) -> str:
        return format_result_html(self)

    def labels(self, level: int | None = None, n_regions: int | None = None) -> da.Array:
        """Return a lazy uint32 array (t, y, x) at the video's size. Ids run from 1, in order of first appearance."""
        return self.cut(level, n_regions).to_dask()

    def cut(self, level: int | None = None, n_regions: int | None = None) -> Cut:
        """Return the labels of `level` or `n_regions` as a `Cut`, which reads eagerly on indexing, without dask."""
        cut = Cut.from_hierarchy(self.store, self.manifest.outline, level, n_regions)
        return cut if level is None else self._level_cuts.setdefault(level, cut)

    def lookup(self, level: int | None = None, n_regions: int | None = None) -> np.ndarray:
        """Return the id in this cut of each finest region, as uint32 (n + 1,). Entry 0 is 0."""
        return self.cut(level, n_regions).read_lookup(0, self.region_counts[0] + 1).copy()

    def to_xarray(self, level: int | None = None, n_regions: int | None = None) -> xarray.DataArray:
        """Return `labels` with the source's coordinates and units. It needs xarray."""
        return convert_to_xarray(self, self.cut(level, n_regions))

    def regions(self, level: int | None = None, n_regions: int | None = None, *, intensity: Any = None) -> pd.DataFrame:
        """Return a row for each region: id, parent, first and last frame, voxels, box, mean color and mean motion.

        With `intensity`, an array or a path that is aligned with the labels or with the source, add the mean, standard
        deviation, minimum and maximum of each channel. With that or with a pixel size, all labels are read.
        """
        return summarize_regions(MeasurementPass(self, self.cut(level, n_regions), intensity))

    def tracks(self, level: int | None = None, n_regions: int | None = None, *, intensity: Any = None) -> pd.DataFrame:
        """Return a row for each region in each frame: seconds, area, box, centroid, motion, and any `intensity`."""
        return compute_track_table(MeasurementPass(self, self.cut(level, n_regions), intensity), is_selection=False)

    def graph(self, level: int | None = None, n_regions: int | None = None) -> Graph:
        """Return the regions with their properties, and the edges between them with their contact and weight."""
        return Graph(self.regions(level, n_regions), build_edge_table(self.cut(level, n_regions)))

    def select(
        self,
        frame: int | None = None,
        points: Any = None,
        *,
        box: Any = None,
        mask: Any = None,
        exclude: Any = None,
        ids: Any = None,
        level: int | None = None,
        n_regions: int | None = None,
    ) -> Selection:
        """Select one object through the video, from a prompt on one frame. Frames and pixels are the source's.

        Parameters
        ----------
        frame : int, optional
            The frame of the prompt; by default the first.
        points, exclude : sequence of (x, y), optional
            Points on the object, and points that are not part of it.
        box : (x, y, width, height), optional
        mask : (y, x) array or path, optional
        ids : sequence of int or of (level, id), optional
            Regions to select as they are.
        level, n_regions : int, optional
            Take whole regions of this cut, and of no other.

        Examples
        --------
        >>> bird = result.select(frame=0, points=[(640, 360)])
        >>> bird.mask()[100].compute()
        """
        return Selection(self, select_mask(self, frame, points, box, mask, exclude, ids, level, n_regions))
