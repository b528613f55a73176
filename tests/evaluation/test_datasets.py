import json
import unicodedata

import pytest

from edge_sc.errors import UserError
from edge_sc.evaluation.cross_validation import assign_fold_splits
from edge_sc.evaluation.datasets import list_output_labels, load_clips, select_split
from recipes.splits import split_microphones, split_public_clips


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.mark.parametrize(
    "text",
    [
        "file,label\nin/a.wav,dog\nin/é.wav,Möwe\n",
        "\ufefffile;label;\r\nin/a.wav;dog;\r\n;;\r\n\r\nin/é.wav;Möwe;\r\n;;\r\n",
        'sep=;\n"File Name";"Label"\n"in\\a.wav";"dog"\n"in\\é.wav";"Möwe"',
        "My recordings\n\nnote\t Label \tFile\nloud, near\tdog \t a.wav\n\tMöwe\té.wav\n",
        "file, label\rin/a.flac, dog\r" + unicodedata.normalize("NFD", "in/é.wav, Möwe\r"),
    ],
)
def test_csv_dialects_give_same_clips(tmp_path, text):
    create_files(tmp_path, "in/a.wav", "in/é.wav")
    (tmp_path / "list.csv").write_bytes(text.encode())
    loaded = [(clip.path, clip.label) for clip in load_clips(tmp_path / "list.csv")]
    assert loaded == [(tmp_path / "in/a.wav", "dog"), (tmp_path / "in/é.wav", "Möwe")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"x/a.wav,dog\n", "header row"),
        (b"file,label\nx/a.wav,\n", "line 2: the label is missing"),
        (b"file,label\n\nb.wav,dog\n", "line 3: b.wav is not in"),
        (b"file,label\na.wav,dog\n", "matches 2 files"),
        (b"file,label\nx/a.wav,dog,big\n", "more cells"),
        (b"file,label,fold\nx/a.wav,dog,one\n", "fold 'one'"),
        (b"file,label\nx/a.wav,dog\ny/a.wav,Dog\n", "one way"),
        (b"file,label\nx/a.wav,gap\n", "reserved"),
        (b"file,label\nx/a.wav,M\xf6we\n", "UTF-8"),
        (b"file,label,start_s\nx/a.wav,dog,0:05\n", "line 2: start_s '0:05' is not a number"),
        (b"file,label,start_s,end_s\nx/a.wav,dog,5,2\n", "not after start_s"),
        (b"file;label;start_s;end_s\nx/a.wav;dog;999.5;1,234\n", "thousands separator"),
        (b"file;label;Start (s);End (s)\nx/a.wav;dog;999;1,234\n", "thousands separator"),
        (b"file,label\nx/a.wav,\x1b[32mdog\n", "control character"),
        (b"file,label,split\nx/a.wav,dog,train\nx/a.wav,dog,test\n", "line 3: .* another fold or split"),
        (b"file,label\nx/a.wav,dog|gap\n", "reserved"),
        (b"file,label\n", "no labelled recordings"),
    ],
)
def test_invalid_csv_error_names_cause(tmp_path, content, cause):
    create_files(tmp_path, "x/a.wav", "y/a.wav")
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(UserError, match=cause):
        load_clips(tmp_path / "list.csv")


def test_rows_of_one_excerpt_merge_into_extra_labels(tmp_path):
    create_files(tmp_path, "a.wav")
    rows = ["file;label;start_s;end_s", "a.wav;rain | dog;;", "a.wav;bang;1,5;3", "a.wav;wind|rain;0;"]
    (tmp_path / "list.csv").write_text("\n".join(rows))
    clips = load_clips(tmp_path / "list.csv")
    assert [(clip.label, clip.extra_labels, clip.start_s, clip.end_s) for clip in clips] == [
        ("rain", ("dog", "wind"), None, None),
        ("bang", (), 1.5, 3),
    ]
    assert clips[0].source == clips[1].source


def test_background_labels_are_listed_last(tmp_path):
    create_files(tmp_path, "quiet/a.wav", "rain/deep/a.wav", "wind/a.WAV")
    assert list_output_labels(load_clips(tmp_path)) == ("rain", "wind", "quiet")


def test_tau_layout_has_splits_and_devices(tmp_path):
    names = [f"audio/park-lyon-{index}-0-{device}.wav" for index, device in enumerate(["a", "s4", "b"])]
    create_files(tmp_path, *names, "evaluation_setup/fold1_test.csv")
    lines = [f"{name}\tpark\tlyon-{index}\t{name[:-4].split('-')[-1]}" for index, name in enumerate(names)]
    (tmp_path / "meta.csv").write_text("\n".join(["filename\tscene_label\tidentifier\tsource_label", *lines]))
    for part, name in (("train", names[0]), ("evaluate", names[1])):
        (tmp_path / f"evaluation_setup/fold1_{part}.csv").write_text(f"filename\tscene_label\n{name}\tpark\n")
    assert [(clip.label, clip.split, clip.group) for clip in load_clips(tmp_path)] == [
        ("park", "train", "a"),
        ("park", "test", "s4"),
    ]


def test_nsynth_trains_on_acoustic_and_tests_on_the_rest(shared):
    clips = load_clips(shared / "data/nsynth")
    assert len(clips) == len(json.loads((shared / "data/nsynth/examples.json").read_text()))
    assert {clip.group for clip in select_split(clips, "train")} == {"acoustic"}
    assert {clip.group for clip in select_split(clips, "test")} == {"electronic", "synthetic"}


@pytest.mark.parametrize(
    ("name", "expected_counts"), [("esc10", (400, 10, 5)), ("esc50", (1600, 50, 4)), ("urbansound8k", (2148, 10, 3))]
)
def test_published_layouts_load_completely(shared, name, expected_counts):
    clips = load_clips(shared / "data" / name)
    assert (len(clips), len(list_output_labels(clips)), len(assign_fold_splits(clips))) == expected_counts


def test_fold_after_test_fold_is_validation_split(shared):
    clips = assign_fold_splits(load_clips(shared / "data/esc10"))[5]
    assert {clip.fold: clip.split for clip in clips} == {1: "validation", 2: "train", 3: "train", 4: "train", 5: "test"}


def test_recipe_splits_share_no_source_or_microphone(shared):
    clips = split_public_clips(shared / "data")
    train, validation, test = (
        {clip.source for clip in select_split(clips, split)} for split in ("train", "validation", "test")
    )
    assert not train & validation
    assert not train & test
    assert not validation & test
    training, held_out = split_microphones(shared / "data")
    assert (len(training), len(held_out), set(training) & set(held_out)) == (29, 15, set())
