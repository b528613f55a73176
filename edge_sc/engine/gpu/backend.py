"""Loads a model on TensorRT. This module can be imported on a machine without TensorRT or CUDA."""

from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from edge_sc.engine.architectures import NetworkSpec
from edge_sc.engine.gpu.cache import BuildPolicy, CachedEngine
from edge_sc.engine.gpu.engine_kind import EngineKind
from edge_sc.engine.gpu.launch_config import PORTABLE_CAPABILITY
from edge_sc.engine.gpu.measurements import Measurement, delete_measurement, measure_hop_ms, write_measurement
from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import ModelDirectory
from edge_sc.engine.runner import Runner
from edge_sc.errors import GpuError

if TYPE_CHECKING:
    from edge_sc.engine.gpu.driver import Gpu

_MIN_TENSORRT_VERSION = (10, 3)
_MIN_RTX_VERSION = (1, 2)  # the first that supports CUDA graph capture
_INSTALL_HINT = "in the edge-sc checkout, run: pip install '.[tensorrt]'"
_RTX_INSTALL_HINT = "on a desktop with an RTX card, run in the edge-sc checkout: pip install '.[tensorrt-rtx]'"


def _is_jetson() -> bool:
    return Path("/etc/nv_tegra_release").exists()


def has_nvidia_device() -> bool:
    """Whether the operating system has one, regardless of the installed Python packages."""
    return _is_jetson() or Path("/dev/nvidiactl").exists()


def _get_import_hint(error: Exception) -> str:
    if "libnvdla_compiler" in str(error):
        return "run: sudo apt install nvidia-l4t-dla-compiler"
    if _is_jetson():
        return "use JetPack's TensorRT: create the virtual environment with --system-site-packages"
    return _INSTALL_HINT


def _parse_version(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))


def _describe_tensorrt() -> str:
    try:
        version = import_module(EngineKind.PLUGIN_FREE.module_name).__version__
    except (ImportError, OSError) as error:
        raise GpuError(f"TensorRT cannot be imported ({error}); {_get_import_hint(error)}") from error
    if _parse_version(version) < _MIN_TENSORRT_VERSION:
        raise GpuError(f"TensorRT {version} is too old; install 10.3 or later (on a Jetson, JetPack 6.1 or later)")
    return f"TensorRT {version}"


def _describe_rtx() -> str:
    try:
        version = import_module(EngineKind.RTX.module_name).__version__
    except (ImportError, OSError) as error:
        raise GpuError(f"TensorRT-RTX cannot be imported ({error}); {_RTX_INSTALL_HINT}") from error
    if _parse_version(version) < _MIN_RTX_VERSION:
        raise GpuError(f"TensorRT-RTX {version} is too old; install 1.2 or later")
    return f"TensorRT-RTX {version}"


def describe_library(kind: EngineKind) -> str:
    """The name and version of the library that `kind` needs. Raises `GpuError` if it is missing or too old."""
    return _describe_rtx() if kind == EngineKind.RTX else _describe_tensorrt()


def find_gpu() -> "Gpu":
    try:
        from edge_sc.engine.gpu import driver
    except ImportError as error:
        raise GpuError(f"cuda-bindings cannot be imported ({error}); {_INSTALL_HINT}") from error
    return driver.find_gpu()


def prepare_plugins() -> None:
    gpu = find_gpu()
    if gpu.capability < PORTABLE_CAPABILITY:
        raise GpuError(f"the plugins need an Ampere GPU or later, not {gpu.name}; use `edge-sc compile --no-plugins`")
    from edge_sc.engine.gpu.plugins import register_plugins
    from edge_sc.engine.gpu.runner import get_gpu_thread

    get_gpu_thread().call(register_plugins)


def _describe_platform(kind: EngineKind) -> str:
    library = describe_library(kind)
    gpu = find_gpu()
    return f"{gpu.name} sm_{gpu.capability} {library}"


def get_cached_engine(directory: ModelDirectory, spec: NetworkSpec, precision: str, kind: EngineKind) -> CachedEngine:
    return CachedEngine(directory, spec, precision, kind, _describe_platform(kind))


def _create_runner(
    directory: ModelDirectory, precision: str, kind: EngineKind, build_policy: BuildPolicy, spec: NetworkSpec
) -> Runner:
    from edge_sc.engine.gpu.runner import TensorRtRunner

    engine = get_cached_engine(directory, spec, precision, kind)
    if engine.path.exists():
        try:
            return TensorRtRunner(kind, engine.path.read_bytes())
        except GpuError as error:  # corrupt, or stale in a way that its cache key does not cover
            if build_policy == BuildPolicy.NEVER:
                raise GpuError(f"{error}; run `edge-sc compile`") from error
    engine.check_buildable(build_policy)
    delete_measurement(directory, precision, kind)  # it described the previous engine
    engine.build()
    return TensorRtRunner(kind, engine.path.read_bytes())


def load_on_tensorrt(
    directory: ModelDirectory,
    precision: str,
    kind: EngineKind,
    build_policy: BuildPolicy = BuildPolicy.IF_MISSING,
) -> Model:
    """Builds missing engines as `build_policy` allows, and runs the self-test on each."""
    _describe_platform(kind)  # raises GpuError before the imports that need TensorRT and CUDA
    if kind == EngineKind.PLUGINS:
        prepare_plugins()
    create_runner = partial(_create_runner, directory, precision, kind, build_policy)
    try:
        return Model(directory, precision, kind.value, create_runner)
    except OSError as error:
        raise GpuError(f"cannot cache the engines: {error}; set XDG_CACHE_HOME to a writable directory") from error


def compile_model(directory: ModelDirectory, precision: str, kind: EngineKind) -> Measurement:
    """Builds the engines, runs their self-test, times them against the CPU and stores the result for `auto`."""
    gpu_model = load_on_tensorrt(directory, precision, kind, BuildPolicy.RETRY_FAILED)
    measurement = Measurement(kind=kind, gpu_ms=measure_hop_ms(gpu_model), cpu_ms=measure_hop_ms(Model(directory)))
    write_measurement(directory, precision, measurement)
    return measurement
