"""Mark three fish in the first of 15 images, and write their masks in all images to the directory aquarium.

python examples/pre_annotate.py
"""

from itertools import islice
from pathlib import Path

from PIL import Image

import streamseg
from streamseg.showcase.clip import demo_frames

image_directory = Path("aquarium/frames")
image_directory.mkdir(parents=True, exist_ok=True)
for number, frame in enumerate(islice(demo_frames(), 15), 1):
    Image.fromarray(frame).save(image_directory / f"dive_{number:03}.jpg", quality=95)

prompts = [
    {"name": "pink fish", "frame": 0, "box": [35, 50, 190, 130]},
    {"name": "yellow fish", "frame": 0, "box": [610, 30, 160, 140]},
    {"name": "orange fish", "frame": 0, "box": [5, 255, 250, 160]},
]
objects = streamseg.track(image_directory, prompts=prompts)
print(objects.table().round(1).to_string(index=False))

streamseg.export(objects, "aquarium/annotations.xml", overwrite=True)  # to upload to a CVAT task of the frames
streamseg.export(objects, "aquarium/instances.json", overwrite=True)  # COCO
streamseg.export(objects, "aquarium/yolo", "yolo", overwrite=True)
streamseg.export(objects, "aquarium/masks", overwrite=True)  # dive_001.png and so on
streamseg.render(objects, "aquarium/check.png", show_ids=True, overwrite=True)
