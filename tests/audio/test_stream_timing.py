"""The backlog and the bursts of HTTP streams, on a simulated clock."""

import numpy as np
import pytest

from edge_sc.audio.messages import AudioBlock
from edge_sc.audio.stream_timing import skip_backlog, track_segment_latency

BLOCK_S = 0.125


class SimulatedStream:
    """Each block's one sample is the time at which its recording ended. The client connects at time 0."""

    def __init__(self):
        self.time_s = 0.0

    def get_time_s(self):
        return self.time_s

    def generate_blocks(self, start_s, end_s, get_arrival_s):
        for recorded_s in np.arange(start_s + BLOCK_S, end_s + BLOCK_S / 2, BLOCK_S):
            self.time_s = max(self.time_s + 1e-4, get_arrival_s(recorded_s))
            yield AudioBlock(np.array([[recorded_s]]), 1 / BLOCK_S)


def test_a_burst_on_connect_is_skipped_and_the_rest_is_complete():
    stream = SimulatedStream()
    blocks = skip_backlog(stream.generate_blocks(-16, 5, float), stream.get_time_s)
    times_s = [block.samples.item() for block in blocks]
    assert 0 < times_s[0] <= 1 + BLOCK_S
    assert times_s == np.arange(times_s[0], 5.01, BLOCK_S).tolist()


@pytest.mark.parametrize("segment_s", [2, 6, 10])
def test_segments_are_dated_consecutively_despite_polling_jitter(segment_s):
    delays_s = np.random.default_rng(0).uniform(0, segment_s / 2, 51)

    def get_arrival_s(recorded_s):
        index = int(np.ceil(recorded_s / segment_s))
        return index * segment_s + delays_s[index] if index else 0

    stream = SimulatedStream()
    blocks = stream.generate_blocks(-segment_s, 50 * segment_s, get_arrival_s)
    recorded_s = []
    previous_arrival_s = 0
    for block in track_segment_latency(blocks, stream.get_time_s):
        recorded_s.append(block.samples.item())
        assert stream.time_s - block.latency_s == pytest.approx(recorded_s[-1], abs=0.15)
        assert stream.time_s - previous_arrival_s < block.max_burst_s
        previous_arrival_s = stream.time_s
    assert recorded_s == np.arange(BLOCK_S, 50 * segment_s + 0.01, BLOCK_S).tolist()
