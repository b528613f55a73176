"""The part of pycuda that edge-sc uses, with pycuda's signatures and lifetimes, on the stand-in driver."""

import numpy as np
import standin_driver
from cuda.bindings import driver as cu

from edge_sc.engine.gpu.driver import call_driver

if "no-pycuda" in standin_driver.FAULTS:
    raise ImportError("libcurand.so.10: cannot open shared object file")


def init():
    call_driver(cu.cuInit, 0)


class Context:
    def __init__(self, device):
        self._handle = call_driver(cu.cuDevicePrimaryCtxRetain, device)

    def push(self):
        call_driver(cu.cuCtxPushCurrent, self._handle)

    @staticmethod
    def pop():
        call_driver(cu.cuCtxPopCurrent)


class Device:
    def __init__(self, ordinal):
        self._handle = call_driver(cu.cuDeviceGet, ordinal)

    def retain_primary_context(self):
        return Context(self._handle)


class Stream:
    def __init__(self, flags=0):
        self.handle = int(call_driver(cu.cuStreamCreate, flags))

    def synchronize(self):
        call_driver(cu.cuStreamSynchronize, self.handle)

    def __del__(self):
        call_driver(cu.cuStreamDestroy, self.handle)


class DeviceAllocation(int):
    def free(self):
        call_driver(cu.cuMemFree, int(self))


def mem_alloc(size):
    return DeviceAllocation(call_driver(cu.cuMemAlloc, size))


class PagelockedHostAllocation:
    def __init__(self, count, dtype):
        self._address = call_driver(cu.cuMemHostAlloc, count * np.dtype(dtype).itemsize, 0)
        self.__array_interface__ = {"shape": (count,), "typestr": np.dtype(dtype).str, "data": (self._address, False)}

    def free(self):
        call_driver(cu.cuMemFreeHost, self._address)


def pagelocked_empty(shape, dtype):
    return np.asarray(PagelockedHostAllocation(shape, dtype))


def memcpy_htod_async(dest, src, stream=None):
    call_driver(cu.cuMemcpyHtoDAsync, dest, src.ctypes.data, src.nbytes, stream.handle)


def memcpy_dtoh_async(dest, src, stream=None):
    call_driver(cu.cuMemcpyDtoHAsync, dest.ctypes.data, src, dest.nbytes, stream.handle)
