"""The machine's time zone, however it is configured."""

import os
import time
from datetime import datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_LOCALTIME_PATH = "/etc/localtime"


class SystemTimezone(tzinfo):
    """The C library's local time, for zones with no IANA name: a POSIX `TZ` rule, or a copied `/etc/localtime`."""

    def utcoffset(self, moment: datetime | None) -> timedelta | None:
        if moment is None:
            return None
        wall_time = moment.replace(tzinfo=None, microsecond=0)
        return wall_time.replace(tzinfo=timezone.utc) - _EPOCH - timedelta(seconds=wall_time.timestamp())

    def dst(self, moment: datetime | None) -> None:
        return None

    def tzname(self, moment: datetime | None) -> str | None:
        return None if moment is None else time.localtime(moment.timestamp()).tm_zone

    def fromutc(self, moment: datetime) -> datetime:
        timestamp_s = moment.replace(tzinfo=timezone.utc, microsecond=0).timestamp()
        wall_time = datetime.fromtimestamp(timestamp_s)  # noqa: DTZ006 - local time, with `fold` set
        return wall_time.replace(tzinfo=self, microsecond=moment.microsecond)

    def __str__(self) -> str:
        return "/".join(dict.fromkeys(time.tzname))


def get_local_timezone() -> tzinfo:
    """The zone that `date` uses. A `ZoneInfo` where it has an IANA name, because that is faster and has a `key`."""
    name = os.environ.get("TZ", os.path.realpath(_LOCALTIME_PATH))
    try:
        return ZoneInfo(name.removeprefix(":").rpartition("zoneinfo/")[2])
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return SystemTimezone()
