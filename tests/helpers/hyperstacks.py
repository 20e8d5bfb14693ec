"""A (t, z, c, y, x) array in each calibrated format, with frames 5 minutes apart and pixels 0.5 µm by 0.65 µm."""

import numpy as np
import tifffile
import xarray
import zarr

FORMATS = ("ome.tif", "imagej.tif", "ome.zarr", "xarray.zarr", "xarray")
PIXEL_HEIGHT = 0.5
PIXEL_WIDTH = 0.65


def make_xarray(stack):
    frame_count, _, _, height, width = stack.shape
    coordinates = {
        "time": ("time", 5 * np.arange(frame_count), {"units": "min"}),
        "y": ("y", PIXEL_HEIGHT * np.arange(height), {"units": "µm"}),
        "x": ("x", np.linspace(0, PIXEL_WIDTH * (width - 1), width), {"units": "µm"}),
    }
    return xarray.DataArray(stack, coordinates, ("time", "z", "channel", "y", "x"), name="stack")


def save_hyperstack(name, stack, directory):
    """Return the path of `stack` in the format `name`, or for "xarray" the array itself."""
    path = directory / f"stack.{name}"
    match name:
        case "ome.tif":
            metadata = {"PhysicalSizeY": PIXEL_HEIGHT, "PhysicalSizeX": PIXEL_WIDTH}
            metadata |= {"axes": "TZCYX", "TimeIncrement": 5, "TimeIncrementUnit": "min"}
            tifffile.imwrite(path, stack, photometric="minisblack", metadata=metadata)
        case "imagej.tif":
            metadata = {"axes": "TZCYX", "unit": "micron", "finterval": 5, "tunit": "min"}
            tifffile.imwrite(
                path, stack, imagej=True, resolution=(1 / PIXEL_WIDTH, 1 / PIXEL_HEIGHT), metadata=metadata
            )
        case "ome.zarr":
            axes = [{"name": "t", "type": "time", "unit": "minute"}, {"name": "c", "type": "channel"}]
            axes += [{"name": axis, "type": "space", "unit": "micrometer"} for axis in "zyx"]
            transforms = [{"type": "scale", "scale": [5, 1, 2, PIXEL_HEIGHT, PIXEL_WIDTH]}]
            multiscale = {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": transforms}]}
            group = zarr.create_group(path, attributes={"ome": {"version": "0.5", "multiscales": [multiscale]}})
            chunks = (4, 3, 2, *stack.shape[3:])
            group.create_array("0", data=stack.swapaxes(1, 2), chunks=chunks, dimension_names=list("tczyx"))
        case "xarray.zarr":
            make_xarray(stack).to_zarr(path, consolidated=False)
        case "xarray":
            return make_xarray(stack)
    return path
