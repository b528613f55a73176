"""`edge-sc bench`."""

from typing import Annotated

from typer import Option

from edge_sc.cli.options import FormatOption, ModelOption
from edge_sc.formats.rows import Format, RowPrinter


def run_benchmark(
    model: ModelOption = "default",
    seconds: Annotated[int, Option(min=1, max=3600, help="The duration of audio for each measurement.")] = 240,
    output_format: FormatOption = Format.table,
) -> None:
    """Time each back end and precision that this machine has."""
    from edge_sc.diagnostics.bench import measure_backends

    columns = ("precision", "median_ms", "p99_ms", "times_real_time", "memory_mb", "gpu_memory_mb")
    printer = RowPrinter(output_format, {"backend": 16} | dict.fromkeys(columns, 0), live=True)
    for measurement in measure_backends(model, seconds):
        printer.print_row(vars(measurement))
