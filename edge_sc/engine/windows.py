"""Cuts log-mel frames into the fixed-size windows that networks score."""

from collections.abc import Iterable

import numpy as np

_MAX_UNCOVERED_FRACTION = 0.1  # of a window: a shorter remainder does not get a window of its own


def cut_windows(
    frames: np.ndarray, starts: Iterable[int], window_frames: int, padding_value: float | None
) -> list[np.ndarray]:
    """`frames[start : start + window_frames]` for each of `starts`, as views where possible.

    A window may extend past either end of `frames`. It is filled with `padding_value` there, or, if that is None,
    with repetitions of `frames`.
    """
    windows = []
    for start in starts:
        if 0 <= start <= len(frames) - window_frames:
            windows.append(frames[start : start + window_frames])
            continue
        indices = np.arange(start, start + window_frames)
        if padding_value is None:
            windows.append(frames[indices % len(frames)])
            continue
        window = np.full((window_frames, frames.shape[1]), padding_value, frames.dtype)
        is_inside = (indices >= 0) & (indices < len(frames))
        window[is_inside] = frames[indices[is_inside]]
        windows.append(window)
    return windows


def compute_covering_starts(frame_count: int, window_frames: int) -> list[int]:
    """The evenly spaced starts of the fewest windows that cover `frame_count` frames."""
    frame_count = max(frame_count, window_frames)
    window_count = round(frame_count / window_frames + (0.5 - _MAX_UNCOVERED_FRACTION))
    return np.linspace(0, frame_count - window_frames, window_count).astype(int).tolist()
