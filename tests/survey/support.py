"""Builds logs from arrays of one-second levels."""

from contextlib import closing
from datetime import timedelta, timezone

import numpy as np

from edge_sc.scenelog.database import open_for_writing
from edge_sc.scenelog.log_set import LogSet
from edge_sc.scenelog.reader import LogQuery
from edge_sc.scenelog.records import DetectionRecord, LevelBlock, SegmentRecord, WriteBatch
from edge_sc.scenelog.writer import LogWriter
from edge_sc.settings import SiteSettings
from edge_sc.stream.level_series import C_WEIGHTED, FAST
from edge_sc.stream.level_statistics import SECOND
from edge_sc.survey.analysis import analyse_source
from edge_sc.survey.intervals import IntervalOptions, IntervalTable
from edge_sc.survey.options import parse_survey_options
from tests.scenelog.support import TIME_BASE, calibrate_source, create_run

OFFSET_DB = 120
UTC_SITE = SiteSettings(timezone="UTC")


def sum_levels_db(*levels_db):
    return 10 * np.log10(sum(10 ** (np.asarray(level_db) / 10) for level_db in levels_db))


def average_levels_db(levels_db):
    return 10 * np.log10(np.mean(10 ** (np.asarray(levels_db) / 10)))


def create_levels(duration_s, background_db, *sounds):
    """Each sound is (start_s, end_s, level_db), and adds to what is there."""
    levels_db = np.full(duration_s, float(background_db))
    for start_s, end_s, level_db in sounds:
        levels_db[start_s:end_s] = sum_levels_db(levels_db[start_s:end_s], level_db)
    return levels_db


def write_survey(path, levels_db, detections=(), segments=None, crest_db=1, peak_db=12, is_calibrated=True):
    """Starts at NOON. A detection is (label, start_s, end_s[, confidence[, impulse_count]]), and its uid its index."""
    batch = WriteBatch()
    for label, start_s, end_s in segments or [("unknown", 0, len(levels_db))]:
        batch.ended.append(SegmentRecord(start_s, end_s, end_s - start_s, label, 0.9))
    for index, (label, start_s, end_s, *details) in enumerate(detections):
        confidence, impulse_count = (*details, *(0.9, 0)[len(details) :])
        record = DetectionRecord(str(index), start_s, end_s, label, confidence, impulse_count=impulse_count)
        batch.detections[record.uid] = record
    levels_cb = np.rint(100 * (levels_db - OFFSET_DB)).astype("<i2")
    seconds = np.zeros(len(levels_db), SECOND)
    seconds["laeq_cb"] = levels_cb
    seconds["lafmax_cb"] = levels_cb + 100 * crest_db
    c_levels_cb = np.stack([levels_cb, levels_cb + 100 * peak_db], axis=1).astype("<i2")
    for start_s in range(0, len(levels_db), 3000):
        span = slice(start_s, start_s + 3000)
        series = {FAST: levels_cb[span].repeat(8).tobytes(), C_WEIGHTED: c_levels_cb[span].tobytes()}
        batch.blocks[start_s] = LevelBlock(start_s, start_s + len(seconds[span]), seconds[span].tobytes(), series)
    with closing(open_for_writing(path)) as connection:
        LogWriter(connection).write_batches({create_run(): batch}, TIME_BASE)
    if is_calibrated:
        calibrate_source(path, OFFSET_DB)
    return path


def analyse_log(*paths, exclude=(), limit=(), limit_interval=None, site=UTC_SITE, query=None):
    with LogSet(paths, query or LogQuery()) as logs:
        options = parse_survey_options(exclude, limit, limit_interval)
        return analyse_source(logs.get_source("box", "mic"), site, options)


def get_shares(survey):
    return {share.label: share for share in survey.shares}


def read_intervals(path, length_s, **options):
    with LogSet([path], LogQuery()) as logs:
        return list(IntervalTable(logs, timedelta(seconds=length_s), timezone.utc, IntervalOptions(**options)))
