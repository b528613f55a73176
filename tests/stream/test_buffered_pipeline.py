"""Buffering short blocks changes neither the results nor the block that returns them."""

import numpy as np
import pytest

from edge_sc import Classifier, UserError
from edge_sc.engine.backends import load_model
from edge_sc.stream.buffered_pipeline import BufferedPipeline
from edge_sc.stream.pipeline import Pipeline


def get_scores(results):
    return [decision.scores.tolist() for result in results for decision in result.decisions]


@pytest.mark.parametrize("rate_hz", [8000, 11_025, 16_000, 44_100, 48_000])
def test_each_decision_is_returned_with_the_same_block_as_without_buffering(rate_hz):
    model = load_model("light", "cpu")
    rng = np.random.default_rng(rate_hz)
    reference = Pipeline(model, rate_hz)
    pipeline = BufferedPipeline(Pipeline(model, rate_hz))
    block_count = 400
    buffered_count = 0
    for index in range(block_count):
        block = rng.normal(0, 0.1, (rng.integers(rate_hz // 40), 2)).astype(np.float32)
        if index // 100 == 1:
            block = (block * 2**15).astype(np.int16)
        expected_scores = get_scores([reference.process_block(block)])
        is_buffered = pipeline.try_buffer_block(block)
        assert get_scores([] if is_buffered else pipeline.process_block(block)) == expected_scores
        buffered_count += is_buffered
        block[:] = 0  # an audio callback reuses its array
    assert get_scores([pipeline.close()]) == get_scores([reference.close()])
    assert buffered_count > 0.9 * block_count


def test_buffering_defers_no_error():
    stream = Classifier("light", "cpu").stream(16_000)
    stream.feed(np.zeros(10))
    stream.feed(np.zeros(10))
    with pytest.raises(UserError, match="from 1 to 2 channels"):
        stream.feed(np.zeros((10, 2)))
    assert stream.close()[-1].end_s == 20 / 16_000
    with pytest.raises(UserError, match="closed"):
        stream.feed(np.zeros(10))
