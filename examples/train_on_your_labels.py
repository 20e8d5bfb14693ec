"""Train a model on labeled clips, here synthetic ones of drifting cells, and compare it with the shipped model.

    python examples/train_on_your_labels.py

It writes into the directory cells. Arrange your own clips as in cells/train.
"""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import streamseg

HEIGHT = 120
WIDTH = 160
FRAME_COUNT = 24
CELL_COUNT = 7


def write_clip(directory, seed):
    """Write frames and labels. Each cell has a dark nucleus, which has the cell's label."""
    rng = np.random.default_rng(seed)
    positions = rng.uniform(15, (WIDTH - 15, HEIGHT - 15), (CELL_COUNT, 2))
    velocities = rng.normal(0, 0.5, (CELL_COUNT, 2))
    intensities = rng.integers(120, 220, CELL_COUNT).tolist()
    for name in ("frames", "labels"):
        (directory / name).mkdir(parents=True, exist_ok=True)
    for frame_index in range(FRAME_COUNT):
        image = np.full((HEIGHT, WIDTH), 70, np.uint8)
        labels = np.zeros((HEIGHT, WIDTH), np.uint8)
        for cell, center in enumerate(np.rint(positions + frame_index * velocities).astype(int).tolist()):
            cv2.circle(image, center, 14, intensities[cell], cv2.FILLED)
            cv2.circle(image, center, 6, 20, cv2.FILLED)
            cv2.circle(labels, center, 14, cell + 1, cv2.FILLED)
        noisy = (image + rng.normal(0, 6, image.shape)).clip(0, 255).astype(np.uint8)
        Image.fromarray(noisy).save(directory / "frames" / f"{frame_index:05}.png")
        Image.fromarray(labels).save(directory / "labels" / f"{frame_index:05}.png")


for seed in range(4):
    write_clip(Path(f"cells/train/clip{seed}"), seed)
write_clip(Path("cells/test"), seed=4)

streamseg.train("cells/train", "cells/model.npz", overwrite=True, progress=True)

for name, model in (("shipped", None), ("trained", "cells/model.npz")):
    result = streamseg.segment("cells/test/frames", model=model)
    summary = streamseg.evaluate(result, "cells/test/labels").summary
    print(f"The {name} model: boundary F {summary['bpr_ods']:.2f}, volume F {summary['vpr_ods']:.2f}")
