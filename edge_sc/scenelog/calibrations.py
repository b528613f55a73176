"""Microphone calibrations, and the one lookup of the offset that applies at a given time."""

import sqlite3
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from edge_sc.scenelog.database import escape_surrogates, insert_row, open_read_only, open_transaction

# The values of `level_unit`.
RELATIVE = "dBFS"
CALIBRATED = "dB SPL"


@dataclass(frozen=True)
class Calibration:
    """One measurement. `offset_db` converts the source's levels from dBFS to dB SPL from `from_us` on."""

    box: str
    source: str
    from_us: int
    measured_us: int
    reference_db: float
    offset_db: float


class CalibrationTimeline:
    """The offset of one source as a step function of time.

    Of the calibrations that are valid at a time, the one that was measured last applies.
    """

    def __init__(self, calibrations: Iterable[Calibration] = ()) -> None:
        """`calibrations` must be in the order of measurement."""
        self.measurements = list(calibrations)
        self.effective: list[Calibration] = []  # those not entirely superseded, by `from_us`
        for calibration in self.measurements:
            while self.effective and self.effective[-1].from_us >= calibration.from_us:
                self.effective.pop()
            self.effective.append(calibration)
        self._starts_us = [calibration.from_us for calibration in self.effective]
        self._offsets_db = [calibration.offset_db for calibration in self.effective]

    @property
    def start_us(self) -> int | None:
        """The time from which the source is calibrated, or None if it never is."""
        return self._starts_us[0] if self.effective else None

    def get_offset_db(self, time_us: int) -> float | None:
        """Returns None before `start_us`."""
        count = bisect_right(self._starts_us, time_us)
        return self._offsets_db[count - 1] if count else None

    def get_offsets_db(self, times_us: np.ndarray, default_db: float = 0.0) -> np.ndarray:
        """`get_offset_db` for an array of times, with `default_db` before `start_us`."""
        offsets_db = np.array([default_db, *self._offsets_db])
        return offsets_db[np.searchsorted(np.array(self._starts_us, np.int64), times_us, "right")]


class CalibrationLookup(dict[tuple[str, str], CalibrationTimeline]):
    """Timelines by (box, source), merged from any number of logs. An uncalibrated source has an empty one."""

    def __init__(self, *logs: Iterable[Calibration]) -> None:
        """Each of `logs` is a result of `read_calibrations`."""
        measurements = []
        for calibrations in logs:
            # Within a log the insertion order decides, because the clock may have been wrong at a measurement.
            latest_us = -(2**62)
            for calibration in calibrations:
                latest_us = max(latest_us + 1, calibration.measured_us)
                measurements.append((latest_us, calibration))
        by_source: dict[tuple[str, str], list[Calibration]] = {}
        for _, calibration in sorted(measurements, key=lambda measurement: measurement[0]):
            by_source.setdefault((calibration.box, calibration.source), []).append(calibration)
        super().__init__({key: CalibrationTimeline(calibrations) for key, calibrations in by_source.items()})

    def __missing__(self, key: tuple[str, str]) -> CalibrationTimeline:
        escaped_key = escape_surrogates(key[0]), escape_surrogates(key[1])
        return self.setdefault(key, self.get(escaped_key) or CalibrationTimeline())


def read_calibrations(connection: sqlite3.Connection) -> list[Calibration]:
    """Returns all calibrations in insertion order."""
    query = "SELECT box, source, from_us, measured_us, reference_db, offset_db FROM calibrations ORDER BY rowid"
    return [Calibration(**row) for row in connection.execute(query)]


def read_offset_db(path: Path, box: str, source: str, time_us: int) -> float | None:
    """Returns the offset that applies to the source at `time_us`, or None if it is uncalibrated then."""
    with open_read_only(path) as connection:
        return CalibrationLookup(read_calibrations(connection))[box, source].get_offset_db(time_us)


def insert_calibration(connection: sqlite3.Connection, calibration: Calibration) -> None:
    insert_row(connection, "calibrations", asdict(calibration))


def add_calibration(path: Path, calibration: Calibration) -> None:
    with open_transaction(path) as connection:
        insert_calibration(connection, calibration)
