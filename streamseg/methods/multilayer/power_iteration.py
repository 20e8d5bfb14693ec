"""Streaming power iteration over a graph whose edges connect only equal or adjacent frames, and its stopping rule.

One step reads the previous and the next frame, so s steps buffer about s frames for a video of any length.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from streamseg.methods.multilayer.graph import AffinityRows
from streamseg.partition.pic import apply_power_step


class FrameIterates(NamedTuple):
    """The state of power iteration in one frame."""

    frame_index: int
    rows: AffinityRows
    vectors: tuple[np.ndarray, ...]  # up to three successive (nodes, k) iterates, oldest first


def stream_power_steps(frames: Iterable[FrameIterates], step_count: int) -> Iterator[FrameIterates]:
    """Yield `frames` after `step_count` steps, with exactly the values of an iteration over the whole video.

    If `frames` starts or stops inside the video, the `step_count` frames at that end are omitted.
    """
    for _ in range(step_count):
        frames = _stream_power_step(frames)
    return iter(frames)


def _stream_power_step(frames: Iterable[FrameIterates]) -> Iterator[FrameIterates]:
    for (previous, current), (_, following) in pairwise(pairwise(chain([None], frames, [None]))):
        assert current is not None
        vectors = np.concatenate([frame.vectors[-1] for frame in (previous, current, following) if frame])
        if len(vectors) == current.rows.affinity.shape[1]:
            latest = apply_power_step(current.rows.affinity, vectors, current.rows.column_offset)
            yield current._replace(vectors=(*current.vectors[-2:], latest))


def compute_acceleration_sums(oldest: np.ndarray, previous: np.ndarray, latest: np.ndarray) -> np.ndarray:
    """Return [Σ |δₜ − δₜ₋₁|, Σ |vₜ|] for three successive iterates, where δₜ = |vₜ − vₜ₋₁|.

    Both are sums over nodes, so the results of separate frames can be added.
    """
    acceleration = np.abs(latest - previous) - np.abs(previous - oldest)
    return np.array([np.abs(acceleration).sum(), np.abs(latest).sum()])


def has_converged(sums: np.ndarray, tolerance: float) -> bool:
    """Return whether the acceleration in `sums` is at most `tolerance` times the iterate's L1 norm.

    The iterate is then nearly constant within each cluster, and changes only slowly between clusters.
    """
    acceleration, norm = sums
    return bool(acceleration <= tolerance * norm)
