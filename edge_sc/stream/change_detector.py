"""A CUSUM test for a change of sound."""

import math
from dataclasses import dataclass

from edge_sc.stream.decision import Decision


@dataclass(frozen=True)
class ChangeDetectorOptions:
    cusum_threshold: float = 0.8  # nats x seconds
    softmax_drift: float = 1.1  # nats, subtracted from each log-likelihood ratio
    sigmoid_drift: float = 0.8  # lower, since different sounds share general tags
    score_floor: float = 0.02  # added to both scores of the ratio, which bounds it
    max_pending_s: float = 60.0  # an inconclusive test is abandoned after this long


class ChangeDetector:
    """Buffers the decisions since the CUSUM statistic last was zero. A change is dated to the first of them."""

    def __init__(self, hop_s: float, is_softmax: bool, options: ChangeDetectorOptions) -> None:
        self._hop_s = hop_s
        self._options = options
        self._drift = options.softmax_drift if is_softmax else options.sigmoid_drift
        self._cusum = 0.0
        self.pending: list[Decision] = []

    def compute_log_likelihood_ratio(self, top_score: float, expected_score: float) -> float:
        """Compares a hop's top score with the score of the open segment's label in that hop."""
        score_floor = self._options.score_floor
        return math.log((top_score + score_floor) / (expected_score + score_floor))

    def update_cusum(self, decision: Decision, log_likelihood_ratio: float) -> None:
        self._cusum += (log_likelihood_ratio - self._drift) * decision.weight * self._hop_s
        self.pending.append(decision)

    @property
    def is_change_confirmed(self) -> bool:
        return self._cusum >= self._options.cusum_threshold and len(self.pending) > 1

    @property
    def is_change_rejected(self) -> bool:
        return self._cusum <= 0 or len(self.pending) * self._hop_s > self._options.max_pending_s

    def take_pending(self) -> list[Decision]:
        """Returns the pending decisions and resets the test."""
        pending = self.pending
        self.pending = []
        self._cusum = 0.0
        return pending
