"""Teaching and undo as the window does them, without Qt."""

import shutil
import stat

import pytest

from edge_sc import UserError
from edge_sc.daemon.outputs.view_messages import TimedAudio
from edge_sc.engine.model_directory import open_model
from edge_sc.gui.model_controller import ModelController
from edge_sc.teaching.example_store import ExampleMetadata
from edge_sc.teaching.examples import find_examples
from edge_sc.teaching.teach import teach_model
from tests.support.helpers import RATE, ROOT, synthesize_sound, write_toy_dataset

METADATA = ExampleMetadata(source="test", start_s=0, end_s=3, heard_as="unknown")


def teach_sound(models, label, keep=True):
    audio = TimedAudio(0, RATE, synthesize_sound(label if label in ("hum", "hiss") else "whistle", 0))
    models.select_model(models.teach_example(label, audio, METADATA, None, keep).model)


def undo_operation(models):
    models.select_model(models.undo_operation().model)


def get_taught_labels(models):
    return open_model(models.current_model).config.taught


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_undo_forgets_a_label_when_the_window_is_opened_on_the_taught_model(tmp_path):
    teach_sound(ModelController("light", tmp_path), "hum")
    original_files = read_files(tmp_path / "taught")

    models = ModelController("default", tmp_path)
    models.select_initial_model(str(tmp_path / "examples" / ".." / "taught"), use_taught=False)
    teach_sound(models, "whistle")
    assert get_taught_labels(models) == ("hum", "whistle")
    undo_operation(models)
    assert models.uses_taught_model
    assert read_files(tmp_path / "taught") == original_files
    assert not models.can_undo

    assert models.remove_examples(models.store.list_examples(), keep=True).model == "light"
    assert [path.name for path in tmp_path.iterdir()] == ["examples"]


def test_undo_restores_the_selected_model_and_the_taught_one(tmp_path):
    models = ModelController("light", tmp_path)
    teach_sound(models, "hum", keep=False)
    original_files = read_files(tmp_path / "taught")
    models.select_model("light")
    teach_sound(models, "whistle", keep=True)
    undo_operation(models)
    assert models.current_model == "light"
    assert read_files(tmp_path / "taught") == original_files


@pytest.mark.parametrize("is_base", [True, False])
def test_a_users_model_at_the_taught_path_is_never_deleted(tmp_path, is_base):
    examples = find_examples(write_toy_dataset(tmp_path / "data", range(2), ["hiss"]))
    teach_model(open_model("light"), examples, tmp_path / "taught", keep=True)
    original_files = read_files(tmp_path / "taught")
    models = ModelController("light", tmp_path)
    initial_model = models.select_initial_model(str(tmp_path / "taught") if is_base else None, use_taught=False)

    teach_sound(models, "hum")
    teach_sound(models, "whistle")
    assert get_taught_labels(models) == ("hiss", "hum", "whistle")[0 if is_base else 1 :]
    assert read_files(tmp_path / "taught-previous-1") == original_files
    undo_operation(models)
    assert "whistle" not in get_taught_labels(models)
    undo_operation(models)
    assert models.current_model == initial_model
    assert read_files(tmp_path / "taught") == original_files

    teach_sound(models, "hum")
    models.select_model(models.remove_examples(models.store.list_examples(), keep=True).model)
    assert models.current_model == initial_model
    assert read_files(tmp_path / ("taught" if is_base else "taught-previous-1")) == original_files


def test_failed_teaching_stores_nothing(tmp_path):
    models = ModelController("light", tmp_path)
    with pytest.raises(UserError, match="no label to teach"):
        teach_sound(models, "unknown", keep=False)
    assert list(tmp_path.rglob("*")) == [tmp_path / "examples"]
    assert not models.can_undo


def test_stored_examples_are_private(tmp_path):
    teach_sound(ModelController("light", tmp_path), "hum")
    paths = [tmp_path / "examples", *(tmp_path / "examples").rglob("*")]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o700, 0o600]


def test_examples_of_the_first_release_open_and_can_be_taught(tmp_path):
    shutil.copytree(ROOT / "tests/stored/window-1/examples", tmp_path / "examples")
    (tmp_path / "examples").chmod(0o755)
    models = ModelController("light", tmp_path)
    assert stat.S_IMODE((tmp_path / "examples").stat().st_mode) == 0o700
    kettle, hum = models.store.list_examples()
    assert (kettle.label, hum.label) == ("kettle", "low hum")
    assert hum.metadata == ExampleMetadata(source="garden.wav", start_s=2, end_s=3, heard_as="engine")
    assert (kettle.metadata.box, kettle.metadata.heard_as) == ("shed", "alarm")
    assert "hunter2" not in kettle.metadata.source

    # That release did not mark the model that it taught, and kept its base in window.ini.
    teach_model(open_model("light"), [kettle.to_example(), hum.to_example()], tmp_path / "taught", keep=True)
    models.select_initial_model(str(tmp_path / "taught"), use_taught=True)
    models.select_model(models.remove_examples([kettle], keep=True).model)
    assert get_taught_labels(models) == ("low hum",)
