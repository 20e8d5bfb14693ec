"""Rendered videos and contact sheets."""

import cv2
import numpy as np
import pytest

import streamseg
from streamseg.errors import InputError
from streamseg.result import drawing
from streamseg.video import open_video
from tests.helpers.moving_disc import (
    FIRST_FRAME,
    FRAME_COUNT,
    SUBCLIP,
    TIMESTAMPS,
    get_disc_result,
    make_disc_frames,
)


@pytest.fixture(scope="module")
def result():
    return get_disc_result()


@pytest.fixture(scope="module")
def labels(result):
    return result.labels(n_regions=5).compute()


@pytest.mark.parametrize("style", ["overlay", "boundaries", "mean", "side-by-side"])
def test_render_preserves_timestamps_and_colors(result, labels, tmp_path, style, run_command):
    assert run_command("render", result.store.url, tmp_path / "out.mp4", "--n-regions", 5, "--style", style)[0] == 0
    video = open_video(tmp_path / "out.mp4")
    np.testing.assert_allclose(video.timestamps, TIMESTAMPS[FIRST_FRAME:] - TIMESTAMPS[FIRST_FRAME], atol=1e-4)
    rendered = np.array(list(video.read()))
    source = make_disc_frames()[SUBCLIP]
    colors = drawing.PALETTE[labels]
    expected = {"overlay": 0.55 * source + 0.45 * colors, "side-by-side": np.concatenate([source, colors], 2)}
    expected["mean"] = np.array([source[labels == region].mean(axis=0) for region in range(1, 6)])[labels - 1]
    assert np.median(np.abs(rendered - expected.get(style, source).astype(float)).max(axis=3)) < 12


def test_contact_sheet_draws_ids(result, tmp_path):
    for name, show_ids in (("plain.png", False), ("ids.png", True)):
        streamseg.render(result, tmp_path / name, n_regions=3, show_ids=show_ids)
    plain, with_ids = (cv2.imread(tmp_path / name) for name in ("plain.png", "ids.png"))
    assert plain.shape == (4 * 76 - 4, 3 * 104 - 4, 3)
    assert 0 < (plain != with_ids).any(axis=2).mean() < 0.15


def test_render_requires_video_argument_for_array_source(tmp_path):
    clip = make_disc_frames()[:4, :31, :33]
    streamseg.render(streamseg.segment(clip, tmp_path / "out.zarr"), tmp_path / "immediate.mp4")
    with pytest.raises(InputError, match="`video`"):
        streamseg.render(tmp_path / "out.zarr", tmp_path / "later.mp4")
    with pytest.raises(InputError, match="4 or more frames"):
        streamseg.render(tmp_path / "out.zarr", tmp_path / "later.mp4", video=clip[:3])
    streamseg.render(tmp_path / "out.zarr", tmp_path / "later.mp4", video=clip)
    assert open_video(tmp_path / "later.mp4").shape == (4, 31, 33)


def test_render_rejects_video_of_different_size(result, tmp_path):
    width, height = result.manifest.source["size"]
    with pytest.raises(InputError, match=f"not the video that was segmented.*{width}x{height}"):
        streamseg.render(result, tmp_path / "sheet.png", video=np.zeros((FRAME_COUNT, height + 8, width, 3), np.uint8))
