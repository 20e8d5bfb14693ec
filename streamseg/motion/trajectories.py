"""Dense point trajectories from forward and backward flow (Sundaram, Brox and Keutzer, 2010)."""

from typing import NamedTuple

import numpy as np

from streamseg.compute.jit import inline, kernel

GRID_SPACING = 3  # pixels


class TrackedPoints(NamedTuple):
    """The current positions of the trajectories that started in one frame."""

    origins: np.ndarray  # (n,): the label at each trajectory's first position
    positions: np.ndarray  # float32 (n, 2): x and y

    @classmethod
    def seed(cls, labels: np.ndarray) -> TrackedPoints:
        """Start trajectories on a fixed grid. Seeding only the gaps would make a frame depend on all earlier ones."""
        offset = GRID_SPACING // 2
        y, x = np.mgrid[offset : labels.shape[0] : GRID_SPACING, offset : labels.shape[1] : GRID_SPACING]
        return cls(labels[y, x].ravel(), np.column_stack([x.ravel(), y.ravel()]).astype(np.float32))

    def advance(self, forward: np.ndarray, backward: np.ndarray) -> TrackedPoints:
        """Move the points by `forward`. Drop those that leave the image or fail the forward-backward check."""
        return TrackedPoints(*_advance_points(self.origins, self.positions, forward, backward))

    def sample_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return the value of `labels` (height, width) at each point."""
        x, y = np.rint(self.positions).astype(np.intp).T
        return labels[y, x]


@inline
def _sample_flow(flow: np.ndarray, x: float, y: float) -> tuple[float, float]:
    """Return the flow at the nearest pixel. The flow is smooth, so it needs no interpolation."""
    row, column = np.uint32(y + np.float32(0.5)), np.uint32(x + np.float32(0.5))
    return flow[row, column, 0], flow[row, column, 1]


@kernel
def _advance_points(
    origins: np.ndarray, positions: np.ndarray, forward: np.ndarray, backward: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the remaining `origins` and their new `positions`. Both flows are float32 (height, width, 2)."""
    height, width, _ = forward.shape
    new_origins = np.empty_like(origins)
    new_positions = np.empty_like(positions)
    count = 0
    for point in range(len(origins)):
        u, v = _sample_flow(forward, positions[point, 0], positions[point, 1])
        x, y = positions[point, 0] + u, positions[point, 1] + v
        if 0 <= x <= width - 1 and 0 <= y <= height - 1:
            back_u, back_v = _sample_flow(backward, x, y)
            new_origins[count] = origins[point]
            new_positions[count, 0], new_positions[count, 1] = x, y
            squared_error = (u + back_u) ** 2 + (v + back_v) ** 2
            count += squared_error < 0.01 * (u * u + v * v + back_u * back_u + back_v * back_v) + 0.5
    return new_origins[:count], new_positions[:count]
