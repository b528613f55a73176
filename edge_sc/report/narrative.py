"""The summary of a section in plain words. All results are text, which the template escapes."""

from collections import Counter
from collections.abc import Iterator

from edge_sc.report.formatting import (
    format_count,
    format_duration,
    format_level,
    format_percent,
    format_source_name,
    format_time,
    join_words,
)
from edge_sc.report.schedule import Schedule
from edge_sc.report.section import Section
from edge_sc.scenelog.records import FILE_TIME, UNSYNCED
from edge_sc.survey.results import BACKGROUND, UNIDENTIFIED, Estimate, SourceShare

_MAX_NAMED_SOURCES = 3
_MIN_NAMED_SHARE = 0.05
_MIN_PERIOD_COVERAGE = 0.5  # below it, the summary says how little of a period was measured
_MIN_SPAN_DIFFERENCE_S = 3600
_IMPULSE_NOUNS = {"dog": "bark", "bang": "bang", "gunshot": "shot", "cough": "cough"}


def _quote_text(text: str) -> str:
    return f"\N{LEFT DOUBLE QUOTATION MARK}{text}\N{RIGHT DOUBLE QUOTATION MARK}"


def _format_inline_name(label: str) -> str:
    name = format_source_name(label)
    if label == BACKGROUND:
        return f"the {name.lower()}"
    return name.lower() if label == label.lower() else _quote_text(name)


def _format_level(section: Section, level_db: float | None) -> str:
    return f"{format_level(level_db)}\N{NO-BREAK SPACE}{section.unit}"


def _describe_levels(section: Section) -> Iterator[str]:
    levels = section.survey.levels
    if levels.laeq_db is None:
        yield "No level was measured, or all of the measured time was excluded."
        return
    yield f"The average level was {_format_level(section, levels.laeq_db)} over {format_duration(levels.measured_s)}."
    if levels.laf90_db is not None:
        yield f"For 90% of that time the level was above {_format_level(section, levels.laf90_db)}."
    for event in section.survey.loudest_events[:1]:
        time = format_time(section.to_local_time(event.start_us))
        source = "" if event.label in (BACKGROUND, UNIDENTIFIED) else f" ({_format_inline_name(event.label)})"
        yield f"The loudest event{source} reached {_format_level(section, event.lafmax_db)} on {time}."


def _describe_periods(section: Section) -> Iterator[str]:
    periods = section.measured_periods
    if len(periods) < 2:
        return
    phrases = {"day": "by day", "evening": "in the evening", "night": "at night"}
    parts = [f"{_format_level(section, each.levels.laeq_db)} {phrases[each.period]}" for each in periods]
    yield f"The average was {join_words(parts)}."
    if section.survey.lden_db is not None:
        yield f"The day-evening-night level was {_format_level(section, section.survey.lden_db)}."
    partial = [each for each in periods if each.coverage < _MIN_PERIOD_COVERAGE]
    if partial:
        parts = [f"{format_percent(each.coverage)} of the {each.period}" for each in partial]
        yield f"These rest on a sample: {join_words(parts)}."


def _describe_occurrences(share: SourceShare) -> str:
    times = "once" if share.count == 1 else format_count(share.count or 0, "time")
    text = f"It was detected {times}, for {format_duration(share.duration_s)} in all"
    if share.impulse_count and share.label in _IMPULSE_NOUNS:
        text += f", with about {format_count(share.impulse_count, _IMPULSE_NOUNS[share.label])}"
    return f"{text}."


def _describe_sources(section: Section) -> Iterator[str]:
    if not section.survey.shares:
        return
    if not section.has_detections:
        yield "The log has no detections in the time measured, so the level is not divided among sources."
        return
    detected = [share for share in section.survey.shares if share.count is not None]
    measured = [share for share in detected if share.estimate is not Estimate.UPPER_BOUND]
    for share in measured[:1]:
        yield (
            f"The largest source that could be measured was {_format_inline_name(share.label)}, with "
            f"{format_percent(share.share)} of the sound energy: an average of {_format_level(section, share.laeq_db)}"
            + (", background included." if share.estimate is Estimate.UNCORRECTED else " on its own.")
        )
        yield _describe_occurrences(share)
    others = [
        f"{_format_inline_name(share.label)} ({format_percent(share.share)})"
        for share in section.survey.shares
        if share not in measured[:1] and share.estimate is not Estimate.UPPER_BOUND and share.share >= _MIN_NAMED_SHARE
    ]
    if others:
        subject = "Other large parts were" if measured else "The sound energy came from"
        subject = "The other large part was" if measured and len(others) == 1 else subject
        yield f"{subject} {join_words(others[:_MAX_NAMED_SOURCES])}."
    bounded = [share for share in detected if share.estimate is Estimate.UPPER_BOUND]
    bounded.sort(key=lambda share: -(share.max_laeq_db or 0))
    parts = [
        f"{_format_inline_name(share.label)} at {_format_level(section, share.max_laeq_db)} or less"
        for share in bounded[:_MAX_NAMED_SOURCES]
    ]
    if len(bounded) > _MAX_NAMED_SOURCES:
        parts.append(format_count(len(bounded) - _MAX_NAMED_SOURCES, "other"))
    if parts:
        yield f"Heard, but too close to the other sound to measure: {join_words(parts)}."


def _format_limits(limits_db: dict[str, float]) -> str:
    if len(set(limits_db.values())) == 1:
        return f"The limit of {next(iter(limits_db.values())):g}\N{NO-BREAK SPACE}dB(A) was"
    return "The limits were"


def _describe_exceedances(section: Section) -> Iterator[str]:
    if not section.options.limits_db:
        return
    if not section.is_calibrated:
        yield "No limit was assessed, because the microphone was not calibrated."
        return
    limits_db = section.assessed_limits_db
    totals = section.sum_exceedances()
    if totals:
        duration_s_by_label: Counter[str] = Counter()
        for total in totals:
            duration_s_by_label[total.label] += round(total.duration_s)
        excess_db = max(total.max_laeq_db - total.limit_db for total in totals)
        duration = format_duration(sum(total.duration_s for total in totals))
        excess = f"{excess_db:.1f}\N{NO-BREAK SPACE}dB"
        count = len(section.survey.exceedances)
        if count == 1:
            yield f"{_format_limits(limits_db)} exceeded by {excess} for {duration}."
        else:
            yield f"{_format_limits(limits_db)} exceeded {count:,} times, for {duration} in all."
            yield f"The largest exceedance was {excess}."
        parts = [
            f"{_format_inline_name(label)} for {format_duration(duration_s)}"
            for label, duration_s in duration_s_by_label.most_common(_MAX_NAMED_SOURCES)
        ]
        only_source = _format_inline_name(totals[0].label)
        if section.has_detections:
            yield f"The main source in that time was {join_words(parts) if len(parts) > 1 else only_source}."
    elif limits_db:
        yield f"{_format_limits(limits_db)} not exceeded in the time measured."
    unassessed = [
        period for period in section.calendar.periods if period in section.options.limits_db.keys() - limits_db.keys()
    ]
    if unassessed:
        yield f"Nothing was measured in the {' or '.join(unassessed)}, so no limit was assessed there."


def _describe_exclusions(section: Section) -> Iterator[str]:
    parts = [
        f"{format_duration(each.duration_s)} "
        + (f"marked as {_quote_text(each.reason)}" if each.is_marked else f"of {_format_inline_name(each.reason)}")
        for each in section.survey.excluded
        if each.duration_s
    ]
    if len(parts) > _MAX_NAMED_SOURCES:
        total_s = sum(each.duration_s for each in section.survey.excluded)
        yield f"The levels leave out {format_duration(total_s)}, for {len(parts)} reasons that are listed below."
    elif parts:
        yield f"The levels leave out {join_words(parts)}."


def describe_schedule(schedule: Schedule) -> str:
    recording = format_duration(schedule.recording_s)
    if schedule.cycle_s is None:
        return f"at set times, typically for {recording}"
    suffix = ", in set hours" if schedule.has_daily_pauses else ""
    cycle = {60: "minute", 3600: "hour", 86_400: "day"}.get(round(schedule.cycle_s), format_duration(schedule.cycle_s))
    return f"{recording} in every {cycle}{suffix}"


def _describe_coverage(section: Section, report_span_us: tuple[int, int]) -> Iterator[str]:
    gaps = section.gaps
    if gaps.schedule:
        yield f"The recorder ran on a schedule: {describe_schedule(gaps.schedule)}."
    if gaps.untriggered_s:
        yield "The recorder saved audio only when triggered, so the levels describe the triggered time alone."
    if gaps.interrupted_s:
        subject = "Apart from its scheduled pauses, recording" if gaps.schedule else "Recording"
        fraction = format_percent(gaps.interrupted_s / section.axis.duration_s)
        yield f"{subject} was interrupted for {format_duration(gaps.interrupted_s)} ({fraction} of the survey)."
    else:
        yield "There was no other pause." if gaps.schedule else "Recording was not interrupted."
    late_start_s = (section.axis.start_us - report_span_us[0]) / 1e6
    early_end_s = (report_span_us[1] - section.axis.end_us) / 1e6
    if late_start_s >= _MIN_SPAN_DIFFERENCE_S:
        yield f"It began {format_duration(late_start_s)} after the start of this report."
    if early_end_s >= _MIN_SPAN_DIFFERENCE_S:
        yield f"It stopped {format_duration(early_end_s)} before the end of this report."


def write_summary(section: Section, report_span_us: tuple[int, int]) -> dict[str, str]:
    """Returns paragraphs by topic."""
    sentences_by_topic = {
        "Level": [*_describe_levels(section), *_describe_periods(section)],
        "Sources": list(_describe_sources(section)),
        "Limit": list(_describe_exceedances(section)),
        "Coverage": [*_describe_coverage(section, report_span_us), *_describe_exclusions(section)],
    }
    return {topic: " ".join(sentences) for topic, sentences in sentences_by_topic.items() if sentences}


def list_warnings(section: Section) -> Iterator[tuple[str, str]]:
    """Yields the heading and text of each condition that limits the use of the levels."""
    survey = section.survey
    if not section.is_calibrated:
        yield (
            "Not calibrated.",
            "Levels are in dBFS, relative to the recorder's full scale. They are not sound pressure levels, "
            "and cannot be compared with a limit in dB(A) or with another microphone.",
        )
    if survey.calibrated_from_us:
        time = format_time(section.to_local_time(survey.calibrated_from_us))
        yield "Calibrated for part of the time.", f"The levels leave out the time before {time}."
    if survey.levels.clipped_s:
        duration = format_duration(survey.levels.clipped_s)
        yield "Overload.", f"The signal clipped in {duration}, so the loudest moments read too low."
    if UNSYNCED in section.time_sources:
        yield "Unverified times.", "The clock was not synchronised for some or all of the survey."
    if FILE_TIME in section.time_sources:
        yield "Unverified times.", "Some or all recordings were dated by their files' modification times."
