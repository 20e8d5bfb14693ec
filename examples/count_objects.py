"""Count the cars on a generated road, by direction, and write their tables to the directory traffic.

python examples/count_objects.py
"""

import cv2
import numpy as np

import streamseg

WIDTH = 320
HEIGHT = 120
CAR_LENGTH = 40
SPEED = 6  # pixels a frame
# For each car: the frame in which it enters, its direction, and its color.
CARS = [(0, 1, (200, 40, 40)), (10, -1, (240, 220, 60)), (25, 1, (40, 80, 200)), (50, 1, (235, 235, 235))]


def generate_frames():
    """Yield the view of a fixed camera, with a lane for each direction."""
    noise = np.random.default_rng(0).normal(100, 20, (HEIGHT, WIDTH, 1))
    road = cv2.GaussianBlur(noise.repeat(3, axis=2), None, 1).astype(np.uint8)
    for index in range(120):
        frame = road.copy()
        for first_frame, direction, color in CARS:
            distance = SPEED * (index - first_frame)
            left = distance - CAR_LENGTH if direction > 0 else WIDTH - distance
            top = 50 + 25 * direction
            cv2.rectangle(frame, (left, top), (left + CAR_LENGTH, top + 20), color, cv2.FILLED)
        yield frame


cars = streamseg.track(list(generate_frames()), detector="motion")  # or the path of a video
print(cars.table().round(1).to_string(index=False))

x = cars.tracks().groupby("id")["centroid_x"].agg(["first", "last"])
line = WIDTH / 2
print("Left to right:", ((x["first"] < line) & (x["last"] >= line)).sum())
print("Right to left:", ((x["first"] >= line) & (x["last"] < line)).sum())

streamseg.export(cars, "traffic/cars.csv", "summary", overwrite=True)
streamseg.export(cars, "traffic/tracks.txt", "mot", overwrite=True)
streamseg.render(cars, "traffic/check.png", show_ids=True, overwrite=True)
