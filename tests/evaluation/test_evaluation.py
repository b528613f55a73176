"""Excerpts, accuracies and cross-validation."""

import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from edge_sc.errors import UserError
from edge_sc.evaluation.clip import Clip, read_excerpts
from edge_sc.evaluation.confusion_matrix import draw_confusion_matrix
from edge_sc.evaluation.cross_validation import train_folds
from edge_sc.evaluation.metrics import compute_accuracies, evaluate_clips
from tests.support.helpers import RATE

TIME_RANGES = st.tuples(st.integers(0, 39), st.integers(1, 45) | st.just(math.inf)).map(
    lambda pair: (pair[0], pair[0] + pair[1])
)


@pytest.fixture(scope="module")
def demo_path(tmp_path_factory, demo):
    path = tmp_path_factory.mktemp("excerpts") / "demo.wav"
    soundfile.write(path, demo, RATE, "FLOAT")
    return path


@given(st.lists(TIME_RANGES, min_size=1, max_size=6))
def test_excerpts_equal_slices_of_file(demo_path, demo, time_ranges):
    excerpts = {key: np.concatenate(list(blocks)) for key, _, blocks in read_excerpts(demo_path, time_ranges)}
    assert excerpts.keys() == set(time_ranges)
    for (start_s, end_s), samples in excerpts.items():
        np.testing.assert_array_equal(samples.ravel(), demo[start_s * RATE : min(end_s * RATE, len(demo))])


def test_each_excerpt_is_evaluated_separately(demo_path, light_model, caplog):
    clips = [
        Clip(demo_path, "siren", start_s=9, end_s=14, group="a"),
        Clip(demo_path, "birds", end_s=6, group="a"),
        Clip(demo_path, "dog", start_s=100),
        Clip(demo_path, "birds", start_s=10, end_s=15, group="b"),
    ]
    predictions = evaluate_clips(light_model, clips)
    assert [prediction.predicted_label for prediction in predictions] == ["siren", "birds", "siren"]
    assert "start_s (100) is past its end (40 s)" in caplog.text
    assert [(row.name, row.clip_count, row.top_label) for row in compute_accuracies(predictions)] == [
        ("birds", 2, 0.5),
        ("siren", 1, 1),
        ("(group a)", 2, 1),
        ("(group b)", 1, 0),
        ("(all clips)", 3, pytest.approx(2 / 3)),
        ("(mean of labels)", 3, 0.75),
    ]


def test_confusion_matrix_format_follows_suffix(tmp_path, demo_path, light_model):
    predictions = evaluate_clips(light_model, [Clip(demo_path, "birds", end_s=2)])
    draw_confusion_matrix(predictions, tmp_path / "matrix.SVG")
    with pytest.raises(UserError, match="'db' is not supported"):
        draw_confusion_matrix(predictions, tmp_path / "scenes.db")
    (path,) = tmp_path.iterdir()
    assert "<svg" in path.read_text()


@pytest.fixture
def clips(tmp_path):
    (tmp_path / "data").mkdir()
    for fold in (1, 2):
        (tmp_path / f"data/{fold}.wav").write_bytes(b"audio")
    return [Clip(tmp_path / f"data/{fold}.wav", "dog", fold=fold) for fold in (1, 2)]


def list_trained_folds(clips, output_directory, options_fingerprint="mclnn"):
    trained_folds = []

    def train(_clips, model_path):
        model_path.mkdir()
        trained_folds.append(model_path.name)

    train_folds(clips, output_directory, train, options_fingerprint)
    return trained_folds


def test_cross_validation_resumes_after_data_set_moves(tmp_path, clips):
    assert list_trained_folds(clips, tmp_path / "models") == ["fold-1", "fold-2"]
    (tmp_path / "models/fold-2").rmdir()
    shutil.move(tmp_path / "data", tmp_path / "moved")
    moved_clips = [replace(clip, path=tmp_path / "moved" / clip.path.name) for clip in clips]
    assert list_trained_folds(moved_clips, tmp_path / "models") == ["fold-2"]


@pytest.mark.parametrize("change", ["options", "label", "folds", "audio", "no fingerprint"])
def test_cross_validation_rejects_folds_of_another_run(tmp_path, clips, change):
    list_trained_folds(clips, tmp_path / "models")
    match change:
        case "label":
            clips[0] = replace(clips[0], label="cat")
        case "folds":
            clips = [replace(clip, fold=3 - clip.fold) for clip in clips]
        case "audio":
            clips[0].path.write_bytes(b"other")
        case "no fingerprint":
            (tmp_path / "models/fingerprint.txt").unlink()
    with pytest.raises(UserError, match="choose another --out"):
        list_trained_folds(clips, tmp_path / "models", "frito" if change == "options" else "mclnn")
    assert (tmp_path / "models/fold-1").is_dir()
