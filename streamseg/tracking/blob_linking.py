"""Link the connected components ("blobs") of a foreground mask on every frame.

Blobs are not objects: two objects that touch form one blob, one object may split into several, and noise forms blobs of
its own. On top of the `Tracker`, this module splits shared blobs, and delays its output until it can distinguish tracks
of objects from those of fragments and noise.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from streamseg.tracking.linking import Tracker
from streamseg.tracking.mask_features import KeyFrameFeatures

OUTPUT_DELAY = 128  # frames
MIN_OBJECT_FRAMES = 3  # for a large blob that has moved
MIN_PERSISTENT_FRAMES = 20  # for a blob that is large or has moved
MIN_DISPLACEMENT = 0.5  # in units of the square root of the area
MIN_AREA_RATIO = 0.2  # of a large blob to the typical recent one
MAX_FRAGMENT_GAP = 0.3  # in units of the square root of the larger blob's area
MAX_FRAGMENT_AREA_RATIO = 0.35
MAX_EXTENT_RATIO = 1.4  # of the box around an object and its fragments to its recent extent
MAX_SHARING_DISTANCE = 1.5  # Mahalanobis distance from a predicted centroid to the nearest point of a blob
MAX_OCCLUDED_FRAMES = 30
MAX_TENTATIVE_MISSES = 3

_NEIGHBOR_COUNT = 6
_ELONGATION_WEIGHT = 0.4
_EM_ITERATIONS = 3
# An extent grows slowly from 0, since a new blob that breaks up is usually several objects that entered together.
_EXTENT_GROWTH_RATE = 0.04  # a frame
_EXTENT_DECAY_RATE = 0.01
_AREA_DECAY = 0.995  # a frame


class BlobLinks(NamedTuple):
    """The objects of one frame. Pass it to `relabel_blobs`."""

    lookup: np.ndarray  # (n + 1,) uint32: the object id of each blob, or 0
    shared_labels: np.ndarray  # (m,) uint32: a blob's label, once for each of the objects that share it
    shared_ids: np.ndarray  # (m,) uint32
    centroids: np.ndarray  # (m, 2) float64
    covariances: np.ndarray  # (m, 2, 2) float64


@dataclass(eq=False)
class _TrackHistory:
    origin: np.ndarray
    extent: np.ndarray  # the width and height of its blob when that is whole
    max_area: float = 0.0
    max_displacement: float = 0.0
    isolated_count: int = 0  # frames in which it was no fragment of a larger blob
    fragment_count: int = 0
    occluded_count: int = 0  # consecutive frames in a blob that is too small to include it
    is_object: bool = False
    successor: _TrackHistory | None = None  # the track that it was merged into
    object_id: int = 0


_HISTORY_VALUES = [field.name for field in fields(_TrackHistory) if field.name != "successor"]


class _PendingFrame(NamedTuple):
    blob_count: int
    labels: np.ndarray  # of each entry below; a shared blob has several
    histories: list[_TrackHistory]
    parents: np.ndarray  # the entry that each may be a fragment of, or -1
    centroids: np.ndarray
    covariances: np.ndarray
    fragment_labels: np.ndarray  # blobs that have no entry of their own
    fragment_owners: np.ndarray  # the entry that each is part of


def link_blobs(key_frames: Iterable[KeyFrameFeatures], linker: BlobLinker) -> Iterator[BlobLinks]:
    """Assign the blobs of consecutive `key_frames` to objects, with ids from 1 in order of first appearance.

    Yields one `BlobLinks` for each key frame, after reading up to `OUTPUT_DELAY` more.
    """
    pending: deque[_PendingFrame] = deque()
    for key_frame in key_frames:
        pending.append(linker.add_frame(key_frame))
        if len(pending) > OUTPUT_DELAY:
            yield linker.resolve_frame(pending.popleft())
    yield from map(linker.resolve_frame, pending)


def relabel_blobs(labels: np.ndarray, links: BlobLinks) -> np.ndarray:
    """Convert one frame's blob `labels` (y, x) to uint32 object ids according to `links`."""
    ids = links.lookup.take(labels)
    for label in np.unique(links.shared_labels):
        entries = np.flatnonzero(links.shared_labels == label)
        y, x = np.divmod(np.flatnonzero(labels == label), labels.shape[1])
        distances = _compute_squared_distances(
            np.stack([x, y], 1), links.centroids[entries], links.covariances[entries]
        )
        ids[y, x] = links.shared_ids[entries][distances.argmin(axis=0)]
        # Each object keeps at least its nearest pixel, so that no id is without pixels.
        nearest = distances.argmin(axis=1)
        ids[y[nearest], x[nearest]] = links.shared_ids[entries]
    return ids


class BlobLinker:
    """The state of `link_blobs`."""

    def __init__(self, frame_shape: tuple[int, ...]) -> None:
        self._tracker = Tracker(frame_shape)
        self._histories: dict[int, _TrackHistory] = {}
        self._object_count = 0
        self._area_sums = np.zeros(2)  # of areas and of their logarithms weighted by area, with exponential decay

    def export_state(self, origin: int) -> dict[str, np.ndarray]:
        """Return the arrays for `import_state`, as `Tracker.export_state` does. All frames must have been resolved."""
        live = list(self._histories.values())
        histories = list(dict.fromkeys([*live, *(history.successor for history in live if history.successor)]))
        rows = {history: row for row, history in enumerate(histories)}
        return self._tracker.export_state(origin) | {
            **{f"history.{name}": np.array([vars(each)[name] for each in histories]) for name in _HISTORY_VALUES},
            "successor_rows": np.array([rows.get(history.successor, -1) for history in histories], np.int64),  # type: ignore[arg-type]
            "track_ids": np.array(list(self._histories), np.int64),
            "object_count": np.array(self._object_count),
            "area_sums": self._area_sums,
        }

    def import_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._tracker.import_state(state)
        histories = [
            _TrackHistory(**{name: state[f"history.{name}"][row] for name in _HISTORY_VALUES})
            for row in range(len(state["successor_rows"]))
        ]
        for history, row in zip(histories, state["successor_rows"], strict=True):
            history.successor = histories[row] if row >= 0 else None
        self._histories = dict(zip(state["track_ids"].tolist(), histories, strict=False))
        self._object_count = int(state["object_count"])
        self._area_sums = state["area_sums"]

    def add_frame(self, key_frame: KeyFrameFeatures) -> _PendingFrame:
        """Update the tracks with the blobs of `key_frame`."""
        self._tracker.advance_to(key_frame)
        tracks = self._tracker.tracks
        is_object = np.array([self._histories[track_id].is_object for track_id in tracks["id"].tolist()], bool)
        self._tracker.tracks = tracks[is_object | (tracks["miss_count"] <= MAX_TENTATIVE_MISSES)]
        self._histories = {track_id: self._histories[track_id] for track_id in self._tracker.tracks["id"].tolist()}
        if key_frame.follows_cut:
            self._area_sums[:] = 0
        labels = np.flatnonzero(key_frame.masks["area"]) + 1
        blobs = key_frame.masks[labels - 1]
        matches = self._tracker.match_masks(blobs)
        masks, matches, blob_indices = self._split_shared_blobs(blobs, matches)
        boxes = masks["box"].copy()
        owners = self._merge_fragments(masks, matches)
        is_owner = owners == np.arange(len(masks))
        fragment_labels = labels[blob_indices[~is_owner]]
        fragment_owners = (np.cumsum(is_owner) - 1)[owners[~is_owner]]
        masks = masks[is_owner]
        track_ids = self._tracker.update_tracks(masks, matches[is_owner]).tolist()
        histories = [
            self._histories.setdefault(track_id, _TrackHistory(centroid.copy(), np.zeros(2)))
            for track_id, centroid in zip(track_ids, masks["centroid"], strict=True)
        ]
        parents = _find_parents(masks)
        if len(masks):
            areas = masks["area"]
            self._area_sums = _AREA_DECAY * self._area_sums + [areas.sum(), (areas * np.log(areas)).sum()]
        for history, area, centroid, parent in zip(histories, masks["area"], masks["centroid"], parents, strict=True):
            self._update_history(history, area, centroid, parent >= 0)
        # Fragments do not add to the extent, or two objects that separate slowly would never exceed it.
        for history, box in zip(histories, boxes[is_owner], strict=True):
            errors = box[2:] - box[:2] - history.extent
            history.extent += np.where(errors > 0, _EXTENT_GROWTH_RATE, _EXTENT_DECAY_RATE) * errors
        return _PendingFrame(
            len(key_frame.masks),
            labels[blob_indices[is_owner]],
            histories,
            parents,
            masks["centroid"].copy(),
            masks["covariance"].copy(),
            fragment_labels,
            fragment_owners,
        )

    def resolve_frame(self, frame: _PendingFrame) -> BlobLinks:
        """Assign the object ids of `frame` from the current state of its track histories."""
        ids = np.zeros(len(frame.labels), np.uint32)
        for entry in range(len(ids)):
            if history := _find_object(frame, entry):
                if not history.object_id:
                    self._object_count += 1
                    history.object_id = self._object_count
                ids[entry] = history.object_id
        lookup = np.zeros(frame.blob_count + 1, np.uint32)
        lookup[frame.labels] = ids
        lookup[frame.fragment_labels] = ids[frame.fragment_owners]
        shared = np.bincount(frame.labels)[frame.labels] > 1
        labels = frame.labels[shared].astype(np.uint32)
        return BlobLinks(lookup, labels, ids[shared], frame.centroids[shared], frame.covariances[shared])

    def _update_history(self, history: _TrackHistory, area: float, centroid: np.ndarray, is_fragment: bool) -> None:
        history.successor = None
        history.max_area = max(history.max_area, area)
        history.max_displacement = max(history.max_displacement, float(np.hypot(*(centroid - history.origin))))
        history.fragment_count += is_fragment
        history.isolated_count += not is_fragment
        if history.is_object or is_fragment:
            return
        has_moved = history.max_displacement >= MIN_DISPLACEMENT * history.max_area**0.5
        is_large = np.log(area / MIN_AREA_RATIO) >= self._area_sums[1] / self._area_sums[0]
        if has_moved and is_large:
            history.is_object = history.isolated_count >= MIN_OBJECT_FRAMES
        elif has_moved or is_large:
            history.is_object = history.isolated_count >= max(MIN_PERSISTENT_FRAMES, history.fragment_count)

    def _split_shared_blobs(self, blobs: np.ndarray, matches: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Split each of `blobs` that covers several tracks into one mask each. Return masks, matches, blob indices."""
        tracks = self._tracker.tracks
        is_unmatched = tracks["miss_count"] == 0
        is_unmatched[matches[matches >= 0]] = False
        predicted = self._tracker.predict_centroids()
        groups: dict[int, list[int]] = {}
        for row in np.flatnonzero(is_unmatched).tolist() if len(blobs) else ():
            blob_index = _find_covering_blob(blobs, predicted[row], tracks["mask"][row])
            if blob_index is not None:
                groups.setdefault(blob_index, [matches[blob_index]] if matches[blob_index] >= 0 else []).append(row)
        if not groups:
            return blobs, matches, np.arange(len(blobs))

        ungrouped = np.setdiff1d(np.arange(len(blobs)), list(groups))
        parts = [(blobs[ungrouped], matches[ungrouped], ungrouped)]
        for blob_index, group in groups.items():
            rows = self._select_sharing_tracks(group, blobs["area"][blob_index])
            masks = blobs[[blob_index]]
            if len(rows) > 1:
                masks = _fit_masks_to_blob(tracks["mask"][rows], predicted[rows], blobs[blob_index])
            parts.append((masks, rows, np.full(len(rows), blob_index)))
        masks, matches, blob_indices = map(np.concatenate, zip(*parts, strict=True))
        return masks, matches, blob_indices

    def _merge_fragments(self, masks: np.ndarray, matches: np.ndarray) -> np.ndarray:
        """Merge each mask without a confirmed track into a confirmed one, if their union is within MAX_EXTENT_RATIO.

        Modifies `masks` and `matches`. Returns for each mask the index of the one that now includes it, or its own.
        """
        tracks = self._tracker.tracks
        histories = [self._histories[track_id] for track_id in tracks["id"].tolist()]
        is_object = np.array([*(history.is_object for history in histories), False])  # the last is for a match of -1
        rows = np.flatnonzero(is_object[:-1] & (tracks["miss_count"] <= MAX_TENTATIVE_MISSES))
        owners = np.arange(len(masks))
        candidates = np.flatnonzero(~is_object[matches])
        if not len(rows) or not len(candidates):
            return owners

        mask_indices = np.full(len(tracks) + 1, -1)
        mask_indices[matches] = owners
        displacements = self._tracker.predict_centroids() - tracks["mask"]["centroid"]
        predicted_boxes = tracks["mask"]["box"] + np.tile(displacements, 2)
        boxes = np.where(mask_indices[rows, None] >= 0, masks["box"][mask_indices[rows]], predicted_boxes[rows])
        extents = np.array([histories[row].extent for row in rows])
        for index in candidates[np.argsort(-masks["area"][candidates], kind="stable")]:
            unions = _compute_box_unions(boxes, masks["box"][index])
            ratios = ((unions[:, 2:] - unions[:, :2]) / extents).max(axis=1)
            best = ratios.argmin()
            if ratios[best] > MAX_EXTENT_RATIO:
                continue
            row = rows[best]
            if matches[index] >= 0:
                histories[matches[index]].successor = histories[row]
            if mask_indices[row] < 0:
                mask_indices[row] = index
                matches[index] = row
            else:
                owners[index] = mask_indices[row]
                masks[owners[index]] = _merge_masks(masks[[owners[index], index]])
            boxes[best] = masks["box"][owners[index]]
        return owners

    def _select_sharing_tracks(self, rows: list[int], blob_area: float) -> np.ndarray:
        """Select those of the track `rows` that continue in one shared blob of `blob_area` pixels."""
        tracks = self._tracker.tracks
        histories = {row: self._histories[tracks["id"][row]] for row in rows}
        areas = tracks["mask"]["area"]
        first, *others = sorted(rows, key=lambda row: (not histories[row].is_object, -areas[row]))
        selected = [first]
        for row in others:
            history = histories[row]
            is_visible = blob_area > areas[selected].sum() + 0.3 * areas[row]
            history.occluded_count = 0 if is_visible else history.occluded_count + 1
            if not history.is_object:
                history.successor = histories[first]
                histories[first].successor = None
            elif history.occluded_count <= MAX_OCCLUDED_FRAMES:
                selected.append(row)
        return np.array(selected)


def _find_object(frame: _PendingFrame, entry: int) -> _TrackHistory | None:
    """Return the history of the object that `entry` of `frame` belongs to, or None for noise."""
    while entry >= 0:
        history = frame.histories[entry]
        if history.is_object:
            return history
        if history.successor and history.successor.is_object:
            return history.successor
        entry = frame.parents[entry]
    return None


def _find_parents(masks: np.ndarray) -> np.ndarray:
    """Return for each of `masks` the index of a larger one nearby that it may be a fragment of, or -1."""
    if len(masks) < 2:
        return np.full(len(masks), -1)
    areas = masks["area"]
    boxes = masks["box"]
    neighbors = KDTree(masks["centroid"]).query(masks["centroid"], min(_NEIGHBOR_COUNT, len(masks)))[1]
    gaps = np.maximum(boxes[neighbors, :2] - boxes[:, None, 2:], boxes[:, None, :2] - boxes[neighbors, 2:])
    # An elongated object may split anywhere along its length, so a gap in that direction has less weight.
    sides = boxes[:, 2:] - boxes[:, :2]
    elongations = np.maximum(sides - sides[:, ::-1], 0)
    gaps = (gaps - _ELONGATION_WEIGHT * np.maximum(elongations[neighbors], elongations[:, None])).max(axis=2) / np.sqrt(
        areas[neighbors]
    )
    ratios = areas[:, None] / areas[neighbors]
    max_gaps = np.where(ratios < MAX_FRAGMENT_AREA_RATIO, MAX_FRAGMENT_GAP, MAX_FRAGMENT_GAP / 3)
    is_parent = (ratios < 1) & (gaps < max_gaps)
    return np.where(is_parent.any(axis=1), neighbors[np.arange(len(masks)), is_parent.argmax(axis=1)], -1)


def _compute_box_unions(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    return np.concatenate([np.minimum(boxes[..., :2], box[:2]), np.maximum(boxes[..., 2:], box[2:])], axis=-1)


def _merge_masks(pair: np.ndarray) -> np.ndarray:
    """Return the record of the union of the two masks in `pair`. It keeps the points of the first."""
    merged = pair[0].copy()
    merged["area"] = pair["area"].sum()
    merged["box"] = _compute_box_unions(*pair["box"])
    for field in ("centroid", "histogram"):
        merged[field] = np.average(pair[field], axis=0, weights=pair["area"])
    offsets = pair["centroid"] - merged["centroid"]
    covariances = pair["covariance"] + offsets[:, :, None] * offsets[:, None, :]
    merged["covariance"] = np.average(covariances, axis=0, weights=pair["area"])
    return merged


def _find_covering_blob(blobs: np.ndarray, centroid: np.ndarray, mask: np.ndarray) -> int | None:
    """Return the index of the blob that covers a track's predicted `centroid`, given its last `mask`."""
    margin = np.sqrt(mask["area"]) / 4
    boxes = blobs["box"]
    is_candidate = ((boxes[:, :2] - margin <= centroid) & (centroid < boxes[:, 2:] + margin)).all(axis=1)
    candidates = np.flatnonzero(is_candidate & (blobs["area"] > mask["area"] / 2))
    if not len(candidates):
        return None
    # A large blob's points are far apart, which widens the tolerance.
    spacing = blobs["area"][candidates].max() / blobs["points"].shape[1]
    covariance = mask["covariance"] + spacing * np.eye(2)
    distances = _compute_squared_distances(blobs["points"][candidates].reshape(-1, 2), centroid[None], covariance[None])
    distances = distances.reshape(len(candidates), -1).min(axis=1)
    return int(candidates[distances.argmin()]) if distances.min() < MAX_SHARING_DISTANCE**2 else None


def _fit_masks_to_blob(masks: np.ndarray, predicted: np.ndarray, blob: np.ndarray) -> np.ndarray:
    """Move the last `masks` of several tracks to cover `blob`, as a Gaussian mixture with fixed covariances."""
    points = blob["points"].astype(np.float64)
    areas = masks["area"]
    centroids = predicted + blob["centroid"] - np.average(predicted, axis=0, weights=areas)
    aligned = centroids
    for _ in range(_EM_ITERATIONS):
        distances = _compute_squared_distances(points, centroids, masks["covariance"])
        weights = np.exp(distances.min(axis=0) - distances)
        weights /= weights.sum(axis=0)
        centroids = ((weights[:, :, None] * points).sum(axis=1) + centroids) / (weights.sum(axis=1, keepdims=True) + 1)
    # The outline does not locate objects that overlap, so those keep their relative velocity.
    gain = np.clip((blob["area"] / areas.sum() - 0.8) / 0.15, 0, 1)
    centroids = np.clip(gain * centroids + (1 - gain) * aligned, blob["box"][:2], blob["box"][2:])
    masks["box"] += np.tile(centroids - masks["centroid"], 2)
    masks["centroid"] = centroids
    return masks


def _compute_squared_distances(points: np.ndarray, centroids: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Return the squared Mahalanobis distance from each of k Gaussians to each of n `points`, as (k, n) float64."""
    x, y = np.moveaxis(points - centroids[:, None], 2, 0)
    xx, xy, _, yy = covariances.reshape(-1, 4).T[:, :, None]
    return (yy * x * x - 2 * xy * x * y + xx * y * y) / (xx * yy - xy * xy)
