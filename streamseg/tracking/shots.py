"""Shot cuts, recovered from a result's labels. Frame indices count from the result's frame 0.

No level joins two shots, and the coarsest level joins almost all of one. Two frames that share a coarsest region are
therefore in one shot, and two adjacent frames that share none have a cut between them. Cuts are found by bisection, so
a span without one costs two frames of labels.
"""

from functools import cache

import numpy as np

lazy from streamseg import Result

_PIXEL_STRIDE = 4

# The clusters of the multilayer method may join two shots, but at a level with about `_CLUSTER_COUNT` of them, their
# areas change abruptly at a cut. Finer levels are unstable within a shot.
_CLUSTER_COUNT = 12
MIN_HISTOGRAM_INTERSECTION = 0.3


def find_shot_cuts(result: Result, start: int, stop: int) -> list[int]:
    """List in ascending order each frame `t` with `start < t < stop` that is the first of a shot."""
    start = max(start, 0)
    last = min(stop, result.shape[0]) - 1
    is_clustered = result.manifest.settings["method"] == "multilayer"
    level = -1
    if is_clustered and len(result.region_counts) > 1:  # the regions of level 0 may end in any frame
        level = 1 + int(np.abs(np.subtract(result.region_counts[1:], _CLUSTER_COUNT)).argmin())
    cut = result.cut(level)

    @cache
    def count_regions(index: int) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(cut[index, ::_PIXEL_STRIDE, ::_PIXEL_STRIDE], return_counts=True)

    def is_connected(before: int, after: int) -> bool:
        ids, areas = count_regions(before)
        other_ids, other_areas = count_regions(after)
        _, rows, other_rows = np.intersect1d(ids, other_ids, assume_unique=True, return_indices=True)
        shared_fraction = np.minimum(areas[rows], other_areas[other_rows]).sum() / areas.sum()
        if not is_clustered:
            return shared_fraction > 0
        # Only adjacent frames are comparable, since two shots may have the same view.
        return after == before + 1 and shared_fraction >= MIN_HISTOGRAM_INTERSECTION

    def bisect_span(before: int, after: int) -> list[int]:
        if before >= after or is_connected(before, after):
            return []
        if after == before + 1:
            return [after]
        middle = (before + after) // 2
        return bisect_span(before, middle) + bisect_span(middle, after)

    return bisect_span(start, last)


def is_same_shot(result: Result, frame: int, other_frame: int) -> bool:
    """Test whether no cut lies between `frame` and `other_frame`, given in either order."""
    return not find_shot_cuts(result, min(frame, other_frame), max(frame, other_frame) + 1)


def find_shot_span(result: Result, frame: int, start: int, stop: int) -> range:
    """Return the frames of `range(start, stop)` that are in the same shot as `frame`, which is among them."""
    cuts = find_shot_cuts(result, start, stop)
    first = max((cut for cut in cuts if cut <= frame), default=max(start, 0))
    return range(first, min((cut for cut in cuts if cut > frame), default=min(stop, result.shape[0])))
