"""Precision-recall plots."""

from collections.abc import Mapping
from os import PathLike

import numpy as np
from matplotlib.figure import Figure

from streamseg.evaluation.scores import MEASURES, Scores


def plot_curves(curves: Mapping[str, Scores], path: str | PathLike[str]) -> None:
    """Plot the boundary (left) and volume (right) precision-recall curves of each named score set, with iso-F lines."""
    figure = Figure(figsize=(10, 6), layout="constrained")
    recall, precision = np.meshgrid(*[np.linspace(0.01, 1, 100)] * 2)
    f = 2 * precision * recall / (precision + recall)
    for axes, (measure, kind) in zip(figure.subplots(1, 2), MEASURES.items(), strict=True):
        axes.clabel(axes.contour(recall, precision, f, np.arange(1, 10) / 10, colors="0.8", linewidths=0.7))
        for name, scores in curves.items():
            # A dollar sign would start a formula.
            label = f"F {scores.summary[f'{measure}_ods']:.2f}  {name}".replace("$", r"\$")
            axes.plot(f"{measure}_recall", f"{measure}_precision", "o-", data=scores.levels, markersize=3, label=label)
        axes.set(title=f"{kind.capitalize()} precision and recall", xlabel="Recall", ylabel="Precision")
        axes.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.12), frameon=False)
    figure.savefig(path)
