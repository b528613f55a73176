"""Reserved labels, gap causes and label normalisation."""

import unicodedata
from enum import Enum

QUIET = "quiet"
UNKNOWN = "unknown"
GAP = "gap"
SPEECH = "speech"

# A network may have outputs for these two, trained on noise floors and on out-of-vocabulary sounds.
BACKGROUND_LABELS = (QUIET, UNKNOWN)


class GapCause(str, Enum):
    """Why no audio was classified during a gap. The values are stored in the log."""

    DEVICE_MISSING = "device missing"
    STALLED = "stalled"
    DEAD_SIGNAL = "dead signal"
    OVERLOAD = "overload"
    NOT_RUNNING = "daemon not running"
    CLOCK_STEP = "clock step"
    LOG_UNWRITABLE = "log unwritable"
    NOT_TRIGGERED = "not triggered"
    DAMAGED_FILE = "damaged file"

    def __str__(self) -> str:
        return str(self.value)


def normalize_label(text: str) -> str:
    """Collapses whitespace and applies Unicode NFC, since macOS stores file names decomposed."""
    return unicodedata.normalize("NFC", " ".join(text.split()))
