"""`edge-sc exclude`."""

import logging
from typing import Annotated

from typer import Option

from edge_sc.cli.log_options import SinceOption, SourcesOption, UntilOption
from edge_sc.cli.options import ConfigOption, FormatOption, LogOption, TimezoneOption
from edge_sc.errors import UserError
from edge_sc.formats.rows import Format, RowPrinter

_TABLE_WIDTHS = {"id": 8, "start": 21, "end": 21, "reason": 20, "box": 16, "source": 0}

logger = logging.getLogger(__name__)


def exclude(
    since: SinceOption = None,
    until: UntilOption = None,
    reason: Annotated[str | None, Option(help="Why, as the report will state it.", show_default="marked")] = None,
    source: SourcesOption = None,
    box: Annotated[list[str] | None, Option(help="Only this box. Repeatable.")] = None,
    remove: Annotated[list[str] | None, Option(metavar="ID", help="Remove this mark. Repeatable.")] = None,
    db: LogOption = None,
    output_format: FormatOption = Format.table,
    timezone: TimezoneOption = None,
    config: ConfigOption = None,
) -> None:
    """Mark a period to be left out of levels and reports. Without --since and --until, list the marks."""
    from edge_sc.scenelog.database import from_us
    from edge_sc.scenelog.exclusions import SHORT_ID_LENGTH, list_exclusions, mark_period, remove_exclusions
    from edge_sc.scenelog.reader import parse_log_query
    from edge_sc.settings import SettingsOverrides, load_settings

    is_adding = since is not None or until is not None or reason is not None
    if remove and (is_adding or source or box):
        raise UserError("--remove takes an id, and cannot be combined with a period, a reason or a source")
    if is_adding and (since is None or until is None):
        raise UserError("marking a period needs both --since and --until")
    settings = load_settings(config, SettingsOverrides(db=db, timezone=timezone))
    query = parse_log_query(settings.site.zone, since, until, source)
    if remove:
        exclusions = remove_exclusions(settings.db, remove)
        logger.info("Removed:")
    elif is_adding:
        exclusions = mark_period(settings.db, query, box or (), reason or "")
    else:
        exclusions = list_exclusions(settings.db, box or (), query.sources)
        if not exclusions:
            logger.info("No period is marked.")
    printer = RowPrinter(output_format, _TABLE_WIDTHS, zone=settings.site.zone)
    for exclusion in exclusions:
        row = {
            "id": exclusion.uid[:SHORT_ID_LENGTH],
            "box": exclusion.box,
            "source": exclusion.source,
            "start": from_us(exclusion.from_us),
            "end": from_us(exclusion.to_us),
            "reason": exclusion.reason,
        }
        printer.print_row(row)
