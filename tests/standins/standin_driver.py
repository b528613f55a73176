"""A strict CUDA driver behind the real cuda-bindings. A launch runs the kernel's source in Triton's interpreter.

Like the real driver it requires a current context, defers a stream's work until synchronisation, and rejects
allocation, module loading and synchronisation during a capture.
"""

import ctypes
import itertools
import os
import re
import sys
import threading
import traceback
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

FAULTS = os.environ.get("STANDIN_FAULTS", "").split()
INVALID_VALUE = 1
NO_DEVICE = 100
INVALID_CONTEXT = 201
INVALID_PTX = 218
INVALID_HANDLE = 400
LAUNCH_FAILED = 719
CAPTURE_UNSUPPORTED = 900
_PRIMARY_CONTEXT = 0x1000

_functions = {}
_handles = {}
_handle_counter = itertools.count(0x2000)
_thread = threading.local()
_device_memory = {}
_pinned_memory = {}
_retain_count = 0


class DriverError(Exception):
    pass


def require(condition, status):
    if not condition:
        raise DriverError(status)


class Stream:
    def __init__(self):
        self.pending = []
        self.captured = None


def enqueue_work(handle, work):
    require(getattr(_thread, "contexts", 0), INVALID_CONTEXT)
    stream = _resolve_handle(handle)
    (stream.pending if stream.captured is None else stream.captured).append(work)


def _resolve_handle(handle):
    require(handle in _handles, INVALID_HANDLE)
    return _handles[handle]


def _create_handle(address, resource):
    handle = next(_handle_counter)
    _handles[handle] = resource
    _write_value(address, handle)


def _write_value(address, value, kind=c_uint64):
    kind.from_address(address).value = value


def _register_function(*argument_types, context=True, in_capture=True):
    def register(body):
        def call_checked(*arguments):
            try:
                require(not context or getattr(_thread, "contexts", 0), INVALID_CONTEXT)
                require(in_capture or not getattr(_thread, "capturing", False), CAPTURE_UNSUPPORTED)
                body(*arguments)
            except DriverError as error:
                return error.args[0]
            except Exception:
                traceback.print_exc()
                return LAUNCH_FAILED
            return 0

        _functions[body.__name__.encode()] = ctypes.CFUNCTYPE(c_int, *argument_types)(call_checked)

    return register


@_register_function(c_uint, context=False)
def cuInit(_flags):
    require("no-device" not in FAULTS, NO_DEVICE)


@_register_function(c_void_p, context=False)
def cuDriverGetVersion(version):
    _write_value(version, 12060, c_int)


@_register_function(c_void_p, c_int, context=False)
def cuDeviceGet(device, _ordinal):
    _write_value(device, 0, c_int)


@_register_function(c_void_p, c_int, c_int, context=False)
def cuDeviceGetAttribute(value, attribute, _device):
    _write_value(value, dict(zip((75, 76), (7, 5) if "turing" in FAULTS else (8, 7), strict=True))[attribute], c_int)


@_register_function(c_void_p, c_int, c_int, context=False)
def cuDeviceGetName(name, _length, _device):
    ctypes.memmove(name, b"Stand-in\0", 9)


@_register_function(c_void_p, c_int, context=False)
def cuDevicePrimaryCtxRetain(context, _device):
    global _retain_count
    _retain_count += 1
    _write_value(context, _PRIMARY_CONTEXT)


@_register_function(c_int, context=False)
def cuDevicePrimaryCtxRelease(_device):
    global _retain_count
    _retain_count -= 1
    if not _retain_count and (
        _device_memory or _pinned_memory or any(isinstance(h, Stream | list) for h in _handles.values())
    ):
        print("Traceback: the context was released before its memory, streams and graphs", file=sys.stderr)


@_register_function(c_void_p, context=False)
def cuCtxPushCurrent(context):
    require(context == _PRIMARY_CONTEXT and _retain_count, INVALID_CONTEXT)
    _thread.contexts = getattr(_thread, "contexts", 0) + 1


@_register_function(c_void_p)
def cuCtxPopCurrent(_context):
    _thread.contexts -= 1


@_register_function(c_void_p, context=False)
def cuCtxGetCurrent(context):
    _write_value(context, _PRIMARY_CONTEXT if getattr(_thread, "contexts", 0) else 0)


def allocate(memory=_device_memory, size=0):
    """Filled with NaNs, so that reading uninitialised memory fails a test."""
    block = (ctypes.c_char * (size + 256))()
    ctypes.memset(block, 0xFF, len(block))
    address = -(-ctypes.addressof(block) // 256) * 256
    memory[address] = block, size
    return address


def free(address):
    require(_device_memory.pop(address, None), INVALID_VALUE)


def get_memory_view(address, memory=_device_memory):
    """The bytes from `address` to the end of its allocation."""
    for start, (_, size) in memory.items():
        if start <= address < start + size:
            return (ctypes.c_char * (start + size - address)).from_address(address)
    raise DriverError(INVALID_VALUE)


@_register_function(c_void_p, c_size_t, in_capture=False)
def cuMemAlloc(address, size):
    _write_value(address, allocate(size=size))


@_register_function(c_uint64, in_capture=False)
def cuMemFree(address):
    free(address)


@_register_function(c_void_p, c_size_t, c_uint, in_capture=False)
def cuMemHostAlloc(address, size, _flags):
    _write_value(address, allocate(_pinned_memory, size))


@_register_function(c_void_p, in_capture=False)
def cuMemFreeHost(address):
    require(_pinned_memory.pop(address, None), INVALID_VALUE)


@_register_function(c_void_p, c_void_p)
def cuMemGetInfo(free_bytes, total_bytes):
    _write_value(free_bytes, 2**33 - sum(size for _, size in _device_memory.values()))
    _write_value(total_bytes, 2**33)


def _enqueue_copy(target, source, size, stream):
    require(size <= min(len(target), len(source)), INVALID_VALUE)
    enqueue_work(stream, lambda: ctypes.memmove(target, source, size))


@_register_function(c_uint64, c_void_p, c_size_t, c_void_p)
def cuMemcpyHtoDAsync(device, host, size, stream):
    _enqueue_copy(get_memory_view(device), get_memory_view(host, _pinned_memory), size, stream)


@_register_function(c_void_p, c_uint64, c_size_t, c_void_p)
def cuMemcpyDtoHAsync(host, device, size, stream):
    _enqueue_copy(get_memory_view(host, _pinned_memory), get_memory_view(device), size, stream)


@_register_function(c_uint64, c_uint64, c_size_t, c_void_p)
def cuMemcpyDtoDAsync(target, source, size, stream):
    _enqueue_copy(get_memory_view(target), get_memory_view(source), size, stream)


@_register_function(c_uint64, c_uint, c_size_t, c_void_p)
def cuMemsetD32Async(address, value, count, stream):
    _enqueue_copy(get_memory_view(address), bytes(c_uint(value)) * count, 4 * count, stream)


@_register_function(c_void_p, c_uint)
def cuStreamCreate(stream, _flags):
    _create_handle(stream, Stream())


def _destroy_handle(handle):
    require(_handles.pop(handle, None) is not None, INVALID_HANDLE)


for _destroy_handle.__name__ in ("cuStreamDestroy", "cuGraphDestroy", "cuGraphExecDestroy"):
    _register_function(c_void_p)(_destroy_handle)


@_register_function(c_void_p, in_capture=False)
def cuStreamSynchronize(handle):
    stream = _resolve_handle(handle)
    pending = stream.pending
    stream.pending = []
    for work in pending:
        work()


@_register_function(c_void_p, c_int, in_capture=False)
def cuStreamBeginCapture(stream, _mode):
    require("no-capture" not in FAULTS, CAPTURE_UNSUPPORTED)
    _resolve_handle(stream).captured = []
    _thread.capturing = True


@_register_function(c_void_p, c_void_p)
def cuStreamEndCapture(stream, graph):
    _create_handle(graph, _resolve_handle(stream).captured)
    _resolve_handle(stream).captured = None
    _thread.capturing = False


@_register_function(c_void_p, c_void_p, c_uint64)
def cuGraphInstantiateWithFlags(executable, graph, _flags):
    _create_handle(executable, list(_resolve_handle(graph)))


@_register_function(c_void_p, c_void_p)
def cuGraphLaunch(executable, stream):
    for work in _resolve_handle(executable):
        enqueue_work(stream, work)


@_register_function(c_void_p, c_char_p, in_capture=False)
def cuModuleLoadData(module, ptx):
    require("bad-ptx" not in FAULTS and b".target sm_80\n" in ptx, INVALID_PTX)
    _create_handle(module, ptx.decode())


@_register_function(c_void_p, c_void_p, c_char_p)
def cuModuleGetFunction(function, module, name):
    from edge_sc.engine.gpu.driver import PTX_DIRECTORY

    ptx = _resolve_handle(module)
    require(f".entry {name.decode()}(" in ptx, INVALID_VALUE)
    (variant,) = (path.stem for path in PTX_DIRECTORY.glob("*.ptx") if path.read_text() == ptx)
    bits = re.findall(r"\.param \.u(32|64)", ptx[ptx.index(".entry") : ptx.index(".reqntid")])
    _create_handle(
        function,
        (variant, [c_int if size == "32" else c_uint64 for size in bits], int(re.search(r"reqntid (\d+)", ptx)[1])),
    )


@_register_function(c_void_p, c_int, c_int)
def cuFuncSetAttribute(function, attribute, shared_bytes):
    require(_resolve_handle(function) and attribute == 8 and shared_bytes <= 99 * 1024, INVALID_VALUE)


@_register_function(c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p)
def cuLaunchKernel(function, *arguments):
    """Unpacks the arguments according to the shipped PTX's parameter list."""
    import torch

    from edge_sc.engine.gpu import kernels
    from edge_sc.engine.gpu.launch_config import VARIANTS

    name, c_types, threads = _resolve_handle(function)
    variant = VARIANTS[name]
    grid = arguments[:3]
    block = arguments[3:6]
    _, stream, packed, extra = arguments[6:]
    addresses = (c_uint64 * len(c_types)).from_address(packed)
    *values, scratch, profile = (
        kind.from_address(address).value for kind, address in zip(c_types, addresses, strict=True)
    )
    require(block == (threads, 1, 1) and min(grid) > 0 and max(grid[1:]) < 2**16, INVALID_VALUE)
    require(not (scratch or profile or extra), INVALID_VALUE)
    dtypes = {"fp16": torch.float16, "fp32": torch.float32, "i32": torch.int32}
    for index, kind in enumerate(variant.pointers):
        values[index] = torch.frombuffer(get_memory_view(values[index]), dtype=dtypes[kind])
    if "wrong-kernel" in FAULTS:
        values[0] = values[0] * 0
    enqueue_work(stream, lambda: getattr(kernels, variant.kernel)[grid](*values, **variant.constants))


@ctypes.CFUNCTYPE(c_void_p, c_char_p)
def _look_up_function(name):
    return ctypes.cast(_functions.get(name), c_void_p).value


def install(library_path):
    library = ctypes.CDLL(library_path, ctypes.RTLD_GLOBAL)
    c_void_p.in_dll(library, "standin_lookup").value = ctypes.cast(_look_up_function, c_void_p).value
