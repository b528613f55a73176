"""Decides which pending requests form a batch, and when it runs. Has no thread, clock or CUDA call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar


@dataclass(frozen=True)
class BatchOptions:
    timeout_s: float = 0.01  # the longest that a request waits for others to join its batch
    idle_timeout_s: float = 1.0  # a thread that has submitted nothing for this long is no longer waited for


class Request(Protocol):
    engine: Any  # has `max_batch_size`
    thread_id: int
    submit_time_s: float


RequestType = TypeVar("RequestType", bound=Request)


class BatchScheduler(Generic[RequestType]):
    """A batch runs when it is full, when every active thread has a pending request, or at its deadline.

    A thread blocks until its requests complete, so a single thread never waits, however many streams it serves.
    """

    def __init__(self, options: BatchOptions) -> None:
        self._options = options
        self._pending: list[RequestType] = []
        self._last_submit_times_s: dict[int, float] = {}  # by thread id

    def add_requests(self, requests: Sequence[RequestType]) -> None:
        """Also takes the unfinished requests of a batch, which keep their deadline and go to the back of the queue."""
        self._pending += requests
        for request in requests:
            self._last_submit_times_s[request.thread_id] = request.submit_time_s

    def _select_batch(self) -> list[RequestType]:
        engine = self._pending[0].engine
        return [request for request in self._pending if request.engine is engine][: engine.max_batch_size]

    def compute_wait_s(self, now_s: float) -> float | None:
        """The time until the next batch is due, or None if no request is pending."""
        if not self._pending:
            return None
        if len(self._select_batch()) == self._pending[0].engine.max_batch_size:
            return 0.0
        self._last_submit_times_s = {
            thread_id: time_s
            for thread_id, time_s in self._last_submit_times_s.items()
            if now_s - time_s < self._options.idle_timeout_s
        }
        if self._last_submit_times_s.keys() <= {request.thread_id for request in self._pending}:
            return 0.0
        deadline_s = min(request.submit_time_s for request in self._pending) + self._options.timeout_s
        return max(0.0, deadline_s - now_s)

    def pop_batch(self) -> list[RequestType]:
        """The first pending request, and others for its engine."""
        batch = self._select_batch()
        member_ids = set(map(id, batch))
        self._pending = [request for request in self._pending if id(request) not in member_ids]
        return batch
