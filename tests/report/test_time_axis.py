from datetime import datetime, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from edge_sc.report.formatting import format_duration
from edge_sc.report.time_axis import MAX_BIN_COUNT, MAX_TICK_COUNT, TimeAxis
from edge_sc.scenelog.database import to_us

START_US = to_us(datetime(2027, 3, 27, 13, 3, 7, tzinfo=timezone.utc))


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Asia/Kathmandu"])
def test_bins_and_ticks_fit_every_span(zone):
    for duration_s in np.geomspace(10, 7500 * 86_400, 40):
        end_us = START_US + int(1e6 * duration_s)
        axis = TimeAxis((START_US, end_us), ZoneInfo(zone))
        assert axis.edges_us[[0, -1]].tolist() == [START_US, end_us]
        assert min(duration_s, 40) <= len(axis.edges_us) <= max(MAX_BIN_COUNT, duration_s / 86_400) + 5
        assert 2 <= len(axis.list_ticks()) <= MAX_TICK_COUNT + 1


def test_durations_have_at_most_two_units():
    expected = {
        0: "0 s",
        0.02: "0.1 s",
        45.2: "45 s",
        59.7: "1 min",
        3590: "59 min 50 s",
        7199: "2 h",
        90_000: "1 d 1 h",
    }
    assert {key: " ".join(format_duration(key).split()) for key in expected} == expected
