"""`edge-sc doctor`."""

from typing import Annotated

from typer import Exit, Option

from edge_sc.cli.options import ConfigOption, FormatOption
from edge_sc.formats.rows import Format, RowPrinter


def run_checks(
    model: Annotated[str | None, Option(help="The model to check.", show_default="that of the settings")] = None,
    input_address: Annotated[
        str | None, Option("--input", help="The source to check.", show_default="the sources of the settings")
    ] = None,
    config: ConfigOption = None,
    output_format: FormatOption = Format.table,
) -> None:
    """Check the model, the GPU, TensorRT and the microphone, and say how to fix what fails."""
    from edge_sc.audio.sources import SourceOverrides, select_sources
    from edge_sc.diagnostics.doctor import FAILED, check_machine
    from edge_sc.settings import SettingsOverrides, load_settings

    settings = load_settings(config, SettingsOverrides(model=model))
    sources = select_sources(settings, SourceOverrides(inputs=[input_address] if input_address else None))
    printer = RowPrinter(output_format, {"check": 18, "result": 7, "detail": 0}, live=True)
    has_failed = False
    for check_result in check_machine(settings.model, sources):
        printer.print_row(vars(check_result))
        has_failed |= check_result.result == FAILED
    if has_failed:
        raise Exit(1)
