"""Distils networks together into WORK/ARCH.safetensors, after `recipes.prepare`.

python -m recipes.train WORK cpu 600 mclnn-light frito-tiny
python -m recipes.train WORK cuda 20 mclnn-light mclnn-wide frito-tiny

The third argument is the duration in minutes. Networks that the shipped models have start from their weights. The same
command resumes an interrupted run.
"""

import json
import logging
import sys
from dataclasses import asdict, replace
from pathlib import Path

from edge_sc.models.presets import PRESETS, Preset
from edge_sc.models.weights import write_weights
from edge_sc.training.distillation import train_networks
from edge_sc.training.options import TrainingOptions
from recipes.manifest import read_manifest

INITIAL_MODELS = {"mclnn-light": "light", "frito-tiny": "default"}
# At the CPU's batch size, 1.2e-3 cost the MCLNN accuracy. The GPU's rates have not been tried.
LEARNING_RATES = {
    "cpu": {"mclnn-light": 4e-4, "mclnn-wide": 2e-3, "frito-tiny": 6e-4},
    "cuda": {"mclnn-light": 3e-3, "mclnn-wide": 3.5e-3, "frito-tiny": 2e-3},
}
EPOCHS = 10_000  # more than the time limit allows
PASSES_PER_CROP = {"cuda": 2, "cpu": 4}
BATCH_SIZES = {"cuda": 1024, "cpu": 64}


def build_preset(architecture: str, device: str) -> Preset:
    """A run this long needs neither dropout nor patchout."""
    preset = PRESETS[architecture]
    changes = (
        {"dropped_columns": 0} if preset.network.kind == "frito" else {"dense_dropout": 0.0, "output_dropout": 0.0}
    )
    return replace(
        preset,
        network=preset.network.model_copy(update=changes),
        learning_rate=LEARNING_RATES[device][architecture],
        weight_decay=0.08,
        batch_size=BATCH_SIZES[device],
        epochs=EPOCHS,
        init=INITIAL_MODELS.get(architecture),
    )


def build_options(work_directory: Path, device: str, duration_s: float) -> TrainingOptions:
    return TrainingOptions(
        device=device,
        variants=EPOCHS // PASSES_PER_CROP[device],
        teachers=(str(work_directory / "teacher"),),
        microphones=work_directory / "microphones",
        time_limit_s=duration_s,
        use_compiler=device == "cuda",
    )


def main(work_directory: Path, device: str, duration_s: float, architectures: list[str]) -> None:
    presets = [build_preset(architecture, device) for architecture in architectures]
    options = build_options(work_directory, device, duration_s)
    networks, space = train_networks(read_manifest(work_directory), presets, options, work_directory)
    (work_directory / "label_space.json").write_text(json.dumps(asdict(space)))
    for architecture, network in zip(architectures, networks, strict=True):
        # Rounded to float16, the weights take half the space.
        write_weights(work_directory / f"{architecture}.safetensors", network.half().float())


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("edge_sc").setLevel(logging.INFO)
    main(Path(sys.argv[1]).resolve(), sys.argv[2], 60 * float(sys.argv[3]), sys.argv[4:])
