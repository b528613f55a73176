"""The conversion of stream results to write batches."""

from itertools import pairwise

import numpy as np
import pytest

from edge_sc.scenelog.recorder import RunRecorder
from edge_sc.scenelog.records import WriteBatch
from edge_sc.stream.level_statistics import SECOND
from edge_sc.stream.pipeline import Pipeline
from tests.support.helpers import RATE, split_into_chunks
from tests.support.signals import synthesize_noise


def record_batches(model, samples, block_size, to_clock_s=float):
    recorder = RunRecorder(to_clock_s)
    for result in Pipeline(model, RATE, measure_levels=True).process_blocks(split_into_chunks(samples, [block_size])):
        recorder.add_result(result)
        yield recorder.take_batch()


def merge_batches(batches):
    merged = WriteBatch()
    for batch in batches:
        merged.extend(batch)
    return merged


def test_records_are_contiguous_on_the_run_clock(light_model, demo):
    batches = list(record_batches(light_model, demo, 5 * RATE, lambda position_s: 100 + 1.001 * position_s))
    assert [batch.open.end_s for batch in batches[:-1]] == pytest.approx([100 + 5.005 * n for n in range(1, 9)])
    merged = merge_batches(batches)
    assert merged.open is None
    assert merged.ended[0].start_s == 100
    assert all(earlier.end_s == later.start_s for earlier, later in pairwise(merged.ended))
    assert sum(record.duration_s for record in merged.ended) == 40


def test_second_levels_are_split_into_blocks_of_300(light_model):
    merged = merge_batches(record_batches(light_model, synthesize_noise(-60, 310.5, RATE), 7 * RATE))
    blocks = [(block.start_s, block.end_s, len(block.seconds) // SECOND.itemsize) for block in merged.blocks.values()]
    assert blocks == [(0, 300, 300), (300, 310.5, 11)]


@pytest.mark.parametrize("duration_s", [0.3, 10, 29])
@pytest.mark.parametrize("fault", ["zeros", "offset", "least significant bit"])
def test_short_recording_with_no_signal_is_a_dead_signal_gap(light_model, fault, duration_s):
    frame_count = round(duration_s * RATE)
    samples = {
        "zeros": np.zeros(frame_count),
        "offset": np.full(frame_count, 0.3),
        "least significant bit": np.random.default_rng(0).integers(-1, 2, frame_count) / 2**15,
    }[fault]
    (record,) = merge_batches(record_batches(light_model, samples, RATE)).ended
    assert (record.label, record.cause, record.duration_s, record.levels) == ("gap", "dead signal", duration_s, None)
