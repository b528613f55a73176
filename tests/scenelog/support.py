"""Builders for scene logs."""

import resource
import shutil
import sqlite3
from contextlib import closing, contextmanager
from datetime import timedelta

from edge_sc.scenelog.calibrations import Calibration, add_calibration
from edge_sc.scenelog.database import open_read_only, to_us
from edge_sc.scenelog.records import SYNCED, Run, SegmentRecord, TimeBase, WriteBatch
from tests.support.daemon_harness import NOON
from tests.support.helpers import ROOT

NOON_US = to_us(NOON)
TIME_BASE = TimeBase(NOON_US, SYNCED, "boot")


def create_run(source="mic"):
    return Run("box", source, "m", "cpu", "fp32", "", live=True)


def create_segment(start_s, end_s, label="rain"):
    return SegmentRecord(start_s, end_s, end_s - start_s, label, 0.9)


def create_batch(*edges_s, open_until_s=None, label="rain"):
    """Closed segments between consecutive `edges_s`, then an open one if `open_until_s` is given."""
    segments = [create_segment(edges_s[index], edges_s[index + 1], label) for index in range(len(edges_s) - 1)]
    open_segment = None if open_until_s is None else create_segment(edges_s[-1], open_until_s, label)
    return WriteBatch(segments, open_segment)


def select_rows(path, query):
    with open_read_only(path) as connection:
        return [tuple(row) for row in connection.execute(query)]


def read_spans_s(path):
    """Each segment as (start, end, cause or label), in seconds since NOON."""
    query = "SELECT start_us, end_us, ifnull(cause, label) FROM segments ORDER BY start_us"
    return [((start - NOON_US) / 1e6, (end - NOON_US) / 1e6, name) for start, end, name in select_rows(path, query)]


def calibrate_source(path, offset_db, from_s=0, measured_s=0, source="mic"):
    """Times are seconds since NOON."""
    from_us = to_us(NOON + timedelta(seconds=from_s))
    measured_us = to_us(NOON + timedelta(seconds=measured_s))
    add_calibration(path, Calibration("box", source, from_us, measured_us, 94, offset_db))


def copy_format_1_log(directory, script=""):
    """Copies the stored log, and runs the SQL `script` on the copy without migrating it."""
    path = directory / "scenes.db"
    shutil.copyfile(ROOT / "tests/stored/log-1/scenes.db", path)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


@contextmanager
def limit_file_size(size_bytes=0):
    """Simulates a full disk: the kernel fails every write beyond `size_bytes`."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
