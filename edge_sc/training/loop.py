"""The optimization loop, with checkpoints, on one process or under `torchrun`."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn

from edge_sc.errors import UserError
from edge_sc.formats.atomic_write import write_file_atomically
from edge_sc.formats.progress import track_progress
from edge_sc.models.presets import Preset
from edge_sc.training.acceleration import compile_function
from edge_sc.training.loss import Student
from edge_sc.training.mixing import Batch
from edge_sc.training.muon import Muon

_CHECKPOINT_INTERVAL_S = 60
_WARM_UP_FRACTION = 0.03
_MAX_GRADIENT_NORM = 3.0
_REPORT_COUNT = 20

logger = logging.getLogger(__name__)


def get_process_rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def get_process_count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def _build_optimizers(student: Student, preset: Preset) -> list[torch.optim.Optimizer]:
    hidden_matrices = []
    other_weights = []
    undecayed = []
    for name, parameter in student.named_parameters():
        if not name.endswith("weight") or parameter.ndim == 1:
            undecayed.append(parameter)
        elif preset.muon and name.split(".")[1] in ("layers", "dense", "blocks"):
            hidden_matrices.append(parameter)
        else:
            other_weights.append(parameter)
    groups: list[dict[str, Any]] = [{"params": other_weights}, {"params": undecayed, "weight_decay": 0.0}]
    adamw = torch.optim.AdamW(groups, preset.learning_rate, (0.9, 0.99), weight_decay=preset.weight_decay, fused=True)
    if not hidden_matrices:
        return [adamw]
    return [adamw, Muon(hidden_matrices, preset.learning_rate, preset.weight_decay)]


class Learner:
    """One student with its optimizers."""

    def __init__(self, student: Student, preset: Preset, use_compiler: bool) -> None:
        self.student = student
        self._learning_rate = preset.learning_rate
        self._optimizers = _build_optimizers(student, preset)
        self._parameters = list(student.parameters())
        module = nn.parallel.DistributedDataParallel(student) if get_process_count() > 1 else student
        self._compute_loss = compile_function(module, use_compiler)

    @property
    def stateful_parts(self) -> list[nn.Module | torch.optim.Optimizer]:
        return [self.student, *self._optimizers]

    def run_step(self, batch: Batch, progress: float) -> Tensor:
        """A short warm-up, then a straight line to zero, which does the work of averaging the weights."""
        rate_factor = max(0, min(progress / _WARM_UP_FRACTION, (1 - progress) / (1 - _WARM_UP_FRACTION)))
        loss = self._compute_loss(*batch)
        loss.backward()
        nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM, foreach=True)
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = self._learning_rate * rate_factor
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()


@dataclass(frozen=True)
class Schedule:
    """A round generates examples once and trains on them for `steps_per_round` steps."""

    step_count: int
    steps_per_round: int
    seed: int
    deadline_s: float | None = None  # on the monotonic clock; the learning rate reaches zero by then at the latest


class _Progress:
    """The fraction of the run that is done, by steps or by time, whichever is further."""

    def __init__(self, schedule: Schedule, initial_fraction: float) -> None:
        self._schedule = schedule
        self._initial_fraction = initial_fraction
        self._start_s: float | None = None

    def start_clock(self) -> None:
        """Called after each round; the first does not count, since it includes compilation."""
        self._start_s = self._start_s or time.monotonic()

    def compute_fraction(self, step: float) -> float:
        fraction = max(step / self._schedule.step_count, self._initial_fraction)
        deadline_s = self._schedule.deadline_s
        if deadline_s is None or self._start_s is None:
            return fraction
        elapsed = (time.monotonic() - self._start_s) / max(deadline_s - self._start_s, 1e-9)
        return max(fraction, self._initial_fraction + (1 - self._initial_fraction) * elapsed)


def _load_checkpoint(path: Path, parts: Sequence[nn.Module | torch.optim.Optimizer]) -> tuple[int, float]:
    """The number of finished steps and the fraction of the run that is done."""
    if not path.exists():
        return 0, 0.0
    checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    for part, state in zip(parts, checkpoint["states"], strict=True):
        part.load_state_dict(state)
    logger.info("Resuming after step %d", checkpoint["step"])
    return checkpoint["step"], checkpoint["fraction"]


def _save_checkpoint(
    path: Path, parts: Sequence[nn.Module | torch.optim.Optimizer], step: int, fraction: float
) -> None:
    with write_file_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        torch.save({"step": step, "fraction": fraction, "states": [part.state_dict() for part in parts]}, file)


def run_training(
    learners: Sequence[Learner],
    generate_round: Callable[[], Iterable[Batch]],
    schedule: Schedule,
    checkpoint_path: Path,
    describe_validation: Callable[[], str],
) -> None:
    """Each round is seeded by its first step, so a resumed run ends with the same weights as an unbroken one."""
    is_leader = get_process_rank() == 0
    parts = [part for learner in learners for part in learner.stateful_parts]
    step, fraction = _load_checkpoint(checkpoint_path, parts)
    progress = _Progress(schedule, fraction)
    saved_s = time.monotonic()
    round_starts = range(step, schedule.step_count, schedule.steps_per_round)
    for _ in track_progress(round_starts, "Training", len(round_starts)) if is_leader else round_starts:
        torch.manual_seed(int(np.random.default_rng([schedule.seed, step, get_process_rank()]).integers(2**63)))
        losses = []
        for _, batch in zip(range(schedule.step_count - step), generate_round(), strict=False):
            step_fraction = progress.compute_fraction(step + 0.5)
            losses.append(torch.stack([learner.run_step(batch, step_fraction) for learner in learners]))
            step += 1
        mean_losses = torch.stack(losses).mean(dim=0).tolist()
        if not np.isfinite(mean_losses).all():
            raise UserError(f"training diverged before step {step}; lower --learning-rate")
        progress.start_clock()
        previous_fraction = fraction
        fraction = min(1, progress.compute_fraction(step))
        if is_leader and int(fraction * _REPORT_COUNT) > int(previous_fraction * _REPORT_COUNT):
            formatted_losses = ", ".join(f"{loss:.3f}" for loss in mean_losses)
            logger.info("Step %d (%.0f%%): loss %s%s", step, 100 * fraction, formatted_losses, describe_validation())
        if is_leader and (fraction == 1 or time.monotonic() - saved_s > _CHECKPOINT_INTERVAL_S):
            _save_checkpoint(checkpoint_path, parts, step, fraction)
            saved_s = time.monotonic()
        if fraction == 1:
            break
