"""The CUDA driver, through cuda-bindings: the GPU's identity, kernel launches and graphs."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from edge_sc.engine.gpu.launch_config import Launch
from edge_sc.errors import GpuError

PTX_DIRECTORY = Path(__file__).with_name("ptx")
_SCRATCH_POINTER_COUNT = 2  # Triton appends two for scratch space, which these kernels do not use


def call_driver(function: Callable[..., Any], *arguments: object) -> Any:
    """Returns the function's results without the status code. Raises `GpuError` unless the status is success."""
    status, *results = function(*arguments)
    if status != cu.CUresult.CUDA_SUCCESS:
        raise GpuError(f"{function.__name__} failed with {status.name}")
    return results[0] if len(results) == 1 else tuple(results)


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int  # 87 for sm_87
    driver_version: int  # 12060 for CUDA 12.6


def find_gpu() -> Gpu:
    """The first device in CUDA_VISIBLE_DEVICES."""
    try:
        call_driver(cu.cuInit, 0)
    except GpuError as error:
        raise GpuError(
            f"no usable NVIDIA GPU: {error}; check `nvidia-smi`, or on a Jetson join the group `video`"
        ) from error
    except RuntimeError as error:
        raise GpuError("the NVIDIA driver is not installed; install it, or JetPack 6.1 or later on a Jetson") from error
    device = call_driver(cu.cuDeviceGet, 0)
    attributes = cu.CUdevice_attribute
    major = call_driver(cu.cuDeviceGetAttribute, attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    minor = call_driver(cu.cuDeviceGetAttribute, attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    name = call_driver(cu.cuDeviceGetName, 128, device).partition(b"\0")[0].decode()
    return Gpu(name, 10 * major + minor, call_driver(cu.cuDriverGetVersion))


def get_used_memory_bytes() -> int:
    """The memory that all processes use on the current context's GPU."""
    free, total = call_driver(cu.cuMemGetInfo)
    return int(total - free)


class Kernel:
    """One variant's shipped PTX, loaded into the current context.

    Uses the build specific to this GPU if there is one, unless `portable` is set.
    """

    def __init__(self, variant: str, portable: bool = False) -> None:
        manifest = json.loads((PTX_DIRECTORY / "manifest.json").read_bytes())
        specific_variant = f"{variant}_sm{find_gpu().capability}"
        if not portable and specific_variant in manifest:
            variant = specific_variant
        metadata = manifest[variant]
        self._thread_count = metadata["threads"]
        self._shared_bytes = metadata["shared_bytes"]
        self._module = call_driver(cu.cuModuleLoadData, (PTX_DIRECTORY / f"{variant}.ptx").read_bytes() + b"\0")
        self._function = call_driver(cu.cuModuleGetFunction, self._module, metadata["entry"].encode())
        shared_limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call_driver(cu.cuFuncSetAttribute, self._function, shared_limit, self._shared_bytes)

    def launch(self, launch: Launch, pointers: Sequence[int], stream: int) -> None:
        """Neither allocates on the device nor synchronises, so a CUDA graph can capture it."""
        if any(pointer % 16 for pointer in pointers):
            raise GpuError(f"{launch.variant} was given a buffer that is not aligned to 16 bytes")
        # The driver takes each argument by address. On a little-endian machine an int32 is a uint64's first bytes.
        values = np.array([*pointers, *launch.integers, *[0] * _SCRATCH_POINTER_COUNT], np.uint64)
        addresses = values.ctypes.data + 8 * np.arange(len(values), dtype=np.uint64)
        block = self._thread_count, 1, 1
        call_driver(
            cu.cuLaunchKernel,
            self._function,
            *launch.grid,
            *block,
            self._shared_bytes,
            stream,
            addresses.ctypes.data,
            0,
        )


class CudaGraph:
    """The work that `enqueue` puts on the stream, captured once for replay."""

    def __init__(self, stream: int, enqueue: Callable[[], None]) -> None:
        self._stream = stream
        call_driver(cu.cuStreamBeginCapture, stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        try:
            enqueue()
        finally:
            graph = call_driver(cu.cuStreamEndCapture, stream)  # even after a failure, or the stream stays unusable
        try:
            self._executable = call_driver(cu.cuGraphInstantiate, graph, 0)
        finally:
            call_driver(cu.cuGraphDestroy, graph)

    def replay(self) -> None:
        call_driver(cu.cuGraphLaunch, self._executable, self._stream)

    def close(self) -> None:
        call_driver(cu.cuGraphExecDestroy, self._executable)
