"""`edge-sc serve`."""

import logging
import threading
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edge_sc.cli.options import ConfigOption, TimezoneOption

_DEFAULT_PORT = "8080"

logger = logging.getLogger(__name__)


def serve(
    db: Annotated[
        list[Path] | None, Option(help="Scene logs: one or more.", show_default="the one in your data directory")
    ] = None,
    additional_logs: Annotated[list[Path] | None, Argument(hidden=True, metavar="[DB]...")] = None,
    listen: Annotated[
        str, Option(metavar="[HOST:]PORT", help="A port alone is for this machine only; 0 chooses a free one.")
    ] = _DEFAULT_PORT,
    timezone: TimezoneOption = None,
    config: ConfigOption = None,
) -> None:
    """Show the dashboard for stored scene logs, without a microphone."""
    from edge_sc.settings import SettingsOverrides, load_settings
    from edge_sc.web.dashboard import serve_dashboard

    settings = load_settings(config, SettingsOverrides(listen=listen.strip() or _DEFAULT_PORT, timezone=timezone))
    log_paths = [*(db or ()), *(additional_logs or ())] or [settings.db]
    with serve_dashboard(settings, log_paths) as url:
        logger.info("Dashboard: %s/ (Ctrl+C stops it)", url)
        threading.Event().wait()
