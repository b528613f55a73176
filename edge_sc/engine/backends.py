"""Selects the back end that a model runs on."""

import logging
from enum import Enum
from pathlib import Path
from typing import TypeVar

from edge_sc.engine.gpu.engine_kind import EngineKind
from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import ModelDirectory, open_model
from edge_sc.engine.options import DEFAULT_GPU_PRECISION, Backend, Precision
from edge_sc.errors import GpuError, SelfTestError, UserError

EnumType = TypeVar("EnumType", bound=Enum)

_ENGINE_KINDS = {  # in order of preference
    Backend.TENSORRT: [EngineKind.PLUGINS, EngineKind.PLUGIN_FREE],
    Backend.TENSORRT_RTX: [EngineKind.RTX],
}

logger = logging.getLogger(__name__)


def _parse_choice(enum_class: type[EnumType], parameter_name: str, value: str) -> EnumType:
    try:
        return enum_class(value)
    except ValueError:
        choices = ", ".join(member.value for member in enum_class)
        raise UserError(f"there is no {parameter_name} {value!r}; choose from {choices}") from None


def check_precision(directory: ModelDirectory, precision: Precision | None) -> None:
    if precision == Precision.INT8 and not directory.has_int8:
        raise UserError(f"{directory.config.name} has no INT8 ranges; measure them with `edge-sc calibrate int8`")


def _load_on_cpu(directory: ModelDirectory, precision: Precision | None, reason: str) -> Model:
    model = Model(directory, Precision.FP32 if precision == Precision.FP16 else precision)
    model.backend_reason = reason
    return model


def _load_on_gpu(directory: ModelDirectory, precision: Precision, kinds: list[EngineKind], build: bool) -> Model:
    """Tries each of `kinds` in order."""
    from edge_sc.engine.gpu.backend import load_on_tensorrt
    from edge_sc.engine.gpu.cache import BuildPolicy

    build_policy = BuildPolicy.IF_MISSING if build else BuildPolicy.NEVER
    error_messages: list[str] = []
    for kind in kinds:
        try:
            model = load_on_tensorrt(directory, precision, kind, build_policy)
        except (GpuError, SelfTestError) as error:
            if str(error) not in error_messages:
                error_messages.append(str(error))
            continue
        model.backend_reason = "; ".join(error_messages) or ("as requested" if build else "faster than the CPU")
        if error_messages:
            logger.warning("Using %s: %s", model.backend, model.backend_reason)
        return model
    raise GpuError("; ".join(error_messages))


def _load_automatically(directory: ModelDirectory, precision: Precision | None) -> Model:
    if not (EngineKind.PLUGIN_FREE.is_installed or EngineKind.RTX.is_installed):
        return _load_on_cpu(directory, precision, "TensorRT is not installed")

    from edge_sc.engine.gpu.measurements import read_measurements

    gpu_precision = precision or DEFAULT_GPU_PRECISION
    measurements = read_measurements(directory, gpu_precision)
    if not measurements:
        return _load_on_cpu(directory, precision, f"`edge-sc compile` has built no {gpu_precision} engine")
    if not measurements[0].is_gpu_faster:
        return _load_on_cpu(directory, precision, "`edge-sc compile` measured the CPU to be faster")
    kinds = [measurement.kind for measurement in measurements if measurement.is_gpu_faster]
    try:
        return _load_on_gpu(directory, gpu_precision, kinds, build=False)
    except GpuError as error:
        logger.warning("Using cpu: %s", error)
        return _load_on_cpu(directory, precision, str(error))


def load_model(model: str | Path, backend: str = Backend.AUTO, precision: str | None = None) -> Model:
    """`auto` never builds an engine: it uses one only if `edge-sc compile` measured it to be faster than the CPU.

    `tensorrt` builds what is missing, tries the plugin engines and then the plugin-free ones, and never uses the CPU.
    `tensorrt-rtx` does the same with TensorRT-RTX, which has no plugins.
    """
    backend = _parse_choice(Backend, "back end", backend)
    requested_precision = None if precision is None else _parse_choice(Precision, "precision", precision)
    directory = open_model(model)
    check_precision(directory, requested_precision)
    if backend == Backend.AUTO:
        return _load_automatically(directory, requested_precision)
    if backend in _ENGINE_KINDS:
        return _load_on_gpu(directory, requested_precision or DEFAULT_GPU_PRECISION, _ENGINE_KINDS[backend], build=True)
    if requested_precision == Precision.FP16:
        raise UserError("the CPU back end has no fp16; choose fp32 or int8")
    return _load_on_cpu(directory, requested_precision, "as requested")
