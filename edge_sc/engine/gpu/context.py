"""The primary CUDA context with a stream and buffers: from pycuda if it is installed, otherwise from cuda-bindings.

Each class is a context manager for one thread. An allocation is freed when the `owner` passed for it is closed,
which must happen before the context is left.
"""

import ctypes
from contextlib import ExitStack
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from edge_sc.engine.gpu.driver import call_driver

FLOAT_BYTES = 4
_NON_BLOCKING = 1  # the flag for a stream that does not synchronise with the default stream


class CudaContext(ExitStack):
    name: str
    stream: int

    def allocate_pinned(self, count: int, owner: ExitStack) -> np.ndarray:
        """`count` float32 values in page-locked host memory."""
        raise NotImplementedError

    def allocate_device(self, size_bytes: int, owner: ExitStack) -> int:
        raise NotImplementedError

    def upload(self, address: int, pinned: np.ndarray) -> None:
        raise NotImplementedError

    def download(self, pinned: np.ndarray, address: int) -> None:
        raise NotImplementedError

    def synchronize(self) -> None:
        raise NotImplementedError

    def copy_on_device(self, target_address: int, source_address: int, count: int) -> None:
        call_driver(cu.cuMemcpyDtoDAsync, target_address, source_address, FLOAT_BYTES * count, self.stream)

    def fill_with_zeros(self, address: int, count: int) -> None:
        call_driver(cu.cuMemsetD32Async, address, 0, count, self.stream)


class BindingsContext(CudaContext):
    name = "cuda-bindings"

    def __init__(self) -> None:
        super().__init__()
        call_driver(cu.cuInit, 0)
        device = call_driver(cu.cuDeviceGet, 0)
        context = call_driver(cu.cuDevicePrimaryCtxRetain, device)
        self.callback(cu.cuDevicePrimaryCtxRelease, device)
        call_driver(cu.cuCtxPushCurrent, context)
        self.callback(cu.cuCtxPopCurrent)
        self.stream = int(call_driver(cu.cuStreamCreate, _NON_BLOCKING))
        self.callback(cu.cuStreamDestroy, self.stream)

    def allocate_pinned(self, count: int, owner: ExitStack) -> np.ndarray:
        address = call_driver(cu.cuMemHostAlloc, FLOAT_BYTES * count, 0)
        owner.callback(cu.cuMemFreeHost, address)
        return np.ctypeslib.as_array((ctypes.c_float * count).from_address(address))

    def allocate_device(self, size_bytes: int, owner: ExitStack) -> int:
        address = int(call_driver(cu.cuMemAlloc, size_bytes))
        owner.callback(cu.cuMemFree, address)
        return address

    def upload(self, address: int, pinned: np.ndarray) -> None:
        call_driver(cu.cuMemcpyHtoDAsync, address, pinned.ctypes.data, pinned.nbytes, self.stream)

    def download(self, pinned: np.ndarray, address: int) -> None:
        call_driver(cu.cuMemcpyDtoHAsync, pinned.ctypes.data, address, pinned.nbytes, self.stream)

    def synchronize(self) -> None:
        call_driver(cu.cuStreamSynchronize, self.stream)


class PycudaContext(CudaContext):
    name = "pycuda"

    def __init__(self) -> None:
        super().__init__()
        import pycuda.driver

        self._pycuda: Any = pycuda.driver
        self._pycuda.init()
        # Never `autoinit` or `make_context`: TensorRT uses the primary context, and they create a second one.
        self._context = self._pycuda.Device(0).retain_primary_context()
        self._context.push()
        self.callback(self._context.pop)
        self._stream = self._pycuda.Stream(_NON_BLOCKING)
        self.stream = self._stream.handle
        self.callback(delattr, self, "_stream")  # pycuda destroys a stream when its last reference is dropped

    def allocate_pinned(self, count: int, owner: ExitStack) -> np.ndarray:
        array = self._pycuda.pagelocked_empty(count, np.float32)
        owner.callback(array.base.free)
        return array

    def allocate_device(self, size_bytes: int, owner: ExitStack) -> int:
        allocation = self._pycuda.mem_alloc(size_bytes)
        owner.callback(allocation.free)
        return int(allocation)

    def upload(self, address: int, pinned: np.ndarray) -> None:
        self._pycuda.memcpy_htod_async(address, pinned, self._stream)

    def download(self, pinned: np.ndarray, address: int) -> None:
        self._pycuda.memcpy_dtoh_async(pinned, address, self._stream)

    def synchronize(self) -> None:
        self._stream.synchronize()


def open_context() -> CudaContext:
    try:
        return PycudaContext()
    except ImportError:  # not installed, or built for another CUDA
        return BindingsContext()
