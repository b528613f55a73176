"""Settings in three layers: command-line overrides, the TOML file, the environment. docs/settings.md lists the keys."""

import difflib
import ipaddress
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import time, tzinfo
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, available_timezones

import platformdirs
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    ValidationError,
    field_validator,
    model_validator,
)

from edge_sc.engine.options import Backend, Precision
from edge_sc.errors import UserError
from edge_sc.formats.local_timezone import get_local_timezone
from edge_sc.formats.tables import read_text
from edge_sc.formats.urls import ESCAPING_HINT, redact_url

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_SOURCES = 128
MAX_ALERTS = 100
MAX_NOTIFY_URLS = 20  # of one alert
_MAX_PERIOD_S = 366 * 86400
TOKEN_VARIABLE = "EDGE_SC_TOKEN"
MIN_TOKEN_LENGTH = 16
_RESERVED_NAMES = ("default", "light", "demo", "-", "")  # values of `model` and `input` that are never paths

_Name = Annotated[str, Field(min_length=1, max_length=100)]
_Hour = Annotated[int, Field(ge=0, le=23, strict=True)]
_Probability = Annotated[float, Field(ge=0, le=1, strict=True)]
_Period = Annotated[float, Field(ge=0, le=_MAX_PERIOD_S, strict=True)]
# A single string stands for a list of one.
_Strings = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]

_TIME_OF_DAY_PATTERN = r"\s*(\d{1,2})(?::([0-5]\d))?\s*"
_HOURS_PATTERN = re.compile(f"{_TIME_OF_DAY_PATTERN}[-\N{EN DASH}]{_TIME_OF_DAY_PATTERN}")


def get_default_log_path() -> Path:
    return platformdirs.user_data_path("edge-sc", appauthor=False) / "scenes.db"


def get_default_settings_path() -> Path:
    return platformdirs.user_config_path("edge-sc", appauthor=False) / "config.toml"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    matches = difflib.get_close_matches(word, list(choices), n=1)
    return f"; did you mean {matches[0]!r}?" if matches else ""


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"there is no key {redact_url(key)!r}{format_suggestion(key, cls.model_fields)}")
        return values


class SourceSettings(_Section):
    input: str | None = Field(default=None, min_length=1, repr=False)
    name: _Name | None = None
    channel: int | None = Field(default=None, ge=1, strict=True)
    rate: int = 16_000
    channels: int = 1
    sample_format: Literal["s16", "s24", "s32", "f32"] = "s16"
    live: bool = False
    ca_file: Path | None = None


class HttpSettings(_Section):
    listen: str | None = Field(default=None, coerce_numbers_to_str=True)
    token: str | None = Field(default=None, repr=False)

    @field_validator("listen")
    @classmethod
    def _normalize_listen(cls, listen: str | None) -> str | None:
        if not listen:
            return None
        match = re.fullmatch(r"(?:(?P<host>\[[\da-fA-F:]+\]|[\w.-]*):)?(?P<port>\d{1,5})", listen.strip())
        if not match or int(match["port"]) > 65535:
            raise ValueError("expected HOST:PORT, or a port alone for loopback only")
        return f"{match['host'] or '127.0.0.1'}:{match['port']}"

    @property
    def address(self) -> tuple[str, int]:
        host, _, port = str(self.listen).rpartition(":")
        return host.strip("[]"), int(port)

    def check_token(self) -> None:
        """Raises a UserError if serving on `listen` would be unsafe. Commands that do not serve need no token."""
        if not self.listen:
            return
        if self.token is None:
            if not is_loopback(self.address[0]):
                raise UserError(f"other machines can reach {self.listen}, so set http.token or {TOKEN_VARIABLE}")
        elif len(self.token) < MIN_TOKEN_LENGTH:
            raise UserError(f"http.token (or {TOKEN_VARIABLE}) needs at least {MIN_TOKEN_LENGTH} characters")
        elif not self.token.isprintable() or self.token != self.token.strip():
            raise UserError(f"http.token (or {TOKEN_VARIABLE}) has a control character, or a space at one end")


def _is_server_url(url: str, schemes: tuple[str, ...]) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in schemes and bool(parts.hostname) and parts.port != 0
    except ValueError:  # its message may quote a part of the password
        return False


def _is_broker_url(url: str) -> bool:
    if not _is_server_url(url, ("mqtt", "mqtts")):
        return False
    parts = urlsplit(url)
    return parts.path in ("", "/") and not parts.query and not parts.fragment


class MqttSettings(_Section):
    url: str | None = Field(default=None, repr=False)
    ca_file: Path | None = None
    topic: str = Field(default="edge-sc", pattern=r"^[^#+$/][^#+]*$")
    discovery_prefix: str = Field(default="homeassistant", pattern=r"^[^#+]*$")
    labels: _Strings | None = None  # those with a binary sensor; None selects all that are detected

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url and not _is_broker_url(url):
            raise ValueError(f"expected mqtt[s]://[USER:PASSWORD@]HOST[:PORT]; {ESCAPING_HINT}")
        return url

    @model_validator(mode="after")
    def _check_tls(self) -> "MqttSettings":
        if self.ca_file and self.url and urlsplit(self.url).scheme != "mqtts":
            raise ValueError("ca_file is for TLS, so the url must start with mqtts://")
        return self


class DetectionSettings(_Section):
    labels: _Strings | None = None  # None selects the model's default set
    ignore: _Strings = ()
    thresholds: dict[str, Annotated[float, Field(gt=0, lt=1, strict=True)]] = {}


def parse_hours(text: str) -> tuple[time, time]:
    """Returns the start and the end of `HH:MM-HH:MM`. An end at or before the start is on the next day."""
    match = _HOURS_PATTERN.fullmatch(text)
    if not match:
        raise ValueError('expected a range on the 24-hour clock, such as "22:00-07:00"')
    start_hour, start_minute, end_hour, end_minute = (int(group or 0) for group in match.groups())
    if start_hour > 23 or (end_hour, end_minute) > (24, 0):
        raise ValueError("the start must be before 24:00, and the end must not be after 24:00")
    if (start_hour, start_minute) == (end_hour, end_minute):
        raise ValueError("the start equals the end; omit the key to select the whole day")
    return time(start_hour, start_minute), time(end_hour % 24, end_minute)


class AlertSettings(_Section):
    name: _Name
    labels: _Strings = Field(min_length=1)
    sources: _Strings = ()
    min_confidence: _Probability | None = None
    min_duration_s: _Period = 0
    min_level_db: float | None = Field(default=None, strict=True)
    hours: _Strings = ()
    cooldown_s: _Period = 60
    send_end: StrictBool = True
    expiry_s: _Period = Field(default=86400, ge=10)
    webhook: str | None = Field(default=None, repr=False)
    ca_file: Path | None = None
    notify: _Strings = Field(default=(), max_length=MAX_NOTIFY_URLS, repr=False)

    @field_validator("hours")
    @classmethod
    def _check_hours(cls, ranges: tuple[str, ...]) -> tuple[str, ...]:
        for text in ranges:
            parse_hours(text)
        return ranges

    @field_validator("webhook")
    @classmethod
    def _check_webhook(cls, url: str | None) -> str | None:
        if url is None:
            return None
        url = url.strip()
        if not url.isprintable() or not _is_server_url(url, ("http", "https")):
            raise ValueError(f"expected http[s]://[USER:PASSWORD@]HOST[:PORT][/PATH]; {ESCAPING_HINT}")
        return url

    @model_validator(mode="after")
    def _check_targets(self) -> "AlertSettings":
        if not self.webhook and not self.notify:
            raise ValueError("an alert needs a target: set webhook or notify")
        if self.ca_file and urlsplit(self.webhook or "").scheme != "https":
            raise ValueError("ca_file is for TLS, so the webhook must start with https://")
        return self


class ClipSettings(_Section):
    labels: tuple[str, ...] = ()
    folder: Path | None = None
    pre_roll_s: float = Field(default=3, ge=0, le=60)
    length_s: float = Field(default=10, gt=0, le=300)
    quota_mb: float = Field(default=1000, gt=0, le=1e12)
    allow_speech: StrictBool = False
    speech_threshold: float | None = Field(default=None, gt=0, lt=1)

    def get_directory(self, log_path: Path) -> Path:
        return self.folder or log_path.with_name(f"{log_path.stem}-clips")


class LevelSettings(_Section):
    spectra: StrictBool = False


class SiteSettings(_Section):
    timezone: str | None = None
    day_starts: _Hour = 7
    evening_starts: _Hour = 19
    night_starts: _Hour = 23
    # Free text for the record in a report.
    name: str = ""
    description: str = ""
    equipment: str = ""
    client: str = ""
    surveyor: str = ""

    @field_validator("timezone")
    @classmethod
    def _normalize_timezone(cls, name: str | None) -> str | None:
        if name is None:
            return None
        zones = {zone.lower(): zone for zone in available_timezones()}
        if name.lower() not in zones:
            raise ValueError(f"there is no time zone {name!r}{format_suggestion(name, zones.values())}")
        return zones[name.lower()]

    @model_validator(mode="after")
    def _check_period_order(self) -> "SiteSettings":
        if not self.day_starts < self.evening_starts <= (self.night_starts or 24):
            raise ValueError(
                f"day_starts ({self.day_starts}), evening_starts ({self.evening_starts}) "
                f"and night_starts ({self.night_starts}) must be in that order"
            )
        return self

    @property
    def zone(self) -> tzinfo:
        return ZoneInfo(self.timezone) if self.timezone else get_local_timezone()


class Settings(_Section):
    config_path: Path | None = Field(default=None, exclude=True)  # not a key of the file
    box: _Name | None = None
    db: Path = Field(default_factory=get_default_log_path)
    model: str = "default"
    backend: Backend = Backend.AUTO
    precision: Precision | None = None
    source: tuple[SourceSettings, ...] = Field(default=(SourceSettings(),), min_length=1, max_length=MAX_SOURCES)
    http: HttpSettings = HttpSettings()
    mqtt: MqttSettings = MqttSettings()
    detections: DetectionSettings = DetectionSettings()
    alert: tuple[AlertSettings, ...] = Field(default=(), max_length=MAX_ALERTS)
    clips: ClipSettings = ClipSettings()
    levels: LevelSettings = LevelSettings()
    site: SiteSettings = SiteSettings()

    @field_validator("alert")
    @classmethod
    def _check_alert_names(cls, alerts: tuple[AlertSettings, ...]) -> tuple[AlertSettings, ...]:
        names = [alert.name for alert in alerts]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"two alerts have the name {name!r}")
        return alerts

    @property
    def has_explicit_db(self) -> bool:
        """Whether `--db` or the file names the log, as opposed to the default path."""
        return "db" in self.model_fields_set


def _resolve_path(section: object, key: str, directory: Path, *, may_be_name: bool = False) -> None:
    """Makes `section[key]` absolute. With `may_be_name` (a hub id, a device, a URL), only if that path exists."""
    if not isinstance(section, dict) or not isinstance(section.get(key), str):
        return  # validation reports the wrong type
    if not may_be_name and (not section[key] or "\0" in section[key]):
        raise UserError(f"{key} ({section[key]!r}) is not a valid path")
    # Unlike pathlib, os.path raises nothing for an unknown `~user` or an overlong name.
    path = os.path.join(directory, os.path.expanduser(section[key]))  # noqa: PTH118
    if not may_be_name or (section[key] not in _RESERVED_NAMES and os.path.exists(path)):  # noqa: PTH110
        section[key] = path


def _read_settings_file(path: Path) -> dict[str, Any]:
    """The file's values, with relative paths resolved against its directory."""
    try:
        values = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}") from error
    if "config_path" in values:
        raise UserError(f"{path}: there is no key 'config_path'")
    for key in ("source", "alert"):
        if isinstance(values.get(key), dict):  # [key] typed for [[key]]
            values[key] = [values[key]]

    directory = path.absolute().parent
    _resolve_path(values, "db", directory)
    _resolve_path(values, "model", directory, may_be_name=True)
    _resolve_path(values.get("mqtt"), "ca_file", directory)
    _resolve_path(values.get("clips"), "folder", directory)
    for source in values["source"] if isinstance(values.get("source"), list) else ():
        _resolve_path(source, "input", directory, may_be_name=True)
        _resolve_path(source, "ca_file", directory)
    for alert in values["alert"] if isinstance(values.get("alert"), list) else ():
        _resolve_path(alert, "ca_file", directory)
    return values


def remove_none_values(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


@dataclass(frozen=True, kw_only=True, repr=False)
class SettingsOverrides:
    """Command-line flags; None means not given. The flags that select sources are `audio.sources.SourceOverrides`."""

    box: str | None = None
    db: Path | None = None
    model: str | None = None
    backend: Backend | str | None = None
    precision: Precision | str | None = None
    listen: str | int | None = None
    mqtt_url: str | None = None
    timezone: str | None = None
    day_starts: int | None = None
    evening_starts: int | None = None
    night_starts: int | None = None

    def to_nested_values(self) -> dict[str, Any]:
        """The given flags, in the structure of the file."""
        site = {
            "timezone": self.timezone,
            "day_starts": self.day_starts,
            "evening_starts": self.evening_starts,
            "night_starts": self.night_starts,
        }
        values = {
            "box": self.box,
            "db": self.db.absolute() if self.db else None,
            "model": self.model,
            "backend": self.backend,
            "precision": self.precision,
            "http": remove_none_values({"listen": self.listen}) or None,
            "mqtt": remove_none_values({"url": self.mqtt_url}) or None,
            "site": remove_none_values(site) or None,
        }
        return remove_none_values(values)


def format_validation_error(error: ValidationError) -> str:
    """The first error as `key: reason`. It never quotes the value, which may be a secret."""
    details = error.errors()[0]
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in details["loc"])[1:]
    reason = details["msg"].removeprefix("Value error, ")
    return f"{key}: {reason}" if key else reason


def _merge_values(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Merges tables key by key. Any other value in `overrides` replaces the one in `base`."""
    merged = base | overrides
    for key, value in overrides.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = base[key] | value
    return merged


def load_settings(path: Path | None = None, overrides: SettingsOverrides | None = None) -> Settings:
    """Reads `path` or, if it is None, the user's default settings file if there is one."""
    if path is None and get_default_settings_path().exists():
        path = get_default_settings_path()
    values: dict[str, Any] = {"config_path": path, "http": {"token": os.environ.get(TOKEN_VARIABLE) or None}}
    if path:
        values = _merge_values(values, _read_settings_file(path))
    if overrides:
        values = _merge_values(values, overrides.to_nested_values())
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        prefix = f"{path}: " if path else ""
        raise UserError(prefix + format_validation_error(error)) from None
