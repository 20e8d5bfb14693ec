"""The regions of one cut and their edges, as pandas tables."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csr_array

from streamseg.graph.contraction import contract_edges
from streamseg.graph.region_graph import SCORE_UNIT
from streamseg.result.cut import Cut
from streamseg.result.labeled_video import LabeledVideo
from streamseg.result.lookups import iter_id_slices
from streamseg.result.measurements import MeasurementPass
from streamseg.result.physical_coordinates import add_physical_columns
from streamseg.store.schema import FLOW_UNIT, REGION_FIELDS, REGION_MAX_FIELDS, REGION_MIN_FIELDS, REGION_SUM_FIELDS

_REDUCTIONS = {REGION_MIN_FIELDS: np.minimum, REGION_MAX_FIELDS: np.maximum, REGION_SUM_FIELDS: np.add}


@dataclass(frozen=True)
class Graph:
    """The table of `Result.regions`, and an `edges` table of ids a < b, their contact, and a weight in [0, 1]."""

    regions: pd.DataFrame
    edges: pd.DataFrame

    def to_scipy(self, values: str = "weight") -> csr_array:
        """Return the symmetric matrix of one column of `edges`. Region i is row i − 1."""
        endpoints = (self.edges["a"] - 1, self.edges["b"] - 1)
        upper = coo_array((self.edges[values], endpoints), shape=(len(self.regions),) * 2)
        return (upper + upper.T).tocsr()


def summarize_regions(measurement: MeasurementPass) -> pd.DataFrame:
    """Return a row for each region. The labels are read only for an intensity image or a pixel size."""
    result = measurement.result
    table = _build_region_table(result, measurement.cut)
    if measurement.intensity is not None or result.calibration.has_pixel_size:
        table = measurement.add_totals(table)
    return add_physical_columns(result, table)


def _build_region_table(result: LabeledVideo, cut: Cut) -> pd.DataFrame:
    """Aggregate the stored rows to one for each id of `cut`, in the source's frames and pixels."""
    manifest = result.manifest
    totals = _aggregate_rows(cut)
    parents = np.zeros(cut.n_regions + 1, np.int64)
    if cut.parent_level is not None:
        parent_cut = Cut.from_hierarchy(result.store, manifest.outline, cut.parent_level, None)
        for ids in iter_id_slices(result.region_counts[0] + 1):
            parents[cut.read_lookup(ids.start, ids.stop)] = parent_cut.read_lookup(ids.start, ids.stop)
    flow_scale_y, flow_scale_x = np.divide(manifest.shape[1:], manifest.working_size) / FLOW_UNIT
    flow_pixels = np.where(totals["flow_pixels"] > 0, totals["flow_pixels"], np.nan)
    columns = {
        "id": np.arange(1, cut.n_regions + 1),
        "parent": parents[1:],
        "first_frame": totals["first_frame"] + manifest.first_frame,
        "last_frame": totals["last_frame"] + manifest.first_frame,
        "voxels": totals["voxels"],
        "x": totals["left"] + manifest.origin[0],
        "y": totals["top"] + manifest.origin[1],
        "width": totals["right"] - totals["left"] + 1,
        "height": totals["bottom"] - totals["top"] + 1,
        **{channel: totals[channel] / totals["voxels"] for channel in ("red", "green", "blue")},
        "motion_x": totals["flow_x"] / flow_pixels * flow_scale_x,
        "motion_y": totals["flow_y"] / flow_pixels * flow_scale_y,
    }
    return pd.DataFrame(columns)


def _aggregate_rows(cut: Cut) -> dict[str, np.ndarray]:
    """Return each stored column, reduced to an entry for each id of `cut`."""
    totals = {name: np.zeros(cut.n_regions, np.int64) for name in REGION_FIELDS}
    for name in REGION_MIN_FIELDS:
        totals[name][:] = np.iinfo(np.int64).max
    for rows in cut.store.read_table("regions"):
        columns = dict(zip(REGION_FIELDS, rows.T, strict=True))
        indices = cut.relabel(columns["id"]).astype(np.intp) - 1
        for names, reduction in _REDUCTIONS.items():
            for name in names:
                reduction.at(totals[name], indices, columns[name])
    return totals


def build_edge_table(cut: Cut) -> pd.DataFrame:
    """Contract the stored edges to those between the ids of `cut`."""
    edges = contract_edges(cut.store.read_table("edges"), cut.relabel)
    a, b, contact, difference = edges[edges[:, 0] != edges[:, 1]].T
    return pd.DataFrame({"a": a, "b": b, "contact": contact, "weight": 1 - difference / contact / SCORE_UNIT})
