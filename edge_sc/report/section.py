"""Collects what a report shows of one source, in one pass over its log."""

import heapq
from dataclasses import dataclass
from datetime import date, datetime

from edge_sc.report.activity import LabelActivity
from edge_sc.report.calendar import Calendar
from edge_sc.report.gaps import GapAccumulator, GapSummary
from edge_sc.report.time_axis import TimeAxis
from edge_sc.scenelog.calibrations import CALIBRATED, Calibration, CalibrationTimeline
from edge_sc.scenelog.database import from_us
from edge_sc.scenelog.log_set import SourceLog
from edge_sc.scenelog.time_series import SourceTimeSeries
from edge_sc.settings import SiteSettings
from edge_sc.survey.analysis import analyse_source
from edge_sc.survey.options import SurveyOptions
from edge_sc.survey.results import Exceedance, PeriodLevels, Survey

_APPLIED = "applied"
_MIN_DAILY_CHART_S = 2 * 86_400 - 3600  # two days, of which one may have 23 hours


@dataclass(frozen=True)
class CalibrationEntry:
    calibration: Calibration
    status: str


@dataclass(frozen=True)
class ExceedanceTotal:
    period: str
    label: str
    count: int
    duration_s: float
    max_laeq_db: float
    limit_db: float


@dataclass(frozen=True)
class Section:
    survey: Survey
    options: SurveyOptions
    axis: TimeAxis
    calendar: Calendar
    axis_activity: LabelActivity
    hourly_activity: LabelActivity
    gaps: GapSummary
    models: list[str]
    time_sources: list[str]
    calibrations: list[CalibrationEntry]

    @property
    def is_calibrated(self) -> bool:
        if not self.survey.levels.measured_s:
            return any(entry.status == _APPLIED for entry in self.calibrations)
        return self.survey.unit == CALIBRATED

    @property
    def unit(self) -> str:
        """Of an A-weighted level."""
        return "dB(A)" if self.is_calibrated else "dBFS"

    @property
    def listened_s(self) -> float:
        return float(self.axis_activity.compute_listened_s().sum())

    @property
    def has_detections(self) -> bool:
        return any(share.count is not None for share in self.survey.shares)

    @property
    def spans_several_days(self) -> bool:
        return self.axis.duration_s >= _MIN_DAILY_CHART_S

    @property
    def measured_periods(self) -> list[PeriodLevels]:
        return [period for period in self.survey.periods if period.levels.measured_s]

    @property
    def assessed_limits_db(self) -> dict[str, float]:
        """The limits that were compared with calibrated levels, by period."""
        periods = {each.period for each in self.measured_periods if self.is_calibrated}
        return {period: limit_db for period, limit_db in self.options.limits_db.items() if period in periods}

    def to_local_time(self, time_us: int) -> datetime:
        return from_us(time_us).astimezone(self.axis.zone)

    def format_table_time(self, time_us: int, has_seconds: bool = False) -> str:
        """With only as much of the date as the span needs."""
        time = self.to_local_time(time_us)
        days = self.calendar.days
        clock_text = f"{time:%H:%M:%S}" if has_seconds else f"{time:%H:%M}"
        if days == [time.date()]:
            return clock_text
        year_text = f" {time.year}" if len(days) > 365 else ""
        return f"{time.day} {time:%b}{year_text}".replace(" ", "\N{NO-BREAK SPACE}") + f" {clock_text}"

    def group_periods_by_date(self) -> dict[date, dict[str, PeriodLevels]]:
        """The measured days, evenings and nights."""
        groups: dict[date, dict[str, PeriodLevels]] = {}
        for occurrence in self.survey.daily_periods:
            if occurrence.date and occurrence.levels.measured_s:
                groups.setdefault(occurrence.date, {})[occurrence.period] = occurrence
        return groups

    def list_largest_exceedances(self, count: int) -> list[Exceedance]:
        """In chronological order."""
        largest = heapq.nlargest(count, self.survey.exceedances, key=lambda each: each.laeq_db - each.limit_db)
        return sorted(largest, key=lambda each: each.start_us)

    def sum_exceedances(self) -> list[ExceedanceTotal]:
        """By period and source, longest first."""
        groups: dict[tuple[str, str], list[Exceedance]] = {}
        for exceedance in self.survey.exceedances:
            groups.setdefault((exceedance.period, exceedance.label), []).append(exceedance)
        totals = [
            ExceedanceTotal(
                period,
                label,
                count=len(group),
                duration_s=sum(each.end_us - each.start_us for each in group) / 1e6,
                max_laeq_db=max(each.laeq_db for each in group),
                limit_db=group[0].limit_db,
            )
            for (period, label), group in groups.items()
        ]
        return sorted(totals, key=lambda total: -total.duration_s)


def _list_calibrations(timeline: CalibrationTimeline, axis: TimeAxis) -> list[CalibrationEntry]:
    """Lists the calibrations that apply in the span, the next one, and those of the span that were replaced."""
    earlier = [each for each in timeline.effective if each.from_us <= axis.start_us]
    applied = earlier[-1:] + [each for each in timeline.effective if axis.start_us < each.from_us < axis.end_us]
    later = [each for each in timeline.effective if each.from_us >= axis.end_us]
    first_us = applied[0].from_us if applied else axis.start_us
    entries = []
    for calibration in timeline.measurements:
        if calibration in applied:
            entries.append(CalibrationEntry(calibration, _APPLIED))
        elif calibration in later[:1]:
            entries.append(CalibrationEntry(calibration, "after the survey"))
        elif first_us <= calibration.from_us < axis.end_us:
            entries.append(CalibrationEntry(calibration, "replaced"))
    return entries


def build_section(source_log: SourceLog, site: SiteSettings, options: SurveyOptions) -> Section:
    axis = TimeAxis(source_log.span_us, site.zone)
    calendar = Calendar((axis.start_us, axis.end_us), site)
    axis_activity = LabelActivity(axis.edges_us)
    hourly_activity = LabelActivity(calendar.edges_us)
    gaps = GapAccumulator(axis)

    def handle_window(series: SourceTimeSeries, start_us: int, end_us: int) -> None:
        for accumulator in (axis_activity, hourly_activity, gaps):
            accumulator.add_window(series, start_us, end_us)

    survey = analyse_source(source_log, site, options, axis.edges_us, handle_window)
    return Section(
        survey=survey,
        options=options,
        axis=axis,
        calendar=calendar,
        axis_activity=axis_activity,
        hourly_activity=hourly_activity,
        gaps=gaps.summarise_gaps(),
        models=source_log.models,
        time_sources=source_log.time_sources,
        calibrations=_list_calibrations(source_log.calibration, axis),
    )
