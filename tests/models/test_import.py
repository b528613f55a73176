"""Imported models against the libraries that they come from."""

import importlib.util
import os
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import soxr
import torch
from onnx import TensorProto, helper, numpy_helper
from safetensors.torch import save_file
from transformers import ASTConfig, ASTFeatureExtractor, ASTForAudioClassification

from edge_sc import Classifier, UserError
from edge_sc.cli.main import app
from edge_sc.dsp.frontend import PASST_FRONT_END, LogMel
from edge_sc.engine import label_hierarchy
from edge_sc.engine.config import SceneGroup
from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import open_model
from edge_sc.engine.vocabulary import LABEL_CLASSES, SCENE_LABEL_CLASSES
from edge_sc.models.factory import load_network
from edge_sc.models.importers.importer import import_model
from edge_sc.models.importers.options import ImportOptions, read_labels
from tests.support.helpers import RATE, require_dependency, run_cli, run_jsonl


def perturb_parameters(module):
    """New models have zero biases and position embeddings, which would hide conversion errors."""
    torch.manual_seed(0)
    for parameter in module.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return module.eval()


@pytest.mark.parametrize("key_names", ["published", "state_dict"])
@torch.no_grad()
def test_an_ast_gives_the_same_logits_from_the_same_samples(tmp_path, demo, key_names):
    sizes = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 192}
    config = ASTConfig(**sizes, max_length=300, id2label=dict(enumerate(["dog", "quiet", "rain"])))
    ast = perturb_parameters(ASTForAudioClassification(config))
    extractor = ASTFeatureExtractor(max_length=300, mean=-4, std=4)
    ast.save_pretrained(tmp_path / "ast")
    extractor.save_pretrained(tmp_path / "ast")
    if key_names == "state_dict":
        save_file(ast.state_dict(), tmp_path / "ast/model.safetensors")
    import_model(str(tmp_path / "ast"), tmp_path / "model", ImportOptions())

    samples = demo[15 * RATE : 17 * RATE]
    features = extractor(samples, sampling_rate=RATE, return_tensors="pt")["input_values"]
    model = Model(open_model(tmp_path / "model"))
    np.testing.assert_allclose(model.cut_clip_windows(samples, model.networks[0])[0], features[0], atol=2e-3)
    np.testing.assert_allclose(model.embed_clip(samples)[0], ast(features).logits[0], atol=1e-3)
    assert model.config.labels == ("dog", "quiet (class)", "rain")


@pytest.fixture
def passt(monkeypatch):
    require_dependency(importlib.util.find_spec("hear21passt"), "needs: pip install --no-deps hear21passt")
    # Its only use of timm is to download weights, and timm would bring in torchvision.
    monkeypatch.setitem(sys.modules, "timm.models._hub", SimpleNamespace(download_cached_file=None))
    from hear21passt.models.passt import PaSST

    return perturb_parameters(
        PaSST(img_size=(128, 998), stride=10, num_classes=527, embed_dim=128, depth=2, num_heads=2, distilled=True)
    )


@pytest.mark.filterwarnings("ignore:Input image size")
@pytest.mark.parametrize(("prefix", "window_s"), [("", None), ("net.", 4)])
@torch.no_grad()
def test_a_passt_checkpoint_gives_the_same_logits(tmp_path, passt, prefix, window_s):
    weights = {prefix + name: tensor for name, tensor in passt.state_dict().items()}
    torch.save({"state_dict": weights, "epoch": 3} if prefix else weights, tmp_path / "passt.ckpt")
    import_model(
        str(tmp_path / "passt.ckpt"),
        tmp_path / "model",
        ImportOptions([f"c{n}" for n in range(527)], window_s=window_s),
    )
    model = Model(open_model(tmp_path / "model"))
    frames = torch.randn(model.networks[0].spec.window_frames, 128)
    np.testing.assert_allclose(
        model.networks[0].score_windows([frames.numpy()])[0], passt(frames.T[None, None])[0], atol=1e-3
    )
    assert model.config.scores == "sigmoid"


@pytest.mark.filterwarnings("ignore:Input image size")
@torch.no_grad()
def test_a_checkpoint_with_scene_groups_gives_group_maxima_then_its_own_logits(tmp_path, passt):
    torch.save(passt.state_dict(), tmp_path / "passt.pt")
    groups = SceneGroup(label="dog", outputs=("c5", "c9", "c400")), SceneGroup(label="rain", outputs=("c0",))
    options = ImportOptions([f"c{index}" for index in range(527)], window_s=1, scene_groups=groups)
    import_model(str(tmp_path / "passt.pt"), tmp_path / "model", options)
    directory = open_model(tmp_path / "model")
    frames = torch.randn(100, 128)
    expected = passt(frames.T[None, None])[0][0].numpy()
    logits = Model(directory).networks[0].score_windows([frames.numpy()])[0][0]
    np.testing.assert_allclose(logits, [expected[[5, 9, 400]].max(), expected[0], *expected], atol=1e-3)
    reloaded_logits = load_network(directory, directory.config.networks[0])(frames[None])[0][0, 0]
    np.testing.assert_allclose(reloaded_logits, expected, atol=1e-3)


def test_a_frito_checkpoint_keeps_its_mask(tmp_path, passt, monkeypatch):
    torch.save(passt.state_dict(), tmp_path / "frito.pt")
    (tmp_path / "labels.txt").write_text("\n".join(f"c{n}" for n in range(527)))
    monkeypatch.chdir(tmp_path)
    # In this process, which has already imported torch and its exporter.
    app(
        ["import", "frito.pt", "--labels", "labels.txt", "--r", "1", "--v", "8", "--window-s", "1", "--out", "model"],
        standalone_mode=False,
    )
    (spec,) = Model(open_model(tmp_path / "model")).config.networks
    assert (spec.r, spec.v, spec.compute_grid_shape(128)) == (1, 8, (12, 9))


def test_a_checkpoint_that_would_run_code_is_refused(tmp_path):
    class UnsafeObject:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": {}, "callback": UnsafeObject()}, tmp_path / "unsafe.ckpt")
    with pytest.raises(UserError, match="could run code"):
        import_model(str(tmp_path / "unsafe.ckpt"), tmp_path / "model", ImportOptions(["a"]))
    assert [path.name for path in tmp_path.iterdir()] == ["unsafe.ckpt"]


def test_mn04_runs_in_the_daemon_with_its_own_logits(shared, tmp_path, demo):
    peers = shared / "data/peers"
    run_cli("import", peers / "mn04_as.onnx", "--labels", peers / "mn04_527_labels.csv", "--out", tmp_path / "model")
    rows = run_jsonl("daemon", "--input", "demo", "--model", tmp_path / "model")
    assert [row["label"] for row in rows[:3]] == ["birds", "siren", "rain"]

    samples = soxr.resample(demo[: 4 * RATE], RATE, 32_000)
    frames = LogMel(PASST_FRONT_END)(samples).T[None, None]
    expected_logits, expected_embeddings = onnxruntime.InferenceSession(peers / "mn04_as.onnx").run(
        None, {"spec": frames}
    )
    model = Model(open_model(tmp_path / "model"))
    logits, embeddings = model.networks[0].score_windows([frames[0, 0].T])
    np.testing.assert_allclose(logits[:, model.config.detection_slice], expected_logits, atol=1e-3)
    np.testing.assert_allclose(embeddings, expected_embeddings, atol=1e-3)
    np.testing.assert_allclose(model.embed_clip(samples)[1], expected_embeddings[0], atol=1e-3)


@pytest.fixture
def tagger(tmp_path):
    """Frames first, of a fixed length, and with its own sigmoid. Its logits are always 2, 1 and -3."""
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["mean"], axes=[1], keepdims=0),
        helper.make_node("Gemm", ["mean", "w", "b"], ["logits"]),
        helper.make_node("Sigmoid", ["logits"], ["y"]),
    ]
    constants = [
        numpy_helper.from_array(np.float32(v), k) for k, v in {"w": np.zeros((128, 3)), "b": [2, 1, -3]}.items()
    ]
    x, y = (
        helper.make_tensor_value_info(k, TensorProto.FLOAT, v) for k, v in {"x": [1, 200, 128], "y": [1, 3]}.items()
    )
    graph = helper.make_graph(nodes, "g", [x], [y], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), tmp_path / "t.onnx")
    return str(tmp_path / "t.onnx")


def test_a_taggers_own_sigmoid_is_not_applied_twice(tmp_path, tagger, demo):
    import_model(tagger, tmp_path / "model", ImportOptions(["a", "b", "c"]))
    scores = Classifier(tmp_path / "model").classify_clip(demo, RATE).scores
    assert list(scores.values()) == pytest.approx([0.8808, 0.7311, 0.0474], abs=1e-3)


def test_scene_groups_give_a_tagger_scene_labels_and_detection_outputs(tmp_path, tagger, demo):
    groups = SceneGroup(label="first", outputs=("c", "b")), SceneGroup(label="second", outputs=("c",))
    import_model(tagger, tmp_path / "model", ImportOptions(["a", "b", "c"], scene_groups=groups))
    assert open_model(tmp_path / "model").config.detection_outputs == ("a", "b", "c")
    scores = Classifier(tmp_path / "model").classify_clip(demo, RATE).scores
    assert scores == pytest.approx({"first": 0.7311, "second": 0.0474}, abs=1e-3)


@pytest.mark.parametrize(
    ("labels", "cause"), [(None, "--labels"), (["a"], "3 classes, but 1"), (["a", "a", "b"], "twice")]
)
def test_labels_must_match_the_classes(tmp_path, tagger, labels, cause):
    with pytest.raises(UserError, match=cause):
        import_model(tagger, tmp_path / "model", ImportOptions(labels))


@pytest.mark.parametrize("name", ["corrupt.onnx", "corrupt.pt", "corrupt.safetensors"])
def test_a_corrupt_file_is_rejected_by_name(tmp_path, name):
    (tmp_path / name).write_bytes(b"\xff not a model")
    with pytest.raises(UserError, match=name):
        import_model(str(tmp_path / name), tmp_path / "model", ImportOptions(["a"]))


def test_a_label_table_that_was_sorted_keeps_its_indices(tmp_path):
    (tmp_path / "labels.csv").write_text('index;mid;display_name\n1;/m/1;"Bee, wasp"\n0;/m/0;Speech\n')
    assert read_labels(tmp_path / "labels.csv") == ["Speech", "Bee, wasp"]


def test_an_audioset_tagger_gets_the_shipped_labels_unless_classes_are_kept(tmp_path, shared, demo):
    source = str(shared / "data" / "peers" / "mn04_as.onnx")
    class_names = read_labels(shared / "data" / "peers" / "mn04_527_labels.csv")
    import_model(source, tmp_path / "grouped", ImportOptions(class_names))
    import_model(source, tmp_path / "classes", ImportOptions(class_names, keep_classes=True))
    assert Classifier(tmp_path / "classes").labels == tuple(class_names)
    classifier = Classifier(tmp_path / "grouped")
    assert classifier.labels == tuple(SCENE_LABEL_CLASSES)

    siren = demo[8 * RATE : 16 * RATE]
    assert classifier.classify_clip(siren, RATE).label == "siren"
    detections = classifier.detect(siren, RATE, ["siren", "alarm"])
    assert [detection.label for detection in detections] == ["siren"]
    stream = classifier.stream_detections(RATE, ["siren", "alarm"])
    assert [item for block in siren.reshape(-1, 4000) for item in stream.feed(block)] + stream.close() == detections


def test_every_related_label_is_a_shipped_label_or_an_audioset_class(shared):
    known_labels = {*read_labels(shared / "data" / "peers" / "mn04_527_labels.csv"), *LABEL_CLASSES}
    for table in (label_hierarchy._REFINEMENTS, label_hierarchy._COMPETITORS):
        assert {label for key, labels in table.items() for label in (key, *labels)} <= known_labels
