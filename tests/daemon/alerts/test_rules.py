"""Alert rules on scripted occurrences."""

from dataclasses import replace
from datetime import datetime, timedelta, timezone
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_sc.daemon.alerts.compilation import compile_rules
from edge_sc.daemon.alerts.rules import AlertRule, AlertTracker, Occurrence
from edge_sc.errors import UserError
from edge_sc.settings import AlertSettings, Settings, load_settings

MIDNIGHT = datetime(2027, 1, 4, tzinfo=timezone.utc)
WEBHOOK = "http://127.0.0.1:9/hook"
RULE_LABELS = {"dog": "dog", "alarm": "alarm", "smoke_alarm": "alarm", "gap": "gap"}


def create_tracker(zone=timezone.utc, **settings):
    alert = AlertSettings(**{"name": "a", "labels": ["dog"], "webhook": WEBHOOK, "cooldown_s": 0} | settings)
    return AlertTracker(
        [AlertRule(alert, RULE_LABELS)], lambda time_s: (MIDNIGHT + timedelta(seconds=time_s)).astimezone(zone)
    )


def create_occurrence(start_s, end_s, label="dog", is_open=True, confidence=0.9, level_db=-30.0):
    return Occurrence(f"{label}-{start_s}", label, start_s, end_s, is_open, confidence, level_db)


def process_occurrences(tracker, *occurrences):
    return ["start" if item.is_start else "end" for item in tracker.process_occurrences(occurrences)]


def test_rule_fires_once_at_the_onset_and_ends_with_the_detection():
    tracker = create_tracker()
    assert process_occurrences(tracker, create_occurrence(0, 1), create_occurrence(0, 1, "rain")) == ["start"]
    assert process_occurrences(tracker, create_occurrence(0, 2)) == []
    assert process_occurrences(tracker, create_occurrence(0, 3, is_open=False)) == ["end"]
    assert process_occurrences(tracker, create_occurrence(5, 6, is_open=False)) == ["start", "end"]


@pytest.mark.parametrize(
    ("settings", "change"),
    [
        ({"min_confidence": 0.95}, {"confidence": 0.95}),
        ({"min_duration_s": 4}, {"end_s": 4}),
        ({"min_level_db": -20}, {"level_db": -20}),
    ],
)
def test_rule_fires_when_an_open_detection_reaches_its_threshold(settings, change):
    tracker = create_tracker(**settings)
    occurrence = create_occurrence(0, 1)
    assert process_occurrences(tracker, occurrence) == []
    assert tracker.has_candidates
    assert process_occurrences(tracker, replace(occurrence, **change)) == ["start"]
    assert not tracker.has_candidates
    assert process_occurrences(create_tracker(**settings), replace(occurrence, is_open=False)) == []


def test_confidence_and_level_thresholds_do_not_apply_to_a_gap():
    tracker = create_tracker(min_confidence=0.9, min_level_db=60)
    assert process_occurrences(tracker, Occurrence("uid", "gap", 0, 1, is_open=True)) == ["start"]


def test_cooldown_is_per_label_and_a_detection_that_outlasts_it_fires():
    tracker = create_tracker(cooldown_s=60)
    assert process_occurrences(tracker, create_occurrence(0, 1, is_open=False)) == ["start", "end"]
    assert process_occurrences(tracker, create_occurrence(10, 11, is_open=False)) == []
    assert process_occurrences(tracker, create_occurrence(20, 21, "alarm", is_open=False)) == ["start", "end"]
    assert process_occurrences(tracker, create_occurrence(50, 60)) == []
    assert process_occurrences(tracker, create_occurrence(50, 61)) == ["start"]


def test_alert_continues_when_a_refinement_replaces_the_general_label():
    tracker = create_tracker()
    (start,) = tracker.process_occurrences([create_occurrence(0, 1, "alarm")])
    handover = [create_occurrence(0, 2, "alarm", is_open=False), create_occurrence(2, 3, "smoke_alarm")]
    assert process_occurrences(tracker, *handover) == []
    (end,) = tracker.process_occurrences([create_occurrence(2, 9, "smoke_alarm", is_open=False)])
    assert not end.is_start
    assert end.first_uid == start.first_uid


@pytest.mark.parametrize(
    ("hours", "utc_hour", "is_expected"),
    [
        ("22:00-07:00", 20.99, False),
        ("22:00-07:00", 21, True),
        ("22:00-07:00", 23.5, True),
        ("22:00-07:00", 5.99, True),
        ("22:00-07:00", 6, False),
        ("9 \N{EN DASH} 17:30", 16.4, True),
        ("18:00-24:00", 23, False),
        ("00:00-24:00", 23, True),
        (["01:00-02:00", "13:00-14:00"], 12.5, True),
    ],
)
def test_hours_are_in_the_site_time_zone(hours, utc_hour, is_expected):
    tracker = create_tracker(ZoneInfo("Europe/Berlin"), hours=hours)
    assert bool(process_occurrences(tracker, create_occurrence(3600 * utc_hour, 3600 * utc_hour + 1))) == is_expected


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), max_size=20), st.integers(0, 60))
def test_starts_and_ends_alternate_and_respect_the_cooldown(spans_s, cooldown_s):
    tracker = create_tracker(cooldown_s=cooldown_s)
    transitions = []
    end_s = 0
    for pause_s, duration_s in spans_s:
        start_s = end_s + pause_s
        end_s = start_s + duration_s
        for time_s in range(start_s + 1, end_s + 1):
            transitions += tracker.process_occurrences([create_occurrence(start_s, time_s, is_open=time_s < end_s)])
    starts = transitions[::2]
    assert [item.is_start for item in transitions] == [True, False] * len(starts)
    assert len({item.first_uid for item in starts}) == len(starts)
    fire_times_s = [item.occurrence.end_s for item in starts]
    assert all(later - earlier >= cooldown_s for earlier, later in pairwise(fire_times_s))
    assert cooldown_s or len(starts) == len(spans_s)


def compile_rule(config, **alert):
    settings = Settings(source=[{"input": "USB", "name": "Kitchen"}], alert=[{"name": "a", "webhook": WEBHOOK} | alert])
    (rule,) = compile_rules(settings, config)
    return rule


def test_labels_and_sources_are_resolved_whatever_their_case(light_model):
    rule = compile_rule(light_model.config, labels=["Glass Break", "GAP"], sources="kitchen")
    assert {"glass_break", "gap"} <= set(rule.rule_labels)
    assert rule.applies_to_source("Kitchen")
    assert not rule.applies_to_source("gate")


def test_rule_on_a_general_label_covers_its_refinement(light_model):
    config = light_model.config
    config = config.model_copy(update={"detection_outputs": tuple({*config.detection_outputs, "smoke_alarm"})})
    assert compile_rule(config, labels="alarm").rule_labels["smoke_alarm"] == "alarm"
    assert compile_rule(config, labels=["smoke_alarm", "alarm"]).rule_labels["smoke_alarm"] == "smoke_alarm"
    assert "alarm" not in compile_rule(config, labels="smoke_alarm").rule_labels


@pytest.mark.parametrize(
    ("alert", "suggestion"), [({"labels": "sirren"}, "'siren'"), ({"labels": "dog", "sources": "kitchn"}, "'Kitchen'")]
)
def test_unknown_label_or_source_is_refused_with_a_suggestion(light_model, alert, suggestion):
    with pytest.raises(UserError, match=f"alert 'a': .*{suggestion}"):
        compile_rule(light_model.config, **alert)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "needs a target"),
        ("webhook = 'host/s3cret'", r"alert\[1\].webhook: expected http"),
        ("webhook = 'http://user:s3cret/@host'", r"alert\[1\].webhook: expected http"),
        (f"webhook = '{WEBHOOK}'\nhours = '10pm-7am'", "24-hour clock"),
        (f"webhook = '{WEBHOOK}'\nhours = '25:00-07:00'", "before 24:00"),
        (f"webhook = '{WEBHOOK}'\nmin_confidence = 80", "min_confidence"),
        (f"webhook = '{WEBHOOK}'\ncooldown = 5", "did you mean 'cooldown_s'"),
        (f"webhook = '{WEBHOOK}'\n[[alert]]\nname = 'a'\nlabels = 'dog'\nwebhook = '{WEBHOOK}'", "two alerts"),
    ],
)
def test_invalid_alert_table_is_refused_without_quoting_its_url(tmp_path, text, expected_message):
    (tmp_path / "box.toml").write_text(f"[[alert]]\nname = 'a'\nlabels = 'dog'\n{text}")
    with pytest.raises(UserError, match=expected_message) as error:
        load_settings(tmp_path / "box.toml")
    assert "s3cret" not in str(error.value)
