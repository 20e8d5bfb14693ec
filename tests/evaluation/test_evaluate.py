import json
import shutil

import dask.array as da
import numpy as np
import pytest
from PIL import Image
from scipy.optimize import linear_sum_assignment
from typer.testing import CliRunner

import streamseg
from streamseg.cli import app
from streamseg.errors import InputError, StoreError
from streamseg.evaluation import counts
from streamseg.evaluation.ground_truth import open_ground_truth
from streamseg.training.clips import find_clips

COLORS = np.array([[200, 30, 30], [30, 200, 30], [30, 30, 200]], np.uint8)


def make_random_blocks(seed, id_count, shape=(6, 4, 5)):
    return np.random.default_rng(seed).integers(id_count, size=shape).repeat(20, axis=1).repeat(20, axis=2)


def make_halves(split, n_frames=3):
    return np.broadcast_to(np.arange(200) >= split, (n_frames, 200, 200)).astype(np.uint8)


def save_images(directory, frames, to_image=Image.fromarray, name="{:05}.png"):
    directory.mkdir(parents=True)
    for index, frame in frames.items():
        to_image(frame.astype(np.uint8)).save(directory / name.format(index))
    return directory


def test_ground_truth_scores_one():
    summary = streamseg.evaluate(make_random_blocks(0, 4) + 7, make_random_blocks(0, 4)).summary
    assert [summary[name] for name in ("bpr_ods", "bpr_ap", "vpr_oss", "covering_best")] == [1, 1, 1, 1]
    assert (summary["clusters"], summary["length_mean"], summary["length_std"]) == (4, 6, 0)


def test_scores_equal_analytic_values():
    level = streamseg.evaluate(make_halves(80), make_halves(100)).levels.iloc[0]
    assert level.bpr_f == 0
    assert level.vpr_precision == pytest.approx((80 + 100 - 100) / (200 - 100))
    assert level.vpr_recall == pytest.approx((180 * 600 - 2) / (200 * 600 - 2))
    assert level.covering == pytest.approx((80 / 100 + 100 / 120) / 2)
    assert streamseg.evaluate(make_halves(98), make_halves(100)).summary["bpr_ods"] == 1


@pytest.mark.parametrize("seed", range(6))
def test_object_iou_is_the_mean_of_an_optimal_one_to_one_matching(seed):
    labels = make_random_blocks(seed, 3 + seed)
    truth = make_random_blocks(seed + 10, 7) - 1
    overlaps = np.zeros((labels.max() + 1, truth.max() + 1))
    np.add.at(overlaps, (labels[truth >= 0], truth[truth >= 0]), 1)
    ious = (overlaps / (overlaps.sum(axis=0) + overlaps.sum(axis=1, keepdims=True) - overlaps))[1:, 1:]
    expected = ious[linear_sum_assignment(ious, maximize=True)].sum() / ious.shape[1]
    scores = streamseg.evaluate(labels, truth)
    assert next(iter(scores.summary.items())) == ("object_iou", pytest.approx(expected))
    assert str(scores).startswith(f"object_iou  {expected:.3f}")


def test_object_iou_is_averaged_over_the_clips_with_objects():
    truth = {"a": make_halves(100), "b": make_halves(100), "empty": make_halves(200)}
    scores = streamseg.evaluate({"a": make_halves(100), "b": make_halves(150), "empty": make_halves(9)}, truth)
    assert scores.summary["object_iou"] == 0.75
    assert [clip["object_iou"] for clip in scores.to_dict()["clips"]] == [1, 0.5, None]


def test_transparent_pixels_are_not_an_object(tmp_path):
    image = np.array([(9, 9, 9, 0), (200, 0, 0, 255)])[make_halves(100)[0]]
    assert streamseg.evaluate(make_halves(100), save_images(tmp_path / "labels", {0: image})).summary["object_iou"] == 1


@pytest.mark.parametrize("annotator_count", [1, 2])
def test_levels_counted_together_equal_levels_counted_singly(monkeypatch, annotator_count):
    monkeypatch.setattr(counts, "MAX_LEVELS", 3)
    monkeypatch.setattr(counts, "_MAX_PENDING_FRAMES", 2)
    labels = np.roll(make_random_blocks(0, 12), 1, axis=2)
    truth = open_ground_truth(np.stack([make_random_blocks(seed, 3) - 1 for seed in range(annotator_count)], axis=1))
    lookups = [np.arange(12) % count for count in (12, 5, 4, 2, 1)]
    expected = counts.ClipCounts.stack([counts.count_clip(lookup[labels], truth) for lookup in lookups])
    actual = counts.count_clip(labels, truth, lookups)
    assert actual.totals.equals(expected.totals)
    np.testing.assert_allclose(actual.covering, expected.covering)


def test_trivial_segmentations_score_zero():
    truth = make_random_blocks(0, 3, (2, 1, 2))
    levels = streamseg.evaluate([np.arange(truth.size).reshape(truth.shape), np.zeros_like(truth)], truth).levels
    assert levels.vpr_f.tolist() == [0, 0]


def test_precision_uses_any_annotator_and_recall_uses_all():
    level = streamseg.evaluate(make_halves(50), np.stack([make_halves(50), make_halves(150)], axis=1)).levels.iloc[0]
    assert (level.bpr_precision, level.bpr_recall) == (1, 0.5)


def test_unlabeled_frames_and_pixels_are_ignored():
    labels, truth = make_halves(100, n_frames=5).copy(), make_halves(100)[0].astype(int)
    labels[[0, 1, 3, 4]], labels[2, :, 180:] = 0, 2
    truth[:, 98:102] = truth[:, 160:] = -1
    summary = streamseg.evaluate(labels, {2: truth}).summary
    assert (summary["bpr_ods"], summary["vpr_ods"], summary["length_mean"]) == (1, 1, pytest.approx(7 / 3))


def test_oss_uses_best_level_of_each_clip():
    truth, wrong = make_halves(100), make_halves(30)
    summary = streamseg.evaluate({"a": [truth, wrong], "b": [wrong, truth]}, {"a": truth, "b": truth}).summary
    assert (summary["bpr_ods"], summary["bpr_oss"], summary["covering_oss"]) == (pytest.approx(0.5), 1, 1)


def test_lazy_arrays_are_read_by_volume(monkeypatch):
    labels, truth, reads = make_random_blocks(1, 9), make_random_blocks(2, 3), []
    expected = streamseg.evaluate(labels, truth).to_dict()

    class RecordingArray:
        shape, dtype, ndim = labels.shape, labels.dtype, 3

        def __getitem__(self, key):
            reads.append(len(labels[key]))
            return labels[key]

    monkeypatch.setattr(counts, "_VOXEL_BATCH_SIZE", 2 * labels[0].size)
    assert (
        streamseg.evaluate(da.from_array(RecordingArray(), chunks=(2, -1, -1), name=False), truth).to_dict() == expected
    )
    assert [count for count in reads if count] == [2, 2, 2]


def make_palette_image(frame):
    image = Image.fromarray(frame)
    image.putpalette([0, 0, 0, 200, 0, 0, 0, 200, 0])
    return image


@pytest.mark.parametrize(
    "to_image",
    [
        Image.fromarray,
        make_palette_image,
        lambda frame: make_palette_image(frame).convert("RGB"),
        lambda frame: Image.fromarray(frame).convert("RGBA"),
        lambda frame: Image.fromarray(frame.astype(np.uint16) * 255),
    ],
)
def test_image_mode_does_not_change_scores(tmp_path, to_image):
    truth = make_random_blocks(0, 3)
    directory = save_images(tmp_path / "labels", {1: truth[1], 4: truth[4]}, to_image, name="take2_frame{}.png")
    (directory / "._take2_frame1.png").write_bytes(b"resource fork")
    expected = streamseg.evaluate(make_random_blocks(1, 4), {1: truth[1], 4: truth[4]}).summary
    assert streamseg.evaluate(make_random_blocks(1, 4), tmp_path).summary == pytest.approx(expected)


def test_white_is_object_in_masks_and_unlabeled_in_id_images(tmp_path):
    mask = save_images(tmp_path / "mask", {0: np.array([[0, 255]])})
    ids = save_images(tmp_path / "ids", {0: np.array([[0, 255]]), 1: np.array([[0, 1]])})
    assert (open_ground_truth(mask).read(0)[0].tolist(), open_ground_truth(ids).read(0)[0].tolist()) == (
        [[0, 1]],
        [[0, -1]],
    )


def test_annotators_may_label_different_frames(tmp_path):
    save_images(tmp_path / "first", {0: make_halves(50)[0], 2: make_halves(50)[0]})
    save_images(tmp_path / "second", {2: make_halves(150)[0]})
    assert streamseg.evaluate(make_halves(50), tmp_path).levels.bpr_recall[0] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("truth", "cause"),
    [
        ({3: make_halves(9)[0]}, "labels frame 3, but the frames are 0 to 2"),
        (make_halves(9)[:, :50], r"\(50, 200\)"),
        (make_halves(9) * 0.5, "integers"),
        (np.full((3, 200, 200), -1), "no pixel"),
        ("no such directory", "not a directory"),
        (make_halves(9)[0], "must be a directory, an array"),
        ({"0": make_halves(9)[0]}, "by frame index"),
        (None, "must be a directory"),
    ],
)
def test_evaluate_rejects_invalid_ground_truth(truth, cause):
    with pytest.raises(InputError, match=cause):
        streamseg.evaluate(make_halves(9), truth)


@pytest.mark.parametrize("labels", [None, [], make_halves(9).tolist()], ids=["none", "empty", "lists"])
def test_evaluate_rejects_invalid_segmentation(labels):
    with pytest.raises(InputError, match="expected a result or an array"):
        streamseg.evaluate(labels, make_halves(9))


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("0.jpg", Image.Image.save, "lossless"),
        ("0.png", lambda image, path: image.resize((200, 200), Image.Resampling.BILINEAR).save(path), "blended"),
        ("0.tif", lambda image, path: image.save(path, append_images=[image], save_all=True), "several frames"),
    ],
)
def test_evaluate_rejects_ambiguous_label_images(tmp_path, name, write, cause):
    disc = np.hypot(*np.mgrid[-45:45, -45:45]) < 30
    write(Image.fromarray(disc.astype(np.uint8) * 255), tmp_path / name)
    with pytest.raises(InputError, match=cause):
        streamseg.evaluate(make_halves(9), tmp_path)


def test_small_segments_are_not_classified_as_interpolation(tmp_path):
    ids = np.arange(200).reshape(10, 20).repeat(2, axis=0).repeat(2, axis=1)
    np.testing.assert_array_equal(open_ground_truth(save_images(tmp_path / "labels", {0: ids})).read(0)[0], ids)


@pytest.mark.slow
def test_plot_does_not_overwrite_file(tmp_path):
    plot = tmp_path / "curves.png"
    streamseg.evaluate({"$\\bad{$": make_halves(90)}, {"$\\bad{$": make_halves(100)}, plot=plot)
    with Image.open(plot) as image:
        assert image.size == (1000, 600)
    with pytest.raises(StoreError, match="exists"):
        streamseg.evaluate(make_halves(90), make_halves(100), plot=plot)


@pytest.mark.slow
def test_cropped_result_uses_source_coordinates(tmp_path):
    truth = make_random_blocks(0, 3)
    video = save_images(tmp_path / "frames", dict(enumerate(COLORS[truth])))
    labels = save_images(tmp_path / "clips/one/labels", dict(enumerate(truth)))
    result = streamseg.segment(video, tmp_path / "results/one.zarr", frames="2:5", crop="10,30,70,40")
    levels = [np.asarray(result.labels(level=level)) for level in range(len(result.region_counts))]
    expected = streamseg.evaluate(levels, truth[2:5, 30:70, 10:80]).summary
    expected["object_iou"] = streamseg.evaluate(result.cut()[:], truth[2:5, 30:70, 10:80]).summary["object_iou"]
    assert streamseg.evaluate(result, labels).summary == pytest.approx(expected)
    output = CliRunner().invoke(app, ["evaluate", str(tmp_path / "results"), str(tmp_path / "clips"), "--json"])
    assert json.loads(output.stdout)["summary"] == pytest.approx(expected)
    with pytest.raises(InputError, match="labels frame 6"):
        streamseg.evaluate(result, dict(enumerate(truth, 1)))
    with pytest.raises(InputError, match=r"shape \(79, 100\)"):
        streamseg.evaluate(result, truth[:, 1:])


@pytest.mark.slow
def test_exported_masks_of_sequence_numbered_from_one_label_their_frames(tmp_path, caplog):
    frames = dict(enumerate(COLORS[make_random_blocks(0, 3)], 1))
    result = streamseg.segment(save_images(tmp_path / "frames", frames, name="img_{}.png"), frames="1:6")
    streamseg.export(result, tmp_path / "labels", frames="2:4")
    assert streamseg.evaluate(result, tmp_path / "labels").summary["object_iou"] == 1
    assert find_clips(tmp_path)[0].truth.frames == [2, 3]
    assert "has moved or changed" not in caplog.text
    (tmp_path / "frames/img_1.png").unlink()
    streamseg.evaluate(result, tmp_path / "labels")
    assert "has moved or changed" in caplog.text


@pytest.mark.parametrize(
    ("name", "numbers", "expected"),
    [
        ("{:05}.png", [1, 3], [0, 2]),
        ("{:05}_cp_masks.png", [1, 3], [0, 2]),
        ("{:05}.png", [0, 3], [0, 3]),
        ("mask_{}.png", [1, 3], [1, 3]),
    ],
)
def test_label_images_match_frame_files_or_count_from_zero(tmp_path, name, numbers, expected):
    labels = save_images(tmp_path / "labels", dict.fromkeys(numbers, make_halves(100)[0]), name=name)
    assert open_ground_truth(labels, [f"{number:05}.jpg" for number in range(1, 7)]).frames == expected


def test_label_image_of_deleted_frame_file_is_rejected(tmp_path):
    labels = save_images(tmp_path / "labels", dict.fromkeys([1, 2], make_halves(100)[0]))
    with pytest.raises(InputError, match=r"00002\.png is named after no frame's file"):
        open_ground_truth(labels, ["00001.jpg", "00003.jpg", "00004.jpg"])


@pytest.mark.slow
def test_frame_range_is_scored_without_source_video(tmp_path):
    truth = make_random_blocks(0, 3)
    video = save_images(tmp_path / "frames", dict(enumerate(COLORS[truth])))
    moved, in_memory = (streamseg.segment(source, frames="0:2") for source in (video, COLORS[truth]))
    expected = streamseg.evaluate(moved, truth).summary
    shutil.rmtree(video)
    for result in (moved, in_memory):
        assert streamseg.evaluate(result, truth).summary == expected
        with pytest.raises(InputError, match="labels frame 2"):
            streamseg.evaluate(result, {1: truth[0], 2: truth[1]})


@pytest.mark.slow
def test_results_pair_with_clips_by_video_name(tmp_path):
    clips, results, truths = (
        tmp_path / "clips",
        tmp_path / "results",
        {"one": make_random_blocks(0, 3), "two": make_random_blocks(1, 3)},
    )
    for name, truth in truths.items():
        save_images(clips / name / "frames", dict(enumerate(COLORS[truth[:2]])))
        save_images(clips / name / "labels", dict(enumerate(truth[:2])))
        save_images(tmp_path / "annotations" / name, dict(enumerate(truth[:2])))
    streamseg.segment([clips / name / "frames" for name in truths], results)
    (results / "._one-frames.zarr").write_bytes(b"resource fork")
    scores = streamseg.evaluate(results, clips).clips
    for name, truth in truths.items():
        single_clip = streamseg.evaluate(results / f"{name}-frames.zarr", truth[:2])
        assert scores.loc[f"{name}-frames"].tolist() == single_clip.clips.iloc[0].tolist()
        # The other clip's directory must not be read as a second annotator.
        assert (
            streamseg.evaluate(results / f"{name}-frames.zarr", tmp_path / "annotations").summary == single_clip.summary
        )
    shutil.rmtree(clips / "two")
    with pytest.raises(InputError, match="no truth named two-frames"):
        streamseg.evaluate(results, clips)


@pytest.mark.slow
def test_clusters_are_reported_separately_from_levels():
    truth = make_random_blocks(0, 3, (2, 4, 5))
    result = streamseg.segment(COLORS[truth], n_clusters=5)
    scores = streamseg.evaluate(result, truth)
    assert scores.levels.clusters.tolist() == result.region_counts
    assert scores.summary["object_iou"] == streamseg.evaluate(result.cut(), truth).summary["object_iou"]
    assert scores.to_dict()["at_n_clusters"] == streamseg.evaluate(result.cut(), truth).levels.iloc[0].to_dict()
    assert str(scores).splitlines()[len(result.region_counts) + 4].split()[::10] == ["K", "5.000"]


def test_selection_is_scored_as_mask():
    truth = make_random_blocks(0, 3, (3, 4, 5))
    selection = streamseg.segment(COLORS[truth], frames="1:3").select(ids=[1])
    assert streamseg.evaluate(selection, truth).summary == streamseg.evaluate(selection.mask(), truth[1:]).summary
