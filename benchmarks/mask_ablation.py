"""Does FRITO's mask help on unseen microphones? Short runs, alike but for the mask, over several seeds.

    python -m benchmarks.mask_ablation DATA WORK

WORK is the directory of `recipes.prepare`. Finished runs are kept there.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import sets
from benchmarks.accuracy import compute_mean_accuracy, predict_labels
from benchmarks.timing import print_table
from edge_sc import Classifier
from edge_sc.models.presets import PRESETS
from edge_sc.training.options import TrainingOptions
from edge_sc.training.train import train_model
from recipes.manifest import read_manifest

SEEDS = (1, 2)
EPOCHS = 3


def train_variant(work_directory, name, r, seed):
    output_directory = work_directory / f"ablation-{name}-{seed}"
    if not output_directory.exists():
        preset = PRESETS["frito-tiny"]
        preset = replace(preset, epochs=EPOCHS, network=preset.network.model_copy(update={"r": r}), hop_frames=128)
        options = TrainingOptions(
            seed,
            teachers=(str(work_directory / "teacher"),),
            microphones=work_directory / "microphones",
            cache=work_directory,
        )
        clips = [clip for clip in read_manifest(work_directory) if clip.label]
        train_model(clips, preset, options, output_directory)
    return Classifier(output_directory)


def main(data_directory, work_directory):
    test_clips = sets.read_clips(data_directory)
    test_sets = test_clips, sets.simulate_microphones(data_directory, test_clips), sets.read_field_clips(data_directory)
    rows = []
    for name, r in (("masked", 3), ("unmasked", None)):
        classifiers = [train_variant(work_directory, name, r, seed) for seed in SEEDS]
        cells = []
        for clips in test_sets:
            scores = [compute_mean_accuracy(predict_labels(classifier, clips), clips) for classifier in classifiers]
            cells.append(f"{np.mean(scores):.1f} ({', '.join(f'{score:.1f}' for score in scores)})")
        rows.append([name, *cells])
    print_table(["Mean (each seed)", "Unseen clips", "Unseen microphones", "Field"], rows)


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
