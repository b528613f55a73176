"""Builds one engine in a separate process, so that its memory is released and a crash does not stop the caller.

python -m edge_sc.engine.gpu.build MODEL NETWORK_INDEX PRECISION ENGINE_KIND ENGINE TIMING_CACHE
"""

import sys
from importlib import import_module
from math import prod
from pathlib import Path
from typing import Any

import onnx

from edge_sc.engine.gpu.engine_kind import EngineKind
from edge_sc.engine.gpu.logger import ERROR_MESSAGES, check_result, create_with_logger, get_logger
from edge_sc.engine.gpu.onnx_conversion import build_tensorrt_graph
from edge_sc.engine.model_directory import open_model
from edge_sc.engine.options import MAX_BATCH_SIZE
from edge_sc.errors import GpuError, UserError
from edge_sc.formats.atomic_write import write_bytes_atomically

_WORKSPACE_BYTES = 512 * 2**20  # the smallest Jetson has 4 GB, shared between CPU and GPU
_WEAK_TYPING_FLAGS = {"fp32": (), "fp16": ("FP16",), "int8": ("INT8", "FP16")}
# Activation memory is reserved for the largest batch: gigabytes, for a transformer with 10 s windows at a batch of 128.
_LARGE_INPUT_SIZE = 2**15  # log-mel values per item
_LARGE_INPUT_BATCH_SIZE = 16


def _get_max_batch_size(model: onnx.ModelProto) -> int:
    _, *item_shape = (axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim)
    return _LARGE_INPUT_BATCH_SIZE if prod(item_shape) > _LARGE_INPUT_SIZE else MAX_BATCH_SIZE


def _create_profile(builder: Any, model: onnx.ModelProto) -> Any:
    profile = builder.create_optimization_profile()
    for value in model.graph.input:
        fixed_batch_size, *item_shape = (axis.dim_value for axis in value.type.tensor_type.shape.dim)
        min_shape = (fixed_batch_size or 1, *item_shape)
        max_shape = (fixed_batch_size or _get_max_batch_size(model), *item_shape)
        profile.set_shape(value.name, min_shape, min_shape, max_shape)
    return profile


def _attach_timing_cache(config: Any, path: Path) -> Any:
    timing_cache = config.create_timing_cache(path.read_bytes() if path.exists() else b"")
    if timing_cache is None or not config.set_timing_cache(timing_cache, False):  # corrupt, or from another device
        timing_cache = config.create_timing_cache(b"")
        config.set_timing_cache(timing_cache, False)
    return timing_cache


def _parse_graph(trt: Any, builder: Any, serialized_model: bytes, strongly_typed: bool) -> tuple[Any, Any]:
    """The network and its parser. The parser and `serialized_model` must stay alive until the build ends."""
    network = builder.create_network(strongly_typed << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, get_logger(trt))
    if not parser.parse(serialized_model):
        raise GpuError(f"TensorRT could not parse the graph: {' '.join(str(parser.get_error(0)).split())}")
    return network, parser


def _create_config(trt: Any, builder: Any, model: onnx.ModelProto) -> Any:
    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
    config.add_optimization_profile(_create_profile(builder, model))
    return config


def _serialize_engine(builder: Any, network: Any, config: Any) -> bytes:
    ERROR_MESSAGES.clear()
    return bytes(check_result(builder.build_serialized_network(network, config), "build the engine"))


def _run_builder(
    trt: Any, model: onnx.ModelProto, precision: str, timing_cache_path: Path, strongly_typed: bool
) -> bytes:
    builder = create_with_logger(trt, "Builder")
    serialized_model = model.SerializeToString()
    network, _parser = _parse_graph(trt, builder, serialized_model, strongly_typed)
    config = _create_config(trt, builder, model)
    if not strongly_typed:
        for flag in _WEAK_TYPING_FLAGS[precision]:
            config.set_flag(getattr(trt.BuilderFlag, flag))
    timing_cache = _attach_timing_cache(config, timing_cache_path)
    engine = _serialize_engine(builder, network, config)
    write_bytes_atomically(timing_cache_path, bytes(timing_cache.serialize()))
    return engine


def build_engine(model: onnx.ModelProto, precision: str, timing_cache_path: Path) -> bytes:
    trt = import_module(EngineKind.PLUGIN_FREE.module_name)
    try:
        return _run_builder(trt, model, precision, timing_cache_path, strongly_typed=True)
    except GpuError:
        # Strong typing is complete only from TensorRT 10.12. TensorRT 11 has no weak typing.
        if not hasattr(trt.BuilderFlag, "FP16"):
            raise
        return _run_builder(trt, model, precision, timing_cache_path, strongly_typed=False)


def build_rtx_engine(model: onnx.ModelProto, capability: int) -> bytes:
    """`capability` is 89 for sm_89. TensorRT-RTX builds without timing kernels, so it needs no timing cache."""
    trt = import_module(EngineKind.RTX.module_name)
    builder = create_with_logger(trt, "Builder")
    serialized_model = model.SerializeToString()
    network, _parser = _parse_graph(trt, builder, serialized_model, strongly_typed=True)
    config = _create_config(trt, builder, model)
    config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # required for CUDA graph capture
    # The default targets exclude Turing.
    target = getattr(trt.ComputeCapability, f"SM{capability}", trt.ComputeCapability.CURRENT)
    config.num_compute_capabilities = 1
    check_result(config.set_compute_capability(target, 0), f"target sm_{capability}")
    return _serialize_engine(builder, network, config)


def main(model: str, network_index: str, precision: str, kind: str, engine_path: str, timing_cache_path: str) -> None:
    from edge_sc.engine.gpu.context import open_context
    from edge_sc.engine.gpu.driver import find_gpu

    directory = open_model(Path(model))
    use_plugins = kind == EngineKind.PLUGINS
    graph = build_tensorrt_graph(directory, directory.config.networks[int(network_index)], precision, use_plugins)
    with open_context():
        if use_plugins:
            from edge_sc.engine.gpu.plugins import register_plugins

            register_plugins()
        if kind == EngineKind.RTX:
            engine = build_rtx_engine(graph, find_gpu().capability)
        else:
            engine = build_engine(graph, precision, Path(timing_cache_path))
        write_bytes_atomically(Path(engine_path), engine)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (UserError, OSError) as error:
        sys.exit(str(error))
