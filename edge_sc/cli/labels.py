"""`edge-sc labels`."""

from typing import Annotated

from typer import Argument, Option

from edge_sc.cli.options import ConfigOption, FormatOption
from edge_sc.errors import UserError
from edge_sc.formats.rows import Format, RowPrinter


def list_labels(
    text: Annotated[str, Argument(help="List only the labels that contain this text.", show_default=False)] = "",
    model: Annotated[
        str | None, Option(help="A model directory, hf://OWNER/NAME, `default` or `light`.", show_default="default")
    ] = None,
    output_format: FormatOption = Format.table,
    config: ConfigOption = None,
) -> None:
    """List the labels that a model can detect, which are on, and their thresholds."""
    from edge_sc.engine.model_directory import open_model
    from edge_sc.settings import SettingsOverrides, load_settings
    from edge_sc.stream.detector_selection import DetectorSelection, describe_detectors, format_suggestions

    settings = load_settings(config, SettingsOverrides(model=model))
    model_config = open_model(settings.model).config
    descriptions = describe_detectors(model_config, DetectorSelection(**settings.detections.model_dump()), text)
    if not descriptions:
        hint = format_suggestions(model_config, text)
        raise UserError(f"no label of the model {model_config.name!r} contains {text!r}{hint}")
    label_width = max(len(description.label) for description in descriptions)
    widths = {"label": label_width, "default": 0, "on": 3, "threshold": 0, "evidence": 9, "refines": 0}
    if all(description.on == description.default for description in descriptions):
        del widths["on"]
    printer = RowPrinter(output_format, widths)
    for description in descriptions:
        printer.print_row(description._asdict())
