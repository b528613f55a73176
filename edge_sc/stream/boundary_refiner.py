"""Locates the onset and offset of a detection in the log-mel frames.

The network's window is seconds long, so its scores give only a search range. Within it, the novelty of a frame is
the amount by which its bands exceed the background, which is the audio just outside the range.
"""

from dataclasses import dataclass

import numpy as np

from edge_sc.engine.config import ModelConfig
from edge_sc.stream.frame_buffer import FrameBuffer


@dataclass(frozen=True)
class BoundaryOptions:
    max_search_s: float = 2.3  # of a longer window, only the part that the sound entered or left by is searched
    background_s: float = 1.0
    min_background_s: float = 0.25
    margin_db: float = 1.0  # above the background's maximum in each band
    # Near an end of the stream there is no background. Each band's lower quartile, plus this, replaces its maximum.
    quartile_margin_db: float = 12.0
    min_novelty_db: float = 0.1  # mean over the bands; without such a frame the boundary is that of the hop
    peak_fraction: float = 0.25  # the boundary is the outermost frame with this fraction of the peak novelty


class BoundaryRefiner:
    def __init__(self, config: ModelConfig, frames: FrameBuffer, options: BoundaryOptions) -> None:
        self._frames = frames
        self._options = options
        self._frames_per_s = config.front_end.frames_per_s
        self._units_per_db = config.front_end.units_per_db
        self._hop_frames = config.hop_frames
        self._window_frames = config.networks[0].window_frames
        self._search_frames = min(self._window_frames, round(options.max_search_s * self._frames_per_s))
        self._first_window_end = config.get_window_end(0)
        self._min_background_frames = max(1, round(options.min_background_s * self._frames_per_s))
        self._background_frames = round(options.background_s * self._frames_per_s)
        self.history_frames = self._window_frames + self._background_frames  # before the end of a hop's window

    def _get_window_end(self, hop_index: int) -> int:
        return self._first_window_end + hop_index * self._hop_frames

    def find_onset_s(self, rise_hop: int, start_hop: int) -> float:
        """Searches the windows from `rise_hop` to `start_hop`."""
        end = min(self._get_window_end(start_hop), self._frames.frame_count)
        start = max(0, self._get_window_end(rise_hop) - self._search_frames) if rise_hop else 0
        background_start = max(0, start - self._background_frames)
        frames = self._frames.copy_frames(background_start, max(start, end))
        index = self._find_first_novel_frame(frames, start - background_start)
        return (start_hop * self._hop_frames if index is None else start + index) / self._frames_per_s

    def find_offset_s(self, end_hop: int, current_hop: int) -> float:
        """Searches the window of the hop before `end_hop`, and reads no frame after the window of `current_hop`."""
        available_end = min(self._get_window_end(current_hop), self._frames.frame_count)
        window_start = self._get_window_end(end_hop - 1) - self._window_frames
        start = max(0, window_start)
        is_cut_off = end_hop > current_hop  # the activation was still in progress
        end = available_end if is_cut_off else min(max(0, window_start + self._search_frames), available_end)
        background_end = min(end + self._background_frames, available_end)
        frames = self._frames.copy_frames(start, max(start, background_end))
        index = self._find_first_novel_frame(frames[::-1], background_end - end)
        return (end_hop * self._hop_frames if index is None else end - index) / self._frames_per_s

    def _find_first_novel_frame(self, frames: np.ndarray, background_count: int) -> int | None:
        """`frames` is the background, then the search range. Returns an index into the latter."""
        if background_count >= len(frames):
            return None
        options = self._options
        if background_count >= self._min_background_frames:
            ceiling = frames[:background_count].max(axis=0) + options.margin_db * self._units_per_db
        else:
            quartiles = np.sort(frames, axis=0)[len(frames) // 4]
            ceiling = quartiles + options.quartile_margin_db * self._units_per_db
        novelty = np.maximum(frames[background_count:] - ceiling, 0).mean(axis=1)
        peak = novelty.max()
        if peak < options.min_novelty_db * self._units_per_db:
            return None
        return int((novelty >= options.peak_fraction * peak).argmax())
