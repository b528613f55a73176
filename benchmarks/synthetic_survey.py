"""Writes the log of a synthetic roadside survey, with Fast samples and detections, for the report's benchmark."""

from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from edge_sc.scenelog.database import open_for_writing, to_us
from edge_sc.scenelog.records import (
    SYNCED,
    DetectionRecord,
    LevelBlock,
    Run,
    SegmentRecord,
    TimeBase,
    WriteBatch,
    create_uid,
)
from edge_sc.scenelog.writer import LogWriter
from edge_sc.stream.level_statistics import SECOND, Levels

DAY_S = 86_400
BLOCK_S = 300
SEGMENT_S = 20
FAST_SAMPLE_COUNT = 8  # per second
OFFSET_DB = 100  # from the log's dBFS to the dB SPL of `SOUNDS`


@dataclass(frozen=True)
class Sound:
    label: str
    daily_count: float
    peak_hour: float
    spread_hours: float
    duration_s: float
    level_db: float
    is_impulsive: bool = False


SOUNDS = (
    Sound("road_traffic", 1400, 13, 4.5, 8, 56),
    Sound("birds", 400, 7, 1.5, 6, 43),
    Sound("speech", 100, 16, 3, 5, 45),
    Sound("dog", 50, 21, 2.5, 12, 63, is_impulsive=True),
    Sound("aircraft", 12, 12, 4, 50, 57),
    Sound("siren", 1, 15, 5, 25, 69),
    Sound("rain", 0.5, 12, 8, 7000, 54),
)


def _to_db(power):
    return 10 * np.log10(power)


def _encode_levels(levels_db):
    return np.round(100 * levels_db).astype("<i2")


def _synthesize_day(rng):
    """Returns the power of each second, each second's dominant label, and the detections."""
    hours = np.arange(DAY_S) / 3600
    background_db = 41 - OFFSET_DB + 6 * np.cos(2 * np.pi * (hours - 14) / 24) + rng.normal(0, 0.7, DAY_S)
    powers = 10 ** (background_db / 10)
    dominant_powers = 2 * powers
    label_indices = np.zeros(DAY_S, int)
    detections = []
    for label_index, sound in enumerate(SOUNDS, 1):
        count = rng.poisson(sound.daily_count)
        starts_s = np.sort(3600 * rng.normal(sound.peak_hour, sound.spread_hours, count) % DAY_S).astype(int)
        end_s = 0
        for start_s in starts_s.tolist():
            if start_s <= end_s:
                continue
            end_s = min(DAY_S, start_s + 1 + round(sound.duration_s * rng.uniform(0.4, 1.6)))
            span = slice(start_s, end_s)
            own_db = sound.level_db - OFFSET_DB + rng.normal(0, 3) + rng.normal(0, 2, end_s - start_s)
            own_powers = 10 ** (own_db / 10)
            powers[span] += own_powers
            label_indices[span][own_powers > dominant_powers[span]] = label_index
            dominant_powers[span] = np.maximum(dominant_powers[span], own_powers)
            impulse_count = end_s - start_s if sound.is_impulsive else None
            detections.append((start_s, end_s, sound.label, impulse_count))
    return powers, label_indices, detections


def _create_day_batch(rng):
    powers, label_indices, detections = _synthesize_day(rng)
    levels_db = _to_db(powers)
    fast_db = levels_db[:, None] + rng.normal(0, 1, (DAY_S, FAST_SAMPLE_COUNT))
    seconds = np.zeros(DAY_S, SECOND)
    seconds["laeq_cb"] = _encode_levels(levels_db)
    seconds["lafmax_cb"] = _encode_levels(np.maximum(levels_db, fast_db.max(axis=1)))
    series = {"fast": _encode_levels(fast_db), "c": _encode_levels(levels_db[:, None] + [7, 19])}
    batch = WriteBatch()
    for start_s in range(0, DAY_S, BLOCK_S):
        span = slice(start_s, start_s + BLOCK_S)
        block_series = {kind: values[span].tobytes() for kind, values in series.items()}
        batch.blocks[start_s] = LevelBlock(start_s, span.stop, seconds[span].tobytes(), block_series)
    labels = ["quiet", *(sound.label for sound in SOUNDS)]
    segment_levels_db = _to_db(powers.reshape(-1, SEGMENT_S).mean(axis=1)).tolist()
    for start_s, level_db in zip(range(0, DAY_S, SEGMENT_S), segment_levels_db, strict=True):
        span = slice(start_s, start_s + SEGMENT_S)
        label = labels[np.bincount(label_indices[span], powers[span]).argmax()]
        levels = Levels(level_db, level_db, level_db, level_db, False)
        batch.ended.append(SegmentRecord(start_s, span.stop, SEGMENT_S, label, 0.9, None, levels))
    for start_s, end_s, label, impulse_count in detections:
        uid = create_uid()
        batch.detections[uid] = DetectionRecord(uid, start_s, end_s, label, 0.9, impulse_count=impulse_count)
    return batch


def write_survey_log(path, box, start, day_count, seed=0):
    """Each day is one run. `start` should be a local midnight."""
    rng = np.random.default_rng(seed)
    with closing(open_for_writing(path)) as connection:
        for day_index in range(day_count):
            time_base = TimeBase(to_us(start + timedelta(days=day_index)), SYNCED)
            run = Run(box, "mic", "synthetic", "cpu", "fp32", "")
            LogWriter(connection).write_batches({run: _create_day_batch(rng)}, time_base)
