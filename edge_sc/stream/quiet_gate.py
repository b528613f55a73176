"""Decides which hops are `quiet`, from their levels and the network's `quiet` output."""

from dataclasses import dataclass

import numpy as np

from edge_sc.stream.decision import QUIET_COLUMN, UNKNOWN_COLUMN


@dataclass(frozen=True)
class QuietGateOptions:
    """Levels are unweighted. Between `silence_dbfs` and `max_level_dbfs`, the network or masking decides."""

    silence_dbfs: float = -80.0  # a hop below this level is always quiet
    max_level_dbfs: float = -35.0  # a hop above this level is never quiet
    max_unknown_level_dbfs: float = -58.0  # an `unknown` sound below this level is the noise floor
    # A window also covers neighbouring hops. In a hop this far below one of them, the scores describe the neighbour.
    masking_db: float = 25.0
    label_score_scale: float = 1e-3  # of a quiet hop's label scores; nonzero, so that a quiet clip still has a ranking


class QuietGate:
    def __init__(self, options: QuietGateOptions) -> None:
        self._options = options

    def compute_quiet_limits(self, logits: np.ndarray) -> list[float]:
        """For logits [hops, columns], the level below which each hop is quiet, given the network's best output."""
        options = self._options
        limits_dbfs = {QUIET_COLUMN: options.max_level_dbfs, UNKNOWN_COLUMN: options.max_unknown_level_dbfs}
        best_columns = logits.argmax(axis=1) - logits.shape[1]
        return [limits_dbfs.get(column, options.silence_dbfs) for column in best_columns.tolist()]

    def is_quiet(self, level_dbfs: float, window_max_dbfs: float, quiet_limit_dbfs: float) -> bool:
        options = self._options
        masking_limit_dbfs = min(options.max_level_dbfs, window_max_dbfs - options.masking_db)
        return level_dbfs < max(quiet_limit_dbfs, masking_limit_dbfs)

    def gate_scores(self, scores: np.ndarray) -> np.ndarray:
        """Returns the scores of a quiet hop."""
        gated_scores = scores * self._options.label_score_scale
        gated_scores[QUIET_COLUMN] = 1 - self._options.label_score_scale
        return gated_scores
