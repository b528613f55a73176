"""The daemon's monotonic clock, and its offset from UTC."""

import ctypes
import logging
import sys
import threading
import time
import uuid
from datetime import datetime
from pathlib import Path

from edge_sc.scenelog.clock_correction import MIN_CLOCK_STEP_US
from edge_sc.scenelog.database import MIN_VALID_TIME_US, from_us
from edge_sc.scenelog.records import SYNCED, UNSYNCED, TimeBase

_TIME_ERROR = 5  # adjtimex(2): the kernel clock is not synchronised
_TIMEX_BYTES = 512  # larger than any `struct timex`; with `modes` zero the call only reads

logger = logging.getLogger(__name__)


class Clock:
    """The operating system's clocks. Tests inject a subclass."""

    def __init__(self) -> None:
        # On Linux all processes of one boot share CLOCK_BOOTTIME, so a later run can correct an earlier run's times.
        boot_id_path = Path("/proc/sys/kernel/random/boot_id")
        self.boot_id = boot_id_path.read_text().strip() if boot_id_path.exists() else uuid.uuid4().hex

    def get_time_s(self) -> float:
        """Monotonic; on Linux it includes suspend."""
        return time.clock_gettime(time.CLOCK_BOOTTIME) if sys.platform == "linux" else time.monotonic()

    def measure_utc_offset_us(self) -> int:
        # The median rejects a measurement that was preempted between its two clock reads.
        offsets_s = sorted(time.time() - self.get_time_s() for _ in range(3))
        return round(1e6 * offsets_s[1])

    def is_synchronized(self) -> bool:
        """Only Linux reports this. Other systems set their clocks before programs start."""
        if sys.platform != "linux":
            return True
        clock_state = ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(_TIMEX_BYTES))
        return clock_state not in (-1, _TIME_ERROR)

    def wait_for_event(self, event: threading.Event, timeout_s: float) -> bool:
        return event.wait(timeout_s)


class UtcConverter:
    """Owns the offset from the daemon's clock to UTC. The log writer thread updates it; any thread may convert."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._offset_us = clock.measure_utc_offset_us()

    def to_timestamp_s(self, clock_s: float) -> float:
        return clock_s + self._offset_us / 1e6

    def to_datetime(self, clock_s: float) -> datetime:
        return from_us(round(clock_s * 1e6) + self._offset_us)

    def get_time_us(self) -> int:
        return round(self._clock.get_time_s() * 1e6) + self._offset_us

    def update_time_base(self) -> TimeBase:
        """Follows a step of the system clock, unless the step loses a date that was known."""
        # Read first: a time daemon steps the clock before it marks it synchronised.
        is_synchronized = self._clock.is_synchronized()
        measured_offset_us = self._clock.measure_utc_offset_us()
        clock_us = self._clock.get_time_s() * 1e6
        has_date = clock_us + measured_offset_us >= MIN_VALID_TIME_US
        had_date = clock_us + self._offset_us >= MIN_VALID_TIME_US
        step_us = measured_offset_us - self._offset_us
        if abs(step_us) >= MIN_CLOCK_STEP_US and (has_date or not had_date):
            logger.warning("The system clock stepped by %+.0f s", step_us / 1e6)
            self._offset_us = measured_offset_us
        time_source = SYNCED if is_synchronized and has_date else UNSYNCED
        return TimeBase(self._offset_us, time_source, self._clock.boot_id, uptime_s=clock_us / 1e6)
