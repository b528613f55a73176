"""Renders scene logs as an HTML page and CSV tables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from edge_sc.errors import UserError
from edge_sc.report.calendar import get_period_hours
from edge_sc.report.csv_tables import CsvFile, merge_csv_tables
from edge_sc.report.rendering import ReportContext, render_section, render_template
from edge_sc.scenelog.database import MIN_VALID_TIME_US, from_us
from edge_sc.scenelog.log_set import LogSet
from edge_sc.scenelog.reader import LogQuery
from edge_sc.settings import SiteSettings
from edge_sc.survey.options import SurveyOptions
from edge_sc.survey.selection import check_excluded_labels

MAX_DAYS = 7500
MIN_PARALLEL_DAYS = 120  # summed over the sources; below it, starting workers takes longer than they save
_DAY_US = 86_400 * 10**6


@dataclass(frozen=True)
class Report:
    html: str
    csv_files: list[CsvFile]


def _measure_undated_duration_s(paths: Sequence[Path], query: LogQuery) -> float:
    """The time listened while the clock was unset."""
    duration_s = 0.0
    with LogSet(paths, LogQuery(until=from_us(MIN_VALID_TIME_US), sources=query.sources)) as logs:
        for box, source in logs.sources:
            source_log = logs.get_source(box, source)
            start_us, end_us = source_log.span_us
            edges_us = np.append(np.arange(start_us, end_us, _DAY_US), end_us)
            for first_index, last_index, series in source_log.iter_windows(edges_us):
                durations_s = series.compute_label_durations_s(edges_us[[first_index, last_index]])
                duration_s += float(np.sum(list(durations_s.values())))
    return duration_s


def _benefits_from_workers(logs: LogSet) -> bool:
    spans_us = np.array([logs.get_source(*key).span_us for key in logs.sources])
    return len(spans_us) > 1 and bool(np.diff(spans_us).sum() >= MIN_PARALLEL_DAYS * _DAY_US)


def render_report(paths: Sequence[Path], query: LogQuery, site: SiteSettings, options: SurveyOptions) -> Report:
    """Rows from an unset clock are counted but not drawn, unless `query.since` selects them."""
    undated_s = 0 if query.since else _measure_undated_duration_s(paths, query)
    dated_query = replace(query, since=query.since or from_us(MIN_VALID_TIME_US))
    with LogSet(paths, dated_query) as logs:
        span_us = logs.span_us
        if not span_us:
            hint = "; the clock was never set, so try --since 1970-01-01" if undated_s else ""
            raise UserError(f"the logs have no segments in that time{hint}")
        if span_us[1] - span_us[0] > MAX_DAYS * _DAY_US:
            raise UserError(f"the logs span over {MAX_DAYS} days; select a part with --since and --until")
        check_excluded_labels(logs, options)
        context = ReportContext(site, options, span_us, logs.sources)
        if _benefits_from_workers(logs):
            from edge_sc.report.workers import render_sections_in_workers

            sections = render_sections_in_workers(paths, dated_query, context)
        else:
            sections = [render_section(logs, context, index) for index in range(len(context.sources))]
    csv_files = merge_csv_tables([section.csv_tables for section in sections])
    html = render_template(
        "report.html",
        context,
        start=from_us(span_us[0]).astimezone(site.zone),
        end=from_us(span_us[1]).astimezone(site.zone),
        period_hours=get_period_hours(site),
        sections=sections,
        csv_files=csv_files,
        undated_s=undated_s,
        version=version("edge-sc"),
    )
    return Report(html, csv_files)
