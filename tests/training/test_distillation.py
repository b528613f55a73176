from dataclasses import replace

import pytest
import torch

from edge_sc import UserError
from edge_sc.engine.model_directory import open_model
from edge_sc.evaluation.datasets import load_clips
from edge_sc.models.factory import load_network
from edge_sc.models.presets import PRESETS
from edge_sc.training import distillation, loop
from edge_sc.training.examples import ExampleGenerator
from edge_sc.training.muon import Muon
from edge_sc.training.options import TrainingOptions

PRESET = replace(PRESETS["mclnn-light"], epochs=1, batch_size=4)


def train_network(clips, work_directory, preset=PRESET, **options):
    (network,), space = distillation.train_networks(clips, [preset], TrainingOptions(**options), work_directory)
    return network, space


def train_weights(dataset, work_directory, **options):
    network, _ = train_network(load_clips(dataset), work_directory, **options)
    return torch.cat([tensor.flatten() for tensor in network.state_dict().values()])


def test_resumed_run_equals_an_unbroken_one_and_seeds_matter(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(distillation, "_BATCHES_PER_ROUND", 1)
    expected = train_weights(dataset, tmp_path / "unbroken")
    assert not torch.equal(expected, train_weights(dataset, tmp_path / "unbroken", seed=1))
    calls = []
    generate_examples = ExampleGenerator.generate_examples

    def interrupt_third_round(*arguments):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return generate_examples(*arguments)

    monkeypatch.setattr(loop, "_CHECKPOINT_INTERVAL_S", -1)
    monkeypatch.setattr(ExampleGenerator, "generate_examples", interrupt_third_round)
    with pytest.raises(KeyboardInterrupt):
        train_weights(dataset, tmp_path / "resumed")
    assert torch.equal(train_weights(dataset, tmp_path / "resumed"), expected)
    assert len(calls) == 4 + 1


def test_time_limit_ends_a_long_schedule(dataset, tmp_path):
    train_network(load_clips(dataset), tmp_path, replace(PRESET, epochs=10**5), time_limit_s=0)
    (checkpoint_path,) = tmp_path.glob("checkpoint-*.pt")
    checkpoint = torch.load(checkpoint_path)
    assert checkpoint["fraction"] == 1
    assert checkpoint["step"] == distillation._BATCHES_PER_ROUND


def test_init_keeps_the_output_rows_of_shared_labels(dataset, tmp_path):
    clips = [replace(clip, label="rain") if clip.label == "hiss" else clip for clip in load_clips(dataset)]
    network, space = train_network(clips, tmp_path, replace(PRESET, init="light", learning_rate=0))
    light = open_model("light")
    expected = load_network(light, light.config.networks[0]).output.weight[light.config.outputs.index("rain")]
    assert torch.equal(network.output.weight[space.scene_outputs.index("rain")], expected)


def test_extra_labels_are_detection_outputs_but_no_scene_outputs(dataset, tmp_path):
    clips = [replace(clip, extra_labels=("mains",)) if clip.label == "hum" else clip for clip in load_clips(dataset)]
    network, space = train_network(clips, tmp_path, replace(PRESET, augment=False))
    assert space.scene_outputs == ("hiss", "hum", "whistle")
    assert space.detection_outputs == ("hiss", "hum", "whistle", "mains")
    assert network.detection_output.out_features == 4


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_muon_matches_pytorch(shape):
    torch.manual_seed(0)
    actual = [torch.nn.Parameter(torch.ones(shape)) for _ in range(2)]
    expected = [torch.nn.Parameter(torch.ones(shape)) for _ in range(2)]
    reference = torch.optim.Muon(expected, 0.1, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    optimizer = Muon(actual, 0.1, 0.1)
    for _ in range(3):
        for actual_matrix, expected_matrix in zip(actual, expected, strict=True):
            actual_matrix.grad = torch.randn(shape)
            expected_matrix.grad = actual_matrix.grad.clone()
        optimizer.step()
        reference.step()
    torch.testing.assert_close(actual, expected, atol=0.005, rtol=0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"device": "gpu"}, "device 'gpu'"),
        ({"unlabelled": "."}, "--teacher"),
        ({"preset": replace(PRESETS["mclnn-deep"], init="light")}, "another architecture"),
    ],
)
def test_invalid_options_are_explained(dataset, tmp_path, options, cause):
    with pytest.raises(UserError, match=cause):
        train_network(load_clips(dataset), tmp_path, **options)
