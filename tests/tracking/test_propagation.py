"""Tests of the propagation of labels from key frames."""

import cv2
import numpy as np
import pytest

import streamseg
from streamseg.tracking.propagation.filters import apply_box_filter
from streamseg.tracking.propagation.frames import index_labels
from streamseg.tracking.propagation.network import load_layers, predict_logits
from streamseg.tracking.propagation.propagator import PIXEL_HORIZON, KeyFrame, Propagator
from tests.helpers.disc_scenes import (
    RED,
    YELLOW,
    compute_iou,
    draw_discs,
    make_keys,
    make_path,
    propagate_keys,
    segment_discs,
)

FRAME_COUNT = PIXEL_HORIZON + 24


@pytest.fixture(scope="module")
def two_discs():
    paths = [make_path((20, 24), (2.5, 0), FRAME_COUNT), make_path((180, 66), (-2, 0), FRAME_COUNT)]
    return segment_discs(paths, [RED, YELLOW])


@pytest.mark.slow
@pytest.mark.parametrize(("has_video", "min_iou"), [(True, 0.9), (False, 0.8)])
@pytest.mark.parametrize("indices", [[0], [FRAME_COUNT - 1], [5, 25, 45]])
def test_objects_are_tracked_and_key_frames_are_exact(two_discs, indices, has_video, min_iou):
    result, truth = two_discs
    labels = propagate_keys(result, make_keys(truth, indices), has_video)
    np.testing.assert_array_equal(labels[indices], truth[indices])
    assert min(compute_iou(labels == label, truth == label) for label in (1, 2)) > min_iou


@pytest.mark.slow
@pytest.mark.parametrize("indices", [[2], [3, 12, 50]])
def test_labels_do_not_depend_on_volumes_or_request_order(two_discs, indices):
    result, truth = two_discs
    keys = make_keys(truth, indices)
    expected = propagate_keys(result, keys)
    for start in range(0, FRAME_COUNT, 13):
        stop = min(start + 13, FRAME_COUNT)
        first = max((index for index in indices if index < start), default=0)
        last = min((index for index in indices if index >= stop), default=FRAME_COUNT)
        propagator = Propagator(result, [key for key in keys if first <= key.frame <= last], result.load_video())
        np.testing.assert_array_equal(list(propagator.iter_labels(start, stop)), expected[start:stop])
    propagator = Propagator(result, keys, result.load_video())
    for index in np.random.default_rng(0).permutation(FRAME_COUNT).tolist():
        np.testing.assert_array_equal(propagator.compute_labels(index), expected[index])


@pytest.mark.slow
def test_object_missed_on_one_key_frame_is_propagated_from_both_neighbors(two_discs):
    result, truth = two_discs
    keys = [*make_keys(truth, [0, 20]), KeyFrame(10, truth[10] * (truth[10] == 1))]
    labels = propagate_keys(result, keys)
    assert not (labels[10] == 2).any()
    assert min(compute_iou(labels[index] == 2, truth[index] == 2) for index in (9, 11)) > 0.8


@pytest.mark.slow
def test_partial_key_frame_does_not_affect_other_objects(two_discs):
    result, truth = two_discs
    keys = [
        KeyFrame(index, truth[index] * (truth[index] == label), np.array([label])) for label, index in [(1, 4), (2, 20)]
    ]
    labels = propagate_keys(result, keys)
    assert compute_iou(labels[20] == 1, truth[20] == 1) > 0.8
    assert compute_iou(labels[:4] == 2, truth[:4] == 2) > 0.8


@pytest.mark.slow
def test_large_ids_are_preserved(two_discs):
    result, truth = two_discs
    ids = np.array([0, 4_000_000_000, 70_000], np.uint32)
    labels = Propagator(result, [KeyFrame(0, ids[truth[0]])], result.load_video()).compute_labels(3)
    assert set(np.unique(labels)) == set(ids)


@pytest.mark.slow
def test_mask_can_split_a_finest_region(two_discs):
    result, truth = two_discs
    halves = (truth == 1) * np.where(np.arange(truth.shape[1]) < 24, 1, 2)[:, np.newaxis].astype(np.uint32)
    labels = propagate_keys(result, make_keys(halves, [0, 6]))[:7]
    assert min(compute_iou(labels == label, halves[:7] == label) for label in (1, 2)) > 0.65  # unsplit: 0.5


@pytest.mark.slow
@pytest.mark.parametrize("has_video", [True, False])
def test_id_is_not_propagated_to_identical_object_after_frame_exit(has_video):
    paths = [make_path((150, 45), (5, 0), 50), make_path((-110, 45), (5, 0), 50)]
    result, truth = segment_discs(paths, [RED, RED])
    labels = propagate_keys(result, make_keys(truth, [0]), has_video)
    assert compute_iou(labels == 1, truth == 1) > 0.8
    assert not labels[truth == 2].any()


@pytest.mark.slow
def test_static_part_of_the_key_mask_ends_when_the_object_exits():
    frames, truth = draw_discs([make_path((130, 45), (6, 0), 30)], [RED], radius=20)
    frames[:, 5:19, 100:114] = YELLOW
    key_labels = truth[0].copy()
    key_labels[5:19, 100:114] = 1
    labels = propagate_keys(streamseg.segment(frames), [KeyFrame(0, key_labels)], has_video=False)
    assert labels[3, 12, 107] == 1
    assert not labels[20:].any()


@pytest.mark.slow
@pytest.mark.parametrize("has_video", [True, False])
def test_id_is_propagated_to_only_one_of_several_identical_objects(has_video):
    paths = [make_path((100 - 70 * index, 45), (9, 0), 40) for index in range(-1, 5)]
    result, truth = segment_discs(paths, [RED] * len(paths))
    labels = propagate_keys(result, [KeyFrame(15, (truth[15] == 4).astype(np.uint32))], has_video)
    assert compute_iou(labels == 1, truth == 4) > 0.75
    assert not labels[(truth > 0) & (truth != 4)].any()


@pytest.mark.slow
@pytest.mark.parametrize("has_video", [True, False])
def test_propagation_stops_at_shot_cut(has_video):
    frames, truth = draw_discs([make_path((60, 45), (1, 0), 20)], [RED])
    texture = np.random.default_rng(1).integers(0, 90, (9, 20, 3), np.uint8)
    frames[10:] = np.where(truth[10:, ..., np.newaxis], frames[10:], cv2.resize(texture, (200, 90)))
    labels = propagate_keys(streamseg.segment(frames), make_keys(truth, [4]), has_video)
    assert labels.any(axis=(1, 2)).tolist() == [True] * 10 + [False] * 10


@pytest.mark.slow
@pytest.mark.parametrize("has_video", [True, False])
def test_object_is_reacquired_after_full_occlusion(has_video):
    frames, truth = draw_discs([make_path((20, 45), (4, 0), 40)], [RED])
    frames[:, :, 75:120] = (50, 40, 30)
    truth[:, :, 75:120] = 0
    labels = propagate_keys(streamseg.segment(frames), make_keys(truth, [0]), has_video)
    assert not labels[20].any()
    assert compute_iou(labels[28:] == 1, truth[28:] == 1) > 0.8


@pytest.mark.slow
def test_propagation_preserves_masks_of_many_small_cells():
    rng = np.random.default_rng(0)
    starts = np.indices((8, 6)).reshape(2, -1).T * 24 + 16
    paths = [start + rng.normal(0, 1, (11, 2)).cumsum(axis=0) for start in starts]
    result, truth = segment_discs(paths, [RED] * len(paths), shape=(152, 200), radius=4)
    labels = propagate_keys(result, make_keys(truth, [0, 5, 10]))
    assert min(compute_iou(labels == label, truth == label) for label in range(1, len(paths) + 1)) > 0.75


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(9, 13), (33, 301), (301, 411)])
def test_random_masks_on_odd_frame_sizes(shape):
    rng = np.random.default_rng(0)
    result = streamseg.segment(np.repeat(rng.integers(0, 255, (1, *shape, 3), np.uint8), 3, axis=0))
    key = rng.integers(0, 3, shape).astype(np.uint32)
    key[:, shape[1] // 2 :] = 3
    key[-1, 0] = 4
    labels = propagate_keys(result, [KeyFrame(1, key)])
    assert labels.shape == (3, *shape)
    assert compute_iou(labels[0] == 3, key == 3) > 0.6


def test_index_labels_matches_numpy():
    labels = np.random.default_rng(0).choice([0, 7, 2**31 + 5], (11, 17)).astype(np.uint32)
    indexed = index_labels(labels)
    np.testing.assert_array_equal(indexed.ids[indexed.labels], labels)
    for label, area, centroid, box in zip(*indexed[1:], strict=True):
        cells = np.argwhere(labels == label)
        assert area == len(cells)
        np.testing.assert_allclose(centroid, cells.mean(axis=0))
        assert box.tolist() == [*cells.min(axis=0), *cells.max(axis=0) + 1]


@pytest.mark.parametrize("radius", [1, 12])
def test_apply_box_filter_matches_opencv(radius):
    image = np.random.default_rng(0).random((9, 31), np.float32)
    blurred = np.empty_like(image)
    apply_box_filter(image, radius, blurred)
    expected = cv2.blur(image, (2 * radius + 1,) * 2, borderType=cv2.BORDER_REPLICATE)
    np.testing.assert_allclose(blurred, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["pixel", "region", "click"])
def test_predict_logits_matches_matrix_products(name):
    layers = load_layers(name)
    features = np.random.default_rng(0).standard_normal((layers[0].shape[1] - 1, 300))
    activations = features
    for layer in layers:
        outputs = layer[:, :-1] @ activations + layer[:, -1:]
        activations = outputs.clip(0)
    np.testing.assert_allclose(predict_logits(name, features), outputs[0], atol=1e-3)
