"""Converts a network's logits to score vectors."""

import numpy as np

from edge_sc.engine.config import ModelConfig
from edge_sc.labels import QUIET, UNKNOWN
from edge_sc.stream.decision import QUIET_COLUMN, UNKNOWN_COLUMN, get_column_count

_MISSING_OUTPUT_LOGIT = -60.0


class OutputActivation:
    def __init__(self, config: ModelConfig) -> None:
        self._is_softmax = config.scores == "softmax"
        self._scene_slice = config.scene_slice
        self.column_count = get_column_count(config)
        background_columns = {UNKNOWN: self.column_count + UNKNOWN_COLUMN, QUIET: self.column_count + QUIET_COLUMN}
        self._output_columns = np.array(
            [background_columns.get(label, index) for index, label in enumerate(config.outputs)]
        )

    def map_to_columns(self, outputs: np.ndarray) -> np.ndarray:
        """Logits [..., outputs] to the scene head's [..., columns], whether or not it has `unknown` and `quiet`."""
        logits = np.full((*outputs.shape[:-1], self.column_count), _MISSING_OUTPUT_LOGIT)
        logits[..., self._output_columns] = outputs[..., self._scene_slice]
        return logits

    def compute_scores(self, logits: np.ndarray) -> np.ndarray:
        """Logits [..., columns] to scores conditional on there being a sound, so the `quiet` column is 0."""
        scores = logits.copy()
        scores[..., QUIET_COLUMN] = -np.inf
        if not self._is_softmax:
            return 0.5 + 0.5 * np.tanh(scores / 2)
        scores -= scores.max(axis=-1, keepdims=True)
        np.exp(scores, out=scores)
        scores /= scores.sum(axis=-1, keepdims=True)
        return scores
