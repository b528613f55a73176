"""`edge-sc report`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edge_sc.cli.log_options import (
    ExcludeOption,
    LimitIntervalOption,
    LimitOption,
    SinceOption,
    SourcesOption,
    UntilOption,
)
from edge_sc.cli.options import ConfigOption, TimezoneOption
from edge_sc.errors import UserError

logger = logging.getLogger(__name__)
_RECORD_PANEL = "Record of the survey"


def report(
    output_path: Annotated[Path, Option("--out", dir_okay=False, help="The HTML file to write.")],
    db: Annotated[
        list[Path] | None, Option(help="Scene logs: one or more.", show_default="the one in your data directory")
    ] = None,
    additional_logs: Annotated[list[Path] | None, Argument(hidden=True, metavar="[DB]...")] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    source: SourcesOption = None,
    exclude: ExcludeOption = None,
    limit: LimitOption = None,
    limit_interval: LimitIntervalOption = None,
    csv_directory: Annotated[
        Path | None, Option("--csv", file_okay=False, help="Also write each table to a CSV file in this directory.")
    ] = None,
    timezone: TimezoneOption = None,
    day_starts: Annotated[int | None, Option(help="The hour.", show_default="7")] = None,
    evening_starts: Annotated[int | None, Option(help="The hour.", show_default="19")] = None,
    night_starts: Annotated[int | None, Option(help="The hour.", show_default="23")] = None,
    site_name: Annotated[str | None, Option(help="The report's title.", rich_help_panel=_RECORD_PANEL)] = None,
    site_description: Annotated[
        str | None, Option(help="The address, microphone position and weather.", rich_help_panel=_RECORD_PANEL)
    ] = None,
    equipment: Annotated[
        str | None, Option(help="The microphone, recorder and calibrator.", rich_help_panel=_RECORD_PANEL)
    ] = None,
    client: Annotated[str | None, Option(help="Whom the report is for.", rich_help_panel=_RECORD_PANEL)] = None,
    surveyor: Annotated[str | None, Option(help="Who made the survey.", rich_help_panel=_RECORD_PANEL)] = None,
    config: ConfigOption = None,
) -> None:
    """Write a noise survey of scene logs as one HTML page."""
    from edge_sc.formats.atomic_write import write_bytes_atomically, write_text_atomically
    from edge_sc.report.page import render_report
    from edge_sc.scenelog.reader import parse_log_query
    from edge_sc.settings import SettingsOverrides, load_settings
    from edge_sc.survey.options import parse_survey_options

    if output_path.suffix.lower() not in (".html", ".htm"):  # `--out *.db` would overwrite a log
        raise UserError(f"--out must end in .html, not {output_path.name!r}")
    overrides = SettingsOverrides(
        timezone=timezone, day_starts=day_starts, evening_starts=evening_starts, night_starts=night_starts
    )
    settings = load_settings(config, overrides)
    log_paths = [*(db or ()), *(additional_logs or ())] or [settings.db]
    query = parse_log_query(settings.site.zone, since, until, source)
    record = {
        "name": site_name,
        "description": site_description,
        "equipment": equipment,
        "client": client,
        "surveyor": surveyor,
    }
    site = settings.site.model_copy(update={key: text for key, text in record.items() if text is not None})
    rendered = render_report(log_paths, query, site, parse_survey_options(exclude, limit, limit_interval))
    if csv_directory:
        csv_directory.mkdir(parents=True, exist_ok=True)
        for file in rendered.csv_files:  # also the empty ones, which replace those of an earlier report
            write_bytes_atomically(csv_directory / file.name, file.data)
    write_text_atomically(output_path, rendered.html)
    logger.info("Wrote %s", output_path)
