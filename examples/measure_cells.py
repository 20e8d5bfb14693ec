"""Generate a calibrated time-lapse of nuclei, segment it, and write a row for each nucleus to nuclei/cells.csv.

python examples/measure_cells.py
"""

from pathlib import Path

import numpy as np
import tifffile
from scipy.ndimage import gaussian_filter

import streamseg

PIXEL_SIZE = 0.5  # µm
FRAME_COUNT = 16
SIDE = 192


def generate_stack(path):
    """Write an OME-TIFF (t, z, c, y, x) with a nuclear stain in channel 0 and a reporter in channel 3.

    Return each nucleus's area in µm², and its reporter's intensity.
    """
    rng = np.random.default_rng(0)
    centers = np.mgrid[32:SIDE:64, 32:SIDE:64].reshape(2, -1).T + rng.uniform(-8, 8, (9, 2))
    velocities = rng.uniform(-0.4, 0.4, (9, 2))
    radii = rng.uniform(10, 15, 9)
    reporter = rng.uniform(300, 3000, 9)
    y, x = np.mgrid[:SIDE, :SIDE]
    stack = np.full((FRAME_COUNT, 3, 4, SIDE, SIDE), 100.0)
    for frame, planes in enumerate(stack):
        for (center_y, center_x), radius, intensity in zip(centers + frame * velocities, radii, reporter, strict=True):
            is_inside = np.hypot(y - center_y, x - center_x) < radius
            planes[1, 0, is_inside] = 1500
            planes[1, 3, is_inside] = intensity
    stack = rng.poisson(gaussian_filter(stack, 0.5, axes=(3, 4))).astype(np.uint16)
    metadata = {"axes": "TZCYX", "PhysicalSizeX": PIXEL_SIZE, "PhysicalSizeY": PIXEL_SIZE}
    metadata |= {"TimeIncrement": 5, "TimeIncrementUnit": "min"}
    tifffile.imwrite(path, stack, photometric="minisblack", metadata=metadata)
    return np.pi * (radii * PIXEL_SIZE) ** 2, reporter


Path("nuclei").mkdir(exist_ok=True)
areas, reporter = generate_stack("nuclei/cells.ome.tif")

result = streamseg.segment("nuclei/cells.ome.tif", "nuclei/cells.zarr", channels=0, z=1, overwrite=True)
table = result.regions(intensity="nuclei/cells.ome.tif")
nuclei = table[table["intensity_mean_0"] > 800]  # the background has rows too
nuclei.to_csv("nuclei/cells.csv", index=False)

columns = ["id", "frame_count", "mean_area_um2", "intensity_mean_3"]
print(nuclei.sort_values("mean_area_um2")[columns].round(1).to_string(index=False))
print("True areas:", np.sort(areas).round(1))
print("True reporter intensities:", reporter[np.argsort(areas)].round())
