"""Runs a job for each file on a Dask cluster whose workers have the files and the model at the same paths."""

from collections import deque
from collections.abc import Sequence
from pathlib import Path

from distributed import Client, Future, KilledWorker

from edge_sc.errors import UserError
from edge_sc.offline.executor import FileOutcomes, load_cached_model
from edge_sc.offline.jobs import Job, Result, run_job_on_file

ModelArguments = tuple[str, str, str | None]  # of `load_model`

_CONNECT_TIMEOUT_S = 15
_PENDING_TASKS_PER_THREAD = 8


def _run_in_worker(job: Job[Result], model_arguments: ModelArguments, path: Path) -> list[Result | UserError]:
    return list(run_job_on_file(job, load_cached_model(*model_arguments), path))


def _wait_for_results(path: Path, future: Future) -> tuple[Path, list[Result | UserError]]:
    try:
        return path, future.result()
    except KilledWorker:
        return path, [UserError(f"{path}: every worker that processed it died")]
    except UserError as error:
        raise UserError(f"on a worker: {error}") from error


def run_job_on_cluster(
    address: str, job: Job[Result], model_arguments: ModelArguments, paths: Sequence[Path]
) -> FileOutcomes[Result]:
    """Like `run_job`. Dask reassigns the files of a worker that dies."""
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S)
    except (OSError, ValueError) as error:
        raise UserError(f"no Dask scheduler answers at {address}; start one with `dask scheduler`") from error
    with client:
        try:
            client.wait_for_workers(1, _CONNECT_TIMEOUT_S)
        except TimeoutError as error:
            raise UserError(f"the cluster has no workers; start them with `dask worker {address}`") from error
        max_pending_count = _PENDING_TASKS_PER_THREAD * max(2, sum(client.nthreads().values()))
        pending: deque[tuple[Path, Future]] = deque()
        for path in paths:
            pending.append((path, client.submit(_run_in_worker, job, model_arguments, path.absolute(), pure=False)))
            if len(pending) > max_pending_count:
                yield _wait_for_results(*pending.popleft())
        while pending:
            yield _wait_for_results(*pending.popleft())
