"""The report's templates, and the rendering of one section."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2

from edge_sc.report import daily_charts, formatting, history_chart, narrative, spectrum_chart
from edge_sc.report.csv_tables import format_csv_tables
from edge_sc.report.section import build_section
from edge_sc.scenelog.log_set import LogSet
from edge_sc.settings import SiteSettings
from edge_sc.survey.options import SurveyOptions
from edge_sc.survey.results import Estimate


@dataclass(frozen=True)
class ReportContext:
    """The variables that every template has."""

    site: SiteSettings
    options: SurveyOptions
    report_span_us: tuple[int, int]
    sources: list[tuple[str, str]]  # (box, source) of each section


@dataclass(frozen=True)
class RenderedSection:
    overview_row: str
    html: str
    csv_tables: dict[str, str]  # by file name


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "colour": formatting.get_source_colour,
        "date": formatting.format_date,
        "duration": formatting.format_duration,
        "level": formatting.format_level,
        "name": formatting.format_source_name,
        "percent": formatting.format_percent,
        "thousands": "{:,}".format,
        "time": formatting.format_time,
    }
    environment.globals |= {
        "daily_charts": daily_charts,
        "history_chart": history_chart,
        "narrative": narrative,
        "spectrum_chart": spectrum_chart,
        "format_time_span": formatting.format_time_span,
        "Estimate": Estimate,
        "MISSING": formatting.MISSING,
    }
    return environment


def render_template(name: str, context: ReportContext, **variables: object) -> str:
    return (
        _create_environment().get_template(name).render(vars(context), section_count=len(context.sources), **variables)
    )


def render_section(logs: LogSet, context: ReportContext, index: int) -> RenderedSection:
    """The result is text, so that the arrays of only one source are in memory."""
    section = build_section(logs.get_source(*context.sources[index]), context.site, context.options)
    variables = {"section": section, "survey": section.survey, "number": index + 1}
    return RenderedSection(
        overview_row=render_template("overview_row.html", context, **variables),
        html=render_template("section.html", context, **variables),
        csv_tables=format_csv_tables(section),
    )
