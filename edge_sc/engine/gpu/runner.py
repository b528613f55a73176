"""One thread owns CUDA. It collects the requests of all other threads into batches."""

import atexit
import queue
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np

from edge_sc.engine.gpu.context import CudaContext, open_context
from edge_sc.engine.gpu.device_state import DeviceState
from edge_sc.engine.gpu.engine import Engine
from edge_sc.engine.gpu.engine_kind import EngineKind
from edge_sc.engine.gpu.scheduler import BatchOptions, BatchScheduler
from edge_sc.errors import GpuError

Result = TypeVar("Result")


@dataclass(eq=False)
class _Request:
    """A run of any number of hops, which the engine processes one hop per call."""

    engine: Engine
    frames: np.ndarray
    states: list[DeviceState]  # one, or none if the engine is stateless
    thread_id: int = field(default_factory=threading.get_ident)
    submit_time_s: float = field(default_factory=time.monotonic)
    partial_outputs: list[list[np.ndarray]] = field(default_factory=list)  # logits and embedding of each call
    future: Future[list[Any]] = field(default_factory=Future)

    def add_outputs(self, outputs: list[np.ndarray]) -> None:
        self.frames = self.frames[:, self.engine.frames_per_call :]
        self.partial_outputs.append(outputs)
        if not self.frames.shape[1]:
            joined = [np.concatenate(arrays, axis=1) for arrays in zip(*self.partial_outputs, strict=True)]
            self.future.set_result([*joined, *self.states])


def _wrap_as_gpu_error(error: Exception) -> GpuError:
    """pycuda raises its own exception types."""
    if isinstance(error, GpuError):
        return error
    wrapped = GpuError(f"the GPU failed: {error!r}")
    wrapped.__cause__ = error
    return wrapped


def _run_batch(batch: list[_Request]) -> list[_Request]:
    """Runs one hop of each request, and returns the requests that have more."""
    engine = batch[0].engine
    try:
        frames = [request.frames[:, : engine.frames_per_call] for request in batch]
        results = engine.run_batch(frames, [state for request in batch for state in request.states])
        for request, outputs in zip(batch, results, strict=True):
            request.add_outputs(outputs)
    except Exception as error:
        for request in batch:
            if not request.future.done():
                request.future.set_exception(_wrap_as_gpu_error(error))
    return [request for request in batch if not request.future.done()]


class GpuThread:
    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[list[_Request] | Callable[[], None] | None] = queue.SimpleQueue()
        self._engines: set[Engine] = set()
        context_future: Future[CudaContext] = Future()
        self._thread = threading.Thread(target=self._serve_requests, args=[context_future], name="gpu", daemon=True)
        self._thread.start()
        self.cuda = context_future.result()
        atexit.register(self._stop)

    def _stop(self) -> None:
        self._queue.put(None)
        self._thread.join()

    def call(self, function: Callable[[], Result]) -> Result:
        """Runs `function` on this thread, where the CUDA context is current."""
        future: Future[Result] = Future()

        def run_function() -> None:
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(_wrap_as_gpu_error(error))

        self._queue.put(run_function)
        return future.result()

    def submit_requests(self, requests: list[_Request]) -> None:
        self._queue.put(requests)

    def load_engine(self, kind: EngineKind, serialized_engine: bytes) -> Engine:
        def deserialize_engine() -> Engine:
            engine = Engine(self.cuda, kind, serialized_engine)
            self._engines.add(engine)
            return engine

        return self.call(deserialize_engine)

    def release_engine(self, engine: Engine) -> None:
        """Does not block, so a finaliser may call it on any thread."""
        self._queue.put(partial(self._close_engine, engine))

    def _close_engine(self, engine: Engine) -> None:
        self._engines.remove(engine)
        engine.close()

    def _serve_requests(self, context_future: Future[CudaContext]) -> None:
        try:
            cuda = open_context()
        except Exception as error:
            context_future.set_exception(_wrap_as_gpu_error(error))
            return
        context_future.set_result(cuda)
        with cuda:
            self._process_queue()
            for engine in list(self._engines):
                self._close_engine(engine)

    def _process_queue(self) -> None:
        scheduler = BatchScheduler[_Request](BatchOptions())
        while True:
            try:
                # Queued messages are read first, so that a due batch includes them.
                wait_s = scheduler.compute_wait_s(time.monotonic()) if self._queue.empty() else None
                message = self._queue.get(timeout=wait_s)
            except queue.Empty:
                scheduler.add_requests(_run_batch(scheduler.pop_batch()))
                continue
            if message is None:
                return
            if isinstance(message, list):
                scheduler.add_requests(message)
            else:
                message()


get_gpu_thread = cache(GpuThread)


class TensorRtRunner:
    """The engine's GPU memory is freed when the runner is garbage-collected."""

    def __init__(self, kind: EngineKind, serialized_engine: bytes) -> None:
        self._gpu_thread = get_gpu_thread()
        self._engine = self._gpu_thread.load_engine(kind, serialized_engine)
        finalizer = weakref.finalize(self, self._gpu_thread.release_engine, self._engine)
        finalizer.atexit = False  # at exit the GPU thread frees every engine

    def create_initial_states(self) -> list[DeviceState]:
        return [DeviceState()] if self._engine.has_state else []

    def run_all(self, inputs: Sequence[list[Any]]) -> list[list[Any]]:
        requests = [_Request(self._engine, frames, states) for frames, *states in inputs]
        self._gpu_thread.submit_requests(requests)
        return [request.future.result() for request in requests]
