"""Trains one or more networks on one stream of batches, which pays for the teacher and the augmentation once."""

import hashlib
import logging
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import distributed

from edge_sc.audio.files import find_audio_files
from edge_sc.engine.architectures import MclnnSpec
from edge_sc.engine.model_directory import ModelDirectory, open_model
from edge_sc.engine.vocabulary import LABEL_CLASSES
from edge_sc.errors import UserError
from edge_sc.evaluation.clip import Clip
from edge_sc.evaluation.datasets import list_output_labels, select_split
from edge_sc.labels import BACKGROUND_LABELS
from edge_sc.models.factory import TorchNetwork
from edge_sc.models.mclnn import Mclnn
from edge_sc.models.presets import Preset
from edge_sc.training.corpus import Corpus, compute_corpus_fingerprint
from edge_sc.training.envelopes import Span
from edge_sc.training.examples import ExampleGenerator
from edge_sc.training.initialization import initialize_network
from edge_sc.training.label_space import LabelSpace, build_label_space
from edge_sc.training.log_mel import BatchLogMel
from edge_sc.training.loop import Learner, Schedule, get_process_count, get_process_rank, run_training
from edge_sc.training.loss import Student
from edge_sc.training.mixing import Batch, Mixer
from edge_sc.training.options import TrainingOptions
from edge_sc.training.recording_chain import RecordingChain
from edge_sc.training.teachers import list_tagger_classes, open_teacher
from edge_sc.training.validation import Validator

_BATCHES_PER_ROUND = 6  # of examples; backgrounds are drawn from the same round
_MIN_TABLE_SIZE = 256  # of random microphones and noises

logger = logging.getLogger(__name__)


def _open_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        if device.type == "cuda" and "LOCAL_RANK" in os.environ:
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
            torch.cuda.set_device(device)
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, AttributeError, ImportError) as error:
        raise UserError(f"cannot train on the device {name!r}: {str(error).splitlines()[0]}") from error
    torch.set_flush_denormal(True)  # a CPU takes a slow path for each one
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")
    return device


@contextmanager
def run_leader_first() -> Iterator[None]:
    """The other processes then find its downloads and its decoded audio ready."""
    if get_process_rank():
        distributed.barrier()
    yield
    if distributed.is_initialized() and not get_process_rank():
        distributed.barrier()


def _list_windows(presets: Sequence[Preset]) -> tuple[list[Span], list[slice]]:
    """The whole crop, then the windows of each MCLNN; and for each preset, which of them it scores."""
    spans = [(0.0, 1.0)]
    windows = []
    for preset in presets:
        spec = preset.network
        if not isinstance(spec, MclnnSpec):
            windows.append(slice(0, 1))
            continue
        starts = range(0, preset.example_frames - spec.window_frames + 1, spec.stride)
        windows.append(slice(len(spans), len(spans) + len(starts)))
        spans += [
            (start / preset.example_frames, (start + spec.window_frames) / preset.example_frames) for start in starts
        ]
    return spans, windows


def _open_teacher_directories(names: Sequence[str]) -> tuple[list[ModelDirectory], tuple[str, ...]]:
    """The teachers, with any multi-label tagger first, and that tagger's classes."""
    directories = sorted(map(open_model, names), key=lambda directory: not list_tagger_classes(directory.config))
    return directories, list_tagger_classes(directories[0].config) if directories else ()


def _select_training_clips(clips: list[Clip], options: TrainingOptions) -> list[Clip]:
    training_clips = select_split(clips, "train")
    if options.unlabelled:
        if not options.teachers:
            raise UserError("unlabelled audio can only be learned from with a --teacher")
        training_clips = training_clips + [Clip(path, None, str(path)) for path in find_audio_files(options.unlabelled)]
    return training_clips


def _get_checkpoint_path(
    clips: list[Clip], presets: Sequence[Preset], options: TrainingOptions, work_directory: Path
) -> Path:
    """Only a run with the same data and settings resumes from it."""
    audio = compute_corpus_fingerprint(clips, presets[0].front_end.rate_hz)
    labels = [(clip.labels, clip.source, clip.split) for clip in clips]
    digest = hashlib.sha256(ascii((audio, labels, options.describe_run(presets))).encode()).hexdigest()
    return work_directory / f"checkpoint-{digest[:16]}.pt"


def train_networks(
    clips: list[Clip], presets: Sequence[Preset], options: TrainingOptions, work_directory: Path
) -> tuple[list[TorchNetwork], LabelSpace]:
    """The first preset sets the front end, the crops, the batch size and the epochs for all."""
    deadline_s = None if options.time_limit_s is None else time.monotonic() + options.time_limit_s
    preset = presets[0]
    rate_hz = preset.front_end.rate_hz
    crop_size = preset.example_frames * preset.front_end.hop_size
    batch_size = math.ceil(preset.batch_size / get_process_count())
    device = _open_device(options.device)
    training_clips = _select_training_clips(clips, options)
    scene_outputs = list_output_labels([clip for clip in training_clips if clip.label])
    if sum(label not in BACKGROUND_LABELS for label in scene_outputs) < 2:
        raise UserError(f"training needs at least two labels, but the data has only {', '.join(scene_outputs)}")
    all_clips = training_clips + [clip for clip in clips if clip.split == "validation"]
    spans, windows = _list_windows(presets)

    torch.manual_seed(options.seed)
    with run_leader_first():
        teacher_directories, tagger_classes = _open_teacher_directories(options.teachers)
        space = build_label_space(training_clips, scene_outputs, tagger_classes)
        has_detection_head = preset.augment or any(clip.extra_labels for clip in training_clips)
        networks = [initialize_network(each_preset, space, has_detection_head) for each_preset in presets]
        corpus = Corpus(all_clips, rate_hz, options.cache or work_directory, device)
    logger.info("Decoded %d clips, %.1f hours", len(all_clips), corpus.lengths.sum().item() / rate_hz / 3600)
    teachers = [
        open_teacher(directory, rate_hz, spans, device, options.use_compiler) for directory in teacher_directories
    ]
    is_training = torch.arange(len(all_clips), device=device) < len(training_clips)
    generator = ExampleGenerator(
        corpus, is_training, space, crop_size, spans, teachers, LABEL_CLASSES, preset.augment, batch_size
    )
    generator.fit_teacher(options.variants)
    log_mel = BatchLogMel(preset.front_end, rate_hz).to(device)
    table_size = max(_MIN_TABLE_SIZE, 8 * batch_size)
    chain = RecordingChain(rate_hz, crop_size, table_size, options.microphones, device) if preset.augment else None
    mixer = Mixer(space, log_mel, chain)

    is_labelled = is_training & torch.tensor([bool(clip.label) for clip in all_clips], device=device)
    crops_per_epoch = (corpus.lengths / crop_size).clamp(min=1)[is_labelled].sum().item()
    step_count = max(1, round(preset.epochs * crops_per_epoch / preset.batch_size))
    pass_count = math.ceil(preset.epochs / options.variants) if teachers else 1
    group_count = min(_BATCHES_PER_ROUND, math.ceil(step_count / pass_count))

    def generate_round() -> Iterator[Batch]:
        examples = generator.generate_examples(group_count)
        for _ in range(pass_count):
            yield from mixer.mix_batches(examples, batch_size)

    embedding_size = len(generator.target_builder.mean)
    learners = []
    for network, each_preset, network_windows in zip(networks, presets, windows, strict=True):
        student = Student(network, space, network_windows, embedding_size, device).train()
        if isinstance(network, Mclnn) and network.deltas is not None and not each_preset.init:
            network.deltas.fit(torch.cat([batch.frames for _ in range(5) for batch in generate_round()]))
        learners.append(Learner(student, each_preset, options.use_compiler))
    students = [learner.student for learner in learners]
    validator = Validator(corpus, ~is_training, space, log_mel, crop_size, generator.window_weights)
    schedule = Schedule(step_count, group_count * pass_count, options.seed, deadline_s)
    checkpoint_path = _get_checkpoint_path(all_clips, presets, options, work_directory)
    logger.info("Training for up to %d steps of %d examples", step_count, preset.batch_size)
    run_training(learners, generate_round, schedule, checkpoint_path, lambda: validator.describe_accuracy(students))
    return [network.cpu().eval() for network in networks], space
