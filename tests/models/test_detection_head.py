"""Networks with a detection head, and the stored form of their weights."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from edge_sc import Classifier
from edge_sc.dsp.frontend import EDGE_FRONT_END
from edge_sc.engine.architectures import MaskedLayerSpec, MclnnSpec
from edge_sc.engine.config import ModelConfig
from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import open_model
from edge_sc.errors import UserError
from edge_sc.models.export import save_model
from edge_sc.models.factory import build_network, load_network
from edge_sc.models.weights import read_weights, write_weights
from tests.support.helpers import RATE, ROOT, split_into_chunks

BANDS = EDGE_FRONT_END.bands
STORED = ROOT / "tests/stored"


def create_deep_spec(first_bandwidth=8):
    """Seven masked layers of mixed strides, as in a wide MCLNN, but with few units."""
    layer_shapes = (2, first_bandwidth, 2), (1, 5, 2), (1, 9, 1), (1, 9, 2), (1, 17, 1), (1, 17, 2), (1, 33, 1)
    layers = tuple(
        MaskedLayerSpec(hidden=48, order=order, bandwidth=bandwidth, overlap=bandwidth - 1, stride=stride)
        for order, bandwidth, stride in layer_shapes
    )
    return MclnnSpec(
        layers=layers,
        pooled_frames=4,
        dense=(32,),
        dense_dropout=0,
        output_dropout=0,
        form="compact",
        detection_hidden_size=16,
    )


@torch.no_grad()
def test_a_deep_mclnn_streams_its_scene_and_detection_logits(tmp_path):
    torch.manual_seed(0)
    spec = create_deep_spec()
    network = build_network(spec, BANDS, 2, detection_count=3).eval()
    config = ModelConfig(
        name="deep",
        outputs=("a", "b"),
        detection_outputs=("a", "b", "c"),
        front_end=EDGE_FRONT_END,
        hop_frames=2 * spec.stride,
        networks=(spec,),
    )
    save_model(tmp_path / "model", config, [network])
    frames = torch.randn(400, BANDS)
    embeddings = network(frames[None])[1][0, ::2]
    stream = Model(open_model(tmp_path / "model")).networks[0].create_stream(BANDS)
    results = [stream.process_frames(chunk) for chunk in split_into_chunks(frames.numpy(), [7, 90])]
    logits = np.concatenate([outputs[0] for outputs in results if outputs])
    expected_detection_logits = network.detection_output(network.detection_hidden(embeddings).relu())
    np.testing.assert_allclose(logits[:, config.scene_slice], network.output(embeddings), atol=1e-4)
    np.testing.assert_allclose(logits[:, config.detection_slice], expected_detection_logits, atol=1e-4)


def test_a_detection_head_does_not_change_the_scene_scores(demo):
    """The two stored models have the same weights, apart from the detection heads of the second."""
    without_head = Classifier(STORED / "model-1/model", "cpu", "fp32").classify_clip(demo, RATE)
    with_head = Classifier(STORED / "model-2/model", "cpu", "fp32").classify_clip(demo, RATE)
    assert with_head.scores == pytest.approx(without_head.scores, abs=1e-4)


@pytest.mark.parametrize("format_version", [1, 2])
@torch.no_grad()
def test_stored_weights_give_the_logits_of_the_stored_graphs(format_version):
    directory = open_model(STORED / f"model-{format_version}/model")
    for network in Model(directory, "fp32").networks:
        frames = torch.randn(network.spec.window_frames, BANDS, generator=torch.Generator().manual_seed(0))
        logits = load_network(directory, network.spec)(frames[None])[0][0]
        np.testing.assert_allclose(logits, network.score_windows([frames.numpy()])[0], atol=1e-3)


def test_only_live_weights_are_stored_and_they_load_only_into_the_same_mask(tmp_path):
    path = tmp_path / "mclnn.safetensors"
    network = build_network(create_deep_spec(), BANDS, 2)
    write_weights(path, network)
    stored = load_file(path)
    for index, layer in enumerate(network.layers):
        assert f"layers.{index}.weight" not in stored
        assert stored[f"layers.{index}.live_weight"].numel() == layer.mask.sum() * layer.spec.taps

    reloaded = build_network(create_deep_spec(), BANDS, 2)
    reloaded.load_state_dict(read_weights(path, reloaded))
    for actual, expected in zip(reloaded.layers, network.layers, strict=True):
        assert torch.equal(actual.compute_kernel(), expected.compute_kernel())
    with pytest.raises(UserError, match="another architecture"):
        read_weights(path, build_network(create_deep_spec(first_bandwidth=9), BANDS, 2))
