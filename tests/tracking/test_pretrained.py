import json
import logging
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from skimage import data

from streamseg.errors import InputError, OptionError
from streamseg.tracking.pretrained import detector as detector_module
from streamseg.tracking.pretrained.detector import PretrainedDetector


@pytest.fixture(scope="module")
def detector():
    return PretrainedDetector()


@pytest.fixture(scope="module")
def astronaut_detections(detector):
    return detector(data.astronaut())


@pytest.fixture(scope="module")
def mask_model_directory(tmp_path_factory):
    """A tiny Mask2Former with random masks, which classifies every query as "sea lion"."""
    import torch
    import transformers

    backbone = transformers.SwinConfig(
        embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, out_features=[f"stage{index}" for index in range(1, 5)]
    )
    config = transformers.Mask2FormerConfig(
        backbone_config=backbone,
        feature_size=32,
        mask_feature_size=32,
        hidden_dim=32,
        encoder_layers=1,
        decoder_layers=2,
        num_queries=4,
        id2label={0: "otter", 1: "sea lion"},
    )
    torch.manual_seed(0)
    model = transformers.Mask2FormerForUniversalSegmentation(config)
    model.class_predictor.bias.data[1] = 30
    directory = tmp_path_factory.mktemp("mask_model")
    model.save_pretrained(directory)
    transformers.Mask2FormerImageProcessor(size={"height": 64, "width": 64}).save_pretrained(directory)
    return directory


@pytest.fixture
def model_copy(mask_model_directory, tmp_path):
    return shutil.copytree(mask_model_directory, tmp_path / "model")


def update_config(directory, **values):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def combine_boxes(*boxes):
    """Combine rectangular masks, given as (class index, x0, x1) in order of decreasing score."""
    columns = np.tile(np.arange(100), (4, 1))
    mask_logits = [((columns >= start) & (columns < stop)).astype(np.float32) - 0.5 for _, start, stop in boxes]
    candidates = detector_module._Candidates(mask_logits, [box[0] for box in boxes])
    labels, class_indices = detector_module._rasterize_masks(detector_module._suppress_duplicates(candidates), (4, 100))
    return [(class_index, (labels[0] == label).sum()) for label, class_index in enumerate(class_indices, 1)]


@pytest.mark.parametrize(
    ("boxes", "expected"),
    [
        pytest.param([], [], id="no masks"),
        pytest.param([(1, 0, 0)], [], id="empty mask"),
        pytest.param([(1, 0, 50), (2, 0, 60)], [(1, 50)], id="duplicate"),
        pytest.param([(1, 0, 50), (2, 10, 20)], [(1, 50)], id="part with a lower score"),
        pytest.param([(1, 0, 20), (1, 0, 50), (1, 30, 50)], [(1, 20), (1, 20)], id="group"),
        pytest.param([(2, 10, 20), (1, 0, 50)], [(2, 10), (1, 40)], id="occluder"),
        pytest.param([(1, 0, 24), (1, 26, 50), (2, 0, 50)], [(1, 24), (1, 24)], id="remainder"),
        pytest.param([(1, 0, 50), (1, 40, 70)], [(1, 30), (1, 40)], id="partial overlap"),
    ],
)
def test_overlapping_masks_become_disjoint_labels(boxes, expected):
    assert combine_boxes(*boxes) == expected


@pytest.mark.slow
def test_import_does_not_import_torch():
    code = f"import sys, {detector_module.__name__}; assert not {{'torch', 'transformers'}} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_missing_extra_names_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(OptionError, match=r'pip install "\.\[detect\]"'):
        PretrainedDetector()


@pytest.mark.slow
@pytest.mark.detect
def test_default_model_segments_person(detector, astronaut_detections):
    labels, class_indices = astronaut_detections
    assert labels.shape == (512, 512)
    assert labels.dtype == np.uint32
    assert np.unique(labels).tolist() == list(range(len(class_indices) + 1))
    assert [detector.class_names[index] for index in class_indices].count("person") == 1
    face_label = labels[120, 225]
    assert detector.class_names[class_indices[face_label - 1]] == "person"
    assert labels[330, 130] == face_label
    assert labels[30, 330] == 0


@pytest.mark.slow
@pytest.mark.detect
def test_output_is_independent_of_threads_and_call_order(detector, astronaut_detections):
    import torch

    payload = pickle.dumps(detector)
    assert len(payload) < 10_000
    thread_count = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with ThreadPoolExecutor(2) as pool:
            cat, astronaut = pool.map(pickle.loads(payload), [data.chelsea(), data.astronaut()])
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(torch.get_num_threads).result() == 3
    finally:
        torch.set_num_threads(thread_count)
    np.testing.assert_equal(astronaut, astronaut_detections)
    assert detector.class_names[cat.class_indices[cat.labels[150, 225] - 1]] == "cat"


@pytest.mark.slow
@pytest.mark.detect
def test_classes_exclude_other_objects(detector):
    filtered_detector = PretrainedDetector(classes=["TrafficLight", " BUS "])
    assert filtered_detector.fingerprint == detector.fingerprint | {"classes": ["bus", "traffic light"]}
    labels, class_indices = filtered_detector(data.astronaut())
    assert not labels.any()
    assert class_indices.shape == (0,)


@pytest.mark.slow
@pytest.mark.detect
def test_cached_model_loads_silently_without_network(detector):
    code = f"""
import logging, sys, numpy
def reject_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print(event, arguments)
        raise OSError(event)
sys.addaudithook(reject_network)
logging.basicConfig(level=logging.INFO)
from {detector_module.__name__} import PretrainedDetector
from skimage import data
assert PretrainedDetector()(data.astronaut()).labels.any()
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")


@pytest.mark.slow
@pytest.mark.detect
def test_download_logs_one_line(mask_model_directory, monkeypatch, caplog):
    def download_snapshot(name, local_files_only=False, **options):
        if local_files_only:
            raise FileNotFoundError(name)
        return mask_model_directory

    monkeypatch.setattr("huggingface_hub.snapshot_download", download_snapshot)
    with caplog.at_level(logging.INFO):
        PretrainedDetector("owner/model")
    assert caplog.messages == ["Downloading owner/model from Hugging Face. Later runs find it cached."]


@pytest.mark.slow
@pytest.mark.detect
def test_segmentation_model_needs_no_mask_model(mask_model_directory):
    frame = data.chelsea()[::4, ::4]
    detector = PretrainedDetector(mask_model_directory, classes="Sea_Lion")
    labels, class_indices = detector(frame)
    assert detector.fingerprint["mask_revision"] is None
    assert labels.shape == frame.shape[:2]
    assert set(class_indices) == {1}
    assert labels.max() == len(class_indices)
    assert not PretrainedDetector(mask_model_directory, classes=["otter"])(frame).labels.any()


@pytest.mark.slow
@pytest.mark.detect
@pytest.mark.parametrize(("logit", "expected_classes"), [(30, {1}), (-30, set())])
def test_sigmoid_detection_model_is_thresholded(tmp_path, logit, expected_classes):
    import torch
    import transformers

    backbone = transformers.RTDetrResNetConfig(hidden_sizes=[16] * 4, depths=[1] * 4, out_indices=[2, 3, 4])
    config = transformers.RTDetrConfig(
        backbone_config=backbone, encoder_in_channels=[16] * 3, decoder_layers=1, num_queries=3, num_labels=2
    )
    torch.manual_seed(0)
    model = transformers.RTDetrForObjectDetection(config)
    model.model.decoder.class_embed[-1].bias.data[:] = torch.tensor([-30, logit])
    model.save_pretrained(tmp_path)
    transformers.RTDetrImageProcessor(size={"height": 64, "width": 64}).save_pretrained(tmp_path)
    assert set(PretrainedDetector(tmp_path)(data.chelsea()).class_indices) == expected_classes


@pytest.mark.slow
@pytest.mark.detect
@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"classes": ["cars"]}, OptionError, "no class 'cars'.*Closest matches: car"),
        ({"classes": ["shoe"]}, OptionError, "no class 'shoe'"),
        ({"classes": ["zzz"]}, OptionError, "Its classes: airplane, apple"),
        ({"classes": []}, OptionError, "`classes` is empty"),
        ({"device": "cuda:99"}, OptionError, "`device=cuda:99` is not available"),
        ({"device": "gpu"}, OptionError, "`device=gpu` is not available"),
        ({"model": "not a valid name"}, InputError, "is not a directory, and cannot be downloaded"),
        ({"model": Path("missing")}, InputError, "does not exist"),
        ({"model": detector_module.MASK_MODEL}, InputError, "is a Sam2VideoModel. Use an object detection"),
    ],
)
def test_invalid_option_raises_one_line_error(options, error_type, message):
    with pytest.raises(error_type, match=message) as error:
        PretrainedDetector(**options)
    assert "\n" not in str(error.value)


@pytest.mark.slow
@pytest.mark.detect
def test_uncached_model_offline_raises_one_line_error(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"^Model 'owner/missing' .* cannot be downloaded .*connection\.$"):
        PretrainedDetector("owner/missing")


@pytest.mark.slow
@pytest.mark.detect
def test_pickled_weights_are_rejected(model_copy):
    (model_copy / "model.safetensors").rename(model_copy / "pytorch_model.bin")
    with pytest.raises(InputError, match="no safetensors weights"):
        PretrainedDetector(model_copy)


@pytest.mark.slow
@pytest.mark.detect
def test_custom_architecture_is_rejected(model_copy):
    update_config(model_copy, architectures=["CustomDetector"], auto_map={"AutoModel": "custom.CustomDetector"})
    with pytest.raises(InputError, match="built into transformers"):
        PretrainedDetector(model_copy)


@pytest.mark.slow
@pytest.mark.detect
def test_config_cannot_select_weights_file_or_kernel(model_copy):
    update_config(model_copy, transformers_weights="adapter_model.bin", attn_implementation="owner/kernel")
    assert PretrainedDetector(model_copy)(data.chelsea()).labels.any()


@pytest.mark.slow
@pytest.mark.detect
def test_incomplete_weights_are_rejected(model_copy):
    update_config(model_copy, encoder_layers=2)
    with pytest.raises(InputError, match="has no weights for"):
        PretrainedDetector(model_copy)(data.chelsea())


@pytest.mark.slow
@pytest.mark.detect
def test_corrupt_weights_change_revision_and_are_rejected(model_copy):
    fingerprint = PretrainedDetector(model_copy).fingerprint
    os.truncate(model_copy / "model.safetensors", 1000)
    detector = PretrainedDetector(model_copy)
    assert detector.fingerprint["revision"] != fingerprint["revision"]
    with pytest.raises(InputError, match="Cannot load model"):
        detector(data.chelsea())
