"""The timings with which `edge-sc compile` decides whether `--backend auto` should use an engine."""

import statistics
import time
from pathlib import Path

import numpy as np
from pydantic import PositiveFloat, ValidationError

from edge_sc.engine.architectures import FrozenConfig
from edge_sc.engine.gpu.cache import get_cache_directory, get_variant_name
from edge_sc.engine.gpu.engine_kind import EngineKind
from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import ModelDirectory
from edge_sc.engine.runner import Network
from edge_sc.formats.atomic_write import write_text_atomically

_MAX_RUN_COUNT = 50
_MIN_RUN_COUNT = 3
_TIME_LIMIT_S = 1.0  # per network and back end, once `_MIN_RUN_COUNT` runs are done
_SECOND_STAGE_INTERVAL_S = 10.0  # the cascade's long-term rate limit


class Measurement(FrozenConfig):
    """Inference latency per hop of one live stream."""

    kind: EngineKind
    gpu_ms: PositiveFloat
    cpu_ms: PositiveFloat

    @property
    def is_gpu_faster(self) -> bool:
        return self.gpu_ms < self.cpu_ms


def _measure_run_s(network: Network, bands: int) -> float:
    """The median duration of the run that a stream makes for each hop."""
    stream = network.create_stream(bands)
    stream.process_frames(np.zeros((network.spec.window_frames, bands), np.float32))
    hop = np.zeros((network.hop_frames, bands), np.float32)
    durations_s: list[float] = []
    while len(durations_s) < _MIN_RUN_COUNT or (len(durations_s) < _MAX_RUN_COUNT and sum(durations_s) < _TIME_LIMIT_S):
        start_s = time.perf_counter()
        stream.process_frames(hop)
        durations_s.append(time.perf_counter() - start_s)
    return statistics.median(durations_s)


def measure_hop_ms(model: Model) -> float:
    config = model.config
    first_stage_s, *second_stage_s = (_measure_run_s(network, config.front_end.bands) for network in model.networks)
    return 1000 * (first_stage_s + sum(second_stage_s) * config.hop_s / _SECOND_STAGE_INTERVAL_S)


def _get_path(directory: ModelDirectory, precision: str, kind: EngineKind) -> Path:
    return get_cache_directory() / f"measurement-{get_variant_name(directory, precision, kind)}.json"


def write_measurement(directory: ModelDirectory, precision: str, measurement: Measurement) -> None:
    write_text_atomically(_get_path(directory, precision, measurement.kind), measurement.model_dump_json())


def delete_measurement(directory: ModelDirectory, precision: str, kind: EngineKind) -> None:
    _get_path(directory, precision, kind).unlink(missing_ok=True)


def read_measurements(directory: ModelDirectory, precision: str) -> list[Measurement]:
    """Those of every kind of engine that has one, with the fastest engine first."""
    measurements = []
    for kind in EngineKind:
        try:
            stored = _get_path(directory, precision, kind).read_bytes()
            measurements.append(Measurement.model_validate_json(stored))
        except (OSError, ValidationError):
            continue
    return sorted(measurements, key=lambda measurement: (not measurement.is_gpu_faster, measurement.gpu_ms))
