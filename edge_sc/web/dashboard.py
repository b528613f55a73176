"""The dashboard on stored logs: all routes that need no daemon, and the server of `edge-sc serve`."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from starlette.routing import Route

from edge_sc.errors import UserError
from edge_sc.scenelog.overview import read_overview
from edge_sc.scenelog.rollups import read_file_version
from edge_sc.scenelog.run_copies import open_logs
from edge_sc.settings import Settings
from edge_sc.web.audio_routes import create_audio_routes
from edge_sc.web.context import LogContext
from edge_sc.web.example_routes import create_example_routes
from edge_sc.web.log_routes import create_log_routes
from edge_sc.web.page_routes import create_page_routes
from edge_sc.web.review_routes import create_review_routes
from edge_sc.web.server import run_server
from edge_sc.web.site_routes import create_site_routes
from edge_sc.web.timeline_routes import create_timeline_routes


def create_context(settings: Settings, log_paths: Sequence[Path], is_live: bool = False) -> LogContext:
    unique_paths = list({path.resolve(): path for path in log_paths}.values())
    return LogContext(unique_paths, settings.site.zone, settings.clips.folder, settings.site.name, is_live)


def create_dashboard_routes(context: LogContext) -> list[Route]:
    return [
        *create_log_routes(context),
        *create_site_routes(context),
        *create_timeline_routes(context),
        *create_audio_routes(context),
        *create_review_routes(context),
        *create_example_routes(context),
        *create_page_routes(),
    ]


def _preload_rollups(context: LogContext, stop_event: threading.Event) -> None:
    """Computes the rollups that the logs lack, as one in format 1 does, before a view needs them."""
    versions = [read_file_version(path) for path in context.log_paths]
    with suppress(UserError), open_logs(context.log_paths) as logs:  # a request reports the same error
        overview = read_overview(logs)
        if overview.start_us is None or overview.end_us is None:
            return
        for log, version in zip(logs, versions, strict=True):
            for _ in context.rollup_reader.iter_series(log, version, overview.start_us, overview.end_us):
                if stop_event.is_set():
                    return


@contextmanager
def serve_dashboard(settings: Settings, log_paths: Sequence[Path]) -> Iterator[str]:
    """Yields the base URL. Raises `UserError` if a log cannot be read."""
    context = create_context(settings, log_paths)
    with open_logs(context.log_paths) as logs:
        read_overview(logs)
    stop_event = threading.Event()
    thread = threading.Thread(target=_preload_rollups, args=(context, stop_event), name="rollups", daemon=True)
    with run_server(settings.http, create_dashboard_routes(context)) as url:
        thread.start()
        try:
            yield url
        finally:
            stop_event.set()
            thread.join()
