"""Parsing of OME-TIFF and OME-Zarr metadata."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from streamseg.video.calibration import AxisCalibration, calibrate_space
from streamseg.video.timing import convert_time_coordinate, get_unit_seconds


@dataclass(frozen=True)
class Multiscale:
    """The full-resolution image of an OME-Zarr group."""

    path: str
    dimension_names: list[str]
    transforms: list[tuple[float, Any, float]]  # the scale, unit and offset of each axis


def parse_multiscale(attributes: Mapping[str, Any]) -> Multiscale | None:
    """Parse the group attributes of OME-Zarr 0.1 to 0.6, or return None if they describe no image."""
    multiscales = attributes.get("ome", attributes).get("multiscales")
    if not multiscales:
        return None
    multiscale = multiscales[0]
    dataset = multiscale["datasets"][0]
    transforms = list(dataset.get("coordinateTransformations") or [])
    shared_transforms = multiscale.get("coordinateTransformations") or []
    if "coordinateSystems" in multiscale:
        systems = {system["name"]: system["axes"] for system in multiscale["coordinateSystems"]}
        name = _get_system_name(transforms[0].get("output")) if transforms else None
        axes = output_axes = systems.get(name) or next(iter(systems.values()))
        # From 0.6, the multiscale's transforms are alternatives, each into a coordinate system with its own units.
        for transform in shared_transforms:
            target_axes = systems.get(_get_system_name(transform.get("output")), [])
            is_same_layout = [axis.get("type") for axis in target_axes] == [axis.get("type") for axis in axes]
            if _get_system_name(transform.get("input")) == name and is_same_layout:
                transforms.append(transform)
                output_axes = target_axes
                break
    else:
        axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in multiscale.get("axes", "tczyx")]
        output_axes = axes
        transforms += shared_transforms

    names = [{"time": "t", "channel": "c"}.get(axis.get("type", ""), axis["name"]) for axis in axes]
    composed = [_compose_transforms(transforms, index) for index in range(len(names))]
    axis_transforms = [
        (scale, axis.get("unit"), offset) for (scale, offset), axis in zip(composed, output_axes, strict=True)
    ]
    return Multiscale(dataset["path"], names, axis_transforms)


def _get_system_name(reference: Any) -> str | None:
    return reference.get("name") if isinstance(reference, dict) else reference


def _compose_transforms(transforms: list[dict[str, Any]], index: int) -> tuple[float, float]:
    """Return the scale and the offset that a chain of transforms applies to the axis at `index`."""
    scale = 1.0
    offset = 0.0
    for transform in transforms:
        if "scale" in transform:
            factor, shift = transform["scale"][index], 0.0
        elif "translation" in transform:
            factor, shift = 1.0, transform["translation"][index]
        elif "affine" in transform:
            factor, shift = transform["affine"][index][index], transform["affine"][index][-1]
        else:
            factor, shift = _compose_transforms(transform.get("transformations", []), index)
        scale *= factor
        offset = offset * factor + shift
    return scale, offset


def find_pixels(root: Element, file_name: str, holds_xml: bool) -> list[Element]:
    """Return the Pixels element of each OME-XML image that has planes in this file, which may have been renamed."""
    names = {file_name, None} if holds_xml else {file_name}
    images = root.findall("{*}Image/{*}Pixels")
    own_uuid = root.get("UUID") if holds_xml else None
    matches = [pixels for pixels in images if any(name in names for name, _ in _iterate_tiff_data(pixels, own_uuid))]
    return images if len(images) == 1 else matches


def _iterate_tiff_data(pixels: Element, own_uuid: str | None) -> Iterator[tuple[str | None, Element]]:
    """Yield each TiffData element with the name of its file, or None for the file that holds the XML."""
    for element in pixels.iterfind("{*}TiffData"):
        uuid = element.find("{*}UUID")
        if uuid is None or (uuid.text or "").strip() == own_uuid:
            yield None, element
        else:
            yield uuid.get("FileName"), element


def list_planes(root: Element, pixels: Element) -> tuple[str, tuple[int, ...], list[tuple[str | None, int, int, int]]]:
    """Return the axes and shape of an image's planes, such as "TZC", and the runs of pages that store them.

    A run is (file name, first page, first plane, plane count). The name is None for the file that holds the XML, and
    the count is 0 if the run covers all pages of its file.
    """
    axes = pixels.attrib["DimensionOrder"][:1:-1]
    channel = pixels.find("{*}Channel")
    sample_count = 1 if channel is None else int(channel.get("SamplesPerPixel", 1))
    shape = tuple(max(1, int(pixels.attrib[f"Size{axis}"]) // (sample_count if axis == "C" else 1)) for axis in axes)
    runs = []
    for name, element in _iterate_tiff_data(pixels, root.get("UUID")):
        first_plane = np.ravel_multi_index([int(element.get(f"First{axis}", 0)) for axis in axes], shape)
        plane_count = element.get("PlaneCount") or element.get("NumPlanes") or "IFD" in element.attrib
        runs.append((name, int(element.get("IFD", 0)), int(first_plane), int(plane_count)))
    return axes, shape, runs


def parse_pixel_size(pixels: Element) -> tuple[AxisCalibration, AxisCalibration]:
    """Return the calibration of y and x."""
    y, x = (
        calibrate_space(float(pixels.get(f"PhysicalSize{axis}", 0)), pixels.get(f"PhysicalSize{axis}Unit", "µm"))
        for axis in "YX"
    )
    return y, x


def get_plane_times(pixels: Element) -> tuple[np.ndarray | None, str]:
    """Return each time point's offset from the first in seconds, and the unit in which it is stored.

    The planes' own times take precedence over the time increment.
    """
    unit = "s"
    times: dict[int, float] = {}
    for plane in pixels.iterfind("{*}Plane[@DeltaT]"):
        unit = plane.get("DeltaTUnit", "s")
        seconds = float(plane.attrib["DeltaT"]) * get_unit_seconds(unit)
        time_index = int(plane.get("TheT", 0))
        times[time_index] = min(seconds, times.get(time_index, seconds))
    time_count = int(pixels.attrib["SizeT"])
    if len(times) == time_count:
        timestamps = convert_time_coordinate(np.array([times[index] for index in sorted(times)]), "s")
        if timestamps is not None:
            return timestamps, unit
    increment = float(pixels.get("TimeIncrement", 0))
    unit = pixels.get("TimeIncrementUnit", "s")
    return convert_time_coordinate(np.arange(time_count) * increment, unit), unit
