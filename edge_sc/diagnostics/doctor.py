"""The checks of `edge-sc doctor`. Each returns a line of detail, or raises a `UserError` that names the fix."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from edge_sc.audio.messages import AudioBlock, Outage
from edge_sc.audio.sources import InputKind, Source, create_source, get_input_kind
from edge_sc.engine.gpu import backend as gpu
from edge_sc.engine.gpu.cache import BuildPolicy
from edge_sc.engine.gpu.engine_kind import EngineKind, get_default_kinds
from edge_sc.engine.gpu.launch_config import PORTABLE_CAPABILITY, VARIANTS
from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import open_model
from edge_sc.engine.options import DEFAULT_GPU_PRECISION
from edge_sc.errors import GpuError, SourceError, UserError, format_error
from edge_sc.formats.urls import redact_source_name
from edge_sc.settings import SourceSettings

OK = "ok"
FAILED = "failed"
ABSENT = "absent"  # there is no NVIDIA GPU or driver, which the CPU back end does not need
SKIPPED = "skipped"
_MIN_DRIVER_VERSION = 12000  # the first that reads the shipped PTX
_RECORDING_DURATION_S = 1


@dataclass(frozen=True)
class CheckResult:
    check: str
    result: str
    detail: str


def _check_cpu_model(model_name: str) -> str:
    model = Model(open_model(model_name))
    return f"{model.config.name} passes its self-test in {model.precision}"


def _check_driver() -> str:
    device = gpu.find_gpu()
    version = f"CUDA {device.driver_version // 1000}.{device.driver_version % 1000 // 10}"
    if device.driver_version < _MIN_DRIVER_VERSION:
        raise GpuError(f"the driver is for {version}; install one for CUDA 12 or later")
    return f"{device.name}, sm_{device.capability}, {version}"


def _check_context() -> str:
    from edge_sc.engine.gpu.runner import get_gpu_thread

    return f"from {get_gpu_thread().cuda.name}"


def _check_plugins() -> str:
    from edge_sc.engine.gpu.driver import Kernel
    from edge_sc.engine.gpu.runner import get_gpu_thread

    gpu.prepare_plugins()
    names = [name for name, variant in VARIANTS.items() if variant.capability == PORTABLE_CAPABILITY]
    try:
        kernels = get_gpu_thread().call(lambda: list(map(Kernel, names)))
    except GpuError as error:
        raise GpuError(f"{error}; update the driver, or use `edge-sc compile --no-plugins`") from error
    return f"registered, and the driver loads all {len(kernels)} kernels"


def _check_engine(model_name: str, kind: EngineKind) -> str:
    gpu.load_on_tensorrt(open_model(model_name), DEFAULT_GPU_PRECISION, kind, BuildPolicy.RETRY_FAILED)
    return f"passes its self-test in {DEFAULT_GPU_PRECISION}"


def _record_blocks(source: Source) -> list[AudioBlock]:
    blocks: list[AudioBlock] = []
    try:
        with closing(source.connect()) as messages:
            for message in messages:
                if isinstance(message, AudioBlock):
                    blocks.append(message)
                if sum(block.duration_s for block in blocks) >= _RECORDING_DURATION_S:
                    break
    except Outage as outage:
        raise SourceError(str(outage)) from outage
    return blocks


def _check_source(settings: SourceSettings) -> str:
    blocks = _record_blocks(create_source(settings))
    rms = np.concatenate([block.samples for block in blocks]).std(axis=0).max() if blocks else 0
    if not rms:
        raise SourceError("it sends only silence; unmute it and raise its gain, as with `alsamixer`")
    return f"{blocks[0].device or 'the input'}, {blocks[0].rate_hz} Hz, level {20 * np.log10(rms):.0f} dB"


def _run_check(
    name: str, check: Callable[[], str], *prerequisites: CheckResult, failure_result: str = FAILED
) -> CheckResult:
    unmet_names = [prerequisite.check for prerequisite in prerequisites if prerequisite.result != OK]
    if unmet_names:
        return CheckResult(name, SKIPPED, f"needs: {', '.join(unmet_names)}")
    try:
        return CheckResult(name, OK, check())
    except (UserError, OSError) as error:
        return CheckResult(name, failure_result, format_error(error))


def check_machine(model_name: str, sources: Sequence[SourceSettings]) -> Iterator[CheckResult]:
    """Yields each result as soon as it is known, because building an engine takes minutes."""
    cpu_model = _run_check("model on the CPU", partial(_check_cpu_model, model_name))
    yield cpu_model
    driver = _run_check("NVIDIA driver", _check_driver, failure_result=FAILED if gpu.has_nvidia_device() else ABSENT)
    yield driver
    kinds = get_default_kinds()
    tensorrt = _run_check(
        "TensorRT",
        partial(gpu.describe_library, kinds[0]),
        failure_result=ABSENT if driver.result == ABSENT else FAILED,
    )
    yield tensorrt
    context = _run_check("CUDA context", _check_context, driver)
    yield context
    check_engine = partial(_check_engine, model_name)
    if EngineKind.PLUGINS in kinds:
        plugins = _run_check("plugins", _check_plugins, tensorrt, context)
    else:
        plugins = CheckResult("plugins", SKIPPED, "TensorRT-RTX has no plugins")
    yield plugins
    yield _run_check("plugin engine", partial(check_engine, EngineKind.PLUGINS), cpu_model, plugins)
    yield _run_check("plugin-free engine", partial(check_engine, kinds[-1]), cpu_model, tensorrt, context)
    for source in sources:
        if get_input_kind(source.input) != InputKind.PIPE:
            yield _run_check(redact_source_name(source.name or "microphone"), partial(_check_source, source))
