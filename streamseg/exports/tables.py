"""The tabular export formats: per-frame measurements, and the region graph."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from streamseg.errors import OptionError
from streamseg.exports.export_source import ExportSource
from streamseg.result.measurements import MeasurementPass
from streamseg.result.region_tables import summarize_regions
from streamseg.result.track_tables import iter_track_tables
from streamseg.store.directory import Directory

_PIXEL_COLUMNS = [f"{name}_{axis}" for name in ("centroid", "motion", "velocity") for axis in "xy"]
# Intensities and physical units may have any scale, so they are not rounded.
_DECIMALS = {"seconds": 6, **dict.fromkeys((*_PIXEL_COLUMNS, "red", "green", "blue"), 3)}


def write_csv(source: ExportSource, path: Path, intensity: Any = None) -> None:
    """Write a row for each region or object in each frame."""
    measurement = _make_measurement(source, intensity)
    if source.objects is None:
        _write_tables(iter_track_tables(measurement, source.is_mask), path)
        return
    frames = source.frame_numbers
    tables = (table[table["frame"].between(frames[0], frames[-1])] for table in source.objects.iter_tracks())
    _write_tables(_select_objects(source, tables if intensity is None else measurement.add_intensity(tables)), path)


def write_summary(source: ExportSource, path: Path, intensity: Any = None) -> None:
    """Write a row for each region or object."""
    if source.selection:
        raise OptionError("a summary lists all regions of a cut; for a selection, use `format='csv'`")
    measurement = _make_measurement(source, intensity)
    if source.objects is None:
        _write_tables([summarize_regions(measurement)], path)
    else:
        table = source.objects.table()
        _write_tables(_select_objects(source, [table if intensity is None else measurement.add_totals(table)]), path)


def _make_measurement(source: ExportSource, intensity: Any) -> MeasurementPass:
    cut = source.objects.cut() if source.objects else source.cut
    return MeasurementPass(source.result, cut, intensity, source.workers, source.reporter, source.span)


def _select_objects(source: ExportSource, tables: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    is_selected = source.cut.read_lookup(0, source.result.region_counts[0] + 1) > 0
    return (table[is_selected[table["id"]]] for table in tables)


def _write_tables(tables: Iterable[pd.DataFrame], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for index, table in enumerate(tables):
            # A spreadsheet would take a name with one of these prefixes for a formula.
            table = table.replace({"name": r"^([=+\-@\t\r])"}, {"name": r"'\1"}, regex=True)
            table.round(_DECIMALS).to_csv(file, header=index == 0, index=False, lineterminator="\n")


def write_graph(source: ExportSource, output: Path | Directory) -> None:
    """Write the regions and edges. For a selection, write only the regions that it contains, by default at level 0."""
    cut_options = source.cut_options
    if source.selection and set(cut_options.values()) == {None}:
        cut_options = {"level": 0}
    result = source.get_hierarchy("the graph format")
    graph = result.graph(**cut_options)
    regions = graph.regions
    edges = graph.edges
    if source.selection:
        outside = np.unique(result.lookup(**cut_options)[~source.selection.lazy_mask.region_flags])
        regions = regions[~regions["id"].isin(outside)]
        edges = edges[~(edges["a"].isin(outside) | edges["b"].isin(outside))]
    if isinstance(output, Directory):
        output.write("regions.csv", regions.to_csv(index=False).encode())
        output.write("edges.csv", edges.to_csv(index=False).encode())
        return
    columns = {f"region_{name}": regions[name].to_numpy() for name in regions}
    columns |= {f"edge_{name}": edges[name].to_numpy() for name in edges}
    with output.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **columns)
