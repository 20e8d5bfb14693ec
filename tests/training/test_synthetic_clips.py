"""Synthetic training clips."""

import numpy as np
import pytest

from streamseg.evaluation.ground_truth import open_ground_truth
from streamseg.training.clips import Clip
from streamseg.training.dataset import GENERATORS
from streamseg.training.sprites import SourceFrames
from streamseg.training.synthetic_clips import animate_still, make_arena_clip, make_cell_clip, make_composite_clip
from streamseg.video import open_video
from tests.helpers.motion_scenes import compute_iou
from tests.helpers.results import read_clip


def make_sources(height=120, width=200, label_interval=1, object_id=1, kind="objects"):
    """Return source frames of a white rectangle that moves over a black background."""
    mask = np.zeros((12, height, width), bool)
    for frame in range(len(mask)):
        mask[frame, height // 3 : height * 2 // 3, width // 4 + frame // 2 : width // 2 + frame // 2] = True
    truth = np.where(np.arange(12)[:, None, None] % label_interval, -1, mask * object_id)
    return [SourceFrames.from_clip(Clip("rectangle", open_video(mask * np.uint8(255)), open_ground_truth(truth), kind))]


@pytest.mark.parametrize("seed", range(8))
def test_composite_clip_labels_match_objects(seed, monkeypatch):
    monkeypatch.setattr("streamseg.training.sprites.make_occluder_mask", lambda rng, size: np.zeros(size[::-1], bool))
    video, truth = read_clip(make_composite_clip(make_sources(), seed))
    gray = video.mean(axis=3)
    background = np.array([np.median(image[ids == 0]) for image, ids in zip(gray, truth, strict=True)])
    is_bright, is_object = gray > background[:, None, None] + 12, truth > 0
    assert (is_bright & is_object).sum() > 0.85 * (is_bright | is_object).sum()


@pytest.mark.parametrize("generate", [generate for generate, *_ in GENERATORS])
@pytest.mark.slow
def test_seed_determines_clip(generate):
    first, repeated, other = (read_clip(generate(make_sources(), seed))[0] for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{"height": 8, "width": 8}, {"width": 9}, {"label_interval": 5}, {"object_id": 60_000}, {"kind": "dense"}],
)
def test_generators_accept_unusual_sources(options):
    for generate, *_ in GENERATORS:
        for seed in range(2):
            clip = generate(make_sources(**options), seed)
            assert clip.kind != "dense" or read_clip(clip)[1].min() == 0, "a pixel has no label"


@pytest.mark.parametrize("generate", [make_arena_clip, make_cell_clip])
@pytest.mark.parametrize("seed", range(2))
def test_labels_of_plain_scenes_match_their_objects(generate, seed):
    video, truth = read_clip(generate(make_sources(), seed))
    color = video[len(video) // 2].astype(float)
    is_object = truth[len(video) // 2] > 0
    distances = [np.linalg.norm(color - color[mask].mean(axis=0), axis=2) for mask in (is_object, ~is_object)]
    assert compute_iou(distances[0] < distances[1], is_object) > 0.7


@pytest.mark.parametrize("seed", range(4))
def test_animated_still_labels_follow_objects(seed):
    source = make_sources()[0]
    video, truth = read_clip(animate_still(SourceFrames(source.images[:1], source.labels[:1], [0], "objects"), seed))
    gray = video.mean(axis=3)
    assert len(video) > 1
    assert compute_iou(gray > (gray.max(axis=(1, 2), keepdims=True) + gray.min()) / 2, truth > 0) > 0.85
