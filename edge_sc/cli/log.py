"""`edge-sc log`."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from datetime import tzinfo
from typing import TYPE_CHECKING, Annotated

from typer import Option

from edge_sc.cli.log_options import ExcludeOption, LimitOption, SinceOption, SourcesOption, UntilOption
from edge_sc.cli.options import ConfigOption, LogOption, SegmentFormatOption, TimezoneOption
from edge_sc.errors import UserError
from edge_sc.formats.rows import ANNOTATION_FORMATS, LOG_TABLE_WIDTHS, Format, RowPrinter, escape_control_characters
from edge_sc.formats.times import parse_interval

if TYPE_CHECKING:
    from edge_sc.scenelog.log_set import LogSet
    from edge_sc.scenelog.reader import LogQuery
    from edge_sc.settings import Settings, SiteSettings
    from edge_sc.survey.intervals import IntervalOptions
    from edge_sc.survey.options import SurveyOptions
    from edge_sc.survey.results import ExcludedTime


def _create_widths(*names: str) -> dict[str, int]:
    return dict.fromkeys(names, 7)


_NAME_WIDTHS = {"box": 16, "source": 0}
_LEVEL_WIDTHS = _create_widths("laeq_db", "lafmax_db", "l10_db", "l90_db", "laf10_db", "laf50_db", "laf90_db")
_UNIT_WIDTHS = _create_widths("level_unit", "clipped")
_INTERVAL_TABLE_WIDTHS = {"start": 21, "listened_s": 0, **_LEVEL_WIDTHS, **_UNIT_WIDTHS, "label": 14, **_NAME_WIDTHS}
_LABEL_INTERVAL_TABLE_WIDTHS = {
    "start": 21,
    **_create_widths("listened_s", "count", "impulse_count", "duration_s", "label_laeq_db", "laeq_db", "lafmax_db"),
    **_UNIT_WIDTHS,
    **_NAME_WIDTHS,
}
_DETECTION_TABLE_WIDTHS = {
    "start": 21,
    "duration_s": 0,
    "label": 14,
    **_create_widths("confidence", "laeq_db", "lafmax_db", "level_unit"),
    "source": 0,
}
_SHARE_TABLE_WIDTHS = {
    "label": 14,
    **_create_widths("count", "impulse_count", "duration_s", "laeq_db", "max_laeq_db", "lafmax_db", "sel_db", "share"),
    "level_unit": 0,
    "estimate": 11,
    **_NAME_WIDTHS,
}
_PERIOD_TABLE_WIDTHS = {
    "date": 10,
    **_create_widths("period", "coverage", "laeq_db", "lafmax_db", "laf10_db", "laf90_db", "level_unit"),
    **_NAME_WIDTHS,
}
_EXCEEDANCE_TABLE_WIDTHS = {
    "start": 21,
    "end": 21,
    **_create_widths("period", "laeq_db", "limit_db"),
    "label": 14,
    "label_laeq_db": 0,
    **_NAME_WIDTHS,
}
_EVENT_TABLE_WIDTHS = {"time": 21, "kind": 14, "value": 14, "box": 16, "source": 12, "detail": 0}

logger = logging.getLogger(__name__)


def _print_rows(
    printer: RowPrinter, rows: Iterable[Mapping[str, object]], empty_message: str = "Nothing in the log matches."
) -> None:
    is_empty = True
    for row in rows:
        printer.print_row(row)
        is_empty = False
    if is_empty:
        logger.info(empty_message)


def _log_excluded_times(box: str, source: str, excluded: Sequence["ExcludedTime"]) -> None:
    if excluded:
        parts = ", ".join(f"{each.reason} ({each.duration_s:.0f} s)" for each in excluded)
        logger.info("%s", escape_control_characters(f"Left out of {source} on {box}: {parts}"))


def _check_combination(views: Mapping[str, object], modifiers: Mapping[str, object]) -> None:
    """Both arguments map an option's name to its value."""
    allowed_modifiers = {
        "--detections": ("--label", "an annotation format"),
        "--interval": ("--label", "--exclude", "--spectra"),
        "--sources": ("--label", "--exclude"),
        "--periods": ("--exclude",),
        "--limit": ("--label", "--exclude"),
        "--events": (),
    }
    selected = [name for name, value in views.items() if value]
    if len(selected) > 1:
        raise UserError(f"{selected[0]} and {selected[1]} cannot be combined")
    for name in (name for name, value in modifiers.items() if value):
        if selected and name not in allowed_modifiers[selected[0]]:
            raise UserError(f"{selected[0]} cannot be combined with {name}")
        if not selected and name not in allowed_modifiers["--detections"]:
            raise UserError(f"{name} needs {' or '.join(view for view in views if name in allowed_modifiers[view])}")


def _print_records(settings: "Settings", query: "LogQuery", output_format: Format, detections: bool) -> None:
    """Prints segments or detections."""
    from dataclasses import replace

    from edge_sc.scenelog.detections import read_detections
    from edge_sc.scenelog.export import write_log_annotations
    from edge_sc.scenelog.reader import read_log

    if output_format not in ANNOTATION_FORMATS:
        widths = _DETECTION_TABLE_WIDTHS if detections else LOG_TABLE_WIDTHS
        rows = read_detections(settings.db, query) if detections else read_log(settings.db, query)
        _print_rows(RowPrinter(output_format, widths, zone=settings.site.zone), map(vars, rows))
        return
    if detections:
        # Time 0 is that of the segments, so that both tracks line up with each other and with the recording.
        first_segment = next(read_log(settings.db, replace(query, labels=())), None)
        origin = write_log_annotations(
            lambda: (replace(row, label=row.effective_label) for row in read_detections(settings.db, query)),
            output_format,
            query.since or (first_segment.start if first_segment else None),
        )
    else:
        origin = write_log_annotations(lambda: read_log(settings.db, query), output_format, query.since)
    if origin:
        logger.info("Time 0 is %s", origin.isoformat(timespec="milliseconds"))


def _print_intervals(
    logs: "LogSet", interval: str, zone: tzinfo, options: "IntervalOptions", output_format: Format
) -> None:
    from edge_sc.survey.intervals import IntervalTable

    table = IntervalTable(logs, parse_interval(interval), zone, options)
    widths = _LABEL_INTERVAL_TABLE_WIDTHS if options.labels else _INTERVAL_TABLE_WIDTHS
    _print_rows(RowPrinter(output_format, widths, zone=zone), table)
    for key, excluded in table.excluded.items():
        _log_excluded_times(*key, excluded)


def _print_surveys(
    logs: "LogSet",
    site: "SiteSettings",
    options: "SurveyOptions",
    view: str,
    labels: Sequence[str],
    output_format: Format,
) -> None:
    from edge_sc.scenelog.calibrations import RELATIVE
    from edge_sc.scenelog.database import from_us
    from edge_sc.survey.analysis import analyse_source
    from edge_sc.survey.rows import format_exceedance_rows, format_period_rows, format_share_rows

    format_rows, widths = {
        "--sources": (format_share_rows, _SHARE_TABLE_WIDTHS),
        "--periods": (format_period_rows, _PERIOD_TABLE_WIDTHS),
        "--limit": (format_exceedance_rows, _EXCEEDANCE_TABLE_WIDTHS),
    }[view]
    surveys = [analyse_source(logs.get_source(*key), site, options) for key in logs.sources]
    uncalibrated = [f"{survey.source} on {survey.box}" for survey in surveys if survey.unit == RELATIVE]
    if options.limits_db and uncalibrated:
        message = f"a limit is in dB SPL, but {', '.join(uncalibrated)} has no calibrated levels in that time"
        if len(uncalibrated) == len(surveys):
            raise UserError(f"{message}; see `edge-sc calibrate microphone --help`")
        logger.warning("%s", message)
    folded_labels = {label.casefold() for label in labels}
    rows = [row for survey in surveys for row in format_rows(survey)]
    rows = [row for row in rows if not labels or str(row["label"]).casefold() in folded_labels]
    printer = RowPrinter(output_format, widths, zone=site.zone)
    if view == "--limit" and surveys:
        _print_rows(printer, rows, "No exceedance matches." if labels else "No interval exceeds its limit.")
    else:
        _print_rows(printer, rows)
    for survey in surveys:
        _log_excluded_times(survey.box, survey.source, survey.excluded)
        if survey.calibrated_from_us is not None:
            start = from_us(survey.calibrated_from_us).astimezone(site.zone).isoformat(" ", "seconds")
            logger.info("Left out of %s on %s: the time before its calibration, %s", survey.source, survey.box, start)


def log(
    db: LogOption = None,
    output_format: SegmentFormatOption = Format.table,
    since: SinceOption = None,
    until: UntilOption = None,
    label: Annotated[list[str] | None, Option(help="Only this label or corrected label. Repeatable.")] = None,
    source: SourcesOption = None,
    detections: Annotated[bool, Option("--detections", help="Detections instead of segments.")] = False,
    interval: Annotated[str | None, Option(help="Levels and label shares for intervals such as 15m or 1d.")] = None,
    spectra: Annotated[bool, Option("--spectra", help="With --interval: third-octave levels, in JSON or CSV.")] = False,
    sources: Annotated[bool, Option("--sources", help="Each label's count, duration and part of the LAeq.")] = False,
    periods: Annotated[bool, Option("--periods", help="The levels of each day, evening and night, and Lden.")] = False,
    limit: LimitOption = None,
    exclude: ExcludeOption = None,
    events: Annotated[bool, Option("--events", help="Devices opened, drift, clock steps and calibrations.")] = False,
    timezone: TimezoneOption = None,
    config: ConfigOption = None,
) -> None:
    """Print the scene log. With --limit it lists the exceedances of the LAeq over each --interval (default 15m)."""
    from edge_sc.scenelog.reader import parse_log_query, read_events
    from edge_sc.settings import SettingsOverrides, load_settings

    views = {
        "--detections": detections,
        "--interval": interval and not limit,
        "--sources": sources,
        "--periods": periods,
        "--limit": limit,
        "--events": events,
    }
    is_annotation = output_format in ANNOTATION_FORMATS
    modifiers = {"--label": label, "--exclude": exclude, "--spectra": spectra, "an annotation format": is_annotation}
    _check_combination(views, modifiers)
    if spectra and output_format is Format.table:
        raise UserError("--spectra needs --format csv or --format jsonl")
    settings = load_settings(config, SettingsOverrides(db=db, timezone=timezone))
    zone = settings.site.zone
    query = parse_log_query(zone, since, until, source, label)
    view = next((name for name, value in views.items() if value), None)
    if events:
        _print_rows(RowPrinter(output_format, _EVENT_TABLE_WIDTHS, zone=zone), read_events(settings.db, query))
        return
    if detections or view is None:
        _print_records(settings, query, output_format, detections)
        return

    from edge_sc.scenelog.log_set import LogSet
    from edge_sc.survey.intervals import IntervalOptions
    from edge_sc.survey.options import parse_survey_options
    from edge_sc.survey.selection import check_excluded_labels

    options = parse_survey_options(exclude, limit, interval if limit else None)
    with LogSet([settings.db], query) as logs:
        check_excluded_labels(logs, options)
        if interval and not limit:
            interval_options = IntervalOptions(query.labels, options.excluded_labels, spectra)
            _print_intervals(logs, interval, zone, interval_options, output_format)
        else:
            _print_surveys(logs, settings.site, options, view, query.labels, output_format)
