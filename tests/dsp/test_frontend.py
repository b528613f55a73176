import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers.audio_utils import mel_filter_bank

from edge_sc.dsp.frontend import EDGE_FRONT_END, MCLNN_FRONT_END, PASST_FRONT_END, LogMel, MelStream
from tests.support.helpers import split_into_chunks

KALDI_FRONT_END = PASST_FRONT_END.model_copy(update={"framing": "kaldi"})
NOISE = np.random.default_rng(0).standard_normal(30_000).astype(np.float32) * 0.1


def compute_torch_power(samples, hop_size, window):
    return (
        torch.stft(torch.tensor(samples), 1024, hop_size, len(window), window, return_complex=True).abs().numpy().T ** 2
    )


def test_passt_front_end_matches_a_reference_implementation():
    filterbank = mel_filter_bank(513, 128, 0, 15_000, 32_000, mel_scale="kaldi", triangularize_in_mel_space=True)
    power = compute_torch_power(NOISE[1:] - 0.97 * NOISE[:-1], 320, torch.hann_window(800, periodic=False))
    frames = LogMel(PASST_FRONT_END)(NOISE)
    assert len(frames) == 1 + (len(NOISE) - 1) // 320
    np.testing.assert_allclose(frames, (np.log(power @ filterbank + 1e-5) + 4.5) / 5, atol=1e-3)


def test_mclnn_front_end_matches_a_reference_implementation():
    filterbank = mel_filter_bank(513, 60, 0, 11_025, 22_050, norm="slaney", mel_scale="slaney")
    expected = 10 * np.log10(compute_torch_power(NOISE, 512, torch.hann_window(1024)) @ filterbank) - 20
    np.testing.assert_allclose(LogMel(MCLNN_FRONT_END)(NOISE), expected, atol=1e-3)


@pytest.mark.parametrize("front_end", [EDGE_FRONT_END, MCLNN_FRONT_END, PASST_FRONT_END, KALDI_FRONT_END])
@given(sizes=st.lists(st.integers(40, 9000), min_size=1, max_size=5), length=st.integers(0, len(NOISE)))
def test_frames_do_not_depend_on_block_sizes(front_end, sizes, length):
    log_mel = LogMel(front_end)
    stream = MelStream(log_mel)
    parts = [stream.process_block(block) for block in split_into_chunks(NOISE[:length], [1, *sizes])]
    streamed = np.concatenate([*parts, stream.process_block(NOISE[:0], is_final=True)])
    assert np.array_equal(streamed, log_mel.compute_power(NOISE[:length]))


def test_shipped_front_end_is_invariant_to_dc_offset():
    log_mel = LogMel(EDGE_FRONT_END)
    np.testing.assert_allclose(log_mel(NOISE + 0.3), log_mel(NOISE), atol=1e-3)
