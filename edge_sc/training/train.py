"""From labelled recordings to a model directory."""

from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from torch import distributed

from edge_sc.calibration.detectors import calibrate_detectors
from edge_sc.engine.config import DetectorSpec, ModelConfig
from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import ModelDirectory, check_unused, copy_model, open_model
from edge_sc.errors import UserError
from edge_sc.evaluation.clip import Clip
from edge_sc.evaluation.cross_validation import train_folds
from edge_sc.formats.directories import create_work_directory, delete_work_directory
from edge_sc.models.export import save_model
from edge_sc.models.presets import Preset
from edge_sc.teaching.embeddings import write_background
from edge_sc.training.distillation import run_leader_first, train_networks
from edge_sc.training.label_space import LabelSpace
from edge_sc.training.loop import get_process_rank
from edge_sc.training.options import TrainingOptions


def _write_calibrated_model(
    directory: ModelDirectory, space: LabelSpace, clips: list[Clip], output_directory: Path
) -> None:
    """Adds the detectors, fitted if there are validation clips, and the background embeddings for `teach`."""
    validation_clips = [clip for clip in clips if clip.split == "validation"]
    detectors: tuple[DetectorSpec, ...] = ()
    if directory.config.detection_outputs and len({clip.label for clip in validation_clips}) > 1:
        detectors = calibrate_detectors(Model(directory), space.presence_labels, validation_clips)
    elif directory.config.detection_outputs:
        detectors = tuple(DetectorSpec(label=label) for label in space.presence_labels)
    with copy_model(directory, output_directory, detectors=detectors) as copy:
        write_background(copy, validation_clips or [clip for clip in clips if clip.split != "test"])


def train_model(
    clips: list[Clip], preset: Preset, options: TrainingOptions, output_directory: Path
) -> ModelDirectory | None:
    """Under `torchrun` every process calls this; only the first writes the directory and returns it."""
    check_unused(output_directory)
    name = output_directory.resolve().name
    work_directory = output_directory.resolve().with_name(f".{name}.training")
    if distributed.is_torchelastic_launched():
        if options.time_limit_s is not None:
            raise UserError("--time-limit runs on one process; start it without torchrun")
        # The others wait while the first decodes the audio, which can take hours.
        distributed.init_process_group(timeout=timedelta(days=1))
    with run_leader_first():
        create_work_directory(work_directory)
    (network,), space = train_networks(clips, [preset], options, work_directory)
    is_leader = get_process_rank() == 0
    if distributed.is_initialized():
        distributed.barrier()
        distributed.destroy_process_group()
    if not is_leader:
        return None
    config = ModelConfig(
        name=name,
        outputs=space.scene_outputs,
        detection_outputs=() if network.detection_output is None else space.detection_outputs,
        front_end=preset.front_end,
        hop_frames=preset.hop_frames,
        networks=(preset.network,),
    )
    with TemporaryDirectory(dir=work_directory) as temporary_directory:
        save_model(Path(temporary_directory), config, [network])
        _write_calibrated_model(open_model(Path(temporary_directory)), space, clips, output_directory)
    delete_work_directory(work_directory)
    return open_model(output_directory)


def train_fold_models(clips: list[Clip], preset: Preset, options: TrainingOptions, output_directory: Path) -> None:
    """Trains each missing `output_directory/fold-N`."""
    if distributed.is_torchelastic_launched():
        raise UserError("--cross-validate runs on one process; start it without torchrun")
    train_folds(
        clips,
        output_directory,
        lambda fold_clips, path: train_model(fold_clips, preset, options, path),
        options.describe_run([preset]),
    )
