"""The routes that read a running daemon's status and events."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from datetime import tzinfo

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from edge_sc.daemon.event_bus import EventBus, EventQueue
from edge_sc.daemon.events import DetectionEnded, DetectionStarted, Event, SegmentClosed
from edge_sc.daemon.outputs.view_messages import ViewUpdate
from edge_sc.daemon.outputs.view_publisher import ViewPublisher
from edge_sc.daemon.status import Status
from edge_sc.dsp.spectrogram import COARSE
from edge_sc.web.metrics import create_registry
from edge_sc.web.responses import create_error_response, create_json_response, encode_json
from edge_sc.web.server import is_shutting_down

_EVENT_NAMES = {SegmentClosed: "segment", DetectionStarted: "detection_start", DetectionEnded: "detection_end"}
_STATE_INTERVAL_S = 0.5
_KEEP_ALIVE_COMMENT = ":\n\n"


class _DaemonEndpoints:
    def __init__(
        self, status: Status, event_bus: EventBus, view_publishers: Mapping[str, ViewPublisher], zone: tzinfo
    ) -> None:
        self._status = status
        self._event_bus = event_bus
        self._view_publishers = view_publishers
        self._zone = zone
        self._registry = create_registry(status)

    def _build_health(self) -> dict[str, object]:
        problems = self._status.get_problems()
        return {"healthy": not problems, "problems": problems}

    def _build_state(self) -> dict[str, object]:
        status = self._status
        run = next(iter(status.sources.values())).run  # all sources share one model
        return {
            "box": status.box,
            "model": run.model,
            "backend": run.backend,
            "precision": run.precision,
            **self._build_health(),
            "sources": [status.get_source_state(source) for source in status.sources.values()],
        }

    async def get_health(self, _: Request) -> Response:
        health = self._build_health()
        return create_json_response(health, 200 if health["healthy"] else 503)

    async def get_metrics(self, _: Request) -> Response:
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)

    async def get_state(self, _: Request) -> Response:
        return create_json_response(self._build_state(), zone=self._zone)

    async def _generate_events(self, request: Request) -> AsyncIterator[str]:
        with self._event_bus.open_queue(Event) as events:
            while True:
                is_last = is_shutting_down(request)  # read first, so that the final events are sent
                for event in events.drain():
                    if isinstance(event, SegmentClosed | DetectionStarted | DetectionEnded):
                        name = _EVENT_NAMES[type(event)]
                        yield f"event: {name}\ndata: {encode_json(vars(event.row), self._zone)}\n\n"
                yield f"event: now\ndata: {encode_json(self._build_state(), self._zone)}\n\n"
                if is_last:
                    return
                await asyncio.sleep(_STATE_INTERVAL_S)

    async def stream_events(self, request: Request) -> Response:
        return StreamingResponse(self._generate_events(request), media_type="text/event-stream")

    async def _generate_view_updates(self, request: Request, publisher: ViewPublisher) -> AsyncIterator[str]:
        updates = EventQueue[ViewUpdate]()
        with publisher.subscribe(COARSE, updates.put):
            while not is_shutting_down(request):
                messages = [f"data: {update.model_dump_json(exclude_defaults=True)}\n\n" for update in updates.drain()]
                yield "".join(messages) or _KEEP_ALIVE_COMMENT
                await asyncio.sleep(COARSE.column_s)

    async def stream_view(self, request: Request) -> Response:
        source_names = list(self._view_publishers)
        source_name = request.query_params.get("source", source_names[0])
        if source_name not in source_names:
            return create_error_response(f"there is no such source; choose from {', '.join(source_names)}", 404)
        updates = self._generate_view_updates(request, self._view_publishers[source_name])
        return StreamingResponse(updates, media_type="text/event-stream")


def create_daemon_routes(
    status: Status, event_bus: EventBus, view_publishers: Mapping[str, ViewPublisher], zone: tzinfo
) -> list[Route]:
    endpoints = _DaemonEndpoints(status, event_bus, view_publishers, zone)
    return [
        Route("/healthz", endpoints.get_health),
        Route("/metrics", endpoints.get_metrics),
        Route("/api/now", endpoints.get_state),
        Route("/api/events", endpoints.stream_events),
        Route("/api/view", endpoints.stream_view),
    ]
