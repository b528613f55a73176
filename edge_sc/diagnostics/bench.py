"""Times a model on each back end and precision, through the same pipeline as users' audio."""

import logging
import multiprocessing
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass

import numpy as np
import psutil

from edge_sc.audio.demo import RATE_HZ, synthesize_demo_recording
from edge_sc.classifier import Stream, segment_blocks
from edge_sc.engine.gpu import backend as gpu
from edge_sc.engine.gpu.engine_kind import EngineKind
from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import ModelDirectory, open_model
from edge_sc.engine.options import GPU_FILE_THREAD_COUNT, Backend, Precision
from edge_sc.errors import GpuError, SelfTestError, UserError
from edge_sc.offline.executor import exit_with_parent

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Measurement:
    backend: str
    precision: str
    median_ms: float  # the latency from a hop of samples to its decision, on one live stream
    p99_ms: float
    times_real_time: float  # the throughput on recordings: one on one core, or a batch on the GPU
    memory_mb: float  # the resident set of the whole process
    gpu_memory_mb: float | None


def _get_gpu_memory_bytes() -> int:
    from edge_sc.engine.gpu.driver import get_used_memory_bytes
    from edge_sc.engine.gpu.runner import get_gpu_thread

    return get_gpu_thread().call(get_used_memory_bytes)


def _measure_latencies_ms(model: Model, samples: np.ndarray) -> list[float]:
    hop_samples = round(model.config.hop_s * RATE_HZ)
    stream = Stream(model, RATE_HZ)
    latencies_ms = []
    for offset in range(0, len(samples), hop_samples):
        start_s = time.perf_counter()
        stream.feed(samples[offset : offset + hop_samples])
        latencies_ms.append(1000 * (time.perf_counter() - start_s))
    return latencies_ms


def _measure_throughput(model: Model, samples: np.ndarray, recording_count: int) -> float:
    """As a multiple of real time."""
    recordings = np.array_split(samples, recording_count)
    with ThreadPoolExecutor(recording_count) as executor:
        for _ in range(2):  # the first round is a warm-up for each batch size
            start_s = time.perf_counter()
            list(executor.map(lambda recording: list(segment_blocks(model, RATE_HZ, [recording])), recordings))
            elapsed_s = time.perf_counter() - start_s
    return len(samples) / RATE_HZ / elapsed_s


def _measure_backend(directory: ModelDirectory, backend: str, precision: str, duration_s: int) -> Measurement:
    is_gpu = backend != Backend.CPU
    if is_gpu:
        initial_gpu_bytes = _get_gpu_memory_bytes()
        model = gpu.load_on_tensorrt(directory, precision, EngineKind(backend))
    else:
        model = Model(directory, precision)
    samples = np.resize(synthesize_demo_recording(), duration_s * RATE_HZ)
    median_ms, p99_ms = np.percentile(_measure_latencies_ms(model, samples), [50, 99]).tolist()
    recording_count = min(GPU_FILE_THREAD_COUNT, duration_s) if is_gpu else 1  # each lasts at least 1 s
    return Measurement(
        str(backend),
        str(precision),
        median_ms,
        p99_ms,
        times_real_time=_measure_throughput(model, samples, recording_count),
        memory_mb=psutil.Process().memory_info().rss / 1e6,
        gpu_memory_mb=(_get_gpu_memory_bytes() - initial_gpu_bytes) / 1e6 if is_gpu else None,
    )


def _initialise_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _measure_in_new_process(directory: ModelDirectory, backend: str, precision: str, duration_s: int) -> Measurement:
    """A new process isolates the memory measurement."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _initialise_worker) as executor:
        try:
            return executor.submit(_measure_backend, directory, backend, precision, duration_s).result()
        except BrokenProcessPool as error:
            raise UserError(f"the process for {backend} in {precision} was killed; is memory exhausted?") from error
        except KeyboardInterrupt:
            for process in multiprocessing.active_children():
                process.terminate()
            raise


def _list_configurations(directory: ModelDirectory) -> list[tuple[str, str]]:
    """The pairs of back end and precision that this machine and model support."""
    precisions = [precision for precision in Precision if precision != Precision.INT8 or directory.has_int8]
    configurations: list[tuple[str, str]] = [
        (Backend.CPU, precision) for precision in precisions if precision != Precision.FP16
    ]
    kinds = [kind for kind in (EngineKind.PLUGIN_FREE, EngineKind.PLUGINS, EngineKind.RTX) if kind.is_installed]
    try:
        gpu.find_gpu()
        if not kinds:
            gpu.describe_library(EngineKind.PLUGIN_FREE)  # raises with the installation hint
    except GpuError as error:
        logger.info("Timing only the CPU: %s", error)
        return configurations
    return configurations + [(kind, precision) for kind in kinds for precision in precisions]


def measure_backends(model_name: str, duration_s: int) -> Iterator[Measurement]:
    directory = open_model(model_name)
    for backend, precision in _list_configurations(directory):
        try:
            yield _measure_in_new_process(directory, backend, precision, duration_s)
        except (GpuError, SelfTestError) as error:
            logger.warning("Skipping %s in %s: %s", backend, precision, error)
