"""The quiet gate, with scripted logits."""

import numpy as np
import pytest

from edge_sc.stream.decision import QUIET_COLUMN, UNKNOWN_COLUMN
from edge_sc.stream.quiet_gate import QuietGate, QuietGateOptions

LABEL_COLUMN = 1


@pytest.mark.parametrize(
    ("best_column", "limit_dbfs"),
    [(UNKNOWN_COLUMN, -58), (QUIET_COLUMN, -35), (LABEL_COLUMN, -80)],
    ids=["unknown", "quiet", "label"],
)
def test_hop_is_quiet_only_below_the_level_limit_of_its_best_output(best_column, limit_dbfs):
    gate = QuietGate(QuietGateOptions())
    logits = np.zeros((1, 5), np.float32)
    logits[0, best_column] = 1
    (quiet_limit_dbfs,) = gate.compute_quiet_limits(logits)
    levels_dbfs = [limit_dbfs - 0.1, limit_dbfs + 0.1]
    assert [gate.is_quiet(level, level, quiet_limit_dbfs) for level in levels_dbfs] == [True, False]
