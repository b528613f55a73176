"""The `teach` command."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edge_sc.cli.options import FormatOption, ModelOption, OutputDirectoryOption
from edge_sc.formats.rows import Format, RowPrinter

logger = logging.getLogger(__name__)


def _convert_to_percent(fraction: float | None) -> float | None:
    return None if fraction is None else 100 * fraction


def teach(
    data: Annotated[
        Path, Argument(help="A directory for each label, or recordings with Audacity or Raven label files.")
    ],
    out: OutputDirectoryOption,
    model: ModelOption = "default",
    keep: Annotated[bool, Option("--keep", help="Add the labels to the model's own.")] = False,
    output_format: FormatOption = Format.table,
) -> None:
    """Learn labels from a few examples of each."""
    from edge_sc.engine.model_directory import open_model
    from edge_sc.teaching.examples import find_examples
    from edge_sc.teaching.teach import teach_model

    reports = teach_model(open_model(model), find_examples(data), out, keep)
    rows: list[dict[str, object]] = [
        {
            "label": report.label,
            "examples": report.example_count,
            "accuracy_percent": _convert_to_percent(report.accuracy),
            "recognised_percent": _convert_to_percent(report.recognised_rate),
            "confused_with": report.confused_with,
            "recordings": report.recording_count,
            "detected_percent": _convert_to_percent(report.detected_rate),
        }
        for report in reports
    ]
    widths = dict.fromkeys(rows[0], 0) | {"label": max(len(report.label) for report in reports)}
    printer = RowPrinter(output_format, widths)
    for row in rows:
        printer.print_row(row)
    for report in reports:
        for warning in report.list_warnings():
            logger.warning("%s", warning)
    logger.info("Wrote %s; use it with --model", out)
