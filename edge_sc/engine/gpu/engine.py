"""A deserialised TensorRT engine. Only the thread that owns the CUDA context may use it."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from itertools import accumulate
from math import ceil, prod
from typing import Any

import numpy as np

from edge_sc.engine.gpu.context import FLOAT_BYTES, CudaContext
from edge_sc.engine.gpu.device_state import DeviceState, StatePool
from edge_sc.engine.gpu.driver import CudaGraph
from edge_sc.engine.gpu.engine_kind import EngineKind
from edge_sc.engine.gpu.logger import check_result, create_with_logger
from edge_sc.errors import GpuError

_ALIGNMENT_BYTES = 256  # required by TensorRT
_STATELESS_TENSOR_COUNT = 3

logger = logging.getLogger(__name__)


class _TensorBuffers:
    """Several tensors in one pinned array and one device allocation, so that one copy transfers them all."""

    def __init__(self, cuda: CudaContext, resources: ExitStack, shapes: Sequence[tuple[int, ...]]) -> None:
        alignment = _ALIGNMENT_BYTES // FLOAT_BYTES
        aligned_sizes = [ceil(prod(shape) / alignment) * alignment for shape in shapes]
        *offsets, total_size = accumulate(aligned_sizes, initial=0)
        self.host = cuda.allocate_pinned(total_size, resources)
        self.host[:] = 0
        self.device = cuda.allocate_device(FLOAT_BYTES * total_size, resources)
        self.addresses = [self.device + FLOAT_BYTES * offset for offset in offsets]
        self.views = [
            self.host[offset : offset + prod(shape)].reshape(shape)
            for offset, shape in zip(offsets, shapes, strict=True)
        ]


class _BatchExecutor:
    """The execution context, buffers and CUDA graph of one batch size. A captured graph needs fixed shapes."""

    def __init__(self, context: Any, cuda: CudaContext, resources: ExitStack, has_state: bool) -> None:
        self._cuda = cuda
        self._context = context
        self._graph: CudaGraph | None = None
        resources.callback(self._close)
        self.inputs = self._bind_buffers(resources, ["frames"])
        self.outputs = self._bind_buffers(resources, ["logits", "embedding"])
        self.state_address = self._bind_state_buffer(resources, "state") if has_state else 0
        self.next_state_address = self._bind_state_buffer(resources, "next_state") if has_state else 0
        self.launch()  # TensorRT completes its set-up in the first run, which cannot be captured
        cuda.synchronize()

    def capture_graph(self) -> None:
        try:
            self._graph = CudaGraph(self._cuda.stream, self._enqueue)
        except GpuError as error:
            logger.warning("Running without a CUDA graph, which is slower: %s", error)

    def _bind_state_buffer(self, resources: ExitStack, name: str) -> int:
        """[batch, state size], with no host copy."""
        count = prod(self._context.get_tensor_shape(name))
        address = self._cuda.allocate_device(FLOAT_BYTES * count, resources)
        self._cuda.fill_with_zeros(address, count)
        check_result(self._context.set_tensor_address(name, address), f"bind {name}")
        return address

    def _bind_buffers(self, resources: ExitStack, names: list[str]) -> _TensorBuffers:
        shapes = [tuple(self._context.get_tensor_shape(name)) for name in names]
        buffers = _TensorBuffers(self._cuda, resources, shapes)
        for name, address in zip(names, buffers.addresses, strict=True):
            check_result(self._context.set_tensor_address(name, address), f"bind {name}")
        return buffers

    def _enqueue(self) -> None:
        self._cuda.upload(self.inputs.device, self.inputs.host)
        check_result(self._context.execute_async_v3(self._cuda.stream), "run the engine")
        self._cuda.download(self.outputs.host, self.outputs.device)

    def launch(self) -> None:
        if self._graph:
            self._graph.replay()
        else:
            self._enqueue()

    def _close(self) -> None:
        if self._graph:
            self._graph.close()
        self._context = None


def _create_rtx_config(trt: Any, engine: Any) -> tuple[Any, Any]:
    """The runtime config, and its cache of just-in-time compiled kernels, which must outlive it."""
    config = check_result(engine.create_runtime_config(), "create a runtime config")
    config.set_execution_context_allocation_strategy(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
    # Specialising for a batch size would stall live sources, or replace kernels that a CUDA graph has captured.
    config.dynamic_shapes_kernel_specialization_strategy = trt.DynamicShapesKernelSpecializationStrategy.NONE
    runtime_cache = config.create_runtime_cache()
    check_result(config.set_runtime_cache(runtime_cache), "set the runtime cache")
    return config, runtime_cache


class Engine:
    """Inputs: `frames`, and for an MCLNN `state`. Outputs: `logits`, `embedding`, and for an MCLNN `next_state`."""

    def __init__(self, cuda: CudaContext, kind: EngineKind, serialized_engine: bytes) -> None:
        trt = import_module(kind.module_name)
        self._cuda = cuda
        self._kind = kind
        self._runtime = create_with_logger(trt, "Runtime")
        self._engine = check_result(self._runtime.deserialize_cuda_engine(serialized_engine), "load the engine")
        self._context_config = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        self._runtime_cache = None
        if kind == EngineKind.RTX:
            self._context_config, self._runtime_cache = _create_rtx_config(trt, self._engine)
        self.has_state = self._engine.num_io_tensors > _STATELESS_TENSOR_COUNT
        self.frames_per_call: int = self._engine.get_tensor_shape("frames")[1]
        self.max_batch_size: int = self._engine.get_tensor_profile_shape("frames", 0)[2][0]
        self._executors: dict[int, _BatchExecutor] = {}
        self._resources = ExitStack()
        self._state_size: int = self._engine.get_tensor_shape("state")[1] if self.has_state else 0
        self._state_pool = StatePool(partial(cuda.allocate_device, FLOAT_BYTES * self._state_size, self._resources))
        # The execution contexts of all batch sizes share one activation buffer, because they run one at a time.
        self._activation_bytes = max(self._engine.device_memory_size_v2, _ALIGNMENT_BYTES)
        self._activation_address = cuda.allocate_device(self._activation_bytes, self._resources)

    def _create_executor(self, batch_size: int) -> _BatchExecutor:
        context = self._engine.create_execution_context(self._context_config)
        check_result(context, "create an execution context")
        context.set_device_memory(self._activation_address, self._activation_bytes)
        for name in ("frames", "state") if self.has_state else ("frames",):
            shape = (batch_size, *tuple(self._engine.get_tensor_shape(name))[1:])
            check_result(context.set_input_shape(name, shape), f"set the shape of {name} to {shape}")
        executor = _BatchExecutor(context, self._cuda, self._resources, self.has_state)
        if self._kind != EngineKind.RTX or context.is_stream_capturable(self._cuda.stream):
            executor.capture_graph()
        return executor

    def _get_executor(self, item_count: int) -> _BatchExecutor:
        next_power_of_two = 1 << (item_count - 1).bit_length()  # limits the number of CUDA graphs
        batch_size = min(self.max_batch_size, next_power_of_two)
        if batch_size not in self._executors:
            self._executors[batch_size] = self._create_executor(batch_size)
        return self._executors[batch_size]

    def _gather_states(self, states: Sequence[DeviceState], batch_address: int) -> None:
        for row, state in enumerate(states):
            row_address = batch_address + row * FLOAT_BYTES * self._state_size
            if state.address is None:
                self._cuda.fill_with_zeros(row_address, self._state_size)
            else:
                self._cuda.copy_on_device(row_address, state.address, self._state_size)

    def _scatter_states(self, states: Sequence[DeviceState], batch_address: int) -> None:
        for row, state in enumerate(states):
            address = state.address or self._state_pool.assign_memory(state)
            self._cuda.copy_on_device(address, batch_address + row * FLOAT_BYTES * self._state_size, self._state_size)

    def run_batch(self, frames: Sequence[np.ndarray], states: Sequence[DeviceState]) -> list[list[np.ndarray]]:
        """The logits and the embedding of each item, with a batch axis of 1 like its frames. Updates `states`."""
        executor = self._get_executor(len(frames))
        np.concatenate(frames, out=executor.inputs.views[0][: len(frames)])
        self._gather_states(states, executor.state_address)
        executor.launch()
        self._scatter_states(states, executor.next_state_address)
        self._cuda.synchronize()
        return [[view[row : row + 1].copy() for view in executor.outputs.views] for row in range(len(frames))]

    def close(self) -> None:
        """Frees in the order that TensorRT requires: contexts, runtime config, engine, runtime."""
        self._resources.close()
        self._executors.clear()
        self._context_config = None
        self._runtime_cache = None
        self._engine = None
        self._runtime = None
