"""The pipeline's results, with the shipped models."""

from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import open_model
from edge_sc.errors import UserError
from edge_sc.stream.cascade import CascadeOptions
from edge_sc.stream.pipeline import Pipeline, PipelineOptions
from edge_sc.stream.quiet_gate import QuietGateOptions
from edge_sc.stream.result import merge_results
from edge_sc.stream.token_bucket import TokenBucket
from tests.support.helpers import RATE, split_into_chunks


def run_pipeline(model, blocks, rate_hz=RATE, **arguments):
    return merge_results(list(Pipeline(model, rate_hz, **arguments).process_blocks(blocks)))


@settings(max_examples=5)
@given(st.lists(st.integers(500, 99_000), min_size=1, max_size=3))
def test_results_are_independent_of_block_sizes(light_model, demo, sizes):
    stereo = np.stack([demo, demo[::-1] + 0.1], axis=1)
    expected = run_pipeline(light_model, [stereo], 22_050, measure_levels=True)
    actual = run_pipeline(light_model, split_into_chunks(stereo, sizes), 22_050, measure_levels=True)
    assert actual.closed_segments == expected.closed_segments
    np.testing.assert_array_equal(actual.audio, expected.audio)
    np.testing.assert_allclose(actual.levels.seconds["laeq_cb"], expected.levels.seconds["laeq_cb"], atol=1)
    np.testing.assert_allclose(
        [astuple(levels) for levels in actual.levels.closed_segments],
        [astuple(levels) for levels in expected.levels.closed_segments],
        atol=1e-3,
    )


def test_audio_and_decisions_are_contiguous_and_only_the_last_result_is_final(light_model, demo):
    samples = demo[: 5 * RATE + 123]
    results = list(Pipeline(light_model, RATE).process_blocks(split_into_chunks(samples, [1600])))
    frame_count = 0
    for result in results:
        assert result.audio_start_s == frame_count / RATE
        frame_count += len(result.audio)
    assert frame_count == len(samples)
    assert [result.is_final for result in results] == [False] * (len(results) - 1) + [True]
    assert results[-2].open_segment is not None
    assert results[-1].open_segment is None
    times_s = [(decision.start_s, decision.end_s) for decision in merge_results(results).decisions]
    assert times_s == [(index / 2, (index + 1) / 2) for index in range(10)]


def test_oversized_block_gives_one_result(light_model, demo):
    result = Pipeline(light_model, RATE, measure_levels=True).process_block(demo)
    assert (result.audio_start_s, len(result.audio), len(result.levels.seconds)) == (0, len(demo), 40)
    assert len(result.levels.closed_segments) == len(result.closed_segments) == 4


def test_levels_are_not_measured_by_default(light_model, demo):
    assert run_pipeline(light_model, [demo[:RATE]]).levels is None


def test_closed_pipeline_rejects_audio_and_returns_nothing_new(light_model, demo):
    pipeline = Pipeline(light_model, RATE, measure_levels=True)
    pipeline.process_block(demo[: RATE + 100])
    assert pipeline.close().closed_segments
    result = pipeline.close()
    assert (result.closed_segments, result.decisions, len(result.levels.seconds)) == ([], [], 0)
    with pytest.raises(UserError, match="closed"):
        pipeline.process_block(demo)


def test_final_result_precedes_an_input_error(light_model, demo):
    results = Pipeline(light_model, RATE).process_blocks([demo[:RATE], np.zeros((10, 2))])
    next(results)
    assert next(results).closed_segments[-1].end_s == 1
    with pytest.raises(UserError, match="from 1 to 2 channels"):
        next(results)


def test_options_reach_the_quiet_gate(light_model, demo):
    options = PipelineOptions(quiet_gate=QuietGateOptions(silence_dbfs=0))
    result = run_pipeline(light_model, [demo[: 3 * RATE]], options=options)
    assert [segment.label for segment in result.closed_segments] == ["quiet"]


def test_second_stage_skips_silence_and_is_rate_limited(demo):
    model = Model(open_model("default"))
    shuffled = np.random.default_rng(0).permutation(np.tile(demo, 6).reshape(-1, RATE)).ravel()
    assert run_pipeline(model, [np.zeros(20 * RATE)]).second_stage_run_count == 0
    assert 10 < run_pipeline(model, [shuffled]).second_stage_run_count <= 240 / 10 + 3


def test_token_bucket_allows_a_burst_then_the_refill_rate():
    bucket = TokenBucket(capacity=3, refill_interval_s=8, hop_s=0.5, initial_count=3)
    assert [hop for hop in range(40) if bucket.try_acquire_token(hop)] == [0, 1, 2, 16, 32]
    assert [bucket.try_acquire_token(10_000) for _ in range(4)] == [True, True, True, False]


@pytest.mark.parametrize(("skip_score", "expected_run_count"), [(1.1, 2), (0.5, 0)])
def test_short_file_costs_two_second_stage_runs_unless_the_first_is_confident(demo, skip_score, expected_run_count):
    options = PipelineOptions(cascade=CascadeOptions(skip_score=skip_score))
    result = run_pipeline(Model(open_model("default")), [demo[9 * RATE : 14 * RATE]], options=options)
    assert result.second_stage_run_count == expected_run_count
