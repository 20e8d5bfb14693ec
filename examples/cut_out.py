"""Select the demo's orange fish in one frame, and write its cut-out, its masks and its track to the directory fish.

python examples/cut_out.py
"""

from itertools import islice

import streamseg
from streamseg.showcase.clip import demo_frames

result = streamseg.segment(list(islice(demo_frames(), 30)))  # or the path of a video, whose sound a cut-out keeps
fish = result.select(frame=0, box=(5, 255, 250, 160))  # or points=[(x, y)], or mask=

print(fish.track()[["frame", "seconds", "area", "centroid_x", "centroid_y"]].iloc[::6].round(1).to_string(index=False))

shot = streamseg.info(result)["shots"][0]
streamseg.export(fish, "fish/cutout.webm", frames=shot, feather=2, grow=-1, overwrite=True)  # .mov for an editor
streamseg.export(fish, "fish/masks", "png", overwrite=True)
streamseg.export(fish, "fish/track.csv", overwrite=True)
