"""`teach` with eight examples per class, beside mn04, on twenty classes that no model has as labels.

python -m benchmarks.teaching DATA [--model MODEL]... [--draws N]
"""

import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks import sets
from benchmarks.accuracy import compute_mean_accuracy
from benchmarks.timing import print_table
from edge_sc import Classifier
from edge_sc.audio.files import find_audio_files, read_mono
from edge_sc.engine.model_directory import open_model
from edge_sc.evaluation.clip import Clip
from edge_sc.evaluation.datasets import load_clips
from edge_sc.evaluation.mixtures import LabelledAudio, MixtureOptions, generate_mixtures, group_by_label
from edge_sc.labels import UNKNOWN
from edge_sc.models.importers.importer import import_model
from edge_sc.models.importers.options import ImportOptions, read_labels
from edge_sc.teaching.embeddings import write_background
from edge_sc.teaching.examples import convert_clip
from edge_sc.teaching.teach import teach_model
from recipes.splits import list_public_clips, split_by_source, split_public_clips
from recipes.synthetic import RATE_HZ
from recipes.vocabulary import read_class_labels

EXAMPLES_PER_CLASS = 8
MAX_TEST_CLIPS_PER_CLASS = 20
ESC_TASK = "Five ESC-50 classes"
NSYNTH_TASK = "NSynth families"
MIXTURES_PER_CLASS = 6
# ESC-50 classes that the models know only as part of a broader label. Examples come from the training split, and
# test clips from the test split.
MERGED_CLASSES = ("cow", "pig", "sheep", "crow", "mouse_click")
BACKGROUND_LABELS = ("rain", "wind", "waves", "road_traffic", "appliance", "fire", "speech", "music")


def load_tasks(data_directory):
    room_paths = find_audio_files(data_directory / "room_tone")
    trained_classes = read_class_labels(data_directory)
    return {
        ESC_TASK: [clip for clip in load_clips(data_directory / "esc50") if clip.label not in trained_classes],
        NSYNTH_TASK: load_clips(data_directory / "nsynth"),
        "Room tones": [Clip(path, path.stem.split("-")[0], path.stem) for path in room_paths],
    }


def draw_split(clips, seed):
    """Examples, and test clips from other source recordings. Up to half of a class's sources provide examples."""
    rng = np.random.default_rng(seed)
    clips_by_label = defaultdict(dict)
    for clip in clips:
        clips_by_label[clip.label].setdefault(clip.source, []).append(clip)
    examples = []
    test_clips = []
    for label, clips_by_source in clips_by_label.items():
        if len(clips_by_source) < 2:
            continue
        sources = rng.permutation(sorted(clips_by_source))
        groups = [rng.permutation(clips_by_source[source]).tolist() for source in sources]
        training_count = min(EXAMPLES_PER_CLASS, len(groups) // 2)
        round_robin = [
            group[index]
            for index in range(EXAMPLES_PER_CLASS)
            for group in groups[:training_count]
            if index < len(group)
        ]
        examples += [convert_clip(clip) for clip in round_robin[:EXAMPLES_PER_CLASS]]
        held_out = rng.permutation([clip for group in groups[training_count:] for clip in group])
        test_clips += [(read_mono(clip.path, RATE_HZ), label) for clip in held_out[:MAX_TEST_CLIPS_PER_CLASS]]
    return examples, test_clips


def draw_twenty_classes(data_directory, seed):
    """Five ESC-50 classes and ten NSynth families that are in no training data, and `MERGED_CLASSES`."""
    tasks = load_tasks(data_directory)
    examples, test_clips = draw_split(tasks[ESC_TASK] + tasks[NSYNTH_TASK], seed)
    rng = np.random.default_rng(seed)
    public_clips = split_by_source(list_public_clips(data_directory))
    for label in MERGED_CLASSES:
        clips = [clip for clip in public_clips if clip.label == label]
        training_clips = rng.permutation([clip for clip in clips if clip.split == "train"])
        examples += [convert_clip(clip) for clip in training_clips[:EXAMPLES_PER_CLASS]]
        test_clips += [(read_mono(clip.path, RATE_HZ), label) for clip in clips if clip.split == "test"]
    return examples, test_clips


def teach_classifier(model, examples, keep=False):
    """Also returns the CPU time of teaching, in seconds."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        model_path = Path(temporary_directory, "taught")
        start_s = time.process_time()
        teach_model(open_model(model), examples, model_path, keep)
        duration_s = time.process_time() - start_s
        return Classifier(model_path), duration_s


def teach_and_classify(model, examples, clips, keep=False):
    """Returns each clip's result, and the CPU time of teaching in seconds."""
    classifier, duration_s = teach_classifier(model, examples, keep)
    return [classifier.classify_clip(samples, RATE_HZ) for samples, _ in clips], duration_s


def get_top_labels(results):
    return [max(result.scores, key=result.scores.get) for result in results]


def create_test_mixtures(data_directory, test_clips):
    """Each taught class at -6, 0 and +10 dB, over backgrounds of the test split."""
    events = [LabelledAudio(samples, (label,)) for samples, label in test_clips]
    backgrounds = [
        LabelledAudio(read_mono(clip.path, RATE_HZ), (clip.label,))
        for clip in split_public_clips(data_directory)
        if clip.split == "test" and clip.label in BACKGROUND_LABELS
    ]
    options = MixtureOptions(duration_s=10)
    mixtures = []
    # One call for each class, with its own seed and backgrounds, so that few mixtures cover every background.
    for index, recordings in enumerate(group_by_label(events).values()):
        names = np.roll(BACKGROUND_LABELS, index * 2)[:2]
        selected = [background for background in backgrounds if background.labels[0] in names]
        mixtures += generate_mixtures(recordings, selected, MIXTURES_PER_CLASS, RATE_HZ, index, options)
    return mixtures


def compute_f1(detected_label_sets, mixtures):
    """In percent. A mixture counts once for each label reported."""
    hit_count = sum(
        mixture.event_labels[0] in labels for labels, mixture in zip(detected_label_sets, mixtures, strict=True)
    )
    return 200 * hit_count / (sum(map(len, detected_label_sets)) + len(mixtures))


def measure_twenty_classes(model, examples, test_clips, mixtures):
    """The accuracy on clips, the F1 of detections and of segments over backgrounds, and the seconds of teaching."""
    classifier, duration_s = teach_classifier(model, examples)
    predictions = get_top_labels(classifier.classify_clip(samples, RATE_HZ) for samples, _ in test_clips)
    labels = set(classifier.labels)
    detected = [
        {each.label for each in classifier.detect(mixture.samples, RATE_HZ, classifier.labels)} for mixture in mixtures
    ]
    segmented = [
        {each.label for each in classifier.classify(mixture.samples, RATE_HZ)} & labels for mixture in mixtures
    ]
    accuracy = compute_mean_accuracy(predictions, test_clips)
    return accuracy, compute_f1(detected, mixtures), compute_f1(segmented, mixtures), duration_s


def print_side_effects(model, examples, test_clips, known_clips):
    classifier = Classifier(model)
    known_count = len(known_clips)
    base_labels = get_top_labels(classifier.classify_clip(samples, RATE_HZ) for samples, _ in known_clips)
    results, duration_s = teach_and_classify(model, examples, known_clips + test_clips, keep=True)
    labels = get_top_labels(results)
    accuracy_before = compute_mean_accuracy(base_labels, known_clips)
    accuracy_after = compute_mean_accuracy(labels[:known_count], known_clips)
    print(f"{model}: teaching {len(examples)} examples took {duration_s:.1f} s")
    print(f"  --keep: old labels {accuracy_before:.1f} before, {accuracy_after:.1f} after")
    print(f"  --keep: taught labels {compute_mean_accuracy(labels[known_count:], test_clips):.1f} among all")

    results, _ = teach_and_classify(model, examples, known_clips + test_clips)
    is_unknown = np.array([result.label == UNKNOWN for result in results])
    other_rate = is_unknown[:known_count].mean()
    taught_rate = is_unknown[known_count:].mean()
    print(f"  without --keep: unknown for {other_rate:.0%} of other sounds and {taught_rate:.0%} of the taught ones")


def import_peer(data_directory, output_directory):
    """mn04, given the same background embeddings as the shipped models."""
    labels = read_labels(data_directory / "peers" / "mn04_527_labels.csv")
    import_model(str(data_directory / "peers" / "mn04_as.onnx"), output_directory, options=ImportOptions(labels=labels))
    validation_clips = [clip for clip in split_public_clips(data_directory) if clip.split == "validation"]
    write_background(open_model(output_directory), validation_clips)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", action="append", help="default: light and default")
    parser.add_argument("--draws", type=int, default=1, help="of the examples; results are averaged")
    parser.add_argument("--side-effects", action="store_true", help="also measure --keep and `unknown`")
    arguments = parser.parse_args()
    models = arguments.model or ["light", "default"]
    draws = []
    for seed in range(arguments.draws):
        examples, test_clips = draw_twenty_classes(arguments.data, seed)
        draws.append((examples, test_clips, create_test_mixtures(arguments.data, test_clips)))
    print(f"{len(examples)} examples, {len(test_clips)} test clips and {len(draws[-1][2])} mixtures in the last draw")
    rows = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        peer_path = Path(temporary_directory, "mn04")
        import_peer(arguments.data, peer_path)
        for model in (peer_path, *models):
            means = np.mean([measure_twenty_classes(model, *draw) for draw in draws], axis=0)
            rows.append([Path(model).name, *(f"{value:.1f}" for value in means)])
    print_table(["", "Clips, accuracy", "Over backgrounds, F1", "The same from segments", "Teaching, s"], rows)
    if arguments.side_effects:
        split = draw_split(load_tasks(arguments.data)[ESC_TASK], seed=0)
        known_clips = sets.read_clips(arguments.data)
        for model in models:
            print_side_effects(model, *split, known_clips)


if __name__ == "__main__":
    main()
