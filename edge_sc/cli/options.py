"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from edge_sc.engine.options import Backend, Precision
from edge_sc.formats.rows import ANNOTATION_FORMATS, Format


def _reject_annotation_format(output_format: Format) -> str:
    if output_format in ANNOTATION_FORMATS:
        raise BadParameter("only `classify` and `log` write annotation files")
    return output_format.value


ModelOption = Annotated[str, Option(help="A model directory, hf://OWNER/NAME, `default` or `light`.")]
BackendOption = Annotated[
    Backend, Option(help="`auto` uses a GPU engine only if `edge-sc compile` measured it to be faster than the CPU.")
]
PrecisionOption = Annotated[Precision | None, Option(show_default="fp16 on TensorRT, the model's own on the CPU")]
SegmentFormatOption = Annotated[Format, Option("--format", help="The output format.")]
FormatOption = Annotated[
    Format, Option("--format", metavar="table|jsonl|csv", callback=_reject_annotation_format, help="The output format.")
]
ConfigOption = Annotated[
    Path | None,
    Option(help="A TOML file of settings; flags override it.", show_default="config.toml in your config directory"),
]
ChannelOption = Annotated[
    int | None, Option(help="Use only this channel, counted from 1.", show_default="a mix of all")
]
TimezoneOption = Annotated[
    str | None, Option(help="The site's time zone, such as Europe/Berlin.", show_default="this machine's")
]
LogOption = Annotated[Path | None, Option(help="The scene log.", show_default="in your data directory")]
OutputDirectoryOption = Annotated[Path, Option(help="The model directory to write.")]
DataArgument = Annotated[
    Path,
    Argument(
        help="One directory per label, a CSV of files and labels, or an ESC-50, UrbanSound8K, TAU or NSynth data set."
    ),
]
