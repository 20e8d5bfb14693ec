"""The mask of one selected object over all frames."""

from typing import Any

import numpy as np
lazy import dask.array as da
lazy import pandas as pd

from streamseg.errors import OptionError
from streamseg.result.cut import Cut
lazy from streamseg.result.contact_sheet import format_html
lazy from streamseg.result.drawing import draw_highlight
lazy from streamseg.result.measurements import MeasurementPass
lazy from streamseg.result.region_set import CutRegions, RegionUnion, select_regions
lazy from streamseg.result.result import Result
lazy from streamseg.result.track_tables import compute_track_table
lazy from streamseg.tracking.prompt_file import parse_prompt
lazy from streamseg.tracking.prompt_parsing import parse_ids
lazy from streamseg.tracking.selections import LazyMask, SetOperation, select_object


class Selection:
    """One object's mask through a video, from `Result.select`. Combine selections with `|`, `&` and `-`."""

    # A dataclass would evaluate its annotations, and so import `tracking` with every result.
    def __init__(self, result: Result, lazy_mask: LazyMask) -> None:
        self.result = result
        self.lazy_mask = lazy_mask

    def __repr__(self) -> str:
        return f"<streamseg.Selection in {self.result.store.name}>"

    def __or__(self, other: Selection) -> Selection:
        return self._combine_masks(other, np.logical_or)

    def __and__(self, other: Selection) -> Selection:
        return self._combine_masks(other, np.logical_and)

    def __sub__(self, other: Selection) -> Selection:
        return self._combine_masks(other, np.greater)

    @property
    def ids(self) -> np.ndarray:
        """The regions of level 0 that are mostly selected. For a prompted object, this reads every frame."""
        return np.flatnonzero(self.lazy_mask.region_flags)

    def cut(self) -> Cut:
        """Return the uint8 0/1 mask as a `Cut`, which reads eagerly on indexing, without dask."""
        if isinstance(self.lazy_mask, RegionUnion):
            return self.lazy_mask.cut
        return Cut(self.result.store, 1, np.array([0, 1], np.uint8), None, _MaskArray(self.lazy_mask))

    def mask(self) -> da.Array:
        """Return a lazy boolean array (t, y, x)."""
        return self.cut().to_dask().astype(bool)

    def track(self, *, intensity: Any = None) -> pd.DataFrame:
        """Return a row for every frame: seconds, area, box, centroid, its displacement, and any `intensity`."""
        return compute_track_table(MeasurementPass(self.result, self.cut(), intensity), is_selection=True)

    def _repr_html_(self) -> str:
        return format_html(self.result, self.cut(), draw_highlight, "streamseg selection", {})

    def _combine_masks(self, other: Selection, operation: SetOperation) -> Selection:
        if other.result.store.url != self.result.store.url:
            raise OptionError("only selections from the same result can be combined")
        return Selection(self.result, self.lazy_mask.combine(other.lazy_mask, operation))


class _MaskArray:
    """A `LazyMask` as uint8, with the indexing of a `StoredArray`."""

    def __init__(self, lazy_mask: LazyMask) -> None:
        self.lazy_mask = lazy_mask

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lazy_mask.result.shape

    def __getitem__(self, index: Any) -> np.ndarray:
        output_shape = np.broadcast_to(0, self.shape)[index].shape
        frames, *spatial = index if isinstance(index, tuple) else (index,)
        if frames is ...:
            frames, *spatial = (slice(None),) * (len(self.shape) - len(spatial)) + tuple(spatial)
        indices = np.atleast_1d(np.array(range(self.shape[0])[frames])).tolist()
        is_consecutive = len(indices) > 1 and indices[1] == indices[0] + 1
        spans = [(indices[0], indices[-1] + 1)] if is_consecutive else [(start, start + 1) for start in indices]
        masks = [mask[*spatial] for span in spans for mask in self.lazy_mask.iter_frames(*span)]
        return np.array(masks, np.uint8).reshape(output_shape)


def select_mask(
    result: Result,
    frame: int | None,
    points: Any,
    box: Any,
    mask: Any,
    exclude: Any,
    ids: Any,
    level: int | None,
    n_regions: int | None,
) -> LazyMask:
    """Return the mask that the arguments of `Result.select` describe."""
    prompts = parse_prompt(result, 1, frame, points, box, mask, exclude)
    if box is not None and mask is not None:
        raise OptionError("give `box` or `mask`, not both")
    exclusions = [prompt for prompt in prompts if not prompt.include]
    has_object = len(exclusions) < len(prompts)
    if not has_object and ids is None:
        hint = "" if frame is None else "`frame` only says which frame is marked; "
        raise OptionError(f"{hint}to select something, give `points`, `box`, `mask` or `ids`")
    has_cut = level is not None or n_regions is not None
    if has_object and not has_cut and ids is None:
        return select_object(result, prompts)
    ids_by_level = parse_ids([] if ids is None else ids)
    cut = result.cut(level, n_regions)
    cuts = {key: cut if key is None else result.cut(key) for key in ids_by_level}
    listed = [CutRegions(cuts[key], cuts[key].validate_ids(each)) for key, each in ids_by_level.items()]
    if has_cut:
        return select_regions(result, prompts, cut, listed)
    regions = select_regions(result, exclusions, result.cut(0), listed)
    return select_object(result, prompts).combine(regions, np.logical_or) if has_object else regions
