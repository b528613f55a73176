"""The GPU back end without a GPU: `tests/gpu` against the stand-ins, and then with injected faults."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from edge_sc.engine.gpu import backend, engine_kind
from edge_sc.engine.gpu.cache import get_cache_directory
from edge_sc.engine.gpu.engine_kind import EngineKind
from edge_sc.engine.model_directory import copy_model, open_model
from edge_sc.errors import GpuError
from tests.support.helpers import ROOT, require_dependency, run_cli, run_failing_cli, run_jsonl

STANDINS = ROOT / "tests/standins"
BENCH_ORDER = ("tensorrt", "tensorrt-plugins", "tensorrt-rtx")
LOAD_MODEL_SCRIPT = """
import sys
from edge_sc.engine.backends import load_model
from edge_sc.errors import GpuError
try:
    model = load_model(*sys.argv[1:])
    print(f"{model.backend}: {model.backend_reason}")
except GpuError as error:
    print(f"error: {error}")
"""


@pytest.fixture(scope="module")
def libcuda(tmp_path_factory):
    is_available = shutil.which("gcc") and find_spec("tensorrt_lean")
    require_dependency(is_available, "needs gcc and tensorrt-lean, on x86-64 Linux")
    path = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    command = ["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", path, STANDINS / "libcuda.c"]
    subprocess.run(command, check=True)
    return path


@pytest.fixture
def inject_faults(libcuda, monkeypatch):
    """Child processes use the stand-ins. The returned function selects their faults."""
    monkeypatch.setenv("PYTHONPATH", str(STANDINS))
    monkeypatch.setenv("STANDIN_LIBCUDA", str(libcuda))
    return lambda names: monkeypatch.setenv("STANDIN_FAULTS", names)


def load_in_subprocess(model, backend_name):
    """The selected back end (or "error"), and the reason followed by stderr."""
    command = [sys.executable, "-c", LOAD_MODEL_SCRIPT, model, backend_name]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "Traceback" not in process.stderr
    selected_backend, _, reason = process.stdout.partition(": ")
    return selected_backend, reason + process.stderr


def set_measured_latency(gpu_ms, cpu_ms):
    (path,) = get_cache_directory().glob("measurement-*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"gpu_ms": gpu_ms, "cpu_ms": cpu_ms}))


@pytest.mark.parametrize("name", ["context", "kernels", "engines"])
def test_the_hardware_tests_pass_on_the_stand_ins(inject_faults, small_model, name):
    environment = os.environ | {"EDGE_SC_REQUIRE_GPU": "1", "EDGE_SC_SMALL_MODEL": str(small_model)}
    command = [sys.executable, "-m", "pytest", "-q", f"tests/gpu/test_{name}.py"]
    process = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
    assert "skipped" not in process.stdout
    assert "Traceback" not in process.stderr


@pytest.mark.parametrize(
    ("faults", "expected_backend", "expected_reason"),
    [
        ("no-pycuda no-capture", "tensorrt-plugins", "without a CUDA graph"),
        ("bad-ptx", "tensorrt", "CUDA_ERROR_INVALID_PTX"),
        ("wrong-kernel", "tensorrt", "fails its self-test on tensorrt-plugins"),
        ("turing", "tensorrt", "Ampere"),
        ("killed", "error", "add swap"),
        ("no-device", "error", "nvidia-smi"),
        ("old-driver", "error", "error: 35; if `nvidia-smi` shows CUDA 12"),
    ],
)
def test_tensorrt_falls_back_or_fails_with_the_reason(
    inject_faults, small_model, faults, expected_backend, expected_reason, tmp_path_factory, monkeypatch
):
    if expected_backend != "error":  # these faults do not affect the build, so the cases share a cache
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "engines"))
    inject_faults(faults)
    selected_backend, reason = load_in_subprocess(small_model, "tensorrt")
    assert selected_backend == expected_backend
    assert expected_reason in reason


def test_auto_uses_only_a_compiled_and_faster_engine_and_never_builds(inject_faults, small_model, monkeypatch):
    def assert_auto_selects(expected_backend, expected_reason):
        selected_backend, reason = load_in_subprocess(small_model, "auto")
        assert selected_backend == expected_backend
        assert expected_reason in reason

    assert_auto_selects("cpu", "has built no fp16 engine")
    assert not get_cache_directory().exists()

    # The stand-in runs one node at a time, so it is far slower than the CPU back end.
    assert "will not use these engines" in run_cli("compile", "--model", small_model, "--no-plugins").stderr
    assert_auto_selects("cpu", "measured the CPU to be faster")
    set_measured_latency(gpu_ms=1, cpu_ms=2)
    assert_auto_selects("tensorrt", "faster than the CPU")

    cached_paths = set(get_cache_directory().iterdir())
    inject_faults("no-device")
    assert_auto_selects("cpu", "nvidia-smi")
    inject_faults("")
    monkeypatch.setenv("STANDIN_TENSORRT", "10.3.0")
    assert_auto_selects("cpu", "out of date; run `edge-sc compile`")
    assert set(get_cache_directory().iterdir()) == cached_paths

    assert load_in_subprocess(small_model, "tensorrt")[0] == "tensorrt-plugins"
    assert_auto_selects("cpu", "out of date")  # `compile` has not measured those engines


def test_rtx_is_the_default_where_tensorrt_is_not_installed(inject_faults, small_model, monkeypatch):
    inject_faults("no-capture turing")
    assert "`--backend tensorrt-rtx` does" in run_cli("compile", "--model", small_model, "--rtx").stderr
    set_measured_latency(gpu_ms=1, cpu_ms=2)
    assert load_in_subprocess(small_model, "auto")[0] == "tensorrt-rtx"

    monkeypatch.setattr(engine_kind, "find_spec", {"tensorrt_rtx": True}.get)
    assert engine_kind.get_default_kinds() == [EngineKind.RTX]
    monkeypatch.setattr(engine_kind, "find_spec", {"tensorrt_rtx": True, "tensorrt": True}.get)
    assert engine_kind.get_default_kinds() == [EngineKind.PLUGINS, EngineKind.PLUGIN_FREE]


def test_only_compile_retries_a_failed_build(inject_faults, small_model):
    inject_faults("no-build")
    assert "Could not find any implementation" in load_in_subprocess(small_model, "tensorrt")[1]
    inject_faults("")
    selected_backend, reason = load_in_subprocess(small_model, "tensorrt")
    assert selected_backend == "error"
    assert "in an earlier build" in reason
    run_cli("compile", "--model", small_model, "--no-plugins")
    assert load_in_subprocess(small_model, "tensorrt")[0] == "tensorrt"


def test_stale_and_corrupt_engines_are_replaced_and_other_files_are_kept(inject_faults, small_model, monkeypatch):
    def compile_engines():
        process = run_cli("compile", "--model", small_model, "--no-plugins")
        return list(map(Path, process.stdout.split())), process.stderr.count("Building")

    engine_paths, _ = compile_engines()
    backup_path = shutil.copy(engine_paths[0], f"{engine_paths[0]}.backup")
    engine_paths[0].write_bytes(engine_paths[0].read_bytes()[:999])
    next(get_cache_directory().glob("timings-*")).write_bytes(b"corrupt")
    assert compile_engines() == (engine_paths, 1)

    inject_faults("no-strong-typing")  # exercises the weakly typed retry for TensorRT 10.3
    monkeypatch.setenv("STANDIN_TENSORRT", "10.3.0")
    rebuilt_paths, build_count = compile_engines()
    assert build_count == 2
    assert set(get_cache_directory().glob("*.engine")) == set(rebuilt_paths)
    assert set(rebuilt_paths).isdisjoint(engine_paths)
    assert Path(backup_path).exists()


def test_the_tensorrt_of_jetpack_6_0_is_rejected(inject_faults, monkeypatch):
    monkeypatch.setenv("STANDIN_TENSORRT", "8.6.2")
    assert "JetPack 6.1" in run_failing_cli("compile")


def test_a_missing_dla_compiler_names_its_package(tmp_path, monkeypatch):
    message = "libnvdla_compiler.so: cannot open shared object file"
    (tmp_path / "tensorrt.py").write_text(f"raise ImportError({message!r})")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tensorrt", raising=False)
    with pytest.raises(GpuError, match="apt install nvidia-l4t-dla-compiler"):
        backend.describe_library(EngineKind.PLUGINS)


def test_doctor_names_the_failing_check(inject_faults, small_model):
    inject_faults("bad-ptx")
    rows = {row["check"]: row for row in run_jsonl("doctor", "--model", small_model, "--input", "nothing", status=1)}
    assert [row["result"] for row in rows.values()] == ["ok"] * 4 + ["failed", "skipped", "ok", "failed"]
    assert rows["NVIDIA driver"]["detail"] == "Stand-in, sm_87, CUDA 12.6"
    assert "--no-plugins" in rows["plugins"]["detail"]


def test_doctor_loads_only_the_kernels_that_this_gpu_can_run(inject_faults):
    code = "from edge_sc.diagnostics import doctor; print(doctor._check_plugins())"
    assert "loads all 6 kernels" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_bench_covers_every_back_end_and_precision(inject_faults, small_model, tmp_path):
    directory = open_model(small_model)
    with copy_model(directory, tmp_path / "frito", networks=directory.config.networks[1:]):
        pass
    rows = run_jsonl("bench", "--model", tmp_path / "frito", "--seconds", 1)
    assert [(row["backend"], row["precision"]) for row in rows] == [
        ("cpu", "fp32"),
        *((name, precision) for name in BENCH_ORDER for precision in ("fp32", "fp16")),
    ]
    assert all(0 < row["median_ms"] <= row["p99_ms"] for row in rows)
    assert all(row["memory_mb"] > 0 for row in rows)
    assert [bool(row["gpu_memory_mb"]) for row in rows] == [False] + [True] * 6
