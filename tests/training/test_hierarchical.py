import numpy as np
import pytest
from PIL import Image

import streamseg
from streamseg.errors import InputError
from streamseg.video import write_video
from tests.helpers.scenes import compute_best_iou, make_moving_discs

pytestmark = pytest.mark.slow


def write_clip(directory, video, truth, every=1):
    (directory / "labels").mkdir(parents=True)
    write_video(directory / "video.mp4", video)
    for frame in range(0, len(truth), every):
        Image.fromarray(truth[frame]).save(directory / f"labels/{frame:05}.png")


def test_model_trained_on_two_clips_segments_a_third(tmp_path):
    for seed, every in ((0, 1), (1, 5)):
        write_clip(tmp_path / f"clips/{seed}", *make_moving_discs(seed, frames=24, height=96, width=128), every)
    streamseg.train(tmp_path / "clips", tmp_path / "model.npz")
    video, truth = make_moving_discs(2, frames=24, height=96, width=128)
    result = streamseg.segment(video, model=tmp_path / "model.npz")
    levels = [np.asarray(result.labels(level=level)) for level in range(len(result.region_counts))]
    assert min(max(compute_best_iou(labels, truth == label) for labels in levels) for label in range(5)) > 0.7


def test_train_rejects_labels_without_boundaries(tmp_path):
    video, truth = make_moving_discs(0, frames=4)
    write_clip(tmp_path / "clips/blank", video, np.zeros_like(truth))
    with pytest.raises(InputError, match="two adjacent regions"):
        streamseg.train(tmp_path / "clips", tmp_path / "model.npz")
    assert not (tmp_path / "model.npz").exists()
