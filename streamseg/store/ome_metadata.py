"""The OME-Zarr 0.5 metadata of a result or of an exported cut."""

from collections.abc import Sequence
from typing import Any

from streamseg.store.arrays import create_group
from streamseg.store.directory import Directory
from streamseg.store.schema import Manifest

_OME_VERSION = "0.5"


def get_label_path(name: str) -> str:
    """Return the path of the array of the label image `name`."""
    return f"labels/{name}/0"


def write_ome_groups(
    directory: Directory, names: Sequence[str], manifest: Manifest, first_frame: int, **root_attributes: Any
) -> None:
    """Write the groups of the label images `names`. There is no copy of the video, so the first is also the image.

    The coordinates are the source's, so that a viewer aligns the two. Without a calibration, they are its frame and
    pixel indices. `first_frame` is the source's number of the arrays' first frame.
    """
    calibration = manifest.source.get("calibration") or {}
    axes = []
    scales = []
    translations = []
    for letter, start in zip("tyx", (first_frame, *manifest.origin[::-1]), strict=True):
        axis = calibration.get(letter, {"scale": 1.0, "offset": 0.0, "unit": None})
        unit = {"unit": axis["unit"]} if axis["unit"] else {}
        axes.append({"name": letter, "type": "time" if letter == "t" else "space", **unit})
        scales.append(axis["scale"])
        translations.append(axis["offset"] + axis["scale"] * start)
    transforms = [{"type": "scale", "scale": scales}, {"type": "translation", "translation": translations}]

    def make_image(name: str, path: str) -> dict[str, Any]:
        datasets = [{"path": path, "coordinateTransformations": transforms}]
        return {"version": _OME_VERSION, "multiscales": [{"name": name, "axes": axes, "datasets": datasets}]}

    create_group(directory, ome=make_image(names[0], get_label_path(names[0])), **root_attributes)
    create_group(directory / "labels", ome={"version": _OME_VERSION, "labels": list(names)})
    for name in names:
        label_image = make_image(name, "0") | {"image-label": {"source": {"image": "../../"}}}
        create_group(directory / f"labels/{name}", ome=label_image)
