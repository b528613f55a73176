"""Test helpers for processes, ports and synthetic audio."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
import soundfile

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
COMMAND = [sys.executable, "-m", "edge_sc"]
RATE = 16_000


def require_dependency(available, reason):
    """Skips a test whose dependency is missing. `.ci/run` installs them all, so there it fails instead."""
    if not available:
        (pytest.fail if os.environ.get("EDGE_SC_FORBID_SKIPS") else pytest.skip)(reason)


def run_cli(*arguments, status=0, stdin=b"", **options):
    """Runs `edge-sc` and asserts its exit status."""
    result = subprocess.run([*COMMAND, *map(str, arguments)], input=stdin, capture_output=True, timeout=600, **options)
    result.stdout = result.stdout.decode()
    result.stderr = result.stderr.decode()
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


def run_jsonl(*arguments, **options):
    return [json.loads(line) for line in run_cli(*arguments, "--format", "jsonl", **options).stdout.splitlines()]


def run_failing_cli(*arguments, **options):
    """Returns the single line that the command prints to standard error."""
    (line,) = run_cli(*arguments, status=1, **options).stderr.splitlines()
    return line


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


@contextmanager
def start_process(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_port_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def split_into_chunks(sequence, sizes):
    """Cycles through `sizes` until `sequence` is exhausted."""
    offset = 0
    for size in cycle(sizes):
        if offset >= len(sequence):
            return
        yield sequence[offset : offset + size]
        offset += size


def synthesize_sound(label, seed, seconds=3):
    rng = np.random.default_rng(seed)
    time_s = np.arange(int(seconds * RATE)) / RATE
    noise = rng.standard_normal(len(time_s))
    sounds = {
        "hum": np.sin(2 * np.pi * rng.uniform(150, 250) * time_s),
        "whistle": np.sin(2 * np.pi * rng.uniform(2800, 3600) * time_s) * (time_s % 0.3 < 0.2),
        "hiss": noise,
    }
    return (0.1 * sounds[label] + 0.002 * noise).astype(np.float32)


def write_toy_dataset(root, seeds=range(6), labels=("hum", "whistle", "hiss")):
    for label in labels:
        (root / label).mkdir(parents=True)
        for seed in seeds:
            soundfile.write(root / label / f"{label}{seed}.wav", synthesize_sound(label, seed), RATE)
    return root
