"""Label colours, adapted to the system's palette."""

from PySide6.QtGui import QColor, QPalette

from edge_sc.formats.palette import get_label_colour
from edge_sc.labels import GAP, QUIET, UNKNOWN

WARNING_COLOUR = QColor("#d55e00")  # Okabe and Ito's vermilion
_GREY_FRACTIONS = {QUIET: 0.12, UNKNOWN: 0.35, GAP: 0.5}


def mix_grey(palette: QPalette, fraction: float) -> QColor:
    """From the background colour at 0 to the text colour at 1."""
    background = palette.window().color()
    text = palette.windowText().color()
    channels = (background.red(), text.red()), (background.green(), text.green()), (background.blue(), text.blue())
    return QColor(*(round(start + fraction * (end - start)) for start, end in channels))


def get_text_colour(background: QColor) -> QColor:
    luma = 0.3 * background.red() + 0.59 * background.green() + 0.11 * background.blue()
    return QColor("black" if luma > 130 else "white")


def get_segment_colour(label: str, palette: QPalette) -> QColor:
    return mix_grey(palette, _GREY_FRACTIONS[label]) if label in _GREY_FRACTIONS else QColor(get_label_colour(label))


def get_bar_colour(label: str, palette: QPalette) -> QColor:
    """The greys of segments are too faint for a bar."""
    return mix_grey(palette, 0.5) if label in _GREY_FRACTIONS else QColor(get_label_colour(label))
