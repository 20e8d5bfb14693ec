"""The intensity range shows the objects of every channel, whatever else the video holds."""

import numpy as np
import pytest
import tifffile

import streamseg
from streamseg.errors import StoreError
from streamseg.video import open_video, reopen_video
from streamseg.video.intensity import estimate_intensity_range, measure_intensity
from streamseg.video.opening import open_from_description
from tests.video.samples import CLIP, GRAY, read_frames, to_12_bit


def make_cells(radius=10, contrast=150, size=160):
    """Return dim 12-bit frames of three moving cells, and the cells' mask."""
    t, y, x = np.ogrid[:12, :size, :size]
    mask = sum((x - cx - t) ** 2 + (y - cy) ** 2 < radius**2 for cx, cy in [(30, 40), (100, 50), (60, 120)]) > 0
    return np.random.default_rng(0).poisson(100 + contrast * mask).astype(np.uint16), mask


def measure_contrast(channel, mask):
    return np.median(channel[mask]) - np.median(channel[~mask])


@pytest.mark.parametrize("dtype", [np.uint16, np.int32, np.float32])
@pytest.mark.parametrize(
    ("index", "value"),
    [
        (np.s_[6, 5:9, 5:9], 4095),
        (np.s_[:, 5:17, 5:17], 4095),
        (np.s_[:, 5:9, 5:9], 65535),
        (np.s_[:, 20, 20], 65535),
        (np.s_[4], 4095),
    ],
)
def test_bright_outlier_keeps_contrast(index, value, dtype):
    frames, mask = make_cells()
    frames[index] = value
    assert measure_contrast(read_frames(frames.astype(dtype))[..., 0], mask) > 60


@pytest.mark.parametrize("index", [np.s_[:, 5:9, 5:9], np.s_[4]])
def test_dark_outlier_keeps_contrast(index):
    frames, mask = make_cells()
    frames += 20_000
    frames[index] = 0
    assert measure_contrast(read_frames(frames)[..., 0], mask) > 50


@pytest.mark.parametrize("size", [160, 512])
def test_sparse_cells_are_not_clipped(size):
    frames, mask = make_cells(radius=4, contrast=700, size=size)
    frames[3, 5:9, 5:9] = 65535
    pixels = read_frames(frames)[..., 0]
    assert measure_contrast(pixels, mask) > 60
    assert (pixels[mask] == 255).mean() < 0.01
    assert pixels[0][~mask[0]].std() < 5


@pytest.mark.parametrize(("gain", "offset"), [(1, 20_000), (14, 0), (150, 500)])
def test_each_channel_has_its_own_range(gain, offset):
    frames, mask = make_cells()
    pixels = read_frames(np.stack([frames, frames[:, ::-1] * gain + offset], axis=1), axes="tcyx")
    assert measure_contrast(pixels[..., 0], mask) > 100
    assert measure_contrast(pixels[..., 1], mask[:, ::-1]) > 80


@pytest.mark.parametrize("mean", [0.1, 100, 3000, 20_000])
def test_noise_of_empty_channel_is_not_amplified(mean):
    frames, mask = make_cells()
    noise = np.random.default_rng(1).poisson(mean, frames.shape).astype(np.uint16)
    pixels = read_frames(np.stack([frames + 1000, noise], axis=1), axes="tcyx")
    assert measure_contrast(pixels[..., 0], mask) > 100
    assert pixels[..., 1].std() < 6


def test_color_image_with_weak_channel_keeps_its_pixels():
    clip = CLIP // np.uint8([1, 2, 20])
    np.testing.assert_array_equal(read_frames(clip / 255), clip)
    np.testing.assert_array_equal(read_frames(to_12_bit(clip)), clip)


def test_dark_image_with_highlight_keeps_its_pixels():
    clip = CLIP // 10
    clip[:, 10:14, 10:14] = 250
    np.testing.assert_array_equal(read_frames(clip / 255), clip)


def test_range_is_constant_over_time():
    frames = GRAY.astype(np.uint16) + 1000
    frames[8] += 100
    pixels = read_frames(frames)[..., 0].astype(int)
    assert np.ptp(pixels[:, :8]) > 60
    assert np.unique(pixels[frames == 1160]).size == 1


@pytest.mark.parametrize("seed", range(5))
def test_range_is_independent_of_volume_split(seed):
    rng = np.random.default_rng(seed)
    frames = make_cells()[0][..., np.newaxis] * rng.integers(1, 9, (12, 1, 1, 2), np.uint16)
    parts = np.split(frames, np.sort(rng.choice(range(1, 12), 3, replace=False)))
    assert estimate_intensity_range(map(measure_intensity, parts)) == open_video(frames, axes="tyxc").intensity


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [
        (np.float64, 1 / 255, 1e9),
        (np.float64, 1 / 255, -1e6),
        (np.float64, 1e-12, 0.3),
        (np.float64, 1, 1.2345e15),
        (np.int64, 1, 1_234_567_890_123),
        (np.int32, 1, -2_000_000_001),
        (np.uint32, 1, 4_000_000_001),
    ],
)
@pytest.mark.parametrize("has_outliers", [False, True])
def test_large_offset_does_not_change_pixels(dtype, gain, offset, has_outliers):
    values = GRAY.astype(dtype)
    if has_outliers:
        values[4] = 100
        values[:, 20, 20] = 60_000
        if dtype is np.float64:
            values[3, :9] = np.nan
    expected = read_frames(values + 1000)
    assert np.ptp(expected) == 255
    np.testing.assert_allclose(read_frames(values * gain + offset).astype(int), expected, atol=1)


def test_large_offset_is_subtracted_for_each_channel():
    values = CLIP.astype(float)
    values[5] = np.nan
    expected = read_frames(values + 1000)
    np.testing.assert_allclose(read_frames(values + np.array([1e12, 1000, -1e9])).astype(int), expected, atol=1)


def test_explicit_range_with_large_offset():
    np.testing.assert_array_equal(read_frames(CLIP / 255 + 1e9, intensity_range=(1e9, 1e9 + 1)), CLIP)


def test_non_finite_values_are_black():
    clip = CLIP / 255
    clip[3] = np.nan
    clip[4, :9] = -np.inf
    np.testing.assert_array_equal(read_frames(clip), np.where(np.isfinite(clip), CLIP, 0))


def test_grayscale_and_color_parts_share_a_range():
    pixels = read_frames([to_12_bit(GRAY), to_12_bit(CLIP)])
    np.testing.assert_array_equal(pixels[12:], CLIP)


@pytest.mark.parametrize("argument", ["100:610", "100,610", (100, 610), ["100:610"], [[100, 610]] * 3])
def test_explicit_range(argument):
    np.testing.assert_array_equal(read_frames(CLIP * np.uint16(2) + 100, intensity_range=argument), CLIP)


@pytest.mark.parametrize("argument", ["0:255,-10:245,5:260", ["0:255", "-10:245", "5:260"]])
def test_explicit_range_for_each_channel_applies_to_uint8(argument):
    np.testing.assert_array_equal(read_frames(CLIP, intensity_range=argument), CLIP + np.array([0, 10, -5]))


def test_description_with_one_pair_and_no_dtype_reopens(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", GRAY + np.uint16(1000))
    description = open_video(tmp_path / "stack.tif").describe() | {"intensity": [1000.0, 1255.0]}
    del description["dtype"]
    np.testing.assert_array_equal(reopen_video(description).frame(0)[..., 0], GRAY[0])


def test_described_range_applies_to_moved_input_but_not_to_ingested_copy(tmp_path):
    frames = CLIP + np.uint16(1000)
    description = open_video(frames, intensity_range="1000:1255").describe()
    streamseg.ingest(frames, tmp_path / "copy.zarr", intensity_range="1000:1255")
    for source in (frames.copy(), tmp_path / "copy.zarr"):
        np.testing.assert_array_equal(list(open_from_description(source, description).read()), CLIP)


def test_segment_refuses_store_of_another_range(tmp_path):
    frames = CLIP[:2] + np.uint16(1000)
    result = streamseg.segment(frames, tmp_path / "out.zarr", intensity_range=(1000, 1255))
    np.testing.assert_array_equal(list(result.video().read()), CLIP[:2])
    with pytest.raises(StoreError, match=r"intensity.range"):
        streamseg.segment(frames, tmp_path / "out.zarr", intensity_range=(1000, 1500))
