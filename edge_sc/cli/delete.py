"""`delete`."""

import logging
from dataclasses import asdict
from datetime import datetime
from typing import Annotated

from typer import Option

from edge_sc.cli.options import ConfigOption, FormatOption, LogOption, TimezoneOption
from edge_sc.errors import UserError
from edge_sc.formats.rows import Format, RowPrinter
from edge_sc.formats.times import parse_time

_TABLE_WIDTHS = {"start": 21, "end": 21, "duration_s": 0, "segment_count": 0, "box": 16, "source": 0}

logger = logging.getLogger(__name__)


def delete(
    db: LogOption = None,
    box: Annotated[list[str] | None, Option(help="Only this box. Repeatable.")] = None,
    source: Annotated[list[str] | None, Option(help="Only this source. Repeatable.")] = None,
    since: Annotated[str | None, Option(help="From this time, such as '2027-01-31 18:30', yesterday or 2h.")] = None,
    until: Annotated[str | None, Option(help="Up to this time.")] = None,
    yes: Annotated[bool, Option("--yes", help="Delete the rows. Without this flag they are only listed.")] = False,
    output_format: FormatOption = Format.table,
    timezone: TimezoneOption = None,
    config: ConfigOption = None,
) -> None:
    """Delete rows from the scene log, by source and time."""
    from edge_sc.scenelog.deletion import DeletionQuery, delete_rows, preview_deletion
    from edge_sc.settings import SettingsOverrides, load_settings

    if not (box or source) and since is None and until is None:
        raise UserError("select the rows to delete with --box, --source, --since or --until")
    settings = load_settings(config, SettingsOverrides(db=db, timezone=timezone))
    zone = settings.site.zone
    now = datetime.now(zone)
    query = DeletionQuery(
        boxes=box or (),
        sources=source or (),
        since=None if since is None else parse_time(since, now, zone),
        until=None if until is None else parse_time(until, now, zone),
    )
    if query.since and query.until and query.bounds_us["start_us"] >= query.bounds_us["end_us"]:
        raise UserError(f"--since ({since}) must be before --until ({until})")

    summaries = delete_rows(settings.db, query) if yes else preview_deletion(settings.db, query)
    printer = RowPrinter(output_format, _TABLE_WIDTHS, zone=zone)
    for summary in summaries:
        printer.print_row(asdict(summary))
    if not summaries:
        logger.info("No rows of %s match; nothing was deleted", settings.db)
    elif yes:
        logger.info("Deleted these rows from %s", settings.db)
    else:
        logger.info("Nothing was deleted; add --yes to delete these rows from %s", settings.db)
    clip_count = sum(summary.clip_count for summary in summaries)
    if clip_count:
        logger.warning("%d of these detections have an audio clip, which `delete` does not remove", clip_count)
