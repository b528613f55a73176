"""Mel filterbanks in the two conventions that the supported models use."""

import numpy as np

_SLANEY_LOG_STEP = np.log(6.4) / 27


def _create_triangles(points: np.ndarray, edges: np.ndarray) -> np.ndarray:
    rising = (points[:, None] - edges[:-2]) / (edges[1:-1] - edges[:-2])
    falling = (edges[2:] - points[:, None]) / (edges[2:] - edges[1:-1])
    return np.maximum(0, np.minimum(rising, falling))


def convert_to_slaney_mel(hz: float) -> float:
    return hz * 3 / 200 if hz < 1000 else 15 + np.log(hz / 1000) / _SLANEY_LOG_STEP


def create_slaney_filterbank(bins_hz: np.ndarray, band_count: int, low_hz: float, high_hz: float) -> np.ndarray:
    """[bins, bands]: triangles that are linear in hertz and have unit area."""
    mels = np.linspace(convert_to_slaney_mel(low_hz), convert_to_slaney_mel(high_hz), band_count + 2)
    edges_hz = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * _SLANEY_LOG_STEP))
    return _create_triangles(bins_hz, edges_hz) * 2 / (edges_hz[2:] - edges_hz[:-2])


def create_kaldi_filterbank(bins_hz: np.ndarray, band_count: int, low_hz: float, high_hz: float) -> np.ndarray:
    """[bins, bands]: triangles that are linear in mel and peak at 1."""
    low_mel, high_mel = 1127 * np.log1p(np.array([low_hz, high_hz]) / 700)
    return _create_triangles(1127 * np.log1p(bins_hz / 700), np.linspace(low_mel, high_mel, band_count + 2))
