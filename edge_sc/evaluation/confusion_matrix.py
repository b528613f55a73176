"""Draws the confusion matrix."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from edge_sc.errors import UserError
from edge_sc.evaluation.metrics import ClipPrediction
from edge_sc.formats.atomic_write import write_file_atomically
from edge_sc.formats.rows import escape_control_characters

_MAX_ANNOTATED_LABELS = 60  # with more, the counts are too small to read


def draw_confusion_matrix(predictions: Sequence[ClipPrediction], output_path: Path) -> None:
    """The suffix of `output_path` selects the image format."""
    pairs = [(prediction.true_label, prediction.predicted_label) for prediction in predictions]
    labels = sorted({label for pair in pairs for label in pair})
    indices = {label: index for index, label in enumerate(labels)}
    counts = np.zeros((len(labels), len(labels)), int)  # [true, predicted]
    for true_label, predicted_label in pairs:
        counts[indices[true_label], indices[predicted_label]] += 1
    fractions = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))

    side_inches = min(40, 3.5 + 0.24 * len(labels))
    figure = Figure(figsize=(side_inches + 1, side_inches), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1), shrink=0.6, label="Share of the true label")
    tick_labels = [escape_control_characters(label) for label in labels]
    axes.set_xticks(range(len(labels)), tick_labels, rotation=90, parse_math=False)
    axes.set_yticks(range(len(labels)), tick_labels, parse_math=False)
    axes.set(xlabel="Predicted", ylabel="True")
    if len(labels) <= _MAX_ANNOTATED_LABELS:
        for row, column in np.argwhere(counts).tolist():
            colour = "white" if fractions[row, column] > 0.5 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, size=7)
    try:
        with write_file_atomically(output_path) as temporary_path:
            figure.savefig(temporary_path, format=output_path.suffix[1:].lower() or "png", dpi=110)
    except ValueError as error:
        raise UserError(f"cannot write {output_path}: {error}") from error
