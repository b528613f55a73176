from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from edge_sc.report.schedule import infer_schedule
from edge_sc.scenelog.database import to_us

BERLIN = ZoneInfo("Europe/Berlin")
START = datetime(2027, 3, 22, tzinfo=timezone.utc)  # a Monday, six days before a daylight saving transition
HOUR_S = 3600
DAY_S = 24 * HOUR_S


def infer_from_recordings(starts_s, duration_s):
    starts_s = np.asarray(starts_s, float)
    pauses_s = np.column_stack([(starts_s + duration_s)[:-1], starts_s[1:]])
    return infer_schedule(to_us(START) + (1e6 * pauses_s).astype(np.int64), BERLIN)


@pytest.mark.parametrize(("recording_s", "cycle_s"), [(55, 60), (60, 600), (600, HOUR_S), (100, 427)])
def test_duty_cycle_is_inferred_and_missing_recordings_are_not_scheduled(recording_s, cycle_s):
    starts_s = np.delete(np.arange(20) * cycle_s, [7, 8])
    schedule = infer_from_recordings(starts_s, recording_s)
    assert (schedule.recording_s, schedule.cycle_s) == (recording_s, cycle_s)
    assert np.flatnonzero(~schedule.is_scheduled).tolist() == [6]


def test_duty_cycle_at_dawn_and_dusk_follows_the_sun():
    starts_s = [
        day * DAY_S + hour * HOUR_S + day * drift_s + offset_s
        for day in range(10)
        for hour, drift_s in ((5, -150), (18, 120))
        for offset_s in range(0, HOUR_S, 600)
    ]
    schedule = infer_from_recordings(starts_s, 60)
    assert schedule.is_scheduled.all()
    assert schedule.has_daily_pauses


def test_daily_schedule_on_local_clock_continues_through_daylight_saving_transition():
    starts = [datetime(2027, 3, 22, 6, tzinfo=BERLIN) + timedelta(days=day) for day in range(12)]
    schedule = infer_from_recordings([start.timestamp() - START.timestamp() for start in starts], 2 * HOUR_S)
    assert schedule.is_scheduled.all()


def test_weekends_are_scheduled_pauses():
    starts_s = [day * DAY_S + 8 * HOUR_S for day in range(21) if day % 7 < 5]
    assert infer_from_recordings(starts_s, 9 * HOUR_S).is_scheduled.all()


@pytest.mark.parametrize("count", [2, 5, 30, 3000])
def test_random_recordings_have_no_schedule(count):
    starts_s = np.cumsum(np.random.default_rng(count).exponential(1800, count) + 61)
    assert infer_from_recordings(starts_s, 60) is None
