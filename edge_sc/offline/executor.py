"""Runs a job for each of many files: in this process, in worker processes, or in threads that share a GPU."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import cache, partial
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue

from edge_sc.engine.backends import load_model
from edge_sc.engine.model import Model
from edge_sc.engine.options import GPU_FILE_THREAD_COUNT
from edge_sc.errors import UserError
from edge_sc.offline.jobs import Job, Result, run_job_on_file

FileOutcomes = Generator[tuple[Path, Iterable[Result | UserError]], None, None]

# Below both thresholds, starting the workers takes longer than they save.
_MIN_PARALLEL_FILE_COUNT = 200
_MIN_PARALLEL_BYTES = 50 * 2**20
_MAX_CHUNK_SIZE = 16

_worker_log_records: SimpleQueue[logging.LogRecord] = SimpleQueue()
load_cached_model = cache(load_model)


def exit_with_parent() -> None:
    """Blocks until the parent process has ended, even by SIGKILL, and then exits. Run it in a daemon thread."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _initialize_worker() -> None:
    threading.Thread(target=exit_with_parent, daemon=True).start()
    logging.getLogger().addHandler(QueueHandler(_worker_log_records))


def _run_in_worker(
    job: Job[Result], model_path: Path, precision: str, path: Path
) -> tuple[list[Result | UserError], list[logging.LogRecord]]:
    """Returns the log records too, so that the parent prints them in order and in its own format."""
    results = list(run_job_on_file(job, load_cached_model(model_path, "cpu", precision), path))
    return results, [_worker_log_records.get() for _ in range(_worker_log_records.qsize())]


@contextmanager
def _block_interrupts() -> Iterator[None]:
    """A process that starts in this block inherits the mask, so it never receives Ctrl-C. The parent handles it."""
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _choose_worker_count(paths: Sequence[Path], max_workers: int | None) -> int:
    if len(paths) < _MIN_PARALLEL_FILE_COUNT:
        byte_count = sum(path.stat().st_size for path in paths if path.is_file())
        if byte_count < _MIN_PARALLEL_BYTES:
            return 1
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(max_workers or core_count or 1, len(paths))


def _run_in_processes(job: Job[Result], model: Model, paths: Sequence[Path], worker_count: int) -> FileOutcomes[Result]:
    run_file = partial(_run_in_worker, job, model.directory.path.absolute(), model.precision)
    chunk_size = min(_MAX_CHUNK_SIZE, len(paths) // (_MAX_CHUNK_SIZE * worker_count) + 1)
    other_children = set(multiprocessing.active_children())
    finished_count = 0
    with ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), _initialize_worker) as pool:
        try:
            with _block_interrupts():
                futures = [
                    pool.submit(_map_to_list, run_file, paths[offset : offset + chunk_size])
                    for offset in range(0, len(paths), chunk_size)
                ]
            futures.reverse()  # popping releases each result after use
            while futures:
                for results, log_records in futures.pop().result():
                    for record in log_records:
                        logging.getLogger(record.name).handle(record)
                    yield paths[finished_count], results
                    finished_count += 1
        except BrokenProcessPool as error:
            raise UserError(
                f"a worker process was killed after {finished_count} of {len(paths)} files, probably because memory "
                "ran out; run the command again, with a smaller --jobs"
            ) from error
        except BaseException:
            for process in set(multiprocessing.active_children()) - other_children:
                process.kill()
            raise


def _map_to_list(function: Callable[[Path], Result], paths: Sequence[Path]) -> list[Result]:
    """Replaces `Executor.map`, whose cancellation of pending futures races with the shutdown of a broken pool."""
    return list(map(function, paths))


def _run_in_threads(job: Job[Result], model: Model, paths: Sequence[Path], thread_count: int) -> FileOutcomes[Result]:
    """The GPU runner batches the requests of threads that wait at the same time."""
    pool = ThreadPoolExecutor(thread_count)
    try:
        yield from zip(paths, pool.map(lambda path: list(run_job_on_file(job, model, path)), paths), strict=True)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def run_job(
    job: Job[Result], model: Model, paths: Sequence[Path], max_workers: int | None = None
) -> FileOutcomes[Result]:
    """Yields each file's results, in order; a file's error follows its results. Closing this stops the workers."""
    if model.backend != "cpu":
        yield from _run_in_threads(job, model, paths, max_workers or GPU_FILE_THREAD_COUNT)
        return
    worker_count = _choose_worker_count(paths, max_workers)
    if worker_count > 1:
        yield from _run_in_processes(job, model, paths, worker_count)
        return
    for path in paths:
        yield path, run_job_on_file(job, model, path)
