"""SVG path data for charts whose x and y both run from 0 to 100, with y downwards."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Layer:
    """One filled path."""

    title: str
    colour: str
    path: str
    opacity: float = 1.0


@dataclass(frozen=True)
class LevelScale:
    bottom_db: int
    top_db: int

    @classmethod
    def from_levels(cls, levels_db: np.ndarray) -> "LevelScale":
        """`levels_db` must have a finite value."""
        finite_db = levels_db[np.isfinite(levels_db)]
        bottom_db = 10 * math.floor((finite_db.min() - 1) / 10)
        return cls(bottom_db, max(bottom_db + 20, 10 * math.ceil((finite_db.max() + 2) / 10)))

    @property
    def ticks_db(self) -> range:
        """From the top."""
        return range(self.top_db, self.bottom_db - 1, -10)

    def to_y(self, levels_db: np.ndarray | float) -> np.ndarray:
        return np.asarray(100 * (self.top_db - levels_db) / (self.top_db - self.bottom_db))


def find_runs(mask: np.ndarray) -> np.ndarray:
    """Returns [runs, 2]: the first index of each run of True, and the index after its last."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def draw_bands(spans_x: np.ndarray, min_width: float = 0.0) -> str:
    """Rectangles of full height. `spans_x` is [spans, 2]."""
    return "".join(f"M{left:.2f} 0H{max(right, left + min_width):.2f}V100H{left:.2f}z" for left, right in spans_x)


def draw_steps(edges_x: np.ndarray, values_y: np.ndarray, is_filled: bool = False) -> str:
    """A step line that breaks at each NaN, or the area below it."""
    commands = []
    for start, end in find_runs(np.isfinite(values_y)).tolist():
        commands.append(f"M{edges_x[start]:.2f} {100 if is_filled else values_y[start]:.1f}")
        steps_y = values_y[start:end].round(1)
        for index in np.flatnonzero(np.diff(steps_y, append=np.inf)).tolist():
            commands.append(f"V{steps_y[index]:g}H{edges_x[start + index + 1]:.2f}")
        if is_filled:
            commands.append("V100z")
    return "".join(commands)


def draw_line(values_x: np.ndarray, values_y: np.ndarray) -> str:
    """The line breaks at each NaN. `h0` makes an isolated point visible."""
    lines = []
    for start, end in find_runs(np.isfinite(values_y)).tolist():
        points = zip(values_x[start:end].tolist(), values_y[start:end].tolist(), strict=True)
        lines.append("M" + " ".join(f"{x:.2f} {y:.1f}" for x, y in points) + "h0")
    return "".join(lines)


def draw_bars(bottoms: np.ndarray, tops: np.ndarray, width_fraction: float) -> str:
    """Evenly spaced bars. `bottoms` and `tops` are percentages of the chart's height."""
    pitch = 100 / len(tops)
    width = pitch * width_fraction
    return "".join(
        f"M{index * pitch + (pitch - width) / 2:.2f} {100 - bottom:.1f}h{width:.3f}V{100 - top:.1f}h-{width:.3f}z"
        for index, (bottom, top) in enumerate(zip(bottoms, tops, strict=True))
        if top > bottom
    )
