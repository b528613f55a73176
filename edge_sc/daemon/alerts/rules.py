"""Decides when an alert starts and ends. Pure: no clock, thread or I/O."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, time

from edge_sc.labels import GAP
from edge_sc.settings import AlertSettings, parse_hours


@dataclass(frozen=True)
class Occurrence:
    """A detection or a gap as far as it is known. Times are on the daemon's clock."""

    uid: str
    label: str
    start_s: float
    end_s: float
    is_open: bool
    confidence: float | None = None
    level_db: float | None = None  # LAFmax, calibrated if the source is
    cause: str | None = None  # of a gap
    is_interrupted: bool = False  # closed by an outage or a stop, so it may have continued


@dataclass(frozen=True, eq=False)
class AlertRule:
    settings: AlertSettings
    # Each label that fires the rule, mapped to the rule's label that covers it. Each value has its own cooldown.
    rule_labels: Mapping[str, str]
    source_names: frozenset[str] = field(default_factory=frozenset)  # empty selects all

    def applies_to_source(self, name: str) -> bool:
        return not self.source_names or name in self.source_names

    def meets_thresholds(self, occurrence: Occurrence) -> bool:
        settings = self.settings
        if occurrence.end_s - occurrence.start_s < settings.min_duration_s:
            return False
        if occurrence.label == GAP:
            return True
        is_confident = _meets_minimum(occurrence.confidence, settings.min_confidence)
        return is_confident and _meets_minimum(occurrence.level_db, settings.min_level_db)

    def is_scheduled(self, time_of_day: time) -> bool:
        ranges = self.settings.hours
        return not ranges or any(_is_in_range(time_of_day, *parse_hours(text)) for text in ranges)

    def format_cooldown_key(self, label: str) -> str:
        """Stored in the log, as the detail of the alert's diagnostic record."""
        return f"{self.settings.name}: {self.rule_labels[label]}"


def _meets_minimum(value: float | None, minimum: float | None) -> bool:
    return minimum is None or (value is not None and value >= minimum)


def _is_in_range(time_of_day: time, start: time, end: time) -> bool:
    if start < end:
        return start <= time_of_day < end
    return time_of_day >= start or time_of_day < end


@dataclass(frozen=True)
class AlertTransition:
    rule: AlertRule
    first_uid: str  # of the occurrence that started the alert
    occurrence: Occurrence
    is_start: bool


class AlertTracker:
    """The alerts of one source. An alert starts as soon as all of a rule's conditions hold, and ends with the sound.

    It continues while another refinement of the rule's label is detected, as when `smoke_alarm` replaces `alarm`.
    """

    def __init__(
        self,
        rules: Sequence[AlertRule],
        to_site_time: Callable[[float], datetime],
        last_fire_times_s: Mapping[str, float] | None = None,
    ) -> None:
        """`last_fire_times_s` is by cooldown key."""
        self._rules = rules
        self._to_site_time = to_site_time
        self._last_fire_times_s = dict(last_fire_times_s or {})
        self._first_uids: dict[str, str] = {}  # of the active alerts, by cooldown key
        # Whether an open occurrence may fire a rule once it is longer, louder or more confident.
        self.has_candidates = False

    def process_occurrences(self, occurrences: Sequence[Occurrence]) -> list[AlertTransition]:
        """Takes all open occurrences and those that have closed since the last call, each label's in time order."""
        self.has_candidates = False
        transitions: list[AlertTransition] = []
        for rule in self._rules:
            matches = [occurrence for occurrence in occurrences if occurrence.label in rule.rule_labels]
            matches.sort(key=lambda occurrence: occurrence.is_open and occurrence.label != GAP)
            for index, occurrence in enumerate(matches):
                transitions += self._process_match(rule, occurrence, matches[index + 1 :])
        return transitions

    def _process_match(
        self, rule: AlertRule, occurrence: Occurrence, later_matches: Sequence[Occurrence]
    ) -> Iterator[AlertTransition]:
        key = rule.format_cooldown_key(occurrence.label)
        if key not in self._first_uids:
            if not self._is_armed(rule, occurrence):
                return
            if not rule.meets_thresholds(occurrence):
                self.has_candidates |= occurrence.is_open
                return
            self._first_uids[key] = occurrence.uid
            self._last_fire_times_s[key] = occurrence.end_s
            yield AlertTransition(rule, occurrence.uid, occurrence, is_start=True)
        other_labels = {other.label for other in later_matches} - {occurrence.label}
        if not occurrence.is_open and key not in map(rule.format_cooldown_key, other_labels):
            yield AlertTransition(rule, self._first_uids.pop(key), occurrence, is_start=False)

    def _is_armed(self, rule: AlertRule, occurrence: Occurrence) -> bool:
        """Uses the occurrence's latest time, so that one that outlasts a cooldown or continues into `hours` fires."""
        last_fire_time_s = self._last_fire_times_s.get(rule.format_cooldown_key(occurrence.label), -math.inf)
        if rule.settings.cooldown_s and occurrence.end_s - last_fire_time_s < rule.settings.cooldown_s:
            return False
        times_s = (occurrence.start_s, occurrence.end_s)
        return any(rule.is_scheduled(self._to_site_time(time_s).time()) for time_s in times_s)
