"""The lookup of the segmentation from which objects were tracked."""

from contextlib import suppress
from pathlib import PurePath

from streamseg.errors import StorageError, StoreError
from streamseg.locations import join_location
from streamseg.result.frame_window import ResultWindow
from streamseg.result.objects import Objects
from streamseg.result.opening import open_result
from streamseg.result.result import Result
from streamseg.store.result_store import SEGMENTATION
from streamseg.video.parts import has_leading_parts


def open_segmentation(source: Result | Objects) -> Result | None:
    """Return `source` if it is a result, and otherwise a segmentation of its frames, if one can be found.

    It is looked for inside the store, at its recorded location, and beside the store, in case both have moved.
    Frames that were appended to it later are left out.
    """
    if isinstance(source, Result):
        return source
    location = source.store.directory.location
    candidates = [join_location(location, SEGMENTATION)]
    if recorded := source.store.read_state().get("segmentation"):
        candidates += [recorded, location.removesuffix(PurePath(location).name) + PurePath(recorded).name]
    for candidate in candidates:
        with suppress(StorageError, StoreError):
            result = open_result(candidate)
            if isinstance(result, Result) and _begins_with_frames(result, source):
                if result.shape == source.shape:
                    return result
                return ResultWindow(result.store, slice(source.shape[0]), source.first_frame)
    return None


def _begins_with_frames(result: Result, objects: Objects) -> bool:
    actual, expected = ((each.shape[1:], each.first_frame, each.origin) for each in (result, objects))
    return actual == expected and has_leading_parts(result.store.read_parts(), objects.store.read_parts())
