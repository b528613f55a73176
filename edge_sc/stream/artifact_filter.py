"""Recognises a recorder's own faint noises, mains hum and clicks, so that they start no detection."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from edge_sc.dsp.frontend import FrontEnd

_CLICK_S = 0.05  # a sample-length click appears in the frames of at most this long
_HUM_AVERAGING_S = 0.125  # removes the beating between harmonics in one band


@dataclass(frozen=True)
class ArtifactOptions:
    """Levels are unweighted, of the loudest hop in the window."""

    max_hum_dbfs: float = -40.0
    max_hum_hz: float = 400.0  # of the loudest band
    max_hum_deviation_db: float = 0.7  # of that band over time; noise varies several times as much
    max_click_dbfs: float = -55.0
    min_click_db: float = 6.0  # of a frame's mean over the bands, above the median frame
    # A band that stays this far above its lower quartile for longer than a click holds a real sound.
    min_sound_db: float = 13.0


class ArtifactFilter:
    def __init__(self, front_end: FrontEnd, options: ArtifactOptions) -> None:
        self._front_end = front_end
        self._options = options
        self._click_frames = max(1, round(_CLICK_S * front_end.frames_per_s))
        self._averaging_frames = max(1, round(_HUM_AVERAGING_S * front_end.frames_per_s))
        self.max_level_dbfs = max(options.max_hum_dbfs, options.max_click_dbfs)

    def is_artifact(self, frames: np.ndarray, level_dbfs: float) -> bool:
        """Whether the log-mel `frames` of one window hold hum or clicks, and no other sound."""
        if len(frames) < 2 * self._averaging_frames:
            return False
        options = self._options
        levels_db = frames / self._front_end.units_per_db  # [frames, bands]
        is_hum = level_dbfs < options.max_hum_dbfs and self._has_hum(levels_db)
        if not is_hum and not (level_dbfs < options.max_click_dbfs and self._has_clicks(levels_db)):
            return False
        return not self._has_sustained_sound(levels_db)

    def _has_hum(self, levels_db: np.ndarray) -> bool:
        band = int(levels_db.sum(axis=0).argmax())
        if _compute_band_centers_hz(self._front_end)[band] > self._options.max_hum_hz:
            return False
        usable_count = len(levels_db) - len(levels_db) % self._averaging_frames
        means_db = levels_db[:usable_count, band].reshape(-1, self._averaging_frames).mean(axis=1)
        return bool(means_db.std() < self._options.max_hum_deviation_db)

    def _has_clicks(self, levels_db: np.ndarray) -> bool:
        means_db = np.sort(levels_db.mean(axis=1))
        return bool(means_db[-1] - means_db[len(means_db) // 2] > self._options.min_click_db)

    def _has_sustained_sound(self, levels_db: np.ndarray) -> bool:
        sustained_db = levels_db
        for _ in range(self._click_frames):  # a sliding minimum
            sustained_db = np.minimum(sustained_db[:-1], sustained_db[1:])
        quartiles_db = np.sort(levels_db, axis=0)[len(levels_db) // 4]
        return bool((sustained_db - quartiles_db).max() > self._options.min_sound_db)


@cache
def _compute_band_centers_hz(front_end: FrontEnd) -> np.ndarray:
    return front_end.bins_hz[front_end.create_filterbank().argmax(axis=0)]
