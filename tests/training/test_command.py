import subprocess
import sys

import numpy as np
import soundfile

from edge_sc import Classifier
from edge_sc.engine.model_directory import open_model
from edge_sc.evaluation.datasets import load_clips
from tests.support.helpers import RATE, run_cli, run_failing_cli, run_jsonl, synthesize_sound, write_toy_dataset


def test_trained_model_is_evaluated_and_neighbouring_input_is_kept(tmp_path):
    dataset = write_toy_dataset(tmp_path / "model.training")
    run_cli("train", dataset, "--arch", "mclnn-shallow", "--epochs", 25, "--out", tmp_path / "model")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "model.training"]
    assert len(load_clips(dataset)) == 18

    unseen = write_toy_dataset(tmp_path / "unseen", seeds=range(20, 23))
    (unseen / "hum" / "broken.wav").write_bytes(b"")
    table = run_jsonl("evaluate", unseen, "--model", tmp_path / "model", "--confusion", tmp_path / "c.png", status=1)
    clip_counts = {row["label"]: row["clips"] for row in table}
    assert clip_counts == {"hiss": 3, "hum": 3, "whistle": 3, "(all clips)": 9, "(mean of labels)": 9}
    assert {row["accuracy_percent"] for row in table} == {100}
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")
    assert "not empty" in run_failing_cli("train", dataset, "--arch", "mclnn-shallow", "--out", tmp_path / "model")


def test_cross_validation_tests_every_clip_once_and_refuses_foreign_folds(dataset, tmp_path):
    lines = ["file,label,fold,group"]
    for clip in load_clips(dataset):
        seed = int(clip.path.stem[-1])
        lines.append(f"{clip.path},{clip.label},{seed % 2},mic{seed < 2:d}")
    listing = tmp_path / "list.csv"
    listing.write_text("\n".join(lines))
    options = ["--epochs", 40, "--cross-validate", "--out", tmp_path / "folds"]
    run_cli("train", listing, "--arch", "mclnn-shallow", *options)
    rows = run_jsonl("evaluate", listing, "--cross-validate", "--model", tmp_path / "folds")
    table = {row["label"]: row for row in rows}
    assert [table[name]["clips"] for name in ("(fold 0)", "(fold 1)", "(group mic1)", "(all clips)")] == [9, 9, 6, 18]
    assert table["(all clips)"]["accuracy_percent"] > 90
    assert "this architecture" in run_failing_cli("train", listing, "--arch", "mclnn-deep", *options)


def test_two_processes_train_a_frito_from_initial_weights_and_a_teacher(dataset, tmp_path):
    microphones = tmp_path / "microphones"
    microphones.mkdir()
    soundfile.write(microphones / "dull.wav", np.hanning(8) / 8, RATE)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    options = ["--arch", "frito-tiny", "--init", "default", "--teacher", "light", "--microphones", microphones]
    options += ["--unlabelled", dataset / "hum", "--epochs", "16", "--batch-size", "8", "--out", tmp_path / "model"]
    command = [*launcher, "--local-addr=127.0.0.1", "-m", "edge_sc", "train", dataset, *options]
    process = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr
    assert process.stderr.count("Step 36 (100%)") == 1
    classifier = Classifier(tmp_path / "model")
    labels = ("hiss", "hum", "whistle")
    assert tuple(classifier.classify_clip(synthesize_sound(label, 99), RATE).label for label in labels) == labels
    assert open_model(tmp_path / "model").config.detection_outputs == labels


def test_missing_extra_names_the_install_command(dataset, tmp_path):
    code = "import sys; sys.modules['torch'] = None; from edge_sc.cli.main import main; main()"
    command = [sys.executable, "-c", code, "train", dataset, "--arch", "mclnn-deep", "--out", tmp_path]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1
    (line,) = process.stderr.splitlines()
    assert "[train]" in line
