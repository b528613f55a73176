"""TensorRT engines, from the exported graph to the segments, against the CPU back end."""

import gc
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import soundfile

from edge_sc.engine.gpu.backend import load_on_tensorrt
from edge_sc.engine.gpu.engine_kind import EngineKind
from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import open_model
from edge_sc.engine.options import MAX_BATCH_SIZE
from tests.support.gpu_models import DETECTION_MODEL, create_taught_model
from tests.support.helpers import RATE, run_cli, run_jsonl

PLUGINS = pytest.param(EngineKind.PLUGINS, marks=pytest.mark.tensorrt)
PLUGIN_FREE = pytest.param(EngineKind.PLUGIN_FREE, marks=pytest.mark.tensorrt)
RTX = pytest.param(EngineKind.RTX, marks=pytest.mark.rtx)


@pytest.fixture(scope="module")
def taught_model(tmp_path_factory):
    return open_model(create_taught_model(tmp_path_factory.mktemp("taught")))


def assert_logits_close(actual, expected, relative_tolerance):
    """The tolerance is relative to the range of the expected logits."""
    np.testing.assert_allclose(actual, expected, atol=relative_tolerance * np.ptp(expected), rtol=0)


@pytest.mark.parametrize(
    ("precision", "kind"),
    [
        pytest.param("fp16", EngineKind.PLUGINS, marks=pytest.mark.tensorrt),
        pytest.param("int8", EngineKind.PLUGIN_FREE, marks=pytest.mark.tensorrt),
        pytest.param("fp16", EngineKind.RTX, marks=pytest.mark.rtx),
    ],
)
def test_the_default_model_passes_its_self_test(precision, kind):
    """Loading compares the scene and detection logits of both networks with the stored ones."""
    model = load_on_tensorrt(open_model("default"), precision, kind)
    assert model.backend == kind
    assert model.precision == precision


@pytest.mark.parametrize("kind", [PLUGINS, PLUGIN_FREE, RTX])
def test_a_batch_gives_each_window_its_own_taught_and_detection_logits(taught_model, demo, kind):
    gpu_model = load_on_tensorrt(taught_model, "fp16", kind)
    cpu_model = Model(taught_model, "fp32")
    config = taught_model.config
    for gpu_network, cpu_network in zip(gpu_model.networks, cpu_model.networks, strict=True):
        windows = cpu_model.cut_clip_windows(demo, cpu_network)[::10][:3]  # a padded batch
        logits, _ = gpu_network.score_windows(windows)
        expected_logits, _ = cpu_network.score_windows(windows)
        for head_slice in (config.scene_slice, config.detection_slice):
            assert_logits_close(logits[:, head_slice], expected_logits[:, head_slice], 0.02)


@pytest.mark.parametrize("kind", [PLUGIN_FREE, RTX])
def test_concurrent_streams_are_batched_and_keep_their_own_states(kind, monkeypatch):
    from edge_sc.engine.gpu.engine import Engine

    directory = open_model(DETECTION_MODEL)
    gpu_network = load_on_tensorrt(directory, "fp32", kind).networks[0]
    cpu_network = Model(directory, "fp32").networks[0]
    bands = directory.config.front_end.bands
    shape = MAX_BATCH_SIZE + 2, 4 * cpu_network.hop_frames, bands
    recordings = np.random.default_rng(0).standard_normal(shape, np.float32)
    batch_sizes = []
    run_batch = Engine.run_batch

    def record_batch_size(engine, frames, states):
        batch_sizes.append(len(frames))
        return run_batch(engine, frames, states)

    def compute_logits(network, frames):
        stream = network.create_stream(bands)
        outputs = [stream.process_frames(block) for block in np.split(frames, 2)]
        return np.concatenate([logits for logits, _ in filter(None, outputs)])

    monkeypatch.setattr(Engine, "run_batch", record_batch_size)
    with ThreadPoolExecutor(len(recordings)) as executor:
        logits = list(executor.map(lambda frames: compute_logits(gpu_network, frames), recordings))
    assert_logits_close(logits, [compute_logits(cpu_network, frames) for frames in recordings], 0.002)
    assert max(batch_sizes) > 1

    windows = list(recordings[:, : cpu_network.spec.window_frames])  # these reuse the streams' state memory
    assert_logits_close(gpu_network.score_windows(windows)[0], cpu_network.score_windows(windows)[0], 0.002)
    assert max(batch_sizes) == MAX_BATCH_SIZE


@pytest.mark.tensorrt
def test_gpu_memory_is_freed_with_the_model(small_model):
    from edge_sc.engine.gpu.driver import get_used_memory_bytes
    from edge_sc.engine.gpu.runner import get_gpu_thread

    def measure_used_bytes():
        gc.collect()
        return get_gpu_thread().call(get_used_memory_bytes)

    measure_used_bytes()  # frees the models of earlier tests
    model = load_on_tensorrt(open_model(small_model), "fp16", EngineKind.PLUGIN_FREE)
    loaded_bytes = measure_used_bytes()
    del model
    assert measure_used_bytes() < loaded_bytes


@pytest.mark.tensorrt
def test_the_commands_run_on_the_engines_that_compile_built(small_model, demo, tmp_path):
    model_options = "--model", small_model
    engine_paths = [Path(path) for path in run_cli("compile", *model_options).stdout.split()]
    build_times = [path.stat().st_mtime_ns for path in engine_paths]
    assert len(engine_paths) == 2
    for second in (0, 8, 16):
        soundfile.write(tmp_path / f"{second}.wav", demo[second * RATE : (second + 1) * RATE], RATE)
    gpu_rows = run_jsonl("classify", tmp_path, "--per-clip", *model_options, "--backend", "tensorrt")
    cpu_rows = run_jsonl("classify", tmp_path, "--per-clip", *model_options, "--backend", "cpu", "--precision", "fp32")
    assert [row["scores"] for row in gpu_rows] == [pytest.approx(row["scores"], abs=0.01) for row in cpu_rows]

    input_options = "--input", tmp_path / "0.wav", "--input", tmp_path / "8.wav"
    run_cli("daemon", *input_options, *model_options, "--backend", "tensorrt", "--db", tmp_path / "log.db")
    with closing(sqlite3.connect(tmp_path / "log.db")) as log:
        assert log.execute("SELECT DISTINCT backend, precision FROM runs").fetchall() == [("tensorrt-plugins", "fp16")]
    assert [path.stat().st_mtime_ns for path in engine_paths] == build_times
