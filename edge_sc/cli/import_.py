"""`edge-sc import`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edge_sc.cli.options import OutputDirectoryOption
from edge_sc.engine.options import Activation

logger = logging.getLogger(__name__)


def import_(
    source: Annotated[
        str, Argument(help="A PaSST or FRITO checkpoint, an AST directory or hf://OWNER/NAME, or an ONNX tagger.")
    ],
    out: OutputDirectoryOption,
    labels: Annotated[Path | None, Option(help="The classes in order: one per line, or a CSV like AudioSet's.")] = None,
    keep_classes: Annotated[
        bool, Option("--keep-classes", help="Use an AudioSet tagger's classes as labels, in place of edge-sc's.")
    ] = False,
    scores: Annotated[Activation | None, Option(show_default="sigmoid for AudioSet's classes, else softmax")] = None,
    front_end: Annotated[
        Path | None,
        Option(help="A JSON file that describes the log-mel input.", show_default="PaSST's, or the AST's own"),
    ] = None,
    window_s: Annotated[
        float | None, Option(min=0.1, max=60, help="The window length, if the model does not fix it.")
    ] = None,
    hop_s: Annotated[
        float | None,
        Option(min=0.01, max=60, help="The time between decisions.", show_default="a quarter of the window"),
    ] = None,
    r: Annotated[
        int | None,
        Option("--r", min=1, help="FRITO's rows per cluster.", show_default="no mask, as in PaSST"),
    ] = None,
    v: Annotated[int, Option("--v", min=1, help="FRITO's overlap factor.")] = 1,
    patch_stride: Annotated[int, Option(min=1, help="The patch stride of a PaSST or FRITO checkpoint.")] = 10,
    heads: Annotated[
        int | None, Option(min=1, help="The attention heads of a PaSST or FRITO checkpoint.", show_default="width / 64")
    ] = None,
) -> None:
    """Convert a model that was trained elsewhere to a model directory."""
    from edge_sc.models.importers.importer import import_model
    from edge_sc.models.importers.options import ImportOptions, read_front_end, read_labels

    options = ImportOptions(
        labels=read_labels(labels) if labels else None,
        keep_classes=keep_classes,
        scores=scores,
        front_end=read_front_end(front_end) if front_end else None,
        window_s=window_s,
        hop_s=hop_s,
        r=r,
        v=v,
        patch_stride=patch_stride,
        heads=heads,
    )
    import_model(source, out, options)
    logger.info("Wrote %s. Use it with --model %s", out, out)
