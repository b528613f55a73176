"""The parts of the window that need no Qt: the buffer, span summaries and the connection handover."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_sc.daemon.outputs.view_messages import SegmentMessage, SpectrogramChunk, TimedAudio, TopScores, ViewUpdate
from edge_sc.dsp.filterbank import convert_to_slaney_mel
from edge_sc.dsp.spectrogram import CEILING_DB, COARSE, FINE, FLOOR_DB, Spectrogram
from edge_sc.gui.sessions.handover import ConnectionHandover
from edge_sc.gui.span_summary import summarise_span
from edge_sc.gui.stream_buffer import StreamBuffer


@pytest.mark.parametrize("rate_hz", [8000, 22_050, 48_000])
@pytest.mark.parametrize("resolution", [FINE, COARSE])
def test_spectrogram_time_frequency_and_level_scales_are_exact(rate_hz, resolution):
    noise = 0.01 * np.random.default_rng(0).standard_normal(4 * rate_hz)
    tone = 0.1 * np.sin(2 * np.pi * 2000 * np.arange(4 * rate_hz) / rate_hz)
    spectrogram = Spectrogram(rate_hz, resolution)
    _, cells = spectrogram.process_block((noise + tone).astype(np.float32), is_final=True)
    assert len(cells) * resolution.column_s == pytest.approx(4, abs=0.02)
    tone_position = (cells.mean(axis=0).argmax() + 0.5) / resolution.bands
    expected_position = convert_to_slaney_mel(2000) / convert_to_slaney_mel(spectrogram.rate_hz / 2)
    assert tone_position == pytest.approx(expected_position, abs=1 / resolution.bands)
    densities_db = FLOOR_DB + (cells[:, 3 : resolution.bands // 3] - 1.0) * (CEILING_DB - FLOOR_DB) / 254
    expected_density_db = 10 * np.log10(1e-4 / (rate_hz / 2))
    assert 10 * np.log10(np.mean(10 ** (densities_db / 10))) == pytest.approx(expected_density_db, abs=1)


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 20), st.booleans()), min_size=1, max_size=12))
def test_segments_are_contiguous_for_any_order_of_updates(updates):
    buffer = StreamBuffer()
    for start_s, duration_s, is_open in updates:
        segment = SegmentMessage(start_s=start_s, end_s=start_s + duration_s, label="rain")
        buffer.add_update(ViewUpdate(open=segment) if is_open else ViewUpdate(ended=[segment]))
    segments = buffer.get_segments()
    assert segments[-1] == segment
    assert all(earlier.start_s < earlier.end_s == later.start_s for earlier, later in pairwise(segments))


def test_buffer_discards_old_data_and_leaves_gaps_empty():
    buffer = StreamBuffer(capacity_s=10)
    for second in [*range(100), 102]:
        chunk = SpectrogramChunk(start_s=second, column_s=0.25, top_hz=8000, bands=1, cells=bytes([second + 1] * 4))
        segment = SegmentMessage(start_s=second, end_s=second + 1, label="rain")
        buffer.add_update(ViewUpdate(columns=chunk, ended=[segment]))
        buffer.add_audio(TimedAudio(second, 100, np.full(100, second, np.float32)))
    start_s, end_s, cells = buffer.spectrogram.read_pooled(0, 103, 103)
    assert (start_s, end_s) == (93, 103)
    assert cells[:, 0].tolist() == [94, 95, 96, 97, 98, 99, 100, 0, 0, 103]
    assert [segment.label for segment in buffer.get_segments(99.5, 103)] == ["rain", "gap", "rain"]
    assert len(buffer.closed_segments) <= 10
    assert np.unique(buffer.read_audio(0, 200).samples).tolist() == [*range(92, 100), 102]


def create_buffer(*segments):
    """Each segment is a label, a duration in seconds, and the scores of each of its seconds."""
    buffer = StreamBuffer()
    start_s = 0
    for label, duration_s, scores in segments:
        segment = SegmentMessage(start_s=start_s, end_s=start_s + duration_s, label=label, confidence=0.9)
        rankings = [TopScores(time_s=start_s + second + 0.5, scores=scores) for second in range(duration_s) if scores]
        buffer.add_update(ViewUpdate(ended=[segment], rankings=rankings))
        start_s += duration_s
    return buffer


def test_summary_has_the_label_with_the_most_time_and_that_labels_scores():
    dog = "dog", 6, {"quiet": 0.5, "dog": 0.4, "cat": 0.1}
    buffer = create_buffer(dog, ("rain", 8, {"rain": 1.0}), dog, ("gap", 30, {}))
    summary = summarise_span(buffer, 0, 50)
    assert summary.label == "dog"
    assert summary.time_fraction == pytest.approx(0.6)
    assert summary.confidence == pytest.approx(0.9)
    assert dict(summary.scores) == pytest.approx({"dog": 0.8, "cat": 0.2})
    assert summarise_span(buffer, 5, 13).label == "rain"
    assert summarise_span(buffer, 25, 30).label == "gap"
    assert summarise_span(buffer, 60, 70) is None


def test_handover_keeps_one_connection_open_and_closes_it_last():
    events = []

    def connect():
        events.append("opened")
        try:
            yield from range(100)
        finally:
            events.append("closed")

    handover = ConnectionHandover(connect)
    first_reader = handover.connect()
    assert next(first_reader) == 0
    handover.request_handover()
    first_reader.close()
    second_reader = handover.connect()
    assert next(second_reader) == 1
    assert events == ["opened"]
    second_reader.close()
    assert events == ["opened", "closed"]

    third_reader = handover.connect()
    assert next(third_reader) == 0
    handover.request_handover()
    third_reader.close()
    handover.close()
    assert events == ["opened", "closed"] * 2
