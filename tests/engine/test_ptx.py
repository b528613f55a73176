"""The shipped PTX is up to date, and is accepted by each platform's assembler."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from edge_sc.engine.gpu.launch_config import PORTABLE_CAPABILITY, VARIANTS
from tests.support.helpers import ROOT, require_dependency

PTX = ROOT / "edge_sc/engine/gpu/ptx"
ASSEMBLERS = {"12.6": "nvidia/cuda_nvcc/bin/ptxas", "13.0": "nvidia/cu13/bin/ptxas"}


def test_shipped_ptx_equals_the_compiled_kernels(tmp_path, monkeypatch):
    require_dependency(find_spec("triton"), "needs Triton, on Linux")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "ptx").mkdir()
    subprocess.run([sys.executable, "-m", "edge_sc.engine.gpu.compile_ptx", tmp_path / "ptx"], check=True)
    compiled = {path.name: path.read_text() for path in (tmp_path / "ptx").iterdir()}
    shipped = {path.name: path.read_text() for path in PTX.iterdir() if path.name != "README.md"}
    assert compiled == shipped, "run: python -m edge_sc.engine.gpu.compile_ptx"


@pytest.mark.parametrize(
    ("cuda", "capability"), [("12.6", 87), ("13.0", 89), ("13.0", 90), ("13.0", 110), ("13.0", 120)]
)
def test_shipped_ptx_assembles(tmp_path, cuda, capability):
    candidates = (Path(directory, ASSEMBLERS[cuda]) for directory in sys.path)
    assembler = next(filter(Path.exists, candidates), None)
    require_dependency(assembler, "needs NVIDIA's ptxas, on Linux")
    assert f"release {cuda}" in subprocess.check_output([assembler, "--version"], text=True)
    for name, variant in VARIANTS.items():
        if variant.capability not in (PORTABLE_CAPABILITY, capability):
            continue
        target = f"sm_{capability}" if variant.capability == PORTABLE_CAPABILITY else f"sm_{capability}a"
        command = [assembler, f"--gpu-name={target}", "--verbose", "-o", tmp_path / name, PTX / f"{name}.ptx"]
        stderr = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert "fp16" not in name or " 0 bytes spill stores" in stderr


def test_portable_variants_use_at_most_48_kb_of_shared_memory():
    manifest = json.loads((PTX / "manifest.json").read_text())
    portable = [name for name, variant in VARIANTS.items() if variant.capability == PORTABLE_CAPABILITY]
    assert max(manifest[name]["shared_bytes"] for name in portable) <= 48 * 1024


def test_fp16_uses_tensor_cores_with_fp32_sums_and_fp32_is_not_tf32():
    for name in VARIANTS:
        ptx = (PTX / f"{name}.ptx").read_text()
        assert ("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32" in ptx) == ("fp16" in name)
        assert "tf32" not in ptx
