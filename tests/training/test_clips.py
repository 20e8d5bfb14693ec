"""Discovery of clips and stills, and clips.csv in the dialects that spreadsheets and editors write."""

import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from streamseg.errors import InputError
from streamseg.training.clips import find_clips
from streamseg.training.dataset import assign_folds


@pytest.fixture
def clip_directory(tmp_path):
    for name in ("train/007", "train/bear", "train/café", "validation/ice"):
        for subdirectory in ("frames", "labels"):
            (tmp_path / name / subdirectory).mkdir(parents=True)
            Image.fromarray(np.eye(8, dtype=np.uint8)).save(tmp_path / name / subdirectory / "00000.png")
    return tmp_path / "train"


@pytest.mark.parametrize(
    "table",
    [
        "clip,kind\ncafé,dense\nice,dense\n",
        "\ufeffClip; Kind\r\nCafé ;Dense\r\nbear;\r\n;\r\n",
        unicodedata.normalize("NFD", "clip\tkind\ncafé\tdense\n"),
        "clip,kind\n007,objects\nbear,objects\ncafé,dense\nnot copied,dense\n",
        "clip,kind\ncafé,dense\nCAFÉ,dense\n",
        "clip,split,kind\ncafé,train,dense\nbear,train,objects\ncafé,test,objects\nbear,test,dense\n",
    ],
)
def test_find_clips_reads_kinds_from_any_csv_dialect(clip_directory, table):
    (clip_directory.parent / "clips.csv").write_bytes(table.encode())
    assert [clip.is_dense for clip in find_clips(clip_directory)] == [False, False, True]


def test_find_clips_locates_table_from_inside_a_clip(clip_directory, monkeypatch):
    (clip_directory.parent / "clips.csv").write_text("clip,kind\nbear,dense\n")
    monkeypatch.chdir(clip_directory / "bear")
    assert [clip.is_dense for clip in find_clips(Path())] == [True]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("clip,kind\n7,dense\n", "no row for 007, and its row 7 names no clip"),
        ("My clips\nclip,kind\n", "first line names the columns"),
        ("clip,kind\nbear,sparse\n", "not 'sparse'"),
        ("clip,kind\nbear,dense\nbear,objects\n", "conflicting rows for bear"),
        ("clip,kind\nBear,\nbear ,dense\n", "conflicting rows for bear"),
        ("clip,kind,Kind\nbear,dense,objects\n", "more than one column named kind"),
    ],
)
def test_find_clips_rejects_ambiguous_table(clip_directory, table, message):
    (clip_directory / "clips.csv").write_text(table)
    with pytest.raises(InputError, match=message):
        find_clips(clip_directory)


def write_stills(directory, names):
    directory.mkdir()
    for name in names:
        Image.fromarray(np.zeros((8, 8, 3), np.uint8)).save(directory / f"{name}.jpg")
        Image.fromarray(3 * np.eye(8, dtype=np.uint8)).save(directory / f"{name}.png")


def test_find_clips_opens_stills_with_the_kind_of_their_directory(clip_directory):
    write_stills(clip_directory / "photos", "ab")
    (clip_directory / "clips.csv").write_text("clip,kind\nphotos,classes\nbear,foreground\n")
    clips = find_clips(clip_directory)
    assert [clip.kind for clip in clips] == ["objects", "foreground", "objects", "classes", "classes"]
    np.testing.assert_array_equal(clips[-1].read_labels(0, (8, 8)), 3 * np.eye(8))
    alone = find_clips(clip_directory / "photos")
    assert [(clip.name, clip.kind) for clip in alone] == [("photos/a.jpg", "classes"), ("photos/b.jpg", "classes")]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("b.png", "b.jpg has no labels"), ("b.jpg", "b.png labels no image"), ("*.jpg", "photos has no labels")],
)
def test_find_clips_rejects_unpaired_stills(clip_directory, pattern, message):
    write_stills(clip_directory / "photos", "ab")
    for path in (clip_directory / "photos").glob(pattern):
        path.unlink()
    with pytest.raises(InputError, match=message):
        find_clips(clip_directory)


def test_find_clips_rejects_listed_clip_without_labels(clip_directory):
    (clip_directory / "bear/labels").rename(clip_directory / "bear/masks")
    assert len(find_clips(clip_directory)) == 2
    (clip_directory / "clips.csv").write_text("clip,kind\nbear,dense\n")
    with pytest.raises(InputError, match="bear has no labels"):
        find_clips(clip_directory)


def test_assign_folds_keeps_consecutive_stills_together(clip_directory):
    write_stills(clip_directory / "photos", "abcdef")
    assert assign_folds(find_clips(clip_directory)) == [0, 1, 2, 0, 0, 1, 1, 2, 2]
