"""Segment a video, print its regions, and render them into the directory first_run.

python examples/first_run.py [VIDEO]
"""

import sys

import streamseg
from streamseg.showcase.clip import demo_frames

video = sys.argv[1] if len(sys.argv) > 1 else list(demo_frames())
result = streamseg.segment(video, progress=True)

print("Regions at each level, finest first:", result.region_counts)
print("Ids in the first frame:", sorted({*result.labels()[0].compute().ravel().tolist()}))
print(result.regions().nlargest(5, "voxels").round(1).to_string(index=False))

streamseg.render(result, "first_run/overlay.mp4", overwrite=True)
streamseg.render(result, "first_run/sheet.png", show_ids=True, overwrite=True)
