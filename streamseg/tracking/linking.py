"""Decide which masks on successive key frames are the same object.

Each track is scored against the masks near its predicted position, by position, size, shape, color, class and shared
regions. A sparse optimal assignment then takes the links with the greatest total score.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from streamseg.tracking.mask_features import MASK_DTYPE, KeyFrameFeatures, compute_region_affinity

# An unmatched track is deleted once it exceeds both limits.
MAX_MISSED_KEY_FRAMES = 5
MAX_MISSED_FRAMES = 100

MAX_DENSE_PAIR_COUNT = 1024  # with more pairs than this, only nearest neighbors are scored
MIN_MOTION_MODEL_LINKS = 8  # the number of links from which a key frame's own motion statistics are estimated

_NEIGHBOR_COUNT = 8
_BORDER_MARGIN = 2
_STATIONARY_WEIGHT = 0.4  # interpolates from the distance to the predicted position to that to the last, if smaller

# Terms of the expected error in position. It has a constant part, a diffusive one, and one from errors in velocity.
_CENTROID_ERROR = 0.2  # in object sizes
_DIFFUSION = 0.15  # in object sizes per square root of a frame
_RELATIVE_SPEED_ERROR = 0.3
_SPEED_ERROR = 0.004  # in frame diagonals a frame
_INITIAL_SPEED_ERROR = 0.016  # likewise, for a track with one mask
_MAX_SPEED_ERROR_FRAMES = 8

# Terms of a link's score, in units of log-odds.
_LINK_BIAS = 7.0
_AFFINITY_WEIGHT = 14.0
_POSITION_WEIGHT = 1.0
_LINEAR_POSITION_WEIGHT = 0.4
_COLOR_WEIGHT = 12.0
_SHAPE_WEIGHT = 1.0
_CLASS_PENALTY = 3.0
_MISS_PENALTY = 1.6
_EXIT_PENALTY = 7.0

TRACK_DTYPE = np.dtype(
    [
        ("id", np.int64),
        ("mask", MASK_DTYPE),  # the last one, but its histogram is a running mean
        ("frame_index", np.int64),
        ("velocity", np.float64, 2),  # pixels a frame
        ("link_count", np.int64),
        ("miss_count", np.int64),  # key frames since the last mask
    ]
)


class _MotionModel(NamedTuple):
    """Corrections to the default model, common to all tracks on one key frame."""

    drift: np.ndarray  # (2,) pixels
    velocity_gain: float = 1.0  # 1 for ballistic motion, 0 for a random walk
    position_scale: float = 1.0
    area_scale: float = 1.0


def link_masks(key_frames: Iterable[KeyFrameFeatures], tracker: Tracker) -> Iterator[np.ndarray]:
    """Assign each mask an object id, from 1 in order of first appearance.

    Parameters
    ----------
    key_frames
        In ascending order of frame.
    tracker
        The tracks before the first key frame. It is updated.

    Yields
    ------
    (n + 1,) uint32
        For each key frame, the lookup from its labels to distinct object ids. Only label 0 and labels without pixels
        map to 0.
    """
    for key_frame in key_frames:
        is_present = key_frame.masks["area"] > 0
        masks = key_frame.masks[is_present]
        tracker.advance_to(key_frame)
        lookup = np.zeros(len(is_present) + 1, np.uint32)
        lookup[1:][is_present] = tracker.update_tracks(masks, tracker.match_masks(masks))
        yield lookup


class Tracker:
    """The active tracks. For each key frame, call `advance_to`, `match_masks` and `update_tracks`."""

    def __init__(self, frame_shape: tuple[int, ...]) -> None:
        self.tracks = np.zeros(0, TRACK_DTYPE)
        self._frame_size = np.array(frame_shape[::-1], np.float64)
        self._frame_index = 0
        self._track_count = 0

    def export_state(self, origin: int) -> dict[str, np.ndarray]:
        """Return the arrays for `import_state`, with frame indices that count from the frame `origin`."""
        tracks = self.tracks.copy()
        tracks["frame_index"] -= origin
        return {"tracks": tracks, "counters": np.array([self._frame_index - origin, self._track_count])}

    def import_state(self, state: Mapping[str, np.ndarray]) -> None:
        self.tracks = state["tracks"].astype(TRACK_DTYPE)
        self._frame_index, self._track_count = state["counters"].tolist()

    def advance_to(self, key_frame: KeyFrameFeatures) -> None:
        """Set the current frame to that of `key_frame`, and delete the tracks that cannot continue in it."""
        is_recent = self._frame_index - self.tracks["frame_index"] <= MAX_MISSED_FRAMES
        is_live = is_recent | (self.tracks["miss_count"] <= MAX_MISSED_KEY_FRAMES)
        self.tracks = self.tracks[is_live & (not key_frame.follows_cut)]
        self._frame_index = int(key_frame.frame_index)

    def predict_centroids(self, velocity_gain: float = 1.0) -> np.ndarray:
        """Extrapolate each track to the current frame at `velocity_gain` times its velocity, as (tracks, 2)."""
        intervals = self._frame_index - self.tracks["frame_index"]
        return self.tracks["mask"]["centroid"] + velocity_gain * self.tracks["velocity"] * intervals[:, None]

    def match_masks(self, masks: np.ndarray) -> np.ndarray:
        """Return for each of `masks` the row of `tracks` that it continues, or -1."""
        if not len(masks) or not len(self.tracks):
            return np.full(len(masks), -1)
        rows, columns = self._find_candidates(masks)
        appearance_scores = self._score_appearance(masks, rows, columns)

        def solve_assignment(model: _MotionModel) -> np.ndarray:
            scores = appearance_scores + self._score_geometry(masks, rows, columns, model)
            return _maximize_total_score(rows, columns, scores, len(self.tracks), len(masks))

        matches = solve_assignment(_MotionModel(np.zeros(2)))
        if np.count_nonzero(matches >= 0) >= MIN_MOTION_MODEL_LINKS:
            matches = solve_assignment(self._fit_motion_model(masks[matches >= 0], matches[matches >= 0]))
        return matches

    def update_tracks(self, masks: np.ndarray, matches: np.ndarray) -> np.ndarray:
        """Update the tracks in `matches`, and create one for each other mask. Return the track ids of `masks`."""
        is_matched = matches >= 0
        previous = self.tracks[matches[is_matched]]
        current = np.zeros(len(masks), TRACK_DTYPE)
        current["mask"] = masks
        current["frame_index"] = self._frame_index
        current["id"] = self._track_count + np.cumsum(~is_matched)
        current["id"][is_matched] = previous["id"]
        current["link_count"][is_matched] = previous["link_count"] + 1

        intervals = (self._frame_index - previous["frame_index"])[:, None]
        velocities = (masks["centroid"][is_matched] - previous["mask"]["centroid"]) / intervals
        # A short interval gives a noisy measurement, so it has less weight.
        gains = np.maximum(intervals / (intervals + 2), 1 / (previous["link_count"][:, None] + 1))
        current["velocity"][is_matched] = gains * velocities + (1 - gains) * previous["velocity"]
        gains = np.minimum(gains, 0.6)
        histograms = current["mask"]["histogram"]
        histograms[is_matched] = gains * histograms[is_matched] + (1 - gains) * previous["mask"]["histogram"]

        self._track_count += int(np.count_nonzero(~is_matched))
        self.tracks["miss_count"] += 1
        self.tracks[matches[is_matched]] = current[is_matched]
        if not is_matched.all():
            self.tracks = np.concatenate([self.tracks, current[~is_matched]])
        return current["id"]

    def _find_candidates(self, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pairs to score, as rows of `tracks` and indices of `masks`."""
        pair_count = len(self.tracks) * len(masks)
        if pair_count <= MAX_DENSE_PAIR_COUNT:
            return np.divmod(np.arange(pair_count), len(masks))
        centroids = self.predict_centroids()
        nearest_masks = _find_neighbors(masks["centroid"], centroids)
        nearest_tracks = _find_neighbors(centroids, masks["centroid"])
        by_track = np.arange(len(centroids))[:, None] * len(masks) + nearest_masks
        by_mask = nearest_tracks * len(masks) + np.arange(len(masks))[:, None]
        return np.divmod(np.union1d(by_track, by_mask), len(masks))

    def _score_appearance(self, masks: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Score each pair of `tracks[rows]` and `masks[columns]` by shared regions, color, class and miss count."""
        before = self.tracks["mask"]
        coefficients = np.sqrt(before["histogram"][rows] * masks["histogram"][columns]).sum(axis=1)
        color_distances = np.sqrt(np.maximum(1 - coefficients, 0))  # Hellinger
        return (
            _LINK_BIAS
            + _AFFINITY_WEIGHT * compute_region_affinity(before.copy(), masks, rows, columns)
            - _COLOR_WEIGHT * color_distances
            - _CLASS_PENALTY * (before["class_index"][rows] != masks["class_index"][columns])
            - _MISS_PENALTY * np.minimum(np.log2(1 + self.tracks["miss_count"][rows]), 2)
        )

    def _score_geometry(
        self, masks: np.ndarray, rows: np.ndarray, columns: np.ndarray, model: _MotionModel
    ) -> np.ndarray:
        """Score position, area and shape under `model`. The distributions are heavy-tailed, to tolerate occlusion."""
        before = self.tracks["mask"]
        predicted = self.predict_centroids(model.velocity_gain) + model.drift
        distances = np.linalg.norm(masks["centroid"][columns] - predicted[rows], axis=1)
        static_distances = np.linalg.norm(masks["centroid"][columns] - before["centroid"][rows] - model.drift, axis=1)
        distances -= _STATIONARY_WEIGHT * np.maximum(distances - static_distances, 0)
        position_errors = distances / (model.position_scale * self._compute_tolerances(rows, masks["area"][columns]))
        is_truncated = self._find_border_normals(before).any(axis=1)[rows]
        is_truncated |= self._find_border_normals(masks).any(axis=1)[columns]
        area_tolerances = np.where(is_truncated, 2.0, 0.6 * model.area_scale)
        area_errors = np.log(masks["area"][columns] / before["area"][rows]) / area_tolerances
        shape_errors = np.linalg.norm(_compute_elongations(before)[rows] - _compute_elongations(masks)[columns], axis=1)
        return (
            -_POSITION_WEIGHT * np.log1p(position_errors**2)
            - _LINEAR_POSITION_WEIGHT * position_errors
            - np.log1p(area_errors**2)
            - _SHAPE_WEIGHT * shape_errors * ~is_truncated
            - _EXIT_PENALTY * self._find_out_of_frame_tracks(predicted)[rows] * np.minimum(position_errors, 1)
        )

    def _compute_tolerances(self, rows: np.ndarray, areas: np.ndarray) -> np.ndarray:
        """Return the expected error in pixels of the predictions for `rows`, given the areas of their masks."""
        intervals = self._frame_index - self.tracks["frame_index"][rows]
        sizes = np.sqrt(np.maximum(self.tracks["mask"]["area"][rows], areas))
        speeds = np.linalg.norm(self.tracks["velocity"][rows], axis=1)
        speed_errors = np.where(self.tracks["link_count"][rows], _SPEED_ERROR, _INITIAL_SPEED_ERROR)
        return (
            sizes * (_CENTROID_ERROR + _DIFFUSION * np.sqrt(intervals))
            + _RELATIVE_SPEED_ERROR * speeds * intervals
            + speed_errors * np.linalg.norm(self._frame_size) * np.minimum(intervals, _MAX_SPEED_ERROR_FRAMES)
        )

    def _find_border_normals(self, masks: np.ndarray) -> np.ndarray:
        """Return (n, 2) int: -1 or 1 along each axis on which each of `masks` touches exactly one edge of the frame."""
        touches_far_edge = masks["box"][:, 2:] > self._frame_size - _BORDER_MARGIN
        return touches_far_edge.astype(int) - (masks["box"][:, :2] < _BORDER_MARGIN)

    def _find_out_of_frame_tracks(self, predicted: np.ndarray) -> np.ndarray:
        """Flag the tracks that are `predicted` outside the frame, or were missed while moving outward at its border."""
        is_outside = ((predicted < 0) | (predicted > self._frame_size)).any(axis=1)
        outward_speeds = (self._find_border_normals(self.tracks["mask"]) * self.tracks["velocity"]).sum(axis=1)
        return is_outside | ((outward_speeds > 0) & (self.tracks["miss_count"] > 0))

    def _fit_motion_model(self, masks: np.ndarray, rows: np.ndarray) -> _MotionModel:
        """Fit the model to provisional links from `rows` to `masks`, to narrow the tolerances in dense scenes."""
        before = self.tracks["mask"][rows]
        displacements = masks["centroid"] - before["centroid"]
        expected = self.predict_centroids()[rows] - before["centroid"]
        tolerances = self._compute_tolerances(rows, masks["area"])
        area_scale = np.clip(4 * np.median(np.abs(np.log(masks["area"] / before["area"]))), 0.2, 1)
        models = []
        for velocity_gain in (1.0, 0.5, 0.0):
            residuals = displacements - velocity_gain * expected
            drift = np.median(residuals, axis=0)
            error = np.median(np.linalg.norm(residuals - drift, axis=1) / tolerances)
            models.append(_MotionModel(drift, velocity_gain, np.clip(1.5 * error, 0.3, 1), area_scale))
        return min(models, key=lambda model: model.position_scale)


def _compute_elongations(masks: np.ndarray) -> np.ndarray:
    """Return vectors (n, 2) for `masks`: the length is 0 for a disc and 1 for a line, the angle twice the axis's."""
    xx, xy, _, yy = masks["covariance"].reshape(-1, 4).T
    return np.stack([xx - yy, 2 * xy], axis=1) / (xx + yy)[:, None]


def _find_neighbors(points: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the indices of the `points` nearest to each query, as (queries, k) int."""
    return KDTree(points).query(queries, range(1, min(_NEIGHBOR_COUNT, len(points)) + 1))[1]


def _maximize_total_score(
    rows: np.ndarray, columns: np.ndarray, scores: np.ndarray, track_count: int, mask_count: int
) -> np.ndarray:
    """Choose one-to-one pairs with the maximum sum of positive `scores`. Return the row for each column, or -1."""
    is_positive = scores > 0
    rows = rows[is_positive]
    columns = columns[is_positive]
    matches = np.full(mask_count, -1)
    if len(set(rows)) == len(rows) == len(set(columns)):
        matches[columns] = rows
        return matches
    # Each mask also has a dummy track of its own with a score of 0. The solver needs weights that are not 0, and
    # integers keep it from cycling on rounding errors.
    dummies = np.arange(mask_count)
    weights = 1 + np.round(1000 * np.concatenate([scores[is_positive], np.zeros(mask_count)]))
    graph = csr_array((weights, (np.concatenate([columns, dummies]), np.concatenate([rows, track_count + dummies]))))
    columns, rows = min_weight_full_bipartite_matching(graph, maximize=True)
    matches[columns] = np.where(rows < track_count, rows, -1)
    return matches
