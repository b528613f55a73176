"""The results of a survey of one source. Levels are in `Survey.unit`, and None or NaN where nothing was measured."""

from dataclasses import dataclass
from datetime import date
from enum import Enum

import numpy as np

from edge_sc.scenelog.exclusions import Exclusion

BACKGROUND = "background"  # the share of the steady sound that no detection explains
UNIDENTIFIED = "unidentified"  # the share of peaks above the background that no detection explains


@dataclass(frozen=True)
class LevelStatistics:
    """The levels of the seconds that were measured and not excluded."""

    measured_s: float = 0.0
    laeq_db: float | None = None
    lafmax_db: float | None = None
    l10_db: float | None = None  # of one-second LAeq values
    l90_db: float | None = None
    laf10_db: float | None = None  # of Fast samples; None unless every second has them, as are the C-weighted levels
    laf50_db: float | None = None
    laf90_db: float | None = None
    lceq_db: float | None = None
    lcpeak_db: float | None = None
    clipped_s: int = 0
    spectrum_db: dict[float, float] | None = None  # unweighted Leq by nominal third-octave frequency in Hz


@dataclass(frozen=True)
class PeriodLevels:
    """A day, evening or night: one occurrence, or all occurrences together."""

    period: str
    date: date | None  # on which the occurrence starts; None for all together
    duration_s: float  # of the whole occurrences that the survey touches, also outside its span
    levels: LevelStatistics
    limit_db: float | None

    @property
    def coverage(self) -> float:
        """The fraction of `duration_s` that `levels` describes."""
        return min(1.0, self.levels.measured_s / self.duration_s) if self.duration_s else 0.0


class Estimate(str, Enum):
    """How a share's level was obtained."""

    CORRECTED = "corrected"  # the residual level was subtracted
    UNCORRECTED = "uncorrected"  # there was no audio without the source, so the level includes the background
    UPPER_BOUND = "upper bound"  # within 3 dB of the residual level, so only `max_laeq_db` is known
    REMAINDER = "remainder"  # BACKGROUND and UNIDENTIFIED

    def __str__(self) -> str:
        return str(self.value)


@dataclass(frozen=True)
class SourceShare:
    """One label's part of the sound energy. The `share` values of a survey add up to 1."""

    label: str
    count: int | None  # of detections; None for BACKGROUND and UNIDENTIFIED
    impulse_count: int | None  # single barks or bangs; None for a label whose sound is not impulsive
    duration_s: float
    laeq_db: float | None  # the contribution over the whole measured time; None for Estimate.UPPER_BOUND
    max_laeq_db: float | None  # an upper bound of the contribution; None if no detection was near the residual level
    lafmax_db: float | None
    sel_db: float | None  # the sound exposure level of the contribution, re 1 s
    residual_db: float | None  # the LAeq beside the detections
    share: float
    estimate: Estimate


@dataclass(frozen=True)
class Exceedance:
    """Consecutive assessment intervals of one period whose LAeq is over the limit, and that have the same source."""

    start_us: int
    end_us: int
    period: str
    laeq_db: float
    limit_db: float
    label: str  # the source with the most energy: a detected label, BACKGROUND or UNIDENTIFIED
    label_laeq_db: float  # its contribution


@dataclass(frozen=True)
class LoudEvent:
    start_us: int
    duration_s: float
    label: str
    lafmax_db: float
    sel_db: float  # as measured, with the residual sound


@dataclass(frozen=True)
class ExcludedTime:
    """Measured time that was left out. A second counts under the first reason that applies."""

    reason: str  # a label of `--exclude`, or the reason of a marked period
    is_marked: bool
    duration_s: float


@dataclass(frozen=True)
class LevelHistory:
    """Levels for the bins between `edges_us`. Each other array has one value per bin."""

    edges_us: np.ndarray
    measured_s: np.ndarray
    excluded_s: np.ndarray
    laeq_db: np.ndarray
    lafmax_db: np.ndarray
    laf90_db: np.ndarray


@dataclass(frozen=True)
class Survey:
    box: str
    source: str
    unit: str  # CALIBRATED or RELATIVE
    calibrated_from_us: int | None  # set if earlier, uncalibrated levels were left out
    levels: LevelStatistics
    periods: list[PeriodLevels]  # day, evening, night
    daily_periods: list[PeriodLevels]  # chronological
    lden_db: float | None  # None unless every period was measured
    history: LevelHistory
    shares: list[SourceShare]  # largest first
    exceedances: list[Exceedance]  # chronological; empty if `unit` is RELATIVE, since a limit is in dB SPL
    loudest_events: list[LoudEvent]  # by LAFmax, loudest first
    excluded: list[ExcludedTime]  # with an entry for every label of `--exclude`, even of 0 s
    marked_periods: list[Exclusion]  # those that overlap the survey
