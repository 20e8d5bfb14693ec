"""Fit the networks of the pixel step and the region step, by dataset aggregation (Ross, Gordon and Bagnell 2011).

    python benchmarks/fit_propagation.py pixel DATA/train/davis* --stills DATA/stills --cache CACHE --rounds 0 1 2 3
    python benchmarks/fit_propagation.py region DATA/train/davis* --stills DATA/stills --cache CACHE --rounds 0 1 2

Each round propagates true masks with the current network, records its inputs with the true labels, and fits a new
network to the samples of all rounds so far. Round 0 starts from a fixed rule. The weights file is replaced in place.
"""

import argparse
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
from propagation_clips import UNLABELED, load_training_clips
from sklearn.neural_network import MLPClassifier

from streamseg.tracking.propagation import network, pixel_features, pixel_step, region_step
from streamseg.tracking.propagation.propagator import KeyFrame, Propagator

HIDDEN_SIZES = {"pixel": (32, 16), "region": (16, 8), "click": (16, 8)}
EPOCH_COUNTS = {"pixel": 6, "region": 12, "click": 20}
PENALTIES = {"pixel": 0.003, "region": 0.05, "click": 1.5}
SAMPLES_PER_STEP = {"pixel": 200, "region": 40}


def predict_initial_logits(name, features):
    if name == "region":
        return features[2] + features[9] + 0.3 * features[7]
    planes = pixel_features
    rows = [planes.NEAR_VOTE, planes.FAR_VOTE, planes.WARPED_EDGE_AWARE, planes.POOLED_WARPED, planes.KEY_COLOR + 1]
    return 1.5 * features[planes.WARPED] + features[rows].sum(axis=0)


def save_network(name, features, targets, weights):
    """Fit a network to `features` (sample, feature), and store it with the input standardization folded in."""
    mean = features.mean(axis=0)
    deviation = features.std(axis=0) + 0.05
    model = MLPClassifier(HIDDEN_SIZES[name], alpha=PENALTIES[name], batch_size=512, random_state=0)
    inputs = (features - mean) / deviation
    weights = (weights / weights.mean()).astype(np.float32)
    for rate, epoch_count in ((4e-3, EPOCH_COUNTS[name]), (5e-4, 2)):
        model.set_params(learning_rate_init=rate, max_iter=epoch_count, warm_start=True)
        with warnings.catch_warnings(action="ignore"):
            model.fit(inputs, targets, sample_weight=weights)
    matrices = [model.coefs_[0] / deviation[:, np.newaxis], *model.coefs_[1:]]
    biases = [model.intercepts_[0] - mean @ matrices[0], *model.intercepts_[1:]]
    arrays = dict(np.load(network.WEIGHTS_PATH)) if network.WEIGHTS_PATH.exists() else {}
    for layer, (matrix, bias) in enumerate(zip(matrices, biases, strict=True)):
        arrays[f"{name}_{layer}"] = np.column_stack([matrix.T, bias]).astype(np.float32)
    np.savez(network.WEIGHTS_PATH, **arrays)
    network.load_layers.cache_clear()
    print(f"{name}: {len(targets):,} samples, loss {model.loss_:.4f}", flush=True)


class Recorder:
    """A wrapper of the feature functions of both steps, which samples their outputs."""

    def __init__(self, name, seed):
        self.name = name
        self.rng = np.random.default_rng(seed)
        self.samples = []
        self.truth = None
        self.rate = 1.0
        self._compute_crop_features = pixel_step.compute_crop_features
        self._compute_region_features = region_step.compute_region_features

    def compute_crop_features(self, state, previous, frame, key, *arguments):
        crop = self._compute_crop_features(state, previous, frame, key, *arguments)
        if crop is not None:
            step = 1 << crop.level
            _, height, width = crop.features.shape
            mask = self.truth[frame.index, ::step, ::step][crop.top :, crop.left :][
                :height, :width
            ] == self._get_object_id(key)
            features = crop.features.reshape(len(crop.features), -1)
            priorities = 1.1 - np.abs(features[pixel_features.WARPED_BLURS + 1])
            area = (mask.sum() + state.area / step**2) / 2
            self._record_samples(features, mask.ravel(), np.full(mask.size, 1 / area), priorities)
        return crop

    def compute_region_features(self, state, frame, key):
        features = self._compute_region_features(state, frame, key)
        areas = frame.regions.areas
        counts = np.bincount(
            frame.regions.labels[self.truth[frame.index] == self._get_object_id(key)], minlength=len(areas)
        )
        # A missed pixel lowers the IoU by more than an extra one does.
        margins = 1.5 * counts - (areas - counts)
        weights = np.minimum(np.abs(margins) / ((counts.sum() + state.area) / 2), 1) + 1e-6
        self._record_samples(features, margins > 0, weights, weights * (1.1 + features[0] / 2 + features[7] / 2))
        return features

    def _get_object_id(self, key):
        y, x = np.unravel_index(key.patch.values.argmax(), key.patch.values.shape)
        return self.truth[key.index, key.patch.top + y, key.patch.left + x]

    def _record_samples(self, features, targets, weights, priorities):
        probabilities = np.minimum(self.rate * SAMPLES_PER_STEP[self.name] * priorities / priorities.sum(), 1)
        chosen = np.flatnonzero(self.rng.random(len(targets)) < probabilities)
        weights = self.rate * weights[chosen] / probabilities[chosen]
        self.samples.append(
            (features[:, chosen].T, targets[chosen], weights.clip(max=20 * weights.mean() if len(weights) else 1))
        )


def compute_ious(labels, truth):
    """Compute the 3-D IoU of each object of `truth` with the same id in `labels`."""
    counts = sum(
        np.bincount((frame[::2, ::2].astype(np.intp) * 256 + true[::2, ::2]).ravel(), minlength=256**2)
        for frame, true in zip(labels, truth, strict=True)
    ).reshape(256, 256)[:UNLABELED, :UNLABELED]
    intersections = np.diag(counts)
    ious = intersections / np.maximum(counts.sum(axis=0) + counts.sum(axis=1) - intersections, 1)
    return ious[1:][counts.sum(axis=0)[1:] > 0]


def propagate_truth(clip, key_indices, frames, has_video):
    keys = [KeyFrame(index, clip.truth[index].astype(np.uint32)) for index in key_indices]
    propagator = Propagator(clip.result, keys, clip.video if has_video else None)
    if frames.step == 1:
        labels = propagator.iter_labels(frames.start, frames.stop)
    else:
        labels = map(propagator.compute_labels, frames)
    return compute_ious(labels, clip.truth[frames.start : frames.stop : frames.step])


def collect_samples(name, clips, round_index):
    recorder = Recorder(name, round_index)
    rng = recorder.rng
    predict = predict_initial_logits if round_index == 0 else network.predict_logits
    module = pixel_step if name == "pixel" else region_step
    function = "compute_crop_features" if name == "pixel" else "compute_region_features"
    with patch.object(module, function, getattr(recorder, function)), patch.object(module, "predict_logits", predict):
        for kind, group in clips.items():
            recorder.rate = {"cells": 0.1, "composites": 0.5, "stills": 0.3}.get(kind, 1.0)
            ious = []
            # The long clips are the most costly, so each round of the pixel network takes a third of them.
            for clip in group[round_index % 3 :: 3] if (name, kind) == ("pixel", "videos") else group:
                recorder.truth = clip.truth
                length = len(clip.truth)
                first = int(rng.integers(length // 2))
                if name == "region":
                    key_indices = [int(rng.choice([0, first, length - 1]))]
                    frames = range(key_indices[0] % 4, length, 4) if kind == "videos" else range(length)
                elif kind == "videos":
                    key_indices = range(first, length, clip.key_interval)[:2]
                    frames = range(max(first - 8, 0), min(first + clip.key_interval + 12, length))
                else:
                    key_indices = range(first, length, clip.key_interval)[: rng.integers(1, 3)]
                    frames = range(length)
                ious.append(propagate_truth(clip, key_indices, frames, name == "pixel").mean())
            print(f"round {round_index}, {kind}: IoU {np.mean(ious):.3f}", flush=True)
    return [np.concatenate(column) for column in zip(*recorder.samples, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=["pixel", "region"])
    parser.add_argument("clips", nargs="+", type=Path)
    parser.add_argument("--stills", type=Path, required=True, help="directory of labeled images")
    parser.add_argument("--cache", type=Path, required=True, help="directory for segmentations and samples")
    parser.add_argument("--rounds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    clips = load_training_clips(arguments.clips, arguments.stills, arguments.cache)
    for round_index in arguments.rounds:
        paths = [arguments.cache / f"samples-{arguments.name}-{index}.npz" for index in range(round_index + 1)]
        np.savez(paths[-1], *collect_samples(arguments.name, clips, round_index))
        rounds = [list(np.load(path).values()) for path in paths]
        save_network(arguments.name, *(np.concatenate(column) for column in zip(*rounds, strict=True)))


if __name__ == "__main__":
    main()
