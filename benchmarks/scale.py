"""Times whole commands on very small and very large inputs, each against a lower bound or its own small case.

    python -m benchmarks.scale DATA [start] [length] [cores] [log] [report]

Needs Linux, 3 GB of temporary space and an otherwise idle machine.
"""

import shutil
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import soundfile

from benchmarks import sets
from benchmarks.fixtures import NOON, write_run
from benchmarks.sets import RATE_HZ
from benchmarks.synthetic_survey import OFFSET_DB, write_survey_log
from benchmarks.timing import print_table
from edge_sc.scenelog.calibrations import Calibration, add_calibration
from edge_sc.scenelog.database import from_us, to_us

COMMAND = [sys.executable, "-m", "edge_sc"]
MODELS = ("light", "default")
SEGMENT_DURATION_S = 3
START_UP_TIMEOUT_S = 300
# A process inherits its parent's peak memory, so the command is started by a small intermediate process.
_MEASURING_SCRIPT = """import resource, subprocess, sys, time
start_s = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start_s, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)"""


class Measurement(NamedTuple):
    elapsed_s: float
    peak_mb: float  # of the largest process


def measure_command(*command, round_count=1):
    """Returns the medians over `round_count` runs."""
    wrapped_command = [sys.executable, "-c", _MEASURING_SCRIPT, *map(str, command)]
    runs = [map(float, subprocess.check_output(wrapped_command).split()) for _ in range(round_count)]
    return Measurement(*(statistics.median(column) for column in zip(*runs, strict=True)))


def format_row(name, measurement, reference_name, reference):
    ratio = measurement.elapsed_s / reference.elapsed_s
    return name, f"{measurement.elapsed_s:.3g}", f"{measurement.peak_mb:.0f}", f"{ratio:.3g} x {reference_name}"


def measure_start_up(directory, audio):
    clip_path = directory / "clip.wav"
    soundfile.write(clip_path, audio[:RATE_HZ], RATE_HZ)
    imports = measure_command(sys.executable, "-c", "import edge_sc, numpy, onnxruntime, soundfile", round_count=9)
    commands = {"`--help`": ["--help"]}
    commands |= {f"`classify`, 1 s, `{model}`": ["classify", clip_path, "--model", model] for model in MODELS}
    for name, arguments in commands.items():
        measurement = measure_command(*COMMAND, *arguments, round_count=9)
        yield format_row(name, measurement, "importing numpy, onnxruntime and soundfile", imports)


def measure_long_recordings(directory, audio):
    for hours in (1, 10):
        with soundfile.SoundFile(directory / f"{hours}.wav", "w", RATE_HZ, 1) as file:
            for _ in range(round(hours * 3600 * RATE_HZ / len(audio))):
                file.write(audio)
    commands = {f"`classify`, `{model}`": ["classify", "--model", model] for model in MODELS}
    commands["`daemon` on a file"] = ["daemon", "--db", directory / "log.db", "--input"]
    for name, arguments in commands.items():
        one_hour = measure_command(*COMMAND, *arguments, directory / "1.wav")
        ten_hours = measure_command(*COMMAND, *arguments, directory / "10.wav")
        yield format_row(f"{name}, 10 hours", ten_hours, f"1 hour, in {one_hour.peak_mb:.0f} MB", one_hour)


def measure_parallel_speedup(directory, audio):
    rng = np.random.default_rng(0)
    for name, file_count, duration_s in (("5,000 files of 3 s", 5000, 3), ("60 files of 10 minutes", 60, 600)):
        audio_directory = directory / str(file_count)
        audio_directory.mkdir()
        sample_count = duration_s * RATE_HZ
        for index, offset in enumerate(rng.integers(len(audio) - sample_count, size=file_count)):
            soundfile.write(audio_directory / f"{index}.wav", audio[offset : offset + sample_count], RATE_HZ)
        serial = measure_command(*COMMAND, "classify", audio_directory, "--jobs", 1)
        parallel = measure_command(*COMMAND, "classify", audio_directory, "--jobs", 2)
        yield format_row(f"`classify --jobs 1`, {name}", serial, "`--jobs 2`", parallel)
        shutil.rmtree(audio_directory)


def _write_log(path, row_count):
    """Writes segments with their levels, and returns the start of the last ten."""
    template_count = min(row_count, 1000)
    labels = ("birds", "rain")
    write_run(path, "box", NOON, [(labels[index % 2], SEGMENT_DURATION_S, -40) for index in range(template_count)])
    segment_us = SEGMENT_DURATION_S * 10**6
    copied_columns = {
        "segments": "duration_s, label, confidence, laeq_dbfs, lafmax_dbfs, l10_dbfs, l90_dbfs, clipped",
        "levels": "seconds",
    }
    with closing(sqlite3.connect(path)) as connection, connection:
        for table, columns in copied_columns.items():
            connection.execute(f"CREATE TEMP TABLE template_{table} AS SELECT * FROM {table}")
            connection.executemany(
                f"INSERT INTO {table} (run_id, start_us, end_us, {columns}) "
                f"SELECT run_id, start_us + :shift_us, end_us + :shift_us, {columns} FROM template_{table}",
                ({"shift_us": index * segment_us} for index in range(template_count, row_count, template_count)),
            )
        (end_us,) = connection.execute("SELECT max(end_us) FROM segments").fetchone()
    return from_us(end_us - 10 * segment_us)


def _wait_for_server(client):
    deadline_s = time.monotonic() + START_UP_TIMEOUT_S
    while True:
        try:
            client.get("/api/now")
            return
        except httpx.TransportError:
            if time.monotonic() > deadline_s:
                raise
            time.sleep(0.1)


def _measure_segments_route(path, since):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*COMMAND, "daemon", "--input", "-", "--db", path, "--listen", str(port)]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as daemon,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
    ):
        try:
            _wait_for_server(client)
            responses = [client.get("/api/segments", params={"since": since.isoformat()}) for _ in range(21)]
        finally:
            daemon.kill()
    times_s = [response.raise_for_status().elapsed.total_seconds() for response in responses]
    return Measurement(statistics.median(times_s), float("nan"))


def _measure_log_commands(directory, row_count):
    path = directory / f"{row_count}.db"
    since = _write_log(path, row_count)
    selection = "--db", path, "--since", since.isoformat()
    queries = {
        "`log --since`": ["log"],
        "`log --since --interval 15m`": ["log", "--interval", "15m"],
        "`report --since`": ["report", "--out", path.with_suffix(".html")],
    }
    measurements = {
        name: measure_command(*COMMAND, *arguments, *selection, round_count=3) for name, arguments in queries.items()
    }
    measurements["`daemon --input demo`"] = measure_command(*COMMAND, "daemon", "--input", "demo", "--db", path)
    measurements["`/api/segments?since=`"] = _measure_segments_route(path, since)
    return measurements


def measure_large_log(directory, _audio):
    small = _measure_log_commands(directory, 10)
    large = _measure_log_commands(directory, 10_000_000)
    for name in small:
        yield format_row(f"{name}, ten million rows", large[name], "ten rows", small[name])


def write_survey_logs(directory, box_count, day_count):
    """The logs are calibrated copies of one, each with its own box and run uids."""
    paths = [directory / f"box{index}.db" for index in range(box_count)]
    write_survey_log(paths[0], "box0", NOON.replace(hour=0), day_count)
    for path in paths[1:]:
        shutil.copy(paths[0], path)
    for path in paths:
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute("UPDATE runs SET box = :box, uid = uid || :box", {"box": path.stem})
        add_calibration(path, Calibration(path.stem, "mic", 0, to_us(NOON), 94, OFFSET_DB))
    return paths


def measure_report(directory, _audio):
    paths = write_survey_logs(directory, box_count=10, day_count=90)
    options = "--exclude", "rain", "--limit", 55, "--limit", "night=45", "--timezone", "UTC"
    command = *COMMAND, "report", *options, "--out", directory / "report.html", "--db"
    one_box = measure_command(*command, paths[0])
    ten_boxes = measure_command(*command, *paths)
    yield format_row("`report`, ten boxes of 90 days", ten_boxes, f"one box, in {one_box.peak_mb:.0f} MB", one_box)


BENCHMARKS = {
    "start": measure_start_up,
    "length": measure_long_recordings,
    "cores": measure_parallel_speedup,
    "log": measure_large_log,
    "report": measure_report,
}


def run_benchmarks(names, audio):
    for name in names:
        with tempfile.TemporaryDirectory() as temporary_directory:
            yield from BENCHMARKS[name](Path(temporary_directory), audio)


def main(data_directory, names):
    audio = sets.create_scene_stream(sets.read_clips(data_directory), 40, seed=1)[0].clip(-1, 1)
    print_table(["", "Seconds", "Peak MB", "Time as a ratio"], run_benchmarks(names or BENCHMARKS, audio))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
