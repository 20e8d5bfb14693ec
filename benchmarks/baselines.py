"""I/O baselines: decode what an operation reads and encode what it writes, with the same codecs.

Each function does its untimed setup, and returns the function to time.
"""

import json
import zlib
from collections import deque
from itertools import chain, islice
from pathlib import Path

import av
import imagecodecs
import numpy as np
import pandas as pd
import tifffile
from av.video.reformatter import VideoReformatter
from numcodecs import Zstd
from PIL import Image

from streamseg.store.schema import LABEL_SHARD_FRAMES
from streamseg.video import write_video

ZSTD = Zstd(level=1)
CHECKSUM_BYTES = 4


def decode_video(path, frame_count=None):
    """Decode to RGB, on one thread, with one converter for all frames."""

    def run():
        with av.open(str(path)) as container:
            container.streams.video[0].thread_count = 1
            converter = VideoReformatter()
            for number, frame in enumerate(container.decode(video=0), 1):
                converter.reformat(frame, format="rgb24", threads=1).to_ndarray()
                if number == frame_count:
                    break

    return run


def read_chunks(path):
    """Return the zstd frames in a file of a result: one, or one for each chunk of a shard of labels."""
    content = path.read_bytes()
    if path.parent.parts[-2:] != ("finest", "0"):
        return [content[:-CHECKSUM_BYTES]]
    index = np.frombuffer(content[-16 * LABEL_SHARD_FRAMES - CHECKSUM_BYTES : -CHECKSUM_BYTES], "<i8").reshape(-1, 2)
    return [content[offset : offset + length - CHECKSUM_BYTES] for offset, length in index.tolist() if offset >= 0]


def decode_chunks(store, *patterns):
    paths = [path for pattern in patterns for path in Path(store).glob(pattern)]
    assert paths
    return lambda: deque((ZSTD.decode(chunk) for path in paths for chunk in read_chunks(path)), maxlen=0)


def decode_labels(store, lookup, frame_count=None):
    """Decode and relabel with zstd and numpy alone, into a reused buffer: no zarr, no checksum and no page faults."""
    paths = sorted(Path(store).glob("labels/finest/0/c.*"))
    finest = np.frombuffer(ZSTD.decode(read_chunks(paths[0])[0]), np.uint32).copy()
    blocks = np.array_split(finest, 1 + len(finest) // 2**17)

    def run():
        for chunk in islice(chain.from_iterable(map(read_chunks, paths)), frame_count):
            ZSTD.decode(chunk, out=finest)
            for block in blocks:
                lookup.take(block)

    return run


def decode_pngs(directory):
    return lambda: deque((np.asarray(Image.open(path)) for path in directory.glob("*.png")), maxlen=0)


def encode_chunks(frames, directory):
    def run():
        for index, frame in enumerate(frames):
            (directory / f"{index}.zst").write_bytes(ZSTD.encode(frame))

    return run


def encode_pngs(exported_path, directory):
    images = [Image.open(path).copy() for path in exported_path.iterdir()]

    def run():
        for index, image in enumerate(images):
            image.save(directory / f"{index}.png", compress_type=zlib.Z_RLE)

    return run


def encode_tiff(exported_path, directory):
    pages = tifffile.imread(exported_path)
    return lambda: (directory / "pages").write_bytes(
        b"".join(imagecodecs.deflate_encode(page, level=1) for page in pages)
    )


def encode_coco(exported_path, labels, directory):
    """Write the JSON, and find each frame's vertical run boundaries. Encoding the runs as strings is not timed."""
    document = json.loads(exported_path.read_text())

    def run():
        for frame in labels:
            np.flatnonzero(frame[1:] != frame[:-1])
        (directory / "coco.json").write_text(json.dumps(document))

    return run


def encode_tables(paths, directory):
    tables = [pd.read_csv(path) for path in paths]
    return lambda: [table.to_csv(directory / "table.csv", index=False) for table in tables]


def encode_video(frames, path):
    return lambda: write_video(path, frames)
