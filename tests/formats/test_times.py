import pickle
import time
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from edge_sc.errors import UserError
from edge_sc.formats.backoff import ExponentialBackoff
from edge_sc.formats.local_timezone import get_local_timezone
from edge_sc.formats.times import parse_interval, parse_time

BERLIN = ZoneInfo("Europe/Berlin")
NOW = datetime(2026, 10, 25, 6, tzinfo=BERLIN)  # three hours after daylight saving time ended


@pytest.fixture
def set_tz():
    with pytest.MonkeyPatch.context() as patch:

        def set_variable(value):
            patch.setenv("TZ", value)
            time.tzset()

        yield set_variable
    time.tzset()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("today", "2026-10-25T00:00:00+02:00"),
        (" Yesterday", "2026-10-24T00:00:00+02:00"),
        ("6 hours", "2026-10-25T01:00:00+02:00"),
        ("2027-01-31 18:30", "2027-01-31T18:30:00+01:00"),
        ("2027-01-31t18:30:00.5z", "2027-01-31T19:30:00.500000+01:00"),
        ("2027-01-31T18:30 02:00", "2027-01-31T17:30:00+01:00"),
        ("2027-01-31 18:30:00 -0500", "2027-02-01T00:30:00+01:00"),
    ],
)
def test_time_is_parsed_in_given_zone(text, expected):
    assert parse_time(text, NOW, BERLIN).isoformat() == expected


@pytest.mark.parametrize("text", ["01/02/2027", "", "999999w", "2027-02-30", "0001-01-01T00:00+05:00"])
def test_invalid_time_is_rejected(text):
    with pytest.raises(UserError, match="cannot read the time"):
        parse_time(text, NOW, BERLIN)


@pytest.mark.parametrize("text", ["0s", "0.5s", "25h", "15"])
def test_invalid_interval_is_rejected(text):
    with pytest.raises(UserError, match="whole seconds or whole days"):
        parse_interval(text)


@pytest.mark.parametrize(
    "value", ["CET-1CEST,M3.5.0,M10.5.0/3", "Europe/Berlin", ":Europe/Berlin", ":/usr/share/zoneinfo/Europe/Berlin"]
)
@pytest.mark.parametrize("transition_date", [(2026, 3, 29), (2026, 10, 25)])
def test_tz_variable_matches_iana_zone_across_transitions(set_tz, value, transition_date):
    set_tz(value)
    zone = pickle.loads(pickle.dumps(get_local_timezone()))
    for half_hours in range(10):
        moment = datetime(*transition_date, microsecond=7, tzinfo=timezone.utc) + half_hours * timedelta(minutes=30)
        assert moment.astimezone(zone).isoformat() == moment.astimezone(BERLIN).isoformat()
        assert moment.replace(tzinfo=zone).timestamp() == moment.replace(tzinfo=BERLIN).timestamp()


@pytest.mark.parametrize(("value", "offset_h"), [("UTC0", 0), ("", 0), ("<+0530>-5:30", 5.5), ("Europe", 0)])
def test_unnamed_zone_has_offset_of_c_library(set_tz, value, offset_h):
    set_tz(value)
    assert NOW.astimezone(get_local_timezone()).utcoffset() == timedelta(hours=offset_h)


def test_backoff_doubles_up_to_maximum():
    backoff = ExponentialBackoff(initial_delay_s=0.5, max_delay_s=3)
    assert [backoff.compute_delay_s(count) for count in (1, 2, 3, 4, 10**7)] == [0.5, 1, 2, 3, 3]
