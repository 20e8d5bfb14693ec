"""Segment a video that is never in memory as a whole, into long.zarr. After an interruption, it resumes.

python examples/long_video.py [FRAME_COUNT]
"""

import sys

import cv2
import dask.array as da
import numpy as np

import streamseg

BACKGROUND = cv2.resize(np.random.default_rng(0).integers(70, 130, (9, 16, 3), np.uint8), (160, 90))


def draw_frames(frame_indices):
    """Draw a ball that oscillates before a fixed camera. The path of a long MP4 would work the same way."""
    frames = np.repeat(BACKGROUND[np.newaxis], len(frame_indices), axis=0)
    for frame, index in zip(frames, frame_indices, strict=True):
        cv2.circle(frame, (round(80 + 55 * np.sin(index / 40)), 45), 12, (230, 60, 40), cv2.FILLED, cv2.LINE_AA)
    return frames


frame_count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
frame_indices = da.arange(frame_count, chunks=100)
video = frame_indices.map_blocks(
    draw_frames, new_axis=(1, 2, 3), chunks=(*frame_indices.chunks, *BACKGROUND.shape), meta=BACKGROUND[np.newaxis][:0]
)

print(streamseg.segment(video, "long.zarr", memory_limit="1GB", dry_run=True))
result = streamseg.segment(video, "long.zarr", memory_limit="1GB", progress=True)

ball_track = result.select(frame=0, points=[(80, 45)]).track()
print(f"The ball was tracked in {(ball_track['area'] > 0).sum()} of {frame_count} frames.")
print("Ids in the last frame, read alone:", np.unique(result.labels()[-1].compute()))
