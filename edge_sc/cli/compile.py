"""`edge-sc compile`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from edge_sc.cli.options import ModelOption
from edge_sc.engine.options import DEFAULT_GPU_PRECISION, Backend, Precision

logger = logging.getLogger(__name__)


def compile_(
    model: ModelOption = "default",
    precision: Annotated[Precision, Option(help="The precision of the engines.")] = DEFAULT_GPU_PRECISION,
    no_plugins: Annotated[bool, Option("--no-plugins", help="Use only TensorRT's built-in layers.")] = False,
    rtx: Annotated[
        bool, Option("--rtx", help="Use TensorRT-RTX, which is the default where TensorRT is not installed.")
    ] = False,
    onnx_path: Annotated[
        Path | None, Option("--onnx", dir_okay=False, help="Only write the ONNX graph for TensorRT. Needs no GPU.")
    ] = None,
) -> None:
    """Build, check, time and cache a model's TensorRT engines."""
    from edge_sc.engine.backends import check_precision
    from edge_sc.engine.gpu.backend import compile_model, get_cached_engine
    from edge_sc.engine.gpu.engine_kind import EngineKind, get_default_kinds
    from edge_sc.engine.model_directory import open_model

    directory = open_model(model)
    use_plugins = not (no_plugins or rtx)
    check_precision(directory, precision)
    if onnx_path:
        from edge_sc.engine.gpu.onnx_conversion import write_tensorrt_graphs

        for path in write_tensorrt_graphs(directory, precision, use_plugins, onnx_path):
            print(path)
        return
    kinds = [EngineKind.RTX] if rtx else get_default_kinds()
    kind = kinds[0] if use_plugins else kinds[-1]
    measurement = compile_model(directory, precision, kind)
    logger.info(
        "The engines pass their self-test. One hop of one source takes %.2f ms on the GPU and %.2f ms on the CPU.",
        measurement.gpu_ms,
        measurement.cpu_ms,
    )
    if not measurement.is_gpu_faster:
        backend = Backend.TENSORRT_RTX if kind == EngineKind.RTX else Backend.TENSORRT
        logger.info("`--backend auto` will not use these engines. `--backend %s` does, for many sources.", backend)
    elif precision == DEFAULT_GPU_PRECISION:
        logger.info("`--backend auto` will use the GPU.")
    else:
        logger.info("`--backend auto --precision %s` will use the GPU.", precision)
    for spec in directory.config.networks:
        print(get_cached_engine(directory, spec, precision, kind).path)
