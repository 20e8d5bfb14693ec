"""Directories of images, single images and animations."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from streamseg.errors import InputError
from streamseg.video import open_video, reopen_video
from tests.video.samples import CLIP, GRAY, read_frames, to_12_bit, to_rgb


@pytest.fixture
def directory(tmp_path):
    directory = tmp_path / "take [1]"
    directory.mkdir()
    for t, frame in enumerate(CLIP):
        Image.fromarray(frame).save(directory / f"cam2_f{t}.png")
    (directory / "._cam2_f0.png").write_text("macOS resource fork")
    (directory / "notes.txt").write_text("not a frame")
    return directory


def test_directory_and_glob_use_natural_order(directory):
    (directory / "cam2_f3.png.bak").write_bytes((directory / "cam2_f3.png").read_bytes())
    np.testing.assert_array_equal(read_frames(directory), CLIP)
    directory = directory.rename(directory.with_name("plain"))
    Image.fromarray(CLIP[0]).save(directory / "cam10_f0.jpg")
    np.testing.assert_array_equal(read_frames(directory / "cam2_*"), CLIP)
    with pytest.raises(InputError, match=r"mixes \.jpg and \.png"):
        open_video(directory)


def test_corrupt_or_mismatched_image_is_named(directory):
    (directory / "cam2_f9.png").write_bytes((directory / "cam2_f9.png").read_bytes()[:200])
    with pytest.raises(InputError, match=r"cam2_f9\.png.*frames=0:9"):
        read_frames(directory, frames="2:")
    Image.fromarray(CLIP[0, :9]).save(directory / "cam2_f6.png")
    with pytest.raises(InputError, match=r"cam2_f6\.png is 64x9.*frames=0:6"):
        read_frames(directory)


@pytest.mark.parametrize("encoding", [".png", ".tif"])
@pytest.mark.parametrize("name", ["{}.png", "{}.tif", "{}.jpg", "{}", "frame.{:04}", "{}.dat"])
def test_12_bit_color_images_under_any_suffix(tmp_path, encoding, name):
    for t, frame in enumerate(CLIP):
        (tmp_path / name.format(t)).write_bytes(cv2.imencode(encoding, to_12_bit(frame[..., ::-1]))[1])
    np.testing.assert_array_equal(read_frames(tmp_path), CLIP)
    np.testing.assert_array_equal(read_frames(tmp_path / name.format(3)), CLIP[3:4])


def test_frame_without_suffix_is_not_skipped(directory):
    (directory / "cam2_f4.png").rename(directory / "cam2_f4")
    np.testing.assert_array_equal(read_frames(directory), CLIP)


def test_exif_orientation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # rotate 90 degrees clockwise
    Image.fromarray(GRAY[0]).save(tmp_path / "0.jpg", exif=exif, quality=100)
    np.testing.assert_allclose(read_frames(tmp_path)[0, ..., 0], np.rot90(GRAY[0], -1), atol=3)


def test_raw_motion_jpeg_is_not_one_image(tmp_path):
    (tmp_path / "clip.mjpeg").write_bytes(b"".join(cv2.imencode(".jpg", frame)[1].tobytes() for frame in CLIP))
    assert open_video(tmp_path / "clip.mjpeg").n_frames == 12


def test_stereo_photograph_is_one_image(tmp_path):
    Image.fromarray(CLIP[0]).save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[Image.fromarray(CLIP[1])])
    assert open_video(tmp_path / "a.jpg").n_frames == 1


def test_missing_empty_and_changed_inputs_are_named(directory, tmp_path):
    with pytest.raises(InputError, match=r"nothing\.mp4 does not exist"):
        open_video(tmp_path / "nothing.mp4")
    with pytest.raises(InputError, match="no images"):
        open_video(tmp_path)
    description = open_video(directory).describe()
    (directory / "cam2_f11.png").unlink()
    with pytest.raises(InputError, match="has changed"):
        reopen_video(description)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_only_shell_order_becomes_natural_order(tmp_path, suffix):
    paths = [str(tmp_path / f"f{t}.{suffix}") for t in range(len(CLIP))]
    for path, frame in zip(paths, CLIP, strict=True):
        Image.fromarray(frame).save(path)
    np.testing.assert_array_equal(read_frames(sorted(paths)), CLIP)
    np.testing.assert_array_equal(read_frames(sorted(paths, key=lambda path: path.replace(".", ""))), CLIP)  # en_US
    np.testing.assert_array_equal(read_frames(paths[::-1]), CLIP[::-1])
    titles = [str(Path(paths[t]).rename(tmp_path / f"{name}.{suffix}")) for t, name in enumerate(("Go", "On", "end"))]
    np.testing.assert_array_equal(read_frames(titles), CLIP[:3])


def test_relative_path_survives_removal_of_working_directory(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "stack.tif", CLIP)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    description = open_video("../stack.tif").describe()
    monkeypatch.chdir(tmp_path.parent)
    (tmp_path / "work").rmdir()
    np.testing.assert_array_equal(list(reopen_video(description).read()), CLIP)


def write_grid(directory, template, first_values=(0, 1)):
    """Write four times of CLIP's first two channels, and return the paths."""
    paths = []
    for channel, value in enumerate(first_values):
        for t in range(4):
            paths.append(directory / template.format(value, t))
            Image.fromarray(CLIP[t, ..., channel]).save(paths[-1])
    return paths


@pytest.mark.parametrize(
    "template", ["img_channel{:03}_position000_time{:09}_z000.tif", "t{1:03}_ch{0:02}.png", "run_w{}_t{}.tif"]
)
def test_numbered_channels_are_combined(tmp_path, template):
    paths = write_grid(tmp_path, template)
    for source in (tmp_path, sorted(paths)):
        np.testing.assert_array_equal(read_frames(source), CLIP[:4, ..., [0, 1, 0]])
    paths[-1].unlink()
    with pytest.raises(InputError, match="1 of 2 channels"):
        open_video(tmp_path)


@pytest.mark.parametrize(
    ("template", "first_values"),
    [
        ("img_channel000_position{:03}_time{:09}_z000.tif", (0, 1)),
        ("img_{1:09}_{0}_000.tif", ("DAPI", "GFP")),
        ("{}_{}.png", (1, 2)),
        ("t{1}_z{0}.png", (1, 2)),
        ("{1:04}{0}.png", ("", "_mask")),
    ],
)
def test_several_series_are_refused_unless_listed(tmp_path, template, first_values):
    paths = write_grid(tmp_path, template, first_values)
    with pytest.raises(InputError, match=r"several series.*glob"):
        open_video(tmp_path)
    np.testing.assert_array_equal(read_frames(paths[:4]), to_rgb(CLIP[:4, ..., 0]))


@pytest.mark.parametrize(
    "template",
    [
        "2024-05-0{day}_1{hour}-00-00.png",
        "IMG_2024050{day}_1{hour}0000.png",
        "A1_0{day}d1{hour}h00m.png",
        "f{t}_day{day}_{hour}.png",
        "t{day}.{hour}s.png",
        "c{t}.png",
    ],
)
def test_dates_and_times_in_names_are_one_series(tmp_path, template):
    for t, frame in enumerate(CLIP):
        Image.fromarray(frame).save(tmp_path / template.format(t=t, day=1 + t // 4, hour=t % 4))
    np.testing.assert_array_equal(read_frames(tmp_path), CLIP)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"format": "PNG"}, 0),
        ({"format": "WEBP", "lossless": True}, 0),
        ({"format": "AVIF", "quality": 100, "subsampling": "4:4:4", "speed": 10}, 4),
    ],
)
def test_animation_frames_and_timing(tmp_path, options, tolerance):
    first, *others = map(Image.fromarray, CLIP)
    durations = [100, 30, 250] * 4
    path = tmp_path / f"clip.{options['format'].lower()}"
    first.save(path, save_all=True, append_images=others, duration=durations, **options)
    np.testing.assert_allclose(read_frames(path), CLIP, atol=tolerance)
    np.testing.assert_allclose(np.diff(open_video(path).timestamps) * 1000, durations[:-1])
    assert open_video([path, path]).n_frames == 24


def test_apng_default_image_is_not_a_frame(tmp_path):
    first, *others = map(Image.fromarray, CLIP)
    first.save(tmp_path / "clip.png", save_all=True, append_images=others, default_image=True)
    np.testing.assert_array_equal(read_frames(tmp_path / "clip.png"), CLIP[1:])


def test_truncated_animation_reports_valid_frame_count(tmp_path):
    first, *others = map(Image.fromarray, CLIP)
    path = tmp_path / "clip.png"
    first.save(path, save_all=True, append_images=others)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(InputError, match="the first 11 frames are good"):
        open_video(path)
