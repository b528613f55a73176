"""Events over backgrounds: F1, onset error and false detections, beside YAMNet and mn04.

    python -m benchmarks.detections DATA WORK [MODEL...] [--split validation]

WORK is the directory of `recipes.prepare`, which lists the held-out screams and generated alarms too. Our models run
through `Classifier.detect` at their default settings; for the fine labels' rows, those are all switched on.
 Each peer gets its best single threshold on the scored mixtures.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.special import expit

from benchmarks.peers import RATE_HZ, Mn04, Yamnet
from benchmarks.timing import print_table
from edge_sc import Classifier
from edge_sc.engine.label_hierarchy import find_ancestors
from edge_sc.engine.vocabulary import FINE_LABEL_CLASSES, LABEL_CLASSES
from edge_sc.evaluation.mixtures import (
    BACKGROUND_SOUNDS,
    generate_mixtures,
    group_by_label,
    join_background,
    read_labelled_audio,
)
from edge_sc.models.importers.options import read_labels
from recipes.manifest import read_manifest

EVENT_LABELS = (
    *("alarm", "baby_cry", "bang", "bells", "cat", "cough"),
    *("dog", "glass_break", "horn", "laughter", "poultry", "siren"),
)
FINE_LABELS = tuple(FINE_LABEL_CLASSES)
MIXTURES_PER_LABEL = 48
BACKGROUND_LEVEL_DBFS = -25
MN04_WINDOW_S = 4
MN04_HOP_S = 2


def build_presence(label_sets, labels):
    return np.array([[label in label_set for label in labels] for label_set in label_sets])


def compute_f1(is_detected, is_true):
    return 200 * (is_detected & is_true).sum() / max(1, is_detected.sum() + is_true.sum())


def list_reported_labels(detection):
    """A `gunshot` is also a `bang`."""
    return {detection.label, *find_ancestors([], [detection.label])[detection.label]}


def create_peer_scorers(data_directory):
    """Each maps samples to the peak score of every label in EVENT_LABELS."""
    yamnet = Yamnet(data_directory)
    mn04 = Mn04(data_directory)

    def score_mn04(samples):
        starts = range(0, len(samples) - MN04_WINDOW_S * RATE_HZ + 1, MN04_HOP_S * RATE_HZ)
        return expit(np.concatenate([mn04(samples[start : start + MN04_WINDOW_S * RATE_HZ])[0] for start in starts]))

    def create_scorer(score, class_names):
        groups = [
            [class_names.index(name) for name in LABEL_CLASSES[label] if name in class_names] for label in EVENT_LABELS
        ]

        def score_labels(samples):
            peaks = score(samples).max(axis=0)
            return [peaks[group].max() for group in groups]

        return score_labels

    return {
        "YAMNet": create_scorer(lambda samples: yamnet(samples)[0], yamnet.labels),
        "mn04": create_scorer(score_mn04, read_labels(data_directory / "peers" / "mn04_527_labels.csv")),
    }


def measure_peer_f1(score_labels, mixtures):
    scores = np.array([score_labels(mixture.samples) for mixture in mixtures])
    is_true = build_presence([mixture.event_labels for mixture in mixtures], EVENT_LABELS)
    return max(compute_f1(scores >= threshold, is_true) for threshold in np.unique(scores[is_true]))


def measure_events(classifier, mixtures, labels, selected_labels=None):
    """Presence as [mixtures, labels], detected and true, and the onset error of each event that was found."""
    reported_labels = []
    onset_errors_s = []
    for mixture in mixtures:
        detections = classifier.detect(mixture.samples, RATE_HZ, selected_labels)
        reported_labels.append({label for detection in detections for label in list_reported_labels(detection)})
        onsets_s = [item.start_s for item in detections if mixture.event_labels[0] in list_reported_labels(item)]
        if onsets_s:
            onset_errors_s.append(abs(onsets_s[0] - mixture.onset_s))
    is_true = build_presence([mixture.event_labels for mixture in mixtures], labels)
    return build_presence(reported_labels, labels), is_true, onset_errors_s


def generate_background_streams(backgrounds):
    """Each background label's recordings joined to their total duration, so each is heard about once."""
    rng = np.random.default_rng(0)
    for recordings in group_by_label(backgrounds).values():
        samples = [recording.samples for recording in recordings]
        yield join_background(samples, RATE_HZ, sum(map(len, samples)), rng) * 10 ** (BACKGROUND_LEVEL_DBFS / 20)


def format_precision_and_recall(is_detected, is_true):
    true_count = (is_detected & is_true).sum()
    return f"{100 * true_count / max(1, is_detected.sum()):.0f}, {100 * true_count / is_true.sum():.0f}"


def measure_model(model, mixtures, fine_mixtures, background_streams):
    classifier = Classifier(model)
    is_detected, is_true, onset_errors_s = measure_events(classifier, mixtures, EVENT_LABELS)
    results = {
        "F1": f"{compute_f1(is_detected, is_true):.1f}",
        "Precision, recall": format_precision_and_recall(is_detected, is_true),
        "Median onset error, s": f"{np.median(onset_errors_s):.2f}",
    }
    levels_db = np.array([mixture.event_level_db for mixture in mixtures])
    for level_db in np.unique(levels_db):
        rows = levels_db == level_db
        results[f"F1 at {level_db:+.0f} dB"] = f"{compute_f1(is_detected[rows], is_true[rows]):.1f}"
    for column, label in enumerate(EVENT_LABELS):
        results[f"`{label}`: precision, recall"] = format_precision_and_recall(
            is_detected[:, column], is_true[:, column]
        )
    is_detected, is_true, _ = measure_events(classifier, mixtures + fine_mixtures, FINE_LABELS, LABEL_CLASSES)
    for column, label in enumerate(FINE_LABELS):
        results[f"`{label}`: precision, recall"] = format_precision_and_recall(
            is_detected[:, column], is_true[:, column]
        )
    hours = sum(map(len, background_streams)) / RATE_HZ / 3600
    counts = Counter(item.label for samples in background_streams for item in classifier.detect(samples, RATE_HZ))
    false_counts = [f"{label} {counts[label]}" for label in EVENT_LABELS + FINE_LABELS if counts[label]]
    results[f"False detections in {hours:.2f} h of background"] = ", ".join(false_counts) or "none"
    return results


def build_test_material(work_directory, split):
    """Mixtures of the twelve event labels, mixtures of the fine labels, and background streams."""
    clips = [clip for clip in read_manifest(work_directory) if clip.split == split]
    public_events = [clip for clip in clips if clip.label in EVENT_LABELS and clip.group != "synthetic"]
    fine_events = [clip for clip in clips if clip.extra_labels]
    backgrounds = read_labelled_audio([clip for clip in clips if clip.label in BACKGROUND_SOUNDS], RATE_HZ)
    mixtures = []
    for seed, label in enumerate(EVENT_LABELS):
        events = read_labelled_audio([clip for clip in public_events if clip.label == label], RATE_HZ)
        count = MIXTURES_PER_LABEL // len(group_by_label(events))
        mixtures += generate_mixtures(events, backgrounds, count, RATE_HZ, seed)
    fine_mixtures = generate_mixtures(
        read_labelled_audio(fine_events, RATE_HZ), backgrounds, MIXTURES_PER_LABEL, RATE_HZ
    )
    return mixtures, list(fine_mixtures), list(generate_background_streams(backgrounds))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("models", nargs="*", default=["light", "default"])
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    arguments = parser.parse_args()
    mixtures, fine_mixtures, background_streams = build_test_material(arguments.work_directory, arguments.split)
    columns = {model: measure_model(model, mixtures, fine_mixtures, background_streams) for model in arguments.models}
    row_names = list(columns[arguments.models[0]])
    for name, score_labels in create_peer_scorers(arguments.data_directory).items():
        columns[name] = {"F1": f"{measure_peer_f1(score_labels, mixtures):.1f}"}
    rows = [[name, *(column.get(name, "") for column in columns.values())] for name in row_names]
    print_table([f"{len(mixtures)} mixtures", *columns], rows)


if __name__ == "__main__":
    main()
