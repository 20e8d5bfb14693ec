"""Check `evaluate` against the scores that the VSB100 and BSDS benchmark kits give for their own worked examples.

usage: python benchmarks/reference_scores.py DIRECTORY      (docs/evaluation.md has its layout)
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat

from streamseg.evaluation.counts import ClipCounts, count_clip
from streamseg.evaluation.ground_truth import open_ground_truth
from streamseg.evaluation.scores import compute_scores

# The kits' boundary matcher is randomized. Their other scores are printed to six digits.
BOUNDARY_TOLERANCE = 0.002
ROUNDING_TOLERANCE = 1e-5


def compare_vsb100(directory):
    """Yield the name, actual value, expected value and tolerance of each score."""
    clip_counts = {}
    for name in (directory / "expected/clip_order.txt").read_text().split():
        with np.load(directory / f"clips/{name}.npz") as clip:
            labels, truth = (np.cumsum(clip[key], axis=-2, dtype=np.uint8) for key in ("segmentation", "truth"))
            clip_counts[name] = count_clip(
                labels, open_ground_truth(dict(zip(clip["labelled_frames"], truth, strict=True)))
            )
    summary = compute_scores(clip_counts).summary

    def read_expected(name):
        return np.loadtxt(directory / f"expected/eval_{name}.txt")

    for measure, file, tolerance in (
        ("bpr", "bdry_globossods", BOUNDARY_TOLERANCE),
        ("vpr", "regpr_globossods", ROUNDING_TOLERANCE),
    ):
        for name, value in zip(("ods", "oss", "ap"), read_expected(file)[[3, 6, 7]], strict=True):
            yield f"VSB100 {measure}_{name}", summary[f"{measure}_{name}"], value, tolerance
    for name, value in zip(("length_mean", "length_std"), read_expected("lengthglobstats_thr")[1:], strict=True):
        yield f"VSB100 {name}", summary[name], value, 10 * ROUNDING_TOLERANCE
    yield "VSB100 clusters", summary["clusters"], read_expected("nclustersstats_thr")[1], ROUNDING_TOLERANCE
    yield "VSB100 covering_ods", summary["covering_ods"], read_expected("cover")[1], ROUNDING_TOLERANCE


def compare_bsds(directory):
    """Yield the name, actual value, expected value and tolerance of each score."""
    clip_counts = {}
    for path in sorted(directory.glob("segs/*.mat")):
        annotators = loadmat(directory / "groundTruth" / path.name, simplify_cells=True)["groundTruth"]
        truth = open_ground_truth({0: np.stack([annotator["Segmentation"] for annotator in annotators])})
        clip_counts[path.stem] = ClipCounts.stack(
            [count_clip(level[None], truth) for level in loadmat(path)["segs"].ravel()]
        )
    scores = compute_scores(clip_counts)

    def read_expected(name):
        return np.loadtxt(directory / f"test_4/eval_{name}.txt")

    for name, value in zip(("bpr_ods", "bpr_oss", "bpr_ap"), read_expected("bdry")[[3, 6, 7]], strict=True):
        yield f"BSDS {name}", scores.summary[name], value, BOUNDARY_TOLERANCE
    for level, row in enumerate(read_expected("bdry_thr")):
        for name, value in zip(("bpr_recall", "bpr_precision"), row[1:3], strict=True):
            yield f"BSDS {name}, level {level}", scores.levels[name][level], value, BOUNDARY_TOLERANCE
    for name, value in zip(("covering_ods", "covering_oss", "covering_best"), read_expected("cover")[1:], strict=True):
        yield f"BSDS {name}", scores.summary[name], value, ROUNDING_TOLERANCE


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    rows = [*compare_bsds(Path(sys.argv[1], "bsds")), *compare_vsb100(Path(sys.argv[1], "vsb100"))]
    table = pd.DataFrame(rows, columns=["score", "streamseg", "kit", "tolerance"]).set_index("score")
    table["agrees"] = (table.streamseg - table.kit).abs() <= table.tolerance
    print(table.to_string(float_format="{:.6f}".format))
    sys.exit(0 if table.agrees.all() else "some scores differ")
