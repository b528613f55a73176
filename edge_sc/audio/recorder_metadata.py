"""Determines when a recording started and which recorder made it, from its name and its header."""

import re
import struct
from dataclasses import dataclass
from datetime import datetime, timezone, tzinfo
from pathlib import Path

from edge_sc.audio.file_names import DefaultZone, ParsedName, parse_file_name, parse_header_timestamp
from edge_sc.audio.wav_header import iterate_chunks

_MAX_METADATA_SIZE = 2**16
_AUDIOMOTH_TIME = re.compile(r"Recorded at (\S+) (\d\d)/(\d\d)/(\d{4}) \(UTC([^)]*)\)")
_AUDIOMOTH_SERIAL = re.compile(r"AudioMoth ([0-9A-Fa-f]{16})")  # in the comment (ICMT) or the artist (IART)
_WAMD_FIELD_HEADER = struct.Struct("<HI")
_WAMD_SERIAL_KEY = 2
_WAMD_TIMESTAMP_KEY = 5
_BEXT_DATE = slice(320, 330)
_BEXT_TIME = slice(330, 338)


@dataclass(frozen=True)
class ZoneOptions:
    """The time zones for start times that have no UTC offset."""

    local: tzinfo  # of the site if it is configured, else of this machine
    is_configured: bool = False  # whether `local` is the site's
    override: tzinfo | None = None  # also applies to AudioMoth names, which are otherwise UTC


@dataclass(frozen=True)
class RecordingMetadata:
    name_start: datetime | None
    header_start: datetime | None
    serial: str | None  # from the header
    prefix: str | None  # from the name
    channel: str | None  # distinguishes simultaneous files of one recorder
    is_zone_assumed: bool  # whether `start` depends on this machine's time zone
    warnings: tuple[str, ...]

    @property
    def start(self) -> datetime | None:
        """The name has priority, because some AudioMoth firmware writes a wrong time into the header."""
        return self.name_start or self.header_start

    @property
    def recorder(self) -> str | None:
        return self.serial or self.prefix


def _decode_text(data: bytes) -> str:
    return data.decode(errors="replace").strip("\0 \r")


def _parse_wamd(data: bytes) -> dict[int, str]:
    fields = {}
    offset = 0
    while offset + _WAMD_FIELD_HEADER.size <= len(data):
        key, size = _WAMD_FIELD_HEADER.unpack_from(data, offset)
        offset += _WAMD_FIELD_HEADER.size
        fields[key] = _decode_text(data[offset : offset + size])
        offset += size
    return fields


def _parse_guano(data: bytes) -> dict[str, str]:
    lines = (line.partition(b":") for line in data.split(b"\n"))
    return {_decode_text(key): _decode_text(value) for key, _, value in lines}


def _read_metadata_chunks(path: Path) -> dict[bytes, bytes]:
    """For other formats than WAV, returns the start of the file as LIST: converters copy the comment into a tag."""
    chunks: dict[bytes, bytes] = {}
    with path.open("rb") as file:
        for chunk_id, size in iterate_chunks(file):
            if chunk_id in (b"LIST", b"guan", b"wamd", b"bext"):
                chunks[chunk_id] = chunks.get(chunk_id, b"") + file.read(min(size, _MAX_METADATA_SIZE))
        file.seek(0)
        return chunks or {b"LIST": file.read(_MAX_METADATA_SIZE)}


def _read_header(path: Path) -> tuple[datetime | None, str | None]:
    """Returns the start time, which may be naive, and the serial number."""
    chunks = _read_metadata_chunks(path)
    guano = _parse_guano(chunks.get(b"guan", b""))
    wamd = _parse_wamd(chunks.get(b"wamd", b""))
    info = chunks.get(b"LIST", b"").decode("latin-1")
    bext = chunks.get(b"bext", b"")

    timestamps = [guano.get("Timestamp", ""), wamd.get(_WAMD_TIMESTAMP_KEY, "")]
    audiomoth_time = _AUDIOMOTH_TIME.search(info)
    if audiomoth_time:
        time, day, month, year, offset = audiomoth_time.groups()
        timestamps.append(f"{year}-{month}-{day} {time}{offset or 'Z'}")
    timestamps.append(f"{_decode_text(bext[_BEXT_DATE])} {_decode_text(bext[_BEXT_TIME])}".replace(" ", "-"))
    starts = [start for start in map(parse_header_timestamp, timestamps) if start]
    starts.sort(key=lambda start: start.tzinfo is None)

    audiomoth_serial = _AUDIOMOTH_SERIAL.search(info)
    serial = guano.get("Serial") or wamd.get(_WAMD_SERIAL_KEY) or (audiomoth_serial and audiomoth_serial[1])
    return next(iter(starts), None), serial or None


def _select_name_zone(name: ParsedName, zones: ZoneOptions, warnings: list[str]) -> tzinfo:
    if name.default_zone is DefaultZone.UTC:
        if zones.override and name.start.replace(tzinfo=zones.override).utcoffset():
            warnings.append("an AudioMoth's file names are UTC by default; reading the name in the --timezone given")
        return zones.override or timezone.utc
    if name.default_zone is DefaultZone.UNKNOWN and not (zones.override or zones.is_configured):
        warnings.append("the name has no time zone; assuming UTC (use --timezone if it is local time)")
        return timezone.utc
    return zones.override or zones.local


def _localize_time(naive: datetime, zone: tzinfo, warnings: list[str]) -> datetime:
    start = naive.replace(tzinfo=zone)
    if start.utcoffset() != start.replace(fold=1).utcoffset():
        warnings.append(
            "the start time is ambiguous, because a daylight saving change repeats or skips it; "
            f"assuming UTC{start:%z} (a fixed --timezone, such as Etc/GMT-1 for UTC+1, avoids this)"
        )
    return start


def read_recording_metadata(path: Path, zones: ZoneOptions) -> RecordingMetadata:
    """A time without a UTC offset takes the header's offset if there is one, and otherwise a zone from `zones`."""
    header_start, serial = _read_header(path)
    name = parse_file_name(path.stem, is_audiomoth=header_start is not None)
    warnings = [name.ambiguity] if name and name.ambiguity else []
    name_start = name.start if name else None

    zone = next((start.tzinfo for start in (header_start, name_start) if start and start.tzinfo), None)
    is_zone_assumed = False
    if zone is None:
        zone = _select_name_zone(name, zones, warnings) if name else zones.override or zones.local
        is_local = name is None or name.default_zone is DefaultZone.LOCAL
        is_zone_assumed = is_local and not (zones.override or zones.is_configured)
    if name_start and name_start.tzinfo is None:
        name_start = _localize_time(name_start, zone, warnings)
    if header_start and header_start.tzinfo is None:
        header_start = _localize_time(header_start, zone, [] if name_start else warnings)
    prefix = name.prefix if name else None
    channel = name.channel if name else None
    return RecordingMetadata(name_start, header_start, serial, prefix, channel, is_zone_assumed, tuple(warnings))
