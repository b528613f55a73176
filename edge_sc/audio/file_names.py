"""Parses the start time and the recorder's name from the file names of acoustic recorders."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from enum import Enum, auto

_YEAR_RANGE = range(1970, 2100)
_MAX_OFFSET_HOURS = 14
_TIME = r"(?P<hour>\d\d)[:_.\uf022-]?(?P<minute>\d\d)[:_.\uf022-]?(?P<second>\d\d)"  # U+F022: a colon, through SMB
_TIMESTAMP = re.compile(
    r"(?<!\d)(?P<year>\d{4})[-_.:/]?(?P<month>\d\d)[-_.:/]?(?P<day>\d\d)"
    r"(?P<separator>-birdnet-(?:(?P<stream>RTSP_\d+)-)?|_T|__|[_$T -]|)"
    + _TIME
    + r"(?:\.(?P<fraction>\d{1,9})|(?P<digits>\d{3}|\d{6})|_(?P<milliseconds>\d{3}))?(?!\d)"
)
_FULL_OFFSET = re.compile(r"[_ ]?\(?(?:UTC)?(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>00|30|45)(?!\.?\d)")
_HOUR_OFFSET = re.compile(r"(?P<utc>[_ -]?\(?UTC)?(?P<sign>[+-])(?P<hours>\d\d?)(?!\.?\d)")
_UTC_SUFFIX = re.compile(r"(?:_?Z|[_ -]?\(?UTC)(?![A-Za-z])")
_SOUNDTRAP = re.compile(r"(?<!\d)(?P<serial>\d{4,10})\.(?P<year>\d\d)(?P<month>\d\d)(?P<day>\d\d)" + _TIME + r"(?!\d)")
_AUDIOMOTH_HEX = re.compile(r"[56][0-9A-F]{7}", re.IGNORECASE)  # Unix time, from early firmware
_AUDIOMOTH_NAME = re.compile(r"(?:[0-9A-F]{16}_)?\d{8}_\d{6}T?(?:_\d{3}|_SYNC|-\d+| \(\d+\)| copy(?: \d+)?)?")
_SONG_METER_CHANNEL = re.compile(r"[_-]+(?:0\+1|-?(?P<channel>[01])-?)?[_-]*$")


class DefaultZone(Enum):
    """The time zone of a name that has no UTC offset."""

    UTC = auto()
    LOCAL = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class ParsedName:
    start: datetime  # naive unless the name has a UTC offset
    default_zone: DefaultZone
    prefix: str | None = None
    channel: str | None = None  # distinguishes simultaneous files of one recorder
    ambiguity: str | None = None


def _create_datetime(match: re.Match[str], century: int = 0) -> datetime | None:
    year, month, day, hour, minute, second = map(int, match.group("year", "month", "day", "hour", "minute", "second"))
    if year + century not in _YEAR_RANGE:
        return None
    try:
        if (hour, minute, second) == (24, 0, 0):
            return datetime(year + century, month, day) + timedelta(days=1)  # noqa: DTZ001
        return datetime(year + century, month, day, hour, minute, second)  # noqa: DTZ001
    except ValueError:
        return None


def _create_zone(match: re.Match[str] | None) -> timezone | None:
    if match is None or int(match["hours"]) > _MAX_OFFSET_HOURS:
        return None
    offset = timedelta(hours=int(match["hours"]), minutes=int(match.groupdict().get("minutes", 0)))
    return timezone(-offset if match["sign"] == "-" else offset)


def _parse_zone(suffix: str, accept_any_hours: bool) -> timezone | None:
    """Parses the UTC offset at the start of `suffix`. In a name, `-2` numbers a copy and is not an offset."""
    zone = _create_zone(_FULL_OFFSET.match(suffix))
    hours = _HOUR_OFFSET.match(suffix)
    if zone is None and hours and (accept_any_hours or hours["utc"] or hours["sign"] == "+"):
        zone = _create_zone(hours)
    if zone is None and _UTC_SUFFIX.match(suffix):
        zone = timezone.utc
    return zone


def _find_timestamps(text: str, is_header: bool) -> list[tuple[re.Match[str], datetime]]:
    timestamps = []
    offset = 0
    while match := _TIMESTAMP.search(text, offset):
        start = _create_datetime(match)
        if start is None:
            offset = match.start() + 1
            continue
        offset = match.end()
        suffix = text[offset:]
        is_iso_offset = match["separator"] == "T" and bool(re.match(r"-\d\d", suffix))
        fraction = match["fraction"] or match["digits"] or match["milliseconds"] or "0"
        start += timedelta(seconds=float(f"0.{fraction}"))
        timestamps.append((match, start.replace(tzinfo=_parse_zone(suffix, is_header or is_iso_offset))))
    return timestamps


def parse_header_timestamp(text: str) -> datetime | None:
    """The result is naive unless `text` has a UTC offset."""
    timestamps = _find_timestamps(text, is_header=True)
    return timestamps[0][1] if timestamps else None


def _describe_ambiguity(stem: str, timestamps: list[tuple[re.Match[str], datetime]]) -> str | None:
    match, start = timestamps[0]
    for _, other in timestamps[1:]:
        is_end_time = timedelta(0) <= other.replace(tzinfo=None) - start.replace(tzinfo=None) <= timedelta(days=1)
        if not is_end_time:
            return f"the name contains {len(timestamps)} timestamps; using the first"
    suffix = re.match(r"-(?:0\d|1[0-2])(?!\d)", stem[match.end() :])
    if suffix and start.tzinfo is None:
        return f"{suffix[0]} after the time may be a UTC offset; treating it as a sequence number"
    if "birdnet" in match["separator"] and match.start():
        return "a BirdNET-Pi clip is named after the recording that it was cut from, so its start may be early"
    return None


def _parse_timestamped_name(stem: str, timestamps: list[tuple[re.Match[str], datetime]]) -> ParsedName:
    match, start = timestamps[0]
    ambiguity = _describe_ambiguity(stem, timestamps)
    if "birdnet" in match["separator"]:
        return ParsedName(start, DefaultZone.LOCAL, channel=match["stream"], ambiguity=ambiguity)
    prefix = stem[: match.start()]
    if prefix == "S":  # BAR-LT: S<start>_E<end>
        prefix = ""
    channel = None
    channel_match = _SONG_METER_CHANNEL.search(prefix)
    if channel_match:
        prefix = prefix[: channel_match.start()]
        channel = "channel 1" if channel_match["channel"] == "1" else None
    prefix = prefix.strip()
    default_zone = DefaultZone.LOCAL if prefix else DefaultZone.UNKNOWN
    if _AUDIOMOTH_NAME.fullmatch(stem):
        default_zone = DefaultZone.UTC
    return ParsedName(start, default_zone, prefix or None, channel, ambiguity)


def parse_file_name(stem: str, is_audiomoth: bool = False) -> ParsedName | None:
    """Returns None if `stem` has no valid time. Eight decimal digits are hexadecimal only if `is_audiomoth`."""
    soundtrap = _SOUNDTRAP.search(stem)
    start = soundtrap and _create_datetime(soundtrap, century=2000)
    if soundtrap and start:
        return ParsedName(start, DefaultZone.LOCAL, soundtrap["serial"])
    if _AUDIOMOTH_HEX.fullmatch(stem) and (is_audiomoth or not stem.isdigit()):
        return ParsedName(datetime.fromtimestamp(int(stem, 16), timezone.utc), DefaultZone.UTC)
    timestamps = _find_timestamps(stem, is_header=False)
    return _parse_timestamped_name(stem, timestamps) if timestamps else None
