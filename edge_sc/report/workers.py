"""Renders the sections of a large report in worker processes."""

import multiprocessing
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from functools import cache
from pathlib import Path

from edge_sc.errors import UserError
from edge_sc.offline.executor import exit_with_parent
from edge_sc.report.rendering import RenderedSection, ReportContext, render_section
from edge_sc.scenelog.log_set import LogSet
from edge_sc.scenelog.reader import LogQuery

MAX_WORKER_COUNT = 4  # each takes about 170 MB

_open_cached_logs = cache(LogSet)


def _initialize_worker() -> None:
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _render_in_worker(paths: tuple[Path, ...], query: LogQuery, context: ReportContext, index: int) -> RenderedSection:
    return render_section(_open_cached_logs(paths, query), context, index)


def render_sections_in_workers(paths: Sequence[Path], query: LogQuery, context: ReportContext) -> list[RenderedSection]:
    hashable_query = replace(query, labels=tuple(query.labels), sources=tuple(query.sources))
    worker_count = min(MAX_WORKER_COUNT, os.cpu_count() or 1, len(context.sources))
    pool = ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), _initialize_worker)
    try:
        futures = [
            pool.submit(_render_in_worker, tuple(paths), hashable_query, context, index)
            for index in range(len(context.sources))
        ]
        return [future.result() for future in futures]
    except BrokenProcessPool as error:
        raise UserError(
            "a worker process was killed, probably because memory ran out; select less with --source or --since"
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)
