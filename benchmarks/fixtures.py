"""Synthetic clocks, logs and microphones for the benchmarks. The tests use them too; benchmarks never import tests."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime, timezone
from itertools import pairwise
from pathlib import Path

import numpy as np

from edge_sc.daemon.clock import Clock
from edge_sc.scenelog.database import open_for_writing, to_us
from edge_sc.scenelog.reader import LogRow
from edge_sc.scenelog.records import SYNCED, LevelBlock, Run, SegmentRecord, TimeBase, WriteBatch, create_gap
from edge_sc.scenelog.writer import LogWriter
from edge_sc.stream.level_statistics import SECOND, Levels

NOON = datetime(2027, 1, 4, 12, tzinfo=timezone.utc)
_MAX_LEVEL_BLOCK_S = 300  # as the daemon writes them
_PULSEAUDIO_TIMEOUT_S = 60


class FakeClock(Clock):
    """Advances only when `time_s` is set or a wait is requested."""

    def __init__(self, wall: datetime = NOON, synced: bool = True, boot_id: str = "boot") -> None:
        self.time_s = 0.0
        self.offset_us = to_us(wall)
        self.synced = synced
        self.boot_id = boot_id
        self.waits_s: list[float] = []

    def get_time_s(self) -> float:
        return self.time_s

    def measure_utc_offset_us(self) -> int:
        return self.offset_us

    def is_synchronized(self) -> bool:
        return self.synced

    def wait_for_event(self, event: threading.Event, timeout_s: float) -> bool:
        self.waits_s.append(timeout_s)
        self.time_s += timeout_s
        return event.is_set()


def is_contiguous(rows: Sequence[LogRow]) -> bool:
    return all(earlier.end == later.start for earlier, later in pairwise(rows))


def write_run(
    path: Path, box: str, start: datetime, parts: Iterable[tuple[str, int, float | None]], source: str = "mic"
) -> None:
    """Each part is (label, duration_s, level_dbfs), or (gap cause, duration_s, None)."""
    batch = WriteBatch()
    block = None
    end_s = 0
    for label, duration_s, level_dbfs in parts:
        start_s = end_s
        end_s += duration_s
        if level_dbfs is None:
            batch.ended.append(create_gap(start_s, end_s, label))
            continue
        levels = Levels(level_dbfs, level_dbfs, level_dbfs, level_dbfs, False)
        batch.ended.append(SegmentRecord(start_s, end_s, duration_s, label, 0.9, None, levels))
        data = np.full(duration_s, np.array((100 * level_dbfs, 100 * level_dbfs + 300, 0), SECOND)).tobytes()
        if block and block.end_s == start_s and end_s - block.start_s <= _MAX_LEVEL_BLOCK_S:
            block = LevelBlock(block.start_s, end_s, block.seconds + data)
        else:
            block = LevelBlock(start_s, end_s, data)
        batch.blocks[block.start_s] = block
    run = Run(box, source, "m", "cpu", "fp32", "")
    with closing(open_for_writing(path)) as connection:
        LogWriter(connection).write_batches({run: batch}, TimeBase(to_us(start), SYNCED))


def add_null_source(run_pactl: Callable[..., bool]) -> bool:
    """Makes whatever is played to the sink `room` the default microphone."""
    is_loaded = run_pactl("load-module", "module-null-sink", "sink_name=room", "norewinds=1", "rate=48000")
    return is_loaded and run_pactl("set-default-source", "room.monitor")


@contextmanager
def start_private_pulseaudio() -> Iterator[tuple[dict[str, str], Callable[..., bool]]]:
    """Yields the environment of its clients, and a function that runs `pactl` and returns whether it succeeded."""
    with tempfile.TemporaryDirectory() as home:  # short, because a socket path has a length limit
        environment = os.environ | {"HOME": home, "XDG_RUNTIME_DIR": home, "PULSE_SERVER": f"unix:{home}/pulse/native"}

        def run_pactl(*arguments: str) -> bool:
            return subprocess.run(["pactl", *arguments], env=environment, capture_output=True).returncode == 0

        command = ["pulseaudio", "-n", "--exit-idle-time=-1", "-L", "module-native-protocol-unix"]
        with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as server:
            try:
                deadline_s = time.monotonic() + _PULSEAUDIO_TIMEOUT_S
                while not add_null_source(run_pactl):
                    if time.monotonic() > deadline_s:
                        raise TimeoutError(f"PulseAudio did not start within {_PULSEAUDIO_TIMEOUT_S} s")
                    time.sleep(0.1)
                yield environment, run_pactl
            finally:
                server.kill()
