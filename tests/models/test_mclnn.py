"""The exported, streamed and grouped MCLNN against PyTorch run on one segment at a time."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_sc.engine.architectures import MaskedLayerSpec
from edge_sc.engine.config import ModelConfig
from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import open_model
from edge_sc.models.export import save_model
from edge_sc.models.factory import build_network, load_network
from edge_sc.models.masks import mclnn_mask
from edge_sc.models.mclnn import Deltas, MaskedConditional
from edge_sc.models.presets import PRESETS
from tests.support.helpers import split_into_chunks


@pytest.fixture(scope="module", params=["mclnn-shallow", "mclnn-deep", "clnn-shallow", "light"])
def network_and_model(request, tmp_path_factory):
    if request.param == "light":
        directory = open_model("light")
        return load_network(directory, directory.config.networks[0]), Model(directory)
    torch.manual_seed(0)
    preset = PRESETS[request.param]
    network = build_network(preset.network, preset.front_end.bands, 5).eval()
    for name, parameter in network.named_parameters():
        if "weight" not in name:
            parameter.data.normal_(0, 0.3)
    config = ModelConfig(
        name="m",
        outputs=tuple("abcde"),
        front_end=preset.front_end,
        hop_frames=preset.hop_frames,
        networks=(preset.network,),
    )
    output_directory = tmp_path_factory.mktemp("model")
    save_model(output_directory, config, [network])
    return network, Model(open_model(output_directory))


def create_random_frames(model, count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, model.config.front_end.bands), np.float32)


@torch.no_grad()
def score_each_segment(network, frames, hop):
    return network(torch.tensor(frames).unfold(0, network.spec.window_frames, hop).transpose(1, 2))[0][:, 0].numpy()


def score_stream(stream, frames, sizes):
    results = [stream.process_frames(block) for block in split_into_chunks(frames, sizes)]
    return np.concatenate([outputs[0] for outputs in results if outputs])


@settings(max_examples=8)
@given(sizes=st.lists(st.integers(1, 200), min_size=1, max_size=4))
def test_the_stream_equals_the_segments_for_any_block_sizes(network_and_model, sizes):
    network, model = network_and_model
    frames = create_random_frames(model, 400)
    logits = score_stream(model.networks[0].create_stream(frames.shape[1]), frames, sizes)
    np.testing.assert_allclose(logits, score_each_segment(network, frames, model.config.hop_frames), atol=1e-3)


def test_a_nan_affects_only_the_windows_that_contain_it(network_and_model):
    network, model = network_and_model
    frames = create_random_frames(model, 500)
    hop = model.config.hop_frames
    expected = score_each_segment(network, frames, hop)
    frames[200] = np.nan
    logits = score_stream(model.networks[0].create_stream(frames.shape[1]), frames, [500])
    starts = np.arange(len(expected)) * hop
    is_unaffected = (starts > 200) | (starts + network.spec.window_frames <= 200)
    assert is_unaffected[0]
    assert is_unaffected[-1]
    assert not is_unaffected.all()
    np.testing.assert_allclose(logits[is_unaffected], expected[is_unaffected], atol=1e-3)


def test_states_are_bit_identical_one_window_after_any_history(network_and_model):
    """No rounding error outlives its window, so the logits cannot drift in a run of any length."""
    _, model = network_and_model
    network = model.networks[0]
    frames = create_random_frames(model, network.warm_up_frames + network.spec.window_frames)
    outputs_by_history = []
    for gain in (0, 30, 1e6):
        history = gain * create_random_frames(model, 64 * network.hop_frames, seed=1)
        _, _, *states = network.runner.run_all([[history[None], *network.runner.create_initial_states()]])[0]
        logits, _, *states = network.runner.run_all([[frames[None], *states]])[0]
        outputs_by_history.append([logits[0, -1], *states])
    for outputs in outputs_by_history[1:]:
        for actual, expected in zip(outputs, outputs_by_history[0], strict=True):
            np.testing.assert_array_equal(actual, expected)


def test_the_layer_matches_the_published_formula():
    layer = MaskedConditional(12, MaskedLayerSpec(hidden=7, order=2, bandwidth=4, overlap=-1)).requires_grad_(False)
    layer.bias.normal_()
    layer.slope.normal_()
    x = torch.randn(9, 12)
    weights = layer.weight.view(7, 12, 5).permute(2, 1, 0) * torch.tensor(mclnn_mask(12, 7, 4, -1))
    z = torch.stack([layer.bias + sum(x[t + u] @ weights[u] for u in range(5)) for t in range(5)])
    torch.testing.assert_close(layer(x.T[None])[0].T, z.clamp(min=0) + layer.slope.T * z.clamp(max=0))


def test_deltas_are_slopes_per_frame():
    features = Deltas(1)(3 * torch.arange(12.0)[None, None])
    torch.testing.assert_close(features[0], torch.tensor([[12.0, 15, 18, 21], [3, 3, 3, 3]]))


def test_presets_have_the_published_sizes():
    names = "mclnn-shallow", "mclnn-shallow-esc50", "mclnn-deep"
    assert [PRESETS[name].network.segment_frames for name in names] == [81, 69, 101]
    (layer,) = build_network(PRESETS["mclnn-shallow"].network, 60, 10).layers
    assert (layer.weight.numel(), layer.compute_kernel().count_nonzero()) == (1_116_000, 154_380)
