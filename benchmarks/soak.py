"""Months of operation in minutes. Each part prints its figures, and fails if a guarantee does not hold.

    python -m benchmarks.soak [--short | --quick] [--model MODEL] [outages] [kills] [live] [crowd] [report]

`--short` only checks that a part runs. `--quick` measures `live` (one microphone) and `crowd` (128 sources that share
one device) for 20 s instead of 120 s.
Times are printed but never asserted. `live` and `crowd` need PulseAudio and an otherwise idle machine.
"""

import argparse
import logging
import multiprocessing
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import psutil
import soundfile
import soxr

from benchmarks.fixtures import NOON, FakeClock, is_contiguous, start_private_pulseaudio, write_run
from edge_sc.audio.demo import RATE_HZ, synthesize_demo_recording
from edge_sc.audio.messages import AudioBlock
from edge_sc.audio.sources import Source, create_source
from edge_sc.daemon.log_writer_thread import LogWriterOptions
from edge_sc.daemon.output_selection import ALL_OUTPUTS
from edge_sc.daemon.service import Daemon
from edge_sc.engine.backends import load_model
from edge_sc.scenelog.reader import LogQuery, read_events, read_log
from edge_sc.settings import MAX_SOURCES, Settings, SourceSettings

_COMMAND = (sys.executable, "-m", "edge_sc")
_MAX_LEAD_S = 5  # of the simulated source over the worker
_STARTUP_TIMEOUT_S = 150
# Of the synthetic survey: (level_dbfs, peak hour, amplitude of the daily rhythm in nats).
_SURVEY_LABELS = {
    "quiet": (-72, 1, 2),
    "birds": (-55, 6, 2),
    "road_traffic": (-42, 15, 1.5),
    "wind": (-50, 13, 0.5),
    "rain": (-45, 13, 0.5),
    "insects": (-60, 13, 0.5),
    "aircraft": (-40, 13, 0.5),
    "dog": (-38, 13, 0.5),
    "frogs": (-52, 13, 0.5),
    "speech": (-48, 13, 0.5),
    "siren": (-30, 13, 0.5),
    "unknown": (-50, 13, 0.5),
}


class _AudioDrivenClock(FakeClock):
    """Advances with the source's audio and its reconnect delays. The log writer waits in real time."""

    daemon: Daemon

    def wait_for_event(self, event, timeout_s):
        if event is not self.daemon.stop_event:
            return event.wait(timeout_s)
        while self.daemon.status.sources["mic"].label != "gap" and not event.is_set():
            time.sleep(0.001)
        return super().wait_for_event(event, timeout_s)


def _create_paced_daemon(settings, model, connect, clock, **daemon_arguments):
    """Its one source runs as fast as the worker processes it."""

    def connect_paced():
        status = clock.daemon.status.sources["mic"]
        sent_s = status.audio_duration_s
        with closing(connect()) as messages:
            for block in filter(None, messages):
                while sent_s - status.audio_duration_s > _MAX_LEAD_S:
                    time.sleep(0.001)
                clock.time_s += block.duration_s
                sent_s += block.duration_s
                yield block

    sources = [Source("mic", True, connect_paced)]
    clock.daemon = Daemon(settings, model, sources, ALL_OUTPUTS, clock=clock, **daemon_arguments)
    return clock.daemon


def _encode_au_stream(duration_s):
    samples = np.resize(synthesize_demo_recording(), round(duration_s * RATE_HZ))
    header = b".snd" + np.array([24, 2**32 - 1, 3, RATE_HZ, 1], ">u4").tobytes()
    return header + np.round(samples * 2**15).astype(">i2").tobytes()


def soak_outages(directory, options):
    """A real stream on a real socket, which disconnects 1,000 times in 24 hours of audio."""
    outage_count = 60 if options.short else 1000
    connection_s = 20 if options.short else 86.4
    stream_bytes = _encode_au_stream(connection_s)
    process = psutil.Process()
    resource_samples = []  # (memory_mb, descriptor_count, thread_count)

    def serve_stream():
        for _ in range(outage_count):
            with server.accept()[0] as connection:
                descriptor_count = min(process.num_fds() for _ in range(5))
                resource_samples.append((process.memory_info().rss / 1e6, descriptor_count, process.num_threads()))
                connection.sendall(stream_bytes)
        with server.accept()[0]:
            daemon.stop_event.set()

    settings = Settings(db=directory / "outages.db", http={"listen": 0})
    with socket.create_server(("127.0.0.1", 0)) as server:
        source = create_source(SourceSettings(input=f"tcp://127.0.0.1:{server.getsockname()[1]}"))
        daemon = _create_paced_daemon(settings, load_model("default", "cpu"), source.connect, _AudioDrivenClock())
        threading.Thread(target=serve_stream, daemon=True).start()
        assert daemon.run()

    rows = list(read_log(settings.db))
    audio_s = sum(row.duration_s for row in rows if row.label != "gap")
    gap_count = sum(row.label == "gap" for row in rows)
    window_size = outage_count // 10
    warm_index = outage_count // 2 if options.short else 100
    early_usage = np.median(resource_samples[warm_index : warm_index + window_size], axis=0)
    late_usage = np.median(resource_samples[-window_size:], axis=0)
    peak_mb = max(memory_mb for memory_mb, _, _ in resource_samples)
    print(f"{audio_s / 3600:.2f} h of audio, {gap_count} gaps, at most {peak_mb:.0f} MB")
    print(f"MB, descriptors and threads went from {early_usage} to {late_usage}")
    assert is_contiguous(rows)
    assert gap_count == outage_count
    assert abs(audio_s - outage_count * connection_s) < 1
    assert peak_mb < 250
    assert np.all(late_usage - early_usage <= (5, 0, 0))


def _run_until_killed(path, model, run_index, row_sender):
    clock = _AudioDrivenClock(NOON + timedelta(days=run_index), boot_id=str(run_index))
    blocks = [AudioBlock(samples, RATE_HZ) for samples in synthesize_demo_recording().reshape(-1, RATE_HZ, 1)]

    def connect():
        while True:
            yield from blocks

    # Flushes so often that many kills interrupt a write.
    writer_options = LogWriterOptions(min_flush_interval_s=0.001, max_flush_interval_s=0.003)
    daemon = _create_paced_daemon(Settings(db=path), model, connect, clock, log_writer_options=writer_options)
    daemon.run(lambda row: row_sender.send((row.start, row.end, row.label)))


def soak_kills(directory, options):
    """A row counts as committed once the daemon has printed it."""
    path = directory / "kills.db"
    model = load_model("light", "cpu")
    rng = np.random.default_rng(0)
    kill_count = 15 if options.short else 200
    committed_spans = set()
    for run_index in range(kill_count):
        row_receiver, row_sender = multiprocessing.Pipe(duplex=False)
        arguments = (path, model, run_index, row_sender)
        child = multiprocessing.get_context("fork").Process(target=_run_until_killed, args=arguments)
        child.start()
        row_sender.close()
        if run_index % 4:  # the others are killed during start-up
            assert row_receiver.poll(60)
        time.sleep(rng.uniform(0, 0.12))
        child.kill()
        child.join()
        with suppress(EOFError, OSError):
            while True:
                committed_spans.add(row_receiver.recv())

    rows = list(read_log(path))
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    lost_spans = committed_spans - {(row.start, row.end, row.label) for row in rows}
    print(f"{kill_count} kills, {len(committed_spans)} rows committed, {len(lost_spans)} lost")
    assert committed_spans
    assert not lost_spans
    assert is_contiguous(rows)
    assert not list(directory.glob("*damaged*"))


@contextmanager
def _start_silent_process(command, environment):
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def _wait_for_sources(path, source_count):
    deadline_s = time.monotonic() + _STARTUP_TIMEOUT_S
    while not path.exists() or len({row.source for row in read_log(path) if row.label != "gap"}) < source_count:
        assert time.monotonic() < deadline_s, f"not all {source_count} sources started"
        time.sleep(0.5)


def _measure_cpu_time_s(processes):
    return sum(process.cpu_times().user + process.cpu_times().system for process in processes)


def _measure_microphones(directory, source_count, options):
    """CPU time and memory include the capture processes."""
    duration_s = 3 if options.short else 20 if options.quick else 120
    recording_path = directory / "room.wav"
    samples = soxr.resample(synthesize_demo_recording(), RATE_HZ, 48_000)
    soundfile.write(recording_path, np.resize(samples, (_STARTUP_TIMEOUT_S + duration_s) * 48_000), 48_000)
    sources = "".join(f"[[source]]\nname = 'mic{index}'\n" for index in range(source_count))
    (directory / "box.toml").write_text(f"db = 'live.db'\n{sources}")
    path = directory / "live.db"
    command = [*_COMMAND, "daemon", "--config", directory / "box.toml", "--listen", "0", "--model", options.model]
    with (
        start_private_pulseaudio() as (environment, _),
        _start_silent_process(["paplay", recording_path], environment),
        _start_silent_process(command, environment) as daemon,
    ):
        _wait_for_sources(path, source_count)
        processes = [psutil.Process(daemon.pid), *psutil.Process(daemon.pid).children()]
        initial_cpu_time_s = _measure_cpu_time_s(processes)
        start_timestamp_s = time.time()
        time.sleep(duration_s)
        core_share = (_measure_cpu_time_s(processes) - initial_cpu_time_s) / duration_s
        memory_mb = sum(process.memory_full_info().pss for process in processes) / 1e6
        daemon.terminate()
        daemon.wait()
    gaps = [row for row in read_log(path) if row.label == "gap" and row.end.timestamp() > start_timestamp_s]
    device = next(event["detail"] for event in read_events(path, LogQuery()) if event["kind"] == "opened")
    usage = f"{core_share:.2%} of a core, {memory_mb:.0f} MB"
    print(f"{source_count} x {device} for {duration_s} s: {usage}, {len(gaps)} gaps", flush=True)
    assert not gaps, Counter(row.cause for row in gaps)


def soak_live(directory, options):
    _measure_microphones(directory, 1, options)


def soak_crowd(directory, options):
    _measure_microphones(directory, 4 if options.short else MAX_SOURCES, options)


def _synthesize_survey(seed, day_count):
    """Parts for `write_run`: a change about every 40 s, a daily rhythm, weather that lasts 6 hours, and outages."""
    rng = np.random.default_rng(seed)
    labels = np.array(list(_SURVEY_LABELS))
    levels_dbfs, peak_hours, amplitudes = np.array(list(_SURVEY_LABELS.values())).T
    durations_s = rng.integers(2, 79, day_count * 2160)
    outage_indices = rng.integers(len(durations_s), size=12)
    durations_s[outage_indices] = rng.exponential(9000, 12) + 1
    end_hours = np.cumsum(durations_s) / 3600
    end_hours = end_hours[end_hours <= day_count * 24]

    rhythm = amplitudes * np.cos((end_hours[:, None] + 12 - rng.normal(peak_hours, 1)) * np.pi / 12)
    weather = rng.normal(0, 1.3, (day_count * 4 + 1, len(labels)))[(end_hours / 6).astype(int)]
    prior = -np.arange(len(labels)) / 4
    label_indices = np.argmax(rhythm + weather + prior + rng.gumbel(size=rhythm.shape), axis=1)
    segment_levels_dbfs = levels_dbfs[label_indices] + rng.integers(-4, 5, len(label_indices))
    parts = list(zip(labels[label_indices].tolist(), durations_s.tolist(), segment_levels_dbfs.tolist(), strict=False))
    for index in outage_indices[outage_indices < len(parts)]:
        cause = str(rng.choice(["device missing", "daemon not running"]))
        parts[index] = (cause, int(durations_s[index]), None)
    return parts


def soak_report(directory, options):
    box_count = 2 if options.short else 10
    day_count = 5 if options.short else 90
    paths = [directory / f"box{index}.db" for index in range(box_count)]
    for index, path in enumerate(paths):
        write_run(path, f"meadow-{index}", NOON, _synthesize_survey(index, day_count))
    start_time_s = time.perf_counter()
    subprocess.run([*_COMMAND, "report", "--db", *paths, "--out", directory / "report.html"], check=True)
    elapsed_s = time.perf_counter() - start_time_s
    size_mb = (directory / "report.html").stat().st_size / 1e6
    print(f"{box_count} boxes of {day_count} days: {elapsed_s:.1f} s, {size_mb:.2f} MB")
    assert size_mb < 5


PARTS = {"outages": soak_outages, "kills": soak_kills, "live": soak_live, "crowd": soak_crowd, "report": soak_report}


def main():
    logging.getLogger("edge_sc").addHandler(logging.NullHandler())
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--short", action="store_true")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--model", default="default", help="for `live` and `crowd`")
    options = parser.parse_args()
    if len(options.parts) == 1:
        with tempfile.TemporaryDirectory() as temporary_directory:
            PARTS[options.parts[0]](Path(temporary_directory), options)
        return
    flags = [argument for argument in sys.argv[1:] if argument not in options.parts]
    default_parts = ("live", "crowd") if options.quick else PARTS
    for name in options.parts or default_parts:  # each in its own process, so that memory is measured separately
        subprocess.run([sys.executable, "-m", "benchmarks.soak", name, *flags], check=True)


if __name__ == "__main__":
    main()
