"""Worker processes and Dask clusters, through the command line."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np
import psutil
import pytest

from edge_sc.scenelog.reader import read_log
from tests.support.helpers import COMMAND, find_free_port, is_port_open, run_cli, start_process, wait_until
from tests.support.recordings import write_wav


def find_workers(process):
    workers = []
    for child in psutil.Process(process.pid).children():
        with suppress(psutil.Error):
            if "spawn_main" in " ".join(child.cmdline()):
                workers.append(child)
    return workers


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def start_parallel_job(directory, demo):
    """Yields the process and its two workers as soon as they exist."""
    first_path = write_wav(directory / "0.wav", np.tile(demo, 5))
    for index in range(1, 100):
        os.link(first_path, directory / f"{index}.wav")
    reset_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job starts with it ignored
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with start_process(*COMMAND, "classify", directory, "--jobs", 2, preexec_fn=reset_sigint, **options) as process:
        wait_until(lambda: len(find_workers(process)) == 2)
        workers = find_workers(process)
        time.sleep(0.05)  # the workers are now importing modules
        yield process, workers


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda value: value.name)
def test_signal_leaves_no_worker_and_no_traceback(tmp_path, demo, signal_number):
    with start_parallel_job(tmp_path, demo) as (process, workers):
        send_signal = os.killpg if signal_number == signal.SIGINT else os.kill
        send_signal(process.pid, signal_number)
        _, stderr = process.communicate(timeout=60)
    wait_until(lambda: not any(map(is_running, workers)))
    assert process.returncode in (-signal_number, 128 + signal_number)
    assert "Traceback" not in stderr
    assert signal_number == signal.SIGKILL or stderr == ""


def test_killed_worker_is_reported_in_one_line(tmp_path, demo):
    with start_parallel_job(tmp_path, demo) as (process, workers):
        workers[0].kill()
        _, stderr = process.communicate(timeout=60)
    (line,) = stderr.splitlines()
    assert "a worker process was killed" in line
    assert process.returncode == 1


def test_cluster_that_loses_a_worker_gives_the_same_log(tmp_path, demo):
    card = tmp_path / "card"
    for minute in range(40):
        write_wav(card / f"20200101_00{minute:02}00.WAV", np.roll(demo, minute * 9000))
    port = find_free_port()
    address = f"tcp://127.0.0.1:{port}"
    dask_command = sys.executable, "-m", "dask"
    dask_options = "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"
    worker_command = *dask_command, "worker", address, "--no-nanny", "--nthreads=1", *dask_options
    process_options = {"stderr": subprocess.DEVNULL, "cwd": tmp_path}
    with (
        start_process(*dask_command, "scheduler", f"--port={port}", *dask_options, **process_options),
        start_process(*worker_command, **process_options) as killed_worker,
        start_process(*worker_command, **process_options),
    ):
        from distributed import Client

        wait_until(lambda: is_port_open(port))
        with Client(address) as client:
            client.wait_for_workers(2, 60)
        command = *COMMAND, "classify", card, "--db", tmp_path / "cluster.db", "--cluster", address
        with start_process(*command, stdout=subprocess.DEVNULL) as job:
            wait_until(lambda: (tmp_path / "cluster.db").exists() and list(read_log(tmp_path / "cluster.db")))
            killed_worker.kill()
            assert job.poll() is None
            assert job.wait(120) == 0
    run_cli("classify", card, "--db", tmp_path / "local.db")
    assert list(read_log(tmp_path / "cluster.db")) == list(read_log(tmp_path / "local.db"))
