"""Scores of predicted probabilities, and the picture of their confusion matrix."""

from collections.abc import Sequence

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

_TIE_BREAK = 0.01
_FEW_CLASSES = 12  # beyond which a figure for each is more than anyone reads


def confusion_matrix(probabilities: np.ndarray, labels: Sequence[int]) -> np.ndarray:
    """Counts of clips, by true class (rows) and predicted class (columns)."""
    one_hot = np.eye(probabilities.shape[1], dtype=int)
    return one_hot[list(labels)].T @ one_hot[probabilities.argmax(1)]


def scores(
    probabilities: np.ndarray, labels: Sequence[int], classes: Sequence[str]
) -> dict[str, float]:
    """Every class must be among `labels`."""
    matrix = confusion_matrix(probabilities, labels)
    by_class = 2 * matrix.diagonal() / (matrix.sum(0) + matrix.sum(1))
    brier = np.square(probabilities - np.eye(len(classes))[list(labels)]).sum(1).mean() / 2
    metrics = {
        # On a few clips many trials share an F-score. The better probabilities then win.
        "f_ranked": by_class.mean() - _TIE_BREAK * brier,
        "f_score": by_class.mean(),
        "accuracy": matrix.trace() / len(labels),
        "brier": brier,
        "clips": len(labels),
    }
    if len(classes) <= _FEW_CLASSES:
        metrics |= {f"f_score/{name}": f for name, f in zip(classes, by_class, strict=True)}
    return {name: float(value) for name, value in metrics.items()}


def confusion_picture(matrix: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """H x W x 3 uint8. A cell's shade is its share of the row."""
    figure = Figure((min(14, 3 + 0.3 * len(classes)),) * 2, layout="constrained")
    axes, shares = figure.subplots(), matrix / matrix.sum(1, keepdims=True)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted", ylabel="true")
    places, names = range(len(classes)), [name[:24] for name in classes]
    axes.set_xticks(places, names, parse_math=False, rotation=45, ha="right")
    axes.set_yticks(places, names, parse_math=False)
    for row, column in np.argwhere(matrix):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, str(matrix[row, column]), color=colour, ha="center", va="center")
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
