"""`edge-sc evaluate`."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from edge_sc.cli.options import BackendOption, DataArgument, FormatOption, ModelOption, PrecisionOption
from edge_sc.cli.training_options import ARCHITECTURE_HELP, DeviceOption, EpochsOption, SeedOption, build_preset
from edge_sc.engine.options import Backend
from edge_sc.errors import UserError
from edge_sc.formats.rows import Format, RowPrinter

if TYPE_CHECKING:
    from edge_sc.evaluation.metrics import ClipPrediction


def print_accuracies(
    predictions: "list[ClipPrediction]", clip_count: int, output_format: Format, confusion_path: Path | None = None
) -> None:
    """Exits with status 1 if some of the `clip_count` clips could not be scored."""
    from edge_sc.evaluation.metrics import compute_accuracies

    accuracies = compute_accuracies(predictions)
    label_width = max(len(accuracy.name) for accuracy in accuracies)
    printer = RowPrinter(
        output_format, {"label": label_width, "clips": 6, "accuracy_percent": 0, "reported_percent": 0}
    )
    for accuracy in accuracies:
        row = {
            "label": accuracy.name,
            "clips": accuracy.clip_count,
            "accuracy_percent": 100 * accuracy.top_label,
            "reported_percent": 100 * accuracy.reported,
        }
        printer.print_row(row)
    if confusion_path:
        from edge_sc.evaluation.confusion_matrix import draw_confusion_matrix

        draw_confusion_matrix(predictions, confusion_path)
    if len(predictions) < clip_count:
        raise Exit(1)


def evaluate(
    data: DataArgument,
    model: ModelOption = "default",
    output_format: FormatOption = Format.table,
    confusion: Annotated[Path | None, Option(help="Draw the confusion matrix into this PNG, SVG or PDF.")] = None,
    cross_validate: Annotated[
        bool,
        Option(
            "--cross-validate",
            help="Score each fold with MODEL/fold-N or, given --arch, with a model trained for it.",
        ),
    ] = False,
    arch: Annotated[str | None, Option(help=ARCHITECTURE_HELP)] = None,
    epochs: EpochsOption = None,
    seed: SeedOption = 0,
    device: DeviceOption = "cpu",
    backend: BackendOption = Backend.AUTO,
    precision: PrecisionOption = None,
) -> None:
    """Score a model on labelled recordings: on their test split, if they name one."""
    from edge_sc.engine.backends import load_model
    from edge_sc.evaluation.cross_validation import evaluate_folds
    from edge_sc.evaluation.datasets import load_clips, select_split
    from edge_sc.evaluation.metrics import evaluate_clips

    clips = load_clips(data)
    if not cross_validate:
        if arch:
            raise UserError("--arch needs --cross-validate; to score a trained model, give --model")
        clips = select_split(clips, "test")
        predictions = evaluate_clips(load_model(model, backend, precision), clips)
    elif arch:
        preset = build_preset(arch, epochs=epochs)
        from edge_sc.training.options import TrainingOptions
        from edge_sc.training.train import train_fold_models

        with tempfile.TemporaryDirectory() as temporary_directory:
            train_fold_models(clips, preset, TrainingOptions(seed, device), Path(temporary_directory))
            predictions = evaluate_folds(clips, Path(temporary_directory))
    elif any(Path(model).glob("fold-*")):
        predictions = evaluate_folds(clips, Path(model))
    else:
        raise UserError("--cross-validate needs --arch, or as --model a directory from `train --cross-validate`")
    print_accuracies(predictions, len(clips), output_format, confusion)
