"""The daemon's HTTP server."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from edge_sc.daemon.event_bus import EventBus
from edge_sc.daemon.outputs.view_publisher import ViewPublisher
from edge_sc.daemon.status import Status
from edge_sc.settings import Settings
from edge_sc.web.daemon_routes import create_daemon_routes
from edge_sc.web.dashboard import create_context, create_dashboard_routes
from edge_sc.web.server import run_server

logger = logging.getLogger(__name__)


@contextmanager
def serve_http(
    settings: Settings,
    status: Status,
    event_bus: EventBus,
    view_publishers: Mapping[str, ViewPublisher],
    log_path: Path,
) -> Iterator[str]:
    """Yields the base URL. `log_path` is the log being written, which is a temporary one for input that is not live."""
    log_paths = [log_path]
    if settings.db != log_path and settings.db.exists():
        log_paths.append(settings.db)
    routes = [
        *create_daemon_routes(status, event_bus, view_publishers, settings.site.zone),
        *create_dashboard_routes(create_context(settings, log_paths, is_live=True)),
    ]
    with run_server(settings.http, routes) as url:
        logger.info("Dashboard: %s/", url)
        yield url
