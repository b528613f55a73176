"""Makes the shipped `light` and `default` from the trained networks in WORK.

    python -m recipes.package WORK [light|default]...

INT8 ranges come from training audio; confidences, thresholds and the background come from the validation recordings.
The test recordings are unused.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from edge_sc.calibration.confidence import fit_confidence
from edge_sc.calibration.detectors import calibrate_detectors
from edge_sc.calibration.int8 import calibrate_int8
from edge_sc.engine.config import DetectorDefaults, DetectorSpec, ModelConfig
from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import SHIPPED_DIRECTORY, copy_model, open_model
from edge_sc.engine.vocabulary import LABEL_CLASSES
from edge_sc.evaluation.clip import Clip
from edge_sc.evaluation.datasets import select_split
from edge_sc.evaluation.metrics import evaluate_clips
from edge_sc.labels import QUIET
from edge_sc.models.export import save_model
from edge_sc.models.factory import TorchNetwork, build_network
from edge_sc.models.presets import PRESETS
from edge_sc.models.weights import read_weights
from edge_sc.teaching.embeddings import write_background
from edge_sc.training.label_space import LabelSpace
from recipes.credits import CREDITS
from recipes.manifest import read_manifest

ARCHITECTURES = {"light": ("mclnn-light",), "default": ("mclnn-light", "frito-tiny")}
PRECISIONS = {"light": "fp32", "default": "int8"}
AUDIOSET_THRESHOLD = 0.3  # not fitted; a tagger's scores for a class that is present are often below 0.5
# From `python -m benchmarks.speech_guard DATA --model NAME --split validation --sweep`.
SPEECH_GUARD_THRESHOLDS = {"light": 0.002, "default": 0.002}
# Of `doorbell` and `smoke_alarm` only generated recordings were at hand, so they do not count as measured. On the
# validation recordings three of the fine labels were too often wrong to be on by default, and drills reached 0.56
# as `smoke_alarm`.
DETECTOR_OVERRIDES = {
    "doorbell": {"refines": "bells", "measured": False, "enabled": False},
    "gunshot": {"enabled": False},
    "scream": {"enabled": False},
    "smoke_alarm": {"measured": False, "threshold": 0.6},
}


def read_label_space(work_directory: Path) -> LabelSpace:
    fields = json.loads((work_directory / "label_space.json").read_text())
    return LabelSpace(**{name: tuple(labels) for name, labels in fields.items()})


def load_trained_network(work_directory: Path, architecture: str) -> TorchNetwork:
    space = read_label_space(work_directory)
    preset = PRESETS[architecture]
    bands = preset.front_end.bands
    network = build_network(preset.network, bands, len(space.scene_outputs), len(space.detection_outputs))
    network.load_state_dict(read_weights(work_directory / f"{architecture}.safetensors", network))
    return network.eval()


def export_model(work_directory: Path, name: str, output_directory: Path) -> None:
    space = read_label_space(work_directory)
    presets = [PRESETS[architecture] for architecture in ARCHITECTURES[name]]
    networks = [load_trained_network(work_directory, architecture) for architecture in ARCHITECTURES[name]]
    config = ModelConfig(
        name=name,
        outputs=space.scene_outputs,
        detection_outputs=space.detection_outputs,
        front_end=presets[0].front_end,
        hop_frames=presets[0].hop_frames,
        networks=tuple(preset.network for preset in presets),
        training_data=CREDITS,
    )
    save_model(output_directory, config, networks)


def fit_model_detectors(model: Model, validation_clips: list[Clip]) -> tuple[DetectorSpec, ...]:
    labels = [label for label in model.config.detection_outputs if label in LABEL_CLASSES]
    detectors = calibrate_detectors(model, labels, validation_clips)
    return tuple(detector.model_copy(update=DETECTOR_OVERRIDES.get(detector.label, {})) for detector in detectors)


def package_model(work_directory: Path, name: str, temporary_directory: Path) -> None:
    export_model(work_directory, name, temporary_directory / "float")
    clips = read_manifest(work_directory)
    training_clips = [clip for clip in select_split(clips, "train") if clip.start_s is None]
    validation_clips = select_split(clips, "validation")
    public_validation_clips = [clip for clip in validation_clips if not clip.group]
    reports = calibrate_int8(
        open_model(temporary_directory / "float"),
        [clip.path for clip in training_clips],
        temporary_directory / "int8",
    )
    print(*reports)
    quantized = open_model(temporary_directory / "int8")
    model = Model(quantized, PRECISIONS[name])
    fit = fit_confidence(evaluate_clips(model, public_validation_clips), quantized.config)
    print(fit)
    config_changes = {
        "precision": PRECISIONS[name],
        "calibration": fit.calibration,
        "detectors": fit_model_detectors(model, validation_clips),
        "detector_defaults": DetectorDefaults(threshold=AUDIOSET_THRESHOLD),
        "speech_guard_threshold": SPEECH_GUARD_THRESHOLDS[name],
    }
    output_directory = SHIPPED_DIRECTORY / name
    shutil.rmtree(output_directory, ignore_errors=True)
    with copy_model(quantized, output_directory, **config_changes) as shipped:
        quiet_clips = [clip for clip in training_clips if clip.label == QUIET]
        write_background(shipped, public_validation_clips + quiet_clips[::2])


if __name__ == "__main__":
    for model_name in sys.argv[2:] or ARCHITECTURES:
        with tempfile.TemporaryDirectory() as directory:
            package_model(Path(sys.argv[1]).resolve(), model_name, Path(directory))
