"""The main job from a wheel and from a git URL, outside the checkout and without extras."""

import json
import shutil
import subprocess
import sys

import pytest

from edge_sc.audio.demo import SCENES
from tests.support.helpers import ROOT, require_dependency


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_fresh_install_runs_the_demo(tmp_path, origin):
    def run_command(*command):
        result = subprocess.run(list(map(str, command)), cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    require_dependency(shutil.which("git") and (ROOT / ".git").exists(), "needs a git checkout")
    package = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        run_command(sys.executable, "-m", "build", "--wheel", "--installer", "uv", "--outdir", tmp_path, ROOT)
        package = next(tmp_path.glob("*.whl"))
    uv = sys.executable, "-m", "uv"
    run_command(*uv, "venv", "--python", sys.executable, "venv")
    run_command(*uv, "pip", "install", "--python", "venv", package)
    assert "torch" not in run_command(*uv, "pip", "list", "--python", "venv")
    stdout = run_command(tmp_path / "venv/bin/edge-sc", "daemon", "--input", "demo", "--format", "jsonl")
    assert [json.loads(line)["label"] for line in stdout.splitlines()] == list(SCENES)
