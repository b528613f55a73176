"""The routes that return a detection's audio and spectrogram. A request names a detection, never a file."""

import io
from functools import partial

import numpy as np
import soundfile
import soxr
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from edge_sc.scenelog.detections import DetectionQuery, read_detections
from edge_sc.scenelog.reviews import REVIEW_STATES
from edge_sc.web.context import LogContext
from edge_sc.web.detection_audio import Excerpt, read_excerpt
from edge_sc.web.responses import NotFoundError
from edge_sc.web.spectrogram_image import render_spectrogram

_MARGIN_S = 2.0
_MAX_PLAYBACK_RATE_HZ = 48_000
_PLAYBACK_PEAK = 0.7
_MAX_GAIN = 100.0  # 40 dB


def _read_requested_excerpt(context: LogContext, request: Request) -> Excerpt:
    uid = request.path_params["id"]
    rows = list(read_detections(context.log_paths, DetectionQuery(ids=[uid], reviews=REVIEW_STATES)))
    if not rows:
        raise NotFoundError(f"There is no detection with id {uid!r}")
    return read_excerpt(context, rows[0], _MARGIN_S)


def _normalize_peak(samples: np.ndarray) -> np.ndarray:
    return samples * (_PLAYBACK_PEAK / max(float(np.abs(samples).max(initial=0)), _PLAYBACK_PEAK / _MAX_GAIN))


def _format_timing_headers(excerpt: Excerpt) -> dict[str, str]:
    return {
        "onset-seconds": f"{excerpt.onset_s:.3f}",
        "duration-seconds": f"{len(excerpt.samples) / excerpt.rate_hz:.3f}",
    }


def _get_audio(context: LogContext, request: Request) -> Response:
    excerpt = _read_requested_excerpt(context, request)
    rate_hz = min(excerpt.rate_hz, _MAX_PLAYBACK_RATE_HZ)
    samples = _normalize_peak(soxr.resample(excerpt.samples, excerpt.rate_hz, rate_hz))
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, rate_hz, "PCM_16", format="WAV")
    return Response(buffer.getvalue(), headers=_format_timing_headers(excerpt), media_type="audio/wav")


def _get_spectrogram(context: LogContext, request: Request) -> Response:
    excerpt = _read_requested_excerpt(context, request)
    image, top_hz = render_spectrogram(_normalize_peak(excerpt.samples), excerpt.rate_hz)
    headers = _format_timing_headers(excerpt) | {"top-hertz": f"{top_hz:.0f}"}
    return Response(image, headers=headers, media_type="image/png")


def create_audio_routes(context: LogContext) -> list[Route]:
    return [
        Route("/api/detections/{id}/audio", partial(_get_audio, context)),
        Route("/api/detections/{id}/spectrogram", partial(_get_spectrogram, context)),
    ]
