"""The model directory: format versions, validation, atomic writes and the self-test."""

import json
import os
import shutil

import numpy as np
import pytest
from pydantic import ValidationError

from edge_sc.engine import onnxruntime_check
from edge_sc.engine.backends import load_model
from edge_sc.engine.config import FORMAT_VERSION, ModelConfig
from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import copy_model, open_model
from edge_sc.engine.self_test import read_reference, write_reference
from edge_sc.errors import SelfTestError, UserError
from tests.support.helpers import ROOT

FORMAT_1 = ROOT / "tests/stored/model-1/model"
FORMAT_2 = ROOT / "tests/stored/model-2/model"


def snapshot_files(directory):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.iterdir()}


@pytest.mark.parametrize(("path", "stored_fingerprint"), [(FORMAT_1, "7fe7c5f9"), (FORMAT_2, "6f1701bb")])
def test_a_stored_model_opens_unmodified_with_the_fingerprint_that_logs_store(tmp_path, path, stored_fingerprint):
    copy_path = shutil.copytree(path, tmp_path / "model")
    expected_files = snapshot_files(copy_path)
    directory_mtime_ns = copy_path.stat().st_mtime_ns
    model = Model(open_model(copy_path))
    assert model.config.format_version == FORMAT_VERSION
    assert model.fingerprint == stored_fingerprint
    assert snapshot_files(copy_path) == expected_files
    assert copy_path.stat().st_mtime_ns == directory_mtime_ns  # so no temporary file was created either


def test_a_copy_of_a_format_1_model_is_format_2_with_the_same_fingerprint(tmp_path):
    with copy_model(open_model(FORMAT_1), tmp_path / "copy"):
        pass
    assert json.loads((tmp_path / "copy/config.json").read_text())["format_version"] == 2
    assert Model(open_model(tmp_path / "copy")).fingerprint == Model(open_model(FORMAT_1)).fingerprint


def test_a_directory_whose_name_is_not_utf_8_loads(tmp_path):
    path = shutil.copytree(FORMAT_1, tmp_path / os.fsdecode(b"caf\xe9"))
    assert Model(open_model(path)).fingerprint == Model(open_model(FORMAT_1)).fingerprint


def test_a_changed_detector_changes_the_fingerprint(tmp_path):
    directory = open_model(FORMAT_2)
    with copy_model(directory, tmp_path / "copy", detectors=directory.config.detectors[:1]):
        pass
    assert Model(open_model(tmp_path / "copy")).fingerprint != Model(directory).fingerprint


@pytest.mark.parametrize("version", [0, FORMAT_VERSION + 1, "2", None, [1]])
def test_an_unsupported_format_version_is_rejected(tmp_path, version):
    (tmp_path / "config.json").write_text(json.dumps({"format_version": version}))
    with pytest.raises(UserError, match="upgrade edge-sc"):
        open_model(tmp_path)


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"detection_outputs": ["alarm", "alarm"]}, "'alarm' twice"),
        ({"detectors": [{"label": "alarm"}, {"label": "alarm"}]}, "'alarm' twice"),
        ({"detectors": [{"label": "dog"}]}, "output 'dog', which does not exist"),
        ({"detectors": [{"label": "dog", "outputs": [6]}]}, "output 6, which does not exist"),
        ({"detectors": [{"label": "gap", "outputs": [0]}]}, "'gap' is reserved"),
        ({"detectors": [{"label": "alarm", "refines": "dog"}]}, "not a detectable label"),
        ({"detectors": [{"label": "a", "refines": "b"}, {"label": "b", "refines": "a"}]}, "refines itself"),
        ({"detectors": [{"label": "alarm", "threshold": 1.5}]}, "threshold"),
        ({"scene_groups": [{"label": "a", "outputs": ["dog"]}]}, "not in detection_outputs"),
    ],
)
def test_an_inconsistent_config_is_rejected(changes, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        ModelConfig.model_validate(open_model(FORMAT_2).config.model_dump() | changes)


def test_a_failed_write_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), copy_model(open_model(FORMAT_2), tmp_path / "copy"):
        raise KeyboardInterrupt
    with pytest.raises(UserError, match="twice"), copy_model(open_model(FORMAT_2), tmp_path / "b", outputs=("a", "a")):
        pass
    assert not list(tmp_path.iterdir())


def test_a_file_created_in_the_output_directory_during_a_write_is_kept(tmp_path):
    output_directory = tmp_path / "copy"
    output_directory.mkdir()
    with pytest.raises(OSError, match="not empty"), copy_model(open_model(FORMAT_2), output_directory):
        (output_directory / "notes.txt").write_text("mine")
    assert [path.name for path in tmp_path.rglob("*")] == ["copy", "notes.txt"]


@pytest.mark.parametrize("logit_index", [0, -1], ids=["scene", "detection"])
def test_the_self_test_checks_both_heads(tmp_path, logit_index):
    directory = open_model(shutil.copytree(FORMAT_2, tmp_path / "model"))
    spec = directory.config.networks[0]
    reference = read_reference(directory, spec)
    reference["fp32"] = np.array(reference["fp32"])
    reference["fp32"][logit_index] += 1
    write_reference(directory, spec, **reference)
    with pytest.raises(SelfTestError, match="logit error"):
        Model(directory)


def test_a_graph_of_another_model_fails_the_self_test(tmp_path):
    path = shutil.copytree(FORMAT_2, tmp_path / "model")
    shutil.copy(FORMAT_1 / "mclnn.onnx", path)
    with pytest.raises(SelfTestError, match="different models"):
        Model(open_model(path))


@pytest.mark.parametrize(
    ("backend", "precision", "expected_message"),
    [("gpu", None, "auto, cpu, tensorrt"), ("cpu", "bf16", "fp32, fp16, int8"), ("cpu", "fp16", "no fp16")],
)
def test_an_invalid_back_end_or_precision_lists_the_choices(backend, precision, expected_message):
    with pytest.raises(UserError, match=expected_message):
        load_model(FORMAT_2, backend, precision)


@pytest.mark.parametrize(
    ("online_cores", "version", "is_rejected"),
    [("0-3", "1.23.2", True), ("0-5", "1.23.2", False), ("0-3", "1.27.0", False)],
)
def test_offline_arm_cores_are_reported_before_an_old_onnxruntime_aborts(
    tmp_path, monkeypatch, online_cores, version, is_rejected
):
    (tmp_path / "online").write_text(f"{online_cores}\n")
    (tmp_path / "present").write_text("0-5\n")
    monkeypatch.setattr(onnxruntime_check, "_CPU_DIRECTORY", tmp_path)
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    monkeypatch.setattr("importlib.metadata.version", lambda _name: version)
    onnxruntime_check.check_onnxruntime_import.cache_clear()
    if is_rejected:
        with pytest.raises(UserError, match="nvpmodel"):
            load_model(FORMAT_2, "cpu")
    else:
        assert load_model(FORMAT_2, "cpu").backend == "cpu"
