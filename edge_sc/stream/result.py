"""What the pipeline returns for a block of audio."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge_sc.stream.decision import Decision
from edge_sc.stream.detection import Detection
from edge_sc.stream.level_tracker import LevelResult, merge_level_results
from edge_sc.stream.segment import Segment


@dataclass(slots=True)
class StreamResult:
    """Times are seconds from the stream's first sample. Decisions and segments lag the audio by the look-ahead."""

    # New since the previous result.
    audio: np.ndarray  # mono, at the source's rate, in whole chunks: empty if the block completed none
    audio_start_s: float
    clipped: bool
    decisions: list[Decision]
    closed_segments: list[Segment]
    started_detections: list[Detection]  # as they were when they started; each is also open or closed
    closed_detections: list[Detection]
    levels: LevelResult | None  # None unless the pipeline measures levels

    # The state of the stream after this block.
    open_segment: Segment | None  # None before the first decision and in the final result
    open_detections: list[Detection]
    duration_s: float  # of all input so far
    has_opposite_phase: bool  # whether a channel has been inverted for the mono mix at any time
    second_stage_run_count: int
    is_final: bool


def merge_results(results: Sequence[StreamResult]) -> StreamResult:
    """Returns the result that one block would give in place of several consecutive ones."""
    latest = results[-1]
    level_results = [result.levels for result in results if result.levels]
    return replace(
        latest,
        audio=np.concatenate([result.audio for result in results]),
        audio_start_s=results[0].audio_start_s,
        clipped=any(result.clipped for result in results),
        decisions=[decision for result in results for decision in result.decisions],
        closed_segments=[segment for result in results for segment in result.closed_segments],
        started_detections=[detection for result in results for detection in result.started_detections],
        closed_detections=[detection for result in results for detection in result.closed_detections],
        levels=merge_level_results(level_results) if level_results else None,
    )
