"""The annotation formats of objects, each read back by a third party's reader."""

import configparser
import csv
import json
import xml.etree.ElementTree as ET

import cv2
import fsspec
import motmetrics
import numpy as np
import pytest
import supervision
from cvat_sdk.masks import decode_mask
from cvatkit import CvatReader
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from skimage.measure import regionprops

import streamseg
from streamseg.errors import OptionError, StoreError
from streamseg.exports import cvat, ytvis
from streamseg.exports.polygons import trace_polygons
from tests.helpers.moving_disc import FIRST_FRAME, HEIGHT, LEFT, TOP, WIDTH, get_disc_result

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools", "ignore:::motmetrics.io")

NAMES = {3: "no", 7: '<a href="x">&amp;\'ü🐟: #{0}', 9: "no", 300: "two\nlines\x01"}
CATEGORIES = sorted(set(NAMES.values()))
FRAME_RANGE = "4:20"
SPAN = slice(4 - FIRST_FRAME, 20 - FIRST_FRAME)


def make_labels():
    """Return objects with a hole, two parts, one pixel and a gap in time, and frames with none."""
    labels = np.zeros((28, 72, 100), np.uint32)
    for index, frame in enumerate(labels):
        cv2.circle(frame.view(np.int32), (20 + index, 30), 12, 3, thickness=5)
        frame[60:, 90:] = frame[60:, 70:80] = 7
        frame[0, 0] = 9 * (index > 3)
        frame[:, 64:66] = 300 * (index < 14)
    labels[[0, 8, 9]] = 0
    return labels


LABELS = make_labels()
EXPECTED = LABELS[SPAN]


@pytest.fixture(scope="module")
def objects():
    return streamseg.track(get_disc_result(), masks=LABELS, keep_ids=True)


@pytest.fixture(autouse=True)
def object_names(monkeypatch):
    """Give names to the objects, which only prompts or a detector could do, with inexact masks."""
    monkeypatch.setattr("streamseg.exports.export_source.read_object_names", lambda _: NAMES)


def list_boxes(labels, first_frame, left, top):
    """Return [frame, id, x, y, width, height] for each object in each frame."""
    regions = ((frame, region) for frame, image in enumerate(labels, first_frame) for region in regionprops(image))
    return [
        [frame, region.label, region.bbox[1] + left, region.bbox[0] + top, *region.image.shape[::-1]]
        for frame, region in regions
    ]


def assert_images_match_video(paths):
    images = np.array([Image.open(path) for path in paths], float)
    frames = np.array(list(get_disc_result().video().read()))[SPAN]
    errors = np.abs(images[:, np.newaxis] - frames).mean(axis=(2, 3, 4))
    assert errors.argmin(axis=1).tolist() == list(range(len(frames)))
    assert errors.diagonal().max() < 4


def make_random_labels(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, rng.integers(1, 4), rng.integers(1, 7, 2), np.uint8) + np.uint8(seed % 2)
    return labels.repeat(rng.integers(1, 4), 0).repeat(rng.integers(1, 4), 1)


def test_coco_keeps_ids_and_names_of_selected_objects(objects, tmp_path):
    streamseg.export(objects, tmp_path / "out.json", frames=FRAME_RANGE, ids=[7, 300])
    dataset = COCO(tmp_path / "out.json")
    assert dataset.getImgIds() == list(range(4, 20))
    decoded = np.zeros_like(EXPECTED)
    for annotation in dataset.anns.values():
        decoded[annotation["image_id"] - 4][dataset.annToMask(annotation) > 0] = annotation["track_id"]
        assert dataset.cats[annotation["category_id"]]["name"] == NAMES[annotation["track_id"]]
    np.testing.assert_array_equal(decoded, EXPECTED * np.isin(EXPECTED, [7, 300]))


def test_mot_file_uses_source_frames_and_pixels(objects, tmp_path):
    streamseg.export(objects, tmp_path / "tracks.txt", "mot", frames=FRAME_RANGE, ids=[3, 7, 300])
    table = motmetrics.io.loadtxt(tmp_path / "tracks.txt", min_confidence=1).reset_index()  # converts pixels to 0-based
    assert table.iloc[:, :6].to_numpy().tolist() == list_boxes(EXPECTED * (EXPECTED != 9), 4 + 1, LEFT, TOP)


@pytest.mark.slow
def test_mot_of_selection_omits_empty_frames(tmp_path):
    result = get_disc_result()
    selection = result.select(frame=FIRST_FRAME, points=[(32, 36)])
    streamseg.export(selection, tmp_path / "tracks.txt", "mot")
    table = motmetrics.io.loadtxt(tmp_path / "tracks.txt").reset_index()
    assert table.iloc[:, :6].to_numpy().tolist() == list_boxes(selection.cut()[:], FIRST_FRAME + 1, LEFT, TOP)


def test_mot_sequence_refers_to_its_own_images(objects, tmp_path):
    sequence = tmp_path / "street-01"
    streamseg.export(objects, sequence, "mot", frames=FRAME_RANGE)
    table = motmetrics.io.loadtxt(sequence / "gt/gt.txt", "mot16", min_confidence=1).reset_index()
    assert table.iloc[:, :6].to_numpy().tolist() == list_boxes(EXPECTED, 1, 0, 0)
    names = (sequence / "gt/labels.txt").read_text(encoding="utf-8").splitlines()
    assert names == [NAMES[7], "no", "two lines "]
    assert [CATEGORIES[number - 1] for number in table["ClassId"]] == [NAMES[each] for each in table["Id"]]
    info = configparser.ConfigParser()
    info.read(sequence / "seqinfo.ini")
    keys = ("name", "frameRate", "seqLength", "imWidth", "imHeight")
    assert [info["Sequence"][key] for key in keys] == ["street-01", "25", "16", "100", "72"]
    assert_images_match_video(sequence / "img1" / f"{number:06}.jpg" for number in range(1, 17))


def test_yolo_round_trips_through_supervision(objects, tmp_path):
    streamseg.export(objects, tmp_path, "yolo", frames=FRAME_RANGE)
    paths = (str(tmp_path / name) for name in ("images/train", "labels/train", "data.yaml"))
    dataset = supervision.DetectionDataset.from_yolo(*paths)
    assert dataset.classes == CATEGORIES
    assert_images_match_video(sorted(dataset.image_paths))
    assert (tmp_path / "labels/train/00010.txt").read_text() == ""
    decoded = np.zeros_like(EXPECTED)
    with (tmp_path / "ids.csv").open() as file:
        for row in csv.DictReader(file):
            frame = int(row["file"][-9:-4])
            detection = dataset.annotations[str(tmp_path / f"images/train/{frame:05}.jpg")][int(row["line"]) - 1]
            decoded[frame - 4][detection.mask[0]] = int(row["id"])
            assert dataset.classes[detection.class_id[0]] == NAMES[int(row["id"])]
    # Only the line that joins the two parts of object 7 is added.
    assert (decoded != EXPECTED).sum(axis=(1, 2)).max() == 10
    decoded[:, 60:, 80:90] = 0
    np.testing.assert_array_equal(decoded, EXPECTED)


@pytest.mark.parametrize("seed", range(30))
def test_polygon_covers_mask_and_adds_only_joining_lines(seed):
    labels = make_random_labels(seed)
    polygons = dict(trace_polygons(labels))
    assert list(polygons) == np.unique(labels[labels > 0]).tolist()
    for object_id, polygon in polygons.items():
        filled = cv2.fillPoly(np.zeros_like(labels), [polygon], 1) > 0
        outline = cv2.polylines(np.zeros_like(labels), [polygon], True, 1) > 0
        assert len(polygon) >= 3
        np.testing.assert_array_equal(filled, (labels == object_id) | outline)


def read_cvat(path):
    """Return the images, and the labels (t, y, x) with the name of each id."""
    reader = CvatReader(path)
    images = reader.get_images()
    labels = {image.name: np.zeros((image.height, image.width), np.uint32) for image in images}
    names = {}
    for mask in reader.get_masks():
        box = (mask.left, mask.top, mask.left + mask.width - 1, mask.top + mask.height - 1)
        points = [*map(int, mask.rle.split(",")), *box]
        object_id = int(mask.attributes["object_id"])
        is_inside = decode_mask(points, image_width=mask.image_width, image_height=mask.image_height)
        labels[mask.image_name][is_inside] = object_id
        names[object_id] = mask.label
    assert reader.get_labels() == sorted(set(names.values()))
    return images, np.array(list(labels.values())), names


def test_cvat_file_uses_source_frames_and_pixels(objects, tmp_path):
    streamseg.export(objects, tmp_path / "out.xml", frames=FRAME_RANGE)
    images, labels, names = read_cvat(tmp_path / "out.xml")
    assert [(image.id, image.name) for image in images] == [(frame, f"frame_{frame:06}.jpg") for frame in range(4, 20)]
    assert names == {**NAMES, 300: "two lines "}
    padding = ((0, 0), (TOP, HEIGHT - 72 - TOP), (LEFT, WIDTH - 100 - LEFT))
    np.testing.assert_array_equal(labels, np.pad(EXPECTED, padding))
    assert all(mask.get("group_id") == mask[0].text for mask in ET.parse(tmp_path / "out.xml").iter("mask"))


def test_cvat_directory_refers_to_its_own_images(objects, tmp_path):
    streamseg.export(objects, tmp_path, "cvat", frames=FRAME_RANGE)
    images, labels, _ = read_cvat(tmp_path / "annotations.xml")
    assert [image.id for image in images] == list(range(16))
    np.testing.assert_array_equal(labels, EXPECTED)
    assert_images_match_video(tmp_path / "images" / image.name for image in images)


@pytest.mark.parametrize("seed", range(30))
def test_run_counts_decode_to_masks(seed):
    labels = make_random_labels(seed)
    height, width = labels.shape
    row_major = np.zeros_like(labels)
    column_major = np.zeros_like(labels)
    for counts, (object_id, x, y, box_width, box_height) in cvat._encode_masks(labels):
        points = [*json.loads(f"[{counts}]"), x, y, x + box_width - 1, y + box_height - 1]
        row_major[decode_mask(points, image_width=width, image_height=height)] = object_id
        assert 0 not in points[1:-4]
    for object_id, segmentation, _, _ in ytvis._annotate_frame(labels):
        column_major[coco_masks.decode(coco_masks.frPyObjects(json.loads(segmentation), height, width)) > 0] = object_id
    np.testing.assert_array_equal([row_major, column_major], [labels, labels])


def test_ytvis_round_trips_through_pycocotools(objects, tmp_path):
    streamseg.export(objects, tmp_path / "clip", "ytvis", frames=FRAME_RANGE)
    streamseg.export(objects, tmp_path / "clip.json", "ytvis", frames=FRAME_RANGE)
    document = json.loads((tmp_path / "clip/instances.json").read_text())
    assert json.loads((tmp_path / "clip.json").read_text()) == document
    (video,) = document["videos"]
    assert (video["length"], video["height"], video["width"]) == EXPECTED.shape
    assert_images_match_video(tmp_path / "clip/JPEGImages" / name for name in video["file_names"])
    names = {category["id"]: category["name"] for category in document["categories"]}
    assert {track["id"]: names[track["category_id"]] for track in document["annotations"]} == NAMES
    for track in document["annotations"]:
        entries = zip(track["id"] == EXPECTED, track["segmentations"], track["bboxes"], track["areas"], strict=True)
        for expected, segmentation, box, area in entries:
            if not expected.any():
                assert (segmentation, box, area) == (None, None, None)
                continue
            mask = coco_masks.frPyObjects(segmentation, track["height"], track["width"])
            np.testing.assert_array_equal(coco_masks.decode(mask), expected)
            assert (box, area) == (coco_masks.toBbox(mask).tolist(), coco_masks.area(mask))


def test_ytvis_rejects_too_many_entries(objects, tmp_path, monkeypatch):
    monkeypatch.setattr(ytvis, "MAX_ENTRY_COUNT", 100)
    with pytest.raises(OptionError, match="`frames`"):
        streamseg.export(objects, tmp_path / "clip", "ytvis")
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_export_rejects_any_listed_mask_as_destination(tmp_path):
    masks = {frame: tmp_path / f"{frame}.tif" for frame in (4, 5, 6)}
    for frame, path in masks.items():
        Image.fromarray(np.uint16(LABELS[frame])).save(path)
    objects = streamseg.track(get_disc_result(), masks=masks, keep_ids=True)
    for destination in (*masks.values(), tmp_path):
        with pytest.raises(StoreError, match="over the input"):
            streamseg.export(objects, destination, overwrite=True)


def test_frames_without_objects_give_valid_files(objects, tmp_path):
    for name, format in (("a.json", "ytvis"), ("b.json", "coco"), ("c.txt", "mot"), ("d.xml", "cvat")):
        streamseg.export(objects, tmp_path / name, format, frames="10:12")
    assert [json.loads((tmp_path / name).read_text())["annotations"] for name in ("a.json", "b.json")] == [[], []]
    assert (tmp_path / "c.txt").read_text() == ""
    assert CvatReader(tmp_path / "d.xml").count_annotations() == {"polygons": 0, "boxes": 0, "masks": 0, "images": 2}


@pytest.mark.parametrize(
    ("format", "subdirectory"), [("mot", "gt"), ("yolo", "images"), ("cvat", "images"), ("ytvis", "JPEGImages")]
)
def test_overwrite_replaces_dataset_unless_it_has_other_files(objects, tmp_path, format, subdirectory):
    output = tmp_path / "out"
    streamseg.export(objects, output, format, frames="4:9")
    streamseg.export(objects, output, format, frames="20:22", overwrite=True)
    assert len(list(output.rglob("*.jpg"))) == 2
    streamseg.export(objects, f"memory://{tmp_path}/out", format, frames="20:22")
    files = {path.relative_to(output).as_posix(): path.read_bytes() for path in output.rglob("*.*")}
    assert dict(fsspec.get_mapper(f"memory://{tmp_path}/out")) == files
    (output / subdirectory / "photo.jpg").touch()
    with pytest.raises(StoreError, match=f"other files, such as {subdirectory}/photo.jpg"):
        streamseg.export(objects, output, format, overwrite=True)
