"""Measure label flicker and count small components, at the default level. No ground truth is needed.

usage: flicker.py VIDEO...

docs/benchmarks.md defines the measures. This script needs scikit-image, from the `test` extra.
"""

import sys
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from skimage.measure import label

import streamseg

CHANGE_THRESHOLD = 10  # a pixel is static if no channel changes by this much within a radius of two pixels
MAX_COMPONENT_FRACTION = 1e-4  # of the frame's area


def find_static_pixels(previous_image, image):
    return cv2.dilate(cv2.absdiff(previous_image, image).max(axis=2), np.ones((5, 5))) < CHANGE_THRESHOLD


def count_small_components(labels):
    areas = np.bincount(label(labels).ravel())[1:]
    return np.count_nonzero(areas <= MAX_COMPONENT_FRACTION * labels.size)


def measure_video(path):
    result = streamseg.segment(path)
    cut = result.cut()
    frames = ((image, cut[index]) for index, image in enumerate(result.video().read()))
    rows = []
    for (previous_image, previous_labels), (image, labels) in pairwise(frames):
        is_static = find_static_pixels(previous_image, image)
        is_flickering = is_static & (previous_labels != labels)
        rows.append((is_flickering.sum(), is_static.sum(), count_small_components(labels)))
    flickering_count, static_count, component_count = np.mean(rows, axis=0)
    return {"flicker, %": 100 * flickering_count / static_count, "small components per frame": component_count}


def main(paths):
    print(pd.DataFrame({Path(path).stem: measure_video(path) for path in paths}).T.round(2).to_string())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if len(sys.argv) > 1 else __doc__)
