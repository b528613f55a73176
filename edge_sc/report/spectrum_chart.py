"""The bar chart of a third-octave spectrum."""

from dataclasses import dataclass

import numpy as np

from edge_sc.report.svg import LevelScale, draw_bars
from edge_sc.report.time_axis import Tick

_OCTAVE_CENTRES_HZ = (31.5, 63, 125, 250, 500, 1000, 2000, 4000, 8000, 16000)


@dataclass(frozen=True)
class SpectrumChart:
    scale: LevelScale
    bars: str
    ticks: list[Tick]


def format_frequency(frequency_hz: float) -> str:
    return f"{frequency_hz / 1000:g}k" if frequency_hz >= 1000 else f"{frequency_hz:g}"


def draw_spectrum(spectrum_db: dict[float, float] | None) -> SpectrumChart | None:
    """Returns None if no band was measured."""
    levels_db = np.array(list((spectrum_db or {}).values()), float)
    if not spectrum_db or not np.isfinite(levels_db).any():
        return None
    scale = LevelScale.from_levels(levels_db)
    ticks = [
        Tick(100 * (index + 0.5) / len(levels_db), format_frequency(frequency_hz))
        for index, frequency_hz in enumerate(spectrum_db)
        if frequency_hz in _OCTAVE_CENTRES_HZ
    ]
    return SpectrumChart(scale, draw_bars(np.zeros(len(levels_db)), 100 - scale.to_y(levels_db), 0.8), ticks)
