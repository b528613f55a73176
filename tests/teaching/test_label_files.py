import numpy as np
import pytest
import soundfile

from edge_sc import Classifier, UserError
from edge_sc.engine.model_directory import open_model
from edge_sc.teaching.examples import MAX_CHUNKS_PER_LABEL, find_examples, split_into_chunks
from edge_sc.teaching.label_files import Example
from edge_sc.teaching.teach import teach_model
from tests.support.helpers import RATE, run_cli, synthesize_sound

RAVEN_HEADER = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tAnnotation\n"


@pytest.fixture
def recording(tmp_path):
    samples = np.concatenate([synthesize_sound(label, 0, 4) for label in ("hum", "whistle", "hiss")])
    soundfile.write(tmp_path / "Dawn 1.WAV", samples, RATE)
    return tmp_path / "Dawn 1.WAV"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Dawn 1.txt", "0.5\t3.5\tlow hum\n4\t8\twhistle\n"),
        ("dawn 1.wav.TXT", "\ufeff0,500\t3,5\tlow hum \r\n\\\t100.0\t300.0\r\n\r\n4\t8\twhistle\r\n8\t12\tgap"),
        ("Dawn 1_labels.txt", '5E-01 "3.5" "low\xa0hum"\r4\t8\twhistle\t\r\t\t\r'),
        (
            "Dawn 1.Table.1.selections.txt",
            RAVEN_HEADER + "1\tWaveform 1\t1\t0.5\t3.5\tlow hum\n1\tSpectrogram 1\t1\t0.5\t3.5\tlow hum\n"
            "2\tSpectrogram 1\t1\t4,0\t8,0\twhistle\n",
        ),
        (
            "season.txt",
            "Begin Time (s)\tEnd Time (s)\tBegin Path\tFile Offset (s)\tAnnotation\tSpecies\n"
            "60.5\t63.5\tD:\\field\\Dawn 1.WAV\t0.5\t\tlow hum\n64\t68\tD:\\field\\Dawn 1.WAV\t4\t\twhistle\n",
        ),
    ],
    ids=["audacity", "windows", "spreadsheet", "raven views", "raven sequence"],
)
def test_label_file_variants_give_the_same_examples(recording, name, text):
    recording.with_name(name).write_bytes(text.encode())
    recording.with_name("README.txt").write_text("From the garden")
    for data_path in (recording.parent, recording.with_name(name)):
        examples = [(item.path, item.start_s, item.end_s, item.label) for item in find_examples(data_path)]
        assert examples == [(recording, 0.5, 3.5, "low hum"), (recording, 4, 8, "whistle")]


@pytest.mark.parametrize(
    "text",
    [
        '0\t1\t\n1\t2\thum\n5\t6\n7\t8\t""\n',
        RAVEN_HEADER + "1\tWaveform 1\t1\t0\t1\t\n1\tSpectrogram 1\t1\t0\t1\t\n2\tWaveform 1\t1\t1\t2\thum\n"
        "3\tWaveform 1\t1\t5\t6\n4\tWaveform 1\t1\t7\t8\t \n",
    ],
    ids=["audacity", "raven"],
)
def test_unnamed_selections_are_skipped_with_a_count(recording, text):
    recording.with_suffix(".txt").write_text(text)
    process = run_cli("teach", recording, "--model", "light", "--out", recording.parent / "model")
    assert "Skipped selections with no label: 3" in process.stderr
    assert open_model(recording.parent / "model").config.labels == ("hum",)


@pytest.mark.parametrize("output_format", ["raven", "audacity"])
def test_exported_annotations_can_be_edited_and_taught(tmp_path, demo, output_format):
    soundfile.write(tmp_path / "a.flac", demo, RATE)
    text = run_cli("classify", tmp_path / "a.flac", "--format", output_format).stdout
    (tmp_path / "a.txt").write_text(text.replace("siren", "ambulance"))
    teach_model(open_model("light"), find_examples(tmp_path / "a.flac"), tmp_path / "model")
    assert Classifier(tmp_path / "model", "cpu").classify_clip(demo[8 * RATE : 16 * RATE], RATE).label == "ambulance"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\t2\n", "line 1: the label is missing"),
        ("1\t2\ta\n5\t3\tb\n", r"line 2: the end \(3 s\) is before the start"),
        ("1\tnan\ta\n", "'nan' is not a time"),
        ("1\t2 s\ta\n", "'2 s' is not a time"),
        ("1\t2\tDog\n3\t4\tdog\n", "both 'Dog' and 'dog'"),
        ("1\t2\ta\n10\t30\tb\n", "ends at 12.0 s, before its label 'b'"),
        ("1\t2\tquiet\n", "no label to teach"),
        ("".join(f"1\t2\tlabel {index}\n" for index in range(201)), "more than the 200"),
    ],
    ids=range(8),
)
def test_invalid_label_file_gets_an_error_that_names_the_cause(recording, text, message):
    recording.with_suffix(".txt").write_text(text)
    with pytest.raises(UserError, match=message):
        teach_model(open_model("light"), find_examples(recording.parent), recording.parent / "model")
    assert not (recording.parent / "model").exists()


def test_chunk_count_per_label_is_bounded(recording):
    examples = [Example(recording, "a", "", index / 100) for index in range(900)]
    assert len(split_into_chunks(examples)) == MAX_CHUNKS_PER_LABEL
